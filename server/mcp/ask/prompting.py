"""Asks the person through the host's own prompts: a form, or a link to open.

A receipt records who was shown exactly what, and a reply counts only if it matches its receipt.
Dismissing a form, or agreeing to open a link, is never an answer.
"""

import logging
from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import Any

import mcp_types as types

from ....adapters.mcp import (
    Form,
    FormReceipt,
    UrlPrompt,
    authorization_url,
    check_reply,
    form_for,
    form_issued,
    url_prompt_for,
)
from ....adapters.mcp.elicitation import (
    ask_within_call,
    first_round,
    reply_in,
    uses_rounds,
    wait_until_settled,
)
from ....adapters.mcp.forms import notice_form
from ....adapters.mcp.prompts import inbox_prompt_for
from ....core import Continuation, Refusal, Via
from ....core.display.summaries import outcome_sentence
from ....core.identity.answering import permission
from ..calls import McpCall, Outcome, background_of, notice_sentence, perform_shielded, view_result

logger = logging.getLogger("pausemesh.mcp")

MOST_SHOWINGS = 3
_VIA = "mcp-form"
_NOT_ANSWERED = "The form brought no valid answer, which is neither a yes nor a no."
_DECLINED = "The form was declined, which approves nothing and denies nothing. Do not go ahead."
_AGAIN = "If the user wants the form again, call resume with only the id."
_BOTH = "Either choose an answer or say what you want instead, not both."
_TOO_LATE = "The user's answer in the form came after this had stopped waiting, and did not count. Tell them."
_OPENED = "The person agreed to open the page, which does not mean that they have finished there."
_NOT_OPENED = (
    "The person did not open the page, which is neither a yes nor a no. If they want the link again, "
    "call resume with only the id."
)


async def take_reply(call: McpCall, params: types.CallToolRequestParams) -> Outcome:
    """Handle the second round of a call. Any process may have issued the prompt."""
    receipt = FormReceipt.decode(params.request_state or "")  # The SDK has already unsealed it.
    if receipt is None:
        raise Refusal(
            "INVALID_REQUEST",
            "A form's reply counts only with the requestState that came with the form. Call again without "
            "inputResponses to get the form.",
        )
    if receipt.mode == "notice":
        return await _too_late_result(call, receipt)
    reply = reply_in(params.input_responses)
    return await (_take_form_reply if receipt.mode == "form" else _take_url_reply)(call, receipt, reply)


def _with_first_call_fields(view: Continuation, receipt: FormReceipt) -> Continuation:
    """Add `first` and `token` to `view`, which the call that opened the prompt has not yet returned."""
    if view.status == "pending":
        return replace(view, first=receipt.first, token=receipt.token)
    return replace(view, first=bool(receipt.first))


class FormRoute:
    via: Via | None = _VIA

    def fits(self, call: McpCall, view: Continuation) -> bool:
        allowed = permission(replace(call.caller, via=_VIA), view).may_say_yes
        return allowed and call.modes.forms and _form(call, view) is not None

    async def prompt(self, call: McpCall, view: Continuation, problem: str | None = None) -> Form | None:
        return _form(call, view, problem)

    async def ask(self, call: McpCall, view: Continuation) -> Outcome:
        return await _show_form(call, view)


@dataclass(frozen=True)
class Delivered:
    view: Continuation
    problem: str | None = None
    """Why the answer was invalid, if that is why the pause is still waiting."""
    late: bool = False
    """Whether the person answered after the pause had already ended."""


async def deliver_reply(call: McpCall, receipt: FormReceipt, reply: types.ElicitResult | None) -> Delivered:
    """Answer or cancel the pause with `reply`, provided that it is for exactly the form in `receipt`."""
    view = await perform_shielded(call.service, "get", {"id": receipt.id})
    answer = reply and check_reply(
        receipt, view, call.caller.name, call.binding, reply.model_dump(), call.screen
    )
    if answer is None:
        # After an approver's edit the form is no longer the one that would be shown.
        filled = reply is not None and reply.action == "accept" and bool(reply.content)
        is_other = form_issued(receipt, view, call.caller.name, call.binding.revision, call.screen) is None
        return Delivered(
            _with_first_call_fields(view, receipt), late=filled and is_other and view.status != "pending"
        )
    if answer.instead and answer.value is not None and view.status == "pending":
        return Delivered(_with_first_call_fields(view, receipt), _BOTH)
    operation, given = (
        ("cancel", {"reason": answer.instead}) if answer.instead else ("resume", {"answer": answer.value})
    )
    arguments: dict[str, Any] = {"id": receipt.id, "idempotency_key": f"form-{receipt.nonce}", **given}
    if call.arguments.get("if_version") is not None:
        arguments["if_version"] = call.arguments["if_version"]
    try:
        view = await perform_shielded(
            call.service.acting_as(replace(call.caller, via=_VIA)), operation, arguments
        )
    except Refusal as refusal:
        view = _with_first_call_fields(await call.service.get(receipt.id), receipt)
        if view.status != "pending":
            return Delivered(view, late=True)
        if refusal.code == "INVALID_ANSWER":
            return Delivered(view, refusal.message)
        raise Refusal(refusal.code, refusal.message, continuation=view) from None
    return Delivered(replace(view, first=view.first and receipt.first is not False))


async def _take_form_reply(call: McpCall, receipt: FormReceipt, reply: types.ElicitResult | None) -> Outcome:
    delivered = await deliver_reply(call, receipt, reply)
    if delivered.problem:
        return await _show_form(call, delivered.view, receipt.showing + 1, delivered.problem)
    if delivered.late and call.host.keeps_forms_open and uses_rounds(call.context):
        notice = notice_form(
            f"Your answer did not count: it came too late.\n{outcome_sentence(delivered.view)}"
        )
        return first_round(notice, replace(receipt, mode="notice"), call.binding)
    if delivered.late:
        return await _too_late_result(call, receipt)
    why = _DECLINED if reply is not None and reply.action == "decline" else _NOT_ANSWERED
    return view_result(delivered.view, f"{why} {_AGAIN} {notice_sentence(call)}")


async def _too_late_result(call: McpCall, receipt: FormReceipt) -> Outcome:
    view = _with_first_call_fields(await call.service.get(receipt.id), receipt)
    return view_result(replace(view, next=f"{_TOO_LATE} {view.next}"))


def _form(call: McpCall, view: Continuation, problem: str | None = None) -> Form | None:
    return form_for(view, call.binding.revision, problem=problem, screen=call.screen)


async def _show_form(
    call: McpCall, view: Continuation, showing: int = 1, problem: str | None = None
) -> Outcome:
    form = _form(call, view, problem)
    if form is None or showing > MOST_SHOWINGS:
        return view_result(view, f"{_NOT_ANSWERED} {_AGAIN} {notice_sentence(call)}")
    receipt = call.receipt(form, view, showing, problem)
    if uses_rounds(call.context):
        return first_round(form, receipt, call.binding)
    return await _take_form_reply(
        call, receipt, await ask_within_call(call.context, call.service, form, receipt, call.binding)
    )


class _UrlRoute(ABC):
    @abstractmethod
    async def prompt(self, call: McpCall, view: Continuation, problem: str | None = None) -> UrlPrompt | None:
        """The link to show, if there is one. The subclass must make sure that its URL is safe to show."""

    async def ask(self, call: McpCall, view: Continuation) -> Outcome | None:
        prompt = await self.prompt(call, view)
        if prompt is None:
            return None
        receipt = call.receipt(prompt, view)
        if uses_rounds(call.context):
            return first_round(prompt, receipt, call.binding)
        return await _take_url_reply(call, receipt, await offer_url(call, prompt, receipt))


class AuthorizationRoute(_UrlRoute):
    via: Via | None = None

    def fits(self, call: McpCall, view: Continuation) -> bool:
        return call.modes.urls and authorization_url(view, call.settings.url_hosts) is not None

    async def prompt(self, call: McpCall, view: Continuation, problem: str | None = None) -> UrlPrompt | None:
        url = authorization_url(view, call.settings.url_hosts)
        return url_prompt_for(view, url, call.binding.revision) if url else None


class InboxRoute(_UrlRoute):
    via: Via | None = "inbox"

    def fits(self, call: McpCall, view: Continuation) -> bool:
        return call.modes.urls and view.kind != "authorization" and call.inbox is not None

    async def prompt(self, call: McpCall, view: Continuation, problem: str | None = None) -> UrlPrompt | None:
        try:
            url = await call.inbox.link(view.id) if call.inbox else None
        except OSError:
            logger.exception("the inbox could not be started")
            return None
        return inbox_prompt_for(view, url, call.binding.revision) if url else None


async def offer_url(call: McpCall, prompt: UrlPrompt, receipt: FormReceipt) -> types.ElicitResult | None:
    """Show a link prompt during the call, and notify the host later, when the pause has ended."""

    async def notify() -> None:
        await wait_until_settled(call.context, call.service, receipt.id, progress=False)
        params = {"elicitationId": receipt.nonce, **call.binding.related}
        await call.context.session.send_notification(
            types.ElicitCompleteNotification.model_validate({"params": params})
        )

    reply = await ask_within_call(call.context, call.service, prompt, receipt, call.binding)
    if reply is None or reply.action == "accept":
        background_of(call.context).start(f"completion {receipt.nonce}", notify)
    return reply


async def _take_url_reply(call: McpCall, receipt: FormReceipt, reply: types.ElicitResult | None) -> Outcome:
    view = _with_first_call_fields(await call.service.get(receipt.id), receipt)
    agreed = reply is not None and reply.action == "accept"
    return view_result(view, _OPENED if agreed else f"{_NOT_OPENED} {notice_sentence(call)}")
