"""Runs an app on uvicorn, inside a process that keeps its own signals, logs and event loop."""

import asyncio
import os
import socket
from collections.abc import AsyncGenerator, Callable, Generator
from contextlib import asynccontextmanager, contextmanager

import anyio
import uvicorn
from starlette.types import ASGIApp

_BACKLOG = 4096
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
    @contextmanager
    def capture_signals(self) -> Generator[None]:
        yield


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
        backlog=_BACKLOG,
        timeout_graceful_shutdown=_GRACE_SECONDS,
    )
    config.load()
    server, url = _Server(config), url_of(listener)
    serving = asyncio.create_task(server.serve([listener]))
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
