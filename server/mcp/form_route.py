"""Asking through the host's own form: within the call, or from 2026-07-28 across two rounds of it."""

import itertools
from dataclasses import replace

import anyio
import mcp_types as types
from mcp import MCPError
from mcp_types.version import MODERN_PROTOCOL_VERSIONS
from pydantic import ValidationError

from ...adapters.mcp import Form, Receipt, answer_from, form_for, form_issued, receipt_for
from ...core import Continuation, Refusal, Via
from .calls import Call, Outcome, change, shown

HEARTBEAT_SECONDS = 15
_VIA = "mcp-form"
_MOST_SHOWINGS = 3
_REPLY = "answer"
_NOT_ANSWERED = (
    "The form brought no valid answer, which is neither a yes nor a no. Ask the user to open PauseMesh "
    "themselves and answer it there; or, if they want the form again, call resume with only the id."
)


class FormRoute:
    via: Via = _VIA

    def reaches(self, call: Call, view: Continuation) -> bool:
        return _has_forms(call) and form_for(view, call.context.protocol_version) is not None

    async def ask(self, call: Call, view: Continuation) -> Outcome:
        return await _show(call, view)


async def second_round(call: Call, params: types.CallToolRequestParams) -> Outcome:
    """Takes the reply to a form that any process issued. The SDK has already unsealed the receipt."""
    receipt = Receipt.decode(params.request_state or "")
    if receipt is None:
        raise Refusal(
            "INVALID_REQUEST",
            "A form's reply counts only with the requestState that came with the form. Call again without "
            "inputResponses to get the form.",
        )
    reply = (params.input_responses or {}).get(_REPLY)
    return await _take(call, receipt, reply if isinstance(reply, types.ElicitResult) else None)


def _has_forms(call: Call) -> bool:
    session = call.context.session
    modes = session.client_capabilities and session.client_capabilities.elicitation
    if not replace(call.caller, via=_VIA).is_person or modes is None:
        return False
    # A capability that names no mode means forms.
    return (modes.form is not None or modes.url is None) and (_in_rounds(call) or session.can_send_request)


def _in_rounds(call: Call) -> bool:
    return call.context.protocol_version in MODERN_PROTOCOL_VERSIONS


async def _show(call: Call, view: Continuation, showing: int = 1, problem: str | None = None) -> Outcome:
    form = form_for(view, call.context.protocol_version, problem=problem)
    if form is None or showing > _MOST_SHOWINGS:
        return shown(view, _NOT_ANSWERED)
    receipt = receipt_for(form, view, call.caller.name, showing=showing, problem=problem)
    if not _in_rounds(call):
        return await _take(call, receipt, await _hold_open(call, view.id, form))
    params = types.ElicitRequestFormParams(message=form.message, requested_schema=form.schema)
    return types.InputRequiredResult(
        input_requests={_REPLY: types.ElicitRequest(params=params)}, request_state=receipt.encode()
    )


async def _hold_open(call: Call, id: str, form: Form) -> types.ElicitResult | None:
    """The reply; None if the host fails, or if the pause is settled first, which withdraws the form."""
    reply = None

    async def close_when_settled() -> None:
        await _until_settled(call, id)
        group.cancel_scope.cancel()

    async with anyio.create_task_group() as group:
        group.start_soon(close_when_settled)
        try:
            reply = await call.context.session.elicit_form(form.message, form.schema, call.context.request_id)
        except (MCPError, ValidationError):
            reply = None
        group.cancel_scope.cancel()
    return reply


async def _until_settled(call: Call, id: str) -> None:
    for beat in itertools.count(1):
        try:
            if (await call.service.wait(id, seconds=HEARTBEAT_SECONDS)).status != "pending":
                return
        except Refusal as refusal:
            if refusal.code == "NOT_FOUND":
                return
            await anyio.sleep(HEARTBEAT_SECONDS)  # A busy store is no reason to take the form away.
        # Many hosts restart their time-out on progress.
        await call.context.session.report_progress(beat, message="Waiting for the person to answer")


async def _take(call: Call, receipt: Receipt, reply: types.ElicitResult | None) -> Outcome:
    view = await change(call.service, "get", {"id": receipt.id})
    form = form_issued(receipt, view, call.caller.name, call.context.protocol_version)
    answer = answer_from(form, reply.action, reply.content) if form and reply else None
    if answer is None:
        return shown(_as_asked(view, receipt), _NOT_ANSWERED)
    arguments = {"id": receipt.id, "answer": answer.value, "idempotency_key": f"form-{receipt.nonce}"}
    if call.arguments.get("if_version") is not None:
        arguments["if_version"] = call.arguments["if_version"]
    try:
        view = await change(call.service.acting_as(replace(call.caller, via=_VIA)), "resume", arguments)
    except Refusal as refusal:
        view = _as_asked(await call.service.get(receipt.id), receipt)
        if view.status != "pending":
            return shown(view)
        if refusal.code == "INVALID_ANSWER":
            return await _show(call, view, receipt.showing + 1, refusal.message)
        raise Refusal(refusal.code, refusal.message, continuation=view) from None
    return shown(replace(view, first=view.first and receipt.first is not False))


def _as_asked(view: Continuation, receipt: Receipt) -> Continuation:
    """The present view, with what the call that opened the form had still to hand over."""
    if view.status == "pending":
        return replace(view, first=receipt.first, token=receipt.token)
    return replace(view, first=bool(receipt.first))
