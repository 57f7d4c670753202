"""Callers' JSON Schemas: compiled so that they fetch nothing, and measured so that they never spin."""

import json
import math
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from functools import lru_cache
from itertools import islice
from typing import Any, NamedTuple, cast
from urllib.parse import unquote

from . import patterns, values
from .errors import Refusal
from .text import shorten

Schema = dict[str, Any]

FORMATS = {
    "date": "a date, such as 2027-01-31",
    "time": "a time with its offset, such as 09:00:00Z",
    "date-time": "a time with its offset, such as 2027-01-31T09:00:00Z",
    "duration": "a duration, such as PT1H30M",
    "email": "an email address, such as ann@example.com",
    "uri": "a whole address, such as https://example.com",
    "hostname": "a host's name, such as example.com",
    "ipv4": "an IPv4 address, such as 192.0.2.1",
    "ipv6": "an IPv6 address, such as 2001:db8::1",
    "uuid": "a UUID, such as 123e4567-e89b-12d3-a456-426614174000",
}

_MAX_PATTERNS = 64
_MAX_LOOKAROUNDS = 32
_MAX_NESTING = 100
_MAX_EXPANSION = 10_000
_MAX_PARTS = 4_000
_MAX_PATTERN_CHARACTERS = 16_000
_MAX_UNICODE_CLASSES = 256
_MAX_STEPS = 500_000
_MAX_VISITS = 20_000
_LONG_TEXT = 4096
_SHORT_LIST = 15
_FLOAT = 10
_MAX_EXPLAINED_BYTES = 16 * 1024 * 1024
_CACHED_BYTES = 16 * 1024
_TYPES = ("string", "number", "integer", "boolean", "object", "array", "null")

_IN_PLACE = ("allOf", "anyOf", "oneOf", "not", "if", "then", "else")
_IN_PLACE_BY_NAME = ("dependentSchemas", "dependencies")
_ON_ITEMS = ("items", "additionalItems", "contains", "unevaluatedItems")
_ON_MEMBERS = ("additionalProperties", "unevaluatedProperties", "propertyNames")
_BY_NAME = ("properties", "patternProperties", "$defs", "definitions")
_BOUNDS = ("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf")
_COMPARING = frozenset((*_BOUNDS, "enum", "const", "required"))
_NEEDS_A_VISIT = frozenset(
    (
        *_ON_ITEMS,
        *_ON_MEMBERS,
        "properties",
        "patternProperties",
        "prefixItems",
        "pattern",
        "format",
        "uniqueItems",
    )
)
_IN_PLACE_KEYS = frozenset((*_IN_PLACE, *_IN_PLACE_BY_NAME, "$ref"))
_BIG_INTEGER = re.compile(rb"[\[,:]-?[0-9]{16}")
_NOT_SMALL = re.compile(rb"[0-9](?:[.e]|[0-9]{18})")


@dataclass(frozen=True, slots=True)
class _Compiled:
    root: Schema
    validator: Any
    targets: dict[str, Any]
    """What each `$ref` points at."""
    backtracking: bool


def check_schema(schema: Schema) -> None:
    """A new schema also has a limit on its size, which one that is already stored is not held to."""
    text = values.encode(schema)
    if len(text) > _MAX_PATTERN_CHARACTERS or b'"pattern' in text:
        _, expressions = _survey(schema, _MAX_PARTS)
        if sum(map(len, expressions)) > _MAX_PATTERN_CHARACTERS:
            raise _refused(f"has over {_MAX_PATTERN_CHARACTERS:,} characters of patterns. Shorten them.")
        if sum(patterns.shape_of(each).tables for each in set(expressions)) > _MAX_UNICODE_CLASSES:
            raise _refused(
                "repeats Unicode classes too often in its patterns. Use `+` with `maxLength` for a count."
            )
    _compiled(schema)


def problems(schema: Schema, answer: Any) -> dict[str, str]:
    """What is wrong with the answer, by JSON Pointer. Empty if it fits."""
    compiled = _compiled(schema)
    steps = _measure(compiled, answer)
    if compiled.validator.is_valid(answer):
        return {}
    found: dict[str, str] = {}
    # The validator builds all errors before it gives one, each with a copy of the value and of the rule.
    affordable = steps * len(values.encode([schema, answer])) <= _MAX_EXPLAINED_BYTES
    errors: Any = compiled.validator.iter_errors(answer) if affordable else ()
    for error in islice(errors, 50):
        path = list(error.instance_path)
        if error.schema_path and error.schema_path[-1] == "required":
            path.append(getattr(error.kind, "property", ""))
        found.setdefault(pointer(path), _in_words(error))
    return found or {"": "it does not fit the schema"}


def _in_words(error: Any) -> str:
    """A person cannot read a regular expression, and a model has the schema."""
    if wanted := FORMATS.get(getattr(error.kind, "format", "")):
        return f"it must be {wanted}"
    if error.schema_path and error.schema_path[-1] == "pattern":
        return "it is not in the format that is asked for"
    return shorten(error.message, 300)


def pointer(path: Iterable[str | int]) -> str:
    """A path into a value, as a JSON Pointer."""
    return "".join("/" + str(part).replace("~", "~0").replace("/", "~1") for part in path)


def _compiled(schema: Schema) -> _Compiled:
    text = values.encode(schema)
    return _compile(text) if len(text) <= _CACHED_BYTES else _compile.__wrapped__(text)


@lru_cache(maxsize=128)
def _compile(text: bytes) -> _Compiled:
    import jsonschema_rs

    root: Schema = values.decoded(text.decode("utf-8"))
    targets, expressions = _survey(root)
    backtracking = _needs_backtracking(expressions)
    linear = jsonschema_rs.RegexOptions(size_limit=patterns.MAX_BYTES)
    options = patterns.backtracking_options() if backtracking else linear
    try:
        validator = jsonschema_rs.validator_for(
            root, offline=True, validate_formats=True, pattern_options=options
        )
    except (ValueError, jsonschema_rs.ReferencingError) as error:
        raise _refused(_why_unusable(error)) from None
    return _Compiled(root, validator, targets, backtracking)


def _needs_backtracking(expressions: list[str]) -> bool:
    shapes = {pattern: patterns.shape_of(pattern) for pattern in expressions}
    for pattern, shape in shapes.items():
        if shape.rescans:
            raise _refused(
                f"has the pattern {shorten(pattern, 80)!r}, which could take too long to match. Write it "
                "without a backreference, and repeat no lookaround that holds `*` or `+`."
            )
    lookarounds = sum(shape.lookarounds for shape in shapes.values())
    if lookarounds > _MAX_LOOKAROUNDS:
        raise _refused(f"has more than {_MAX_LOOKAROUNDS} lookarounds in its patterns. Simplify it.")
    return lookarounds > 0


def _why_unusable(error: Exception) -> str:
    path: list[str | int] = getattr(error, "instance_path", [])
    reason = str(getattr(error, "message", error))
    given = shorten(values.encode(getattr(error, "instance", None)).decode("utf-8"), 80)
    if path[-1:] == ["type"] and "anyOf" in getattr(error, "schema_path", ()):
        reason = f"{given} is not a JSON Schema type. Use one of {', '.join(_TYPES)}"
    elif reason.endswith('is not a "regex"'):
        reason = f"{given} is not a regular expression, or is too large a one. Correct it"
    where = f" at {shorten(pointer(path), 100)}" if path else ""
    return f"is not usable{where}: {shorten(reason, 300)}."


def _refused(why: str) -> Refusal:
    return Refusal("INVALID_REQUEST", f"`schema` {why}")


def _survey(root: Schema, most_parts: int | None = None) -> tuple[dict[str, Any], list[str]]:
    """Its references, resolved, and its patterns. An endless or explosive schema is refused."""
    targets: dict[str, Any] = {}
    nodes: dict[int, Schema] = {}
    ahead = [root]
    while ahead:
        node = ahead.pop()
        if id(node) in nodes:
            continue
        nodes[id(node)] = node
        if most_parts is not None and len(nodes) + len(ahead) > most_parts:
            raise _refused(f"has more than {most_parts:,} subschemas. Simplify it.")
        rebased = node is not root and any(isinstance(node.get(key), str) for key in ("$id", "id"))
        if rebased or "$dynamicRef" in node or "$recursiveRef" in node:
            raise _refused('uses a dynamic reference or an inner `$id`. Use {"$ref": "#/$defs/name"}.')
        if isinstance(ref := node.get("$ref"), str):
            targets[ref] = _resolve(root, ref)
        ahead += _in_place(node, targets)
        ahead += _under(node, (*_ON_ITEMS, *_ON_MEMBERS, "prefixItems", "contentSchema"))
        ahead += _under_names(node, _BY_NAME)
    expressions = [node["pattern"] for node in nodes.values() if isinstance(node.get("pattern"), str)]
    expressions += [name for node in nodes.values() for name in _object(node.get("patternProperties"))]
    if len(expressions) > _MAX_PATTERNS:
        raise _refused(f"has more than {_MAX_PATTERNS} patterns. Simplify it.")
    if len(targets) > _MAX_NESTING * 5:
        raise _refused(f"refers to more than {_MAX_NESTING * 5} places. Simplify it.")
    weights: dict[int, int] = {}

    def weight(node: Schema, depth: int) -> int:
        if id(node) not in weights:
            if depth > _MAX_NESTING:
                raise _refused("refers to itself without end, or through too many steps. Simplify it.")
            inner = sum(weight(child, depth + 1) for child in _in_place(node, targets))
            weights[id(node)] = 1 + inner * _passes(node)
            if weights[id(node)] > _MAX_EXPANSION:
                raise _refused(f"expands to over {_MAX_EXPANSION:,} checks of one value. Simplify it.")
        return weights[id(node)]

    for node in nodes.values():
        weight(node, 0)
    return targets, expressions


def _resolve(root: Schema, ref: str) -> Any:
    if ref != "#" and not ref.startswith("#/"):
        raise _refused('may refer only to its own parts, as in {"$ref": "#/$defs/name"}. Inline the rest.')
    target: Any = root
    try:
        for part in unquote(ref).split("/")[1:]:
            key = part.replace("~1", "/").replace("~0", "~")
            target = cast("Any", target[int(key)] if isinstance(target, list) else target[key])
    except (LookupError, ValueError, TypeError):
        raise _refused(f"refers to {shorten(ref, 80)!r}, which it does not hold. Add it.") from None
    return target


class _Cost(NamedTuple):
    """Of applying a subschema to one value."""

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


def _measure(compiled: _Compiled, answer: Any) -> float:
    """Walk schema and answer as a validator might at worst. The validator itself cannot be interrupted."""
    steps: float = 0
    visits = 0
    ahead: list[tuple[Schema, Any, int]] = [(compiled.root, answer, 1)]
    plans: dict[int, tuple[_Cost, list[Schema], bool]] = {}

    def spend(cost: float) -> None:
        nonlocal steps
        steps += cost
        if steps > _MAX_STEPS or visits + len(ahead) > _MAX_VISITS:
            raise Refusal("TOO_LARGE", "Checking this answer would take too long. Send a smaller one.")

    def plan(node: Schema) -> tuple[_Cost, list[Schema], bool]:
        """Its cost, the subschemas beside it which that leaves out, and whether that is all of it."""
        if (known := plans.get(id(node))) is None:
            cost, rest = _cost(node), list[Schema]()
            for child in () if _IN_PLACE_KEYS.isdisjoint(node) else _in_place(node, compiled.targets):
                its_cost, _, is_all = plan(child)
                if is_all:
                    cost = cost.plus(its_cost, _passes(node))
                else:
                    rest.append(child)
            known = plans[id(node)] = cost, rest, not rest and _NEEDS_A_VISIT.isdisjoint(node)
        return known

    def match(pattern: str, texts: Iterable[str], times: int) -> None:
        for cost in patterns.costs(pattern, texts, backtracking=compiled.backtracking):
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
            ahead += [(child, value, times * _passes(node)) for child in beside]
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
            for key in _ON_ITEMS:
                if key in node:
                    apply(node[key], items, times)
        elif members := _object(value):
            named = _object(node.get("properties"))
            for key in named.keys() & members.keys():
                if isinstance(child := named[key], dict):
                    its_cost, _, is_all = plan(cast("Schema", child))
                    if is_all:
                        cost += 3 + its_cost.of(members[key])
                    else:
                        ahead.append((cast("Schema", child), members[key], times))
            for pattern, child in _object(node.get("patternProperties")).items():
                match(pattern, members, times)
                apply(child, members.values(), times)
            for key in _ON_MEMBERS:
                if key in node:
                    apply(node[key], members if key == "propertyNames" else members.values(), times)
        spend(cost * times)
    return steps


def _cost(node: Schema) -> _Cost:
    if _COMPARING.isdisjoint(node):
        return _Cost(1, 1)
    listed = [*_list(node.get("enum")), *([node["const"]] if "const" in node else ())]
    equal = [each for each in listed if not isinstance(each, str | bool | None)]
    bounds = [node[key] for key in _BOUNDS if key in node]
    return _Cost(
        1 + (len(listed) + len(_list(node.get("required")))) // 16,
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
        return max(map(_slowness, _list(value) or _object(value).values()), default=0)
    return 0


def _cost_of_unique(items: list[Any]) -> int:
    """The validator compares in pairs the items of a short list, and those of a long one that hash alike."""
    text = values.encode(items)
    cost, alike = len(text) // 64, [len(items)]
    if len(items) > _SHORT_LIST:
        if not _BIG_INTEGER.search(text):
            return cost
        # It hashes a number as a double.
        alike = Counter(map(values.canonical, json.loads(text, parse_int=float))).values()
    pairs = sum(count * (count - 1) // 2 for count in alike)
    return cost + (pairs and pairs * (1 + _slowness(items)) * (1 + len(text) // len(items) // 64) // 2)


def _passes(node: Schema) -> int:
    """`unevaluated*` makes a validator go through the subschemas beside it once more."""
    return 2 if "unevaluatedProperties" in node or "unevaluatedItems" in node else 1


def _in_place(node: Schema, targets: dict[str, Any]) -> Iterator[Schema]:
    """The subschemas that apply to the same value as the node itself."""
    yield from _under(node, _IN_PLACE)
    yield from _under_names(node, _IN_PLACE_BY_NAME)
    if isinstance(ref := node.get("$ref"), str) and (target := _object(targets[ref])):
        yield target


def _under(node: Schema, keys: tuple[str, ...]) -> Iterator[Schema]:
    for key in keys:
        if key in node:
            held = node[key]
            yield from filter(
                None, map(_object, cast("list[Any]", held) if isinstance(held, list) else [held])
            )


def _under_names(node: Schema, keys: tuple[str, ...]) -> Iterator[Schema]:
    for key in keys:
        if key in node:
            yield from filter(None, map(_object, _object(node[key]).values()))


def _list(value: Any) -> list[Any]:
    return cast("list[Any]", value) if isinstance(value, list) else []


def _object(value: Any) -> Schema:
    return cast("Schema", value) if isinstance(value, dict) else {}
