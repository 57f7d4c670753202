"""Sends a prompt through the SDK's session, for our own server and for a user's.

Before 2026-07-28, the server sends the prompt during the tool call and waits for the reply. It withdraws the
prompt if the pause is answered elsewhere first. From 2026-07-28, the call takes two rounds: the first returns
the prompt, and the host calls again with the reply, possibly on another process.
"""

import itertools
from collections.abc import Mapping
from typing import Any

import anyio
import mcp_types as types
from mcp import MCPError
from mcp.server import ServerRequestContext
from mcp.shared.message import ServerMessageMetadata
from mcp_types.version import MODERN_PROTOCOL_VERSIONS
from pydantic import ValidationError

from ...core import Operations, Refusal
from .hosts import HostTraits
from .prompts import REPLY, FormReceipt, Prompt, PromptModes, request_for
from .tasks import Binding

Context = ServerRequestContext[Any, Any]

HEARTBEAT_SECONDS = 15


def client_name(context: Context) -> str | None:
    """What the host calls itself. It is recorded, never trusted."""
    params = context.session.client_params
    return params.client_info.name[:200] if params else None


def uses_rounds(context: Context) -> bool:
    """Whether the host speaks 2026-07-28, where a prompt's reply comes in a second call."""
    return context.protocol_version in MODERN_PROTOCOL_VERSIONS


def modes_of(context: Context, host: HostTraits) -> PromptModes:
    """The kinds of prompt that this request can show."""
    session = context.session
    capabilities = session.client_capabilities
    if not (capabilities and capabilities.elicitation and (uses_rounds(context) or session.can_send_request)):
        return PromptModes()
    return PromptModes.of(
        capabilities.elicitation.model_dump(exclude_none=True), context.protocol_version, host
    )


def first_round(prompt: Prompt, receipt: FormReceipt, binding: Binding) -> types.InputRequiredResult:
    return types.InputRequiredResult(
        input_requests={REPLY: _request(prompt, receipt, binding)}, request_state=receipt.encode()
    )


def reply_in(responses: Mapping[str, Any] | None) -> types.ElicitResult | None:
    """The reply that a second round brings."""
    response = (responses or {}).get(REPLY)
    return response if isinstance(response, types.ElicitResult) else None


async def ask_within_call(
    context: Context, operations: Operations, prompt: Prompt, receipt: FormReceipt, binding: Binding
) -> types.ElicitResult | None:
    """Send `prompt` and wait for the reply.

    Return None if the host fails, or if the pause ends first, which withdraws the prompt.
    """
    reply = None

    async def close_when_settled() -> None:
        await wait_until_settled(context, operations, receipt.id)
        group.cancel_scope.cancel()

    async with anyio.create_task_group() as group:
        group.start_soon(close_when_settled)
        try:
            reply = await context.session.send_request(
                _request(prompt, receipt, binding),
                types.ElicitResult,
                metadata=ServerMessageMetadata(related_request_id=context.request_id),
            )
        except (MCPError, ValidationError):
            reply = None
        group.cancel_scope.cancel()
    return reply


async def wait_until_settled(
    context: Context, operations: Operations, id: str, *, progress: bool = True, retry: bool = True
) -> None:
    """Return once the continuation `id` is no longer waiting, or has been deleted.

    Args:
        progress: Whether to send the host a progress notification at each heartbeat.
        retry: Whether to try again if the wait is refused, instead of raising.
    """
    for beat in itertools.count(1):
        try:
            if (await operations.wait(id, seconds=HEARTBEAT_SECONDS)).status != "pending":
                return
        except Refusal as refusal:
            if refusal.code == "NOT_FOUND":
                return
            if not retry:
                raise
            await anyio.sleep(HEARTBEAT_SECONDS)  # A busy store is no reason to take a prompt away.
        if progress:  # Many hosts restart their time-out on progress.
            await context.session.report_progress(beat, message="Waiting for the person to answer")


def _request(prompt: Prompt, receipt: FormReceipt, binding: Binding) -> types.ElicitRequest:
    return types.ElicitRequest.model_validate(request_for(prompt, binding, receipt.nonce))
