"""Turns an action's arguments into editable fields, and the submitted fields back into arguments."""

from collections.abc import Iterator
from copy import deepcopy
from typing import Any, Literal, NamedTuple, cast
from urllib.parse import quote_plus

from starlette.datastructures import FormData

from ...core import schemas
from ...core.display.actions import as_json, has_crlf
from ...core.fields import Shape, decimal_at, shape_of
from ...core.model import Action
from ...core.numbers import read_number
from ...core.text import visible
from .forms import Reading, parse_json, text_in

Path = tuple[str | int, ...]

_MOST_FIELDS = 100
_MOST_MEMBERS = 12


class Argument(NamedTuple):
    name: str
    path: Path
    control: Literal["text", "line", "number", "switch", "json"]
    text: str
    crlf: bool = False
    decimal: Shape | None = None
    """For a number that is written as text, as a `Decimal` is."""

    def typed(self, form: FormData) -> str:
        """Its text in `form`. A line break at either end of one line cannot be seen, so it is dropped."""
        text = text_in(form, self.name)
        return text.strip("\n") if self.control in ("line", "number") else text

    @property
    def label(self) -> str:
        return " / ".join(str(each + 1 if isinstance(each, int) else each) for each in self.path)


def offered(action: Action, schema: dict[str, Any] | None, limit: int) -> tuple[list[Argument], str | None]:
    """The arguments as fields and as JSON. Each is left out if it would not fit in `limit` bytes."""
    text = as_json(action["arguments"])
    return fields_of(action, schema, limit), text if fits(text, limit) else None


def fields_of(action: Action, schema: dict[str, Any] | None, limit: int) -> list[Argument]:
    """A field for each editable argument, or none if they would not fit in a request of `limit` bytes.

    The fields are submitted with Approve and Deny too, so oversized ones would block those buttons.
    """
    properties: Any = (schema or {}).get("properties", {})
    fixed = {name for name, its in properties.items() if isinstance(its, dict) and "const" in its}
    given = {name: value for name, value in action["arguments"].items() if name not in fixed}
    if len(given) > _MOST_FIELDS:
        return []
    leaves = [leaf for name, value in given.items() for leaf in _leaves((name,), value)]
    if len(leaves) > _MOST_FIELDS:
        leaves = [((name,), value) for name, value in given.items()]
    shape = shape_of(schema or {})
    fields = [_field(f"a.{number}", *leaf, shape) for number, leaf in enumerate(leaves)]
    return fields if fits("".join(each.text for each in fields), limit) else []


def fits(text: str, limit: int) -> bool:
    return len(text.encode("utf-8")) <= limit // 2 >= len(quote_plus(text.replace("\n", "\r\n")))


def changed(fields: list[Argument], form: FormData) -> list[Argument]:
    return [each for each in fields if each.name in form and each.typed(form) != each.text]


def edited(action: Action, fields: list[Argument], form: FormData, reading: Reading) -> dict[str, Any]:
    """The arguments after the edits in `form`. An untouched field keeps its exact original value."""
    arguments = deepcopy(action["arguments"])
    reading.places.update({schemas.pointer(["arguments", *each.path]): each.name for each in fields})
    for each in changed(fields, form):
        holder: Any = arguments
        for key in each.path[:-1]:
            holder = holder[key]
        try:
            holder[each.path[-1]] = _value(each, each.typed(form))
        except ValueError as error:
            reading.errors[each.name] = str(error)
    return arguments


def unseen_breaks(fields: list[Argument], form: FormData) -> dict[str, str]:
    """An error for each one-line value that has gained a line break, until a page has shown it with that."""
    return {
        each.name: "This was one line, and now has a line break. Remove it, or approve again to keep it."
        for each in fields
        if each.control == "line" and "\n" in each.typed(form) and f"{each.name}.lines" not in form
    }


def _leaves(path: Path, value: Any) -> Iterator[tuple[Path, Any]]:
    members: dict[Any, Any] = cast("dict[str, Any]", value) if isinstance(value, dict) else {}
    items = cast("list[Any]", value) if isinstance(value, list) else []
    if len(items) <= _MOST_MEMBERS and all(isinstance(each, dict) for each in items):
        members = members or dict(enumerate(items))
    if len(path) > 2 or not 0 < len(members) <= _MOST_MEMBERS:
        yield path, value
    else:
        yield from (leaf for key, inner in members.items() for leaf in _leaves((*path, key), inner))


def _field(name: str, path: Path, value: Any, root: Shape) -> Argument:
    if decimal := decimal_at(root, path, value):
        return Argument(name, path, "number", value, decimal=decimal)
    if isinstance(value, str):
        text = value.replace("\r\n", "\n") if (crlf := has_crlf(value)) else value
        # A text field would lose or hide some characters, so a value with those is edited as JSON.
        if visible(text) == text:
            return Argument(name, path, "text" if "\n" in text else "line", text, crlf)
    control = "switch" if isinstance(value, bool) else "number" if isinstance(value, int | float) else "json"
    return Argument(name, path, control, as_json(value))


def _value(field: Argument, typed: str) -> Any:
    if field.decimal:
        return field.decimal.digits(typed)
    if field.control in ("text", "line"):
        return typed.replace("\n", "\r\n") if field.crlf else typed
    return read_number(typed) if field.control == "number" else parse_json(typed)
