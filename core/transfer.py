"""Moves whole continuations between stores: what is taken out, and what may be put in."""

from collections.abc import AsyncIterator
from dataclasses import dataclass
from typing import Any, Literal

from . import lifecycle, upkeep, values
from .errors import Refusal
from .model import SCHEMA_VERSION, Event, State
from .operations import ID
from .ports import UNIQUE, Log, Write

IMPORTED = "imported"
"""A mark: the events up to this version happened in another store, which has told of them already."""


@dataclass(frozen=True, slots=True)
class Parcel:
    events: list[Event]
    marks: dict[str, str]

    def to_json(self) -> dict[str, Any]:
        return {"events": [event.to_json() for event in self.events], "marks": self.marks}


async def parcels(log: Log) -> AsyncIterator[Parcel]:
    """Oldest first, so that the other store lists them in the same order."""
    async for state in upkeep.oldest_first(log):
        loaded, events = await upkeep.whole(log, state.id)
        if events:
            yield Parcel(events, {name: value for name, value in loaded.marks.items() if name != IMPORTED})


def unpack(body: object) -> tuple[Parcel, State]:
    """Check a parcel from outside, and fold it."""
    try:
        parcel = values.adapter(Parcel).validate_python(body)
        if any(event.schema_version > SCHEMA_VERSION for event in parcel.events):
            raise Refusal("UNSUPPORTED_VERSION", "It is from a newer release. Upgrade PauseMesh.")
        folded = lifecycle.fold(parcel.events)
        # The fold trusts its events, and a store must be able to read back what it is given.
        state = values.adapter(State).validate_python(vars(folded))
        times = [event.at for event in parcel.events] + [state.expires_at, lifecycle.listed(state).until]
        times += filter(None, [state.claim_by, state.lease_ends_at, state.hold_ends_at])
        columns = [state.owner, state.thread or "", *parcel.marks, *parcel.marks.values()]
        if (
            not ID.fullmatch(state.id)
            or any(at.utcoffset() is None for at in times)
            or "\0" in "".join(columns)
        ):
            raise ValueError
        values.adapter(State).validate_json(values.adapter(State).dump_json(state, warnings="error"))
        values.adapter(Parcel).validate_json(values.adapter(Parcel).dump_json(parcel, warnings="error"))
    except lifecycle.IllegalMove as error:
        raise Refusal("INVALID_REQUEST", f"Its log is broken: {error}. Export it again.") from None
    except (LookupError, TypeError, ValueError, OverflowError):
        raise Refusal("INVALID_REQUEST", "It is not a whole continuation. Export it again.") from None
    return parcel, state


async def admit(
    log: Log, parcel: Parcel, state: State, *, moved: bool
) -> Literal["added", "extended", "same"]:
    """Store it in one commit. `moved` says that the source is retired, so that nobody acts on it there."""
    while True:
        loaded, present = await upkeep.whole(log, state.id)
        shared = min(len(present), len(parcel.events))
        if present[:shared] != parcel.events[:shared]:
            raise Refusal(
                "STALE_VERSION",
                f"{state.id} has gone another way in this store. Keep one of the two histories.",
            )
        if shared == len(parcel.events):
            return "same"
        if state.stage in lifecycle.UNFINISHED and not moved:
            raise Refusal(
                "NOT_ALLOWED",
                f"{state.id} is unfinished, and could be acted on in both stores. "
                "Retire the source, then import with --moved.",
            )
        for name in parcel.marks:
            if name.startswith(UNIQUE) and await log.find(name) not in (None, state.id):
                raise Refusal(
                    "IDEMPOTENCY_CONFLICT",
                    f"Another continuation here has the idempotency key of {state.id}. Use an empty store.",
                )
        marks = parcel.marks | {IMPORTED: str(state.version)}
        if await log.commit([Write(state, loaded.revision, parcel.events[shared:], marks)]):
            return "extended" if present else "added"
