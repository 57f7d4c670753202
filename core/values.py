"""JSON values from callers: encoded, decoded and compared."""

import hashlib
import json
import re
from dataclasses import MISSING, fields
from functools import cache
from typing import Any, NotRequired, TypeVar, cast, get_type_hints

import pydantic_core
from pydantic import TypeAdapter, with_config
from typing_extensions import TypedDict

T = TypeVar("T")

canonical = json.JSONEncoder(sort_keys=True, separators=(",", ":"), check_circular=False).encode
_new, _set = object.__new__, object.__setattr__
_MOST_TO_INDENT = 256 * 1024
PER_VALUE = 16
_WHOLE_FLOAT = re.compile(r"\.0(?![0-9])")


@cache
def _adapter(shape: Any) -> TypeAdapter[Any]:
    return TypeAdapter(shape)


def adapter(shape: type[T]) -> TypeAdapter[T]:
    """Built on first use, so that a short-lived process pays only for the shapes it meets."""
    return _adapter(shape)


@cache
def sparse(shape: type) -> TypeAdapter[dict[str, Any]]:
    """Checks and encodes only the fields of a dataclass that are present. Pass its result to `assemble`.

    Most of a state's fields are absent at any time, and Pydantic would fill in and visit every one.
    """
    types = get_type_hints(shape, include_extras=True)
    present = {
        each.name: types[each.name] if each.default is MISSING else cast("Any", NotRequired)[types[each.name]]
        for each in fields(shape)
    }
    return TypeAdapter(with_config(extra="forbid")(cast("Any", TypedDict)(shape.__name__, present)))


def assemble(shape: type[T], given: dict[str, Any]) -> T:
    """A frozen dataclass from trusted fields, several times quicker than its own `__init__`.

    That sets each of forty fields through a call of its own. Here one that is left out reads as its default,
    and the dict becomes the object's own.
    """
    made = _new(shape)
    _set(made, "__dict__", given)
    return made


encode = pydantic_core.to_json


def weight(text: str | bytes) -> int:
    """The length of JSON, and more for each value in it: many small values cost more than one long text."""
    if isinstance(text, str):
        return len(text) + PER_VALUE * (text.count(",") + text.count("[") + text.count("{"))
    return len(text) + PER_VALUE * (text.count(b",") + text.count(b"[") + text.count(b"{"))


def indented(value: Any) -> str:
    """JSON for a person. A large value stays on one line: indenting a deep one makes it 60 times as long."""
    text = encode(value)
    if len(text) <= _MOST_TO_INDENT:
        spread = pydantic_core.to_json(value, indent=2)
        text = spread if len(spread) <= 4 * _MOST_TO_INDENT else text
    return text.decode("utf-8")


def decoded(value: Any) -> Any:
    """The JSON that a string spells, or else the value itself."""
    if isinstance(value, str):
        try:
            return pydantic_core.from_json(value, allow_inf_nan=False)
        except (ValueError, TypeError):
            pass
    return value


def digest(value: Any) -> str:
    """Equal for equal JSON: key order does not count, 2.0 is 2, and true is not 1."""
    text = canonical(value)
    if "e+" in text or _WHOLE_FLOAT.search(text):
        text = canonical(_whole(value))
    return hashlib.sha256(text.encode("ascii")).hexdigest()


def _whole(value: Any) -> Any:
    if isinstance(value, str):
        return value
    if isinstance(value, dict):
        return {key: _whole(item) for key, item in cast("dict[str, Any]", value).items()}
    if isinstance(value, list | tuple):
        return [_whole(item) for item in cast("list[Any]", value)]
    return int(value) if isinstance(value, float) and value.is_integer() else value
