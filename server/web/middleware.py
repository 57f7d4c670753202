"""The checks that every HTTP request passes before it reaches a route.

`find_target` says which app serves the path, who may call it, and in which protocol's shape its errors are
sent. The middleware then checks the Host header, the Origin header, CORS, the key and the size of the body,
in this order. It reads the whole body first, and leaves the caller in the ASGI scope under `CALLER`.

A wait or a stream can outlive its key, so `_Reply` checks the key again before it sends. Any exception from a
route becomes an error response, unless the response has already begun.
"""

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
# A POST or DELETE that is answered within this time does not have its key checked again.
_FRESH_SECONDS = 0.05


Policy = Literal["key", "key-or-token", "open", "own"]
"""Who may call a path.

- `key`: a caller with a valid key.
- `key-or-token`: also a caller with no key, who then acts as the holder of a pause's token.
- `open`: anyone.
- `own`: the surface signs people in itself. Browsers send cookies automatically, so every other origin is
  refused, even one in `cors_origins`.
"""


@dataclass(frozen=True)
class Paths:
    """A group of paths, who may call them, and the shape of their errors."""

    path: str
    """A regular expression for the whole path."""
    policy: Policy = "key"
    shape: Shape = as_problem
    method: str | None = None
    any_host: bool = False
    """Skips the check of Host, so the reply must hold nothing that a stranger's page may not read."""


@dataclass(frozen=True, slots=True)
class Target:
    """The app that serves a request. `runtime` is None while the server is not running."""

    paths: Paths
    app: ASGIApp
    runtime: Runtime | None


class Middleware:
    """ASGI middleware. `find_target` is given each request's scope, and says where the request goes."""

    def __init__(self, settings: Settings, find_target: Callable[[Scope], Target]) -> None:
        self._settings = settings
        self._find_target = find_target
        self._failed = FailedSignIns(settings.max_failed_sign_ins)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        target, headers = self._find_target(scope), Headers(scope=scope)
        cors = target.paths.policy != "own"
        try:
            if not target.paths.any_host:
                _check_host(scope, headers, self._settings)
            _check_origin(scope, headers, self._settings, cors=cors)
        except Rejection as rejection:
            _count(target, rejection)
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
        is_routed = False
        try:
            with reply.cancel_scope:
                if target.runtime is not None:
                    reply.tie_to(
                        await self._authenticate(target.runtime, target.paths.policy, scope, headers)
                    )
                await body.read(self._settings.max_request_bytes)
                if not reply.is_stale or await reply.recheck_key():
                    is_routed = True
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
            if not is_routed:
                _count(target, rejection)
            if rejection.status == 401:
                rejection.headers = {**(rejection.headers or {}), **oidc.challenge(self._settings)}
            await body.reject(target.paths.shape(rejection), _Reply(send))
        elif reply.cancel_scope.cancel_called and reply.streaming:
            await send({"type": "http.response.body"})

    async def _authenticate(
        self, runtime: Runtime, policy: Policy, scope: Scope, headers: Headers
    ) -> Identity | None:
        """Put the caller in the scope. Return the identity behind its key, or None if no key was needed."""
        if policy in ("open", "own"):
            return None
        address: str | None = scope["client"][0] if scope.get("client") else None
        if runtime.no_auth:
            # Binding to loopback is not enough, because we may be mounted in another app or behind a proxy.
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


def _count(target: Target, rejection: Rejection) -> None:
    """Count a refusal that no operation sees. Only a service with telemetry has the method."""
    if (
        rejection.code
        and target.runtime
        and (count := getattr(target.runtime.service, "count_refusal", None))
    ):
        count(rejection.code)


def _check_host(scope: Scope, headers: Headers, settings: Settings) -> None:
    given = headers.getlist("host")
    match = _HOST.fullmatch(given[0].lower()) if len(given) == 1 else None
    if match is None:
        raise Rejection(400, "INVALID_REQUEST", "The Host header is missing or malformed. Send one.")
    host = (match[1] or match[2]).removesuffix(".")
    # The server's own IP address is safe, because DNS rebinding needs a name.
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
    host = headers.get("host", "")
    # A proxy that terminates TLS may not say so, so https is allowed too.
    ours = [f"{scope.get('scheme', 'http')}://{host}", f"https://{host}", settings.public_url or ""]
    allowed = {*map(origin_of, ours), *(settings.cors_origins if cors else ())} - {None}
    if any(origin_of(origin) not in allowed for origin in given):
        advice = "List it in PAUSEMESH_CORS_ORIGINS." if cors else "Open this server's own page."
        raise Rejection(403, "NOT_ALLOWED", f"Pages from this Origin may not call this path. {advice}")


class _Body:
    """Reads a request's body within the limits, and then serves as the route's `receive`."""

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
            # Closing with unread bytes resets the connection, and the client would never see the error.
            with anyio.move_on_after(_LINGER_SECONDS):
                while (await self._receive()).get("more_body"):
                    pass
            await send({"type": "http.response.body"})


def _too_large(limit: int) -> Rejection:
    return Rejection(413, "TOO_LARGE", f"The body is over the limit of {limit:,} bytes. Send less.")


class _Reply:
    """A route's `send`. It checks the key again, because waits and streams can outlive it."""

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
        """Make the request end when `identity` expires or is revoked."""
        self._is_key_valid = identity and identity.stands
        if identity and identity.seconds_left is not None:
            self.cancel_scope.deadline = anyio.current_time() + identity.seconds_left

    @property
    def is_stale(self) -> bool:
        return anyio.current_time() - self._began > _FRESH_SECONDS

    async def recheck_key(self) -> bool:
        """Return whether the request may go on, and cancel it if its key is no longer valid."""
        # If the store is unavailable, go on: the route cannot read anything new either, and it may have a
        # commit to report.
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
    """The error to send for an exception, or None if the client has disconnected."""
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
