"""The table of routes under /v1, from which both the router and the OpenAPI document are built."""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field, replace
from datetime import date
from functools import partial
from typing import Any, get_type_hints

from starlette.requests import Request
from starlette.responses import Response

from ....adapters.projection import Projection
from ....adapters.rest import ACCESS, AUDIT, ONE, POLICY, ROUTES, Access, History, PublishedPolicy
from ....core import Continuation, arguments
from ....core.model import Until
from ....core.operations import OPERATIONS
from ....core.workspaces import Changed
from ...web.runtime import Runtime
from . import operations, stream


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
    handle: Callable[[Runtime, Request], Awaitable[Response]]
    result: type[Any] | None = Continuation
    """The type of the result. None stands for the event stream, and `str` for CSV."""
    body: type[arguments.Arguments] | None = None
    query: Mapping[str, Any] = field(default_factory=dict[str, Any])
    """The type of each parameter."""


# The routes that do more than pass on their arguments and return the result.
_OVERRIDES: dict[str, dict[str, Any]] = {
    "pause": {"handle": operations.pause},
    "get": {
        "handle": operations.get,
        "summary": "Read it, or wait until it is settled or its work has ended",
        "query": {"wait": arguments.Duration, "until": Until},
    },
    "history": {"handle": operations.history, "result": History},
    "diff": {"result": Diff, "query": {"workspace": arguments.Text, "outcome": bool}},
    "restore": {"handle": operations.restore},
}


def _endpoint(name: str) -> Endpoint:
    operation, (method, path) = OPERATIONS[name], ROUTES[name]
    handle = partial(operations.change if operation.changes else operations.read, name)
    endpoint = Endpoint(method, path, name, operation.summary, handle, operation.result)
    if operation.changes:
        endpoint = replace(endpoint, body=operation.arguments)
    else:
        types = get_type_hints(operation.arguments, include_extras=True)
        endpoint = replace(endpoint, query={each: types[each] for each in operations.parameters(name)})
    return replace(endpoint, **_OVERRIDES.get(name, {}))


ENDPOINTS = (
    # `wait` has no route of its own: it is `get` with `?wait=`.
    *(_endpoint(name) for name in OPERATIONS if name != "wait"),
    *(
        Endpoint(
            "GET",
            f"{ONE}/projections/{name}",
            f"project_{name.replace('-', '_')}",
            f"Show it as {protocol.title} does, with what is lost",
            partial(operations.project, protocol),
            Projection,
            query=dict.fromkeys(protocol.parameters, arguments.Text),
        )
        for name, protocol in operations.PROTOCOLS.items()
    ),
    Endpoint("GET", ACCESS, "access", "Check your key", operations.access, Access),
    Endpoint(
        "GET",
        POLICY,
        "policy",
        "Read the rules that a hook or a guard applies",
        operations.policy,
        PublishedPolicy,
    ),
    Endpoint(
        "GET",
        AUDIT,
        "audit",
        "Download the audit as CSV",
        operations.audit,
        str,
        query={"since": date, "until": date},
    ),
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
