"""A function's result as it is stored, so that a repeat of the call can return an equal one."""

import sys
from contextlib import suppress
from functools import reduce
from importlib import import_module
from typing import Any, cast

from pydantic import TypeAdapter

from ..core import values
from .json_values import adapter_of_type, from_json, parts_of, to_json

_NOT_KEPT = "$not_kept"
_TYPED = "$python_types"
_TYPE = "$type"
_JSON = (dict, list, str, int, float, bool, type(None))
_ANY = values.adapter(cast("Any", Any))
_COLLECTIONS: dict[str, Any] = {
    "list": list,
    "tuple": tuple,
    "set": set,
    "frozenset": frozenset,
    "dict": dict,
}


def stored(annotated: TypeAdapter[Any] | None, result: Any) -> Any:
    """Plain JSON if the annotation brings that back as it was. Otherwise each part names its own type."""
    with suppress(ValueError, RecursionError):
        if annotated or all(type(part) in _JSON for part in parts_of(result)):
            plain = to_json(annotated or _ANY, result)
            if not (isinstance(plain, dict) and (_TYPED in plain or _NOT_KEPT in plain)):
                return cast("Any", plain)
    with suppress(Exception):  # An `__eq__` of the user's may raise anything.
        if _from_types(typed := _with_types(result)) == result:
            return {_TYPED: typed}
    return not_kept(f"it is a {type(result).__name__} that does not survive the trip through JSON")


def not_kept(why: str) -> dict[str, str]:
    return {_NOT_KEPT: why}


def is_kept(result: Any) -> bool:
    return not (isinstance(result, dict) and _NOT_KEPT in result)


def restored(annotated: TypeAdapter[Any] | None, result: Any) -> Any:
    """Raises ValueError, which says why."""
    if not is_kept(result):
        raise ValueError(result[_NOT_KEPT])
    try:
        if isinstance(result, dict) and _TYPED in result:
            return _from_types(result[_TYPED])
        return from_json(annotated or _ANY, result)
    except (ValueError, LookupError, AttributeError, TypeError, ImportError):
        raise ValueError("it does not fit the function's return type") from None


def _with_types(value: Any) -> Any:
    kind = type(cast("object", value))
    if value is None or kind in (bool, int, str):
        return value
    if kind in _COLLECTIONS.values():
        items = map(list, value.items()) if kind is dict else value
        return {_TYPE: kind.__name__, "value": [_with_types(item) for item in items]}
    shown = to_json(adapter_of_type(kind), value)
    return shown if kind is float else {_TYPE: f"{kind.__module__}:{kind.__qualname__}", "value": shown}


def _from_types(typed: Any) -> Any:
    if not isinstance(typed, dict):
        return typed
    name, value = cast("Any", typed[_TYPE]), cast("Any", typed["value"])
    if name in _COLLECTIONS:
        return _COLLECTIONS[name](map(_from_types, value))
    module, _, path = name.partition(":")
    if module.endswith(".__main__") and module not in sys.modules:
        raise TypeError(name)  # To import it would be to run a program.
    kind: Any = reduce(getattr, path.split("."), import_module(module))
    if not isinstance(kind, type) or (adapter := adapter_of_type(kind)) is None:
        raise TypeError(name)
    return from_json(adapter, value)
