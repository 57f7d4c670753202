"""A continuation as an MCP form that fits the host's screen, and a form's reply as an answer."""

import hashlib
import json
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal

from ...core import Action, Caller, Continuation
from ...core.answers import answer_schema
from ...core.display.actions import losses_as_text
from ...core.display.losses import LOSSES_TITLE
from ...core.fields import Shape, is_a_choice, shape_of
from ...core.identity.answering import permission
from ...core.text import visible
from .fields import FormField, Schema, field_for, is_plain
from .hosts import ANY_SCREEN, Screen, Size

_ONE_LINE = 100
_encode = json.JSONEncoder(ensure_ascii=False).encode

_REVISION_WITH_FORMS = "2025-06-18"
REVISION_WITH_RICH_FORMS = "2025-11-25"

_APPROVAL = {
    # No default, and deny first: a host that preselects, or a stray Enter, must never approve.
    "decision": FormField({"type": "string", "title": "Decision", "enum": ["deny", "approve"]}),
    "comment": FormField({"type": "string", "title": "Comment"}),
}
_INSTEAD = "instead"
_NONE_OF_THESE = FormField({"type": "string", "title": "None of these? Say what instead"})
_ANY_HOST = Caller(role="host", via="mcp-form")
_NOT_NOW = "(not now)"
_POSTPONED = object()


@dataclass(frozen=True)
class Form:
    message: str
    fields: Mapping[str, FormField]
    required: tuple[str, ...]
    gives: Literal["approval", "value", "object"]

    @property
    def schema(self) -> Schema:
        properties = {name: field.schema for name, field in self.fields.items()}
        return {"type": "object", "properties": properties, "required": list(self.required)}

    @property
    def digest(self) -> str:
        """Covers everything that the person sees."""
        return hashlib.sha256(json.dumps([self.message, self.schema], sort_keys=True).encode()).hexdigest()


@dataclass(frozen=True)
class Answer:
    """Wraps the value, because `null` is a valid answer."""

    value: Any
    instead: str | None = None
    """What the person wrote in place of a choice. The question is then cancelled, with that as the reason."""


def form_for(
    view: Continuation, revision: str, *, problem: str | None = None, screen: Screen = ANY_SCREEN
) -> Form | None:
    """Return None if this revision's forms cannot ask `view`. `problem` says why it is being asked again."""
    # A form has no room for a workspace's files, and they may change while it is open.
    if revision < _REVISION_WITH_FORMS or view.snapshot or not permission(_ANY_HOST, view).may_say_yes:
        return None
    if (message := message_for(view, screen.room, problem)) is None:
        return None
    if view.kind == "approval":
        form = Form(message, _APPROVAL, ("decision",), "approval")
    else:
        form = _input_form(message, shape_of(answer_schema(view)), revision >= REVISION_WITH_RICH_FORMS)
    form = _with_neutral_first_option(form) if form and screen.host.preselects else form
    if form and screen.offers_none_of_these and is_a_choice(view):
        return replace(form, fields={**form.fields, _INSTEAD: _NONE_OF_THESE}, required=())
    return form


def notice_form(text: str) -> Form:
    """Return a form with no fields, which only shows the person a message."""
    return Form(text, {}, (), "object")


def answer_from(form: Form, action: str, content: Mapping[str, Any] | None) -> Answer | None:
    """Return None for a declined, cancelled or empty form, since hosts send those without asking anyone."""
    given = {
        name: form.fields[name].value_of(value)
        for name, value in (content or {}).items()
        if name in form.fields and value is not None and str(value).strip()
    }
    if action == "accept" and form.gives == "value" and (instead := given.pop(_INSTEAD, None)):
        chosen = given.get("answer")
        return Answer(None if chosen is _POSTPONED or chosen == [] else chosen, str(instead))
    if action != "accept" or all(value == [] for value in given.values()) or _POSTPONED in given.values():
        return None
    if form.gives == "object":
        return Answer(given)
    if form.gives == "value":
        return Answer(given["answer"])
    if given.get("decision") not in ("approve", "deny"):
        return None
    comment = given.get("comment") or given.get("remark")
    return Answer({"approved": given["decision"] == "approve", **({"comment": comment} if comment else {})})


def _input_form(message: str, shape: Shape, rich: bool) -> Form | None:
    if shape.control != "object":
        # Never prefilled: a host that submits defaults unseen would be answering for the person.
        field = field_for("Answer", shape, rich=rich, prefill=False)
        return field and Form(message, {"answer": field}, ("answer",), "value")
    fields: dict[str, FormField] = {}
    for name, member in shape.members.items():
        if (field := field_for(name, member, rich=rich, prefill=True)) is None:
            return None
        fields[name] = field
    required = tuple(shape.schema.get("required", ()))
    return Form(message, fields, required, "object") if is_plain(shape.schema) else None


def _with_neutral_first_option(form: Form) -> Form:
    """Keep Enter alone from deciding, in a host that preselects a choice's first option.

    Such a host also sorts fields by name, so the comment is called "remark" to come after "decision".
    """
    if form.gives == "object":
        return form
    name, field = next(iter(form.fields.items()))
    schema = dict(field.schema)
    neutral = {"enum": _NOT_NOW, "enumNames": _NOT_NOW, "oneOf": {"const": _NOT_NOW, "title": _NOT_NOW}}
    if _NOT_NOW in field.options or not (lists := neutral.keys() & schema.keys()):
        return form
    schema |= {key: [neutral[key], *schema[key]] for key in lists}
    first = {name: FormField(schema, {**field.options, _NOT_NOW: _POSTPONED})}
    return replace(
        form, fields=first | ({"remark": _APPROVAL["comment"]} if form.gives == "approval" else {})
    )


def message_for(view: Continuation, room: Size | None, problem: str | None = None) -> str | None:
    """Return the form's message, or None if `room` cannot show everything that the person decides on."""
    question = visible(view.message)
    notice = [f"That answer was not accepted. {visible(problem)}"] if problem else []
    losses = [f"{LOSSES_TITLE}:", *losses_as_text(view.losses)] if view.losses else []
    if room is None:
        action = [] if view.action is None else _action_parts(view.action)
        separator = " " if sum(map(len, action)) <= _ONE_LINE else "\n  "
        return "\n\n".join(filter(None, [separator.join(action), "\n  ".join(losses), *notice, question]))
    # The action and the losses must fit in full. If there is no action, the question must.
    covered = _words(question) if view.action is None else [_action_parts(view.action)]
    # The title shares its row with the first loss, because some hosts have very few rows.
    lines = _wrapped([*covered, losses[:2], *([line] for line in losses[2:])], room)
    if len(lines) + (view.action is not None) > room.rows:
        return None
    if view.action is not None:
        return "\n".join(
            [*lines, *_truncated([*notice, question], room._replace(rows=room.rows - len(lines)))]
        )
    # A person who is asked again has read all of it, so it may be cut to make room for the problem.
    return "\n".join(_truncated([*notice, question, *losses], room) if problem else lines)


def _action_parts(action: Action) -> list[str]:
    """Written as JSON, so that no text inside the action can pose as another part of it."""
    name = action["name"] if re.fullmatch(r"[\w./:-]+", action["name"]) else _json(action["name"])
    members = [f"{_json(key)}: {_json(value)}," for key, value in action["arguments"].items()]
    if members:
        members[0] = "{" + members[0]
        members[-1] = members[-1][:-1] + "}"
    return [f"Action: {visible(name)}", *members]


def _json(value: object) -> str:
    return visible(_encode(value))


def _words(text: str) -> list[list[str]]:
    return [line.split() for line in text.splitlines() if line.strip()]


def _truncated(texts: list[str], room: Size) -> list[str]:
    from rich.cells import set_cell_size

    lines = _wrapped(_words("\n".join(texts)), room)
    if len(lines) > room.rows:
        lines[room.rows - 1 :] = [set_cell_size(lines[room.rows - 1], room.columns - 2).rstrip() + " …"]
    return lines


def _wrapped(paragraphs: list[list[str]], room: Size) -> list[str]:
    """Wrap the text so that the host does not have to. Stops as soon as there are more lines than fit."""
    from rich.cells import cell_len, chop_cells

    columns, lines = max(room.columns, 2), list[str]()
    for parts in paragraphs:
        for index, part in enumerate(parts):
            if len(lines) > room.rows:
                return lines
            if index and cell_len(joined := f"{lines[-1]} {part}") <= columns:
                lines[-1] = joined
                continue
            rest = part
            while rest and len(lines) <= room.rows:
                line = chop_cells(rest[: columns * 8], columns)[0]
                # A space at the end of a line cannot be seen, and in a command it matters.
                lines.append(line.rstrip(" ") or line)
                rest = rest[len(lines[-1]) :]
    return lines
