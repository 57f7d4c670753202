"""Cycles a second on PostgreSQL beside bare asyncpg, and the time to wake a waiter on another replica.

Run `python bench/postgres.py`. It starts a throwaway cluster as the tests do, and exits with 1 if a target
is missed.

The cluster has `fsync` on, shares the machine's cores and is reached over loopback. The cycle and the rounds
are those of cycles.py. The baseline has 64 callers on an asyncpg pool of 10, and makes each commit as one
prepared statement, with no reset between calls. A wake is the median of 100, with a key on each server.
"""

import argparse
import asyncio
import json
import random
import secrets
import sys
import time
from contextlib import aclosing
from pathlib import Path
from urllib.parse import urlsplit

import asyncpg
from cycles import CALLERS, QUESTION, rate, wake_times
from measuring import interleaved, machine, percentages, report

from pausemesh.core import Continuations
from pausemesh.core.identity import keys
from pausemesh.store import open_store
from pausemesh.store.postgres import migrate

sys.path.append(str(Path(__file__).resolve().parent.parent / "tests"))
from support.postgres import Cluster
from support.replicas import replicas

# One statement is one commit and one round trip: the least that the driver can do.
BARE_PAUSE = """
    WITH head AS (INSERT INTO heads VALUES ($1, 1, $2)) INSERT INTO events VALUES ($1, 1, $2)
"""
BARE_ANSWER = """
    WITH head AS (UPDATE heads SET version = 2, state = $2 WHERE id = $1 AND version = 1 RETURNING id)
    INSERT INTO events SELECT id, 2, $3 FROM head
"""


async def keep_session(connection):
    """In place of the pool's own reset, which would cost the baseline a round trip for every call."""


async def bare_rate(pool, seconds):
    async def caller():
        count = 0
        while time.perf_counter() - began < seconds:
            id = secrets.token_hex(10)
            await pool.execute(BARE_PAUSE, id, json.dumps({"message": QUESTION}))
            answered = json.dumps({"message": QUESTION, "answer": "eu"})
            await pool.execute(BARE_ANSWER, id, answered, json.dumps({"answer": "eu"}))
            state = await pool.fetchval("SELECT state FROM heads WHERE id = $1", id)
            assert json.loads(state)["answer"] == "eu"
            count += 1
        return count

    began = time.perf_counter()
    counts = await asyncio.gather(*(caller() for _ in range(CALLERS)))
    return sum(counts) / (time.perf_counter() - began)


async def cycles(cluster, url, options):
    async with (
        asyncpg.create_pool(cluster.new_database(), reset=keep_session) as pool,
        open_store(url) as store,
    ):
        await pool.execute("""
            CREATE TABLE heads (id text PRIMARY KEY, version integer, state text);
            CREATE TABLE events (id text, version integer, event text, PRIMARY KEY (id, version));
        """)
        service, ours = Continuations(store), f"{CALLERS} callers"
        contenders = {
            "bare asyncpg": lambda: bare_rate(pool, options.seconds),
            "1 caller": lambda: rate(service, 1, options.seconds),
            ours: lambda: rate(service, CALLERS, options.seconds),
        }
        rates = await interleaved(contenders, options.rounds)
    for name, figures in rates.items():
        report(name, figures, "cycles/s")
    return [report(ours, percentages(rates[ours], rates["bare asyncpg"]), "% of bare", at_least=50)]


class Caller:
    """HTTP on one open connection, by hand, so that a client library's time is not counted."""

    async def connect(self, url, key):
        self._address, self._key = urlsplit(url), key
        self._reader, self._writer = await asyncio.open_connection(self._address.hostname, self._address.port)
        return self

    def send(self, method, path, body=None):
        content = json.dumps(body) if body else ""
        self._writer.write(
            f"{method} /v1/continuations{path} HTTP/1.1\r\nHost: {self._address.netloc}\r\n"
            f"Authorization: Bearer {self._key}\r\nContent-Type: application/json\r\n"
            f"Content-Length: {len(content)}\r\n\r\n{content}".encode("ascii")
        )

    async def reply(self):
        head = (await self._reader.readuntil(b"\r\n\r\n")).lower()
        length = int(head.partition(b"content-length:")[2].split()[0])
        return json.loads(await self._reader.readexactly(length))

    async def aclose(self):
        self._writer.close()
        await self._writer.wait_closed()


async def http_wake_times(url, count):
    async with open_store(url) as store:
        _, key = await keys.add(store, "bench", "agent")
    times = []
    with replicas(url) as (one, two):
        async with (
            aclosing(await Caller().connect(one.url, key)) as waiter,
            aclosing(await Caller().connect(two.url, key)) as answerer,
        ):
            for _ in range(count + 1):
                waiter.send("POST", "", {"message": QUESTION})
                pause = await waiter.reply()
                waiter.send("GET", f"/{pause['id']}?wait=60")
                # Long enough for the waiter to fall asleep, and uneven, so as not to keep step with a poll.
                await asyncio.sleep(random.uniform(0.03, 0.06))
                began = time.perf_counter()
                answerer.send("POST", f"/{pause['id']}/resume", {"answer": "eu", "token": pause["token"]})
                assert (await waiter.reply())["answer"] == "eu"
                times.append(1000 * (time.perf_counter() - began))
                await answerer.reply()
    return times[1:]


async def wake(cluster, url, options):
    return [
        report("wake, in Python", await wake_times(url, options.wakes), "ms", under=10),
        report("wake, across two serves", await http_wake_times(url, options.wakes), "ms", under=10),
    ]


async def main():
    parts = {"cycles": cycles, "wake": wake}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--only", choices=parts, action="append", help="run this part; may be repeated")
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--seconds", type=float, default=0.5, help="the length of each turn in a round")
    parser.add_argument("--wakes", type=int, default=100)
    options = parser.parse_args()
    met = []
    with Cluster() as cluster:
        print(f"{machine()}, PostgreSQL {cluster.sql('SHOW server_version').split()[0]}")
        for name in options.only or parts:
            await migrate(url := cluster.new_database())
            met += await parts[name](cluster, url, options)
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(asyncio.run(main()))
