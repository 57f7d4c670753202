"""The prompt that a task has open. Its receipt is in the store, so any process can take the reply."""

from dataclasses import dataclass, replace

import anyio
import mcp_types as types

from ...adapters.mcp import FormReceipt, Prompt, UrlPrompt
from ...core import Continuation
from .ask.form import MOST_SHOWINGS, deliver
from .ask.prompting import hold_open
from .ask.routes import prompt_for_host
from .ask.url import offer
from .calls import McpCall

_NAMESPACE = "mcp-task"


@dataclass(frozen=True)
class OpenPrompt:
    prompt: Prompt
    receipt: FormReceipt
    revision: int
    """Of its record."""


async def open_prompt(call: McpCall, view: Continuation) -> bool:
    """Gives the task a prompt, unless it has one open. False if this host cannot show any."""
    record = await call.service.store.records.get(_NAMESPACE, view.id)
    if await prompt_of(call, view):
        return True
    return await _issue(call, view, record.revision if record else 0)


async def prompt_of(call: McpCall, view: Continuation) -> OpenPrompt | None:
    """The open prompt, if it is this caller's and this host would show exactly what was issued."""
    if view.status != "pending":
        return None
    record = await call.service.store.records.get(_NAMESPACE, view.id)
    if record is None or (receipt := FormReceipt.decode(record.value)) is None:
        return None
    prompt = await prompt_for_host(call, view, receipt.problem)
    if prompt is None or (receipt.caller, receipt.digest) != (call.caller.name, prompt.digest):
        return None
    return OpenPrompt(prompt, receipt, record.revision)


async def close_prompt(
    call: McpCall, view: Continuation, opened: OpenPrompt, reply: types.ElicitResult | None
) -> None:
    """Takes the reply. An answer that does not fit opens the form again, with the reason."""
    receipt = opened.receipt
    with anyio.CancelScope(shield=True):
        problem = (await deliver(call, receipt, reply)).problem
        if problem and receipt.showing < MOST_SHOWINGS:
            await _issue(call, view, opened.revision, receipt.showing + 1, problem)
        else:
            # Emptied rather than deleted, which would let a later receipt have this one's revision.
            await call.service.store.records.put(_NAMESPACE, view.id, "", opened.revision, view.expires_at)


async def show_prompts(call: McpCall, id: str) -> None:
    """In 2025-11-25 a task's prompts travel on the call that waits for its result."""
    while opened := await prompt_of(call, view := await call.service.get(id)):
        if isinstance(opened.prompt, UrlPrompt):
            reply = await offer(call, opened.prompt, opened.receipt)
        else:
            reply = await hold_open(call, opened.prompt, opened.receipt)
        if reply is None:
            return  # Nobody saw it to the end, so it stays open for the next such call.
        await close_prompt(call, view, opened, reply)


async def _issue(
    call: McpCall, view: Continuation, revision: int, showing: int = 1, problem: str | None = None
) -> bool:
    prompt = await prompt_for_host(call, view, problem)
    if prompt is None:
        return False
    receipt = call.receipt(prompt, replace(view, token=None), showing, problem)
    # If this loses a race, the winner's receipt serves as well.
    await call.service.store.records.put(_NAMESPACE, view.id, receipt.encode(), revision, view.expires_at)
    return True
