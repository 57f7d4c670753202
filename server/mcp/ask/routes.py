"""The ways to reach the person, in the order that they are tried."""

from typing import Protocol

import mcp_types as types

from ....adapters.mcp import Prompt, authorization_url
from ....core import Continuation, Via
from ..calls import McpCall, Outcome, shown, who_is_told
from .browser import BrowserRoute
from .card import CardRoute
from .form import FormRoute, take_form, take_notice
from .prompting import second_round
from .url import AuthorizationRoute, InboxRoute, take_consent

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


_PROMPTS = (FormRoute(), AuthorizationRoute(), InboxRoute())
_OTHERS = (CardRoute(), BrowserRoute())
ROUTES: tuple[AskRoute, ...] = (*_PROMPTS, *_OTHERS)


def via_for(call: McpCall, view: Continuation) -> Via | None:
    return next((route.via for route in ROUTES if route.fits(call, view)), None)


async def prompt_for_host(call: McpCall, view: Continuation, problem: str | None = None) -> Prompt | None:
    """The form or the link that this host would show, if any."""
    route = next((route for route in _PROMPTS if route.fits(call, view)), None)
    return await route.prompt(call, view, problem) if route else None


def why_not_shown(call: McpCall, view: Continuation) -> str:
    why = _NO_ROUTE
    if view.kind == "authorization":
        why = _NO_URL_MODE if authorization_url(view, call.settings.url_hosts) else _HOST_NOT_LISTED
    return f"{why} {who_is_told(call)}"


async def ask_the_person(call: McpCall, view: Continuation) -> Outcome:
    return await _first_of(ROUTES, call, view)


async def ask_without_prompt(call: McpCall, view: Continuation) -> Outcome:
    return await _first_of(_OTHERS, call, view)


async def _first_of(routes: tuple[AskRoute, ...], call: McpCall, view: Continuation) -> Outcome:
    for route in routes:
        if route.fits(call, view) and (outcome := await route.ask(call, view)):
            return outcome
    return shown(view, why_not_shown(call, view))


async def take_reply(call: McpCall, params: types.CallToolRequestParams) -> Outcome:
    receipt, reply = second_round(params)
    return await {"form": take_form, "url": take_consent, "notice": take_notice}[receipt.mode](
        call, receipt, reply
    )
