"""What a notice is, what a destination is, and which events each kind of destination is told of."""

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
"""The most that a receiver can ask for."""

_SHORT_LOG = 8
_MOST_KEPT = 1000
_PAGE = 100


@dataclass(frozen=True, slots=True)
class Burst:
    counts: Mapping[str, int]
    """By the type of notice."""
    shown: Sequence["Notice"]


@dataclass(frozen=True, slots=True)
class Notice:
    type: EventType | Literal["reminder"]
    at: datetime
    view: Continuation
    """As the event left it. Made from the log, which holds no token or claim."""
    burst: Burst | None = None
    """Set if it stands for many, of which it is the first. Only people get these."""

    @property
    def delivery_id(self) -> str:
        return f"{self.view.id}_{'reminder' if self.type == 'reminder' else self.view.version}"


class Undelivered(Exception):
    """`reason` is stored, logged and shown, so it is in our own words and never quotes an address."""

    def __init__(
        self, reason: str, *, refused: bool = False, wait: timedelta | None = None, gone: bool = False
    ) -> None:
        super().__init__(reason)
        self.reason = reason
        self.refused = refused
        """The receiver works, and would not take this notice."""
        self.wait = wait
        """The receiver asked to be sent nothing for this long."""
        self.gone = gone
        """The receiver asked to be sent nothing more."""


@dataclass(frozen=True, slots=True)
class Destination:
    kind: Kind
    name: str
    """For people to read. It holds no secret."""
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
    """The one test of whether an event makes a notice. Once false for an event, it stays false."""
    try:
        return await concerns(kind, event, log) and not await export.is_imported(log, event)
    except formats.Newer:
        return False


async def concerns(kind: Kind, event: Event, log: Log) -> bool:
    """Whether such a destination is told of such an event, here or in the store that it came from."""
    if kind == "webhook":
        return True
    if kind == "command":
        return event.type in ("resumed", "cancelled", "expired")
    if kind == "slack":
        return event.type not in ("progressed", "steered", *lifecycle.HOUSEKEEPING)
    if event.type not in ("paused", "escalated", "lost"):
        return False
    # A person is not called to what no longer needs one.
    state, _, _, now = await log.load(event.id)
    if state is None:
        return False
    if event.type == "lost":
        return state.version == event.version
    return state.stage == "pending" and now < state.expires_at


class PastStates:
    def __init__(self, log: Log) -> None:
        self._log = log
        self._kept: dict[str, tuple[State, str]] = {}
        """For long logs, the last state that was asked for and its event's cursor. Least recent first."""

    async def state_after(self, entry: FeedEntry) -> State | None:
        """None if the continuation has been removed since."""
        event = entry.event
        if event.version <= _SHORT_LOG:
            return await self._folded(event)
        kept = self._kept.pop(event.id, None)
        if (state := (await self._log.load(event.id)).state) is None:
            return None
        if state.version != event.version:
            state = await self._carried_on(*kept, entry) if kept else None
        state = state or await self._folded(event)
        if state is not None and state.stage in lifecycle.UNFINISHED:
            self._kept[event.id] = state, entry.cursor
            if len(self._kept) > _MOST_KEPT:
                del self._kept[next(iter(self._kept))]
        return state

    async def _folded(self, event: Event) -> State | None:
        events = await self._log.events(event.id, event.version)
        return lifecycle.fold(events) if events else None

    async def _carried_on(self, state: State, cursor: str, entry: FeedEntry) -> State | None:
        """None if reading its whole log is the shorter way."""
        event = entry.event
        if state.version + 1 == event.version:
            return lifecycle.apply(state, event)
        # Another process has sent the events between.
        for _ in range(event.version // _PAGE):
            if state.version >= event.version:
                break
            entries, cursor = await self._log.feed(cursor, _PAGE)
            for _, each in entries:
                if each.id == event.id and state.version + 1 == each.version <= event.version:
                    state = lifecycle.apply(state, each)
        return state if state.version == event.version else None
