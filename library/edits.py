"""What an approver's edit of a function's arguments must fit.

An annotation such as `dict` or `Any` takes anything, so that `true` could become `"false"`, which is true
as well. Wherever the annotations are silent, the value that was given decides the type.
"""

from collections.abc import Sequence
from itertools import chain, repeat
from typing import Any, cast

Schema = dict[str, Any]
Path = tuple[str, ...]
"""An argument's name, and then the names of members within it."""

_TYPES: dict[type, str] = {
    bool: "boolean",
    int: "integer",
    float: "number",
    str: "string",
    list: "array",
    dict: "object",
}
_UNIONS = ("anyOf", "oneOf")
_CONSTRAINING = frozenset({"type", "enum", "const", "allOf", "not"})
_DESCRIBING = ("title", "description")


def narrowed(schema: Schema, shown: Any, fixed: Sequence[Path]) -> Schema:
    """`schema`, with the types of `shown` wherever it has none. The values at `fixed` cannot change."""
    definitions: Schema = schema.get("$defs", {})

    def narrow(part: Schema, value: Any, fixed: Sequence[Path]) -> Schema:
        members = cast("dict[str, Any]", value) if isinstance(value, dict) else {}
        # What a template takes from a value by any other way than a member's name may depend on all of it.
        if any(not path or path[0] not in members for path in fixed):
            return {name: part[name] for name in _DESCRIBING if name in part} | {"const": value}
        if "$ref" in part:
            target = definitions[part["$ref"].rpartition("/")[2]]
            if (inner := narrow(target, value, fixed)) == target:
                return part
            return inner | {name: each for name, each in part.items() if name != "$ref"}
        for union in _UNIONS:
            if union in part:
                return part | {union: [narrow(each, value, fixed) for each in part[union]]}
        if _CONSTRAINING.isdisjoint(part):
            part = part | {"type": _TYPES.get(type(cast("object", value)), "null")}
        if part.get("type") == "object" and members:
            properties: Schema = dict(part.get("properties", {}))
            for name, member in members.items():
                its = _as_schema(properties.get(name, part.get("additionalProperties")))
                inner = narrow(its, member, [path[1:] for path in fixed if path[0] == name])
                if inner != its:
                    properties[name] = inner
            return part | {"properties": properties} if properties else part
        if part.get("type") == "array" and isinstance(value, list) and value:
            items = cast("list[Any]", value)
            own = chain(part.get("prefixItems", ()), repeat(part.get("items")))
            kinds = [narrow(_as_schema(its), item, ()) for its, item in zip(own, items, strict=False)]
            # Where the items differ, each place keeps its own type.
            is_alike = "prefixItems" not in part and all(kind == kinds[0] for kind in kinds)
            return part | ({"items": kinds[0]} if is_alike else {"prefixItems": kinds})
        return part

    return narrow(schema, shown, fixed)


def dropped_member(edit: Any, kept: Any) -> str | None:
    """The name of a member of the edit that its type passed over, such as a misspelt field of a model."""
    inner: Any = ()
    if isinstance(edit, dict) and isinstance(kept, dict):
        given, left = cast("Schema", edit), cast("Schema", kept)
        if missing := [name for name in given if name not in left]:
            return missing[0]
        inner = ((given[name], left[name]) for name in given)
    elif isinstance(edit, list) and isinstance(kept, list):
        inner = zip(cast("list[Any]", edit), cast("list[Any]", kept), strict=False)
    return next(filter(None, (dropped_member(*pair) for pair in inner)), None)


def _as_schema(given: Any) -> Schema:
    return cast("Schema", given) if isinstance(given, dict) else {}
