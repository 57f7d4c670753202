"""Notices, their destinations, and which events each kind of destination receives."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from hashlib import sha256
from typing import Literal

from ...core import Continuation, Event, formats, lifecycle
from ...core.maintenance import export
from ...core.model import EventType, State
from ...core.ports import FeedEntry, Log

Kind = Literal["webhook", "people", "command", "slack"]
LONGEST_WAIT = timedelta(hours=24)
"""The longest `Retry-After` that is obeyed."""
TITLES = {"approval": "Approval needed", "input": "Answer needed", "authorization": "Authorization needed"}

_SHORT_LOG = 8
_MAX_CACHED = 1000
_PAGE = 100


@dataclass(frozen=True, slots=True)
class Burst:
    counts: Mapping[str, int]
    """How many notices there were of each type."""
    shown: Sequence["Notice"]


@dataclass(frozen=True, slots=True)
class Notice:
    type: EventType | Literal["reminder"]
    at: datetime
    view: Continuation
    """The continuation just after the event. It is built from the log, so it has no token or claim."""
    burst: Burst | None = None
    """Set if this notice summarises many, of which it is the first. Only people get summaries."""

    @property
    def delivery_id(self) -> str:
        return f"{self.view.id}_{'reminder' if self.type == 'reminder' else self.view.version}"


class Undelivered(Exception):
    """`reason` is stored, logged and shown, so it must never quote an address or a receiver's reply."""

    def __init__(
        self, reason: str, *, refused: bool = False, wait: timedelta | None = None, gone: bool = False
    ) -> None:
        super().__init__(reason)
        self.reason = reason
        self.refused = refused
        """The receiver is working, but rejected this notice."""
        self.wait = wait
        """The receiver asked to be sent nothing for this long."""
        self.gone = gone
        """The receiver asked to be sent nothing more."""
        self.final = False
        """No later try of this notice can work, so it is given up at once."""


@dataclass(frozen=True, slots=True)
class Destination:
    kind: Kind
    name: str
    """Shown to people, so it contains no secret."""
    address: str = field(repr=False)
    deliver: Callable[[Notice], Awaitable[None]] = field(repr=False)
    """Raises `Undelivered`."""

    @property
    def key(self) -> str:
        """The same in every process that has this address."""
        return f"{self.kind}:{sha256(self.address.encode('utf-8', 'replace')).hexdigest()[:16]}"


def link_to(id: str, public_url: str | None) -> str | None:
    return f"{public_url}/inbox/{id}" if public_url else None


async def is_told(kind: Kind, event: Event, log: Log) -> bool:
    """Whether the event makes a notice for this kind of destination. Once false, it stays false."""
    try:
        return await concerns(kind, event, log) and not await export.is_imported(log, event)
    except formats.Newer:
        return False


async def concerns(kind: Kind, event: Event, log: Log) -> bool:
    """Like `is_told`, but also true for an event that was imported from another store."""
    if kind == "webhook":
        return True
    if kind == "command":
        return event.type in ("resumed", "cancelled", "expired")
    if kind == "slack":
        return event.type not in ("progressed", "steered", *lifecycle.HOUSEKEEPING)
    if event.type not in ("paused", "escalated", "lost"):
        return False
    # People are not notified of something that no longer needs them.
    state, _, _, now = await log.load(event.id)
    if state is None:
        return False
    if event.type == "lost":
        return state.version == event.version
    return state.stage == "pending" and now < state.expires_at


class PastStates:
    """Finds the state that each event left, without folding a long log again for every event."""

    def __init__(self, log: Log) -> None:
        self._log = log
        self._cache: dict[str, tuple[State, str]] = {}
        """The last state returned for each long log, with its event's cursor. Least recent first."""

    async def state_after(self, entry: FeedEntry) -> State | None:
        """None if the continuation has been removed since."""
        event = entry.event
        if event.version <= _SHORT_LOG:
            return await self._folded(event)
        cached = self._cache.pop(event.id, None)
        if (state := (await self._log.load(event.id)).state) is None:
            return None
        if state.version != event.version:
            state = await self._advanced(*cached, entry) if cached else None
        state = state or await self._folded(event)
        if state is not None and state.stage in lifecycle.UNFINISHED:
            self._cache[event.id] = state, entry.cursor
            if len(self._cache) > _MAX_CACHED:
                del self._cache[next(iter(self._cache))]
        return state

    async def _folded(self, event: Event) -> State | None:
        events = await self._log.events(event.id, event.version)
        return lifecycle.fold(events) if events else None

    async def _advanced(self, state: State, cursor: str, entry: FeedEntry) -> State | None:
        """Apply the events since `cursor` to a cached state. None if folding the whole log is cheaper."""
        event = entry.event
        if state.version + 1 == event.version:
            return lifecycle.apply(state, event)
        # Another process sent the events in between, so read them from the feed.
        for _ in range(event.version // _PAGE):
            if state.version >= event.version:
                break
            entries, cursor = await self._log.feed(cursor, _PAGE)
            for _, each in entries:
                if each.id == event.id and state.version + 1 == each.version <= event.version:
                    state = lifecycle.apply(state, each)
        return state if state.version == event.version else None
