"""JSON values from callers: checked, decoded and compared."""

import hashlib
import json
import math
from functools import cache
from typing import Any, TypeVar, cast

import pydantic_core
from pydantic import TypeAdapter

from .errors import Code, Refusal
from .limits import Limits

T = TypeVar("T")

# Python itself refuses to read back an integer of more than 4,300 digits.
_LARGEST_INTEGER = 10**4000


@cache
def _adapter(shape: Any) -> TypeAdapter[Any]:
    return TypeAdapter(shape)


def adapter(shape: type[T]) -> TypeAdapter[T]:
    """Built on first use, so that a short-lived process pays only for the shapes it meets."""
    return _adapter(shape)


def assemble(shape: type[T], fields: dict[str, Any]) -> T:
    """A frozen dataclass from trusted fields, several times quicker than its own `__init__`.

    That sets each of forty fields through a call of its own. Here one that is left out reads as its default.
    """
    made = object.__new__(shape)
    vars(made).update(fields)
    return made


def encode(value: Any) -> bytes:
    return pydantic_core.to_json(value)


def check(value: Any, name: str, limits: Limits, code: Code = "INVALID_REQUEST") -> int:
    """Refuse what is not plain JSON within the limits, or else give its size in bytes."""
    try:
        _walk(value, limits.max_json_depth)
        size = len(encode(value))
    except RecursionError:
        raise Refusal(
            "TOO_LARGE", f"`{name}` is nested more than {limits.max_json_depth} levels deep. Flatten it."
        ) from None
    except pydantic_core.PydanticSerializationError:
        raise Refusal(code, f"`{name}` holds half of a surrogate pair. Send valid Unicode.") from None
    except ValueError as error:
        raise Refusal(code, f"`{name}` holds {error}, which JSON cannot carry. Send plain JSON.") from None
    return size


def _walk(value: Any, depth: int) -> None:
    if value is None or isinstance(value, str | bool):
        return
    if isinstance(value, int):
        if abs(value) >= _LARGEST_INTEGER:
            raise ValueError("an integer of more than 4,000 digits")
    elif isinstance(value, float):
        if not math.isfinite(value):
            raise ValueError("an infinite or undefined number")
    elif not isinstance(value, dict | list):
        raise ValueError(f"a {type(value).__name__}")
    elif depth <= 0:
        raise RecursionError
    elif isinstance(value, list):
        for item in cast("list[Any]", value):
            _walk(item, depth - 1)
    else:
        for key, item in cast("dict[Any, Any]", value).items():
            if not isinstance(key, str):
                raise ValueError("a key that is not text")
            _walk(item, depth - 1)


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
    text = json.dumps(_whole(value), sort_keys=True, separators=(",", ":"))
    return hashlib.sha256(text.encode("ascii")).hexdigest()


def _whole(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _whole(item) for key, item in cast("dict[str, Any]", value).items()}
    if isinstance(value, list | tuple):
        return [_whole(item) for item in cast("list[Any]", value)]
    return int(value) if isinstance(value, float) and value.is_integer() else value
