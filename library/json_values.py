"""Python values as the JSON that a person is shown, and back as their own types."""

from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import fields, is_dataclass
from functools import lru_cache
from itertools import chain
from typing import Any, cast

from pydantic import BaseModel, PydanticUserError, TypeAdapter

from ..core import values

_PLAIN = frozenset({str, int, float, bool, type(None)})
_COLLECTIONS = (list, tuple, set, frozenset, deque)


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
    """Raises ValueError unless `from_json` gives back an equal value: else the JSON is not all there is."""
    if adapter is not None:
        # A serializer or an `__eq__` of the user's may raise anything.
        with suppress(Exception):
            # To serialize a cursor, a file or a generator is to use it up.
            if any(map(_is_lazy, parts_of(value))):
                raise ValueError
            shown = adapter.dump_python(value, mode="json", by_alias=True, round_trip=True, warnings="error")
            if isinstance(shown, list | dict):
                shown = _sets_sorted(shown, adapter.dump_python(value, by_alias=True, round_trip=True))
            if from_json(adapter, shown) == value:
                return shown
    raise ValueError(f"a {type(value).__name__} that does not survive the trip through JSON")


def parts_of(value: Any) -> Iterator[Any]:
    """The value and the objects in it, without plain texts and numbers. Raises RecursionError on a cycle."""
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


def _is_lazy(value: object) -> bool:
    return hasattr(type(value), "__next__")


def from_json(adapter: TypeAdapter[Any], shown: Any) -> Any:
    return adapter.validate_json(values.encode(shown))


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
