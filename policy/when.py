"""A rule's `when`: a JSON Schema that the call's arguments are matched against.

In plain JSON Schema, `minimum = 500` accepts a missing amount and the string "600" alike. So the schema is
rewritten: an argument that is missing or has another type matches `ask` and `deny`, and never `allow`.
"""

import json
import math
from collections.abc import Callable, Iterator
from difflib import get_close_matches
from itertools import chain, product
from typing import Any, cast

import jsonschema_rs

from .words import normalize_name

_KEYWORDS_OF = {
    "number": ("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"),
    "string": ("pattern", "minLength", "maxLength"),
    "array": ("items", "contains", "minItems", "maxItems", "uniqueItems"),
    "object": ("properties", "required", "additionalProperties", "propertyNames", "minProperties"),
}
_TAKES_SCHEMA = ("items", "contains", "additionalProperties", "propertyNames", "then", "else")
_TAKES_SCHEMAS = ("allOf", "anyOf", "oneOf")
_KNOWN = (
    *(keyword for keywords in _KEYWORDS_OF.values() for keyword in keywords),
    *_TAKES_SCHEMA,
    *_TAKES_SCHEMAS,
    *("type", "const", "enum", "not", "if", "maxProperties", "title", "description", "$comment"),
)
_MAX_READINGS = 64
_TYPES = {bool: "boolean", int: "number", float: "number", str: "string", list: "array", dict: "object"}


def compile_when(schema: dict[str, Any], *, loose: bool) -> Callable[[Any], bool]:
    """Return a test of a call's arguments, or raise `ValueError`. With `loose`, an uncertain case matches."""
    try:
        json.dumps(schema, allow_nan=False)
    except (TypeError, ValueError):
        raise ValueError("it holds a date, or a number that JSON lacks. Put that in quotes") from None
    _check_keywords(schema)
    try:
        _validator(schema)
        # Rewriting the branches of a `oneOf` could reverse its result, so the original schema counts too.
        validator = _validator(
            {"anyOf" if loose else "allOf": [schema, _with_fail_safe_types(schema, loose)]}
        )
    except jsonschema_rs.ValidationError as error:
        cause = "a pattern is invalid, or has a lookaround" if '"regex"' in error.message else error.message
        raise ValueError(f"this is not a JSON Schema that can be used: {cause}") from None

    names = {
        normalize_name(name): name
        for keyword, value in _keywords(schema)
        if keyword in ("properties", "required")
        for name in value
    }

    def fits(arguments: Any) -> bool:
        try:
            verdicts = map(validator.is_valid, [arguments, *_other_readings(arguments, names)])
            return any(verdicts) if loose else all(verdicts)
        except (ValueError, RecursionError):
            return loose

    return fits


def _keywords(schema: Any) -> Iterator[tuple[str, Any]]:
    """Every keyword with its value, in the schema and in all of its subschemas."""
    for keyword, value in cast("dict[str, Any]", schema).items() if isinstance(schema, dict) else ():
        yield keyword, value
        if keyword == "properties" and isinstance(value, dict):
            children = list(cast("dict[str, Any]", value).values())
        elif keyword in _TAKES_SCHEMAS and isinstance(value, list):
            children = cast("list[Any]", value)
        else:
            children = [value] if keyword in (*_TAKES_SCHEMA, "not", "if") else []
        yield from chain.from_iterable(map(_keywords, children))


def _other_readings(value: Any, names: dict[str, str]) -> list[Any]:
    """The other ways to read `value`, for a server that takes `Amount` for `amount`, as Go's decoder does.

    Raises `ValueError` if there are too many.
    """
    if isinstance(value, list):
        items = cast("list[Any]", value)
        places = {index: found for index, item in enumerate(items) if (found := _other_readings(item, names))}
        options: dict[Any, list[Any]] = {index: [items[index], *found] for index, found in places.items()}
        return [
            [each.get(index, item) for index, item in enumerate(items)] for each in _combinations(options)
        ]
    if not isinstance(value, dict):
        return []
    members, options = cast("dict[str, Any]", value), {}
    for name, member in members.items():
        meant, found = names.get(normalize_name(name), name), _other_readings(member, names)
        if found or meant != name:
            options.setdefault(meant, [members[meant]] if meant in members else []).extend([member, *found])
    return [members | each for each in _combinations(options)]


def _combinations(options: dict[Any, list[Any]]) -> list[dict[Any, Any]]:
    if math.prod(map(len, options.values())) > _MAX_READINGS:
        raise ValueError
    return [dict(zip(options, each, strict=True)) for each in product(*options.values())] if options else []


def _validator(schema: Any) -> jsonschema_rs.Draft202012Validator:
    return jsonschema_rs.Draft202012Validator(schema, pattern_options=jsonschema_rs.RegexOptions())


def _check_keywords(schema: dict[str, Any]) -> None:
    """JSON Schema ignores a keyword that it does not know, so a misspelt limit would be no limit at all."""
    for keyword, value in _keywords(schema):
        if keyword not in _KNOWN:
            close = get_close_matches(keyword, _KNOWN, 1, 0.75)
            advice = f"Write `{close[0]}`" if close else "Name an argument as { properties = { NAME = {…} } }"
            raise ValueError(f"`{keyword}` is not a supported keyword. {advice}")
        properties = (
            cast("dict[str, Any]", value) if keyword == "properties" and isinstance(value, dict) else {}
        )
        if not all(isinstance(each, dict) for each in properties.values()):
            raise ValueError("give each of `properties` a schema, as in { const = VALUE }")


def _with_fail_safe_types(given: Any, loose: bool) -> Any:
    if not isinstance(given, dict):
        return given
    schema = dict(cast("dict[str, Any]", given))
    for keyword in schema.keys() & _TAKES_SCHEMA:
        schema[keyword] = _with_fail_safe_types(schema[keyword], loose)
    for keyword in schema.keys() & _TAKES_SCHEMAS:
        schema[keyword] = [_with_fail_safe_types(each, loose) for each in schema[keyword]]
    if "not" in schema:
        schema["not"] = _with_fail_safe_types(schema["not"], not loose)
    if named := schema.get("properties"):
        schema["properties"] = {name: _with_fail_safe_types(each, loose) for name, each in named.items()}
        others = [name for name in schema.get("required", ()) if name not in named]
        schema["required"] = others if loose else [*others, *named]
    if not (types := _expected_types(schema)):
        return schema
    return {"anyOf": [schema, {"not": {"type": types}}]} if loose else {"allOf": [schema, {"type": types}]}


def _expected_types(schema: dict[str, Any]) -> Any:
    """The JSON types that the schema's keywords apply to."""
    if "type" in schema:
        return schema["type"]
    listed = [schema["const"]] if "const" in schema else schema.get("enum", ())
    types = {_TYPES[type(value)] for value in listed}
    return sorted(types | {name for name, keywords in _KEYWORDS_OF.items() if schema.keys() & keywords})
