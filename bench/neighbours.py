"""What a key's pause costs beside another key that floods pauses and holds 2,000 event streams.

Run `python bench/neighbours.py`. It exits with 1 if a target is missed. docs/performance.md has the method.
"""

import argparse
import asyncio
import json
import multiprocessing
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import contextmanager
from pathlib import Path

from measuring import machine, ratios, report

from pausemesh.core.identity import keys
from pausemesh.store import open_store

BODY = json.dumps({"message": "Which region should this release go to first, and why? ".ljust(300, ".")})
SECONDS = 3


def head(line, key):
    return f"{line} HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer {key}\r\n"


async def pause(connection, key):
    reader, writer = connection
    about = f"Content-Type: application/json\r\nContent-Length: {len(BODY)}\r\n"
    writer.write(f"{head('POST /v1/continuations', key)}{about}\r\n{BODY}".encode())
    reply = await reader.readuntil(b"\r\n\r\n")
    await reader.readexactly(int(re.search(rb"(?i)content-length: (\d+)", reply)[1]))
    return int(reply.split()[1])


async def timed_pauses(port, key):
    connection, times = await asyncio.open_connection("127.0.0.1", port), []
    until = time.monotonic() + SECONDS
    while time.monotonic() < until:
        began = time.perf_counter()
        if (status := await pause(connection, key)) != 201:
            sys.exit(f"The quiet key was refused with {status}.")
        times.append(1000 * (time.perf_counter() - began))
        await asyncio.sleep(0.02)
    connection[1].close()
    return times


async def flood(port, key, given, pipe):
    """It pauses as fast as it is answered, ignores Retry-After, and reads every stream."""
    seen = Counter()

    async def keep_reading(reader, writer):
        while data := await reader.read(2**16):
            seen["events"] += data.count(b"event: paused")
        seen["ended"] += 1

    async def keep_pausing():
        connection = await asyncio.open_connection("127.0.0.1", port)
        while True:
            seen[await pause(connection, key)] += 1

    tasks = []
    for _ in range(given.streams):
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        writer.write(f"{head('GET /v1/events?after=now', key)}\r\n".encode())
        await reader.readuntil(b": ready")
        tasks.append(asyncio.create_task(keep_reading(reader, writer)))
    tasks += [asyncio.create_task(keep_pausing()) for _ in range(given.callers)]
    await asyncio.sleep(given.after)
    seen.subtract({name: count for name, count in seen.items() if name != "ended"})
    pipe.send("flooding")
    await asyncio.to_thread(pipe.recv)
    pipe.send(seen)


def run_flood(*arguments):
    asyncio.run(flood(*arguments))


@contextmanager
def flooding(port, key, given, seen):
    """From another process, so that its work is not in the timed caller's loop."""
    ours, theirs = multiprocessing.Pipe()
    process = multiprocessing.get_context("spawn").Process(target=run_flood, args=(port, key, given, theirs))
    process.start()
    theirs.close()
    try:
        ours.recv()
        yield
        ours.send("enough")
        seen.append(ours.recv())
    finally:
        process.kill()
        process.join()


async def make_keys(where):
    async with open_store(where) as store:
        return [(await keys.add(store, name, "agent"))[1] for name in ("quiet", "loud")]


def measure(port, quiet_key, loud_key, given):
    alone, beside, seen = [], [], []
    asyncio.run(timed_pauses(port, quiet_key))
    for _ in range(given.rounds):
        alone.append(asyncio.run(timed_pauses(port, quiet_key)))
        with flooding(port, loud_key, given, seen):
            beside.append(asyncio.run(timed_pauses(port, quiet_key)))
        time.sleep(2)
    if any(each["ended"] for each in seen):
        sys.exit("A stream ended early.")
    medians = [[statistics.median(times) for times in rounds] for rounds in (alone, beside)]
    report("the flood's pauses", [each[201] / SECONDS for each in seen], "a second")
    report("its refusals", [(each[429] + each[413]) / SECONDS for each in seen], "a second")
    report("events to its streams", [each["events"] / SECONDS for each in seen], "a second")
    for name, rounds, middle in zip(("alone", "beside it"), (alone, beside), medians, strict=True):
        report(f"a pause {name}", middle, "ms")
        report("  95th percentile", [statistics.quantiles(times, n=20)[-1] for times in rounds], "ms")
    return report("beside it, against alone", ratios(medians[1], medians[0]), "times", under=3)


def main(home, given):
    where = given.store or str(Path(home) / "pausemesh.db")
    made = asyncio.run(make_keys(where))
    command = [sys.executable, "-m", "pausemesh.server", "serve", "--port", "0", "--json"]
    env = {name: value for name, value in os.environ.items() if not name.startswith("PAUSEMESH_")}
    env |= {"PAUSEMESH_HOME": home, "PAUSEMESH_STORE": where, "PAUSEMESH_LOG_LEVEL": "warning"}
    with subprocess.Popen(command, env=env, stdout=subprocess.PIPE) as server:
        try:
            return measure(int(json.loads(server.stdout.readline())["url"].rpartition(":")[2]), *made, given)
        finally:
            server.terminate()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--streams", type=int, default=2000)
    parser.add_argument("--callers", type=int, default=32, help="the flood's connections")
    parser.add_argument("--after", type=float, default=2, help="seconds of flood before the timing begins")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--store", help="an empty, migrated PostgreSQL database, in place of SQLite")
    given = parser.parse_args()
    if sys.platform != "win32":
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, given.streams + given.callers + 256), hard))
    print(f"{machine()}; {given.streams:,} streams, {given.callers} flooding connections", flush=True)
    with tempfile.TemporaryDirectory() as folder:
        sys.exit(0 if main(folder, given) else 1)
