"""Turns a burst of notices for people into one: waits for the burst to end, and counts what is in it."""

from collections import Counter
from collections.abc import AsyncGenerator
from dataclasses import replace

import anyio
import anyio.lowlevel

from ...core.ports import FeedEntry, Log
from .notice import Burst, Notice

_MIN_NOTICES = 4
"""Fewer notices than this are sent one by one."""
MAX_NOTICES = 2000
"""Limited so that a summary can be built, and its reminders planned, well within one lease."""
_SHOWN = 3
_PAGE = 50
# Lost work is found by a sweep each second, so its bursts have gaps of that length.
_QUIET_SECONDS = {"paused": 0.5, "escalated": 1.5, "lost": 1.5}
_FIRST_WAIT, _LONGEST_WAIT = 3.0, 30.0


async def entries_from(log: Log, first: FeedEntry) -> AsyncGenerator[FeedEntry]:
    """Yield `first`, and then the later entries that may concern people."""
    yield first
    cursor = first.cursor
    for _ in range(10 * MAX_NOTICES // _PAGE):
        entries, end = await log.feed(cursor, _PAGE)
        if end == cursor:
            return
        cursor = end
        await anyio.lowlevel.checkpoint()
        for entry in entries:
            if entry.event.type in _QUIET_SECONDS:
                yield entry


class BurstDelay:
    """Only delays. The notices stay in the feed after the destination's cursor, so a crash loses none."""

    def __init__(self, log: Log) -> None:
        self._log = log
        self._longest = _FIRST_WAIT
        self._waited_for: set[str] = set()

    def has_waited_for(self, entry: FeedEntry) -> bool:
        return entry.cursor in self._waited_for

    async def wait(self, entry: FeedEntry) -> None:
        """Wait until no more entries come. If a flood outlasts the wait, the next wait is twice as long."""
        self._waited_for = {entry.cursor}
        deadline, slept_after = anyio.current_time() + self._longest, ""
        while True:
            async for later in entries_from(self._log, entry):
                self._waited_for.add(later.cursor)
                entry = later
            if entry.cursor == slept_after:
                self._longest = _FIRST_WAIT
                return
            if anyio.current_time() >= deadline:
                self._longest = min(2 * self._longest, _LONGEST_WAIT)
                return
            slept_after = entry.cursor
            await anyio.sleep(_QUIET_SECONDS[entry.event.type])


class BurstCounter:
    """Counts notices, and keeps the first few of each type."""

    def __init__(self) -> None:
        self._counts: Counter[str] = Counter()
        self._shown: list[Notice] = []

    def __len__(self) -> int:
        return self._counts.total()

    def add(self, notice: Notice) -> None:
        self._counts[notice.type] += 1
        if self._counts[notice.type] <= _SHOWN:
            self._shown.append(notice)

    def notice(self) -> Notice:
        """Return the first notice, as a summary of them all if there are enough."""
        first = self._shown[0]
        return first if len(self) < _MIN_NOTICES else replace(first, burst=Burst(self._counts, self._shown))
