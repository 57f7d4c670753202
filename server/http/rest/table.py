"""Every route under /v1, once: the router and the OpenAPI document are both made from this."""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field, fields
from functools import partial
from typing import Any, get_type_hints

from starlette.requests import Request
from starlette.responses import Response

from ....adapters.projection import Projection
from ....core import Continuation, Event, Page, arguments
from ....core.operations import OPERATIONS
from ....core.workspaces import Changed
from ..open_requests import OpenRequests
from . import continuations, projections, stream

_ALL = "/v1/continuations"
_ONE = "/v1/continuations/{id}"


@dataclass(frozen=True, slots=True)
class History:
    events: list[Event]


@dataclass(frozen=True, slots=True)
class Diff:
    workspace: str
    changed: bool
    changes: list[Changed]
    notes: list[str]


@dataclass(frozen=True, slots=True)
class Endpoint:
    method: str
    path: str
    name: str
    summary: str
    handle: Callable[[OpenRequests, Request], Awaitable[Response]]
    result: type[Any] | None = Continuation
    """None is the event stream."""
    body: type[arguments.Arguments] | None = None
    query: Mapping[str, Any] = field(default_factory=dict[str, Any])
    """The type of each parameter."""


_CHANGES: dict[continuations.Change, str] = {
    "resume": "Answer it, with an approver's key or with its token and no key",
    "cancel": "Withdraw it while it is pending",
    "claim": "Become the one worker that acts on the answer",
    "report": "Renew the lease, or say how the work ended",
    "steer": "Send the holder a note",
    "stop": "Stop unclaimed work, ask its holder to stop, or close lost work",
    "pin": "Exempt it from retention, or no longer",
}
_FILTERS = get_type_hints(arguments.List, include_extras=True)

ENDPOINTS = (
    Endpoint("POST", _ALL, "pause", "Record a question", continuations.pause, body=arguments.Pause),
    Endpoint(
        "GET",
        _ALL,
        "list",
        "List continuations, newest first",
        continuations.page,
        Page,
        query={each.name: _FILTERS[each.name] for each in fields(arguments.List)},
    ),
    Endpoint(
        "GET",
        _ONE,
        "get",
        "Read it, or wait until it is settled",
        continuations.get,
        query={"wait": arguments.Duration},
    ),
    Endpoint(
        "GET", f"{_ONE}/events", "history", "Read its events, oldest first", continuations.history, History
    ),
    *(
        Endpoint(
            "POST",
            f"{_ONE}/{name}",
            name,
            summary,
            partial(continuations.change, name),
            body=OPERATIONS[name].arguments,
        )
        for name, summary in _CHANGES.items()
    ),
    Endpoint(
        "GET",
        f"{_ONE}/diff",
        "diff",
        "See what changed in its workspace since the pause",
        continuations.diff,
        Diff,
        query={"workspace": arguments.Text, "outcome": bool},
    ),
    Endpoint(
        "POST",
        f"{_ONE}/restore",
        "restore",
        "Rebuild its workspace in a directory of the server",
        continuations.restore,
        body=arguments.Restore,
    ),
    *(
        Endpoint(
            "GET",
            f"{_ONE}/projections/{name}",
            f"project_{name.replace('-', '_')}",
            f"Show it as {protocol.title} does, with what is lost",
            partial(projections.project, protocol),
            Projection,
            query=dict.fromkeys(protocol.parameters, arguments.Text),
        )
        for name, protocol in projections.PROTOCOLS.items()
    ),
    Endpoint("GET", "/v1/access", "access", "Check your key", continuations.access, continuations.Access),
    Endpoint(
        "GET",
        "/v1/events",
        "events",
        "Follow every event that you may read",
        stream.events,
        None,
        query={"after": str},
    ),
)
