"""What checking an answer against a schema would cost, worked out before the validator starts."""

import json
import math
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from typing import Any, NamedTuple, cast

from . import patterns, values
from .errors import Refusal

Schema = dict[str, Any]

IN_PLACE = ("allOf", "anyOf", "oneOf", "not", "if", "then", "else")
IN_PLACE_BY_NAME = ("dependentSchemas", "dependencies")
ON_ITEMS = ("items", "additionalItems", "contains", "unevaluatedItems")
ON_MEMBERS = ("additionalProperties", "unevaluatedProperties", "propertyNames")
BY_NAME = ("properties", "patternProperties", "$defs", "definitions")


_MAX_STEPS = 500_000
_MAX_VISITS = 20_000
_LONG_TEXT = 4096
_SHORT_LIST = 15
_FLOAT = 10

_BOUNDS = ("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf")
_COMPARING = frozenset((*_BOUNDS, "enum", "const", "required"))
_NEEDS_A_VISIT = frozenset(
    (
        *ON_ITEMS,
        *ON_MEMBERS,
        "properties",
        "patternProperties",
        "prefixItems",
        "pattern",
        "format",
        "uniqueItems",
    )
)
_IN_PLACE_KEYS = frozenset((*IN_PLACE, *IN_PLACE_BY_NAME, "$ref"))
_BIG_INTEGER = re.compile(rb"[\[,:]-?[0-9]{16}")
_FAR_FROM_ONE = re.compile(rb"[0-9]e[+-]?[0-9]{2}")
_NOT_SMALL = re.compile(rb"[0-9](?:[.e]|[0-9]{18})")


def passes(node: Schema) -> int:
    """`unevaluated*` makes a validator go through the subschemas beside it once more."""
    return 2 if "unevaluatedProperties" in node or "unevaluatedItems" in node else 1


def in_place(node: Schema, targets: dict[str, Any]) -> Iterator[Schema]:
    """The subschemas that apply to the same value as the node itself."""
    yield from under(node, IN_PLACE)
    yield from under_names(node, IN_PLACE_BY_NAME)
    if isinstance(ref := node.get("$ref"), str) and (target := as_object(targets[ref])):
        yield target


def under(node: Schema, keys: tuple[str, ...]) -> Iterator[Schema]:
    for key in keys:
        if key in node:
            held = node[key]
            yield from filter(
                None, map(as_object, cast("list[Any]", held) if isinstance(held, list) else [held])
            )


def under_names(node: Schema, keys: tuple[str, ...]) -> Iterator[Schema]:
    for key in keys:
        if key in node:
            yield from filter(None, map(as_object, as_object(node[key]).values()))


def as_list(value: Any) -> list[Any]:
    return cast("list[Any]", value) if isinstance(value, list) else []


def as_object(value: Any) -> Schema:
    return cast("Schema", value) if isinstance(value, dict) else {}


class _Cost(NamedTuple):
    """The cost of applying a subschema to one value."""

    steps: int = 0
    looks: int = 0
    """How many of its parts may count a text's characters, or a container's items."""
    equalities: int = 0
    """With how many numbers it compares the value."""
    bounds: int = 0
    slowness: int = 0
    """The highest of its own numbers."""

    def plus(self, other: "_Cost", times: int = 1) -> "_Cost":
        return _Cost(
            self.steps + other.steps * times,
            self.looks + other.looks * times,
            self.equalities + other.equalities * times,
            self.bounds + other.bounds * times,
            max(self.slowness, other.slowness),
        )

    def of(self, value: Any) -> int:
        kind = cast("type[Any]", type(value))
        if kind is str:
            return self.steps + self.looks * (len(value) // _LONG_TEXT)
        steps = self.steps + (self.looks * (len(value) // 16) if kind is list or kind is dict else 0)
        if self.equalities or self.bounds:
            slowness = max(self.slowness, _slowness(value))
            steps += self.equalities * slowness + self.bounds * max(0, slowness - 2 * _FLOAT)
        return steps


def measure(root: Schema, targets: dict[str, Any], answer: Any, *, backtracking: bool) -> float:
    """Walk schema and answer as a validator might at worst. The validator itself cannot be interrupted."""
    steps: float = 0
    visits = 0
    ahead: list[tuple[Schema, Any, int]] = [(root, answer, 1)]
    plans: dict[int, tuple[_Cost, list[Schema], bool]] = {}

    def spend(cost: float) -> None:
        nonlocal steps
        steps += cost
        if steps > _MAX_STEPS or visits + len(ahead) > _MAX_VISITS:
            raise Refusal("TOO_LARGE", "Checking this answer would take too long. Send a smaller one.")

    def plan(node: Schema) -> tuple[_Cost, list[Schema], bool]:
        """Return its cost, the subschemas beside it that the cost omits, and whether it is complete."""
        if (known := plans.get(id(node))) is None:
            cost, rest = _cost(node), list[Schema]()
            for child in () if _IN_PLACE_KEYS.isdisjoint(node) else in_place(node, targets):
                its_cost, _, is_all = plan(child)
                if is_all:
                    cost = cost.plus(its_cost, passes(node))
                else:
                    rest.append(child)
            known = plans[id(node)] = cost, rest, not rest and _NEEDS_A_VISIT.isdisjoint(node)
        return known

    def match(pattern: str, texts: Iterable[str], times: int) -> None:
        for cost in patterns.costs(pattern, texts, backtracking=backtracking):
            spend(cost * times)

    def apply(child: Any, items: Collection[Any], times: int) -> None:
        nonlocal visits
        if not isinstance(child, dict) or not child:
            return
        cost, _, is_all = plan(cast("Schema", child))
        if is_all:
            visits += len(items) // 8
            spend(sum(map(cost.of, items)) * times)
        else:
            ahead.extend([(cast("Schema", child), item, times) for item in items])
            spend(0)

    while ahead:
        node, value, times = ahead.pop()
        visits += 1
        own, beside, _ = plan(node)
        cost = own.of(value)
        if beside:
            ahead += [(child, value, times * passes(node)) for child in beside]
        if isinstance(value, str):
            cost += len(value) // 16 if "pattern" in node or "format" in node else 0
            if isinstance(pattern := node.get("pattern"), str):
                match(pattern, [value], times)
        elif isinstance(value, list):
            items = cast("list[Any]", value)
            cost += _cost_of_unique(items) if node.get("uniqueItems") else 0
            for key in ("prefixItems", "items"):
                if isinstance(node.get(key), list):
                    for child, item in zip(node[key], items, strict=False):
                        apply(child, (item,), times)
            for key in ON_ITEMS:
                if key in node:
                    apply(node[key], items, times)
        elif members := as_object(value):
            named = as_object(node.get("properties"))
            for key in named.keys() & members.keys():
                if isinstance(child := named[key], dict):
                    its_cost, _, is_all = plan(cast("Schema", child))
                    if is_all:
                        cost += 3 + its_cost.of(members[key])
                    else:
                        ahead.append((cast("Schema", child), members[key], times))
            for pattern, child in as_object(node.get("patternProperties")).items():
                match(pattern, members, times)
                apply(child, members.values(), times)
            for key in ON_MEMBERS:
                if key in node:
                    apply(node[key], members if key == "propertyNames" else members.values(), times)
        spend(cost * times)
    return steps


def _cost(node: Schema) -> _Cost:
    if _COMPARING.isdisjoint(node):
        return _Cost(1, 1)
    listed = [*as_list(node.get("enum")), *([node["const"]] if "const" in node else ())]
    equal = [each for each in listed if not isinstance(each, str | bool | None)]
    bounds = [node[key] for key in _BOUNDS if key in node]
    return _Cost(
        1 + (len(listed) + len(as_list(node.get("required")))) // 16,
        1,
        len(equal) + (len(values.encode(equal)) // 32 if equal else 0) + 2 * ("multipleOf" in node),
        len(bounds),
        _slowness([*equal, *bounds]),
    )


def _slowness(value: Any) -> int:
    """The steps to compare its slowest number. The validator writes out in full any but a small integer."""
    if isinstance(value, float):
        return _FLOAT + abs(math.frexp(value)[1]) // 5
    if isinstance(value, int):
        return 0 if (bits := value.bit_length()) < 64 else _FLOAT + bits // 4 + bits**2 // 20_000
    if isinstance(value, list | dict) and _NOT_SMALL.search(values.encode(value)):
        return max(map(_slowness, as_list(value) or as_object(value).values()), default=0)
    return 0


def _cost_of_unique(items: list[Any]) -> int:
    """The validator compares in pairs the items of a short list, and those of a long one that hash alike."""
    text = values.encode(items)
    cost, alike = len(text) // 64, [len(items)]
    if len(items) > _SHORT_LIST:
        if _FAR_FROM_ONE.search(text):
            cost += sum(map(_slowness, items))
        if not _BIG_INTEGER.search(text):
            return cost
        # It hashes a number as a double.
        alike = Counter(map(values.canonical, json.loads(text, parse_int=float))).values()
    pairs = sum(count * (count - 1) // 2 for count in alike)
    return cost + (pairs and pairs * (1 + _slowness(items)) * (1 + len(text) // len(items) // 64) // 2)
