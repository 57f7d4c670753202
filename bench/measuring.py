"""What the benchmarks share: interleaved rounds, a line on the machine, and figures beside their targets."""

import os
import platform
import sqlite3
import statistics
from pathlib import Path


async def interleaved(contenders, rounds):
    """Each contender's figure in every round. They take turns to go first, so that noise falls on all alike.

    One more round comes before these, to warm up.
    """
    names = list(contenders)
    figures = {name: [] for name in names}
    for round in range(rounds + 1):
        shift = round % len(names)
        for name in names[shift:] + names[:shift]:
            figures[name].append(await contenders[name]())
    return {name: found[1:] for name, found in figures.items()}


def percentages(figures, baseline):
    """Round by round, since neighbours in time ran under the same load."""
    return [100 * figure / base for figure, base in zip(figures, baseline, strict=True)]


def ratios(figures, baseline):
    return [figure / base for figure, base in zip(figures, baseline, strict=True)]


def machine():
    processor = platform.processor() or platform.machine()
    if (info := Path("/proc/cpuinfo")).exists():
        lines = info.read_text(encoding="utf-8").splitlines()
        processor = next((x.partition(":")[2].strip() for x in lines if "model name" in x), processor)
    load = f", load {os.getloadavg()[0]:.1f}" if hasattr(os, "getloadavg") else ""
    return (
        f"{processor}, {os.cpu_count()} cores{load}, {platform.system()}, "
        f"Python {platform.python_version()}, SQLite {sqlite3.sqlite_version}"
    )


def report(name, figures, unit, *, at_least=None, under=None):
    """Print the median and the range. False if the median misses its target."""
    median = statistics.median(figures)
    digits = 0 if median >= 100 else 1 if median >= 10 else 2
    spread = f"({min(figures):,.{digits}f} to {max(figures):,.{digits}f})" if len(figures) > 1 else ""
    met, target = True, ""
    if at_least is not None:
        met, target = median >= at_least, f"at least {at_least}"
    if under is not None:
        met, target = median < under, f"under {under}"
    verdict = target and f"{target}: {'met' if met else 'MISSED'}"
    print(f"{name:<28}{median:>8,.{digits}f} {unit:<12}{spread:<22}{verdict}".rstrip(), flush=True)
    return met
