"""The projection routes: the binding is in the query, and ours wherever the query is silent."""

from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from functools import partial
from typing import Any

import anyio.to_thread
from starlette.requests import Request
from starlette.responses import Response

from ....adapters import a2a, ag_ui, mcp
from ....adapters.projection import Projection
from ....core import Continuation, Refusal
from ..open_requests import OpenRequests
from . import reading
from .continuations import reply


@dataclass(frozen=True, slots=True)
class Protocol:
    title: str
    binding: type[Any]
    our_binding: Callable[[Continuation], Any]
    project: Callable[..., Projection]

    @property
    def parameters(self) -> list[str]:
        return [field.name for field in fields(self.binding)]


PROTOCOLS = {
    "mcp": Protocol("MCP", mcp.Binding, mcp.our_binding, mcp.project),
    "a2a": Protocol("A2A", a2a.Binding, a2a.our_binding, a2a.project),
    "ag-ui": Protocol("AG-UI", ag_ui.Binding, ag_ui.our_binding, ag_ui.project),
}


async def project(protocol: Protocol, requests: OpenRequests, request: Request) -> Response:
    given = reading.query(request, protocol.parameters)
    for name, value in given.items():
        if not value:
            raise Refusal("INVALID_REQUEST", f"`{name}` is empty. Give a value, or leave it out for ours.")
    view = await requests.service(request).get(request.path_params["id"])
    binding = replace(protocol.our_binding(view), **given)
    url_hosts = requests.runtime.settings.url_hosts
    projection = await anyio.to_thread.run_sync(partial(protocol.project, view, binding, url_hosts=url_hosts))
    return reply(projection.to_json())
