"""Stored formats: what came with which, and reading a record without overlooking any part of it."""

import re
from dataclasses import replace
from typing import Any, TypeVar, cast, get_args

from pydantic import ValidationError
from typing_extensions import TypedDict

from . import values
from .errors import Refusal
from .model import Action, Demand, Event, EventType, Kind, LossEntry, Snapshot, State, Via

T = TypeVar("T", State, Event)

# A line for everything that format 1 lacks: TYPE.KEY for a key in an event's data, type:NAME, via:NAME, or
# "TYPE by nobody". To add something of another sort, teach `with_schema_version` to find it.
ADDED: dict[str, int] = {
    "paused.call": 2,
    "paused.follows": 2,
    "paused.claim_within_seconds": 2,
    "paused.arguments_schema": 2,
    "paused.scope": 2,
    "paused.demands": 2,
    "paused.acts_for": 2,
    "approved.serves": 2,
    "approved.vouched_by": 2,
    "resumed.serves": 2,
    "resumed.vouched_by": 2,
    "type:revoked": 2,
    "revoked.person": 2,
    "type:escalated": 2,
    "escalated.demand": 2,
    "escalated.to": 2,
    "via:slack": 2,
    "cancelled by nobody": 2,
    "paused.origin": 3,
    "paused.losses": 3,
    "via:host": 3,
    "via:phone": 3,
    "resumed.remembered_until": 3,
    "type:forgotten": 3,
}
NEWEST = max(ADDED.values())
_ADDED_NAMES = {re.split("[.:]", name)[-1] for name in ADDED}
"""An event that has none of these is of format 1, which is quick to see."""

_KEYS_OF_FORMAT_1 = {
    "paused": "kind message expires_at choices schema action approvals url note thread metadata asked_via "
    "snapshot",
    "approved": "answer",
    "resumed": "answer claim_by",
    "cancelled": "reason",
    "claimed": "attempt lease_seconds lease_ends_at hold_ends_at takeover workspace accept_drift drift",
    "progressed": "lease_ends_at result",
    "steered": "attempt text",
    "stop_requested": "attempt reason",
    "abandoned": "attempt reason",
    "done": "result snapshot",
    "failed": "result snapshot",
    "stopped": "result reason snapshot",
    "answer": "approved comment arguments",
}
_KEYS = {
    part: {*_KEYS_OF_FORMAT_1.get(part, "").split()}
    | {name.removeprefix(f"{part}.") for name in ADDED if name.startswith(f"{part}.")}
    for part in (*get_args(EventType), "answer")
}


class _Structures(TypedDict, total=False):
    """The parts of an event's data whose keys and values are ours to define, and so must be known."""

    kind: Kind
    asked_via: Via
    action: Action
    demands: list[Demand]
    losses: list[LossEntry]
    snapshot: Snapshot


_STRUCTURES = _Structures.__optional_keys__


class Newer(Refusal):
    """One record is from a newer release. Code that reads many records skips it."""


def newer(what: str) -> Newer:
    return Newer("UNSUPPORTED_VERSION", f"{what} is from a newer release. Upgrade PauseMesh.")


def with_schema_version(event: Event) -> Event:
    """Mark the event with the lowest format that can read it. A head carries the highest in its log."""
    data, by = event.data, event.by
    via = by and by.get("via")
    if (
        by
        and "asked_via" not in data
        and _ADDED_NAMES.isdisjoint(data)
        and _ADDED_NAMES.isdisjoint((event.type, via))
    ):
        return event
    needed = max(
        ADDED.get(f"type:{event.type}", 1),
        ADDED.get(f"via:{via}" if by else f"{event.type} by nobody", 1),
        ADDED.get(f"via:{data.get('asked_via')}", 1),
        *(ADDED.get(f"{event.type}.{key}", 1) for key in data),
    )
    return replace(event, schema_version=needed) if needed > event.schema_version else event


def read(shape: type[T], text: str | bytes) -> T | None:
    """None if it holds anything that this release does not know. Raises ValueError if it is damaged."""
    try:
        if shape is Event:
            value = values.adapter(shape).validator.validate_json(text, extra="forbid")
        else:
            value = values.assemble(shape, values.sparse(shape).validator.validate_json(text, extra="forbid"))
        return value if value.schema_version <= NEWEST and _is_known(value) else None
    except ValidationError as error:
        if _says_newer(text) or all(map(_is_unknown_word, error.errors())):
            return None
        raise


def write(value: State | Event) -> str:
    """The text to store. Raises ValueError if it is not JSON."""
    serializer = values.sparse(type(value)).serializer
    return serializer.to_json(vars(value), exclude_none=True, warnings=False).decode("utf-8")


def _is_known(value: State | Event) -> bool:
    """Check the keys of the parts whose types accept any key."""
    if isinstance(value, State):
        return value.kind != "approval" or _has_known_keys("answer", value.answer)
    data = value.data
    if not data.keys() <= _KEYS[value.type]:
        return False
    if names := _STRUCTURES.intersection(data):
        ours = {name: data[name] for name in names}
        values.adapter(_Structures).validator.validate_python(ours, extra="forbid")
    return value.type != "approved" or _has_known_keys("answer", data.get("answer"))


def _has_known_keys(part: str, value: Any) -> bool:
    return not isinstance(value, dict) or cast("dict[str, Any]", value).keys() <= _KEYS[part]


def _says_newer(text: str | bytes) -> bool:
    match values.decoded(text if isinstance(text, str) else text.decode("utf-8")):
        case {"schema_version": int(version)}:
            return version > NEWEST
        case _:
            return False


def _is_unknown_word(error: Any) -> bool:
    """Whether it is an unknown key or word. A missing part or a wrong type is damage instead."""
    if error["type"] == "literal_error":
        return isinstance(error["input"], str)
    return error["type"] in ("extra_forbidden", "unexpected_keyword_argument")
