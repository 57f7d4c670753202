"""What `core` needs of a store. A store that fails raises `Refusal`: BUSY, STORE_UNAVAILABLE or the like."""

from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Literal, NamedTuple, Protocol, runtime_checkable

from .model import Event, EventType, Stage, State

UNIQUE = "pause:"
"""A mark whose name begins with this belongs to at most one continuation in the whole store."""
LAST = 2**62
LAST_KEY = "\U0010ffff"
PART = 512 * 1024
"""About how much stored text is read and decoded in one turn of the event loop."""


class Loaded(NamedTuple):
    state: State | None
    revision: int
    """Every write increases it, even one with no event. It is 0 if there is no such continuation."""
    marks: Mapping[str, str]
    """Rows beside the log, by name: hashes of tokens and claims, and idempotency keys."""
    now: datetime


class Write(NamedTuple):
    state: State
    revision: int
    """The revision that was loaded, or 0 to create the continuation."""
    events: Sequence[Event]
    marks: Mapping[str, str]
    """Added, or replaced by name."""


class Slice(NamedTuple):
    stage: Stage
    overdue: bool | None = None
    """True: only those whose deadline has come. False: only the others."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Query:
    """Selects the rows that match every field that is set."""

    limit: int
    slices: Sequence[Slice] | None = None
    listed: bool = False
    """Only what `lifecycle.listed_until` keeps in the default list."""
    owner: str | None = None
    thread: str | None = None
    """A continuation without a thread matches its own id."""
    prefix: str | None = None
    ids: Sequence[str] | None = None
    before: int | None = None
    max_size: int | None = None
    """The page ends with the row that brings the `values.weight` of its stored text to this."""


class SearchWord(NamedTuple):
    """A row matches if its text has one of the spellings, or if it is at one of the stages."""

    spellings: Sequence[str]
    """The case of A to Z does not count."""
    stages: Sequence[Stage] = ()


SEARCHED = (
    "id",
    "message",
    "action",
    "thread",
    "scope",
    "answer",
    "answered_by",
    "approved_by",
    "reason",
    "result",
)
"""The fields of a head in which `search` looks."""
DECISIONS: tuple[EventType, ...] = ("approved", "cancelled", "stop_requested", "stopped", "abandoned")
"""A head does not say who caused these events, or with what comment, so `search` looks in them too."""
CALLED_OFF: tuple[Stage, ...] = ("cancelled", "stopped", "abandoned")
"""Only a head at one of these stages, or one with `approved_by`, has its `DECISIONS` searched."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Search:
    """Selects the rows that match every field that is set, by text as well as by columns."""

    limit: int
    slices: Sequence[Slice]
    thread: str | None = None
    words: Sequence[SearchWord] = ()
    order: Literal["newest", "soonest", "ended"] = "newest"
    """The newest first; the soonest deadline first, and then the oldest; or the latest ending first.

    Work that an earlier release finished counts as ending when it was approved.
    """
    after: tuple[int, int] | None = None
    """Continue after the match with this `place`."""

    @property
    def soonest(self) -> bool:
        return self.order == "soonest"


class Match(NamedTuple):
    place: tuple[int, int]
    """Its sort key: a time that depends on the order, or 0 for the newest first, and then its number."""
    id: str
    thread: str | None


class Row(NamedTuple):
    number: int
    """Its place in the order of creation."""
    state: State


class LeftOut(NamedTuple):
    """A head from a newer release."""

    number: int
    id: str
    text: str
    """As it is stored."""


class Rows(NamedTuple):
    rows: Sequence[Row]
    now: datetime
    left_out: Sequence[LeftOut] = ()
    cut: bool = False
    """Whether `max_size` ended it, with more rows to come."""


class FeedEntry(NamedTuple):
    cursor: str
    """Opaque. Reading the feed after it gives every later event, once."""
    event: Event


class Watch(Protocol):
    async def changed(self, seconds: float | None) -> bool:
        """Wait for a change since the watch began or this last returned. False if time ran out.

        It may return with nothing changed, but misses nothing that any process commits.
        """
        ...


class Log(Protocol):
    """`load` and `events` raise `formats.Newer` for a record from a newer release."""

    async def now(self) -> datetime: ...

    async def load(self, id: str, marks: Sequence[str] | None = ()) -> Loaded:
        """The head with the named marks (None: all of them), as of one moment."""
        ...

    async def find(self, mark: str) -> str | None:
        """The id of the continuation that has this UNIQUE mark."""
        ...

    async def find_last(self, prefix: str) -> tuple[str, str] | None:
        """Of the UNIQUE marks that begin with this, the last by name: its continuation's id, and its name."""
        ...

    async def commit(self, writes: Sequence[Write]) -> bool:
        """Make all of them durable, or none and return False: a revision moved, or a UNIQUE mark is taken.

        Cancelling the caller does not undo or tear a commit. Naming one id twice is INVALID_REQUEST.
        """
        ...

    async def remove(self, id: str, revision: int) -> bool:
        """Delete a whole continuation, unless its revision moved or it is unfinished."""
        ...

    async def page(self, query: Query) -> Rows:
        """Newest first. Heads from a newer release are set apart, and do not count towards the limit."""
        ...

    async def search(self, search: Search) -> list[Match]:
        """It may read through the whole store, and holds up no other caller meanwhile."""
        ...

    async def due(self, limit: int) -> Sequence[str]:
        """The ids of continuations whose deadline has come."""
        ...

    async def events(self, id: str, until: int = LAST) -> list[Event]:
        """Oldest first, up to and with this version."""
        ...

    def event_parts(self, id: str, until: int = LAST, after: int = 0) -> AsyncIterator[list[Event]]:
        """The same, a `PART` at a time. It ends early if the continuation is removed meanwhile."""
        ...

    async def feed(
        self, after: str | None, limit: int, owner: str | None = None
    ) -> tuple[list[FeedEntry], str]:
        """Events after a cursor (None: from the start), and the cursor to go on from.

        At most `limit` events, or a `PART`, are looked at, so there may be none though the cursor moved:
        those of other owners, and those from a newer release, are passed over.
        A cursor that this store cannot have issued is INVALID_REQUEST.
        """
        ...

    async def end(self) -> str:
        """The cursor after which only events yet to come are read."""
        ...

    def watch(self, id: str | None, owner: str | None = None) -> AbstractContextManager[Watch]:
        """Watch one continuation, or with None the feed: all of it, or one owner's part."""
        ...

    def skip_ahead(self, cursor: str) -> str:
        """Advance a cursor past the events that have already woken this process's watches.

        So a reader at its feed's end, whose watch has just timed out, misses nothing by going on from there.
        """
        ...

    @property
    def watching(self) -> int:
        """How many watches are open in this process."""
        ...


@runtime_checkable
class ReadsAhead(Protocol):
    """A log for which each read is a round trip."""

    async def read_ahead(self, ids: Sequence[str]) -> Mapping[str, tuple[Loaded, list[Event]]]:
        """By id, the head, every mark and the log, as of one moment.

        One that is large, gone or unreadable is left out, for the caller to read alone.
        """
        ...


@dataclass(frozen=True, slots=True)
class Record:
    key: str
    value: Any = field(repr=False)
    revision: int


class Records(Protocol):
    """Small JSON values by namespace. One that is past its `expires_at` is as good as absent.

    Namespaces and keys are printable text, so text from outside is checked or hashed first.
    """

    async def get(self, namespace: str, key: str) -> Record | None: ...

    async def put(
        self, namespace: str, key: str, value: Any, revision: int = 0, expires_at: datetime | None = None
    ) -> bool:
        """Store it as `revision + 1` if the present revision is this one (0: absent)."""
        ...

    async def delete(self, namespace: str, key: str, revision: int | None = None) -> bool: ...

    async def scan(self, namespace: str, before: str | None = None) -> list[Record]:
        """In the order of their keys: all, or those below a key."""
        ...

    async def purge(self) -> None:
        """Free the space of what has expired."""
        ...


class Store(Protocol):
    @property
    def log(self) -> Log: ...

    @property
    def records(self) -> Records: ...

    async def check(self) -> None:
        """Raise unless the store is reachable and is what this release expects."""
        ...
