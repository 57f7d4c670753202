"""The peak memory and the time of `pausemesh export` and `pausemesh import` with 100,000 continuations.

Run `python bench/transfer.py`. It exits with 1 if a target is missed.

It writes an export with a third each pending, held and done. A real `pausemesh import` reads it into a new
store, a real `pausemesh export` writes it out again, and the two files must be equal byte for byte.
"""

import argparse
import asyncio
import filecmp
import multiprocessing
import os
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

from measuring import machine, ratios, report


def make(path, count):
    """An export of copies of three real continuations: one pending, one held and one done."""
    import json

    from pausemesh.core import Caller, Continuations
    from pausemesh.server import export_file
    from pausemesh.store import open_store

    async def sample():
        async with open_store("memory:") as store:
            agent, person = Continuations(store), Continuations(store, Caller("ops", "approver"))
            question = "Should this release go to production, and to which region first? ".ljust(300, ".")
            await agent.pause(question, idempotency_key="first")
            for outcome in ("progress", "done"):
                pause = await agent.pause(question, action={"name": "deploy", "arguments": {"replicas": 2}})
                await person.resume(pause.id, {"approved": True})
                held = await agent.claim(pause.id, lease="2h")
                await agent.report(pause.id, claim=held.claim, outcome=outcome)
            return [line async for line in export_file.lines(store)]

    header, *lines, end = asyncio.run(sample())
    ids = [json.loads(line)["events"][0]["id"].encode() for line in lines]
    with path.open("wb") as file:
        file.write(header)
        for number in range(count):
            id = os.urandom(10).hex().encode()
            file.write(lines[number % 3].replace(ids[number % 3], id).replace(b'"pause:', b'"pause:' + id))
        file.write(end.replace(b":3}", b":%d}" % count))


def measure(arguments, environment, output=os.devnull):
    """Its seconds, its processor's seconds and its peak megabytes."""
    began = time.perf_counter()
    with Path(output).open("wb") as file:
        command = [sys.executable, "-m", "pausemesh.server", *arguments]
        process = subprocess.Popen(command, env=environment, stdout=file)
        _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    assert process.returncode == 0
    peak = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return time.perf_counter() - began, usage.ru_utime + usage.ru_stime, peak / 1e6


def summarize(name, runs):
    seconds, processor, peaks = zip(*runs, strict=True)
    report(f"{name}, time", seconds, "s")
    report(f"{name}, processor", processor, "s")
    return report(f"{name}, peak", [max(peaks)], "MB", under=150)


def new_postgres(stack, environment):
    sys.path.append(str(Path(__file__).resolve().parent.parent / "tests"))
    from support.postgres import Cluster

    url = stack.enter_context(Cluster()).new_database()
    command = [sys.executable, "-m", "pausemesh.server", "migrate", "--store", url]
    subprocess.run(command, env=environment, check=True, stdout=subprocess.DEVNULL)
    return url


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--stored", type=int, default=100_000)
    parser.add_argument("--store", help="An empty store, which is left full. Default: a temporary file.")
    parser.add_argument("--postgres", action="store_true", help="Also a throwaway PostgreSQL, to compare.")
    parser.add_argument("--rounds", type=int, default=3, help="How often the stores take turns to export.")
    options = parser.parse_args()
    environment = {name: value for name, value in os.environ.items() if not name.startswith("PAUSEMESH_")}
    with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
        home = Path(folder).resolve()
        environment |= {"PAUSEMESH_HOME": str(home), "PAUSEMESH_STORE": options.store or ""}
        given, written = home / "given.jsonl", home / "written.jsonl"
        # Apart, since a child's peak counts what its parent held when it was started.
        maker = multiprocessing.Process(target=make, args=(given, options.stored))
        maker.start()
        maker.join()
        print(f"{machine()}, {options.stored:,} continuations in {given.stat().st_size / 1e6:.0f} MB")
        stores = {"": environment}
        if options.postgres:
            stores["PostgreSQL "] = environment | {"PAUSEMESH_STORE": new_postgres(stack, environment)}
        met = [
            summarize(f"{name}import", [measure(["import", "--moved", str(given)], its)])
            for name, its in stores.items()
        ]
        exports = {name: [] for name in stores}
        for _ in range(options.rounds):
            for name, its in stores.items():
                exports[name].append(measure(["export"], its, written))
                assert filecmp.cmp(given, written, shallow=False), "The export differs from the import."
        met += [summarize(f"{name}export", runs) for name, runs in exports.items()]
        if options.postgres:
            sqlite, postgres = ([seconds for seconds, _, _ in runs] for runs in exports.values())
            met.append(report("PostgreSQL over SQLite", ratios(postgres, sqlite), "times", under=1.5))
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
