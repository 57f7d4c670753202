"""Cycles a second beside bare sqlite3, the time to wake a waiter, and the cost of an idle server.

Run `python bench/cycles.py`. It exits with 1 if a target is missed.

A cycle is a pause, its answer and a read: two durable commits. The baseline makes the same commits with bare
`sqlite3`, in WAL mode with `synchronous = FULL`. They take turns for nine rounds of 0.5 s. The wake is the
median of 100, and the idle server is watched for 10 s, with and without an open wait.
"""

import argparse
import asyncio
import json
import multiprocessing
import os
import random
import secrets
import sqlite3
import subprocess
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path

import psutil
from measuring import interleaved, machine, percentages, report

from pausemesh.core import Continuations
from pausemesh.store import open_store

QUESTION = "Which region should this release go to first, and why? ".ljust(300, ".")
CALLERS = 64


def open_bare(path):
    connection = sqlite3.connect(path, isolation_level=None)
    connection.executescript("""
        PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA fullfsync = ON;
        CREATE TABLE heads (id TEXT PRIMARY KEY, version INTEGER, state TEXT);
        CREATE TABLE events (id TEXT, version INTEGER, event TEXT, PRIMARY KEY (id, version));
    """)
    return connection


async def bare_rate(connection, seconds):
    run, count, began = connection.execute, 0, time.perf_counter()
    while time.perf_counter() - began < seconds:
        id = secrets.token_hex(10)
        asked = json.dumps({"message": QUESTION})
        run("BEGIN IMMEDIATE")
        run("INSERT INTO heads VALUES (?, 1, ?)", (id, asked))
        run("INSERT INTO events VALUES (?, 1, ?)", (id, asked))
        run("COMMIT")
        answered = json.dumps({"message": QUESTION, "answer": "eu"})
        run("BEGIN IMMEDIATE")
        run("UPDATE heads SET version = 2, state = ? WHERE id = ? AND version = 1", (answered, id))
        run("INSERT INTO events VALUES (?, 2, ?)", (id, json.dumps({"answer": "eu"})))
        run("COMMIT")
        assert json.loads(run("SELECT state FROM heads WHERE id = ?", (id,)).fetchone()[0])["answer"] == "eu"
        count += 1
    return count / (time.perf_counter() - began)


async def rate(service, callers, seconds):
    async def caller():
        count = 0
        while time.perf_counter() - began < seconds:
            pause = await service.pause(QUESTION)
            await service.resume(pause.id, "eu", token=pause.token)
            assert (await service.get(pause.id)).answer == "eu"
            count += 1
        return count

    began = time.perf_counter()
    counts = await asyncio.gather(*(caller() for _ in range(callers)))
    return sum(counts) / (time.perf_counter() - began)


async def cycles(folder, options):
    with closing(open_bare(folder / "bare.db")) as bare:
        async with open_store(folder / "cycles.db") as store:
            service = Continuations(store)
            contenders = {
                "bare sqlite3": lambda: bare_rate(bare, options.seconds),
                "1 caller": lambda: rate(service, 1, options.seconds),
                f"{CALLERS} callers": lambda: rate(service, CALLERS, options.seconds),
            }
            rates = await interleaved(contenders, options.rounds)
    for name, figures in rates.items():
        report(name, figures, "cycles/s")
    return [
        report(name, percentages(rates[name], rates["bare sqlite3"]), "% of bare", at_least=target)
        for name, target in (("1 caller", 20), (f"{CALLERS} callers", 60))
    ]


def answer_each(path, orders):
    """In another process. The answer is the time at which it was given, by a clock that processes share."""

    async def serve():
        async with open_store(path) as store:
            while order := orders.recv():
                id, token = order
                # Long enough for the waiter to fall asleep, and uneven, so as not to keep step with a poll.
                await asyncio.sleep(random.uniform(0.01, 0.03))
                await Continuations(store).resume(id, f"at {time.perf_counter()}", token=token)

    asyncio.run(serve())


async def wake_times(path, count):
    context = multiprocessing.get_context("spawn")
    theirs, ours = context.Pipe(duplex=False)
    other = context.Process(target=answer_each, args=(path, theirs), daemon=True)
    other.start()
    times = []
    async with open_store(path) as store:
        service = Continuations(store)
        for _ in range(count + 1):
            pause = await service.pause(QUESTION)
            ours.send((pause.id, pause.token))
            answered = await service.wait(pause.id, 60)
            times.append(1000 * (time.perf_counter() - float(answered.answer.removeprefix("at "))))
    ours.send(None)
    other.join()
    return times[1:]


async def wake(folder, options):
    # A file where the folder of pipes would be leaves only polling, as on Windows.
    (folder / "polled.db-waiters").touch()
    return [
        report(name, await wake_times(folder / file, options.wakes), "ms", under=25)
        for name, file in (("wake", "wake.db"), ("wake, without pipes", "polled.db"))
    ]


async def idle(folder, options):
    environment = {name: value for name, value in os.environ.items() if not name.startswith("PAUSEMESH_")}
    with subprocess.Popen(
        [sys.executable, "-m", "pausemesh.server", "mcp"],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        env=environment | {"PAUSEMESH_HOME": str(folder / "home")},
        encoding="utf-8",
    ) as server:

        def send(method, params, **id):
            message = {"jsonrpc": "2.0", "method": method, "params": params, **id}
            print(json.dumps(message), file=server.stdin, flush=True)

        def result():
            if not (line := server.stdout.readline()):
                raise SystemExit("The server left before it answered. Its error is above.")
            return json.loads(line)["result"]

        client = {"name": "bench", "version": "1"}
        send("initialize", {"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": client}, id=1)
        result()
        send("notifications/initialized", {})
        send("tools/call", {"name": "pause", "arguments": {"message": QUESTION, "ask": False}}, id=2)
        id = result()["structuredContent"]["id"]
        met = await rest("idle server", server.pid, options.idle)
        send("tools/call", {"name": "wait", "arguments": {"id": id, "seconds": 45}}, id=3)
        met += await rest("idle server, one wait open", server.pid, options.idle)
        async with open_store(folder / "home" / "pausemesh.db") as store:
            await Continuations(store).cancel(id)
        assert result()["structuredContent"]["status"] == "cancelled", "The wait was not open throughout."
        return met


async def rest(name, pid, seconds):
    # On Windows a virtual environment's python is a launcher, and the server is its child.
    family = [psutil.Process(pid), *psutil.Process(pid).children(recursive=True)]

    def used():
        return sum(sum(process.cpu_times()[:2]) for process in family)

    await asyncio.sleep(1)
    before, began = used(), time.perf_counter()
    await asyncio.sleep(seconds)
    share = 100 * (used() - before) / (time.perf_counter() - began)
    memory = sum(process.memory_info().rss for process in family) / 1e6
    return [report(name, [share], "% of a core", under=1), report(name, [memory], "MB", under=90)]


async def main():
    parts = {"cycles": cycles, "wake": wake, "idle": idle}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--only", choices=parts, action="append", help="run this part; may be repeated")
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--seconds", type=float, default=0.5, help="the length of each turn in a round")
    parser.add_argument("--wakes", type=int, default=100)
    parser.add_argument("--idle", type=float, default=10, help="seconds to watch the server, at most 40")
    parser.add_argument("--folder", help="a place on the disk to measure (default: the temporary folder)")
    options = parser.parse_args()
    print(machine())
    met = []
    with tempfile.TemporaryDirectory(dir=options.folder) as folder:
        for name in options.only or parts:
            met += await parts[name](Path(folder).resolve(), options)
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(asyncio.run(main()))
