"""What every store's log shares: records as JSON text, the columns for queries, and reading in parts."""

import re
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from datetime import datetime, timedelta
from typing import Any, NamedTuple, TypeVar

from ..core import Event, Refusal, formats, lifecycle, values
from ..core.model import State
from ..core.ports import LAST, PART, FeedEntry, LeftOut, Loaded, Query, Row, Rows, Watch, Write
from ..core.scheduling import LARGE, Scheduler
from .clock import Clock, milliseconds, reading
from .waiting import Waiters

T = TypeVar("T", State, Event)
R = TypeVar("R", bound=Sequence[Any])
Fetched = tuple[Sequence[tuple[int, str]], datetime]
"""A page as it is stored: each head's number and text, and the store's time."""

EVENTS_AT_ONCE = 1000
UNLISTED = lifecycle.UNLISTED // timedelta(milliseconds=1)
ENDED = f"(CASE WHEN listed_until < 0 THEN listed_until + {UNLISTED} ELSE listed_until END)"
"""SQL for a value that sorts heads by when they ended. See `lifecycle.listed_until`."""
# A caller that yielded would miss the commit that the others share, so a small record is not paced.
_SMALL = 4096
_FOREVER = 2**62
_ROWS_PAST_UNREADABLE = 100


class Head(NamedTuple):
    id: str
    revision: int
    owner: str
    thread: str | None
    stage: str
    deadline: int | None
    listed_until: int
    state: str


class Encoded(NamedTuple):
    """A write, fixed as text before its caller gives up control. `head.revision` is the new one."""

    head: Head
    events: list[tuple[int, str]]
    marks: Mapping[str, str]


class BaseLog(ABC):
    """It counts the text that it encodes and decodes, and lets other callers run after each large amount."""

    def __init__(
        self, where: str, clock: Clock | None, waiters: Waiters, scheduler: Scheduler | None = None
    ) -> None:
        self._where = where
        """Names the store in messages."""
        self._clock = clock
        self.waiters = waiters
        self._scheduler = scheduler or Scheduler()
        self._handled = 0

    @abstractmethod
    async def _fetch_page(self, query: Query) -> Fetched: ...

    @abstractmethod
    async def _fetch_events(self, id: str, until: int, after: int) -> Sequence[Sequence[str]]:
        """Up to `EVENTS_AT_ONCE` that follow a version, or one `PART` of them."""

    @abstractmethod
    async def _exists(self, id: str) -> bool: ...

    async def now(self) -> datetime:
        return reading(self._clock)

    def watch(self, id: str | None, owner: str | None = None) -> AbstractContextManager[Watch]:
        return self.waiters.watch(id, owner)

    @property
    def watching(self) -> int:
        return self.waiters.count

    async def page(self, query: Query) -> Rows:
        """Reads on past heads from a newer release, and past the end of a `PART`."""
        rows: list[Row] = []
        left_out: list[LeftOut] = []
        wanted, size = query.limit, 0
        while True:
            found, now = await self._fetch_page(query)
            for number, text in found:
                if query.max_size is not None and size >= query.max_size:
                    return Rows(rows, now, left_out, cut=True)
                try:
                    rows.append(Row(number, self._decode(State, text)))
                    size += values.weight(text)
                except formats.Newer:
                    left_out.append(LeftOut(number, str(values.decoded(text).get("id", number)), text))
                await self._pace(text)
                if len(rows) == wanted:
                    return Rows(rows, now, left_out)
            if not found or (len(found) < query.limit and not may_be_cut(found)):
                return Rows(rows, now, left_out)
            query = replace(query, before=found[-1][0], limit=max(wanted, _ROWS_PAST_UNREADABLE))

    async def events(self, id: str, until: int = LAST) -> list[Event]:
        """Never half of a log: one that is removed between two parts is empty."""
        events = [event async for part in self.event_parts(id, until) for event in part]
        return events if not events or events[-1].version >= until or await self._exists(id) else []

    async def event_parts(self, id: str, until: int = LAST, after: int = 0) -> AsyncIterator[list[Event]]:
        while found := await self._fetch_events(id, until, after):
            events: list[Event] = []
            for *_, text in found:
                events.append(self._decode(Event, text))
                await self._pace(text)
            after = events[-1].version
            yield events
            if len(found) < EVENTS_AT_ONCE and not may_be_cut(found):
                return

    def _decode_feed(self, found: Iterable[tuple[object, str | None]]) -> list[FeedEntry]:
        """From cursors, each with its event, or with None if that is another owner's."""
        return [
            FeedEntry(str(at), event) for at, text in found if text and (event := self._read(Event, text))
        ]

    async def _loaded(self, text: str, revision: int, marks: Mapping[str, str], now: datetime) -> Loaded:
        state = self._decode(State, text)
        if len(text) > _SMALL:
            await self._pace(text)
        return Loaded(state, revision, marks, now)

    def _decode(self, shape: type[T], text: str) -> T:
        if (value := self._read(shape, text)) is None:
            raise formats.newer(f"A record in {self._where}")
        return value

    def _read(self, shape: type[T], text: str) -> T | None:
        try:
            return formats.read(shape, text)
        except ValueError:
            advice = f"A record in {self._where} is damaged. Restore the store from a backup."
            raise Refusal("STORE_UNAVAILABLE", advice) from None

    async def _encode(self, writes: Sequence[Write]) -> list[Encoded]:
        """What is wrong is refused here, where it cannot fail the callers who share the commit."""
        if len(writes) > 1 and len({write.state.id for write in writes}) < len(writes):
            raise Refusal("INVALID_REQUEST", "One change names a continuation twice. Name each once.")
        encoded: list[Encoded] = []
        for write in writes:
            try:
                encoded.append(_encoded(write))
            except ValueError:
                raise Refusal("INVALID_REQUEST", "This is not plain JSON, so nothing was changed.") from None
            if len(writes) > 1 or len(encoded[0].head.state) > _SMALL:
                await self._pace(encoded[-1].head.state)
        return encoded

    async def _pace(self, text: str) -> None:
        self._handled += len(text)
        if self._handled >= LARGE:
            self._handled = 0
            await self._scheduler.yield_to_loop()


def _encoded(write: Write) -> Encoded:
    state = write.state
    deadline, listed = lifecycle.deadline(state), lifecycle.listed_until(state)
    head = Head(
        state.id,
        write.revision + 1,
        state.owner,
        state.thread,
        state.stage,
        None if deadline is None else milliseconds(deadline),
        _FOREVER if listed is None else milliseconds(listed),
        formats.write(state),
    )
    return Encoded(head, [(event.version, formats.write(event)) for event in write.events], dict(write.marks))


def one_part(rows: Iterable[R]) -> list[R]:
    """The first rows, up to the one whose text, in its last column, fills a `PART`."""
    taken: list[R] = []
    size = 0
    for row in rows:
        taken.append(row)
        if (size := size + len(row[-1] or "")) >= PART:
            break
    return taken


def may_be_cut(rows: Iterable[Sequence[Any]]) -> bool:
    """PostgreSQL counts bytes, and a character has up to four."""
    return sum(len(row[-1] or "") for row in rows) >= PART // 4


def position(cursor: str | None, end: int) -> int:
    """The place in the feed that a cursor names, for stores whose cursors are plain numbers."""
    if cursor is None:
        return 0
    if not re.fullmatch(r"[0-9]{1,18}", cursor) or int(cursor) > end:
        raise bad_cursor()
    return int(cursor)


def bad_cursor() -> Refusal:
    return Refusal("INVALID_REQUEST", "This cursor did not come from this store's feed. Start without one.")


def like(word: str) -> str:
    """A pattern for JSON text that holds `word`, with `!` as its escape."""
    return "%" + re.sub(r"([!%_])", r"!\1", as_stored(word)) + "%"


def as_stored(word: str) -> str:
    return values.encode(word).decode("utf-8")[1:-1]
