"""`when`: a JSON Schema, bent so that a missing argument, or one of another type, never lets a call by."""

import json
import math
from collections.abc import Callable, Iterator
from difflib import get_close_matches
from itertools import chain, product
from typing import Any, cast

import jsonschema_rs

from .words import folded

_KEYWORDS_OF = {
    "number": ("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"),
    "string": ("pattern", "minLength", "maxLength"),
    "array": ("items", "contains", "minItems", "maxItems", "uniqueItems"),
    "object": ("properties", "required", "additionalProperties", "propertyNames", "minProperties"),
}
_ONE = ("items", "contains", "additionalProperties", "propertyNames", "then", "else")
_MANY = ("allOf", "anyOf", "oneOf")
_KNOWN = (
    *(keyword for keywords in _KEYWORDS_OF.values() for keyword in keywords),
    *_ONE,
    *_MANY,
    *("type", "const", "enum", "not", "if", "maxProperties", "title", "description", "$comment"),
)
_MOST_READINGS = 64
_TYPES = {bool: "boolean", int: "number", float: "number", str: "string", list: "array", dict: "object"}


def compiled(schema: dict[str, Any], *, wide: bool) -> Callable[[Any], bool]:
    """`wide` is for `ask` and `deny`, where what is in doubt matches. Raises ValueError."""
    try:
        json.dumps(schema, allow_nan=False)
    except (TypeError, ValueError):
        raise ValueError("it holds a date, or a number that JSON lacks. Put that in quotes") from None
    _check_keywords(schema)
    try:
        _validator(schema)
        # Bending the branches of a `oneOf` could work the wrong way, so the schema as written counts too.
        validator = _validator({"anyOf" if wide else "allOf": [schema, _bent(schema, wide)]})
    except jsonschema_rs.ValidationError as error:
        cause = "a pattern is wrong, or looks around" if '"regex"' in error.message else error.message
        raise ValueError(f"this is not a JSON Schema that can be used: {cause}") from None

    names = {folded(name): name for name in _names_in(schema)}

    def fits(arguments: Any) -> bool:
        try:
            verdicts = map(validator.is_valid, [arguments, *_other_readings(arguments, names)])
            return any(verdicts) if wide else all(verdicts)
        except (ValueError, RecursionError):
            return wide

    return fits


def _names_in(schema: Any) -> Iterator[str]:
    for keyword, value in cast("dict[str, Any]", schema).items() if isinstance(schema, dict) else ():
        inner: Any = (
            list(value.values()) if keyword == "properties" else value if keyword in _MANY else [value]
        )
        if keyword in ("properties", "required"):
            yield from value
        if keyword in ("properties", "not", "if", *_ONE, *_MANY):
            yield from chain.from_iterable(map(_names_in, inner))


def _other_readings(value: Any, names: dict[str, str]) -> list[Any]:
    """What a server might make of it that takes `Amount` for `amount`, as Go's decoder does.

    Raises ValueError if there are too many.
    """
    if isinstance(value, list):
        items = cast("list[Any]", value)
        places = {index: found for index, item in enumerate(items) if (found := _other_readings(item, names))}
        options: dict[Any, list[Any]] = {index: [items[index], *found] for index, found in places.items()}
        return [[each.get(index, item) for index, item in enumerate(items)] for each in _combined(options)]
    if not isinstance(value, dict):
        return []
    members, options = cast("dict[str, Any]", value), {}
    for name, member in members.items():
        meant, found = names.get(folded(name), name), _other_readings(member, names)
        if found or meant != name:
            options.setdefault(meant, [members[meant]] if meant in members else []).extend([member, *found])
    return [members | each for each in _combined(options)]


def _combined(options: dict[Any, list[Any]]) -> list[dict[Any, Any]]:
    if math.prod(map(len, options.values())) > _MOST_READINGS:
        raise ValueError
    return [dict(zip(options, each, strict=True)) for each in product(*options.values())] if options else []


def _validator(schema: Any) -> jsonschema_rs.Draft202012Validator:
    return jsonschema_rs.Draft202012Validator(schema, pattern_options=jsonschema_rs.RegexOptions())


def _check_keywords(schema: Any) -> None:
    """JSON Schema passes over a word that it does not know, and a misspelt limit would then be none."""
    if not isinstance(schema, dict):
        return
    for keyword, value in cast("dict[str, Any]", schema).items():
        if keyword not in _KNOWN:
            close = get_close_matches(keyword, _KNOWN, 1, 0.75)
            advice = f"Write `{close[0]}`" if close else "Name an argument as { properties = { NAME = {…} } }"
            raise ValueError(f"`{keyword}` is not a keyword that it takes. {advice}")
        if keyword == "properties" and isinstance(value, dict):
            if not all(isinstance(each, dict) for each in cast("dict[str, Any]", value).values()):
                raise ValueError("give each of `properties` a schema, as in { const = VALUE }")
            children = list(cast("dict[str, Any]", value).values())
        elif keyword in _MANY and isinstance(value, list):
            children = cast("list[Any]", value)
        else:
            children = [value] if keyword in (*_ONE, "not", "if") else []
        for child in children:
            _check_keywords(child)


def _bent(given: Any, wide: bool) -> Any:
    if not isinstance(given, dict):
        return given
    schema = dict(cast("dict[str, Any]", given))
    for keyword in schema.keys() & _ONE:
        schema[keyword] = _bent(schema[keyword], wide)
    for keyword in schema.keys() & _MANY:
        schema[keyword] = [_bent(each, wide) for each in schema[keyword]]
    if "not" in schema:
        schema["not"] = _bent(schema["not"], not wide)
    if named := schema.get("properties"):
        schema["properties"] = {name: _bent(each, wide) for name, each in named.items()}
        others = [name for name in schema.get("required", ()) if name not in named]
        schema["required"] = others if wide else [*others, *named]
    if not (types := _types(schema)):
        return schema
    return {"anyOf": [schema, {"not": {"type": types}}]} if wide else {"allOf": [schema, {"type": types}]}


def _types(schema: dict[str, Any]) -> Any:
    """The types that it speaks of."""
    if "type" in schema:
        return schema["type"]
    listed = [schema["const"]] if "const" in schema else schema.get("enum", ())
    types = {_TYPES[type(value)] for value in listed}
    return sorted(types | {name for name, keywords in _KEYWORDS_OF.items() if schema.keys() & keywords})
