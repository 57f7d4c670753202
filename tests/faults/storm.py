"""The parent: it forks the workers, kills them, and changes their disk, clock and files."""

import asyncio
import gc
import itertools
import json
import os
import signal
import subprocess
import time
import traceback
from contextlib import contextmanager
from pathlib import Path

import pausemesh.store.sqlite  # noqa: F401  Loaded before the forks, so that a kill costs little.
from pausemesh.core import arguments, values

from . import conditions, journal, mishaps, worker

_FAULTS = (None, "file", "mishap", "clock", None, "pages", "mishap", "clock")
_KILLS_IN_A_SPELL = 3


def _warm_up():
    """Pydantic builds its validators at first use, which each worker would otherwise pay for."""
    for shape in (arguments.Cancel, arguments.List):
        values.adapter(shape)
    with Path(os.devnull).open("wb") as nowhere:
        asyncio.run(worker.cycle("memory:", "warm-up", nowhere.fileno()))


class Storm:
    def __init__(self, folder, workers, chance):
        self.store = folder / "home" / "pausemesh.db"
        self.journal = folder / "journal.jsonl"
        self._workers = workers
        self._chance = chance
        self._conditions = conditions.shared()
        self._names = (f"w{number}" for number in itertools.count())
        self._mishaps = itertools.cycle(mishaps.ALL)
        self._alive = {}
        self._forked_at = {}
        self._pipe = None

    def blow(self, kills):
        """At least this many kills. Afterwards no worker is left, and the store has served one more job."""
        with self._journalling():
            _warm_up()
            gc.freeze()  # Or each worker's collector would copy the memory that it shares.
            try:
                faults = itertools.cycle(_FAULTS)
                while kills > 0:
                    kills -= self._spell(next(faults))
            finally:
                self._kill(list(self._alive))
            asyncio.run(worker.cycle(self.store, next(self._names), self._pipe))

    @contextmanager
    def _journalling(self):
        """Another process keeps the file, since a worker's size limit would cut that off too."""
        with (
            self.journal.open("ab") as file,
            subprocess.Popen(["cat"], stdin=subprocess.PIPE, stdout=file) as scribe,
        ):
            self._pipe = scribe.stdin.fileno()
            yield

    def _spell(self, fault):
        now, chance = self._conditions, self._chance
        now.file_limit = (
            conditions.end_of_wal(self.store) + chance.randint(1, 60_000) if fault == "file" else 0
        )
        now.no_new_pages = fault == "pages"
        # When the spell ends the clock is put right, which is a step forward.
        now.behind_ms = chance.choice((50, 1_000, 3_600_000)) if fault == "clock" else 0
        if fault == "mishap":
            return self._mishap(next(self._mishaps))
        kills = 0
        for _ in range(_KILLS_IN_A_SPELL):
            while len(self._alive) < self._workers:
                self._fork()
            self._let_them_work()
            # With nobody left, the next to open the file has to recover it from the WAL.
            if blackout := chance.random() < 0.05:
                journal.write(self._pipe, blackout=True)
            victims = list(self._alive) if blackout else [chance.choice(list(self._alive))]
            self._kill(victims)
            kills += len(victims)
        return kills

    def _mishap(self, mishap):
        """The old workers live on beside new ones, which open whatever is at the path."""
        while len(self._alive) < self._workers:
            self._fork()
        old = dict(self._alive)
        self._hear(old.values(), lambda entry: entry.get("opened"))
        self._let_them_work()
        with mishap(self.store):
            journal.write(self._pipe, mishap=mishap.__name__, under=list(old.values()))
            new = [self._fork() for _ in range(2)]
            self._hear(new, lambda entry: entry.get("opened") or entry.get("unopened"))
            self._let_them_work()
            journal.write(self._pipe, mended=mishap.__name__)
            # As the refusal says, nobody tries to open it while the old WAL is moved away.
            self._kill(newcomers := [pid for pid in self._alive if pid not in old])
        self._let_them_work()
        self._kill(list(old))
        return len(old) + len(newcomers)

    def _hear(self, names, who):
        """Wait until the journal has an entry from each, or its crash."""
        left, patience = set(names), time.monotonic() + 60
        with self.journal.open("rb") as lines:
            lines.seek(min(self._forked_at[name] for name in left))
            lines.readline()  # The end of one that was there before, or the fork's own.
            while left:
                assert time.monotonic() < patience, f"Nothing is heard of {left}."
                if (line := lines.readline()).endswith(b"\n"):
                    entry = json.loads(line)
                    left -= {who(entry), entry.get("crashed")}
                else:
                    lines.seek(-len(line), os.SEEK_CUR)
                    time.sleep(0.002)

    def _let_them_work(self):
        """Paced by the work done, within a bound that keeps the run short on a busy machine."""
        enough = self.journal.stat().st_size + self._chance.randint(1_000, 20_000)
        patience = time.monotonic() + 0.25
        while self.journal.stat().st_size < enough and time.monotonic() < patience:
            time.sleep(self._chance.uniform(0.001, 0.005))

    def _fork(self):
        name, seed, parent = next(self._names), self._chance.random(), os.getpid()
        self._forked_at[name] = self.journal.stat().st_size
        journal.write(self._pipe, forked=name)
        if pid := os.fork():
            self._alive[pid] = name
            return name
        try:
            asyncio.run(worker.run(name, self.store, self._conditions, self._pipe, seed, parent))
        except Exception:
            journal.write(self._pipe, crashed=name, error=traceback.format_exc()[-350:])
        finally:
            os._exit(1)

    def _kill(self, pids):
        # An id is not given out again before it is waited for, so each is still this process's child.
        for pid in pids:
            os.kill(pid, signal.SIGKILL)
        for pid in pids:
            name, status = self._alive.pop(pid), os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
            if status == -signal.SIGKILL:
                journal.write(self._pipe, killed=name)
            else:
                journal.write(self._pipe, crashed=name, status=status)
