"""/v1/events: the store's feed as server-sent events.

Each reader pulls from the store by its own cursor, so nothing queues up for a slow one.
"""

import json
import logging
from contextlib import suppress

import anyio
import anyio.lowlevel
from starlette.requests import Request
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from ....core import Refusal
from ....core.ports import FeedEntry, Watch
from ...web.runtime import PING_SECONDS, STALL_SECONDS, OpenRequests
from . import operations

# An event may be as large as a request, and a stalled reader keeps one batch in memory.
_BATCH = 32
_BATCH_OF_OTHERS = 256
_PING = ": ping\n\n"
_HEADERS = [
    (b"content-type", b"text/event-stream; charset=utf-8"),
    (b"cache-control", b"no-store, no-transform"),
    (b"x-accel-buffering", b"no"),
]
_log = logging.getLogger("pausemesh.http")


async def events(requests: OpenRequests, request: Request) -> Response:
    service = requests.service(request)
    # A browser reconnects to the same URL, so the header is the newer of the two.
    after = operations.query(request, ["after"]).get("after")
    cursor = request.headers.get("last-event-id") or after
    opening = ": ready\n\n"
    if cursor == "now":
        cursor = await service.store.log.end()
        opening = f": ready\nid: {cursor}\n\n"
    # A bad cursor is refused here, while there is still a status to say it with.
    await service.store.log.feed(cursor, 1, service.caller.name)
    return _Stream(requests, request, cursor, opening)


class _Stream(Response):
    def __init__(self, requests: OpenRequests, request: Request, cursor: str | None, opening: str) -> None:
        self._requests = requests
        self._request = request
        self._cursor = cursor
        self._opening = opening

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        """Raises a refusal only before the response has begun."""
        with self._requests.service(self._request).watch() as watch, suppress(OSError):
            await send({"type": "http.response.start", "status": 200, "headers": list(_HEADERS)})
            if self._request.method != "HEAD":
                with self._requests.keep_open(self._request):
                    try:
                        await self._follow(watch, send)
                    except Refusal as refusal:
                        # The client reconnects, and is then told with a status what is wrong.
                        _log.info("ended an event stream", extra={"facts": {"code": refusal.code}})
                    except TimeoutError:
                        _log.info("dropped a slow reader of the event stream")
            with anyio.move_on_after(1):
                await send({"type": "http.response.body", "body": b""})

    async def _follow(self, watch: Watch, send: Send) -> None:
        service, cursor = self._requests.service(self._request), self._cursor
        await _write(send, self._opening)
        ping_at = anyio.current_time() + PING_SECONDS
        batch = _BATCH
        while True:
            entries, moved = await service.feed(cursor, batch)
            # Other owners' events wake nobody, so there may be many to pass over.
            batch = _BATCH if entries or moved == cursor else _BATCH_OF_OTHERS
            if entries or anyio.current_time() >= ping_at:
                # The middleware looks at the key before each write, so pings also end a revoked key's stream.
                await _write(send, "".join(map(_frame, entries)) or _PING)
                ping_at = anyio.current_time() + PING_SECONDS
            if moved == cursor:
                while not await watch.changed(max(0, ping_at - anyio.current_time())):
                    moved = service.store.log.skip_ahead(moved)
                    await _write(send, _PING)
                    ping_at = anyio.current_time() + PING_SECONDS
            else:
                await anyio.lowlevel.checkpoint()
            cursor = moved


def _frame(entry: FeedEntry) -> str:
    """In ASCII, since some clients also split lines at U+0085 and U+2028."""
    cursor, event = entry
    data = json.dumps(event.to_json(), separators=(",", ":"))
    return f"id: {cursor}\nevent: {event.type}\ndata: {data}\n\n"


async def _write(send: Send, frame: str) -> None:
    with anyio.fail_after(STALL_SECONDS):
        await send({"type": "http.response.body", "body": frame.encode("ascii"), "more_body": True})
