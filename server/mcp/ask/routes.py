"""Chooses how to show a question to the person behind an MCP host.

A route is one way of asking. They are tried in this order, and the first that fits and works is used:

1. A form in the host.
2. A link prompt in the host, to an authorization's own URL.
3. A link prompt in the host, to the question's page in the inbox.
4. An MCP Apps card in the chat.
5. The inbox page, opened in this machine's browser.

The first three are in `prompting.py`, and the card is in `card.py`. If none works, the result tells the model
where the person can answer. Whatever happens, the pause keeps waiting until someone answers it.
"""

from datetime import timedelta
from typing import Protocol

from ....adapters.mcp import Prompt, authorization_url
from ....core import Continuation, Via
from ..calls import McpCall, Outcome, notice_sentence, view_result
from .card import CardRoute
from .prompting import (
    AuthorizationRoute,
    FormRoute,
    InboxRoute,
)

_REOPEN_AFTER = timedelta(minutes=2)

_NAMESPACE = "mcp-browser"
_OPENED = "The question was opened in the user's browser, for them to answer there."
_OPENED_EARLIER = (
    "The question was opened in the user's browser earlier. If they no longer have the page, "
    "call resume with only the id; it opens at most once in two minutes."
)

_NO_ROUTE = "The person has not been shown this. Tell the user that it is waiting, and where to answer."
_HOST_NOT_LISTED = (
    "The person has not been shown this link, because its host is not listed in PAUSEMESH_URL_HOSTS. "
    "Do not open it or pass it on. Tell the user: whoever runs PauseMesh can list the host."
)
_NO_URL_MODE = (
    "The person has not been shown this link, because this MCP host has no URL prompts. "
    "Give the user the url to open themselves; do not open it for them."
)


class AskRoute(Protocol):
    @property
    def via(self) -> Via | None: ...

    def fits(self, call: McpCall, view: Continuation) -> bool:
        """Whether this route can show `view` in this host. It is also called before the pause is stored."""
        ...

    async def ask(self, call: McpCall, view: Continuation) -> Outcome | None:
        """Show the question. Return None if that fails, so that the next route is tried."""
        ...


class BrowserRoute:
    via: Via | None = "inbox"

    def fits(self, call: McpCall, view: Continuation) -> bool:
        return view.kind != "authorization" and call.inbox is not None and call.inbox.can_open

    async def ask(self, call: McpCall, view: Continuation) -> Outcome | None:
        # The time is kept in the store, because a host may start several processes. It is written before the
        # browser opens, so that only one of several racing calls opens it.
        records, now = call.service.store.records, (await call.service.store.log.now()).timestamp()
        last = await records.get(_NAMESPACE, view.id)
        asked_again = view.first is None  # Only `resume` asks again. A repeated `pause` is just a retry.
        if last and not (asked_again and now - last.value >= _REOPEN_AFTER.total_seconds()):
            return view_result(view, _OPENED_EARLIER)
        if not await records.put(_NAMESPACE, view.id, now, last.revision if last else 0, view.expires_at):
            return view_result(view, _OPENED_EARLIER)
        if call.inbox and await call.inbox.open(view.id):
            return view_result(view, _OPENED)
        await records.delete(_NAMESPACE, view.id)
        return None


_PROMPTS = (FormRoute(), AuthorizationRoute(), InboxRoute())
_OTHERS = (CardRoute(), BrowserRoute())
_ROUTES: tuple[AskRoute, ...] = (*_PROMPTS, *_OTHERS)


def via_for(call: McpCall, view: Continuation) -> Via | None:
    """The surface on which `view` will be asked, to record as its `asked_via`."""
    return next((route.via for route in _ROUTES if route.fits(call, view)), None)


async def prompt_for_host(call: McpCall, view: Continuation, problem: str | None = None) -> Prompt | None:
    """The form or the link that this host would show, if any."""
    route = next((route for route in _PROMPTS if route.fits(call, view)), None)
    return await route.prompt(call, view, problem) if route else None


def why_not_shown(call: McpCall, view: Continuation) -> str:
    why = _NO_ROUTE
    if view.kind == "authorization":
        why = _NO_URL_MODE if authorization_url(view, call.settings.url_hosts) else _HOST_NOT_LISTED
    return f"{why} {notice_sentence(call)}"


async def ask_the_person(call: McpCall, view: Continuation, *, prompts: bool = True) -> Outcome:
    """Show `view` by the first route that works. Without `prompts`, skip the host's forms and links."""
    for route in _ROUTES if prompts else _OTHERS:
        if route.fits(call, view) and (outcome := await route.ask(call, view)):
            return outcome
    return view_result(view, why_not_shown(call, view))
