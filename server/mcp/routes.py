"""The ways to reach the person, in the order that they are tried."""

from typing import Protocol

from ...core import Continuation, Via
from .calls import Call, Outcome, shown
from .form_route import FormRoute

_NO_ROUTE = (
    "The person has not been shown this. Ask the user to open PauseMesh themselves and answer it there."
)


class Route(Protocol):
    via: Via

    def reaches(self, call: Call, view: Continuation) -> bool:
        """Whether this host can show this question this way."""
        ...

    async def ask(self, call: Call, view: Continuation) -> Outcome: ...


ROUTES: tuple[Route, ...] = (FormRoute(),)


def route_for(call: Call, view: Continuation) -> Route | None:
    return next((route for route in ROUTES if route.reaches(call, view)), None)


def via_for(call: Call, view: Continuation) -> Via | None:
    route = route_for(call, view)
    return route.via if route else None


async def ask_the_person(call: Call, view: Continuation) -> Outcome:
    route = route_for(call, view)
    return await route.ask(call, view) if route else shown(view, _NO_ROUTE)
