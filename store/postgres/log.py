"""The log, in PostgreSQL. Concurrent loads share a round trip, and concurrent commits a transaction."""

import asyncio
import copy
import re
import time
from collections.abc import Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass, field
from datetime import datetime
from functools import partial
from typing import Any

from ...core import Event, Refusal
from ...core.model import State
from ...core.ports import PART, UNIQUE, FeedEntry, Loaded, Match, Query, Search, Watch, Write
from ..clock import Clock, reading
from ..log import (
    EVENTS_AT_ONCE,
    BaseLog,
    Encoded,
    Fetched,
    bad_cursor,
)
from ..shared_commits import SharedCommits
from ..waiting import Waiters
from . import paging
from .database import SQL, WHERE, PostgresDatabase, escape, given_time, instant, unescape
from .following import Follower

# Each head may hold a megabyte, and the reply must come within the time that a read is given.
_MOST = 32

_Asked = tuple[str, Sequence[str], asyncio.Future[Any]]

# A large commit is given longer, as if the server did no more than this in a second.
_CHARACTERS, _ROWS = 5_000_000, 2000


_START = "0"
_CURSOR = re.compile(r"([1-9][0-9]{0,17})-([0-9]{1,9})")
# A long page is given longer, since each of its rows may hold a megabyte.
_SEARCH_SECONDS = 20
_ROWS_A_SECOND = 250
_BYTES_AHEAD = 4 * 1024 * 1024


class SharedLoads:
    """A batch is sent after all of it was asked for, and waits for no other: no load is stale or late."""

    def __init__(self, database: PostgresDatabase, clock: Clock | None) -> None:
        self._database = database
        self._clock = clock
        self._gathering: list[_Asked] | None = None
        self._running: set[asyncio.Task[None]] = set()

    async def load(self, id: str, marks: Sequence[str]) -> Any:
        """A row: the time, the revision, the state, and pairs for these marks and perhaps others."""
        if self._gathering is None or len(self._gathering) == _MOST:
            self._gathering = []
            task = asyncio.create_task(self._send(self._gathering))
            self._running.add(task)
            task.add_done_callback(self._running.discard)
        row: asyncio.Future[Any] = asyncio.get_running_loop().create_future()
        self._gathering.append((id, marks, row))
        return await row

    async def _send(self, batch: list[_Asked]) -> None:
        if self._gathering is batch:
            self._gathering = None
        try:
            ids = [escape(id) for id, _, _ in batch]
            names = list({escape(name) for _, marks, _ in batch for name in marks})
            rows = await self._database.read(SQL["load"], ids, given_time(self._clock), names)
            for (_, _, waiting), row in zip(batch, rows, strict=True):
                if not waiting.done():
                    waiting.set_result(row)
        except Exception as error:
            for _, _, waiting in batch:
                if not waiting.done():
                    waiting.set_exception(copy.copy(error))

    async def close(self) -> None:
        await asyncio.gather(*self._running)


@dataclass(slots=True)
class Member:
    writes: Sequence[Encoded]
    since: float = field(default_factory=time.monotonic)
    refusal: Refusal | None = None
    """Why this member failed, where the others need not."""


def shares_a_unique_mark(writes: Sequence[Encoded]) -> bool:
    names = [name for write in writes for name in write.marks if name.startswith(UNIQUE)]
    return len(set(names)) < len(names)


async def commit(database: PostgresDatabase, batch: Sequence[Member]) -> list[bool]:
    try:
        return await _send(database, batch)
    except Refusal as refusal:
        if refusal.code not in ("INVALID_REQUEST", "TOO_LARGE"):
            raise
    # The server rolled back over one member's values, so each goes alone.
    outcomes: list[bool] = []
    for member in batch:
        try:
            outcomes += await _send(database, [member])
        except Refusal as refusal:
            member.refusal = refusal
            outcomes.append(False)
    return outcomes


async def _send(database: PostgresDatabase, batch: Sequence[Member]) -> list[bool]:
    names: list[str] = []
    members: list[str] = []
    writes: list[str | None] = []
    events: list[str] = []
    marks: list[str] = []
    size = 0
    for member in batch:
        for head, its_events, its_marks in member.writes:
            names.append(id := escape(head.id))
            size += len(head.state)
            for version, text in its_events:
                events += (str(version), text)
                size += len(text)
            for name, value in its_marks.items():
                marks += (escape(name), escape(value))
                if name.startswith(UNIQUE):
                    names.append(marks[-2])
            writes += (
                id,
                str(head.revision),
                escape(head.owner),
                head.thread and escape(head.thread),
                head.stage,
                None if head.deadline is None else str(head.deadline),
                str(head.listed_until),
                head.state,
                str(len(events) // 2),
                str(len(marks) // 2),
            )
        members.append(str(len(writes) // 10))
    ((outcomes,),) = await database.change_first(
        SQL["commit"],
        *(names, members, writes, events, marks),
        since=batch[0].since,
        extra_seconds=size / _CHARACTERS + (len(names) + len(events) // 2) / _ROWS,
    )
    return [letter == "t" for letter in outcomes]


class PostgresLog(BaseLog):
    def __init__(self, database: PostgresDatabase, clock: Clock | None) -> None:
        super().__init__(WHERE, clock, Waiters())
        self._database = database
        self._commits = SharedCommits(partial(commit, database))
        self._loads = SharedLoads(database, clock)
        self._follower = Follower(database, self.waiters)

    async def now(self) -> datetime:
        if self._clock is not None:
            return reading(self._clock)
        return (await self.load("")).now

    async def load(self, id: str, marks: Sequence[str] | None = ()) -> Loaded:
        if marks is None:
            (row,) = await self._database.read(
                SQL["load_with_all_marks"], escape(id), given_time(self._clock)
            )
        else:
            row = await self._loads.load(id, marks)
        now, revision, state, pairs = row
        if state is None:
            return Loaded(None, 0, {}, instant(now))
        found = _marks(pairs)
        if marks is not None:
            found = {name: found[name] for name in marks if name in found}
        return Loaded(await self._decode(State, state), revision, found, instant(now))

    async def read_ahead(self, ids: Sequence[str]) -> dict[str, tuple[Loaded, list[Event]]]:
        given = list(map(escape, ids)), given_time(self._clock), _BYTES_AHEAD // max(1, len(ids))
        found: dict[str, tuple[Loaded, list[Event]]] = {}
        for now, revision, text, pairs, texts in await self._database.read(SQL["read_ahead"], *given):
            with suppress(Refusal):
                state, events = (
                    await self._decode(State, text),
                    [await self._decode(Event, each) for each in texts],
                )
                found[state.id] = Loaded(state, revision, _marks(pairs), instant(now)), events
        return found

    async def find(self, mark: str) -> str | None:
        rows = await self._database.read(SQL["find"], escape(mark))
        return unescape(rows[0][0]) if rows else None

    async def find_last(self, prefix: str) -> tuple[str, str] | None:
        rows = await self._database.read(SQL["find_last"], escape(prefix))
        return (unescape(rows[0][0]), unescape(rows[0][1])) if rows else None

    async def commit(self, writes: Sequence[Write]) -> bool:
        member = Member(await self._encode(writes))
        if len(writes) > 1 and shares_a_unique_mark(member.writes):
            return False
        done = await self._commits.submit(
            member, lambda: self.waiters.wake((w.head.id, w.head.owner) for w in member.writes)
        )
        if member.refusal is not None:
            raise member.refusal
        return done

    async def remove(self, id: str, revision: int) -> bool:
        return (await self._database.change(SQL["remove"], escape(id), revision))[0][0]

    async def _fetch_page(self, query: Query) -> Fetched:
        statement, given = paging.page(query, given_time(self._clock))
        rows = await self._database.read(statement, *given, extra_seconds=query.limit / _ROWS_A_SECOND)
        return [(number, state) for _, number, state in rows if state is not None], instant(rows[0][0])

    async def search(self, search: Search) -> list[Match]:
        statement, given = paging.search(search, given_time(self._clock))
        rows = await self._database.read(statement, *given, extra_seconds=_SEARCH_SECONDS)
        return [
            Match((at, number), unescape(id), thread and unescape(thread)) for at, number, id, thread in rows
        ]

    async def due(self, limit: int) -> Sequence[str]:
        return [
            unescape(id) for (id,) in await self._database.read(SQL["due"], given_time(self._clock), limit)
        ]

    async def _exists(self, id: str) -> bool:
        return bool(await self._database.read(SQL["exists"], escape(id)))

    async def _fetch_events(self, id: str, until: int, after: int) -> Sequence[Sequence[str]]:
        return await self._database.read(SQL["events"], escape(id), until, after, EVENTS_AT_ONCE, PART)

    async def feed(
        self, after: str | None, limit: int, owner: str | None = None
    ) -> tuple[list[FeedEntry], str]:
        if after is None or after == _START:
            after, position, tag = _START, 0, 0
        elif parts := _CURSOR.fullmatch(after):
            position, tag = int(parts[1]), int(parts[2])
        else:
            raise bad_cursor()
        rows = await self._database.read(
            SQL["feed"],
            position,
            tag,
            limit,
            owner and escape(owner),
            PART,
            extra_seconds=limit / _ROWS_A_SECOND,
        )
        if not rows[0][0]:
            raise bad_cursor()
        found = [(f"{position}-{tag}", text) for _, position, tag, text in rows if position is not None]
        return self._decode_feed(found), found[-1][0] if found else after

    async def end(self) -> str:
        rows = await self._database.read(SQL["end"])
        return f"{rows[0][0]}-{rows[0][1]}" if rows else _START

    def watch(self, id: str | None, owner: str | None = None) -> AbstractContextManager[Watch]:
        self._follower.rouse()
        return self.waiters.watch(id, owner)

    def skip_ahead(self, cursor: str) -> str:
        position, tag = self._follower.followed
        return f"{position}-{tag}" if position > int(cursor.partition("-")[0]) else cursor

    async def close(self) -> None:
        await self._commits.close()
        await self._loads.close()
        await self._follower.close()


def _marks(pairs: Sequence[Sequence[str]] | None) -> dict[str, str]:
    return {unescape(name): unescape(value) for name, value in pairs or ()}
