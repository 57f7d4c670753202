"""Which control draws each part of a JSON Schema. What none can draw becomes a text field for JSON."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from itertools import count
from typing import Any, Literal, cast

from ....core.arguments import MISSING
from ....core.text import visible
from .pages import as_json

Control = Literal["text", "line", "number", "one", "many", "object", "array", "json"]

MAX_ROWS = 100
_MAX_PARTS = 200
_MAX_DEPTH = 6
_MAX_OPTIONS = 500
_UNDRAWN = ("allOf", "anyOf", "oneOf", "$ref", "prefixItems", "patternProperties")
_LIMITS = {
    "minimum": "At least {}.",
    "exclusiveMinimum": "Above {}.",
    "maximum": "At most {}.",
    "exclusiveMaximum": "Below {}.",
    "minLength": "At least {} characters.",
    "maxLength": "At most {} characters.",
    "minItems": "At least {}.",
    "maxItems": "At most {}.",
}
_FORMATS = {
    "date": "A date, such as 2027-01-31.",
    "time": "A time with its offset, such as 09:00:00Z.",
    "date-time": "A time with its offset, such as 2027-01-31T09:00:00Z.",
    "email": "An email address.",
    "uri": "A whole address, such as https://example.com.",
}


@dataclass(frozen=True, slots=True)
class Shape:
    control: Control
    title: str = ""
    hint: str = ""
    default: Any = MISSING
    nullable: bool = False
    options: tuple[tuple[str, Any], ...] = ()
    """Each one's label and value."""
    members: Mapping[str, "Shape"] = field(default_factory=dict[str, "Shape"])
    required: frozenset[str] = frozenset()
    item: "Shape | None" = None


def shape_of(schema: Mapping[str, Any]) -> Shape:
    shape = _shape(schema, schema, 0, count())
    return replace(shape, control="text") if shape.control == "line" and "format" not in schema else shape


def _shape(given: Any, root: Mapping[str, Any], depth: int, parts: Iterator[int]) -> Shape:
    node, nullable = _plain(given, root)
    limits = [text.format(node[key]) for key, text in _LIMITS.items() if type(node.get(key)) in (int, float)]
    hints = [str(node.get("description", "")), _FORMATS.get(str(node.get("format")), ""), *limits]
    default = node.get("default", node.get("const", MISSING))
    shape = Shape("json", str(node.get("title", "")), " ".join(filter(None, hints)), default, nullable)
    if options := _options(node):
        return replace(shape, control="one", options=options)
    if depth >= _MAX_DEPTH or next(parts) >= _MAX_PARTS or any(key in node for key in _UNDRAWN):
        return shape
    properties = _object(node.get("properties"))
    match node.get("type", "object" if properties else None):
        case "string":
            # A text field would lose or hide some characters of the default, and JSON can spell them.
            if isinstance(default, str) and visible(default) != default:
                return shape
            is_long = node.get("maxLength", 0) > 200 or (isinstance(default, str) and "\n" in default)
            return replace(shape, control="text" if is_long else "line")
        case "number" | "integer":
            return replace(shape, control="number")
        case "object" if 0 < len(properties) <= _MAX_PARTS:
            listed = node.get("required")
            required = frozenset(cast("list[str]", listed) if isinstance(listed, list) else ())
            if not required <= properties.keys():
                return shape
            members = {key: _shape(each, root, depth + 1, parts) for key, each in properties.items()}
            return replace(shape, control="object", members=members, required=required)
        case "array" if _object(node.get("items")) and len(_list(default)) <= MAX_ROWS:
            item = _shape(node["items"], root, depth + 1, parts)
            if item.control == "one" and node.get("uniqueItems"):
                return replace(shape, control="many", options=item.options)
            return shape if item.control == "json" else replace(shape, control="array", item=item)
        case _:
            return shape


def _plain(given: Any, root: Mapping[str, Any]) -> tuple[dict[str, Any], bool]:
    """The schema with references followed and "or null" taken off, and whether it had that."""
    node, nullable = dict(_object(given)), False
    for _ in range(_MAX_DEPTH):
        if target := _target(node.get("$ref"), root):
            del node["$ref"]
            node = target | node
        for key in ("anyOf", "oneOf", "allOf"):
            branches = _list(node.get(key))
            others = [each for each in branches if _object(each).get("type") != "null"]
            if len(others) == 1 and "properties" not in node:
                nullable |= len(branches) > 1
                del node[key]
                node = _object(others[0]) | node
    types = _list(node.get("type"))
    if len(named := [each for each in types if each != "null"]) == 1:
        node["type"], nullable = named[0], nullable or len(types) > 1
    return node, nullable


def _target(ref: Any, root: Mapping[str, Any]) -> dict[str, Any]:
    if not isinstance(ref, str) or not ref.startswith("#/"):
        return {}
    found: Any = root
    for part in ref.split("/")[1:]:
        found = _object(found).get(part.replace("~1", "/").replace("~0", "~"))
    return _object(found)


def _options(node: dict[str, Any]) -> tuple[tuple[str, Any], ...]:
    branches = [_object(each) for each in _list(node.get("oneOf") or node.get("anyOf"))]
    if "const" in node:
        options = [(_label(node["const"]), node["const"])]
    elif "enum" in node:
        options = [(_label(value), value) for value in _list(node["enum"])]
    elif branches and all("const" in each for each in branches):
        options = [(_titled(each), each["const"]) for each in branches]
    else:
        options = [("Yes", True), ("No", False)] if node.get("type") == "boolean" else []
    return tuple(options) if len(options) <= _MAX_OPTIONS else ()


def _titled(branch: dict[str, Any]) -> str:
    """The value is shown beside its title, so that a title cannot pass one answer off as another."""
    label = _label(branch["const"])
    return label if branch.get("title", label) == label else f"{branch['title']} ({label})"


def _label(value: Any) -> str:
    return value if isinstance(value, str) and value.strip() else as_json(value, None)


def _object(value: Any) -> dict[str, Any]:
    return cast("dict[str, Any]", value) if isinstance(value, dict) else {}


def _list(value: Any) -> list[Any]:
    return cast("list[Any]", value) if isinstance(value, list) else []
