"""May this caller answer this? `resume` decides by it, and a surface asks it what to offer."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any, Literal, Protocol

from .. import answers
from ..errors import Code, Refusal
from ..model import Actor, Need, Via
from ..text import shorten
from .authority import CALLBACKS, ONLY_READS, Caller, owns
from .demands import in_words, is_address, person

Verb = Literal["answer", "approve", "deny", "edit"]
"""An approval is approved, denied, or approved with an edit. Any other question is answered."""


class AnswerableQuestion(answers.Question, Protocol):
    """A state or a view."""

    @property
    def requested_by(self) -> Actor: ...
    @property
    def approved_by(self) -> list[Actor] | None: ...


class CallersView(AnswerableQuestion, Protocol):
    """A view that was made for this caller."""

    @property
    def needs(self) -> list[Need] | None: ...


@dataclass(frozen=True, slots=True)
class Permission:
    may: Collection[Verb] = ()
    why_not: str = ""
    """The reason why the caller may not do anything else."""
    code: Code = "NOT_ALLOWED"
    via: Via | None = None
    """The surface that the record names for this caller's answer."""
    has_approved: bool = False
    """The caller is one of several approvers and has already been counted."""

    @property
    def may_say_yes(self) -> bool:
        return "answer" in self.may or "approve" in self.may

    @property
    def waits_for_caller(self) -> bool:
        return self.may_say_yes and not self.has_approved

    def require(self, verb: Verb | None = None) -> None:
        """Refuse unless it may do this, or with no `verb` anything at all."""
        if not self.may or (verb is not None and verb not in self.may):
            raise Refusal(self.code, self.why_not)


def permission(caller: Caller, view: CallersView, token_fits: bool | None = None) -> Permission:
    """What a caller who sees the question may do while it is pending. `token_fits` is None with no token."""
    return with_needs(caller, view, view.needs or (), token_fits)


def with_needs(
    caller: Caller, question: AnswerableQuestion, needs: Sequence[Need], token_fits: bool | None = None
) -> Permission:
    is_approval = question.kind == "approval"
    if caller.role == "auditor":
        return _nothing(ONLY_READS)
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
    if caller.role != "approver" or not caller.verified:  # The view may have been made for someone else.
        needs = [
            _not_you(need) if question.approvals or need.keys() & {"to", "but_not"} else need
            for need in needs
        ]
    if is_approval:
        return _to_approve(caller, question, needs, via)
    if all(_serves(need, via) for need in needs):
        return Permission(("answer",), via=via)
    return _nothing(_who_counts(caller, needs).replace("1 approval", "an answer"))


def verb_of(question: AnswerableQuestion, answer: Any) -> Verb:
    """What an answer that fits the question does."""
    if question.kind != "approval":
        return "answer"
    if not answer["approved"]:
        return "deny"
    return "edit" if "arguments" in answer else "approve"


def _nothing(why_not: str, code: Code = "NOT_ALLOWED") -> Permission:
    return Permission((), why_not, code)


def _to_approve(
    caller: Caller, question: AnswerableQuestion, needs: Sequence[Need], via: Via | None
) -> Permission:
    """What a person may do about an approval. One whose approval would not count can still deny."""
    approvers = {person(each["name"]) for each in question.approved_by or ()}
    ours = [need for need in needs if _serves(need, via)]
    why_not = "This can be approved only as it was asked."
    if needs and not ours:
        if caller.role == "approver" and caller.verified and person(caller.name) in approvers:
            return Permission(("deny", "approve"), why_not, via=via, has_approved=True)
        return Permission(
            ("deny",), f"{_who_counts(caller, needs)} From here it can only be denied.", via=via
        )
    alone = len(ours) == len(needs) and approvers <= {person(caller.name)}
    if alone and "arguments" in answers.answer_schema(question)["properties"]:
        return Permission(("deny", "approve", "edit"), via=via)
    return Permission(("deny", "approve"), why_not, via=via)


def _not_you(need: Need) -> Need:
    return {**need, "you": False}


def _serves(need: Need, via: Via | None) -> bool:
    return need.get("you", False) and via in need.get("via", [via])


def _who_counts(caller: Caller, needs: Sequence[Need]) -> str:
    said = f"This still needs {shorten(in_words(needs), 600)}."
    if any(need.get("you") for need in needs):
        return said
    if caller.role != "approver" or not caller.verified:
        return f"{said} Each must be by a person with an approver key of their own, or who has signed on."
    if caller.vouched_by and not is_address(caller.name) and any("to" not in need for need in needs):
        return f"{said} Your key is bound to no address. The operator binds it with: pausemesh key add --for"
    return f"{said} You, {caller.name}, do not count for that."
