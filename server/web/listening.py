"""Runs an app on uvicorn, inside a process that keeps its own signals, logs and event loop."""

import asyncio
import errno
import itertools
import logging
import os
import socket
from collections.abc import AsyncGenerator, Callable, Generator
from contextlib import asynccontextmanager, contextmanager
from functools import partial
from typing import Any, cast

import anyio
import uvicorn
from starlette.types import ASGIApp

logger = logging.getLogger("pausemesh.http")

_BACKLOG = 4096
_ACCEPTS_AT_ONCE = 32
_IDLE_SECONDS, _IDLE_SECONDS_WHEN_FULL = 6, 2
_UNREAD_SECONDS = 300
_GRACE_SECONDS = 5


def bind(host: str, port: int) -> socket.socket:
    """A listening socket, or OSError. Port 0 takes a free one."""
    found = socket.getaddrinfo(host.strip("[]"), port, type=socket.SOCK_STREAM, proto=socket.IPPROTO_TCP)
    # Of a name's addresses, the IPv4 one is the one that every client tries.
    family, kind, protocol, _, address = min(found, key=lambda each: each[0] != socket.AF_INET)
    # asyncio turns Nagle's algorithm off only on a socket that names its protocol.
    listener = socket.socket(family, kind, protocol)
    try:
        if os.name == "posix":  # On Windows this would let two servers share a port.
            listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        listener.bind(address)
        listener.listen(_BACKLOG)
    except OSError:
        listener.close()
        raise
    return listener


def url_of(listener: socket.socket) -> str:
    """Where a client on this machine reaches it."""
    bound, port = listener.getsockname()[:2]
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(bound) or str(bound)
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


class _Server(uvicorn.Server):
    """It accepts for itself, and closes connections that bring no request, which uvicorn keeps for ever.

    asyncio's own accepting logs thousands of errors a second once files run out, and on Windows it ends for
    good when a client resets at the wrong moment.
    """

    def __init__(self, config: uvicorn.Config, listener: socket.socket) -> None:
        super().__init__(config)
        self._listener = listener
        self._idle: dict[Any, tuple[object, int]] = {}
        """By connection: its last request, and for how many seconds it has been seen with no other."""
        self._out_of_files = False
        self._warn_at = 0.0

    @contextmanager
    def capture_signals(self) -> Generator[None]:
        yield

    async def main_loop(self) -> None:
        async with asyncio.TaskGroup() as group:
            accepting = group.create_task(self._accept(group))
            await super().main_loop()
            accepting.cancel()
        self._listener.close()

    async def _accept(self, group: asyncio.TaskGroup) -> None:
        loop = asyncio.get_running_loop()
        self._listener.setblocking(False)
        for tries in itertools.count(1):
            try:
                connection, _ = await loop.sock_accept(self._listener)
            except OSError as error:
                if error.errno in (errno.EMFILE, errno.ENFILE):
                    self._out_of_files = True
                    if loop.time() >= self._warn_at:
                        self._warn_at = loop.time() + 60
                        logger.warning("out of open files, so new connections wait")
                await asyncio.sleep(0 if isinstance(error, ConnectionError) else 0.05)
            else:
                group.create_task(self._attach(connection))
            if tries % _ACCEPTS_AT_ONCE == 0:
                await asyncio.sleep(0)

    async def _attach(self, connection: socket.socket) -> None:
        protocol = partial(
            cast("Any", self.config.http_protocol_class),
            config=self.config,
            server_state=self.server_state,
            app_state={},
        )
        try:
            await asyncio.get_running_loop().connect_accepted_socket(protocol, connection)
        except OSError:
            connection.close()

    async def on_tick(self, counter: int) -> bool:
        if counter % 10 == 0:
            self._close_idle()
        return await super().on_tick(counter)

    def _close_idle(self) -> None:
        """Seconds are counted in ticks, so that a loop that was held up blames no client."""
        patience = _IDLE_SECONDS_WHEN_FULL if self._out_of_files else _IDLE_SECONDS
        before, self._idle, self._out_of_files = self._idle, {}, False
        for connection in list(cast("set[Any]", self.server_state.connections)):
            if (request := connection.cycle) is None or request.response_complete:
                last, seconds = before.get(connection, (request, -1))
                seconds = seconds + 1 if last is request else 0
                self._idle[connection] = request, seconds
                if seconds >= _UNREAD_SECONDS:
                    connection.transport.abort()
                elif seconds >= patience:
                    connection.transport.close()  # It first sends what is left of a response.


@asynccontextmanager
async def listening(app: ASGIApp, listener: socket.socket, stop: Callable[[], None]) -> AsyncGenerator[str]:
    """Serve an app whose lifespan the caller has entered, and yield its URL.

    On the way out, `stop` ends the waits and streams, and requests under way get a few seconds to finish.
    """
    config = uvicorn.Config(
        app,
        interface="asgi3",
        lifespan="off",
        ws="none",
        workers=1,
        log_config=None,
        access_log=False,
        server_header=False,
        timeout_graceful_shutdown=_GRACE_SECONDS,
    )
    config.load()
    server, url = _Server(config, listener), url_of(listener)
    serving = asyncio.create_task(server.serve([]))
    try:
        yield url
    finally:
        stop()
        server.should_exit = True
        with anyio.CancelScope(shield=True), listener:
            await serving
            # uvicorn cancels the requests that outstay the grace, but neither waits for them nor hangs up.
            for connection in list(server.server_state.connections):
                connection.transport.abort()
            if late := server.server_state.tasks:
                await asyncio.wait(late, timeout=_GRACE_SECONDS)
