"""What every request passes: Host, Origin, CORS, the key and the size of the body, in this order."""

import logging
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Literal

import anyio
from starlette.datastructures import Headers, MutableHeaders
from starlette.exceptions import HTTPException
from starlette.middleware.cors import CORSMiddleware
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from ...core import Caller, Refusal
from ...core.credentials import is_loopback
from ...core.errors import innermost
from ...core.identity.authentication import ExplainedRefusal, Identity
from ...core.identity.authority import LOCAL, TOKEN_HOLDER
from ..settings import Settings
from . import oidc, origins
from .bodies import Body
from .failed_sign_ins import FailedSignIns
from .problems import STATUS, retry_after, store_is_unavailable
from .rejections import Rejection, Shape, as_problem
from .runtime import CALLER, Runtime

logger = logging.getLogger("pausemesh.http")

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
        listed = self._settings.cors_origins if target.paths.policy != "own" else ()
        try:
            origins.check_host(scope, headers, self._settings)
            origins.check_origin(scope, headers, self._settings, cors=target.paths.policy != "own")
        except Rejection as rejection:
            await Body(headers, receive).turn_away(target.paths.shape(rejection), _Reply(send))
            return
        await _with_cors(partial(self._admit, target, headers), listed)(scope, receive, send)

    async def _admit(
        self, target: Target, headers: Headers, scope: Scope, receive: Receive, send: Send
    ) -> None:
        body, reply = Body(headers, receive), _Reply(send, scope["method"])
        rejection: Rejection | None = None
        try:
            with reply.cut:
                if target.runtime is not None:
                    reply.depend_on(
                        await self._authenticate(target.runtime, target.paths.policy, scope, headers)
                    )
                await body.read(self._settings.max_request_bytes)
                if not reply.stale or await reply.may_go_on():
                    await target.app(scope, body, reply)
            if reply.cut.cancel_called:
                raise Rejection(
                    401,
                    "UNAUTHENTICATED",
                    "This key or token has expired, or was revoked or replaced. Get a new one.",
                )
        except Exception as error:
            if (rejection := _rejection(error)) is None:
                return
        if rejection is not None and not reply.started:
            if rejection.status == 401:
                rejection.headers = {**(rejection.headers or {}), **oidc.challenge(self._settings)}
            await body.turn_away(target.paths.shape(rejection), _Reply(send))
        elif reply.cut.cancel_called and reply.streaming:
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


class _Reply:
    """A route's `send`. Waits and streams outlive the sign-in, so it checks the key again."""

    __slots__ = ("_began", "_method", "_send", "cut", "key_stands", "started", "streaming")

    def __init__(self, send: Send, method: str = "") -> None:
        self._send = send
        self._method = method
        self._began = anyio.current_time()
        self.cut = anyio.CancelScope()
        self.key_stands: Callable[[], Awaitable[bool]] | None = None
        self.started = False
        self.streaming = False

    def depend_on(self, identity: Identity | None) -> None:
        self.key_stands = identity and identity.stands
        if identity and identity.seconds_left is not None:
            self.cut.deadline = anyio.current_time() + identity.seconds_left

    @property
    def stale(self) -> bool:
        return anyio.current_time() - self._began > _FRESH_SECONDS

    async def may_go_on(self) -> bool:
        # If the store is unavailable, the route reads nothing new either, and may have a commit to report.
        with suppress(Refusal):
            if self.key_stands is not None and not await self.key_stands():
                self.cut.cancel()
        return not self.cut.cancel_called

    async def __call__(self, message: Message) -> None:
        if message["type"] == "http.response.start":
            if (self._method == "GET" or self.stale) and not await self.may_go_on():
                return
            message.setdefault("headers", [])
            headers = MutableHeaders(scope=message)
            headers.setdefault("cache-control", "no-store")
            headers.setdefault("x-content-type-options", "nosniff")
            self.started, self.streaming = True, "content-length" not in headers
        elif self.cut.cancel_called or (self.streaming and not await self.may_go_on()):
            return
        elif not message.get("more_body"):
            self.streaming = False
        await self._send(message)


def _with_cors(app: ASGIApp, listed: Sequence[str]) -> ASGIApp:
    if not listed:
        return app
    methods = ("GET", "POST", "DELETE")
    return CORSMiddleware(app, listed, allow_methods=methods, allow_headers=("*",), expose_headers=_EXPOSED)


def _rejection(error: BaseException) -> Rejection | None:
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
                500, None, "The server failed, and has logged where. Read what stands, then retry."
            )
