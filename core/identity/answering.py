"""May this caller answer this? `resume` decides by it, and a surface asks it what to offer."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any, Literal, Protocol

from .. import answers
from ..errors import Code, Refusal
from ..model import Actor, Via
from .authority import CALLBACKS, Caller, owns

Verb = Literal["answer", "approve", "deny", "edit"]
"""An approval is approved, denied, or approved with an edit. Any other question is answered."""


class Question(answers.Question, Protocol):
    """A state or a view."""

    @property
    def requested_by(self) -> Actor: ...
    @property
    def approved_by(self) -> list[Actor] | None: ...


@dataclass(frozen=True, slots=True)
class Permission:
    may: Collection[Verb] = ()
    why_not: str = ""
    """Why it may not do the rest."""
    code: Code = "NOT_ALLOWED"
    via: Via | None = None
    """How its answer goes on record."""
    has_approved: bool = False
    """It is one of several, and counted already. Another approval would change nothing."""

    @property
    def may_say_yes(self) -> bool:
        return "answer" in self.may or "approve" in self.may

    def require(self, verb: Verb | None = None) -> None:
        """Refuse unless it may do this, or with no `verb` anything at all."""
        if not self.may or (verb is not None and verb not in self.may):
            raise Refusal(self.code, self.why_not)


def permission(caller: Caller, question: Question, token_fits: bool | None = None) -> Permission:
    """What a caller who sees the question may do while it is pending. `token_fits` is None with no token."""
    is_approval = question.kind == "approval"
    if is_approval and not caller.is_person:
        return _nothing("Only a person can answer an approval. Ask the user, and wait for the answer.")
    if is_approval and caller.role == "approver" and caller.name == question.requested_by["name"]:
        return _nothing("Nobody answers their own request for approval. Ask someone else.")
    if question.kind == "authorization" and caller.via not in CALLBACKS:
        return _nothing(
            "An authorization is answered by its callback, once the person is done at its URL. Wait."
        )
    if token_fits is False:
        return _nothing("This token was not issued for this continuation. Check both.", "TOKEN_INVALID")
    if not (token_fits or caller.is_person or (caller.via == "a2a" and owns(caller, question.requested_by))):
        return _nothing("An answer needs a person, or the token that pause returned.")
    via = "token" if token_fits else caller.via
    return _to_approve(caller, question, via) if is_approval else Permission(("answer",), via=via)


def verb_of(question: Question, answer: Any) -> Verb:
    """What an answer that fits the question does."""
    if question.kind != "approval":
        return "answer"
    if not answer["approved"]:
        return "deny"
    return "edit" if "arguments" in answer else "approve"


def _nothing(why_not: str, code: Code = "NOT_ALLOWED") -> Permission:
    return Permission((), why_not, code)


def _to_approve(caller: Caller, question: Question, via: Via | None) -> Permission:
    """What the question demands of its approvers. Whoever does not meet that can still deny."""
    if question.approvals and not (caller.role == "approver" and caller.verified):
        why_not = (
            f"This needs {question.approvals} approvals, each by a person with an approver key of their own. "
            "From here it can only be denied."
        )
        return Permission(("deny",), why_not, via=via)
    if "arguments" in answers.answer_schema(question)["properties"]:
        return Permission(("deny", "approve", "edit"), via=via)
    counted = any(each["name"] == caller.name for each in question.approved_by or ())
    why_not = "This can be approved only as it was asked."
    return Permission(("deny", "approve"), why_not, via=via, has_approved=counted)
