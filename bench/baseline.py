"""Cycles a second beside an earlier commit, which shows whether features have made the core slower.

Run `python bench/baseline.py` in a checkout that has the commit. It exits with 1 if a target is missed.

The cycle is that of peers.py, with every commit synced. Each version has a process and a SQLite file of its
own, and they take turns.
"""

import argparse
import asyncio
import shutil
import subprocess
import sys
import tempfile
from contextlib import AsyncExitStack
from functools import partial
from pathlib import Path

from cycles import CALLERS
from measuring import interleaved, machine, ratios, report
from peers import start_all, syncs

ROOT = Path(__file__).resolve().parent.parent


async def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--commit", default="6237e39", help="default: the first stored format's")
    parser.add_argument("--rounds", type=int, default=27)
    parser.add_argument("--seconds", type=float, default=0.4, help="the length of a round")
    parser.add_argument("--syncs", action="store_true", help="only count syncs to disk, with strace")
    parser.add_argument("--folder", help="a place on the disk to measure (default: the temporary folder)")
    options = parser.parse_args()
    print(machine())
    met = []
    with tempfile.TemporaryDirectory(dir=options.folder) as folder:
        root = Path(folder).resolve()
        subprocess.run(["git", "archive", "-o", root / "source.zip", options.commit], cwd=ROOT, check=True)
        shutil.unpack_archive(root / "source.zip", source := root / "source")
        (source / "__init__.py").touch()
        sources = {"now": ROOT, options.commit: source}
        among = {name: ("peer_commit", {"source": str(each)}) for name, each in sources.items()}
        if options.syncs:
            met += [await syncs(name, root / name, ("cycles", 1), 2, among) for name in among]
            return 0 if all(met) else 1
        async with AsyncExitStack() as stack:
            started = await start_all(stack, {name: root / name for name in among}, among=among)
            for callers in (1, CALLERS):
                order = ("cycles", callers, options.seconds)
                turns = {name: partial(each.order, *order) for name, each in started.items()}
                rounds = await interleaved(turns, options.rounds)
                rates = {name: [rate for rate, _ in found] for name, found in rounds.items()}
                for name, figures in rates.items():
                    report(f"{name}, {callers} at once", figures, "cycles/s")
                met.append(report("now over then", ratios(*rates.values()), "times", at_least=0.95))
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(asyncio.run(main()))
