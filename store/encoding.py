"""States and events as every store keeps them: JSON text, beside the few columns that queries need."""

import re
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from datetime import datetime
from typing import Any, NamedTuple, TypeVar

from ..core import Event, Refusal, formats, lifecycle, values
from ..core.model import State
from ..core.ports import PART, FeedEntry, LeftOut, Log, Query, Row, Rows, Write
from ..core.turns import Turn
from .clock import milliseconds

T = TypeVar("T", State, Event)
Fetched = tuple[Sequence[tuple[int, str]], datetime]
"""A page as it is stored: each head's number and text, and the store's time."""

R = TypeVar("R", bound=Sequence[Any])

_FOREVER = 2**62
_READING_ON = 100
EVENTS_AT_ONCE = 1000

_MOST_KEPT = 256
_LONGEST_KEPT = 4096
_kept: dict[str, State] = {}
"""Heads that this process has just written, by their text, which spares the next load its decoding.

Each is handed out once, since its lists and dicts become the caller's own.
"""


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


async def encode(log: Log, writes: Sequence[Write]) -> list[Encoded]:
    """What is wrong is refused here, where it cannot fail the callers who share the commit.

    Each record is read back, since a log keeps for good whatever gets into it.
    """
    if len({write.state.id for write in writes}) < len(writes):
        raise Refusal("INVALID_REQUEST", "One change names a continuation twice. Name each once.")
    turn = Turn(log.give_way)
    try:
        encoded = [_encode(write) for write in writes]
        for head, events, _ in encoded:
            await turn.end_if_long()
            _keep(head.state, _read_back(State, head.state))
            for _, text in events:
                await turn.end_if_long()
                _read_back(Event, text)
    except ValueError:
        raise Refusal(
            "INVALID_REQUEST",
            "This could not be read back once stored, so nothing was changed. Give only documented fields "
            "and plain JSON values.",
        ) from None
    return encoded


def _encode(write: Write) -> Encoded:
    state = write.state
    deadline = lifecycle.deadline(state)
    listed = lifecycle.listed(state)
    head = Head(
        state.id,
        write.revision + 1,
        state.owner,
        state.thread,
        state.stage,
        None if deadline is None else milliseconds(deadline),
        _FOREVER if listed.always else milliseconds(listed.until),
        _dump(State, state),
    )
    return Encoded(head, [(event.version, _dump(Event, event)) for event in write.events], dict(write.marks))


def _dump(shape: type[T], value: T) -> str:
    return values.adapter(shape).serializer.to_json(value, exclude_none=True, warnings=False).decode("utf-8")


def _read_back(shape: type[T], text: str) -> T:
    if (value := formats.read(shape, text)) is None:
        raise ValueError("it holds what this release does not know")
    return value


def _keep(text: str, state: State) -> None:
    if len(text) <= _LONGEST_KEPT:
        if len(_kept) >= _MOST_KEPT:
            _kept.clear()
        _kept[text] = state


def decode(shape: type[T], text: str, where: str) -> T:
    """`where` names the store, for the message."""
    if len(text) <= _LONGEST_KEPT and isinstance(kept := _kept.pop(text, None), shape):
        return kept
    if (value := _known(shape, text, where)) is None:
        raise formats.newer(f"A record in {where}")
    return value


def _known(shape: type[T], text: str, where: str) -> T | None:
    try:
        return formats.read(shape, text)
    except ValueError:
        raise Refusal(
            "STORE_UNAVAILABLE", f"A record in {where} is damaged. Restore the store from a backup."
        ) from None


def decode_feed(found: Iterable[tuple[object, str | None]], where: str) -> list[FeedEntry]:
    """From cursors, each with its event, or with None if that is another owner's."""
    return [
        FeedEntry(str(at), event)
        for at, text in found
        if text is not None and (event := _known(Event, text, where))
    ]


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


async def decode_page(
    log: Log, query: Query, fetch: Callable[[Query], Awaitable[Fetched]], where: str
) -> Rows:
    """Reads on past heads from a newer release, and past the end of a `PART`."""
    rows: list[Row] = []
    left_out: list[LeftOut] = []
    wanted, size, turn = query.limit, 0, Turn(log.give_way)
    while True:
        found, now = await fetch(query)
        for number, text in found:
            if query.max_size is not None and size >= query.max_size:
                return Rows(rows, now, left_out, cut=True)
            if (state := await turn.after(_known, State, text, where)) is None:
                left_out.append(LeftOut(number, str(values.decoded(text).get("id", number)), text))
            else:
                rows.append(Row(number, state))
                size += values.weight(text)
            if len(rows) == wanted:
                return Rows(rows, now, left_out)
        if not found or (len(found) < query.limit and not may_be_cut(found)):
            return Rows(rows, now, left_out)
        query = replace(query, before=found[-1][0], limit=max(wanted, _READING_ON))
        await log.give_way()


async def decode_events(
    log: Log, fetch: Callable[[int], Awaitable[Sequence[Sequence[Any]]]], where: str, after: int
) -> AsyncIterator[list[Event]]:
    """`fetch` gives up to `EVENTS_AT_ONCE` that follow a version, or one `PART` of them."""
    while found := await fetch(after):
        turn = Turn(log.give_way)
        events = [await turn.after(decode, Event, row[-1], where) for row in found]
        after = events[-1].version
        yield events
        if len(found) < EVENTS_AT_ONCE and not may_be_cut(found):
            return
        await log.give_way()


async def all_events(log: Log, id: str, until: int, exists: Callable[[], Awaitable[object]]) -> list[Event]:
    """Never half of a log: one that is removed between two parts is empty."""
    parts = [part async for part in log.event_parts(id, until)]
    events = [event for part in parts for event in part]
    return events if not events or events[-1].version >= until or await exists() else []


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
    """A pattern for a head that has `word` in its request. That is stored between these two fields."""
    escaped = re.sub(r"([!%_])", r"!\1", as_stored(word))
    return f'%"message":%{escaped}%,"requested_by":%'


def as_stored(word: str) -> str:
    return values.encode(word).decode("utf-8")[1:-1]
