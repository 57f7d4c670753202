"""Putting a prompt before the person: within the call, or from 2026-07-28 across two rounds of it."""

import itertools
from dataclasses import replace

import anyio
import mcp_types as types
from mcp import MCPError
from mcp.shared.message import ServerMessageMetadata
from mcp_types.version import MODERN_PROTOCOL_VERSIONS
from pydantic import ValidationError

from ....adapters.mcp import FormReceipt, Prompt, request_for
from ....core import Continuation, Refusal
from ..calls import McpCall

HEARTBEAT_SECONDS = 15
_REPLY = "answer"


def in_rounds(call: McpCall) -> bool:
    return call.context.protocol_version in MODERN_PROTOCOL_VERSIONS


def modes_of(call: McpCall) -> types.ElicitationCapability | None:
    """The prompts that the host takes, if one can reach it from this call."""
    session = call.context.session
    if session.client_capabilities and (in_rounds(call) or session.can_send_request):
        return session.client_capabilities.elicitation
    return None


def first_round(call: McpCall, prompt: Prompt, receipt: FormReceipt) -> types.InputRequiredResult:
    return types.InputRequiredResult(
        input_requests={_REPLY: _request(call, prompt, receipt)}, request_state=receipt.encode()
    )


def second_round(params: types.CallToolRequestParams) -> tuple[FormReceipt, types.ElicitResult | None]:
    """The reply to a prompt that any process issued. The SDK has already unsealed the receipt."""
    receipt = FormReceipt.decode(params.request_state or "")
    if receipt is None:
        raise Refusal(
            "INVALID_REQUEST",
            "A form's reply counts only with the requestState that came with the form. Call again without "
            "inputResponses to get the form.",
        )
    reply = (params.input_responses or {}).get(_REPLY)
    return receipt, reply if isinstance(reply, types.ElicitResult) else None


async def hold_open(call: McpCall, prompt: Prompt, receipt: FormReceipt) -> types.ElicitResult | None:
    """The reply; None if the host fails, or if the pause is settled first, which withdraws the prompt."""
    reply = None

    async def close_when_settled() -> None:
        await until_settled(call, receipt.id)
        group.cancel_scope.cancel()

    async with anyio.create_task_group() as group:
        group.start_soon(close_when_settled)
        try:
            reply = await call.context.session.send_request(
                _request(call, prompt, receipt),
                types.ElicitResult,
                metadata=ServerMessageMetadata(related_request_id=call.context.request_id),
            )
        except (MCPError, ValidationError):
            reply = None
        group.cancel_scope.cancel()
    return reply


async def until_settled(call: McpCall, id: str, *, progress: bool = True, patient: bool = True) -> None:
    """Also returns if the continuation is deleted. Unless `patient`, a refusal to wait is raised."""
    for beat in itertools.count(1):
        try:
            if (await call.service.wait(id, seconds=HEARTBEAT_SECONDS)).status != "pending":
                return
        except Refusal as refusal:
            if refusal.code == "NOT_FOUND":
                return
            if not patient:
                raise
            await anyio.sleep(HEARTBEAT_SECONDS)  # A busy store is no reason to take a prompt away.
        if progress:  # Many hosts restart their time-out on progress.
            await call.context.session.report_progress(beat, message="Waiting for the person to answer")


def as_asked(view: Continuation, receipt: FormReceipt) -> Continuation:
    """The present view, with what the call that opened the prompt had still to hand over."""
    if view.status == "pending":
        return replace(view, first=receipt.first, token=receipt.token)
    return replace(view, first=bool(receipt.first))


def _request(call: McpCall, prompt: Prompt, receipt: FormReceipt) -> types.ElicitRequest:
    return types.ElicitRequest.model_validate(request_for(prompt, call.binding, receipt.nonce))
