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
    """Open a listening socket on `host`, or raise `OSError`. If `port` is 0, a free one is chosen."""
    found = socket.getaddrinfo(host.strip("[]"), port, type=socket.SOCK_STREAM, proto=socket.IPPROTO_TCP)
    # Prefer a name's IPv4 address, which every client tries.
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
    """The URL at which a client on this machine reaches `listener`."""
    bound, port = listener.getsockname()[:2]
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(bound) or str(bound)
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


class _Server(uvicorn.Server):
    """A uvicorn server with its own accept loop, which also closes idle connections.

    uvicorn would keep a connection that sends no request for ever. asyncio's accept loop logs thousands of
    errors a second when file descriptors run out, and on Windows it stops for good if a client resets at the
    wrong moment.
    """

    def __init__(self, config: uvicorn.Config, listener: socket.socket) -> None:
        super().__init__(config)
        self._listener = listener
        self._idle: dict[Any, tuple[object, int]] = {}
        """For each connection: its last request, and for how many seconds it has been idle since."""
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
        """Time is counted in ticks, so that a blocked event loop does not make clients look idle."""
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
                    connection.transport.close()  # This still sends the rest of a response.


@asynccontextmanager
async def listening(app: ASGIApp, listener: socket.socket, stop: Callable[[], None]) -> AsyncGenerator[str]:
    """Serve `app` on `listener` during the block, and yield its URL. The caller runs the app's lifespan.

    Args:
        stop: Called when the block ends, to end open waits and streams. Other requests then get a few seconds
            to finish.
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
            # uvicorn cancels requests that outlast the grace period, but neither waits for them nor closes
            # their connections.
            for connection in list(server.server_state.connections):
                connection.transport.abort()
            if late := server.server_state.tasks:
                await asyncio.wait(late, timeout=_GRACE_SECONDS)
