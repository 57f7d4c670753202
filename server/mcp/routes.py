"""The ways to reach the person, in the order that they are tried."""

from typing import Protocol

import mcp_types as types

from ...adapters.mcp import Prompt, authorization_url
from ...core import Continuation, Via
from .calls import Call, Outcome, shown
from .form_route import FormRoute, take_form
from .prompting import second_round
from .url_route import UrlRoute, take_consent

_NO_ROUTE = (
    "The person has not been shown this. Ask the user to open PauseMesh themselves and answer it there."
)
_HOST_NOT_LISTED = (
    "The person has not been shown this link, because its host is not listed in PAUSEMESH_URL_HOSTS. "
    "Do not open it or pass it on. Tell the user: whoever runs PauseMesh can list the host."
)
_NO_URL_MODE = (
    "The person has not been shown this link, because this MCP host has no URL prompts. "
    "Give the user the url to open themselves; do not open it for them."
)


class Route(Protocol):
    @property
    def via(self) -> Via | None: ...

    def prompt(self, call: Call, view: Continuation, problem: str | None = None) -> Prompt | None:
        """What this host would show, if it can show this question this way."""
        ...

    async def ask(self, call: Call, view: Continuation) -> Outcome: ...


def _own_url(call: Call, view: Continuation) -> str | None:
    return authorization_url(view, call.settings.url_hosts)


ROUTES: tuple[Route, ...] = (FormRoute(), UrlRoute(_own_url))


def route_for(call: Call, view: Continuation) -> Route | None:
    return next((route for route in ROUTES if route.prompt(call, view)), None)


def via_for(call: Call, view: Continuation) -> Via | None:
    route = route_for(call, view)
    return route.via if route else None


def why_not_shown(call: Call, view: Continuation) -> str:
    if view.kind != "authorization":
        return _NO_ROUTE
    return _NO_URL_MODE if _own_url(call, view) else _HOST_NOT_LISTED


async def ask_the_person(call: Call, view: Continuation) -> Outcome:
    route = route_for(call, view)
    return await route.ask(call, view) if route else shown(view, why_not_shown(call, view))


async def take_reply(call: Call, params: types.CallToolRequestParams) -> Outcome:
    receipt, reply = second_round(params)
    return await (take_consent if receipt.mode == "url" else take_form)(call, receipt, reply)
