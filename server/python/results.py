"""A function's result as it is stored, so that a repeat of the call can return an equal one."""

import sys
from functools import reduce
from typing import Any, cast

from pydantic import TypeAdapter

from .json_values import adapter_of_type, from_json, to_json

_NOT_KEPT = "$not_kept"
_TYPE = "$type"
_COLLECTIONS: dict[str, Any] = {
    "list": list,
    "tuple": tuple,
    "set": set,
    "frozenset": frozenset,
    "dict": dict,
}


def stored(annotated: TypeAdapter[Any], result: Any) -> Any:
    """Plain JSON if the annotation brings that back as it was. Otherwise each part names its own type."""
    try:
        plain = to_json(annotated, result)
        if not (isinstance(plain, dict) and (_TYPE in plain or _NOT_KEPT in plain)):
            return cast("Any", plain)
    except ValueError:
        pass
    try:
        typed = _with_types(result)
        if _from_types(typed) == result:
            return cast("Any", typed) if isinstance(typed, dict) else {_TYPE: None, "value": typed}
    except Exception:  # An `__eq__` of the user's may raise anything.
        pass
    return not_kept(f"it is a {type(result).__name__} that does not survive the trip through JSON")


def not_kept(why: str) -> dict[str, str]:
    return {_NOT_KEPT: why}


def is_kept(result: Any) -> bool:
    return not (isinstance(result, dict) and _NOT_KEPT in result)


def restored(annotated: TypeAdapter[Any], result: Any) -> Any:
    """Raises ValueError, which says why."""
    if not is_kept(result):
        raise ValueError(result[_NOT_KEPT])
    try:
        return (
            _from_types(result)
            if isinstance(result, dict) and _TYPE in result
            else from_json(annotated, result)
        )
    except (ValueError, LookupError, AttributeError, TypeError):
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
    """Only a class that this process has already imported is looked up."""
    if not isinstance(typed, dict):
        return typed
    name, value = cast("Any", typed[_TYPE]), cast("Any", typed["value"])
    if name is None:
        return value
    if name in _COLLECTIONS:
        return _COLLECTIONS[name](map(_from_types, value))
    module, _, path = name.partition(":")
    kind: Any = reduce(getattr, path.split("."), sys.modules[module])
    if not isinstance(kind, type) or (adapter := adapter_of_type(kind)) is None:
        raise TypeError(name)
    return from_json(adapter, value)
