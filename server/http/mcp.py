"""MCP over streamable HTTP. It is the same server as on stdio, but each request acts as its key's holder.

The SDK's transport walks a result several times without yielding to the event loop. So the large parts of a
result are encoded once and replaced by placeholders, which are swapped back as the response is sent.
"""

import secrets
from collections.abc import AsyncGenerator
from contextlib import asynccontextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, cast

import mcp_types as types
from mcp import MCPError
from mcp.server import CallNext, HandlerResult
from mcp.server.auth.middleware.bearer_auth import AuthenticatedUser
from mcp.server.auth.provider import AccessToken
from mcp.server.streamable_http import check_accept_headers
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from mcp.shared.subscriptions import SUBSCRIPTION_ID_META_KEY
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import BaseRoute, Route
from starlette.types import Message, Receive, Scope, Send

from ...adapters.mcp.elicitation import client_name
from ...core import Caller, values
from ..mcp.app import build_server
from ..mcp.calls import Context
from ..turns import Turn
from ..web.runtime import CALLER, Runtime, Shutdown, media_type_of

_EXTRACTED = "pausemesh.mcp_results"
_LARGE = 256 * 1024
_PARTS = ("content", "contents", "structuredContent")
_METHODS = ("GET", "POST", "DELETE")
# Our middleware enforces the body limit. The SDK's limit, whose error is plain text, is set far above it.
_SDK_BODY_LIMIT_FACTOR = 16
# Long enough for a call that waits for nobody to finish. A slower commit is shielded from cancellation.
_GRACE_SECONDS = 1.0
_STOPPING = (
    "PauseMesh is shutting down. Every pause is kept: once it is back, find yours with list, "
    "then call wait, or call resume with only the id to ask again."
)


@asynccontextmanager
async def mount_surface(runtime: Runtime) -> AsyncGenerator[list[BaseRoute]]:
    server = await build_server(runtime.service, _caller_of, runtime.settings, partial(_HostedInbox, runtime))
    server.middleware[:0] = [_extract_large_parts, partial(_end_at_shutdown, runtime.shutdown)]
    server.add_request_handler("prompts/list", types.PaginatedRequestParams, _list_prompts)
    # Stateless mode and plain JSON replies stay off, because either would disable forms in the older
    # revisions. The SDK's security settings are not needed, because the middleware checks Host and Origin.
    sessions = StreamableHTTPSessionManager(
        server, max_request_body_size=_SDK_BODY_LIMIT_FACTOR * runtime.settings.max_request_bytes
    )
    async with sessions.run():
        endpoint = _Endpoint(runtime, sessions)
        yield [Route("/mcp", endpoint), Route("/mcp/", endpoint)]


def _caller_of(context: Context) -> Caller:
    caller: Caller = cast("Request", context.request).scope[CALLER]
    return replace(caller, via=None, client=client_name(context))


@dataclass(frozen=True)
class _HostedInbox:
    """This server's inbox. It never opens a browser, because the caller is on another machine."""

    runtime: Runtime
    context: Context
    can_open: bool = False

    @property
    def url(self) -> str:
        return self.runtime.inbox_url(cast("Request", self.context.request).scope)

    async def link(self, id: str) -> str:
        return f"{self.url}/{id}"

    async def open(self, id: str) -> bool:
        return False


async def _list_prompts(context: Context, params: object) -> types.ListPromptsResult:
    """There are none, but the conformance suite asks every server, whatever its capabilities say."""
    return types.ListPromptsResult(prompts=[])


async def _end_at_shutdown(shutdown: Shutdown, ctx: Context, call_next: CallNext) -> HandlerResult:
    """At shutdown, `wait` returns the current state, a subscription ends, and any other call is refused."""
    params = ctx.params or {}
    waits = ctx.method == "tools/call" and params.get("name") == "wait"
    listens = ctx.method == "subscriptions/listen"
    with shutdown.interruptible(0 if waits or listens else _GRACE_SECONDS):
        return await call_next(ctx)
    if listens:
        return {"resultType": "complete", "_meta": {SUBSCRIPTION_ID_META_KEY: ctx.request_id}}
    if waits and isinstance(params.get("arguments"), dict):
        just_read = {**params, "arguments": {**params["arguments"], "seconds": 0}}
        return await call_next(replace(ctx, params=just_read))
    raise MCPError(types.INTERNAL_ERROR, _STOPPING)


@dataclass(frozen=True)
class _Endpoint:
    runtime: Runtime
    sessions: StreamableHTTPSessionManager

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if refusal := _check_request(Request(scope)):
            return await refusal(scope, receive, send)
        scope = {**scope, "user": _session_owner(scope[CALLER])}
        serve = self._stream_notifications if scope["method"] == "GET" else self.sessions.handle_request
        return await serve(scope, receive, _reinserting_large_parts(scope, send))

    async def _stream_notifications(self, scope: Scope, receive: Receive, send: Send) -> None:
        """Serve a session's GET stream.

        It belongs to no call, so it is counted as an open wait and ended at shutdown here.
        """
        last: Message | None = None

        async def send_and_remember(message: Message) -> None:
            nonlocal last
            await send(message)
            last = message

        with self.runtime.service_for(scope, None).watch(""), self.runtime.shutdown.interruptible():
            return await self.sessions.handle_request(scope, receive, send_and_remember)
        if last is None:
            await _error(503, _STOPPING, types.INTERNAL_ERROR)(scope, receive, send)
        elif last["type"] == "http.response.start" or last.get("more_body"):
            await send({"type": "http.response.body", "body": b""})
        return None


def _session_owner(caller: Caller) -> AuthenticatedUser:
    """The user that the SDK binds a session to, so that nobody else can use it.

    It includes the name rather than the key, so that sessions survive a key's rotation. It includes the role,
    because a form's reply counts with the role of the call that showed the form: a name that was recreated as
    an agent must not be able to send one.
    """
    return AuthenticatedUser(AccessToken(token="", client_id=caller.name, subject=caller.role, scopes=[]))


def _check_request(request: Request) -> Response | None:
    """A JSON-RPC error for a request that the SDK would refuse in plain text or without a reason."""
    if request.method not in _METHODS:
        response = _error(405, "Send MCP messages with POST.")
        response.headers["Allow"] = ", ".join(_METHODS)
        return response
    if request.method != "POST":
        return None
    if media_type_of(request) != "application/json":
        return _error(415, "The body must be JSON. Send Content-Type: application/json.")
    if not all(check_accept_headers(request)):
        return _error(406, "A reply may be a stream. Send Accept: application/json, text/event-stream.")
    return None


def _error(status: int, message: str, code: int = types.INVALID_REQUEST) -> Response:
    return JSONResponse({"jsonrpc": "2.0", "id": None, "error": {"code": code, "message": message}}, status)


async def _extract_large_parts(ctx: Context, call_next: CallNext) -> HandlerResult:
    """Encode the large parts of a result now, and leave placeholders for the transport to handle."""
    result = await call_next(ctx)
    if isinstance(result, dict) and _is_large(result):
        extracted: dict[bytes, bytes] = cast("Request", ctx.request).scope[_EXTRACTED]
        turn = Turn()
        for name in result.keys() & _PARTS:
            placeholder = secrets.token_hex(16)
            extracted[f'"{placeholder}"'.encode()] = await turn.after(values.encode, result[name])
            result[name] = placeholder
    return result


def _reinserting_large_parts(scope: Scope, send: Send) -> Send:
    """Wrap `send` so that it replaces the placeholders in this request's response."""
    extracted = scope[_EXTRACTED] = dict[bytes, bytes]()

    async def send_whole(message: Message) -> None:
        if extracted and message["type"] == "http.response.start":
            message["headers"] = [each for each in message["headers"] if each[0] != b"content-length"]
        elif extracted:
            for placeholder in [
                placeholder for placeholder in extracted if placeholder in message.get("body", b"")
            ]:
                message["body"] = message["body"].replace(placeholder, extracted.pop(placeholder), 1)
        await send(message)

    return send_whole


def _is_large(result: dict[str, Any]) -> bool:
    """Only the text is measured, because it repeats everything in the structured content."""
    return any(
        len(part.get("text", "")) > _LARGE for part in result.get("content") or result.get("contents") or ()
    )
