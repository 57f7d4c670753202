"""The REST surface: everything under /v1, and its OpenAPI document."""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import asynccontextmanager

from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import BaseRoute, Route
from starlette.types import Receive, Scope, Send

from ....core import Refusal
from ...web.problems import problem
from ...web.runtime import OpenRequests, Runtime
from .operations import NotJson, prefix, reply
from .table import ENDPOINTS, Endpoint


@asynccontextmanager
async def mount_surface(runtime: Runtime) -> AsyncGenerator[list[BaseRoute]]:
    requests = OpenRequests(runtime)
    paths: dict[str, dict[str, Endpoint]] = {}
    for endpoint in ENDPOINTS:
        paths.setdefault(endpoint.path, {})[endpoint.method] = endpoint
    routes = [Route(path, _Path(requests, methods), methods=list(methods)) for path, methods in paths.items()]
    releasing = asyncio.create_task(requests.release_on_stop())
    try:
        yield [*routes, Route("/openapi.json", _openapi)]
    finally:
        releasing.cancel()
        await asyncio.wait([releasing])


class _Path:
    """One path with all of its methods, so that a 405 names them all."""

    def __init__(self, requests: OpenRequests, methods: dict[str, Endpoint]) -> None:
        self._requests = requests
        self._methods = methods

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        endpoint = self._methods["GET" if scope["method"] == "HEAD" else scope["method"]]
        try:
            response = await endpoint.handle(self._requests, Request(scope, receive))
            await response(scope, receive, send)
        except Refusal as refusal:
            await problem(refusal, status=415 if isinstance(refusal, NotJson) else None)(scope, receive, send)
        except ClientDisconnect:
            pass


def _openapi(request: Request) -> Response:
    """Not async, so that the first call imports FastAPI and builds the document off the event loop."""
    from .openapi import document

    return reply(document() | {"servers": [{"url": prefix(request) or "/"}]})
