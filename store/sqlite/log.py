"""The log, in SQLite."""

import sqlite3
from collections.abc import Sequence
from dataclasses import replace

import anyio.to_thread

from ...core import Refusal, values
from ...core.ports import UNIQUE, FeedEntry, Loaded, Match, Query, Search, Write
from ...core.scheduling import Scheduler
from ..clock import Clock, milliseconds, reading
from ..log import (
    EVENTS_AT_ONCE,
    BaseLog,
    Encoded,
    Fetched,
    position,
)
from ..waiting import Waiters
from . import paging
from .database import SQL, SqliteDatabase

_CHANGES_AT_ONCE = 1000


class SqliteLog(BaseLog):
    def __init__(
        self, database: SqliteDatabase, clock: Clock | None, scheduler: Scheduler | None = None
    ) -> None:
        super().__init__(str(database.path), clock, Waiters(self._follow), scheduler)
        self._database = database
        self._followed: int = 0

    async def load(self, id: str, marks: Sequence[str] | None = ()) -> Loaded:
        if marks is None or len(marks) > 2:
            rows = self._database.read(SQL["load_with_all_marks"], (id,))
        elif marks:
            rows = self._database.read(SQL["load_with_marks"], (id, marks[0], marks[-1]))
        else:
            rows = self._database.read(SQL["load"], (id,))
        if not rows:
            return Loaded(None, 0, {}, reading(self._clock))
        revision, state, *held = rows[0]
        if marks is None or len(marks) > 2:
            every: dict[str, str] = values.decoded(held[0])
            found = {name: value for name, value in every.items() if marks is None or name in marks}
        else:
            found = {name: value for name, value in zip(marks, held, strict=False) if value is not None}
        return await self._loaded(state, revision, found, reading(self._clock))

    async def find(self, mark: str) -> str | None:
        rows = self._database.read(SQL["find"], (mark,))
        return rows[0][0] if rows else None

    async def find_last(self, prefix: str) -> tuple[str, str] | None:
        rows = self._database.read(SQL["find_last"], (prefix,))
        return rows[0] if rows else None

    async def commit(self, writes: Sequence[Write]) -> bool:
        encoded = await self._encode(writes)
        return await self._database.submit(
            lambda cursor: _write(cursor, encoded),
            lambda: self.waiters.wake((w.head.id, w.head.owner) for w in encoded),
        )

    async def remove(self, id: str, revision: int) -> bool:
        return await self._database.submit(
            lambda cursor: cursor.execute(SQL["remove"], (id, revision)).rowcount == 1
        )

    async def _fetch_page(self, query: Query) -> Fetched:
        now = reading(self._clock)
        return paging.page(self._database, query, milliseconds(now)), now

    async def search(self, search: Search) -> list[Match]:
        now = milliseconds(reading(self._clock))
        search = replace(search, slices=paging.simplified_slices(self._database, search.slices, now))
        return await anyio.to_thread.run_sync(paging.search, self._database, search, now)

    async def due(self, limit: int) -> Sequence[str]:
        return [id for (id,) in self._database.read(SQL["due"], (milliseconds(reading(self._clock)), limit))]

    async def _exists(self, id: str) -> bool:
        return bool(self._database.read(SQL["exists"], (id,)))

    async def _fetch_events(self, id: str, until: int, after: int) -> Sequence[Sequence[str]]:
        return self._database.read(SQL["events"], (id, until, after, EVENTS_AT_ONCE), paging.take_part)

    async def feed(
        self, after: str | None, limit: int, owner: str | None = None
    ) -> tuple[list[FeedEntry], str]:
        start = position(after, self._end())
        rows = self._database.read(SQL["feed"], (start, limit, owner), paging.take_part)
        return self._decode_feed(rows), str(rows[-1][0] if rows else start)

    async def end(self) -> str:
        return str(self._end())

    def _end(self) -> int:
        return self._database.read(SQL["end"])[0][0]

    def skip_ahead(self, cursor: str) -> str:
        return str(max(int(cursor), self._followed))

    async def _follow(self) -> None:
        self._database.wakeup.listen()
        seen: int | None = None
        while True:
            try:
                if seen is None:
                    seen = self._end()
                    self.waiters.wake_all()
                while rows := self._database.read(SQL["changed"], (seen, _CHANGES_AT_ONCE)):
                    seen = rows[-1][0]
                    self.waiters.wake((id, owner) for _, id, owner in rows)
                    if len(rows) < _CHANGES_AT_ONCE:
                        break
                self._followed = seen or 0
            except Refusal:
                # Each waiter looks for itself, and is told what is wrong.
                self.waiters.wake_all()
            await self._database.wakeup.received()


def _write(cursor: sqlite3.Cursor, writes: Sequence[Encoded]) -> bool:
    """All or nothing without a savepoint: the write lock is held, and only the first statement can miss."""
    for head, _, _ in writes[1:]:
        if cursor.execute(SQL["revision"], (head.id,)).fetchone()[0] + 1 != head.revision:
            return False
    taken: dict[str, str] = {}
    for head, _, marks in writes:
        for name in marks:
            if name.startswith(UNIQUE):
                (holder,) = cursor.execute(SQL["find"], (name,)).fetchone() or (head.id,)
                if taken.setdefault(name, holder) != head.id:
                    return False
    for head, events, marks in writes:
        if not cursor.execute(SQL["insert_head" if head.revision == 1 else "update_head"], head).rowcount:
            return False
        for version, text in events:
            cursor.execute(SQL["insert_event"], (head.id, version, text))
        for name, value in marks.items():
            cursor.execute(SQL["put_mark"], (head.id, name, value))
    return True
