"""A form's fields with what is typed in them, and the answer that they spell.

Fields are named by their place, such as `f.0.2`, and options by their number, so no name or value from a
schema has to survive a browser. Whether an answer fits is for `core` to say.
"""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, cast

import pydantic_core
from starlette.datastructures import FormData

from ....core import schemas, values
from ....core.arguments import MISSING
from ....core.fields import MAX_ROWS, Shape
from ....core.text import visible
from .pages import as_json

_NUMBER = re.compile(r"[+-]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]{1,2})?")


@dataclass(frozen=True, slots=True)
class Field:
    shape: Shape
    name: str
    label: str
    required: bool
    text: str = ""
    chosen: frozenset[str] = frozenset()
    parts: Mapping[str, "Field"] = field(default_factory=dict[str, "Field"])
    """An object's members by key, or an array's rows by number."""


@dataclass(frozen=True, slots=True)
class Reading:
    errors: dict[str, str] = field(default_factory=dict[str, str])
    """By field name."""
    places: dict[str, str] = field(default_factory=dict[str, str])
    """The name of the field that each JSON Pointer into the answer came from."""


def text_in(form: FormData, name: str) -> str:
    """Browsers send every line break as CR LF."""
    given = form.get(name)
    return given.replace("\r\n", "\n") if isinstance(given, str) else ""


def fields_of(shape: Shape, form: FormData | None) -> Field:
    """Filled in from a form that was sent, or else with the schema's defaults."""
    return _field(shape, "f", shape.title or "Your answer", True, form, MISSING)


def _field(shape: Shape, name: str, label: str, required: bool, form: FormData | None, start: Any) -> Field:
    start = shape.default if start is MISSING else start
    made = Field(shape, name, label, required)
    if shape.control == "object":
        starts = cast("dict[str, Any]", start) if isinstance(start, dict) else {}
        parts = {
            key: _field(
                each, f"{name}.{at}", each.title or key, key in shape.required, form, starts.get(key, MISSING)
            )
            for at, (key, each) in enumerate(shape.members.items())
        }
        return replace(made, parts=parts)
    if shape.control == "array" and shape.item is not None:
        return replace(made, parts=dict(_rows(shape.item, made, form, start)))
    if shape.options and form is not None:
        return replace(made, chosen=frozenset(map(str, form.getlist(name))))
    if form is not None:
        return replace(made, text=text_in(form, name))
    if start is MISSING or start is None:
        return made
    if shape.options:
        many = shape.control == "many" and isinstance(start, list)
        wanted = set(map(values.digest, cast("list[Any]", start) if many else [start]))
        chosen = (str(at) for at, each in enumerate(shape.options) if values.digest(each.value) in wanted)
        return replace(made, chosen=frozenset(chosen))
    is_text = shape.control in ("text", "line") and isinstance(start, str)
    return replace(made, text=visible(str(start)) if is_text else as_json(start))


def _rows(item: Shape, array: Field, form: FormData | None, start: Any) -> Iterator[tuple[str, Field]]:
    name = array.name
    rows: dict[int, tuple[FormData | None, Any]]
    if form is None:
        starts = cast("list[Any]", start) if isinstance(start, list) else [MISSING] * array.required
        rows = {number: (None, value) for number, value in enumerate(starts)}
    else:
        numbers = [int(each) for each in re.findall(r"[0-9]{1,9}", text_in(form, name))]
        rows = {number: (form, MISSING) for number in numbers if form.get("remove") != f"{name}.{number}"}
        if form.get("add") == name:
            rows[max(numbers, default=-1) + 1] = (None, MISSING)
    for place, (number, (typed, value)) in enumerate(list(rows.items())[:MAX_ROWS], 1):
        label = f"{item.title or array.label} {place}"
        yield str(number), _field(item, f"{name}.{number}", label, False, typed, value)


def read(part: Field, reading: Reading, pointer: str = "") -> Any:
    """The value of a field, or MISSING if it may be left out and is blank."""
    if not part.required and _is_blank(part):
        return MISSING
    reading.places[pointer] = part.name
    shape = part.shape
    if shape.nullable and _is_blank(part):
        return None
    if shape.control == "object":
        members: dict[str, Any] = {}
        for key, member in part.parts.items():
            inner = pointer + schemas.pointer([key])
            reading.places[inner] = member.name
            if (value := read(member, reading, inner)) is not MISSING:
                members[key] = value
        return members
    if shape.control == "array":
        rows = [row for row in part.parts.values() if not _is_blank(row)]
        return [read(row, reading, f"{pointer}/{at}") for at, row in enumerate(rows)]
    try:
        return _value(part)
    except ValueError as error:
        reading.errors[part.name] = str(error)
        return None


def _value(part: Field) -> Any:
    picked = [each.value for at, each in enumerate(part.shape.options) if str(at) in part.chosen]
    text = part.text.strip()
    match part.shape.control:
        case "many":
            return picked
        case "one" if len(picked) == 1:
            return picked[0]
        case "one":
            raise ValueError("Choose one.")
        case _ if not text:
            raise ValueError("Fill this in.")
        case "number" if len(text) > 100 or not _NUMBER.fullmatch(text):
            raise ValueError("Give a number, such as 3 or 2.5.")
        case "number":
            return int(text) if text.lstrip("+-").isdigit() else float(text)
        case "json":
            return parse_json(text)
        case _:
            return part.text


def parse_json(text: str) -> Any:
    try:
        return pydantic_core.from_json(text, allow_inf_nan=False)
    except ValueError as error:
        raise ValueError(f"This is not valid JSON: {error}.") from None


def _is_blank(part: Field) -> bool:
    return not part.text.strip() and not any(part.chosen) and all(map(_is_blank, part.parts.values()))


def beside_fields(problems: Mapping[str, str], places: Mapping[str, str]) -> dict[str, str]:
    """Put each of `core`'s problems beside its field, or the nearest one that holds it."""
    errors: dict[str, str] = {}
    for pointer, problem in problems.items():
        place = pointer
        while place not in places:
            place = place.rpartition("/")[0]
        errors.setdefault(
            places[place], problem if place == pointer else f"{pointer[len(place) :]}: {problem}"
        )
    return errors
