"""The bounds that an operator may set, and the check of a JSON value against them."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

import pydantic_core

from .errors import Code, Refusal
from .text import shorten
from .values import encode

# Python itself refuses to read back an integer of more than 4,300 digits.
_LARGEST_INTEGER = 10**4000
# The JSON parser reads 200 levels, and a record or an export wraps a value in a few more.
DEEPEST = 128
_REFER = "Send a reference to large content instead."
_CONTAINERS = (dict, list)


@dataclass(frozen=True, slots=True, kw_only=True)
class Limits:
    max_request_bytes: int = 1024 * 1024
    max_message_bytes: int = 64 * 1024
    max_json_depth: int = 64
    max_json_values: int = 50_000
    """The most items and members in one request, at any depth. A continuation may hold twice as many."""
    max_key_length: int = 200
    max_page_items: int = 500
    max_log_events: int = 10_000
    max_open_waits: int = 10_000
    key_wait_share: float = 0.1
    """The part of `max_open_waits` that a key can open even when others have taken them all."""
    max_key_changes_per_second: int = 250
    max_key_pending: int = 100_000
    max_key_pending_bytes: int = 256 * 2**20
    default_expiry: timedelta = timedelta(days=7)
    max_expiry: timedelta = timedelta(days=365)
    claim_window: timedelta = timedelta(days=7)
    """How long approved work waits for a claim before it is stopped."""
    default_lease: timedelta = timedelta(minutes=10)
    max_hold: timedelta = timedelta(hours=2)
    """How long one attempt may run in all, however often its lease is renewed."""


class _TooMany(Exception):
    pass


def check_json(value: Any, name: str, limits: Limits, code: Code = "INVALID_REQUEST") -> int:
    """Refuse what is not plain JSON within the limits, or else give its size in bytes."""
    return measure_json(value, name, limits, code, limits.max_json_values)[0]


def measure_json(value: Any, name: str, limits: Limits, code: Code, room: int) -> tuple[int, int]:
    """Like `check_json`, for one of several values that share `room`. It also returns the room left."""
    try:
        if value.__class__ is not str:
            room = _walk([value], min(limits.max_json_depth, DEEPEST), room)
        return len(encode(value)), room
    except _TooMany:
        code, problem = (
            "TOO_LARGE",
            f"takes the request past {limits.max_json_values:,} JSON values. {_REFER}",
        )
    except RecursionError:
        depth = min(limits.max_json_depth, DEEPEST)
        code, problem = "TOO_LARGE", f"is nested more than {depth} levels deep. Flatten it."
    except pydantic_core.PydanticSerializationError:
        problem = "holds half of a surrogate pair. Send valid Unicode."
    except ValueError as error:
        problem = f"holds {error}, which JSON cannot carry. Send plain JSON."
    raise Refusal(code, f"`{shorten(ascii(name)[1:-1], 50)}` {problem}")


def check_total(added: Any, name: str, parts: Iterable[Any], limits: Limits) -> None:
    """A continuation is read and shown whole, so its `parts` share a limit. A small addition always fits."""
    most = 2 * limits.max_json_values
    if not _fit([added], most // 100) and not _fit(parts, most):
        raise Refusal(
            "TOO_LARGE",
            f"With `{name}`, the continuation would hold more than {most:,} JSON values. {_REFER}",
        )


def _fit(parts: Iterable[Any], room: int) -> bool:
    try:
        _walk(parts, math.inf, room)
    except _TooMany:
        return False
    return True


def _walk(items: Iterable[Any], depth: float, room: int) -> int:
    """Check each value, and return the room left. It makes a call only for containers, to be quick."""
    for item in items:
        kind: Any = item.__class__
        if kind is str or item is None or (kind is int and item.bit_length() < 64):
            continue
        if issubclass(kind, _CONTAINERS):
            if depth <= 0:
                raise RecursionError
            if not item:
                continue
            if (room := room - len(item)) < 0:
                raise _TooMany
            if issubclass(kind, dict):
                for key in item:
                    if not isinstance(key, str):
                        raise ValueError("a key that is not text")
                item = item.values()
            room = _walk(item, depth - 1, room)
        elif isinstance(item, float):
            if not math.isfinite(item):
                raise ValueError("an infinite or undefined number")
        elif isinstance(item, int):
            if abs(item) >= _LARGEST_INTEGER:
                raise ValueError("an integer of more than 4,000 digits")
        elif not isinstance(item, str):
            raise ValueError(f"a {kind.__name__}")
    return room
