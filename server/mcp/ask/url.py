"""Asking the person to open a page. Whatever happens there, their consent here answers nothing."""

import logging
from abc import ABC, abstractmethod
from dataclasses import replace

import mcp_types as types

from ....adapters.mcp import FormReceipt, UrlPrompt, authorization_url, url_prompt_for
from ....adapters.mcp.prompts import REVISION_WITH_URLS
from ....core import Continuation, Via
from ..background import background_of
from ..calls import McpCall, Outcome, shown, who_is_told
from .prompting import as_asked, first_round, hold_open, in_rounds, modes_of, until_settled

log = logging.getLogger("pausemesh.mcp")

_ON_THE_PAGE = "Open the page to read it all, and answer there."
_OPENED = "The person agreed to open the page, which does not mean that they have finished there."
_NOT_OPENED = (
    "The person did not open the page, which is neither a yes nor a no. If they want the link again, "
    "call resume with only the id."
)


class _UrlRoute(ABC):
    @abstractmethod
    async def url(self, call: McpCall, view: Continuation) -> str | None:
        """Where to send the person, if anywhere. It answers for the URL being safe to show."""

    async def prompt(self, call: McpCall, view: Continuation, problem: str | None = None) -> UrlPrompt | None:
        url = await self.url(call, view)
        return url_prompt_for(view, url, call.binding.revision) if url else None

    async def ask(self, call: McpCall, view: Continuation) -> Outcome | None:
        prompt = await self.prompt(call, view)
        if prompt is None:
            return None
        receipt = call.receipt(prompt, view)
        if in_rounds(call):
            return first_round(call, prompt, receipt)
        return await take_consent(call, receipt, await offer(call, prompt, receipt))


class AuthorizationRoute(_UrlRoute):
    via: Via | None = None

    def fits(self, call: McpCall, view: Continuation) -> bool:
        return _has_urls(call) and authorization_url(view, call.settings.url_hosts) is not None

    async def url(self, call: McpCall, view: Continuation) -> str | None:
        return authorization_url(view, call.settings.url_hosts)


class InboxRoute(_UrlRoute):
    via: Via | None = "inbox"

    def fits(self, call: McpCall, view: Continuation) -> bool:
        return _has_urls(call) and view.kind != "authorization" and call.inbox is not None

    async def url(self, call: McpCall, view: Continuation) -> str | None:
        try:
            return await call.inbox.link(view.id) if call.inbox else None
        except OSError:
            log.exception("the inbox could not be started")
            return None

    async def prompt(self, call: McpCall, view: Continuation, problem: str | None = None) -> UrlPrompt | None:
        prompt = await super().prompt(call, view)
        return prompt and replace(prompt, message=f"{_ON_THE_PAGE}\n{prompt.message}")


def _has_urls(call: McpCall) -> bool:
    modes = None if call.host.drops_links else modes_of(call)
    return modes is not None and modes.url is not None and call.binding.revision >= REVISION_WITH_URLS


async def offer(call: McpCall, prompt: UrlPrompt, receipt: FormReceipt) -> types.ElicitResult | None:
    """Shows the prompt within the call, and later tells the host when the person's visit is over."""

    async def notify() -> None:
        await until_settled(call, receipt.id, progress=False)
        params = {"elicitationId": receipt.nonce, **call.binding.related}
        await call.context.session.send_notification(
            types.ElicitCompleteNotification.model_validate({"params": params})
        )

    reply = await hold_open(call, prompt, receipt)
    if reply is None or reply.action == "accept":
        background_of(call.context).start(f"completion {receipt.nonce}", notify)
    return reply


async def take_consent(call: McpCall, receipt: FormReceipt, reply: types.ElicitResult | None) -> Outcome:
    view = as_asked(await call.service.get(receipt.id), receipt)
    agreed = reply is not None and reply.action == "accept"
    return shown(view, _OPENED if agreed else f"{_NOT_OPENED} {who_is_told(call)}")
