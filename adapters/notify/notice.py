"""What a notice is, what a destination is, and which events each kind of destination is told of."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from hashlib import sha256
from typing import Literal

from ...core import Continuation, Event, formats, lifecycle
from ...core.maintenance import export
from ...core.model import EventType
from ...core.ports import Log

Kind = Literal["webhook", "people", "command", "slack"]
LONGEST_WAIT = timedelta(hours=24)
"""The most that a receiver can ask for."""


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
