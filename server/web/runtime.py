"""What every HTTP surface is given, and the requests that stay open until the client leaves or it stops."""

import asyncio
from collections.abc import Generator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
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
    from ...adapters.oidc.sign_on import SignOn

CALLER = "pausemesh.caller"
"""Where in the ASGI scope the middleware leaves the caller that it let in."""


PING_SECONDS = 5.0
STALL_SECONDS = 30.0


@dataclass(frozen=True)
class Runtime:
    settings: Settings
    service: Continuations
    no_auth: bool = False
    stopping: anyio.Event = field(default_factory=anyio.Event)
    """Set when the server begins to shut down. Waits and streams then end with what stands."""
    authenticator: Authenticator = field(default_factory=StoreAuthenticator)
    sign_on: "SignOn | None" = None

    def service_for(self, scope: Scope, via: Via | None) -> Continuations:
        caller: Caller = scope[CALLER]
        return self.service.acting_as(replace(caller, via=via), inbox_url=self.inbox_url(scope))

    def inbox_url(self, scope: Scope) -> str:
        """As this request's sender reaches it. The middleware has checked the Host."""
        host = Headers(scope=scope).get("host", "localhost")
        here = f"{scope['scheme']}://{host}{quote(scope.get('root_path', '').rstrip('/'))}"
        return f"{self.settings.public_url or here}/inbox"


class OpenRequests:
    """The runtime, and the requests that are being held open on it."""

    def __init__(self, runtime: Runtime) -> None:
        self.runtime = runtime
        self._held: set[anyio.CancelScope] = set()

    def service(self, request: Request) -> Continuations:
        return self.runtime.service_for(request.scope, "rest")

    @contextmanager
    def keep_open(self, request: Request) -> Generator[None]:
        """Leave the block quietly once there is no point in going on.

        There may be thousands at once, so each costs one bare task, and all share one wait for the stop.
        """
        with anyio.CancelScope() as scope:
            if self.runtime.stopping.is_set():
                scope.cancel()
            listener = asyncio.create_task(_cancel_on_leaving(request.receive, scope))
            self._held.add(scope)
            try:
                yield
            finally:
                self._held.discard(scope)
                listener.cancel()

    async def release_on_stop(self) -> None:
        try:
            await self.runtime.stopping.wait()
        finally:
            for scope in self._held:
                scope.cancel()


async def _cancel_on_leaving(receive: Receive, scope: anyio.CancelScope) -> None:
    try:
        while (await receive())["type"] != "http.disconnect":
            pass
    except Exception:  # A connection that cannot be read is as good as gone.
        pass
    scope.cancel()
