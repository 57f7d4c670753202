"""A capture beside `git status`, with 3,500 files of which 50 are changed, and at ten times that.

Run `python bench/snapshots.py`. It exits with 1 if a target is missed.

The repository has one pushed commit, and one file in 70 is changed. `git status`, a capture of newly changed
files and a capture of the same tree take turns for seven rounds. A capture ends when its blobs are durable in
a pool on the same disk.
"""

import asyncio
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from measuring import interleaved, machine, report

from pausemesh.adapters.workspace.workspaces import GitWorkspaces
from pausemesh.core import Caller, Continuations
from pausemesh.store import open_store
from pausemesh.store.pool import open_pool

ROUNDS = 7


def git(work, *arguments, input=None):
    environment = os.environ | {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"}
    subprocess.run(
        ["git", *arguments], cwd=work, env=environment, input=input, check=True, capture_output=True
    )


def make(work, count):
    """A pushed commit of files of 1 kB, 50 to a folder."""
    names = [f"src/{number // 50}/{number}.py" for number in range(count)]
    work.mkdir()
    git(work, "init", "-b", "main")
    stream = ["commit refs/heads/main\ncommitter Bench <bench@example.com> 0 +0000\ndata 0\n"]
    for name in names:
        text = f"print({name!r})\n" * 40
        stream.append(f"M 100644 inline {name}\ndata {len(text)}\n{text}\n")
    git(work, "fast-import", input="".join(stream).encode())
    git(work, "update-ref", "refs/remotes/origin/main", "main")
    git(work, "reset", "--hard")
    # Git reads again every file that is as new as the index.
    time.sleep(1.1)
    git(work, "status")
    return [work / name for name in names[::70]]


async def measure(folder, count):
    work = folder / f"work-{count}"
    changed = make(work, count)

    def edit():
        for path in changed:
            with path.open("a", encoding="utf-8") as file:
                file.write(f"# {os.urandom(8).hex()}\n")

    def pooled():
        return sum(path.stat().st_size for path in (folder / "pool").rglob("*") if path.is_file())

    async with open_store("memory:") as store, open_pool(folder / "pool", Continuations(store)) as pool:
        workspaces = GitWorkspaces(pool)

        async def status():
            began = time.perf_counter()
            git(work, "status")
            return 1000 * (time.perf_counter() - began)

        async def again():
            began = time.perf_counter()
            snapshot = await workspaces.capture(str(work), Caller())
            assert snapshot["files"] == len(changed)
            return 1000 * (time.perf_counter() - began)

        async def fresh():
            edit()
            return await again()

        edit()
        times = await interleaved({"git status": status, "capture": fresh, "capture again": again}, ROUNDS)
        before = pooled()
        await again()
        added = pooled() - before
    print(f"{count:,} files, {len(changed):,} changed")
    for name, figures in times.items():
        report(name, figures, "ms")
    ratios, repeats = (
        [ours / theirs for ours, theirs in zip(times[name], times["git status"], strict=True)]
        for name in ("capture", "capture again")
    )
    report("capture again / git status", repeats, "times")
    met = [
        report("capture / git status", ratios, "times", under=3 if count == 3_500 else None),
        report("stored by a second capture", [added], "bytes", under=1),
    ]
    return all(met), {name: statistics.median(figures) for name, figures in times.items()}


async def main():
    print(machine())
    with tempfile.TemporaryDirectory() as folder:
        (met, small), (also, large) = [await measure(Path(folder), count) for count in (3_500, 35_000)]
    growth = {name: large[name] / small[name] for name in small}
    report("growth of git status", [growth["git status"]], "times")
    grows = report("growth of capture", [growth["capture"]], "times", under=round(growth["git status"], 2))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    fits = report("peak memory", [peak / 1e6], "MB", under=200)
    return 0 if met and also and grows and fits else 1


if __name__ == "__main__":
    sys.exit(asyncio.run(main()))
