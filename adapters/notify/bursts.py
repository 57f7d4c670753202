"""Many notices for people as one: waiting for a burst to end, and gathering it."""

from collections import Counter
from collections.abc import AsyncGenerator
from dataclasses import replace

import anyio
import anyio.lowlevel

from ...core.ports import FeedEntry, Log
from .notice import Burst, Notice

FEWEST = 4
"""Fewer than this are told one by one."""
MOST = 2000
"""One notice must be gathered, and its reminders planned, well within a lease."""
_SHOWN = 3
_PAGE = 50
# Lost work is found by a sweep each second, so its bursts have gaps of that length.
_QUIET_SECONDS = {"paused": 0.5, "escalated": 1.5, "lost": 1.5}
_FIRST_WAIT, _LONGEST_WAIT = 3.0, 30.0


async def entries_from(log: Log, first: FeedEntry) -> AsyncGenerator[FeedEntry]:
    """This one, and the later ones that may concern people."""
    yield first
    cursor = first.cursor
    for _ in range(10 * MOST // _PAGE):
        entries, end = await log.feed(cursor, _PAGE)
        if end == cursor:
            return
        cursor = end
        await anyio.lowlevel.checkpoint()
        for entry in entries:
            if entry.event.type in _QUIET_SECONDS:
                yield entry


class BurstDelay:
    """Nothing is held here: what waits stays in the feed, after the destination's cursor."""

    def __init__(self, log: Log) -> None:
        self._log = log
        self._longest = _FIRST_WAIT
        self._awaited: set[str] = set()

    def is_over_for(self, entry: FeedEntry) -> bool:
        return entry.cursor in self._awaited

    async def wait(self, entry: FeedEntry) -> None:
        """Until no more come. A flood that outlasts one wait gets a longer one next."""
        self._awaited = {entry.cursor}
        deadline, slept_after = anyio.current_time() + self._longest, ""
        while True:
            async for later in entries_from(self._log, entry):
                self._awaited.add(later.cursor)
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
        """The first, which stands for them all if there are enough."""
        first = self._shown[0]
        return first if len(self) < FEWEST else replace(first, burst=Burst(self._counts, self._shown))
