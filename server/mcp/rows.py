"""A page of `list` in short rows, since a model pays for every word. `wait` reads one record in full."""

from typing import Any

from ...core import Caller, Continuation, Page
from ...core.text import shorten
from ...core.values import encode

_LONGEST = 200
_ALWAYS = ("id", "status", "work", "approved")
_IF_SHORT = ("message", "action", "note", "answer", "comments", "reason")
_NEXT = (
    "Before you act on a row, call wait with its id and seconds 0, for the whole record and its `next`. "
    "A row with a `scope` was asked from elsewhere. Leave it, unless the user says otherwise."
)


def short_page(page: Page, caller: Caller) -> dict[str, Any]:
    body = Page([], page.cursor, page.left_out).to_json()
    rows = [_row(view, caller) for view in page.items]
    return body | {"items": rows, "next": _NEXT} if rows else body


def _row(view: Continuation, caller: Caller) -> dict[str, Any]:
    """Text is cut short. Any other long value is left out whole, since part of an action would mislead."""
    row: dict[str, Any] = {name: value for name in _ALWAYS if (value := getattr(view, name)) is not None}
    truncated = [name for name in view.truncated or () if name in _IF_SHORT]
    for name in _IF_SHORT:
        if (value := getattr(view, name)) is None or (
            name == "answer" and value == {"approved": view.approved}
        ):
            continue
        is_text = isinstance(value, str)
        if len(value if is_text else encode(value)) <= _LONGEST:
            row[name] = value
            continue
        if is_text:
            row[name] = shorten(value, _LONGEST)
        truncated.append(name)
    if view.thread != view.id:
        row["thread"] = view.thread
    if view.scope not in (None, caller.directory):
        row["scope"] = view.scope
    row["created_at"] = f"{view.created_at:%Y-%m-%dT%H:%MZ}"
    return row | {"truncated": list(dict.fromkeys(truncated))} if truncated else row
