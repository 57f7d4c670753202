"""Tells an open page that it is out of date. The page then fetches itself, so no content travels here."""

from contextlib import suppress

import anyio
from starlette.requests import Request
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from ...core import Refusal
from ...core.ports import Watch
from ..web.runtime import PING_SECONDS, STALL_SECONDS, OpenRequests
from . import access

# However busy the store is, a page is redrawn no more often than this.
_REST_SECONDS = 0.3
_HEADERS = [
    (b"content-type", b"text/event-stream"),
    (b"cache-control", b"no-store, no-transform"),
    (b"x-accel-buffering", b"no"),
]


async def changes(requests: OpenRequests, request: Request, visitor: access.Visitor) -> Response:
    stream = _Stream(requests, request, visitor)
    await stream.position()
    return stream


class _Stream(Response):
    def __init__(self, requests: OpenRequests, request: Request, visitor: access.Visitor) -> None:
        self._requests = requests
        self._request = request
        self._visitor = visitor
        self._service = requests.runtime.service.acting_as(visitor.caller)
        self._id = request.query_params.get("id")

    async def position(self) -> str:
        """What a page has as its `data-seen` if it is up to date."""
        if self._id is None:
            return await self._service.store.log.end()
        return str((await self._service.get(self._id)).version)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        with self._service.watch(self._id) as watch, suppress(OSError):
            await send({"type": "http.response.start", "status": 200, "headers": list(_HEADERS)})
            if self._request.method != "HEAD":
                # The browser connects again by itself, and is then told with a status what is wrong.
                with self._requests.keep_open(self._request), suppress(Refusal, TimeoutError):
                    await self._follow(watch, send)
            with anyio.move_on_after(1):
                await send({"type": "http.response.body", "body": b""})

    async def _follow(self, watch: Watch, send: Send) -> None:
        while await self._visitor.stands():
            frame = f"retry: 1000\ndata: {await self.position()}\n\n"
            with anyio.fail_after(STALL_SECONDS):
                await send({"type": "http.response.body", "body": frame.encode("utf-8"), "more_body": True})
            await anyio.sleep(_REST_SECONDS)
            await watch.changed(PING_SECONDS)
