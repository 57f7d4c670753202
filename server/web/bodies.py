"""Request bodies: read up to the limit and no further, before any surface sees them."""

import anyio
from starlette.datastructures import Headers
from starlette.requests import ClientDisconnect
from starlette.responses import Response
from starlette.types import Message, Receive, Send

from .rejections import Rejection

_ARRIVAL_SECONDS = 60.0
_STALL_SECONDS = 7.0
_LINGER_SECONDS = 2.0


class Body:
    """Is the `receive` that a surface is given, once `read` has returned."""

    __slots__ = ("_content", "_declared", "_receive", "_unread", "announced")

    def __init__(self, headers: Headers, receive: Receive) -> None:
        self._receive = receive
        self._declared = headers.get("content-length", "0").lstrip("0")
        self._content: bytes | None = None
        self.announced = self._unread = bool(self._declared) or "transfer-encoding" in headers

    async def read(self, limit: int) -> None:
        declared = self._declared
        if declared.isdecimal() and (len(declared) > 20 or int(declared) > limit):
            raise _too_large(limit)
        content, more = bytearray(), True
        arrives_by = anyio.current_time() + _ARRIVAL_SECONDS
        with anyio.CancelScope() as waiting:
            while more:
                waiting.deadline = min(arrives_by, anyio.current_time() + _STALL_SECONDS)
                message = await self._receive()
                if message["type"] == "http.disconnect":
                    raise ClientDisconnect
                more = self._unread = message.get("more_body", False)
                if len(content) + len(chunk := message.get("body", b"")) > limit:
                    raise _too_large(limit)
                content += chunk
        if more:
            raise Rejection(408, "INVALID_REQUEST", "The body took too long to arrive. Send it again.")
        self._content = bytes(content)

    async def __call__(self) -> Message:
        if self._content is None:
            return await self._receive()
        content, self._content = self._content, None
        return {"type": "http.request", "body": content, "more_body": False}

    async def turn_away(self, response: Response, send: Send) -> None:
        """Send a refusal now, whether or not the client has finished sending."""
        if self._unread:
            response.headers["connection"] = "close"
        await send(
            {"type": "http.response.start", "status": response.status_code, "headers": response.raw_headers}
        )
        await send({"type": "http.response.body", "body": response.body, "more_body": self._unread})
        if self._unread:
            # Closing on unread bytes resets the connection, and the client would never see why.
            with anyio.move_on_after(_LINGER_SECONDS):
                while (await self._receive()).get("more_body"):
                    pass
            await send({"type": "http.response.body"})


def _too_large(limit: int) -> Rejection:
    return Rejection(413, "TOO_LARGE", f"The body is over the limit of {limit:,} bytes. Send less.")
