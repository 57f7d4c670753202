"""Requests that stay open: they end when the client leaves or the server stops."""

import asyncio
from collections.abc import Generator
from contextlib import contextmanager

import anyio
from starlette.requests import Request
from starlette.types import Receive

from ...core import Continuations
from .runtime import Runtime

PING_SECONDS = 5.0
STALL_SECONDS = 30.0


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
