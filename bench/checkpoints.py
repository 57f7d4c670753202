"""What checkpoints and the log cost a tool call, with 20,000 files of which 30 are changed, and at ten times.

Run `python bench/checkpoints.py` in a checkout that has the earlier commit. It exits with 1 if a target is
missed.

A call is the hook's two processes, before the tool and after it. Its checkpoints cost what a command that
appends a line to a file takes, less what a command that only reads takes. That is compared with `git status`
plus `python -c pass`. A read-only call is also compared with a commit that had neither checkpoints nor a log.
Each version is copied into an empty virtual environment, with bytecode cached, as after an install. All take
turns, and processor time includes the git processes that a hook starts.

Disk space is the whole PauseMesh home after 1,000 one-line edits, spread over 30 source files of 20 kB.
`gates.py` measures the guard.
"""

import argparse
import asyncio
import itertools
import json
import os
import resource
import shutil
import subprocess
import sys
import sysconfig
import tempfile
import time
import venv
from functools import partial
from pathlib import Path
from typing import NamedTuple

from measuring import interleaved, machine, ratios, report
from snapshots import make

from pausemesh.server.activity import ActivityLog

ROOT = Path(__file__).resolve().parent.parent
CHANGED = 30
READS = {
    "a shell line": ("Bash", {"command": "git log --oneline -5 | grep fix"}),
    "a file": ("Read", {"file_path": "src/0/0.py"}),
}
SCRIPT = ("Bash", {"command": "python tools/generate.py"})
_ids = itertools.count()


class Cost(NamedTuple):
    """In milliseconds."""

    wall: float
    processor: float
    longest: float
    """The wall time of the slowest process."""

    def plus(self, other):
        return Cost(
            self.wall + other.wall, self.processor + other.processor, max(self.longest, other.longest)
        )


def timed(command, **options):
    def used():
        return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])

    before, began = used(), time.perf_counter()
    done = subprocess.run(command, capture_output=True, check=True, **options)
    wall = 1000 * (time.perf_counter() - began)
    assert not done.stderr, done.stderr
    assert b"permissionDecision" not in done.stdout, done.stdout
    return Cost(wall, 1000 * (used() - before), wall)


class Installed:
    """One version in an environment of its own. An editable install would slow every start of Python."""

    def __init__(self, folder, commit=None):
        venv.create(folder, symlinks=True)
        self.python = str(folder / "bin/python")
        package = Path(sysconfig.get_path("purelib", vars={"base": folder}), "pausemesh")
        if commit:
            subprocess.run(["git", "archive", "-o", folder / "source.zip", commit], cwd=ROOT, check=True)
            shutil.unpack_archive(folder / "source.zip", package)
        else:
            shutil.copytree(ROOT, package, ignore=shutil.ignore_patterns(".*", "tests", "__pycache__"))
        module = "cli" if (package / "cli").exists() else "server.cli"
        self._script = folder / "bin/pausemesh"
        self._script.write_text(f"from pausemesh.{module} import main\nmain()\n", encoding="utf-8")

    def call(self, work, home, tool, input, effect=lambda: None):
        event = {"session_id": "bench", "tool_use_id": f"call_{next(_ids)}", "cwd": str(work)}
        event |= {"tool_name": tool, "tool_input": input}

        def hook(name):
            sent = json.dumps(event | {"hook_event_name": name}).encode()
            command = [self.python, self._script, "hook", "claude-code"]
            return timed(command, input=sent, cwd=work, env=environment(home))

        before = hook("PreToolUse")
        effect()
        return before.plus(hook("PostToolUse"))


def environment(home):
    user = {"HOME": str(home.parent / "user"), "GIT_CONFIG_NOSYSTEM": "1"}
    return {"PATH": os.environ["PATH"], "PAUSEMESH_HOME": str(home), **user}


def project(work, count):
    """Returns the changed files, which hold the start of a real source file each."""
    tracked = make(work, count)
    changed = tracked[:: len(tracked) // CHANGED][:CHANGED]
    sources = (each.read_bytes() for each in sorted(Path(sysconfig.get_path("stdlib")).glob("*.py")))
    for path, text in zip(changed, (each for each in sources if len(each) >= 20_000), strict=False):
        path.write_bytes(text[:20_000])
    return changed


def append_line(path):
    with path.open("a", encoding="utf-8") as file:
        file.write(f"# {os.urandom(8).hex()}\n")


async def in_turns(contenders, rounds):
    async def run(measure):
        return measure()

    return await interleaved({name: partial(run, each) for name, each in contenders.items()}, rounds)


def column(costs, clock):
    return [getattr(each, clock) for each in costs]


def report_times(costs):
    for name, found in costs.items():
        report(name, column(found, "wall"), "ms")
        report("  processor", column(found, "processor"), "ms")


def recorded(home):
    """How many calls were logged with their change, and with no gap in their checkpoint."""
    calls = ActivityLog(home, retention=86400).read()
    return sum(bool(each["changed"] and each.get("can_undo") and not each.get("gap")) for each in calls)


async def reading(now, then, work, home, rounds):
    met = []
    for name, call in READS.items():
        print(f"\nReading: {name}")
        versions = {"now": now, "then": then}
        costs = await in_turns(
            {label: partial(each.call, work, home / label, *call) for label, each in versions.items()}, rounds
        )
        report_times(costs)
        for clock in ("wall", "processor"):
            slower = ratios(column(costs["now"], clock), column(costs["then"], clock))
            met.append(report(f"now ÷ then, {clock}", slower, "times", under=1.1))
    return met


async def checkpoints(now, work, changed, home, rounds):
    files = itertools.cycle(changed)

    def writing():
        return now.call(work, home, *SCRIPT, lambda: append_line(next(files)))

    def after_git():
        """A new index makes the checkpoint copy and examine it again."""
        os.utime(work / ".git/index")
        return writing()

    writing()  # Python compiles the modules.
    shutil.rmtree(home)
    first = writing()
    contenders = {
        "git status": partial(timed, ["git", "status"], cwd=work, env=environment(home)),
        "bare Python": partial(timed, [now.python, "-c", "pass"], env=environment(home)),
        "a call that reads": partial(now.call, work, home, *READS["a shell line"]),
        "a call that writes": writing,
        "the same, with a new index": after_git,
    }
    costs, met = await in_turns(contenders, rounds), []
    report_times(costs)
    for clock in ("wall", "processor"):
        status, bare, reads, writes, _ = (column(each, clock) for each in costs.values())
        added = [write - read for write, read in zip(writes, reads, strict=True)]
        report(f"added, {clock}", added, "ms")
        floor = list(map(sum, zip(status, bare, strict=True)))
        met.append(report("  ÷ (status + bare)", ratios(added, floor), "times", under=3))
    report("the project's first call", [first.wall], "ms")
    longest = max(each.longest for each in itertools.chain([first], *list(costs.values())[2:]))
    met.append(report("the longest hook", [longest], "ms", under=1300))
    print(f"{recorded(home)} of {2 * rounds + 3} calls that wrote were recorded with no gap")
    return met


def space(now, work, changed, home, edits):
    for path in itertools.islice(itertools.cycle(changed), edits):
        edit = {"file_path": str(path), "old_string": "a", "new_string": "b"}
        now.call(work, home, "Edit", edit, partial(append_line, path))
    assert recorded(home) == edits
    size = sum(each.stat().st_blocks * 512 for each in home.rglob("*"))
    return [report(f"{edits:,} edits take", [size / 1e6], "MB", under=20)]


async def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parts = ("reading", "checkpoints", "space", "large")
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    parser.add_argument("--commit", default="1d77079", help="default: one from before the log")
    parser.add_argument("--files", type=int, default=20_000)
    parser.add_argument("--rounds", type=int, default=31)
    parser.add_argument("--edits", type=int, default=1000)
    parser.add_argument("--folder", help="a place on the disk to measure (default: the temporary folder)")
    options = parser.parse_args()
    print(machine())
    met = []
    with tempfile.TemporaryDirectory(dir=options.folder) as folder:
        root = Path(folder).resolve()
        now = Installed(root / "now")
        changed = project(work := root / "work", options.files)
        if "reading" in options.only:
            then = Installed(root / "then", options.commit)
            met += await reading(now, then, work, root / "reading", 2 * options.rounds)
        if "checkpoints" in options.only:
            print(f"\n{options.files:,} files")
            met += await checkpoints(now, work, changed, root / "home", options.rounds)
        if "space" in options.only:
            print("\nDisk space")
            met += space(now, work, changed, root / "space", options.edits)
        if "large" in options.only:
            print(f"\n{10 * options.files:,} files")
            changed = project(work := root / "large", 10 * options.files)
            met += await checkpoints(now, work, changed, root / "large-home", options.rounds // 3)
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(asyncio.run(main()))
