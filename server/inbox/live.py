"""Tells an open page that it is out of date. The page then reloads its content, so none is sent here."""

import anyio
from starlette.requests import Request
from starlette.responses import Response

from ...core.ports import Watch
from ..web.event_stream import PING_SECONDS, EventStream, WriteFrame
from .access import Visitor

# However busy the store is, a page is redrawn no more often than this.
_REDRAW_SECONDS = 0.3


async def changes(request: Request, visitor: Visitor) -> Response:
    service, id = visitor.service, request.query_params.get("id")

    async def position() -> str:
        """The value that an up-to-date page has in its `data-seen` attribute."""
        return await service.store.log.end() if id is None else str((await service.get(id)).version)

    async def follow(watch: Watch, write: WriteFrame) -> None:
        while await visitor.is_still_signed_in():
            await write(f"retry: 1000\ndata: {await position()}\n\n")
            await anyio.sleep(_REDRAW_SECONDS)
            await watch.changed(PING_SECONDS)
        # No page has seen this, so it fetches itself, and learns that its reader is no longer let in.
        await write("data: signed-out\n\n")

    await position()  # Refuses an unknown id while that can still be done with an HTTP status.
    return EventStream(visitor.runtime, service.watch(id), follow)
