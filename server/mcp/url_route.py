"""Asking the person to open a page. Whatever happens there, their consent here answers nothing."""

from collections.abc import Callable
from dataclasses import dataclass

import mcp_types as types

from ...adapters.mcp import Receipt, UrlPrompt, url_prompt_for
from ...core import Continuation, Via
from .calls import Call, Outcome, shown
from .errands import errands_of
from .prompting import as_asked, first_round, hold_open, in_rounds, modes_of, until_settled

_OPENED = "The person agreed to open the page, which does not mean that they have finished there."
_NOT_OPENED = (
    "The person did not open the page, which is neither a yes nor a no. If they want the link again, "
    "call resume with only the id."
)


@dataclass(frozen=True)
class UrlRoute:
    url_for: Callable[[Call, Continuation], str | None]
    """Where to send the person, if anywhere. It answers for the URL being safe to show."""
    via: Via | None = None

    def prompt(self, call: Call, view: Continuation, problem: str | None = None) -> UrlPrompt | None:
        modes = modes_of(call)
        url = self.url_for(call, view) if modes and modes.url is not None else None
        return url_prompt_for(view, url, call.binding.revision) if url else None

    async def ask(self, call: Call, view: Continuation) -> Outcome:
        prompt = self.prompt(call, view)
        if prompt is None:
            return shown(view)
        receipt = call.receipt(prompt, view)
        if in_rounds(call):
            return first_round(call, prompt, receipt)
        return await take_consent(call, receipt, await offer(call, prompt, receipt))


async def offer(call: Call, prompt: UrlPrompt, receipt: Receipt) -> types.ElicitResult | None:
    """Shows the prompt within the call, and later tells the host when the person's visit is over."""

    async def notify() -> None:
        await until_settled(call, receipt.id, progress=False)
        params = {"elicitationId": receipt.nonce, **call.binding.related}
        await call.context.session.send_notification(
            types.ElicitCompleteNotification.model_validate({"params": params})
        )

    reply = await hold_open(call, prompt, receipt)
    if reply is None or reply.action == "accept":
        errands_of(call.context).start(f"completion {receipt.nonce}", notify)
    return reply


async def take_consent(call: Call, receipt: Receipt, reply: types.ElicitResult | None) -> Outcome:
    view = as_asked(await call.service.get(receipt.id), receipt)
    return shown(view, _OPENED if reply and reply.action == "accept" else _NOT_OPENED)
