"""Asking through the host's own form."""

from dataclasses import dataclass, replace
from typing import Any

import mcp_types as types

from ....adapters.mcp import Form, FormReceipt, check_reply, form_for, form_issued
from ....adapters.mcp.forms import notice_form
from ....core import Continuation, Refusal, Via
from ....core.display.outcomes import what_stands
from ....core.identity.answering import permission
from ..calls import McpCall, Outcome, change, shown, who_is_told
from .prompting import as_asked, first_round, hold_open, in_rounds, modes_of

MOST_SHOWINGS = 3
_VIA = "mcp-form"
_NOT_ANSWERED = "The form brought no valid answer, which is neither a yes nor a no."
_DECLINED = "The form was declined, which approves nothing and denies nothing. Do not go ahead."
_AGAIN = "If the user wants the form again, call resume with only the id."
_BOTH = "Either choose an answer or say what you want instead, not both."
_TOO_LATE = "The user's answer in the form came after this was settled, and did not count. Tell them."


class FormRoute:
    via: Via | None = _VIA

    def fits(self, call: McpCall, view: Continuation) -> bool:
        allowed = permission(replace(call.caller, via=_VIA), view).may_say_yes
        return allowed and _has_forms(call) and _form(call, view) is not None

    async def prompt(self, call: McpCall, view: Continuation, problem: str | None = None) -> Form | None:
        return _form(call, view, problem)

    async def ask(self, call: McpCall, view: Continuation) -> Outcome:
        return await _show(call, view)


@dataclass(frozen=True)
class Delivered:
    view: Continuation
    problem: str | None = None
    """Why the answer did not fit, if that is what left it pending."""
    late: bool = False
    """The person answered, but it had been settled."""


async def deliver(call: McpCall, receipt: FormReceipt, reply: types.ElicitResult | None) -> Delivered:
    """Resumes with the reply, if it is an answer to exactly the form of the receipt."""
    view = await change(call.service, "get", {"id": receipt.id})
    answer = reply and check_reply(
        receipt, view, call.caller.name, call.binding, reply.model_dump(), call.screen
    )
    if answer is None:
        # After an approver's edit the form is no longer the one that would be shown.
        filled = reply is not None and reply.action == "accept" and bool(reply.content)
        is_other = form_issued(receipt, view, call.caller.name, call.binding.revision, call.screen) is None
        return Delivered(as_asked(view, receipt), late=filled and is_other and view.status != "pending")
    if answer.instead and answer.value is not None and view.status == "pending":
        return Delivered(as_asked(view, receipt), _BOTH)
    operation, given = (
        ("cancel", {"reason": answer.instead}) if answer.instead else ("resume", {"answer": answer.value})
    )
    arguments: dict[str, Any] = {"id": receipt.id, "idempotency_key": f"form-{receipt.nonce}", **given}
    if call.arguments.get("if_version") is not None:
        arguments["if_version"] = call.arguments["if_version"]
    try:
        view = await change(call.service.acting_as(replace(call.caller, via=_VIA)), operation, arguments)
    except Refusal as refusal:
        view = as_asked(await call.service.get(receipt.id), receipt)
        if view.status != "pending":
            return Delivered(view, late=True)
        if refusal.code == "INVALID_ANSWER":
            return Delivered(view, refusal.message)
        raise Refusal(refusal.code, refusal.message, continuation=view) from None
    return Delivered(replace(view, first=view.first and receipt.first is not False))


async def take_form(call: McpCall, receipt: FormReceipt, reply: types.ElicitResult | None) -> Outcome:
    delivered = await deliver(call, receipt, reply)
    if delivered.problem:
        return await _show(call, delivered.view, receipt.showing + 1, delivered.problem)
    if delivered.late and call.host.keeps_forms_open and in_rounds(call):
        notice = notice_form(f"Your answer did not count: it came too late.\n{what_stands(delivered.view)}")
        return first_round(call, notice, replace(receipt, mode="notice"))
    if delivered.late:
        return await take_notice(call, receipt, None)
    why = _DECLINED if reply is not None and reply.action == "decline" else _NOT_ANSWERED
    return shown(delivered.view, f"{why} {_AGAIN} {who_is_told(call)}")


async def take_notice(call: McpCall, receipt: FormReceipt, reply: types.ElicitResult | None) -> Outcome:
    view = as_asked(await call.service.get(receipt.id), receipt)
    return shown(replace(view, next=f"{_TOO_LATE} {view.next}"))


def _form(call: McpCall, view: Continuation, problem: str | None = None) -> Form | None:
    return form_for(view, call.binding.revision, problem=problem, screen=call.screen)


def _has_forms(call: McpCall) -> bool:
    modes = modes_of(call)
    if modes is None:
        return False
    # A capability that names no mode means forms.
    return modes.form is not None or modes.url is None


async def _show(call: McpCall, view: Continuation, showing: int = 1, problem: str | None = None) -> Outcome:
    form = _form(call, view, problem)
    if form is None or showing > MOST_SHOWINGS:
        return shown(view, f"{_NOT_ANSWERED} {_AGAIN} {who_is_told(call)}")
    receipt = call.receipt(form, view, showing, problem)
    if in_rounds(call):
        return first_round(call, form, receipt)
    return await take_form(call, receipt, await hold_open(call, form, receipt))
