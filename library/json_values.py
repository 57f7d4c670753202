"""Arguments and results as JSON, and back as their own Python types."""

import sys
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import fields, is_dataclass
from functools import lru_cache, reduce
from importlib import import_module
from itertools import chain
from typing import Any, cast

from pydantic import BaseModel, PydanticUserError, TypeAdapter

from ..core import values

_PLAIN = frozenset({str, int, float, bool, type(None)})
_COLLECTIONS = (list, tuple, set, frozenset, deque)
_NOT_KEPT = "$not_kept"
_TYPED = "$python_types"
_TYPE = "$type"
_JSON = (dict, list, str, int, float, bool, type(None))
_ANY = values.adapter(cast("Any", Any))
_COLLECTIONS_BY_NAME: dict[str, Any] = {kind.__name__: kind for kind in (list, tuple, set, frozenset, dict)}


def adapter_for(annotation: Any) -> TypeAdapter[Any] | None:
    """None for a type that Pydantic does not know."""
    try:
        adapter: TypeAdapter[Any] = TypeAdapter(annotation)
        adapter.rebuild()
    except (PydanticUserError, NameError, TypeError):
        return None
    return adapter


adapter_of_type = lru_cache(maxsize=256)(adapter_for)


def to_json(adapter: TypeAdapter[Any] | None, value: Any) -> Any:
    """Raises ValueError unless `from_json` gives back an equal value, since the JSON would hide something."""
    if adapter is not None:
        # The user's serializer or `__eq__` may raise anything.
        with suppress(Exception):
            # Serializing a cursor, a file or a generator would use it up.
            if any(hasattr(type(part), "__next__") for part in parts_of(value)):
                raise ValueError
            shown = adapter.dump_python(value, mode="json", by_alias=True, round_trip=True, warnings="error")
            if isinstance(shown, list | dict):
                shown = _sets_sorted(shown, adapter.dump_python(value, by_alias=True, round_trip=True))
            if from_json(adapter, shown) == value:
                return shown
    raise ValueError(f"a {type(value).__name__} that does not survive the trip through JSON")


def from_json(adapter: TypeAdapter[Any], shown: Any) -> Any:
    return adapter.validate_json(values.encode(shown))


def parts_of(value: Any) -> Iterator[object]:
    """Yield the value and the objects nested in it, except scalars. Raises RecursionError on a cycle."""
    yield value
    inner: Iterable[Any] = ()
    if type(value) in _PLAIN:
        return
    if isinstance(value, dict):
        inner = chain.from_iterable(cast("dict[Any, Any]", value).items())
    elif isinstance(value, _COLLECTIONS):
        inner = cast("Iterable[Any]", value)
    elif isinstance(value, BaseModel):
        inner = [vars(value), value.model_extra]
    elif is_dataclass(value):
        inner = (getattr(value, each.name, None) for each in fields(value))
    for each in inner:
        if type(each) not in _PLAIN:
            yield from parts_of(each)


def _sets_sorted(shown: Any, value: Any) -> Any:
    """A set's order differs from process to process, and the same call must look the same in each."""
    if isinstance(shown, list) and isinstance(value, set | frozenset):
        items = cast("list[Any]", shown)
        try:
            return sorted(items)
        except TypeError:
            return sorted(items, key=values.encode)
    if isinstance(shown, list) and isinstance(value, list | tuple):
        return list(map(_sets_sorted, cast("list[Any]", shown), cast("list[Any]", value)))
    if isinstance(shown, dict) and isinstance(value, dict):
        members, originals = cast("dict[str, Any]", shown), cast("dict[Any, Any]", value).values()
        return dict(zip(members, map(_sets_sorted, members.values(), originals), strict=True))
    return cast("Any", shown)


def stored_result(annotated: TypeAdapter[Any] | None, result: Any) -> Any:
    """Store plain JSON if the return annotation can restore it. Otherwise tag each part with its type."""
    with suppress(ValueError, RecursionError):
        if annotated or all(type(part) in _JSON for part in parts_of(result)):
            plain = to_json(annotated or _ANY, result)
            if not (isinstance(plain, dict) and (_TYPED in plain or _NOT_KEPT in plain)):
                return cast("Any", plain)
    with suppress(Exception):  # The user's `__eq__` may raise anything.
        if _from_types(typed := _with_types(result)) == result:
            return {_TYPED: typed}
    return not_kept(f"it is a {type(result).__name__} that does not survive the trip through JSON")


def not_kept(why: str) -> dict[str, str]:
    return {_NOT_KEPT: why}


def is_kept(result: Any) -> bool:
    return not (isinstance(result, dict) and _NOT_KEPT in result)


def restored_result(annotated: TypeAdapter[Any] | None, result: Any) -> Any:
    """The reverse of `stored_result`. Raises ValueError with the reason if it cannot be restored."""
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
    if kind in _COLLECTIONS_BY_NAME.values():
        items = map(list, value.items()) if kind is dict else value
        return {_TYPE: kind.__name__, "value": [_with_types(item) for item in items]}
    shown = to_json(adapter_of_type(kind), value)
    return shown if kind is float else {_TYPE: f"{kind.__module__}:{kind.__qualname__}", "value": shown}


def _from_types(typed: Any) -> Any:
    if not isinstance(typed, dict):
        return typed
    name, value = cast("Any", typed[_TYPE]), cast("Any", typed["value"])
    if name in _COLLECTIONS_BY_NAME:
        return _COLLECTIONS_BY_NAME[name](map(_from_types, value))
    module, _, path = name.partition(":")
    if module.endswith(".__main__") and module not in sys.modules:
        raise TypeError(name)  # Importing it would run a program.
    kind: Any = reduce(getattr, path.split("."), import_module(module))
    if not isinstance(kind, type) or (adapter := adapter_of_type(kind)) is None:
        raise TypeError(name)
    return from_json(adapter, value)
