"""JSON in and out of data parts. They are protobuf values: each number is a double, and depth is limited."""

from collections.abc import Iterable, Iterator, Mapping
from itertools import islice
from typing import Any, cast

from ...core import Code, Refusal
from ...core.values import encode
from ..projection import Loss

_EXACT_BELOW = 2**53
# Protobuf stops at 100 nested messages. A JSON level takes up to three, and the task around it some more.
_DEEPEST = 16
MOST_VALUES = 4000
"""In one data part. The SDK converts them one by one, on the event loop."""
_FEW = 100


def to_data(fields: Mapping[str, Any]) -> tuple[dict[str, Any], list[Loss]]:
    """The content of a data part. A field that it would damage goes as JSON text, named in `json_text`."""
    data = dict(fields)
    losses: list[Loss] = []
    room = MOST_VALUES
    for name, value in fields.items():
        most = max(room, _FEW)
        inside = list(walk(value, most))
        numbers = [each for each, _ in inside if type(each) in (int, float)]
        if len(inside) > most:
            why = f"A data part takes no more than {MOST_VALUES:,} values."
        elif any(depth > _DEEPEST for _, depth in inside):
            why = f"A data part cannot hold more than {_DEEPEST} levels."
        elif any(abs(number) >= _EXACT_BELOW for number in numbers):
            why = "A data part drops digits from 2^53 on."
        else:
            room -= len(inside)
            if any(isinstance(number, int) for number in numbers):
                losses.append(Loss(name, "A data part has one type of number, so 3 may arrive as 3.0."))
            continue
        data[name] = encode(value).decode("utf-8")
        data.setdefault("json_text", []).append(name)
        losses.append(Loss(name, f"{why} It is sent as JSON text."))
    return data, losses


def from_data(value: Any, code: Code) -> Any:
    """What the sender meant. A whole number fits `integer` and `number` alike, so each becomes an integer."""
    if isinstance(value, dict):
        return {key: from_data(item, code) for key, item in cast("dict[str, Any]", value).items()}
    if isinstance(value, list):
        return [from_data(item, code) for item in cast("list[Any]", value)]
    if isinstance(value, float) and abs(value) >= _EXACT_BELOW:
        raise Refusal(
            code, "A number of 2^53 or more loses digits in a data part. Send that field as JSON text."
        )
    return int(value) if isinstance(value, float) and value.is_integer() else value


def walk(value: Any, most: int) -> Iterator[tuple[Any, int]]:
    """The values at any depth, each with the number of objects and arrays around it: `most`, and one more."""
    found: list[tuple[Any, int]] = [(value, 0)]
    for value, depth in found:
        yield value, depth
        if isinstance(value, dict | list):
            inner = cast("Iterable[Any]", value.values() if isinstance(value, dict) else value)
            found.extend((item, depth + 1) for item in islice(inner, most + 1 - len(found)))
