"""Callers' JSON Schemas: compiled within fixed limits, so that they fetch nothing and never spin."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import lru_cache
from itertools import islice
from typing import Any, cast
from urllib.parse import unquote

from . import patterns, schema_costs, values
from .errors import Refusal
from .schema_costs import (
    BY_NAME,
    ON_ITEMS,
    ON_MEMBERS,
    Schema,
    as_object,
    in_place,
    passes,
    under,
    under_names,
)
from .text import shorten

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
_MAX_UNICODE_CLASSES = 100
_MAX_EXPLAINED_BYTES = 16 * 1024 * 1024
_CACHED_BYTES = 16 * 1024
_TYPES = {
    "string": "text",
    "number": "a number",
    "integer": "a whole number",
    "boolean": "true or false",
    "object": "an object, in { and }",
    "array": "a list, in [ and ]",
    "null": "null",
}
_LIMITS = {
    "minimum": "it must be at least {}",
    "exclusiveMinimum": "it must be above {}",
    "maximum": "it must be at most {}",
    "exclusiveMaximum": "it must be below {}",
    "minLength": "it must have at least {} character{s}",
    "maxLength": "it must have at most {} character{s}",
    "minItems": "it must have at least {} item{s}",
    "maxItems": "it must have at most {} item{s}",
    "additionalItems": "it must have at most {} item{s}",
    "minProperties": "it must have at least {} field{s}",
    "maxProperties": "it must have at most {} field{s}",
    "minContains": "it must have at least {} item{s} of the kind that is asked for",
    "maxContains": "it must have at most {} item{s} of the kind that is limited",
}
_FAULTS = {
    "required": "it is required",
    "pattern": "it is not in the format that is asked for",
    "format": "it is not in the format that is asked for",
    "uniqueItems": "it must not have the same item twice",
    "contains": "it lacks an item of the kind that is asked for",
    "unevaluatedItems": "it has more items than are allowed",
    "propertyNames": "it has a field whose name is not allowed",
    "oneOf": "it fits several alternatives, and must fit only one",
}


@dataclass(frozen=True, slots=True)
class _Compiled:
    root: Schema
    validator: Any
    targets: dict[str, Any]
    """What each `$ref` points at."""
    backtracking: bool


def check_schema(schema: Schema) -> None:
    """Refuse an unusable schema. The limits on size apply only here, and not to one that is stored."""
    text = values.encode(schema)
    if len(text) > _MAX_PATTERN_CHARACTERS or b'"pattern' in text:
        _, expressions = _survey(schema, _MAX_PARTS)
        if sum(map(len, expressions)) > _MAX_PATTERN_CHARACTERS:
            raise _refused(f"has over {_MAX_PATTERN_CHARACTERS:,} characters of patterns. Shorten them.")
        if sum(map(patterns.tables_to_compile, set(expressions))) > _MAX_UNICODE_CLASSES:
            raise _refused(
                "repeats Unicode classes too often in its patterns. Use `+` with `maxLength` for a count."
            )
    _compiled(schema)


def problems(schema: Schema, answer: Any) -> dict[str, str]:
    """What is wrong with the answer, by JSON Pointer. Empty if it fits."""
    compiled = _compiled(schema)
    steps = schema_costs.measure(compiled.root, compiled.targets, answer, backtracking=compiled.backtracking)
    if compiled.validator.is_valid(answer):
        return {}
    found: dict[str, str] = {}
    # The validator builds all errors before it gives one, each with a copy of the value and of the rule.
    affordable = steps * len(values.encode([schema, answer])) <= _MAX_EXPLAINED_BYTES
    errors: Any = compiled.validator.iter_errors(answer) if affordable else ()
    for error in islice((cause for each in errors for cause in _causes(each)), 50):
        path = list(error.instance_path)
        if error.kind.name == "required":
            path.append(error.kind.property)
        found.setdefault(pointer(path), _in_words(error))
    return found or {"": "it does not fit the schema"}


def _alternatives(error: Any) -> list[list[Any]]:
    """The errors of each alternative, if the value fits none of an `anyOf` or a `oneOf`."""
    found: list[list[Any]] = getattr(error.kind, "context", [])
    return found if all(found) else []


def _wanted_types(error: Any) -> list[str]:
    """The types that the value could have had, if its type is what is wrong with it."""
    if error.kind.name == "type":
        return list(error.kind.types)
    wanted = [
        [name for each in errors if each.instance_path == error.instance_path for name in _wanted_types(each)]
        for errors in _alternatives(error)
    ]
    return [name for names in wanted for name in names] if all(wanted) else []


def _causes(error: Any) -> Iterator[Any]:
    """The errors of the one alternative that was evidently meant, or else the error itself."""
    meant = [
        errors
        for errors in _alternatives(error)
        if not any(each.instance_path == error.instance_path and _wanted_types(each) for each in errors)
    ]
    if len(meant) > 1:  # A member with a fixed value says which kind of object this is.
        meant = [errors for errors in meant if all(each.kind.name != "const" for each in errors)]
    if len(meant) == 1:
        yield from (cause for each in meant[0] for cause in _causes(each))
    else:
        yield error


def _in_words(error: Any) -> str:
    """Explain an error to a person, who cannot be expected to know JSON Schema or regular expressions."""
    kind = error.kind
    if types := _wanted_types(error):
        return "it must be " + " or ".join(dict.fromkeys(_TYPES[name] for name in types))
    if kind.name in _LIMITS and hasattr(kind, "limit"):
        limit = _quoted(kind.limit).removesuffix(".0")
        return _LIMITS[kind.name].format(limit, s="" if limit == "1" else "s")
    if hasattr(kind, "unexpected") and kind.name != "unevaluatedItems":
        return f"it cannot have {shorten(', '.join(map(_quoted, kind.unexpected[:20])), 300)}"
    match kind.name:
        case "format" if kind.format in FORMATS:
            return f"it must be {FORMATS[kind.format]}"
        case "const":
            return f"it can only be {_quoted(kind.expected_value)}"
        case "enum":
            return f"it must be one of {_quoted(kind.options, 300)}"
        case "multipleOf":
            return f"it must be a multiple of {_quoted(kind.multiple_of).removesuffix('.0')}"
        case "anyOf" | "oneOf" if _alternatives(error):
            return "it fits none of the alternatives that are allowed"
        case name:
            return _FAULTS.get(name, "it is not allowed here")


def _quoted(value: Any, longest: int = 200) -> str:
    return shorten(values.encode(value).decode("utf-8"), longest)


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
        ahead += in_place(node, targets)
        ahead += under(node, (*ON_ITEMS, *ON_MEMBERS, "prefixItems", "contentSchema"))
        ahead += under_names(node, BY_NAME)
    expressions = [node["pattern"] for node in nodes.values() if isinstance(node.get("pattern"), str)]
    expressions += [name for node in nodes.values() for name in as_object(node.get("patternProperties"))]
    if len(expressions) > _MAX_PATTERNS:
        raise _refused(f"has more than {_MAX_PATTERNS} patterns. Simplify it.")
    if len(targets) > _MAX_NESTING * 5:
        raise _refused(f"refers to more than {_MAX_NESTING * 5} places. Simplify it.")
    weights: dict[int, int] = {}

    def weight(node: Schema, depth: int) -> int:
        if id(node) not in weights:
            if depth > _MAX_NESTING:
                raise _refused("refers to itself without end, or through too many steps. Simplify it.")
            inner = sum(weight(child, depth + 1) for child in in_place(node, targets))
            weights[id(node)] = 1 + inner * passes(node)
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
