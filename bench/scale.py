"""Eight processes writing flat out, and a store of one million continuations beside an empty one.

Run `python bench/scale.py`. It exits with 1 if a target is missed.

The writers run cycles on one SQLite file for 5 s, and time each `pause` and `resume`.

The full store needs about 3 GB of disk. The service makes samples for each of 90 days, and SQL copies them
under random ids, in threads of 100. Three owners have 80%, 18% and 2% of them. Most are finished; the last
five days also have open ones, and the first day has some lost work. `list` is timed with each filter, on its
first and its last page, as an approver and as each owner: the figure is the slowest caller's median of five.
Cycles and starts take turns with an empty store.
"""

import argparse
import asyncio
import multiprocessing
import statistics
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

from crowding import OWNERS, crowded_store
from cycles import CALLERS, QUESTION, rate
from measuring import interleaved, machine, ratios, report
from startup import PAUSEMESH, environment, until_listed

from pausemesh.core import Caller, Continuations, Refusal
from pausemesh.store import open_store

WRITERS = 8
FILTERS = [
    {},
    *({"status": status} for status in ("all", "pending", "resumed", "cancelled", "expired")),
    *({"work": work} for work in ("unclaimed", "held", "lost", "done", "failed", "stopped")),
    {"thread": "job-7", "status": "all"},
    {"thread": "job-7"},
]


def write_flat_out(path, start, seconds):
    """In another process. Gives the time of each call that writes, and the code of each refusal."""
    times, failures = [], []

    async def timed(call):
        began = time.perf_counter()
        try:
            return await call
        finally:
            times.append(1000 * (time.perf_counter() - began))

    async def write():
        async with open_store(path) as store:
            service = Continuations(store)
            await rate(service, 1, 0.01)
            start.wait(60)
            until = time.perf_counter() + seconds
            while time.perf_counter() < until:
                try:
                    pause = await timed(service.pause(QUESTION))
                    await timed(service.resume(pause.id, "eu", token=pause.token))
                    assert (await service.get(pause.id)).answer == "eu"
                except Refusal as refusal:
                    failures.append(refusal.code)

    asyncio.run(write())
    return times, failures


async def writers(folder, options):
    context = multiprocessing.get_context("spawn")
    with context.Manager() as shared, ProcessPoolExecutor(WRITERS, context) as pool:
        work = partial(write_flat_out, folder / "writers.db", shared.Barrier(WRITERS), options.writing)
        results = await asyncio.gather(*(asyncio.wrap_future(pool.submit(work)) for _ in range(WRITERS)))
    times = [each for found, _ in results for each in found]
    print(f"\n{WRITERS} processes writing")
    report("all together", [len(times) / 2 / options.writing], "cycles/s")
    report("each", [len(found) / 2 / options.writing for found, _ in results], "cycles/s")
    report("a write, p50", [statistics.median(times)], "ms")
    report("a write, the slowest", [max(times)], "ms")
    return [
        report("a write, p99", [statistics.quantiles(times, n=100)[98]], "ms", under=100),
        report("failed", [sum(len(failures) for _, failures in results)], "calls", under=1),
    ]


async def list_time(service, **arguments):
    times = []
    for _ in range(5):
        began = time.perf_counter()
        await service.list(**arguments)
        times.append(1000 * (time.perf_counter() - began))
    return statistics.median(times)


async def last_cursor(service, stored, arguments):
    """By halving, since to turn every page would take minutes. From it, one page reaches the end."""
    low, high = 1, 2 * stored
    while high - low > 1:
        middle = (low + high) // 2
        if (await service.list(**arguments, cursor=f"p{middle}")).cursor is None:
            low = middle
        else:
            high = middle
    return f"p{low}"


async def lists(store, stored):
    callers = [Caller("ops", "approver"), *(Caller(name, "agent") for name in OWNERS)]
    print(f"\nlist, the slowest of {len(callers)} callers")
    met = []
    for arguments in FILTERS:
        first, last = [], []
        for caller in callers:
            service = Continuations(store).acting_as(caller)
            cursor = await last_cursor(service, stored, arguments)
            first.append(await list_time(service, **arguments))
            last.append(await list_time(service, **arguments, cursor=cursor))
        name = " ".join(arguments.values()) or "default"
        met.append(report(name, [max(first)], "ms", under=10))
        met.append(report(f"{name}, last page", [max(last)], "ms", under=10))
    return met


async def cycles(full, empty, options):
    print("\nCycles")
    met = []
    for callers in (1, CALLERS):
        contenders = {
            name: partial(rate, Continuations(store), callers, options.seconds)
            for name, store in (("empty", empty), ("full", full))
        }
        rates = await interleaved(contenders, options.rounds)
        for name, figures in rates.items():
            report(f"{callers} at once, {name}", figures, "cycles/s")
        met.append(report("empty over full", ratios(rates["empty"], rates["full"]), "times", under=1.3))
    return met


async def starts(folder, paths):
    print("\nSpawn to tools/list")
    contenders = {
        name: partial(until_listed, [*PAUSEMESH, "mcp", "--store", str(path)], environment(folder))
        for name, path in paths.items()
    }
    found, met = await interleaved(contenders, 5), []
    for figure, unit in (("milliseconds", "ms"), ("megabytes", "MB")):
        figures = {name: [getattr(start, figure) for start in found[name]] for name in found}
        for name in figures:
            report(name, figures[name], unit)
        met.append(report("full over empty", ratios(figures["full"], figures["empty"]), "times", under=1.1))
    return met


async def million(folder, options):
    paths = {"empty": folder / "empty.db"}
    paths["full"] = await crowded_store(Path(options.cache or folder).resolve(), options.stored)
    print(f"\n{options.stored:,} stored, in {paths['full'].stat().st_size / 1e6:,.0f} MB")
    async with open_store(paths["full"]) as full, open_store(paths["empty"]) as empty:
        met = await lists(full, options.stored) + await cycles(full, empty, options)
    return met + await starts(folder, paths | {"empty": folder / "new.db"})


async def main():
    parts = {"writers": writers, "million": million}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--only", choices=parts, action="append", help="run this part; may be repeated")
    parser.add_argument("--stored", type=int, default=1_000_000)
    parser.add_argument("--cache", help="a folder that keeps the full store for the day's later runs")
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--seconds", type=float, default=0.4, help="the length of each turn in a round")
    parser.add_argument("--writing", type=float, default=5, help="seconds for which the processes write")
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
