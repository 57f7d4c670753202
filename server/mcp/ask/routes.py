"""The ways to reach the person, in the order that they are tried."""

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
        """Whether this host can be asked this question this way. It runs before the pause is recorded."""
        ...

    async def ask(self, call: McpCall, view: Continuation) -> Outcome | None:
        """None if it turns out not to work, and the next route is tried."""
        ...


class BrowserRoute:
    via: Via | None = "inbox"

    def fits(self, call: McpCall, view: Continuation) -> bool:
        return view.kind != "authorization" and call.inbox is not None and call.inbox.can_open

    async def ask(self, call: McpCall, view: Continuation) -> Outcome | None:
        # Noted in the store, since a host may start several processes, and before the browser is, so that
        # of calls that race only one opens it.
        records, now = call.service.store.records, (await call.service.store.log.now()).timestamp()
        last = await records.get(_NAMESPACE, view.id)
        asked_again = view.first is None  # A repeated `pause` is a retry, and only `resume` a wish.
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
    for route in _ROUTES if prompts else _OTHERS:
        if route.fits(call, view) and (outcome := await route.ask(call, view)):
            return outcome
    return view_result(view, why_not_shown(call, view))
