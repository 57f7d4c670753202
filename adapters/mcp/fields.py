"""One property of a JSON Schema as a field of an MCP form, where a form can show it."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, cast

from ...core.text import visible

Schema = dict[str, Any]

# A schema with one of these has a shape that no list of fields describes.
_STRUCTURE = frozenset(
    {
        "$ref",
        "$dynamicRef",
        "allOf",
        "anyOf",
        "oneOf",
        "if",
        "prefixItems",
        "patternProperties",
        "dependentSchemas",
    }
)
_FORMATS = ("date", "date-time", "email", "uri")
_BOUNDS = {
    "string": ("minLength", "maxLength"),
    "integer": ("minimum", "maximum"),
    "number": ("minimum", "maximum"),
    "boolean": (),
}
# A form cannot enforce these, so the person is told. The answer is checked against the whole schema.
_TOLD = {
    "pattern": "Must match",
    "exclusiveMinimum": "Above",
    "exclusiveMaximum": "Below",
    "multipleOf": "A multiple of",
}
_DEFAULTS = {
    "string": (str,),
    "integer": (int,),
    "number": (int, float),
    "boolean": (bool,),
    "array": (list,),
}


@dataclass(frozen=True)
class Field:
    schema: Schema
    """What the host is sent."""
    options: Mapping[str, Any] = field(default_factory=dict[str, Any])
    """For a selection: each option as it is sent, and the value that it stands for."""

    def value_of(self, sent: Any) -> Any:
        if isinstance(sent, list):
            return [self.value_of(item) for item in cast("list[Any]", sent)]
        return self.options.get(sent, sent) if isinstance(sent, str) else sent


def as_schema(value: object) -> Schema | None:
    return cast(Schema, value) if isinstance(value, dict) else None


def is_plain(schema: Schema) -> bool:
    return _STRUCTURE.isdisjoint(schema)


def field_for(name: str, source: object, *, rich: bool, prefill: bool) -> Field | None:
    """`rich` forms (2025-11-25 on) add multiple selection, titled options and defaults on any field."""
    schema = as_schema(source)
    if schema is None:
        return None
    schema = _without_null(schema)
    if schema.get("format") == "password" or schema.get("writeOnly"):
        return None  # MCP forbids asking for a secret in a form.
    bare = _selection(schema, rich) or _multiple_selection(schema, rich) or _primitive(schema)
    if bare is None:
        return None
    shown = {**bare.schema, "title": visible(str(schema.get("title") or name))}
    hints = [
        schema.get("description"),
        *(f"{text} {schema[key]}" for key, text in _TOLD.items() if key in schema),
    ]
    if description := "\n".join(str(hint) for hint in hints if hint):
        shown["description"] = visible(description)
    if prefill and (rich or shown["type"] == "boolean") and _can_prefill(bare, schema.get("default")):
        shown["default"] = schema["default"]
    return Field(shown, bare.options)


def _without_null(schema: Schema) -> Schema:
    """An optional value, as pydantic and zod write it, is a field that may stay empty."""
    match schema:
        case {"type": [kind, "null"] | ["null", kind] | [kind]}:
            return {**schema, "type": kind}
        case {"anyOf": [inner, {"type": "null"}] | [{"type": "null"}, inner]} if as_schema(inner):
            return {**inner, **{key: value for key, value in schema.items() if key != "anyOf"}}
        case _:
            return schema


def _options(schema: Schema) -> list[tuple[Any, str | None]]:
    """Each allowed value with its title; none unless the schema is a plain list of values."""
    if is_plain(schema):
        values: list[Any] = [schema["const"]] if "const" in schema else schema.get("enum", [])
        return [(value, None) for value in values]
    keyword, *others = _STRUCTURE.intersection(schema)
    if others or keyword not in ("oneOf", "anyOf"):
        return []
    branches = [as_schema(branch) or {} for branch in schema[keyword]]
    if not all("const" in branch for branch in branches):
        return []
    return [(branch["const"], branch.get("title")) for branch in branches]


def _selection(schema: Schema, rich: bool) -> Field | None:
    options = _options(schema)
    if not options or any(isinstance(value, dict | list) for value, _ in options):
        return None
    labels = [visible(value) if isinstance(value, str) else json.dumps(value) for value, _ in options]
    values = {label: value for label, (value, _) in zip(labels, options, strict=True)}
    if len(values) < len(options):
        return None  # Two options would look the same.
    if not any(title for _, title in options):
        return Field({"type": "string", "enum": labels}, values)
    titles = [visible(title) if title else label for label, (_, title) in zip(labels, options, strict=True)]
    if not rich:
        return Field({"type": "string", "enum": labels, "enumNames": titles}, values)
    titled = [{"const": label, "title": title} for label, title in zip(labels, titles, strict=True)]
    return Field({"type": "string", "oneOf": titled}, values)


def _multiple_selection(schema: Schema, rich: bool) -> Field | None:
    if not rich or schema.get("type") != "array" or not is_plain(schema):
        return None
    one = _selection(as_schema(schema.get("items")) or {}, rich)
    if one is None:
        return None
    items = {"anyOf": one.schema["oneOf"]} if "oneOf" in one.schema else one.schema
    return Field({"type": "array", "items": items, **_pick(schema, ("minItems", "maxItems"))}, one.options)


def _primitive(schema: Schema) -> Field | None:
    kind = schema.get("type")
    if not isinstance(kind, str) or kind not in _BOUNDS or not is_plain(schema) or _options(schema):
        return None
    shown = {"type": kind, **_pick(schema, _BOUNDS[kind])}
    if kind == "string" and schema.get("format") in _FORMATS:
        shown["format"] = schema["format"]
    return Field(shown)


def _can_prefill(bare: Field, default: Any) -> bool:
    if type(default) not in _DEFAULTS[bare.schema["type"]]:
        return False
    if not bare.options:
        return not isinstance(default, str) or visible(default) == default
    items = cast("list[Any]", default) if isinstance(default, list) else [default]
    return all(isinstance(item, str) and bare.options.get(item) == item for item in items)


def _pick(schema: Schema, keys: tuple[str, ...]) -> Schema:
    return {key: schema[key] for key in keys if key in schema}
