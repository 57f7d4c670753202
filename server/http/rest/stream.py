"""/v1/events: the store's feed as server-sent events.

Each reader pulls from the store by its own cursor, so nothing queues up for a slow one.
"""

import json
from functools import partial

import anyio
import anyio.lowlevel
from starlette.requests import Request
from starlette.responses import Response

from ....core import Continuations
from ....core.ports import FeedEntry, Watch
from ...web.event_stream import PING_SECONDS, EventStream, WriteFrame
from ...web.runtime import Runtime
from . import operations

# An event may be as large as a request, and a stalled reader keeps one batch in memory.
_BATCH = 32
_BATCH_OF_OTHERS = 256
_PING = ": ping\n\n"


async def events(runtime: Runtime, request: Request) -> Response:
    service = operations.service_of(runtime, request)
    # A browser reconnects to the same URL, so the header is the newer of the two.
    after = operations.query(request, ["after"]).get("after")
    cursor = request.headers.get("last-event-id") or after
    opening = ": ready\n\n"
    if cursor == "now":
        cursor = await service.store.log.end()
        opening = f": ready\nid: {cursor}\n\n"
    # Try the cursor now, while a bad one can still be refused with an HTTP status.
    await service.store.log.feed(cursor, 1, service.caller.name)
    return EventStream(runtime, service.watch(), partial(_follow, service, cursor, opening))


async def _follow(
    service: Continuations, cursor: str | None, opening: str, watch: Watch, write: WriteFrame
) -> None:
    await write(opening)
    ping_at = anyio.current_time() + PING_SECONDS
    batch = _BATCH
    while True:
        entries, moved = await service.feed(cursor, batch)
        # Other owners' events do not wake this stream, so there may be many to skip.
        batch = _BATCH if entries or moved == cursor else _BATCH_OF_OTHERS
        if entries or anyio.current_time() >= ping_at:
            # The middleware checks the key before each write, so a ping also ends a revoked key's stream.
            await write("".join(map(_frame, entries)) or _PING)
            ping_at = anyio.current_time() + PING_SECONDS
        if moved == cursor:
            while not await watch.changed(max(0, ping_at - anyio.current_time())):
                moved = service.store.log.skip_ahead(moved)
                await write(_PING)
                ping_at = anyio.current_time() + PING_SECONDS
        else:
            await anyio.lowlevel.checkpoint()
        cursor = moved


def _frame(entry: FeedEntry) -> str:
    """The JSON is escaped to ASCII, because some clients also split lines at U+0085 and U+2028."""
    cursor, event = entry
    data = json.dumps(event.to_json(), separators=(",", ":"))
    return f"id: {cursor}\nevent: {event.type}\ndata: {data}\n\n"
