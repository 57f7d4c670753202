"""What 5,000 open REST waits cost one `pausemesh serve`, and how fast `/healthz` answers meanwhile.

Run `python bench/waits.py`. It exits with 1 if a target is missed.

The server has every extra installed. Each long poll has its own connection and its own continuation, and
signs in with a key. The processor is watched for 60 s, which include one round of the waits' re-reading, done
once a minute. At the end another process answers them all, and each wait must get its own answer.

Leave out the `bench` group: it brings SQLAlchemy, which the A2A SDK then imports, for 21 MB more.
"""

import argparse
import asyncio
import json
import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil
from measuring import machine, report

from pausemesh.core import Caller, Continuations
from pausemesh.core.identity import keys
from pausemesh.store import open_store

QUESTION = "Which region should this release go to first, and why? ".ljust(300, ".")
WAIT_SECONDS = 300


async def ask(connection, path, key):
    connection[1].write(
        f"GET {path} HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer {key}\r\n\r\n".encode()
    )
    await connection[1].drain()


async def reply(connection):
    head = await connection[0].readuntil(b"\r\n\r\n")
    return json.loads(await connection[0].readexactly(int(re.search(rb"(?i)content-length: (\d+)", head)[1])))


def cpu_seconds(process):
    return sum(process.cpu_times()[:2])


async def measure(process, port, agent, key, count, seconds):
    pauses = await asyncio.gather(*(agent.pause(QUESTION) for _ in range(count)))
    connections = []
    for paused in pauses:
        connections.append(await asyncio.open_connection("127.0.0.1", port))
        await ask(connections[-1], f"/v1/continuations/{paused.id}?wait={WAIT_SECONDS}", key)
    replies = [asyncio.create_task(reply(each)) for each in connections]

    probe = await asyncio.open_connection("127.0.0.1", port)
    await ask(probe, "/healthz", key)
    await reply(probe)
    probe[1].close()
    await asyncio.sleep(2)

    before, began = cpu_seconds(process), time.perf_counter()
    await asyncio.sleep(seconds)
    cpu = 100 * (cpu_seconds(process) - before) / (time.perf_counter() - began)

    probe, latencies = await asyncio.open_connection("127.0.0.1", port), []
    for _ in range(200):
        began = time.perf_counter()
        await ask(probe, "/healthz", key)
        await reply(probe)
        latencies.append(1000 * (time.perf_counter() - began))
        await asyncio.sleep(0.005)
    memory = process.memory_info().rss / 1e6
    if early := [each for each in replies if each.done()]:
        sys.exit(f"{len(early)} waits ended before they were answered: {early[0].result()}")

    began = time.perf_counter()
    await asyncio.gather(*(agent.resume(each.id, each.id, token=each.token) for each in pauses))
    if [view.get("answer") for view in await asyncio.gather(*replies)] != [each.id for each in pauses]:
        sys.exit("A wait did not get its own answer.")
    woken = time.perf_counter() - began
    for _, writer in [*connections, probe]:
        writer.close()
    return [
        report("memory", [memory], "MB", under=250),
        report("processor", [cpu], "% of a core", under=2),
        report("/healthz", latencies, "ms", under=10),
        report("answer and wake them all", [woken], "s"),
    ]


async def main(home, count, seconds):
    command = [sys.executable, "-m", "pausemesh.server", "serve", "--port", "0", "--json"]
    env = {name: value for name, value in os.environ.items() if not name.startswith("PAUSEMESH_")}
    env |= {"PAUSEMESH_HOME": home, "PAUSEMESH_LOG_LEVEL": "warning"}
    async with open_store(Path(home) / "pausemesh.db") as store:
        _, key = await keys.add(store, "bench", "agent")
        with subprocess.Popen(command, env=env, stdout=subprocess.PIPE) as server:
            try:
                port = int(json.loads(server.stdout.readline())["url"].rpartition(":")[2])
                process = psutil.Process(server.pid)
                report("memory with no waits", [process.memory_info().rss / 1e6], "MB")
                agent = Continuations(store, Caller("bench"))
                return all(await measure(process, port, agent, key, count, seconds))
            finally:
                server.terminate()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--waits", type=int, default=5000)
    parser.add_argument("--seconds", type=float, default=60, help="how long to watch the processor")
    given = parser.parse_args()
    if sys.platform != "win32":
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, given.waits + 256), hard))
    print(f"{machine()}; {given.waits:,} open waits", flush=True)
    with tempfile.TemporaryDirectory() as folder:
        sys.exit(0 if asyncio.run(main(folder, given.waits, given.seconds)) else 1)
