"""A JSON Schema as the fields that a person fills in. What no control can draw is typed as JSON."""

import json
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import count
from typing import Any, Literal, NamedTuple, cast

from .answers import Question, answer_schema
from .arguments import MISSING
from .numbers import read_digits, read_number
from .schemas import FORMATS, problems
from .text import visible

Control = Literal["text", "line", "number", "one", "many", "object", "array", "json"]

MAX_ROWS = 100
NONE_OF_THESE = "None of these."
"""The reason on record when a person declines a choice without a comment."""
_MAX_PARTS = 200
_MAX_DEPTH = 6
_MAX_OPTIONS = 500
_UNDRAWN = ("allOf", "anyOf", "oneOf", "$ref", "prefixItems", "patternProperties")
_BOUNDS = ("minimum", "exclusiveMinimum", "maximum", "exclusiveMaximum")
# Some releases of Pydantic give a `Decimal`'s text a pattern that starts like this.
_DECIMAL_PATTERN = "^(?!^[-+.]*$)"
_DIGITS = re.compile(r"-?[0-9]+(\.[0-9]+)?([eE][+-]?[0-9]+)?")
_LIMITS = {
    "minimum": "At least {}.",
    "exclusiveMinimum": "Above {}.",
    "maximum": "At most {}.",
    "exclusiveMaximum": "Below {}.",
    "minLength": "At least {} characters.",
    "maxLength": "At most {} characters.",
    "minItems": "At least {}.",
    "maxItems": "At most {}.",
    "multipleOf": "A multiple of {}.",
}


class Option(NamedTuple):
    value: Any
    title: str = ""
    description: str = ""

    @property
    def text(self) -> str:
        """The value, as a person would type it."""
        value = self.value
        return value if isinstance(value, str) and value.strip() else json.dumps(value, ensure_ascii=False)

    @property
    def label(self) -> str:
        """The value is shown beside its title, so that a title cannot pass one answer off as another."""
        named = self.text if self.title in ("", self.text) else f"{self.title} ({self.text})"
        return f"{named}: {self.description}" if self.description else named


class _YesOrNo(Option):
    @property
    def label(self) -> str:
        return "Yes" if self.value else "No"


@dataclass(frozen=True, slots=True)
class Shape:
    control: Control
    schema: Mapping[str, Any]
    """Its own part of the schema, with references followed and "or null" taken off."""
    title: str = ""
    hint: str = ""
    default: Any = MISSING
    nullable: bool = False
    options: tuple[Option, ...] = ()
    members: Mapping[str, "Shape"] = field(default_factory=dict[str, "Shape"])
    required: frozenset[str] = frozenset()
    item: "Shape | None" = None
    is_decimal: bool = False
    """Whether it is a number that may also be sent as text, as a `Decimal` is."""

    def number(self, typed: str) -> int | float | str:
        """What was typed into a number's field. Raises ValueError, in words for the person."""
        try:
            return read_number(typed, whole=self.schema.get("type") == "integer")
        except ValueError:
            if not self.is_decimal:
                raise
        return self.digits(typed)

    def digits(self, typed: str) -> str:
        """A decimal as text. Its bounds are checked here, because the schema applies none to a text."""
        text = read_digits(typed)
        bounds = {key: self.schema[key] for key in _BOUNDS if type(self.schema.get(key)) in (int, float)}
        for problem in problems(bounds, float(text)).values():
            raise ValueError(f"{problem.capitalize()}.")
        return text


def shape_of(schema: Mapping[str, Any]) -> Shape:
    shape = _shape(schema, schema, 0, count())
    return replace(shape, control="text") if shape.control == "line" and "format" not in schema else shape


def decimal_at(root: Shape, path: Sequence[str | int], value: Any) -> Shape | None:
    """The shape of the `value` at `path`, if that is a decimal written as text. An edit must keep it one."""
    shape: Shape | None = root
    for key in path:
        shape = shape and (shape.item if isinstance(key, int) else shape.members.get(key))
    return (
        shape if shape and shape.is_decimal and isinstance(value, str) and _DIGITS.fullmatch(value) else None
    )


def _shape(given: Any, root: Mapping[str, Any], depth: int, parts: Iterator[int]) -> Shape:
    node, nullable = _plain(given, root)
    if decimal := _as_decimal(node):
        nullable |= {"type": "null"} in node["anyOf"]
        node = decimal
    default = node.get("default", node.get("const", MISSING))
    shape = Shape(
        "json", node, str(node.get("title", "")), hint_of(node), default, nullable, is_decimal=bool(decimal)
    )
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
            return replace(shape, control="object", members=_titled(members, properties), required=required)
        case "array" if _object(node.get("items")) and len(_list(default)) <= MAX_ROWS:
            item = _shape(node["items"], root, depth + 1, parts)
            if item.control == "one" and node.get("uniqueItems"):
                return replace(shape, control="many", options=item.options, item=item)
            return shape if item.control == "json" else replace(shape, control="array", item=item)
        case _:
            return shape


def _as_decimal(node: dict[str, Any]) -> dict[str, Any]:
    """The schema as a number's, if it has the form that Pydantic gives to a `Decimal`."""
    match [each for each in _list(node.get("anyOf")) if each != {"type": "null"}]:
        case [{"type": "number"} as number, {"type": "string", **rest}] if (  # pyright: ignore[reportUnknownVariableType]
            not rest or str(_object(rest).get("pattern")).startswith(_DECIMAL_PATTERN)
        ):
            return _object(number) | {key: value for key, value in node.items() if key != "anyOf"}
        case _:
            return {}


def _titled(members: dict[str, Shape], properties: dict[str, Any]) -> dict[str, Shape]:
    """Title a member by its key if its title only names its type, or does not tell it from another."""
    uses = Counter(each.title for each in members.values())

    def title(key: str, own: str) -> str:
        names_its_type = own.isidentifier() and "title" not in _object(properties[key])
        if not own or not (names_its_type or uses[own] > 1):
            return own
        words = re.sub(r"(?<=[a-z])(?=[A-Z])|_", " ", key).split()
        return " ".join(word[0].upper() + word[1:] for word in words)

    return {key: replace(each, title=title(key, each.title)) for key, each in members.items()}


def hint_of(node: Mapping[str, Any], *, with_format: bool = True) -> str:
    """The hint to show beside a field. A control that only takes the right format needs none."""
    limits = dict(node)
    for bound, exclusive in (("minimum", "exclusiveMinimum"), ("maximum", "exclusiveMaximum")):
        if node.get(exclusive) is True:  # Draft 4 has a flag beside the bound.
            limits[exclusive] = limits.pop(bound, None)
    wanted = FORMATS.get(str(node.get("format")), "") if with_format else ""
    form = wanted and f"{wanted[0].upper()}{wanted[1:]}."
    if with_format and not form and (examples := _list(node.get("examples"))):
        form = f"Such as {Option(examples[0]).text}."
    elif with_format and not form and "pattern" in node:
        form = "It has to follow a set format."
    told = [
        text.format(limits[key]) for key, text in _LIMITS.items() if type(limits.get(key)) in (int, float)
    ]
    return " ".join(filter(None, [str(node.get("description", "")), form, *told]))


def is_a_choice(question: Question) -> bool:
    """Whether it takes only what it lists, so that the person needs a way to say "none of these"."""
    return question.kind == "input" and shape_of(answer_schema(question)).control in ("one", "many")


def asks_for_secret(schema: object) -> bool:
    """Whether a schema asks for a secret, which must not be entered in a host's form or in a chat."""
    node = _object(schema)
    secret = node.get("format") == "password" or node.get("writeOnly") is True
    inner: list[Any] = [each for each in _list(schema) or node.values() if isinstance(each, (dict, list))]
    return secret or any(asks_for_secret(each) for each in inner if each)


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


def _options(node: dict[str, Any]) -> tuple[Option, ...]:
    branches = [_object(each) for each in _list(node.get("oneOf") or node.get("anyOf"))]
    if "const" in node:
        options = [Option(node["const"])]
    elif "enum" in node:
        options = [Option(value) for value in _list(node["enum"])[: _MAX_OPTIONS + 1]]
    elif branches and all("const" in each for each in branches):
        options = [
            Option(b["const"], str(b.get("title", "")), str(b.get("description", ""))) for b in branches
        ]
    else:
        options = [_YesOrNo(True), _YesOrNo(False)] if node.get("type") == "boolean" else []
    return tuple(options) if len(options) <= _MAX_OPTIONS else ()


def _object(value: Any) -> dict[str, Any]:
    return cast("dict[str, Any]", value) if isinstance(value, dict) else {}


def _list(value: Any) -> list[Any]:
    return cast("list[Any]", value) if isinstance(value, list) else []
