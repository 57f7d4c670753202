"""A continuation in brief: where it came from, how it was settled, and what notices may show of it."""

from collections.abc import Mapping
from dataclasses import replace

from ..fields import asks_for_secret
from ..masking import MASK, masked
from ..text import visible
from ..view import CALLERS_FIELDS, Continuation

_SHORT_ID = 8


def asked_from(scope: str | None, origin: Mapping[str, str] | None) -> str | None:
    """Its scope, and whatever else tells it apart from a question that reads the same."""
    origin = origin or {}
    parts = [scope]
    if (directory := origin.get("directory")) and directory != scope:
        parts.append(f"in {directory}" if scope else directory)
    # The start of an id may be a timestamp, which conversations of the same day share.
    parts += [
        f"{name} {origin[name][-_SHORT_ID:]}" for name in ("conversation", "environment") if name in origin
    ]
    return ", ".join(filter(None, parts)) or None


def what_stands(view: Continuation) -> str:
    """One line for a person, of a pause that is settled."""
    if view.status != "resumed":
        return "Cancelled." if view.status == "cancelled" else "Expired: nobody answered in time."
    people = (view.approved and view.approved_by) or ([view.answered_by] if view.answered_by else [])
    verb = {True: "Approved", False: "Denied", None: "Answered"}[view.approved]
    edited = ", with edited arguments" if view.approved and "arguments" in view.answer else ""
    return visible(f"{verb} by {', '.join(person['name'] for person in people)}{edited}.", one_line=True)


def reported(view: Continuation) -> Continuation:
    """With every credential that is recognised masked."""
    whole = {name: getattr(view, name) for name in CALLERS_FIELDS}
    changed = {name: value for name, value in masked(whole).items() if value != whole[name]}
    if view.answer is not None and asks_for_secret(view.schema):
        changed["answer"] = MASK
    # The call's name is a digest of what is masked, against which a weak password could be guessed.
    return replace(view, **changed, call=None) if changed else view
