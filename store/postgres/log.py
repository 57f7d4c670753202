"""The log, in PostgreSQL. Concurrent loads share a round trip, and concurrent commits a transaction."""

import asyncio
import copy
import re
import time
from collections.abc import Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from ...core import Event, Refusal
from ...core.model import State
from ...core.ports import PART, UNIQUE, FeedEntry, Loaded, Match, Query, Search, Watch, Write
from ..clock import Clock, reading
from ..log import EVENTS_AT_ONCE, BaseLog, Encoded, Fetched, bad_cursor
from ..shared_commits import Finish, SharedCommits
from ..waiting import Waiters
from . import paging
from .database import SQL, WHERE, PostgresDatabase, escape, given_time, instant, unescape
from .following import Follower

# A head may be a megabyte, and a whole batch must arrive within the timeout of one read.
_MAX_LOADS_AT_ONCE = 32
# Large statements get a longer timeout, as if the server worked no faster than this.
_COMMIT_CHARACTERS_A_SECOND, _COMMIT_ROWS_A_SECOND = 5_000_000, 2000
_READ_ROWS_A_SECOND = 250
_SEARCH_SECONDS = 20
_BYTES_AHEAD = 4 * 1024 * 1024
_START = "0"
_CURSOR = re.compile(r"([1-9][0-9]{0,17})-([0-9]{1,9})")

_LoadRequest = tuple[str, Sequence[str], asyncio.Future[Any]]


class _SharedLoads:
    """Sends the loads of one turn of the event loop together.

    A load never joins a batch that was already sent, so it is not stale. Nor does it wait for such a batch.
    """

    def __init__(self, database: PostgresDatabase, clock: Clock | None) -> None:
        self._database = database
        self._clock = clock
        self._gathering: list[_LoadRequest] | None = None
        self._running: set[asyncio.Task[None]] = set()

    async def load(self, id: str, marks: Sequence[str]) -> Any:
        """Return a row of the time, the revision, the state and marks. It may have other loads' marks too."""
        if self._gathering is None or len(self._gathering) == _MAX_LOADS_AT_ONCE:
            self._gathering = []
            task = asyncio.create_task(self._send(self._gathering))
            self._running.add(task)
            task.add_done_callback(self._running.discard)
        row: asyncio.Future[Any] = asyncio.get_running_loop().create_future()
        self._gathering.append((id, marks, row))
        return await row

    async def _send(self, batch: list[_LoadRequest]) -> None:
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
class _Commit:
    writes: Sequence[Encoded]
    since: float = field(default_factory=time.monotonic)
    refusal: Refusal | None = None
    """Set if this commit failed by itself, without failing the rest of its batch."""


def _shares_a_unique_mark(writes: Sequence[Encoded]) -> bool:
    names = [name for write in writes for name in write.marks if name.startswith(UNIQUE)]
    return len(set(names)) < len(names)


async def _commit_batch(database: PostgresDatabase, batch: Sequence[_Commit]) -> list[bool]:
    try:
        return await _send_commit(database, batch)
    except Refusal as refusal:
        if refusal.code not in ("INVALID_REQUEST", "TOO_LARGE"):
            raise
    # One commit's values rolled back the whole batch, so send each commit by itself.
    outcomes: list[bool] = []
    for member in batch:
        try:
            outcomes += await _send_commit(database, [member])
        except Refusal as refusal:
            member.refusal = refusal
            outcomes.append(False)
    return outcomes


async def _send_commit(database: PostgresDatabase, batch: Sequence[_Commit]) -> list[bool]:
    """Flatten the batch into the text arrays that `pausemesh.commit` takes. Migration 1 describes them."""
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
    ((outcomes,),) = await database.change_unqueued(
        SQL["commit"],
        *(names, members, writes, events, marks),
        since=batch[0].since,
        extra_seconds=size / _COMMIT_CHARACTERS_A_SECOND
        + (len(names) + len(events) // 2) / _COMMIT_ROWS_A_SECOND,
    )
    return [letter == "t" for letter in outcomes]


class PostgresLog(BaseLog):
    def __init__(self, database: PostgresDatabase, clock: Clock | None) -> None:
        super().__init__(WHERE, clock, Waiters())
        self._database = database
        self._commits = SharedCommits[_Commit](self._start_commit)
        self._loads = _SharedLoads(database, clock)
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
        return await self._loaded(state, revision, found, instant(now))

    async def read_ahead(self, ids: Sequence[str]) -> dict[str, tuple[Loaded, list[Event]]]:
        given = list(map(escape, ids)), given_time(self._clock), _BYTES_AHEAD // max(1, len(ids))
        found: dict[str, tuple[Loaded, list[Event]]] = {}
        for now, revision, text, pairs, texts in await self._database.read(SQL["read_ahead"], *given):
            with suppress(Refusal):
                state = self._decode(State, text)
                events = [self._decode(Event, each) for each in texts]
                found[state.id] = Loaded(state, revision, _marks(pairs), instant(now)), events
        return found

    async def find(self, mark: str) -> str | None:
        rows = await self._database.read(SQL["find"], escape(mark))
        return unescape(rows[0][0]) if rows else None

    async def find_last(self, prefix: str) -> tuple[str, str] | None:
        rows = await self._database.read(SQL["find_last"], escape(prefix))
        return (unescape(rows[0][0]), unescape(rows[0][1])) if rows else None

    async def commit(self, writes: Sequence[Write]) -> bool:
        member = _Commit(await self._encode(writes))
        if len(writes) > 1 and _shares_a_unique_mark(member.writes):
            return False
        done = await self._commits.submit(
            member, lambda: self.waiters.wake((w.head.id, w.head.owner) for w in member.writes)
        )
        if member.refusal is not None:
            raise member.refusal
        return done

    def _start_commit(self, batch: list[_Commit], finish: Finish) -> None:
        async def commit() -> None:
            try:
                results = await _commit_batch(self._database, batch)
            except (Exception, asyncio.CancelledError) as error:
                results = error
            finish(results)

        self._committing = asyncio.create_task(commit())

    async def remove(self, id: str, revision: int) -> bool:
        return (await self._database.change(SQL["remove"], escape(id), revision))[0][0]

    async def _fetch_page(self, query: Query) -> Fetched:
        statement, given = paging.page(query, given_time(self._clock))
        rows = await self._database.read(statement, *given, extra_seconds=query.limit / _READ_ROWS_A_SECOND)
        return [(number, state) for _, number, state in rows if state is not None], instant(rows[0][0])

    async def search(self, search: Search) -> list[Match]:
        statement, given = paging.search(search, given_time(self._clock))
        rows = await self._database.read(statement, *given, extra_seconds=_SEARCH_SECONDS)
        return [
            Match((at, number), unescape(id), thread and unescape(thread)) for at, number, id, thread in rows
        ]

    async def due(self, limit: int) -> Sequence[str]:
        rows = await self._database.read(SQL["due"], given_time(self._clock), limit)
        return [unescape(id) for (id,) in rows]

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
        given = position, tag, limit, owner and escape(owner), PART
        rows = await self._database.read(SQL["feed"], *given, extra_seconds=limit / _READ_ROWS_A_SECOND)
        if not rows[0][0]:
            raise bad_cursor()
        found = [(f"{position}-{tag}", text) for _, position, tag, text in rows if position is not None]
        return self._decode_feed(found), found[-1][0] if found else after

    async def end(self) -> str:
        rows = await self._database.read(SQL["end"])
        return f"{rows[0][0]}-{rows[0][1]}" if rows else _START

    def watch(self, id: str | None, owner: str | None = None) -> AbstractContextManager[Watch]:
        self._follower.start_if_needed()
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
