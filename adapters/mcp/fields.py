"""Converts one part of an answer's schema to a field of an MCP form, if a form can show it."""

import json
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, cast

from ...core import values
from ...core.fields import Shape, asks_for_secret
from ...core.numbers import read_number
from ...core.text import visible

Schema = dict[str, Any]

# A flat list of fields cannot describe a schema that has one of these keywords.
_STRUCTURE = frozenset(
    {"$ref", "allOf", "anyOf", "oneOf", "if", "prefixItems", "patternProperties", "dependentSchemas"}
)
_FORMATS = ("date", "date-time", "email", "uri")
_BOUNDS = {
    "string": ("minLength", "maxLength"),
    "integer": ("minimum", "maximum"),
    "number": ("minimum", "maximum"),
    "boolean": (),
}
_DEFAULTS = {
    "string": (str,),
    "integer": (int,),
    "number": (int, float),
    "boolean": (bool,),
    "array": (list,),
}


@dataclass(frozen=True)
class FormField:
    schema: Schema
    """The field as it is sent to the host."""
    options: Mapping[str, Any] = field(default_factory=dict[str, Any])
    """For a selection: maps each option, as it is sent, to the value that it stands for."""
    decimal: Shape | None = None

    def value_of(self, sent: Any) -> Any:
        if isinstance(sent, list):
            return [self.value_of(item) for item in cast("list[Any]", sent)]
        # Some hosts send numbers as typed. An ambiguous one stays text, so the person is asked again.
        if self.schema["type"] in ("integer", "number") and isinstance(sent, str):
            with suppress(ValueError):
                return self.number(sent)
            # A decimal's schema would take any text, but not a list.
            return [sent] if self.decimal else sent
        if self.schema["type"] == "boolean":
            return values.decoded(sent)
        return self.options.get(sent, sent) if isinstance(sent, str) else sent

    def number(self, typed: str) -> Any:
        if "default" in self.schema and typed == json.dumps(self.schema["default"]):
            return self.schema["default"]
        if self.decimal:
            return self.decimal.number(typed)
        return read_number(typed, whole=self.schema["type"] == "integer")


def is_plain(schema: Mapping[str, Any]) -> bool:
    return _STRUCTURE.isdisjoint(schema)


def field_for(name: str, shape: Shape, *, rich: bool, prefill: bool) -> FormField | None:
    """`rich` forms (2025-11-25 on) add multiple selection, titled options and defaults on any field."""
    if asks_for_secret(shape.schema):
        return None
    bare = _multiple_selection(shape, rich) or _primitive(shape) or _selection(shape, rich)
    if bare is None:
        return None
    shown = {**bare.schema, "title": visible(shape.title or name)}
    if shape.hint:
        shown["description"] = visible(shape.hint)
    if prefill and (rich or shown["type"] == "boolean") and _can_prefill(bare, shape.schema.get("default")):
        shown["default"] = shape.default
    return FormField(shown, bare.options, shape if shape.is_decimal else None)


def _selection(shape: Shape, rich: bool) -> FormField | None:
    options = shape.options
    if not options or any(isinstance(each.value, dict | list) for each in options):
        return None
    labels = [visible(value) if isinstance(value, str) else json.dumps(value) for value, *_ in options]
    meanings = {label: each.value for label, each in zip(labels, options, strict=True)}
    if len(meanings) < len(options):
        return None  # Two options would look the same.
    if not any(each.title or each.description for each in options):
        return FormField({"type": "string", "enum": labels}, meanings)
    titles = [visible(each.label) for each in options]
    if not rich:
        return FormField({"type": "string", "enum": labels, "enumNames": titles}, meanings)
    titled = [{"const": label, "title": title} for label, title in zip(labels, titles, strict=True)]
    return FormField({"type": "string", "oneOf": titled}, meanings)


def _multiple_selection(shape: Shape, rich: bool) -> FormField | None:
    if not rich or shape.item is None or (one := _selection(shape.item, rich)) is None:
        return None
    items = {"anyOf": one.schema["oneOf"]} if "oneOf" in one.schema else one.schema
    return FormField({"type": "array", "items": items, **_pick(shape, ("minItems", "maxItems"))}, one.options)


def _primitive(shape: Shape) -> FormField | None:
    kind = shape.schema.get("type")
    is_listed = "enum" in shape.schema or "const" in shape.schema
    if not isinstance(kind, str) or kind not in _BOUNDS or not is_plain(shape.schema):
        return None
    if is_listed and shape.options:
        return None
    shown = {"type": kind, **_pick(shape, _BOUNDS[kind])}
    if kind == "string" and shape.schema.get("format") in _FORMATS:
        shown["format"] = shape.schema["format"]
    return FormField(shown)


def _can_prefill(bare: FormField, default: Any) -> bool:
    if type(default) not in _DEFAULTS[bare.schema["type"]]:
        return False
    if not bare.options:
        return not isinstance(default, str) or visible(default) == default
    items = cast("list[Any]", default) if isinstance(default, list) else [default]
    return all(isinstance(item, str) and bare.options.get(item) == item for item in items)


def _pick(shape: Shape, keys: tuple[str, ...]) -> Schema:
    return {key: shape.schema[key] for key in keys if key in shape.schema}
