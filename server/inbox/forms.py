"""Builds a form's fields from a schema, and reads the submitted fields back into an answer.

Fields are named by position, such as `f.0.2`, and options by index, so no name or value from a schema has to
pass through a browser unchanged. `core` decides whether the answer is valid.

The submitted form is a page's whole state: its texts, its rows, and whether each offset from UTC still
follows the browser's time zone. The server keeps nothing between requests, and can draw the same page again
from that form alone. Add, Remove, an error, and a draft that `forms.js` restores all work in this way.
"""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, cast

import pydantic_core
from starlette.datastructures import FormData

from ...core import schemas, values
from ...core.arguments import MISSING
from ...core.display.actions import as_json
from ...core.fields import MAX_ROWS, Shape, hint_of
from ...core.text import visible

_MOMENT = re.compile(r"(.*?\d\d:\d\d)(:\d\d)?(\.\d+)?([Zz]|[+-]\d\d:\d\d)?")
_ZONE = re.compile(r"[+-]\d\d:\d\d")
_INPUTS = {"date": "date", "time": "time", "date-time": "datetime-local", "email": "email", "uri": "url"}
_ODD_ZONES = "-09:30 -03:30 -02:30 +03:30 +04:30 +05:30 +05:45 +06:30 +08:45 +09:30 +10:30 +12:45 +13:45"
_ZONES = {*(f"{hour:+03}:00" for hour in range(-12, 15)), *_ODD_ZONES.split()}


@dataclass(frozen=True, slots=True)
class InboxField:
    shape: Shape
    name: str
    label: str
    required: bool
    text: str = ""
    chosen: frozenset[str] = frozenset()
    parts: Mapping[str, "InboxField"] = field(default_factory=dict[str, "InboxField"])
    """An object's members by key, or an array's rows by number."""
    zone: str = "+00:00"
    """The UTC offset of a time."""
    follows: str = ""
    """Whether `forms.js` sets that offset from the browser's time zone. It is only passed back."""
    start: Any = MISSING
    """The default that it was filled in with."""
    is_untouched: bool = True

    @property
    def input(self) -> str | None:
        """The `type` of its `<input>`, or None for free text, which needs a textarea to keep line breaks."""
        schema = self.shape.schema
        if self.shape.control == "number":
            return "text"
        if self.shape.control not in ("line", "text"):
            return None
        is_one_line = self.shape.control == "line" and not {"format", "pattern"}.isdisjoint(schema)
        return _INPUTS.get(str(schema.get("format")), "text" if is_one_line else None)

    @property
    def has_zone(self) -> bool:
        return self.input in ("time", "datetime-local")

    @property
    def zones(self) -> list[str]:
        return sorted(_ZONES | {self.zone}, key=lambda zone: int(zone.replace(":", "")))

    @property
    def hint(self) -> str:
        is_picked = self.has_zone or self.input == "date"
        return hint_of(self.shape.schema, with_format=False) if is_picked else self.shape.hint

    @property
    def keyboard(self) -> str | None:
        """The `inputmode`. A phone's number pad has no minus sign, so it is used only if none is needed."""
        schema = self.shape.schema
        least = schema.get("minimum", schema.get("exclusiveMinimum", -1))
        if self.shape.control != "number" or not isinstance(least, int | float) or least < 0:
            return None
        return "numeric" if schema.get("type") == "integer" else "decimal"


@dataclass(frozen=True, slots=True)
class Reading:
    """Collects errors while a form is read, and remembers which field each value came from."""

    errors: dict[str, str] = field(default_factory=dict[str, str])
    """The message for each invalid field, by the field's name."""
    places: dict[str, str] = field(default_factory=dict[str, str])
    """The name of the field that each JSON Pointer into the answer came from."""


def text_in(form: FormData, name: str) -> str:
    """The text of the field `name`, with the CR LF that browsers send turned back into LF."""
    given = form.get(name)
    return given.replace("\r\n", "\n") if isinstance(given, str) else ""


def only_redraws(form: FormData) -> bool:
    """Whether the form was sent to be shown again, and not to be carried out."""
    return any(name in form for name in ("add", "remove", "redraw"))


def fields_of(shape: Shape, form: FormData | None) -> InboxField:
    """The fields for `shape`, filled in from a submitted `form`, or else with the schema's defaults."""
    return _field(shape, "f", shape.title or "Your answer", True, form, MISSING)


def _field(
    shape: Shape, name: str, label: str, required: bool, form: FormData | None, start: Any
) -> InboxField:
    start = shape.default if start is MISSING else start
    made = InboxField(shape, name, label, required, start=start)
    if shape.control == "object":
        starts = cast("dict[str, Any]", start) if isinstance(start, dict) else {}
        parts = {
            key: _field(
                each, f"{name}.{at}", each.title or key, key in shape.required, form, starts.get(key, MISSING)
            )
            for at, (key, each) in enumerate(shape.members.items())
        }
        return replace(made, parts=parts, is_untouched=all(each.is_untouched for each in parts.values()))
    if shape.control == "array" and shape.item is not None:
        first = replace(made, parts=dict(_rows(shape.item, made, None, start)))
        made = first if form is None else replace(made, parts=dict(_rows(shape.item, made, form, start)))
        return replace(made, is_untouched=list(typed_in(made)) == list(typed_in(first)))
    first = _filled_in(made, start)
    if form is None:
        return first
    if shape.options:
        chosen = frozenset(str(each) for each in form.getlist(name) if each)
        return replace(made, chosen=chosen, is_untouched=chosen == first.chosen)
    text, zone = text_in(form, name), text_in(form, f"{name}.zone")
    zone = zone if _ZONE.fullmatch(zone) else first.zone
    is_untouched = text == first.text and (not text or zone == first.zone)
    return replace(
        made, text=text, zone=zone, follows=text_in(form, f"{name}.follows"), is_untouched=is_untouched
    )


def _filled_in(made: InboxField, start: Any) -> InboxField:
    shape = made.shape
    if start is MISSING or start is None:
        return made
    if shape.options:
        many = shape.control == "many" and isinstance(start, list)
        wanted = set(map(values.digest, cast("list[Any]", start) if many else [start]))
        chosen = (str(at) for at, each in enumerate(shape.options) if values.digest(each.value) in wanted)
        return replace(made, chosen=frozenset(chosen))
    if made.has_zone and (moment := _MOMENT.fullmatch(str(start)[:50])):
        seconds = "" if moment[2] in (None, ":00") else moment[2]
        zone = moment[4] if _ZONE.fullmatch(moment[4] or "") else "+00:00"
        return replace(made, text=moment[1].upper() + seconds, zone=zone)
    is_text = (shape.control in ("text", "line") or shape.is_decimal) and isinstance(start, str)
    return replace(made, text=visible(str(start)) if is_text else as_json(start))


def typed_in(part: InboxField) -> Iterator[tuple[str, str]]:
    """The label and text of each field in `part` that is not empty."""
    picked = [each.label for at, each in enumerate(part.shape.options) if str(at) in part.chosen]
    if text := ", ".join(picked) or part.text:
        yield part.label, f"{text} UTC{part.zone}" if part.has_zone else text
    for each in part.parts.values():
        yield from typed_in(each)


def _rows(
    item: Shape, array: InboxField, form: FormData | None, start: Any
) -> Iterator[tuple[str, InboxField]]:
    name = array.name
    rows: dict[int, tuple[FormData | None, Any]]
    starts = dict(
        enumerate(cast("list[Any]", start) if isinstance(start, list) else [MISSING] * array.required)
    )
    if form is None:
        rows = {number: (None, value) for number, value in starts.items()}
    else:
        numbers = [int(each) for each in re.findall(r"[0-9]{1,9}", text_in(form, name))]
        kept = [number for number in numbers if form.get("remove") != f"{name}.{number}"]
        rows = {number: (form, starts.get(number, MISSING)) for number in kept}
        if form.get("add") == name:
            # The numbers of the default's rows are not used again, since they stand for its values.
            rows[max([*numbers, *starts], default=-1) + 1] = (None, MISSING)
    for place, (number, (typed, value)) in enumerate(list(rows.items())[:MAX_ROWS], 1):
        label = f"{item.title or array.label} {place}"
        yield str(number), _field(item, f"{name}.{number}", label, True, typed, value)


def read(part: InboxField, reading: Reading, pointer: str = "", group: str = "") -> Any:
    """The value of the field `part`, or MISSING if it is left out. Errors go into `reading`.

    A field that is left out gets its default, so a field whose default was erased is sent as empty.
    `group` is the label of the nearest optional group around it.
    """
    shape, is_blank = part.shape, _is_blank(part)
    was_emptied = not part.is_untouched and part.start is not MISSING
    is_left_alone = shape.control == "object" and part.is_untouched and part.start in (MISSING, None)
    if not part.required and (is_left_alone or (is_blank and not was_emptied)):
        return MISSING
    reading.places[pointer] = part.name
    if shape.nullable and (is_blank or (is_left_alone and pointer)):
        return None
    if part.is_untouched and part.text and part.start is not MISSING:
        return part.start
    if shape.control == "object":
        members: dict[str, Any] = {}
        if pointer and (shape.nullable or not part.required) and part.start in (MISSING, None):
            group = part.label
        for key, member in part.parts.items():
            inner = pointer + schemas.pointer([key])
            reading.places[inner] = member.name
            if (value := read(member, reading, inner, group)) is not MISSING:
                members[key] = value
        return members
    if shape.control == "array":
        rows = [row for row in part.parts.values() if not _is_blank(row)]
        # A row that shows only its defaults is still a row, and not a null.
        rows = [replace(row, shape=replace(row.shape, nullable=False)) for row in rows]
        return [read(row, reading, f"{pointer}/{at}") for at, row in enumerate(rows)]
    try:
        return _value(part)
    except ValueError as error:
        way_out = f" To leave out {group}, undo what you entered there." if group and is_blank else ""
        reading.errors[part.name] = f"{error}{way_out}"
        return None


def _value(part: InboxField) -> Any:
    picked = [each.value for at, each in enumerate(part.shape.options) if str(at) in part.chosen]
    text = part.text.strip()
    match part.shape.control:
        case "many":
            return picked
        case "one" if len(picked) == 1:
            return picked[0]
        case "one":
            raise ValueError("Choose one." + " With none, it would get its default." * (not part.required))
        case "line" | "text" if not text and not part.required and part.input is None:
            return ""
        case _ if not text:
            raise ValueError("Fill this in." + " Left empty, it would get its default." * (not part.required))
        case "number":
            return part.shape.number(text)
        case "json":
            return parse_json(text)
        case _ if part.has_zone and (moment := _MOMENT.fullmatch(text[:50])):
            return f"{moment[1]}{moment[2] or ':00'}{moment[3] or ''}{moment[4] or part.zone}"
        case "line":
            return text if part.input else part.text.strip("\n")
        case _:
            return text if part.input else part.text


def parse_json(text: str) -> Any:
    try:
        return pydantic_core.from_json(text, allow_inf_nan=False)
    except ValueError as error:
        raise ValueError(f"This is not valid JSON: {error}.") from None


def _is_blank(part: InboxField) -> bool:
    return not part.text.strip() and not any(part.chosen) and all(map(_is_blank, part.parts.values()))


def beside_fields(problems: Mapping[str, str], places: Mapping[str, str]) -> dict[str, str]:
    """Map `problems` from JSON Pointers to field names, using the nearest enclosing field in `places`."""
    errors: dict[str, str] = {}
    for pointer, problem in problems.items():
        place = pointer
        while place not in places:
            place = place.rpartition("/")[0]
        steps = pointer[len(place) :].removeprefix("/arguments" if not place else "").split("/")[1:]
        inner = " / ".join(
            f"item {int(step) + 1}"
            if re.fullmatch(r"[0-9]{1,9}", step)
            else step.replace("~1", "/").replace("~0", "~")
            for step in steps
        )
        said = f"It{problem[2:]}." if problem.startswith("it ") else problem
        errors.setdefault(places[place], f"{inner}: {problem.removesuffix('.')}." if inner else said)
    return errors
