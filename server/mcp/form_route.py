"""Asking through the host's own form."""

from dataclasses import dataclass, replace

import mcp_types as types

from ...adapters.mcp import Form, Receipt, check_reply, form_for
from ...core import Continuation, Refusal, Via
from .calls import Call, Outcome, change, shown, who_is_told
from .prompting import as_asked, first_round, hold_open, in_rounds, modes_of

MOST_SHOWINGS = 3
_VIA = "mcp-form"
_NOT_ANSWERED = (
    "The form brought no valid answer, which is neither a yes nor a no. Ask the user to open PauseMesh "
    "themselves and answer it there; or, if they want the form again, call resume with only the id."
)


class FormRoute:
    via: Via | None = _VIA

    def fits(self, call: Call, view: Continuation) -> bool:
        return _has_forms(call) and form_for(view, call.binding.revision) is not None

    async def prompt(self, call: Call, view: Continuation, problem: str | None = None) -> Form | None:
        return form_for(view, call.binding.revision, problem=problem)

    async def ask(self, call: Call, view: Continuation) -> Outcome:
        return await _show(call, view)


@dataclass(frozen=True)
class Delivered:
    view: Continuation
    problem: str | None = None
    """Why the answer did not fit, if that is what left it pending."""


async def deliver(call: Call, receipt: Receipt, reply: types.ElicitResult | None) -> Delivered:
    """Resumes with the reply, if it is an answer to exactly the form of the receipt."""
    view = await change(call.service, "get", {"id": receipt.id})
    answer = reply and check_reply(receipt, view, call.caller.name, call.binding, reply.model_dump())
    if answer is None:
        return Delivered(as_asked(view, receipt))
    arguments = {"id": receipt.id, "answer": answer.value, "idempotency_key": f"form-{receipt.nonce}"}
    if call.arguments.get("if_version") is not None:
        arguments["if_version"] = call.arguments["if_version"]
    try:
        view = await change(call.service.acting_as(replace(call.caller, via=_VIA)), "resume", arguments)
    except Refusal as refusal:
        view = as_asked(await call.service.get(receipt.id), receipt)
        if view.status != "pending":
            return Delivered(view)
        if refusal.code == "INVALID_ANSWER":
            return Delivered(view, refusal.message)
        raise Refusal(refusal.code, refusal.message, continuation=view) from None
    return Delivered(replace(view, first=view.first and receipt.first is not False))


async def take_form(call: Call, receipt: Receipt, reply: types.ElicitResult | None) -> Outcome:
    delivered = await deliver(call, receipt, reply)
    if delivered.problem:
        return await _show(call, delivered.view, receipt.showing + 1, delivered.problem)
    return shown(delivered.view, f"{_NOT_ANSWERED} {who_is_told(call)}")


def _has_forms(call: Call) -> bool:
    modes = modes_of(call)
    if not replace(call.caller, via=_VIA).is_person or modes is None:
        return False
    # A capability that names no mode means forms.
    return modes.form is not None or modes.url is None


async def _show(call: Call, view: Continuation, showing: int = 1, problem: str | None = None) -> Outcome:
    form = form_for(view, call.binding.revision, problem=problem)
    if form is None or showing > MOST_SHOWINGS:
        return shown(view, f"{_NOT_ANSWERED} {who_is_told(call)}")
    receipt = call.receipt(form, view, showing, problem)
    if in_rounds(call):
        return first_round(call, form, receipt)
    return await take_form(call, receipt, await hold_open(call, form, receipt))
