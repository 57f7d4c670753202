"""Large MCP results pass the SDK's HTTP transport as short marks, and are put back as they are sent.

That transport goes over a result several times in one turn of the event loop, where one pass will do.
"""

import secrets
from typing import Any, cast

from mcp.server import CallNext, HandlerResult
from starlette.requests import Request
from starlette.types import Message, Scope, Send

from ...core import values
from ..mcp.calls import Context
from ..turns import turn

_TAKEN = "pausemesh.mcp_results"
_LARGE = 256 * 1024
_PARTS = ("content", "contents", "structuredContent")


async def take_out(ctx: Context, call_next: CallNext) -> HandlerResult:
    result = await call_next(ctx)
    if isinstance(result, dict) and _is_large(result):
        taken: dict[bytes, bytes] = cast("Request", ctx.request).scope[_TAKEN]
        ours = turn()
        for name in result.keys() & _PARTS:
            mark = secrets.token_hex(16)
            taken[f'"{mark}"'.encode()] = await ours.after(values.encode, result[name])
            result[name] = mark
    return result


def putting_back(scope: Scope, send: Send) -> Send:
    """The `send` for a request with this scope."""
    taken = scope[_TAKEN] = dict[bytes, bytes]()

    async def send_whole(message: Message) -> None:
        if taken and message["type"] == "http.response.start":
            message["headers"] = [each for each in message["headers"] if each[0] != b"content-length"]
        elif taken:
            for mark in [mark for mark in taken if mark in message.get("body", b"")]:
                message["body"] = message["body"].replace(mark, taken.pop(mark), 1)
        await send(message)

    return send_whole


def _is_large(result: dict[str, Any]) -> bool:
    """Its text has all that its structure has."""
    return any(
        len(part.get("text", "")) > _LARGE for part in result.get("content") or result.get("contents") or ()
    )
