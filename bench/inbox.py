"""The time of the inbox's first page and of a search, with 100,000 continuations stored.

Run `python bench/inbox.py`. It exits with 1 if the target is missed.

The service makes approvals in 1,000 threads: 60,000 pending, 20,000 owed and 20,000 cancelled. The script
signs in to a `pausemesh serve`, and takes the median of 50 whole requests over loopback.
The searches are for a word in one, in none and in all of them. Meanwhile another caller times `/healthz`.
"""

import argparse
import asyncio
import os
import re
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import httpx
from measuring import machine, report

from pausemesh.core import Caller, Continuations
from pausemesh.core.identity import keys
from pausemesh.store import open_store

QUESTION = "Should this release go to production, and to which region first? ".ljust(300, ".")
CALLERS = 200
SEARCHES = ("77777", "rollback", "production")


async def fill(path, count):
    """Through the service. The oldest fifth is owed, the next fifth cancelled, and the rest pending."""
    async with open_store(path) as store:
        agent, person = Continuations(store), Continuations(store, Caller("ops", "approver"))
        numbers = iter(range(count))

        async def caller():
            for number in numbers:
                action = {"name": "deploy", "arguments": {"release": number}}
                pause = await agent.pause(QUESTION, action=action, thread=f"release-{number % 1000}")
                if number < count / 5:
                    await person.resume(pause.id, {"approved": True})
                elif number < 2 * count / 5:
                    await agent.cancel(pause.id)

        await asyncio.gather(*(caller() for _ in range(CALLERS)))
        return (await keys.add(store, "ops", "approver"))[1]


def times(client, path, count):
    found = []
    for _ in range(count + 1):
        began = time.perf_counter()
        response = client.get(path)
        found.append(1000 * (time.perf_counter() - began))
        assert '<section id="pending"' in response.text
    return found


def meanwhile(url, work):
    """What `work` gives, and the times of another caller's requests while it ran."""
    found = []
    with ThreadPoolExecutor(1) as thread, httpx.Client(base_url=url, trust_env=False) as other:
        working = thread.submit(work)
        while not working.done():
            began = time.perf_counter()
            other.get("/healthz")
            found.append(1000 * (time.perf_counter() - began))
            time.sleep(0.01)
    return working.result(), found


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--stored", type=int, default=100_000)
    parser.add_argument("--requests", type=int, default=50)
    options = parser.parse_args()
    environment = {name: value for name, value in os.environ.items() if not name.startswith("PAUSEMESH_")}
    with tempfile.TemporaryDirectory() as home:
        key = asyncio.run(fill(Path(home).resolve() / "pausemesh.db", options.stored))
        with subprocess.Popen(
            [sys.executable, "-m", "pausemesh.server", "serve", "--port", "0"],
            env=environment | {"PAUSEMESH_HOME": home},
            stdout=subprocess.PIPE,
            encoding="utf-8",
        ) as server:
            try:
                url = re.search(r"http://[^\s\"]+", server.stdout.readline())[0]
                with httpx.Client(base_url=url, trust_env=False) as client:
                    csrf = re.search(r'name="csrf" value="([^"]+)"', client.get("/inbox/sign-in").text)[1]
                    client.post("/inbox/sign-in", data={"csrf": csrf, "key": key})
                    cold, *whole = times(client, "/inbox", options.requests)
                    _, *thread = times(client, "/inbox?thread=release-7", options.requests)
                    searches, waits = {}, []
                    for word in SEARCHES:
                        searches[word], its = meanwhile(url, partial(times, client, f"/inbox?q={word}", 10))
                        waits += its
                    waits += meanwhile(url, partial(times, client, "/inbox", 20))[1]
            finally:
                server.terminate()
    print(f"{machine()}, {options.stored:,} stored")
    report("the very first request", [cold], "ms")
    met = [report("first page", whole, "ms", under=50), report("one thread's page", thread, "ms", under=50)]
    met += [report(f"search for {word}", each, "ms", under=300) for word, each in searches.items()]
    met.append(report("another caller, at worst", [max(waits)], "ms", under=100))
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
