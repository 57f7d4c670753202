"""The state that every HTTP surface is given, and how its long requests end."""

import asyncio
import math
from collections.abc import Generator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING
from urllib.parse import quote

import anyio
from starlette.datastructures import Headers
from starlette.requests import Request
from starlette.types import Receive, Scope

from ...core import Caller, Continuations, Via
from ...core.identity.authentication import Authenticator, StoreAuthenticator
from ..settings import Settings

if TYPE_CHECKING:
    from ...adapters.oidc.rechecking import GroupChecker
    from ...adapters.oidc.sign_on import SignOn

CALLER = "pausemesh.caller"
"""The key in the ASGI scope under which the middleware stores the authenticated caller."""


class Shutdown:
    """Ends open waits and streams when the server stops. There may be thousands, so none gets a task."""

    def __init__(self) -> None:
        self.has_begun = False
        self._grace_of: dict[anyio.CancelScope, float] = {}

    def begin(self) -> None:
        if not self.has_begun:
            self.has_begun = True
            for scope, grace in self._grace_of.items():
                # anyio's clock needs a current task, which a signal handler does not have.
                scope.deadline = asyncio.get_running_loop().time() + grace

    @contextmanager
    def interruptible(self, grace: float = 0) -> Generator[anyio.CancelScope]:
        """Leave the block, without an error, `grace` seconds after the shutdown has begun."""
        with anyio.CancelScope(
            deadline=anyio.current_time() + grace if self.has_begun else math.inf
        ) as scope:
            self._grace_of[scope] = grace
            try:
                yield scope
            finally:
                del self._grace_of[scope]


@dataclass(frozen=True)
class Runtime:
    settings: Settings
    service: Continuations
    no_auth: bool = False
    shutdown: Shutdown = field(default_factory=Shutdown)
    authenticator: Authenticator = field(default_factory=StoreAuthenticator)
    sign_on: "SignOn | None" = None

    @cached_property
    def group_checker(self) -> "GroupChecker":
        from ...adapters.oidc.rechecking import GroupChecker

        assert self.sign_on is not None
        return GroupChecker(self.sign_on)

    def service_for(self, scope: Scope, via: Via | None) -> Continuations:
        """The service, acting as the caller of the request `scope`. Its events record `via`."""
        caller: Caller = scope[CALLER]
        return self.service.acting_as(replace(caller, via=via), inbox_url=self.inbox_url(scope))

    def inbox_url(self, scope: Scope) -> str:
        """The inbox's URL as this request's sender reaches it. The middleware has checked the Host header."""
        host = Headers(scope=scope).get("host", "localhost")
        here = f"{scope['scheme']}://{host}{mount_path(scope)}"
        return f"{self.settings.public_url or here}/inbox"

    @contextmanager
    def keep_open(self, receive: Receive) -> Generator[None]:
        """Leave the block, without an error, when the client of `receive` disconnects or the server stops."""
        with self.shutdown.interruptible() as scope:
            # A bare task is cheaper than a task group, and thousands of requests may be open.
            listener = asyncio.create_task(_cancel_on_disconnect(receive, scope))
            try:
                yield
            finally:
                listener.cancel()


def mount_path(scope: Scope) -> str:
    """The path at which the app is mounted, quoted for use in a URL. It is empty at the root."""
    return quote(scope.get("root_path", "").rstrip("/"))


def media_type_of(request: Request) -> str:
    """The request's Content-Type in lower case, without its parameters."""
    return request.headers.get("content-type", "").partition(";")[0].strip().lower()


async def _cancel_on_disconnect(receive: Receive, scope: anyio.CancelScope) -> None:
    try:
        while (await receive())["type"] != "http.disconnect":
            pass
    except Exception:  # A connection that cannot be read counts as closed.
        pass
    scope.cancel()
