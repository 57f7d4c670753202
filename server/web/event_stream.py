"""A response of server-sent events, for the REST feed and the inbox's live updates."""

import logging
from collections.abc import Awaitable, Callable
from contextlib import AbstractContextManager, suppress
from functools import partial

import anyio
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from ...core import Refusal
from ...core.ports import Watch
from .runtime import Runtime

logger = logging.getLogger("pausemesh.http")

PING_SECONDS = 5.0
_STALL_SECONDS = 30.0
_HEADERS = [
    (b"content-type", b"text/event-stream; charset=utf-8"),
    (b"cache-control", b"no-store, no-transform"),
    (b"x-accel-buffering", b"no"),
]

WriteFrame = Callable[[str], Awaitable[None]]


class EventStream(Response):
    """Streams until `follow` returns, the client leaves or stops reading, or the server stops.

    Args:
        watching: The result of `service.watch()`. It is entered before the response begins, so that a caller
            with too many open waits is refused with an HTTP status.
        follow: Writes the frames. It is given the open watch and the function to write with.
    """

    def __init__(
        self,
        runtime: Runtime,
        watching: AbstractContextManager[Watch],
        follow: Callable[[Watch, WriteFrame], Awaitable[None]],
    ) -> None:
        self._runtime = runtime
        self._watching = watching
        self._follow = follow

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        with self._watching as watch, suppress(OSError):
            await send({"type": "http.response.start", "status": 200, "headers": list(_HEADERS)})
            if scope["method"] != "HEAD":
                with self._runtime.keep_open(receive):
                    try:
                        await self._follow(watch, partial(_write, send))
                    except Refusal as refusal:
                        # The client reconnects, and then gets the refusal with an HTTP status.
                        logger.info("ended an event stream", extra={"facts": {"code": refusal.code}})
                    except TimeoutError:
                        logger.info("dropped a slow reader of the event stream")
            with anyio.move_on_after(1):
                await send({"type": "http.response.body", "body": b""})


async def _write(send: Send, frame: str) -> None:
    with anyio.fail_after(_STALL_SECONDS):
        await send({"type": "http.response.body", "body": frame.encode("utf-8"), "more_body": True})
