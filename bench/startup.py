"""The time to start the server and the CLI, beside the MCP SDK alone; and the cycle as three tool calls.

Run `python bench/startup.py`. It exits with 1 if a target is missed.

Each pair takes turns for nine rounds with its bytecode cached, as after an install. The empty server is the
SDK's low-level `Server` with no tools. `pausemesh list` draws a full page of 20. The tool calls use the SDK's
client, which checks each result against the tool's output schema.
"""

import argparse
import asyncio
import json
import os
import sys
import tempfile
import time
from functools import partial
from pathlib import Path
from subprocess import PIPE
from typing import NamedTuple

import psutil
from cycles import QUESTION
from measuring import interleaved, machine, ratios, report

from pausemesh.core import Continuations
from pausemesh.store import open_store

PAUSEMESH = [sys.executable, "-m", "pausemesh.server"]
EMPTY_SERVER = """
import anyio, mcp_types
from mcp.server import Server
from mcp.server.stdio import stdio_server

async def no_tools(context, params):
    return mcp_types.ListToolsResult(tools=[])

async def main():
    server = Server("empty", on_list_tools=no_tools)
    async with stdio_server() as streams:
        await server.run(*streams, server.create_initialization_options())

anyio.run(main)
"""


class Start(NamedTuple):
    milliseconds: float
    megabytes: float


def environment(folder):
    """With bytecode cached for every contender, as after an install, whatever this environment has."""
    kept = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith("PAUSEMESH_") and name != "PYTHONDONTWRITEBYTECODE"
    }
    return {"PYTHONPYCACHEPREFIX": str(folder / "bytecode"), **kept, "PAUSEMESH_HOME": str(folder / "home")}


def family(pid):
    """On Windows a virtual environment's python is a launcher, and the server is its child."""
    return [psutil.Process(pid), *psutil.Process(pid).children(recursive=True)]


async def until_listed(command, variables):
    began = time.perf_counter()
    server = await asyncio.create_subprocess_exec(*command, stdin=PIPE, stdout=PIPE, env=variables)

    def send(method, params, **id):
        message = {"jsonrpc": "2.0", "method": method, "params": params, **id}
        server.stdin.write(json.dumps(message).encode() + b"\n")

    async def result():
        if not (line := await server.stdout.readline()):
            raise SystemExit("The server left before it answered. Its error is above.")
        return json.loads(line)["result"]

    try:
        client = {"name": "bench", "version": "1"}
        send("initialize", {"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": client}, id=1)
        await result()
        send("notifications/initialized", {})
        send("tools/list", {}, id=2)
        assert "tools" in await result()
        elapsed = time.perf_counter() - began
        return Start(1000 * elapsed, sum(each.memory_info().rss for each in family(server.pid)) / 1e6)
    finally:
        server.stdin.close()
        await server.wait()


async def until_exit(command, variables):
    began = time.perf_counter()
    process = await asyncio.create_subprocess_exec(*command, stdout=PIPE, env=variables)
    await process.communicate()
    if process.returncode:
        raise SystemExit("A command failed. Its error is above.")
    return 1000 * (time.perf_counter() - began)


def compare(times, target):
    for name, figures in times.items():
        report(name, figures, "ms")
    return [report("the first over the second", ratios(*times.values()), "times", under=target)]


async def spawn(folder, options):
    commands = {"pausemesh mcp": [*PAUSEMESH, "mcp"], "an empty server": [sys.executable, "-c", EMPTY_SERVER]}
    contenders = {name: partial(until_listed, each, environment(folder)) for name, each in commands.items()}
    starts = await interleaved(contenders, options.rounds)
    return compare({name: [start.milliseconds for start in found] for name, found in starts.items()}, 1.2)


async def listing(folder, options):
    async with open_store(folder / "home" / "pausemesh.db") as store:
        for _ in range(20):  # A full page, so that the table is drawn.
            await Continuations(store).pause(QUESTION)
    commands = {"pausemesh list": [*PAUSEMESH, "list"], "import mcp": [sys.executable, "-c", "import mcp"]}
    contenders = {name: partial(until_exit, each, environment(folder)) for name, each in commands.items()}
    return compare(await interleaved(contenders, options.rounds), 0.5)


async def calls(folder, options):
    from mcp import Client, StdioServerParameters

    server = StdioServerParameters(
        command=PAUSEMESH[0], args=[*PAUSEMESH[1:], "mcp"], env=environment(folder)
    )
    async with Client(server) as client:
        ours, *theirs = family(os.getpid())

        async def call(tool, **arguments):
            return (await client.call_tool(tool, arguments)).structured_content

        def used():
            return [sum(sum(each.cpu_times()[:2]) for each in side) for side in (theirs, [ours])]

        async def turn():
            count, before, began = 0, used(), time.perf_counter()
            while time.perf_counter() - began < 1:
                pause = await call("pause", message=QUESTION, ask=False)
                await call("resume", id=pause["id"], answer="eu", token=pause["token"])
                assert (await call("wait", id=pause["id"], seconds=0))["answer"] == "eu"
                count += 1
            spent = [1000 * (after - start) / count for start, after in zip(before, used(), strict=True)]
            return count / (time.perf_counter() - began), *spent

        rates, serving, asking = zip(*(await interleaved({"": turn}, options.rounds))[""], strict=True)
    report("three calls over stdio", rates, "cycles/s")
    report("the server's processor", serving, "ms a cycle")
    report("the client's processor", asking, "ms a cycle")
    return []


async def main():
    parts = {"spawn": spawn, "list": listing, "calls": calls}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--only", choices=parts, action="append", help="run this part; may be repeated")
    parser.add_argument("--rounds", type=int, default=9)
    options = parser.parse_args()
    print(machine())
    met = []
    with tempfile.TemporaryDirectory() as folder:
        for name in options.only or parts:
            met += await parts[name](Path(folder).resolve(), options)
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(asyncio.run(main()))
