"""PauseMesh beside LangGraph, DBOS and Temporal: the same cycle, each in its own process, in one run.

Run `python bench/peers.py`. It exits with 1 if a target is missed.

Each has a SQLite file in WAL mode with `synchronous = FULL`, and tracing off. One loop drives them all: pause
with a 300-byte question, answer, then read the answer and check it.

PauseMesh   `pause`, `resume`, `get`, with the defaults. Over MCP, the tools `pause`, `resume` and `wait` on
            stdio: from the SDK's client, or from bare JSON-RPC lines, which shows the server's share.
LangGraph   `invoke` up to `interrupt`, `invoke` with `Command(resume=...)`, `get_state`. With
            `durability="exit"`, which writes the fewest checkpoints. Whoever answers runs the graph, so it
            has no wait.
DBOS        `start_workflow`, `send` to its `recv`, the handle's result. With the shortest poll, 1 ms, and
            for many callers 20 ms and a pool of 2. Its default of 1 s idles more cheaply and wakes later.
Temporal    `start_workflow`, a signal, the result, if `temporal` is on the PATH. The dev server on loopback,
            with eager start, no sandbox and rate limits lifted. Production would use another database.

Cycles      With 1, 8 and 64 callers: tasks for an async API, threads for a sync one. All take turns for three
            rounds of 0.4 s, after one to warm up. Cycles under way at the end finish, and their time counts.
p50, p99    Of whole cycles, over all rounds. A slow contender makes few, so use `--long` for its p99.
Wake        From the call that answers in one process to the wait returning in another: the median of 25.
Processor   Idle, for 8 s before any work; then with a wait open on each of 64 pauses, for 8 s (a peer: 1.6).
            Like memory, it includes the contender's server, and for MCP its client.
The race    Twenty different answers go to one pause at once. It counts the calls that return without an
            error, and the different answers that those calls and a last read hand back.
"""

import argparse
import asyncio
import json
import math
import os
import shutil
import sys
import tempfile
import time
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from statistics import median

import psutil
from cycles import CALLERS, QUESTION
from measuring import interleaved, machine, report
from peers_chart import draw, figure
from rich.console import Console
from rich.table import Table

WIDTHS = (1, 8, CALLERS)
RACERS = 20
PACKAGES = ("langgraph", "langgraph-checkpoint-sqlite", "dbos", "temporalio", "mcp")
API, SDK, BARE = OURS = ("PauseMesh, Python", "PauseMesh, MCP, SDK client", "PauseMesh, MCP, bare client")
CONTENDERS = {
    API: ("peer_pausemesh", {}),
    SDK: ("peer_mcp", {"sdk": True}),
    BARE: ("peer_mcp", {"sdk": False}),
    "LangGraph, sync": ("peer_langgraph", {"blocking": True}),
    "LangGraph, async": ("peer_langgraph", {"blocking": False}),
    "DBOS, sync, 1 ms poll": ("peer_dbos", {"blocking": True, "poll": 0.001, "pool": 20}),
    "DBOS, async, 1 ms poll": ("peer_dbos", {"blocking": False, "poll": 0.001, "pool": 20}),
    # With many waiting, short polls and SQLite's back-off between connections cost more than they save.
    "DBOS, sync, 20 ms poll": ("peer_dbos", {"blocking": True, "poll": 0.02, "pool": 2}),
    "Temporal": ("peer_temporal", {}),
}
# The user's settings would change the work, or send traces of it somewhere.
FOREIGN = ("PAUSEMESH_", "LANGSMITH_", "LANGCHAIN_", "LANGGRAPH_", "DBOS_", "TEMPORAL_", "OTEL_", "CTRLRUN_")


@dataclass
class Contender:
    name: str
    folder: Path
    process: asyncio.subprocess.Process
    waits: bool = False
    rates: dict = field(default_factory=dict)
    times: dict = field(default_factory=dict)
    wakes: list = field(default_factory=list)
    cells: dict = field(default_factory=dict)

    async def reply(self):
        if not (line := await asyncio.wait_for(self.process.stdout.readline(), 120)):
            raise RuntimeError(f"{self.name} left before it answered. Its error is above.")
        return json.loads(line)

    async def order(self, *order):
        self.process.stdin.write(json.dumps(order).encode() + b"\n")
        return await self.reply()

    def family(self):
        process = psutil.Process(self.process.pid)
        return [process, *process.children(recursive=True)]


@asynccontextmanager
async def started(name, folder, role="start", under=(), among=CONTENDERS):
    module, settings = among[name]
    folder.mkdir(exist_ok=True)
    environment = {key: value for key, value in os.environ.items() if not key.startswith(FOREIGN)}
    process = await asyncio.create_subprocess_exec(
        *(*under, sys.executable, Path(__file__).with_name("peer_process.py")),
        *(module, role, folder, json.dumps(settings)),
        stdin=asyncio.subprocess.PIPE,
        stdout=asyncio.subprocess.PIPE,
        env=environment
        | {
            "LANGSMITH_TRACING": "false",
            "OTEL_SDK_DISABLED": "true",
            "PAUSEMESH_OPEN_BROWSER": "false",
            "PAUSEMESH_HOME": str(folder),
        },
        cwd=folder,
        limit=2**26,
    )
    contender = Contender(name, folder, process)
    try:
        contender.waits = await contender.reply()
        yield contender
    finally:
        family = []
        with suppress(psutil.NoSuchProcess):
            family = contender.family()
        # Their stores are thrown away, so nothing is gained by waiting for each to wind down.
        for member in family:
            with suppress(psutil.NoSuchProcess):
                member.kill()
        process.stdin.close()
        await process.wait()


async def start_all(stack, folders, role="start", among=CONTENDERS):
    """A core each: importing the peers is a good part of a run."""
    cores = asyncio.Semaphore(os.cpu_count() or 1)

    async def start(name):
        async with cores:
            return await stack.enter_async_context(started(name, folders[name], role, among=among))

    async with asyncio.TaskGroup() as group:
        starting = {name: group.create_task(start(name)) for name in folders}
    return {name: task.result() for name, task in starting.items()}


async def processor(contender, seconds):
    """The percentage of a core that a contender and its server use."""
    family = contender.family()

    def used():
        return sum(sum(process.cpu_times()[:2]) for process in family)

    await asyncio.sleep(1)
    before, began = used(), time.perf_counter()
    await asyncio.sleep(seconds)
    return 100 * (used() - before) / (time.perf_counter() - began)


async def idle(contender, options):
    contender.cells["idle CPU %"] = await processor(contender, options.idle)
    contender.cells["idle MB"] = sum(process.memory_info().rss for process in contender.family()) / 1e6


async def cycles(contenders, options):
    turns = {
        (name, width): partial(contender.order, "cycles", width, options.seconds)
        for width in WIDTHS
        for name, contender in contenders.items()
    }
    for (name, width), rounds in (await interleaved(turns, options.rounds)).items():
        contenders[name].rates[width] = [rate for rate, _ in rounds]
        contenders[name].times[width] = sorted(each for _, times in rounds for each in times)


async def wake(contender, other):
    await other.order("answer", await contender.order("hold", QUESTION, 1))
    return (await contender.order("woken"))[0]


async def crowd(contender, other, seconds):
    pauses = await contender.order("hold", QUESTION, CALLERS)
    contender.cells[f"CPU %, {CALLERS} wait"] = await processor(contender, seconds)
    await other.order("answer", pauses)
    await contender.order("woken")


async def waiting(contenders, options):
    async with AsyncExitStack() as stack:
        others = await start_all(
            stack, {x.name: x.folder for x in contenders.values() if x.waits}, "answerer"
        )
        pairs = {name: (contenders[name], other) for name, other in others.items()}
        turns = {name: partial(wake, *pair) for name, pair in pairs.items()}
        for name, times in (await interleaved(turns, options.wakes)).items():
            contenders[name].wakes = times
        # Shares as small as ours take long to show in the clock's ticks. A peer that polls needs a core.
        await asyncio.gather(*(crowd(*pairs[name], options.idle) for name in OURS))
        for name, pair in pairs.items():
            if name not in OURS:
                await crowd(*pair, options.idle / 5)


async def race(contender):
    accepted, errors, answers = await contender.order("race", QUESTION, RACERS)
    refused = "".join(f", {count} {error}" for error, count in errors.items())
    print(f"{contender.name:<30}{accepted} accepted{refused}; different answers handed back: {answers}")


async def syncs(name, folder, order=("cycles", 1), at_least=2, among=CONTENDERS):
    """Count what reaches the kernel, since a setting can be ignored. Tracing is slow, so nothing is timed."""
    log = folder.with_suffix(".trace")
    strace = ("strace", "-f", "-qq", "--seccomp-bpf", "-e", "trace=fsync,fdatasync", "-o", log)
    async with started(name, folder, under=strace, among=among) as contender:
        await contender.order(*order, 0.2)
        before = log.read_bytes().count(b"sync(")
        _, times = await contender.order(*order, 1)
        return report(
            name, [(log.read_bytes().count(b"sync(") - before) / len(times)], "syncs/cycle", at_least=at_least
        )


def percentile(ordered, share):
    return ordered[math.ceil(share * len(ordered)) - 1]


def print_tables(contenders):
    speed, rest = {}, {}
    for name, contender in contenders.items():
        speed[name] = {f"cycles/s, {width}": median(contender.rates[width]) for width in WIDTHS} | {
            f"p{share} ms, {width}": percentile(contender.times[width], share / 100)
            for width in (1, CALLERS)
            for share in (50, 99)
        }
        rest[name] = contender.cells | ({"wake ms": median(contender.wakes)} if contender.waits else {})
    for corner, rows in (("By number of callers", speed), ("At rest", rest)):
        table = Table(corner, box=None, pad_edge=False)
        for column in rows[API]:
            table.add_column(column, justify="right")
        for name, row in rows.items():
            table.add_row(
                name, *(figure(row[column]) if column in row else "no wait" for column in rows[API])
            )
        Console(width=140).print("", table)


def targets(contenders):
    peers = [contender for name, contender in contenders.items() if name not in OURS]

    def ratio(label, name, width, widths, target):
        best, at = max(
            ((x, w) for x in peers for w in widths), key=lambda pair: median(pair[0].rates[pair[1]])
        )
        rounds = zip(contenders[name].rates[width], best.rates[at], strict=True)
        if name == API:
            print(f"Against {best.name}, with {at} at once:")
        return report(label, [ours / theirs for ours, theirs in rounds], "times", at_least=target)

    crowded = contenders[API].cells[f"CPU %, {CALLERS} wait"]
    return [
        ratio("Python, 1 caller", API, 1, [1], 4),
        ratio("MCP, SDK client, 1 caller", SDK, 1, [1], 1.2),
        ratio("MCP, bare client, 1 caller", BARE, 1, [1], 1.2),
        ratio(f"Python, {CALLERS} callers", API, CALLERS, WIDTHS, 12),
        report("wake", contenders[API].wakes, "ms", under=3),
        report(f"while {CALLERS} wait", [crowded], "% of a core", under=0.5),
    ]


def chart(contenders, setting):
    def best(pick, figures):
        """A peer has one row, with its best variant in each panel."""
        rows = {}
        for name, contender in contenders.items():
            if found := figures(contender):
                rows.setdefault(name if name in OURS else name.partition(",")[0], []).append(median(found))
        return {name: pick(values) for name, values in rows.items()}

    unit = "cycles a second; more is better"
    panels = [
        ("1 caller", unit, best(max, lambda x: x.rates[1])),
        (f"{CALLERS} callers", unit, best(max, lambda x: x.rates[CALLERS])),
        ("Wake across processes", "median ms; less is better", best(min, lambda x: x.wakes)),
    ]
    note = "A cycle is a pause, its answer and a read, synced to disk. The peers do more than pause."
    return draw(list(panels[0][2]), OURS, panels, [note, setting])


def progress(stage):
    print(f"[{time.time() - psutil.Process().create_time():3.0f} s] {stage}", file=sys.stderr, flush=True)


def read_options():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--long", action="store_true", help="more and longer rounds")
    parser.add_argument("--chart", type=Path, metavar="FILE", help="draw the chart into this SVG file")
    parser.add_argument(
        "--syncs", action="store_true", help="only count each one's syncs to disk, with strace"
    )
    parser.add_argument("--folder", help="a place on the disk to measure (default: the temporary folder)")
    options = parser.parse_args()
    if options.syncs and not shutil.which("strace"):
        parser.error("--syncs needs strace on the PATH.")
    if options.chart and not options.chart.parent.is_dir():
        parser.error(f"--chart: there is no folder {options.chart.parent}.")
    lengths = (7, 2, 200, 30) if options.long else (3, 0.4, 25, 8)
    options.rounds, options.seconds, options.wakes, options.idle = lengths
    return options


async def main():
    options, setting, names = read_options(), machine(), list(CONTENDERS)
    try:
        print(setting, ", ".join(f"{name} {version(name)}" for name in PACKAGES), sep="\n", flush=True)
    except PackageNotFoundError as error:
        return f"{error.name} is missing. Install the peers with `uv sync --group bench`."
    if not shutil.which("temporal"):
        names.remove("Temporal")
        print("Temporal is left out: `temporal` is not on the PATH.")
    async with AsyncExitStack() as stack:
        root = Path(stack.enter_context(tempfile.TemporaryDirectory(dir=options.folder))).resolve()
        folders = {name: root / str(number) for number, name in enumerate(names)}
        if options.syncs:
            met = [await syncs(name, folder) for name, folder in folders.items()]
            return 0 if all(met) else 1
        progress("starting")
        contenders = await start_all(stack, folders)
        progress("idle")
        await asyncio.gather(*(idle(contender, options) for contender in contenders.values()))
        progress("cycles")
        await cycles(contenders, options)
        progress("waits")
        await waiting(contenders, options)
        print_tables(contenders)
        print(f"\nWhen {RACERS} different answers race")
        for contender in contenders.values():
            await race(contender)
    print()
    met = targets(contenders)
    if options.chart:
        options.chart.write_text(chart(contenders, setting), encoding="utf-8")
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(asyncio.run(main()))
