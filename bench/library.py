"""`connect` beside LangGraph, `requires_approval` beside ctrlrun, and the time to import PauseMesh.

Run `python bench/library.py`. It exits with 1 if a target is missed.

Each contender has a process of its own, and they take turns. The cycle is that of peers.py, with one caller.
An approved call asks, is approved, runs and is recorded; an audit then checks that each ran once. ctrlrun
runs with its default settings, and with `synchronous = FULL`, as PauseMesh always does.
"""

import argparse
import asyncio
import shutil
import subprocess
import sys
import tempfile
from contextlib import AsyncExitStack
from functools import partial
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import NamedTuple

from measuring import interleaved, machine, ratios, report
from peers import start_all, syncs
from startup import environment

PACKAGES = ("langgraph", "langgraph-checkpoint-sqlite", "ctrlrun")
IMPORT = "import time; began = time.perf_counter(); {}; print(1000 * (time.perf_counter() - began))"


class Entrant(NamedTuple):
    module: str
    settings: dict
    syncs: int
    """The fewest that it must make in a cycle."""
    target: float | None = None
    """For ours over this one."""


# By the order that they are given. Ours comes first.
CONTESTS = {
    ("cycles", 1): {
        "connect": Entrant("peer_blocking", {}, 2),
        "LangGraph, sync": Entrant("peer_langgraph", {"blocking": True}, 2, 4),
        "LangGraph, async": Entrant("peer_langgraph", {"blocking": False}, 2, 4),
    },
    ("calls",): {
        "requires_approval": Entrant("peer_blocking", {}, 4),
        "ctrlrun, default": Entrant("peer_ctrlrun", {"synced": False}, 0, 0.9),
        "ctrlrun, FULL": Entrant("peer_ctrlrun", {"synced": True}, 4, 1.8),
    },
}


async def contest(order, entrants, root, options):
    folders = {name: root / name for name in entrants}
    among = {name: (each.module, each.settings) for name, each in entrants.items()}
    if options.syncs:
        return [await syncs(name, folders[name], order, each.syncs, among) for name, each in entrants.items()]
    async with AsyncExitStack() as stack:
        started = await start_all(stack, folders, among=among)
        turns = {name: partial(each.order, *order, options.seconds) for name, each in started.items()}
        rounds = await interleaved(turns, options.rounds)
        if order == ("calls",):
            for each in started.values():
                await each.order("audit")
    rates = {name: [rate for rate, _ in found] for name, found in rounds.items()}
    for name, figures in rates.items():
        report(name, figures, f"{order[0]}/s")
    ours, *peers = rates
    return [
        report(f"over {name}", ratios(rates[ours], rates[name]), "times", at_least=entrants[name].target)
        for name in peers
    ]


async def imports(root):
    async def timed(statement):
        command = [sys.executable, "-c", IMPORT.format(statement)]
        return float(subprocess.check_output(command, env=environment(root), cwd=root))

    bare, used = "import pausemesh", "import pausemesh; pausemesh.connect().close()"
    times = await interleaved({each: partial(timed, each) for each in (bare, used)}, 7)
    return [report(bare, times[bare], "ms", under=10), report("and a first connect", times[used], "ms")]


async def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--rounds", type=int, default=27)
    parser.add_argument("--seconds", type=float, default=0.25, help="the length of a round")
    parser.add_argument("--syncs", action="store_true", help="only count syncs to disk, with strace")
    parser.add_argument("--folder", help="a place on the disk to measure (default: the temporary folder)")
    options = parser.parse_args()
    if options.syncs and not shutil.which("strace"):
        parser.error("--syncs needs strace on the PATH.")
    try:
        print(machine(), ", ".join(f"{name} {version(name)}" for name in PACKAGES), sep="\n", flush=True)
    except PackageNotFoundError as error:
        return f"{error.name} is missing. Install the peers with `uv sync --group bench`."
    met = []
    with tempfile.TemporaryDirectory(dir=options.folder) as folder:
        root = Path(folder).resolve()
        for order, entrants in CONTESTS.items():
            met += await contest(order, entrants, root, options)
        if not options.syncs:
            met += await imports(root)
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(asyncio.run(main()))
