"""Shows a continuation as an MCP Apps card, and reads what was entered on the card as an answer."""

import hashlib
import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

from ...core import Caller, Continuation, Refusal, schemas
from ...core.answers import answer_schema
from ...core.display.actions import as_json, losses_as_text, parts_of, with_diffs
from ...core.display.losses import LOSSES_TITLE, loss_lines, loss_words
from ...core.display.summaries import asked_from, outcome_sentence
from ...core.fields import Shape, asks_for_secret, shape_of
from ...core.identity.answering import permission
from ...core.identity.demands import in_words
from ...core.text import visible
from ...core.times import format_instant
from ...core.values import indented
from .fields import FormField, field_for

Path = tuple[str, ...]


@dataclass(frozen=True)
class CardControl:
    """One input on a card. A value that fits no simpler input is entered as JSON."""

    path: Path
    field: FormField
    required: bool
    nullable: bool = False

    def value_of(self, entered: Any) -> Any:
        if self.field.options or self.field.schema["type"] == "string":
            # A trailing newline in a one-line field comes from pressing Enter, and is not part of the value.
            return self.field.value_of(
                entered.rstrip("\n") if self.path and type(entered) is str else entered
            )
        # Numbers arrive as text, because JavaScript would round a long one.
        if self.field.schema["type"] in ("integer", "number"):
            return self.field.number(str(entered))
        try:
            return json.loads(entered)
        except (TypeError, ValueError, RecursionError):
            raise ValueError("This must be valid JSON.") from None


@dataclass(frozen=True)
class Card:
    view: Continuation
    entries: tuple[CardControl, ...]
    objects: tuple[Path, ...] = ()
    """The objects that the answer must have, even if nothing is entered in them."""

    @property
    def controls(self) -> list[dict[str, Any]]:
        return [{**entry.field.schema, "required": entry.required} for entry in self.entries]

    @property
    def digest(self) -> str:
        """Covers everything that the person decides on."""
        covered = [_question(self.view), self.controls, *losses_as_text(self.view.losses or ())]
        return hashlib.sha256(json.dumps(covered).encode()).hexdigest()


def card_for(view: Continuation, caller: Caller) -> Card | None:
    """Return None if this caller cannot answer on a card. As with forms, no secret goes through the host."""
    if view.snapshot is not None:
        return None  # The answer is also about files, which only the inbox and the command line show.
    if not permission(caller, view).may_say_yes:
        return None
    if view.kind == "approval":
        return Card(view, ())
    if asks_for_secret(view.schema):
        return None
    parts = list(_controls_and_objects(shape_of(answer_schema(view)), (), (), required=True))
    entries = tuple(part for part in parts if isinstance(part, CardControl))
    return Card(view, entries, tuple(part for part in parts if not isinstance(part, CardControl)))


def display_of(view: Continuation) -> dict[str, Any]:
    """Return what the card shows. Every text is safe to display as it is."""
    shown: dict[str, Any] = {"id": view.id, "kind": view.kind, "status": view.status, **_question(view)}
    if view.action is not None:
        names = ("label", "form", "text", "lines", "note")
        is_edited = view.approved and "arguments" in view.answer
        shown["parts"] = [
            {name: getattr(part, name) for name in names} | ({"folded": True} if part.is_secondary else {})
            for part in parts_of(view.action, None if is_edited else view.losses)
        ]
    if view.losses:
        shown["losses_title"] = LOSSES_TITLE
        shown["losses"] = [
            {"text": line, "is_final": loss_words(loss).is_final, "lines": diff}
            for line, (loss, diff) in zip(loss_lines(view.losses), with_diffs(view.losses), strict=True)
        ]
    if source := asked_from(view.scope, view.origin):
        shown["scope"] = visible(source, one_line=True)
    shown["asker"] = visible(view.requested_by.get("client") or view.requested_by["name"], one_line=True)
    shown["expires_at"] = format_instant(view.expires_at)
    shown["stands"] = _why_waiting(view) if view.status == "pending" else outcome_sentence(view)
    if view.status == "resumed":
        said = (view.answer.get("comment") or "") if view.kind == "approval" else view.answer
        shown["said"] = visible(said if isinstance(said, str) else indented(said))
    elif view.reason:
        shown["said"] = visible(view.reason)
    return shown


def answer_on(card: Card, content: Mapping[str, Any]) -> Any:
    """Build the answer. `content` has a `decision` and a `comment`, or a value for each control's number."""
    if card.view.kind == "approval":
        if content.get("decision") not in ("approve", "deny"):
            raise Refusal("INVALID_ANSWER", "Choose approve or deny.")
        comment = {"comment": said} if (said := str(content.get("comment") or "").strip()) else {}
        return {"approved": content["decision"] == "approve", **comment}
    top: dict[str, Any] = {}
    for path in card.objects:
        _put(top, path, {})
    for number, entry in enumerate(card.entries):
        entered, where = content.get(str(number)), schemas.pointer(entry.path)
        # If it were left out, a field that the person emptied would get its default back.
        if entered in (None, "") and entry.nullable and (entry.required or "default" in entry.field.schema):
            _put(top, entry.path, None)
            continue
        keeps_empty = entry.required or entry.field.schema.get("default")
        if entered is None or entered == "" or (entered == [] and not keeps_empty):
            if entry.required:
                raise Refusal("INVALID_ANSWER", "Something is missing.", fields={where: "Fill this in."})
            continue
        try:
            _put(top, entry.path, entry.value_of(entered))
        except ValueError as error:
            raise Refusal("INVALID_ANSWER", "Something cannot be read.", fields={where: str(error)}) from None
    return top["answer"]


def problems_on(card: Card, refusal: Refusal) -> dict[str, str]:
    """Return each problem under the number of its control, or under "" if it belongs to none."""
    found: dict[str, str] = {}
    places = [schemas.pointer(entry.path) for entry in card.entries]
    for where, what in refusal.fields.items():
        for number, place in enumerate(places):
            if f"{where}/".startswith(f"{place}/"):
                found[str(number)] = visible(what if where == place else f"{where}: {what}")
                break
        else:
            found[""] = visible(refusal.message)
    return found or {"": visible(refusal.message)}


def _put(top: dict[str, Any], path: Path, value: Any) -> None:
    *outer, last = ("answer", *path)
    for name in outer:
        top = top.setdefault(name, {})
    top[last] = value


def _controls_and_objects(
    shape: Shape, path: Path, titles: Path, *, required: bool
) -> Iterator[CardControl | Path]:
    own = shape.title or (path[-1] if path else "Answer")
    if shape.members and not shape.nullable:
        if required:
            yield path
        above = (*titles, own) if path else ()
        for name, inner in shape.members.items():
            yield from _controls_and_objects(
                inner, (*path, name), above, required=required and name in shape.required
            )
        return
    # A default inside an optional object would bring that object into every answer.
    prefill = len(path) == 1 or (required and bool(path))
    field = field_for(own, shape, rich=True, prefill=prefill) or _json_field(shape)
    title = visible(" / ".join((*titles, own)))
    yield CardControl(path, replace(field, schema={**field.schema, "title": title}), required, shape.nullable)


def _json_field(shape: Shape) -> FormField:
    wanted = json.dumps(shape.schema, ensure_ascii=False)
    return FormField({"type": "json", "description": visible(f"JSON that fits {wanted}")})


def _question(view: Continuation) -> dict[str, str]:
    question = {"message": visible(view.message)}
    if view.action is not None:
        question["action"] = visible(view.action["name"], one_line=True)
        question["arguments"] = as_json(view.action["arguments"])
    return question


def _why_waiting(view: Continuation) -> str:
    if view.demands and view.needs:
        return visible(f"It still needs {in_words(view.needs)}, in PauseMesh.", one_line=True)
    if view.approvals:
        return f"{len(view.approved_by or ())} of {view.approvals} approvals so far, in PauseMesh."
    if view.snapshot is not None:
        return "This is also about files, which a card cannot show. Answer it in PauseMesh."
    return "Waiting for an answer in PauseMesh."
