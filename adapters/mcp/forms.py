"""A continuation as an MCP form, and a form's reply as an answer."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

from ...core import Continuation
from ...core.text import visible
from .fields import Field, Schema, as_schema, field_for, is_plain

REVISION_WITH_FORMS = "2025-06-18"
REVISION_WITH_RICH_FORMS = "2025-11-25"

_APPROVAL = {
    # No default, and deny first: a host that preselects, or a stray Enter, must never approve.
    "decision": Field({"type": "string", "title": "Decision", "enum": ["deny", "approve"]}),
    "comment": Field({"type": "string", "title": "Comment"}),
}


@dataclass(frozen=True)
class Form:
    message: str
    fields: Mapping[str, Field]
    required: tuple[str, ...]
    gives: Literal["approval", "value", "object"]

    @property
    def schema(self) -> Schema:
        properties = {name: field.schema for name, field in self.fields.items()}
        return {"type": "object", "properties": properties, "required": list(self.required)}

    @property
    def digest(self) -> str:
        """Names everything that the person sees."""
        return hashlib.sha256(json.dumps([self.message, self.schema], sort_keys=True).encode()).hexdigest()


@dataclass(frozen=True)
class Answer:
    """Wraps the value, because `null` is an answer too."""

    value: Any


def form_for(view: Continuation, revision: str, *, problem: str | None = None) -> Form | None:
    """The form that asks `view`, if that revision's forms can. `problem` is why it is asked again."""
    # A host speaks for one unnamed person, so its form is none of several approvals.
    if revision < REVISION_WITH_FORMS or view.approvals:
        return None
    message = visible(view.message)
    if problem:
        message = f"That answer was not accepted. {visible(problem)}\n\n{message}"
    if view.kind == "approval":
        return Form(message + _action_in_full(view), _APPROVAL, ("decision",), "approval")
    if view.kind != "input":
        return None
    rich = revision >= REVISION_WITH_RICH_FORMS
    schema = _answer_schema(view)
    if schema.get("type", "object") == "object" and "properties" in schema:
        return _object_form(message, schema, rich)
    # Never prefilled: a host that submits defaults unseen would be answering for the person.
    field = field_for("Answer", schema, rich=rich, prefill=False)
    return field and Form(message, {"answer": field}, ("answer",), "value")


def answer_from(form: Form, action: str, content: Mapping[str, Any] | None) -> Answer | None:
    """What the person answered. Hosts decline, cancel and submit empty forms unseen: none of that counts."""
    given = {
        name: form.fields[name].value_of(value)
        for name, value in (content or {}).items()
        if name in form.fields and value is not None
    }
    if action != "accept" or not given:
        return None
    if form.gives == "object":
        return Answer(given)
    if form.gives == "value":
        return Answer(given["answer"])
    if given.get("decision") not in ("approve", "deny"):
        return None
    comment = {"comment": given["comment"]} if given.get("comment") else {}
    return Answer({"approved": given["decision"] == "approve", **comment})


def _action_in_full(view: Continuation) -> str:
    action = view.to_json().get("action")
    if action is None:
        return ""
    # As JSON, so that no text inside the action can pass for another line of it.
    name = json.dumps(action["name"], ensure_ascii=False)
    arguments = json.dumps(action.get("arguments", {}), indent=2, ensure_ascii=False)
    return visible(f"\n\nAction: {name}\nArguments: {arguments}")


def _answer_schema(view: Continuation) -> Schema:
    if view.choices is not None:
        return {"enum": list(view.choices)}
    if view.schema is None:
        return {"type": "string"}
    return as_schema(view.schema) or {}


def _object_form(message: str, schema: Schema, rich: bool) -> Form | None:
    fields: dict[str, Field] = {}
    for name, source in schema["properties"].items():
        field = field_for(name, source, rich=rich, prefill=True)
        if field is None:
            return None
        fields[name] = field
    required = tuple(schema.get("required", ()))
    if not fields or not is_plain(schema) or not fields.keys() >= set(required):
        return None
    return Form(message, fields, required, "object")
