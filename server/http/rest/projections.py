"""The projection routes: the binding is in the query, and ours wherever the query is silent."""

import io
import json
from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from typing import Any

from starlette.requests import Request
from starlette.responses import Response

from ....adapters import a2a, ag_ui, mcp
from ....adapters.projection import Projection
from ....core import Continuation, Refusal
from ...web.open_requests import OpenRequests
from . import reading


@dataclass(frozen=True, slots=True)
class Protocol:
    title: str
    binding: type[Any]
    our_binding: Callable[[Continuation], Any]
    project: Callable[..., Projection]

    @property
    def parameters(self) -> list[str]:
        return [field.name for field in fields(self.binding)]


_ENCODER = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"))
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
    service = requests.service(request)
    view = await service.get(request.path_params["id"])
    binding = replace(protocol.our_binding(view), **given)
    url_hosts = requests.runtime.settings.url_hosts

    def body() -> bytes:
        """Piece by piece, since a projection may hold the view four times."""
        projection = protocol.project(view, binding, url_hosts=url_hosts)
        text = io.BytesIO()
        text.writelines(piece.encode("utf-8") for piece in _ENCODER.iterencode(projection.to_json()))
        return text.getvalue()

    return Response(await service.aside(body), media_type="application/json")
