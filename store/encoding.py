"""States and events as every store keeps them: JSON text, beside the few columns that queries need."""

import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

from pydantic import ValidationError

from ..core import Event, Refusal, lifecycle, values
from ..core.model import SCHEMA_VERSION, State
from ..core.ports import Write
from .clock import milliseconds

T = TypeVar("T", State, Event)

_FOREVER = 2**62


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


def encode(writes: Sequence[Write]) -> list[Encoded]:
    """A repeat is refused here, where it cannot fail the callers who share the commit."""
    if len({write.state.id for write in writes}) < len(writes):
        raise Refusal("INVALID_REQUEST", "One change names a continuation twice. Name each once.")
    return [_encode(write) for write in writes]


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
    return values.adapter(shape).serializer.to_json(value, exclude_none=True).decode("utf-8")


def decode(shape: type[T], text: str, where: str) -> T:
    """`where` names the store, for the message."""
    try:
        value = values.adapter(shape).validator.validate_json(text)
        if value.schema_version <= SCHEMA_VERSION:
            return value
    except ValidationError:
        if not _is_newer(values.decoded(text)):
            raise Refusal(
                "STORE_UNAVAILABLE", f"A record in {where} is damaged. Restore the store from a backup."
            ) from None
    raise Refusal("UNSUPPORTED_VERSION", f"A record in {where} is from a newer release. Upgrade PauseMesh.")


def _is_newer(body: Any) -> bool:
    match body:
        case {"schema_version": int(version)}:
            return version > SCHEMA_VERSION
        case _:
            return False


def position(cursor: str | None, end: int) -> int:
    """The place in the feed that a cursor names, for stores whose cursors are plain numbers."""
    if cursor is None:
        return 0
    if not re.fullmatch(r"[0-9]{1,18}", cursor) or int(cursor) > end:
        raise bad_cursor()
    return int(cursor)


def bad_cursor() -> Refusal:
    return Refusal("INVALID_REQUEST", "This cursor did not come from this store's feed. Start without one.")
