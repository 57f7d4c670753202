"""The REST surface: everything under /v1, and its OpenAPI document."""

from collections.abc import AsyncGenerator
from contextlib import asynccontextmanager

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import BaseRoute, Route
from starlette.types import Receive, Scope, Send

from ....core import Refusal
from ...web.problems import problem
from ...web.runtime import Runtime, mount_path
from .operations import json_response
from .table import ENDPOINTS, Endpoint


@asynccontextmanager
async def mount_surface(runtime: Runtime) -> AsyncGenerator[list[BaseRoute]]:
    paths: dict[str, dict[str, Endpoint]] = {}
    for endpoint in ENDPOINTS:
        paths.setdefault(endpoint.path, {})[endpoint.method] = endpoint
    routes = [Route(path, _Path(runtime, methods), methods=list(methods)) for path, methods in paths.items()]
    yield [*routes, Route("/openapi.json", _openapi)]


class _Path:
    """Serves every method of one path, so that a 405 can list them all."""

    def __init__(self, runtime: Runtime, methods: dict[str, Endpoint]) -> None:
        self._runtime = runtime
        self._methods = methods

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        endpoint = self._methods["GET" if scope["method"] == "HEAD" else scope["method"]]
        try:
            response = await endpoint.handle(self._runtime, Request(scope, receive))
            await response(scope, receive, send)
        except Refusal as refusal:
            await problem(refusal)(scope, receive, send)


def _openapi(request: Request) -> Response:
    """Not async, so that the first call imports FastAPI and builds the document off the event loop."""
    from .openapi import document

    return json_response(document() | {"servers": [{"url": mount_path(request.scope) or "/"}]})
