"""What the hook and the guard cost a call that the built-in rules allow.

Run `python bench/gates.py`. It exits with 1 if a target is missed.

The hook is a whole process, beside `python -c pass`, with bytecode cached as after an install. The guard's
cost is a call's round trip through it, less the same call straight to a server that replies at once.
Its processor time is that of the guard and the server together, less that of the server alone.
"""

import argparse
import asyncio
import json
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from measuring import interleaved, machine, ratios, report
from startup import environment, family

from pausemesh.cli.install.hosts import server_command

PAUSEMESH = server_command()[:-1]
TRIPS = 200
CALLS = {
    "a shell line": ("Bash", {"command": "cd web && npm test 2>&1 | tail -20 > out.txt"}),
    "an edit": ("Edit", {"file_path": "app.py", "old_string": "a", "new_string": "b"}),
    "an MCP tool": ("mcp__files__read", {"path": "app.py"}),
}
SERVER = """
import json, sys
tools = [{"name": "look", "inputSchema": {"type": "object"}, "annotations": {"readOnlyHint": True}}]
for line in sys.stdin:
    if "id" in (request := json.loads(line)):
        result = {"tools": tools} if request["method"] == "tools/list" else {"content": []}
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], "result": result}), flush=True)
"""


async def until_exit(command, sent, variables):
    began = time.perf_counter()
    done = subprocess.run(command, input=sent, capture_output=True, env=variables, check=True)
    elapsed = 1000 * (time.perf_counter() - began)
    assert not done.stdout.strip(), done.stdout
    return elapsed


async def hook(folder, rounds):
    contenders = {
        "bare Python": partial(until_exit, [sys.executable, "-c", "pass"], b"", environment(folder))
    }
    for name, (tool, input) in CALLS.items():
        event = {"hook_event_name": "PreToolUse", "cwd": str(folder), "tool_name": tool, "tool_input": input}
        command = [*PAUSEMESH, "hook", "claude-code"]
        contenders[name] = partial(until_exit, command, json.dumps(event).encode(), environment(folder))
    times = await interleaved(contenders, rounds)
    for name, figures in times.items():
        report(name, figures, "ms")
    return [
        report(f"{name} ÷ bare", ratios(times[name], times["bare Python"]), "times", under=7)
        for name in CALLS
    ]


async def round_trips(process):
    call = {"name": "look", "arguments": {"path": "app.py"}}
    times = []
    for id in range(TRIPS):
        began = time.perf_counter()
        process.stdin.write(
            json.dumps({"jsonrpc": "2.0", "id": id, "method": "tools/call", "params": call}) + "\n"
        )
        process.stdin.flush()
        assert json.loads(process.stdout.readline())["result"] == {"content": []}
        times.append(1000 * (time.perf_counter() - began))
    return statistics.median(times)


def processor_seconds(process):
    return sum(sum(each.cpu_times()[:2]) for each in family(process.pid))


async def guard(folder, rounds):
    server = [sys.executable, "-c", SERVER]
    commands = {"straight": server, "guarded": [*PAUSEMESH, "guard", "--name", "bench", "--", *server]}
    options = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "encoding": "utf-8"}
    with ExitStack() as stack:
        processes = {
            name: stack.enter_context(subprocess.Popen(each, env=environment(folder), **options))
            for name, each in commands.items()
        }
        for each in processes.values():
            await round_trips(each)
        started = {name: processor_seconds(each) for name, each in processes.items()}
        times = await interleaved(
            {name: partial(round_trips, each) for name, each in processes.items()}, rounds
        )
        used = {name: processor_seconds(each) - started[name] for name, each in processes.items()}
        for each in processes.values():
            each.stdin.close()
    added = [guarded - straight for straight, guarded in zip(*times.values(), strict=True)]
    met = report("the guard adds", added, "ms", under=0.5)
    report("  processor", [1000 * (used["guarded"] - used["straight"]) / TRIPS / (rounds + 1)], "ms")
    return [met]


async def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--rounds", type=int, default=21)
    rounds = parser.parse_args().rounds
    print(machine())
    with tempfile.TemporaryDirectory() as folder:
        met = [each for part in (hook, guard) for each in await part(Path(folder).resolve(), rounds)]
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(asyncio.run(main()))
