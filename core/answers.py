"""What counts as an answer to each kind of question."""

from typing import Any, Protocol

from . import credentials, schemas, values
from .arguments import MISSING
from .errors import Refusal
from .limits import Limits, check_json
from .model import Action, Kind
from .text import shorten


class Question(Protocol):
    """A state or a view."""

    @property
    def kind(self) -> Kind: ...
    @property
    def choices(self) -> list[str] | None: ...
    @property
    def schema(self) -> dict[str, Any] | None: ...
    @property
    def action(self) -> Action | None: ...
    @property
    def approvals(self) -> int | None: ...
    @property
    def arguments_schema(self) -> dict[str, Any] | None: ...


def answer_schema(question: Question) -> dict[str, Any]:
    """The JSON Schema that an answer must fit."""
    if question.kind == "approval":
        properties = {"approved": {"type": "boolean"}, "comment": {"type": "string"}}
        # Several people must all approve the same thing, so then nobody edits it.
        if question.action is not None and question.approvals is None:
            properties["arguments"] = {"type": "object"}
        return {
            "type": "object",
            "properties": properties,
            "required": ["approved"],
            "additionalProperties": False,
        }
    if question.kind == "authorization":
        return {"type": "object"}
    if question.choices is not None:
        return {"type": "string", "enum": question.choices}
    return {"type": "string"} if question.schema is None else question.schema


def accept(question: Question, answer: Any, limits: Limits) -> Any:
    """Return the answer to store. A string is decoded as JSON if only the decoded value fits."""
    if answer is MISSING and question.kind == "authorization":
        return {}
    if answer is MISSING:
        raise Refusal("INVALID_ANSWER", "`answer` is missing. The pause is still open: send one.")
    problems = _problems(question, answer)
    if not problems:
        return answer
    if (decoded := values.decoded(answer)) is not answer:
        check_json(decoded, "answer", limits, "INVALID_ANSWER")
        decoded_problems = _problems(question, decoded)
        if not decoded_problems:
            return decoded
        # Only an input can have been meant as text.
        if "" not in decoded_problems or question.kind != "input":
            problems = decoded_problems
    said = "; ".join(f"{where}: {what}" if where else what for where, what in list(problems.items())[:3])
    way_out = ", or cancel it with a reason that says what you want instead" if question.choices else ""
    raise Refusal(
        "INVALID_ANSWER",
        f"The answer does not fit: {shorten(said, 900)}. The pause is still open: send another{way_out}.",
        fields=problems,
    )


def _problems(question: Question, answer: Any) -> dict[str, str]:
    if question.kind == "authorization" and (name := credentials.credential_in(answer)):
        return {"": f"{shorten(name, 40)!r} looks like a credential, which is never stored here"}
    if question.kind == "approval" and _is_yes_or_no(answer):
        return {}
    if question.kind != "input" or question.schema is not None:
        problems = schemas.problems(answer_schema(question), answer)
        if problems or question.arguments_schema is None or "arguments" not in answer:
            return problems
        edited = schemas.problems(question.arguments_schema, answer["arguments"])
        return {f"/arguments{where}": what for where, what in edited.items()}
    if question.choices is not None and answer not in question.choices:
        return {"": "it must be one of " + shorten(values.encode(question.choices).decode("utf-8"), 300)}
    return {} if isinstance(answer, str) else {"": "it must be text"}


def _is_yes_or_no(answer: Any) -> bool:
    """Nearly every answer to an approval is, and needs no validator."""
    match answer:
        case {"approved": bool(), **rest}:
            return not rest or (rest.keys() == {"comment"} and isinstance(answer["comment"], str))
        case _:
            return False
