"""Where a JSON Schema holds other schemas, and what each applies to."""

from collections.abc import Iterator
from typing import Any, cast

Schema = dict[str, Any]

IN_PLACE = ("allOf", "anyOf", "oneOf", "not", "if", "then", "else")
IN_PLACE_BY_NAME = ("dependentSchemas", "dependencies")
ON_ITEMS = ("items", "additionalItems", "contains", "unevaluatedItems")
ON_MEMBERS = ("additionalProperties", "unevaluatedProperties", "propertyNames")
BY_NAME = ("properties", "patternProperties", "$defs", "definitions")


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
