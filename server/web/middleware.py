"""What every request passes: Host, Origin, CORS, the key and the size of the body, in this order."""

import logging
import re
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Literal

import anyio
from starlette.datastructures import Headers, MutableHeaders
from starlette.exceptions import HTTPException
from starlette.middleware.cors import CORSMiddleware
from starlette.requests import ClientDisconnect
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from ...core import Caller, Refusal
from ...core.credentials import is_loopback
from ...core.errors import innermost
from ...core.identity.authentication import ExplainedRefusal, Identity
from ...core.identity.authority import LOCAL, TOKEN_HOLDER
from ..addresses import origin_of
from ..settings import Settings
from . import oidc
from .failed_sign_ins import FailedSignIns
from .problems import STATUS, Rejection, Shape, as_problem, retry_after, store_is_unavailable
from .runtime import CALLER, Runtime

logger = logging.getLogger("pausemesh.http")

_HOST = re.compile(r"(?:\[([0-9a-f:.]+)\]|([a-z0-9._-]+))(?::[0-9]{0,5})?")

_ARRIVAL_SECONDS = 60.0
_STALL_SECONDS = 7.0
_LINGER_SECONDS = 2.0

_METHODS = ("GET", "POST", "DELETE")
_EXPOSED = ("Mcp-Session-Id", "Mcp-Protocol-Version", "Location", "Retry-After", "WWW-Authenticate", "ETag")
# A change that is answered sooner than this is not worth a second look at its key.
_FRESH_SECONDS = 0.05


Policy = Literal["key", "key-or-token", "open", "own"]
"""`key-or-token` lets a caller with no key in as the token holder. With `own` the surface signs people in
itself, and since a browser sends its cookies unasked, no other origin gets in, not even a listed one."""


@dataclass(frozen=True)
class Paths:
    path: str
    """A regular expression for the whole path."""
    policy: Policy = "key"
    shape: Shape = as_problem
    method: str | None = None


@dataclass(frozen=True, slots=True)
class Target:
    """Where a request is headed. `runtime` is None while the app is not running."""

    paths: Paths
    app: ASGIApp
    runtime: Runtime | None


class Middleware:
    """Pure ASGI middleware. Whatever goes wrong behind it, the caller gets its own protocol's error."""

    def __init__(self, settings: Settings, find_target: Callable[[Scope], Target]) -> None:
        self._settings = settings
        self._find_target = find_target
        self._failed = FailedSignIns(settings.max_failed_sign_ins)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        target, headers = self._find_target(scope), Headers(scope=scope)
        cors = target.paths.policy != "own"
        try:
            _check_host(scope, headers, self._settings)
            _check_origin(scope, headers, self._settings, cors=cors)
        except Rejection as rejection:
            await _Body(headers, receive).reject(target.paths.shape(rejection), _Reply(send))
            return
        app: ASGIApp = partial(self._handle, target, headers)
        if cors and (origins := self._settings.cors_origins):
            app = CORSMiddleware(app, origins, _METHODS, allow_headers=("*",), expose_headers=_EXPOSED)
        await app(scope, receive, send)

    async def _handle(
        self, target: Target, headers: Headers, scope: Scope, receive: Receive, send: Send
    ) -> None:
        body, reply = _Body(headers, receive), _Reply(send, scope["method"])
        rejection: Rejection | None = None
        try:
            with reply.cancel_scope:
                if target.runtime is not None:
                    reply.tie_to(
                        await self._authenticate(target.runtime, target.paths.policy, scope, headers)
                    )
                await body.read(self._settings.max_request_bytes)
                if not reply.is_stale or await reply.recheck_key():
                    await target.app(scope, body, reply)
            if reply.cancel_scope.cancel_called:
                raise Rejection(
                    401,
                    "UNAUTHENTICATED",
                    "This key or token has expired, or was revoked or replaced. Get a new one.",
                )
        except Exception as error:
            if (rejection := _rejection_for(error)) is None:
                return
        if rejection is not None and not reply.started:
            if rejection.status == 401:
                rejection.headers = {**(rejection.headers or {}), **oidc.challenge(self._settings)}
            await body.reject(target.paths.shape(rejection), _Reply(send))
        elif reply.cancel_scope.cancel_called and reply.streaming:
            await send({"type": "http.response.body"})

    async def _authenticate(
        self, runtime: Runtime, policy: Policy, scope: Scope, headers: Headers
    ) -> Identity | None:
        """Leaves the caller in the scope. None if it has shown no key or token."""
        if policy in ("open", "own"):
            return None
        address: str | None = scope["client"][0] if scope.get("client") else None
        if runtime.no_auth:
            # Mounted in another app, or behind a proxy, the address that we are bound to proves nothing.
            if address is not None and not is_loopback(address):
                raise Rejection(403, "NOT_ALLOWED", "Without keys, only loopback is served. Use keys.")
            scope[CALLER] = Caller(LOCAL, "unchecked", None)
            return None
        given = headers.getlist("authorization")
        if not given and policy == "key-or-token":
            scope[CALLER] = Caller(TOKEN_HOLDER, "agent", None)
            return None
        scheme, _, secret = given[0].partition(" ") if len(given) == 1 else ("", "", "")
        if scheme.lower() != "bearer":
            advice = "The operator makes one with `pausemesh key add`."
            raise Rejection(401, "UNAUTHENTICATED", f"Send a key, as `Authorization: Bearer KEY`. {advice}")
        try:
            identity = await runtime.authenticator.bearer(runtime.service.store, secret.strip())
        except ExplainedRefusal:
            raise
        except Refusal as refusal:
            if refusal.code != "UNAUTHENTICATED":
                raise store_is_unavailable() from None
            if seconds := self._failed.add(address or ""):
                message = f"Too many sign-ins have failed. Check the key, and try again in {seconds} s."
                raise Rejection(429, "BUSY", message, {"retry-after": str(seconds)}) from None
            raise
        scope[CALLER] = identity.caller
        return identity


def _check_host(scope: Scope, headers: Headers, settings: Settings) -> None:
    given = headers.getlist("host")
    match = _HOST.fullmatch(given[0].lower()) if len(given) == 1 else None
    if match is None:
        raise Rejection(400, "INVALID_REQUEST", "The Host header is missing or malformed. Send one.")
    host = (match[1] or match[2]).removesuffix(".")
    # The address that the connection came in on is no name, so nobody can have rebound it.
    if is_loopback(host) or host == (scope.get("server") or [None])[0]:
        return
    for name in settings.host_names:
        if host.endswith(name[1:]) if name.startswith("*") else host == name:
            return
    raise Rejection(
        403, "NOT_ALLOWED", "This server does not answer to this Host. List it in PAUSEMESH_ALLOWED_HOSTS."
    )


def _check_origin(scope: Scope, headers: Headers, settings: Settings, *, cors: bool) -> None:
    given = headers.getlist("origin")
    if not given:
        return
    host = headers["host"]
    # A proxy that ends TLS may not say so, hence https too.
    ours = [f"{scope.get('scheme', 'http')}://{host}", f"https://{host}", settings.public_url or ""]
    allowed = {*map(origin_of, ours), *(settings.cors_origins if cors else ())} - {None}
    if any(origin_of(origin) not in allowed for origin in given):
        advice = "List it in PAUSEMESH_CORS_ORIGINS." if cors else "Open this server's own page."
        raise Rejection(403, "NOT_ALLOWED", f"Pages from this Origin may not call this path. {advice}")


class _Body:
    """Is the `receive` that a surface is given, once `read` has returned."""

    __slots__ = ("_content", "_declared", "_receive", "_unread")

    def __init__(self, headers: Headers, receive: Receive) -> None:
        self._receive = receive
        self._declared = headers.get("content-length", "0").lstrip("0")
        self._content: bytes | None = None
        self._unread = bool(self._declared) or "transfer-encoding" in headers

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

    async def reject(self, response: Response, send: Send) -> None:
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


class _Reply:
    """A route's `send`. Waits and streams outlive the sign-in, so it checks the key again."""

    __slots__ = ("_began", "_is_key_valid", "_method", "_send", "cancel_scope", "started", "streaming")

    def __init__(self, send: Send, method: str = "") -> None:
        self._send = send
        self._method = method
        self._began = anyio.current_time()
        self.cancel_scope = anyio.CancelScope()
        self._is_key_valid: Callable[[], Awaitable[bool]] | None = None
        self.started = False
        self.streaming = False

    def tie_to(self, identity: Identity | None) -> None:
        self._is_key_valid = identity and identity.stands
        if identity and identity.seconds_left is not None:
            self.cancel_scope.deadline = anyio.current_time() + identity.seconds_left

    @property
    def is_stale(self) -> bool:
        return anyio.current_time() - self._began > _FRESH_SECONDS

    async def recheck_key(self) -> bool:
        # If the store is unavailable, the route reads nothing new either, and may have a commit to report.
        with suppress(Refusal):
            if self._is_key_valid is not None and not await self._is_key_valid():
                self.cancel_scope.cancel()
        return not self.cancel_scope.cancel_called

    async def __call__(self, message: Message) -> None:
        if message["type"] == "http.response.start":
            if (self._method == "GET" or self.is_stale) and not await self.recheck_key():
                return
            message.setdefault("headers", [])
            headers = MutableHeaders(scope=message)
            headers.setdefault("cache-control", "no-store")
            headers.setdefault("x-content-type-options", "nosniff")
            self.started, self.streaming = True, "content-length" not in headers
        elif self.cancel_scope.cancel_called or (self.streaming and not await self.recheck_key()):
            return
        elif not message.get("more_body"):
            self.streaming = False
        await self._send(message)


def _rejection_for(error: BaseException) -> Rejection | None:
    """None if there is nobody left to tell."""
    match error := innermost(error):
        case Rejection():
            return error
        case ClientDisconnect():
            return None
        case Refusal():
            return Rejection(STATUS[error.code], error.code, error.message, retry_after(error))
        case HTTPException(status_code=404):
            return Rejection(404, "NOT_FOUND", "Nothing is served at this path. Check its spelling.")
        case HTTPException(status_code=405):
            message = "This path does not take this method. Use one from the Allow header."
            return Rejection(405, "INVALID_REQUEST", message, error.headers)
        case HTTPException() if error.status_code < 500:
            return Rejection(error.status_code, "INVALID_REQUEST", error.detail, error.headers)
        case _:
            logger.error("a request failed", exc_info=error)
            return Rejection(
                500, None, "The server failed, and has logged where. Read the current state, then retry."
            )
