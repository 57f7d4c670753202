"""Moves whole continuations between stores: what is taken out, and what may be put in."""

from collections.abc import AsyncIterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, TypeVar

from typing_extensions import TypedDict

from .. import formats, lifecycle, values
from ..acting import CLAIMS
from ..asking import TOKENS
from ..errors import Refusal
from ..model import Event, State
from ..operations import ID
from ..ports import UNIQUE, Log, Write
from . import upkeep

T = TypeVar("T", State, Event)

IMPORTED = "imported"
"""The name of a mark. Events up to its version happened in another store, which sent their notices."""

Admission = Literal["added", "updated", "unchanged"]


@dataclass(frozen=True, slots=True)
class ExportRecord:
    events: list[Event]
    marks: dict[str, str]

    def to_json(self) -> dict[str, Any]:
        return {"events": [event.to_json() for event in self.events], "marks": self.marks}


async def records(log: Log) -> AsyncIterator[ExportRecord]:
    """Oldest first, so that the other store lists them in the same order."""
    async for _, marks, events in upkeep.each_whole(log):
        yield ExportRecord(events, {name: value for name, value in sorted(marks.items()) if name != IMPORTED})


class _Line(TypedDict):
    events: list[Any]
    marks: dict[str, str]


def _known(shape: type[T], body: object) -> T:
    if (value := formats.read(shape, values.encode(body))) is None:
        raise formats.newer("It")
    return value


def unpack(body: Any) -> tuple[ExportRecord, State]:
    """Check a record from outside, and fold it."""
    try:
        line = values.adapter(_Line).validate_python(body)
        if body.keys() - line.keys():
            raise formats.newer("It")
        events = [_known(Event, each) for each in line["events"]]
        record = ExportRecord([formats.with_schema_version(event) for event in events], line["marks"])
        # The fold trusts its events, and a store must be able to read back what it is given.
        state = _known(State, vars(lifecycle.fold(record.events)))
        times = [event.at for event in record.events] + [state.expires_at]
        times += filter(
            None,
            [
                lifecycle.listed_until(state),
                state.settled_at,
                state.claim_by,
                state.lease_ends_at,
                state.hold_ends_at,
            ],
        )
        columns = [state.owner, state.thread or "", *record.marks, *record.marks.values()]
        if (
            not ID.fullmatch(state.id)
            or any(at.utcoffset() is None for at in times)
            or IMPORTED in record.marks
            or "\0" in "".join(columns)
        ):
            raise ValueError
    except lifecycle.IllegalMove as error:
        raise Refusal("INVALID_REQUEST", f"Its log is broken: {error}. Export it again.") from None
    except (LookupError, TypeError, ValueError, OverflowError):
        raise Refusal("INVALID_REQUEST", "It is not a whole continuation. Export it again.") from None
    return record, state


async def is_imported(log: Log, event: Event) -> bool:
    return event.version <= int((await log.load(event.id, (IMPORTED,))).marks.get(IMPORTED, 0))


async def admit(
    log: Log, arrivals: Sequence[tuple[ExportRecord, State]], *, moved: bool
) -> AsyncIterator[Admission]:
    """Store each whole and in order, sharing commits, and yield what became of it once that is durable.

    A refusal is about the first that was not yielded. `moved` says that the source is retired, so that
    nobody acts on anything there.
    """
    done = 0
    while done < len(arrivals):
        run = _independent(arrivals[done:])
        # Most imports go into an empty store, where no reading is needed: a commit refuses what exists.
        new = [Write(state, 0, record.events, _marks(record, state)) for record, state in run]
        allowed = moved or not any(state.stage in lifecycle.UNFINISHED for _, state in run)
        admissions: list[Admission] = ["added"] * len(run)
        if not (allowed and await log.commit(new)):
            admissions = await _admit_until_refused(log, run, moved)
        for admission in admissions:
            yield admission
        done += len(admissions)


def _independent(arrivals: Sequence[tuple[ExportRecord, State]]) -> Sequence[tuple[ExportRecord, State]]:
    """The longest run from the start with no repeated id or key, so each can be judged against the store."""
    seen: set[str] = set()
    for count, (record, state) in enumerate(arrivals):
        names = {state.id, *(name for name in record.marks if name.startswith(UNIQUE))}
        if names & seen:
            return arrivals[:count]
        seen |= names
    return arrivals


async def _admit_until_refused(
    log: Log, run: Sequence[tuple[ExportRecord, State]], moved: bool
) -> list[Admission]:
    """Commit the records before the first that is refused. If the very first is refused, raise."""
    while True:
        plans: list[tuple[Admission, Write | None]] = []
        for record, state in run:
            try:
                plans.append(await _plan(log, record, state, moved))
            except Refusal:
                if not plans:
                    raise
                break
        writes = [write for _, write in plans if write is not None]
        if not writes or await log.commit(writes):
            return [admission for admission, _ in plans]


async def _plan(log: Log, record: ExportRecord, state: State, moved: bool) -> tuple[Admission, Write | None]:
    loaded, present = await upkeep.whole(log, state.id)
    shared = min(len(present), len(record.events))
    if present[:shared] != record.events[:shared]:
        raise Refusal(
            "STALE_VERSION",
            f"The log of {state.id} has diverged from the one in this store. "
            "Compare the two histories. To keep this store's, replace the line with: null",
        )
    here, later = loaded.state, record.events[shared:]
    marks = _marks(record, state)
    if here is not None:
        marks = _missing_marks(marks if later else record.marks, state, loaded.marks, here)
        if not later and not marks:
            return "unchanged", None
    if state.stage in lifecycle.UNFINISHED and not moved:
        raise Refusal(
            "NOT_ALLOWED",
            f"{state.id} is unfinished, and could be acted on in both stores. "
            "Retire the source, then import with --moved.",
        )
    for name in marks:
        if name.startswith(UNIQUE) and await log.find(name) not in (None, state.id):
            raise Refusal(
                "IDEMPOTENCY_CONFLICT",
                f"Another continuation here has the idempotency key of {state.id}. Use an empty store.",
            )
    if here is None:
        return "added", Write(state, 0, later, marks)
    return "updated", Write(state if later else here, loaded.revision, later, marks)


def _marks(record: ExportRecord, state: State) -> dict[str, str]:
    return record.marks | {IMPORTED: str(state.version)}


def _missing_marks(
    given: Mapping[str, str], state: State, present: Mapping[str, str], here: State
) -> dict[str, str]:
    """The marks that the store lacks. A retry issues a token with no event, so equal logs may differ here."""
    news: dict[str, str] = {}
    for name, value in given.items():
        if name == TOKENS or (name == CLAIMS and state.attempt == here.attempt):
            news[name] = " ".join(dict.fromkeys([*present.get(name, "").split(), *value.split()]))
        elif state.version > here.version:
            news[name] = value
    return {name: value for name, value in news.items() if present.get(name) != value}
