"""Where connections come from: the store's own, or a pool that a user lends it."""

from __future__ import annotations

import asyncio
from collections.abc import Generator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, Any, TypeAlias

import asyncpg

from . import address, faults

if TYPE_CHECKING:
    from asyncpg.pool import PoolConnectionProxy

Connection: TypeAlias = "asyncpg.Connection[Any] | PoolConnectionProxy[Any]"

PATIENCE = 4.0
"""Seconds to connect, or to answer. Above the commit's `lock_timeout`, to tell busy from unavailable."""
_AT_ONCE = 8


async def connect(url: str, *, prepared: bool) -> asyncpg.Connection[Any]:
    try:
        to = address.read(url)
        connection: asyncpg.Connection[Any] = await asyncpg.connect(
            to.url, timeout=to.timeout or PATIENCE, ssl=to.tls, statement_cache_size=200 if prepared else 0
        )
    except OSError:  # A certificate's error is a ValueError too.
        raise
    except (ValueError, LookupError, OverflowError):
        raise faults.bad_address() from None
    # asyncpg has no public way to its socket.
    if transport := getattr(connection, "_transport", None):
        for option in to.socket_options:
            with suppress(OSError):  # A Unix socket has no TCP options.
                transport.get_extra_info("socket").setsockopt(*option)
    return connection


def drop(connection: Connection) -> None:
    with suppress(asyncpg.InterfaceError):  # A pool has already taken back one that broke.
        connection.terminate()


@contextmanager
def within(seconds: float, connection: Connection) -> Generator[None]:
    """Drops the connection when time is up. Cancelling would wait on a server that is not answering."""
    late = False

    def give_up() -> None:
        nonlocal late
        late = True
        drop(connection)

    timer = asyncio.get_running_loop().call_later(seconds, give_up)
    try:
        yield
    except faults.FAULTS:
        if late:
            raise TimeoutError from None
        raise
    finally:
        timer.cancel()


async def is_direct(connection: Connection) -> bool:
    """A pooler makes up the process id that it gives its clients. This asks without preparing a statement."""
    with within(PATIENCE, connection):
        found = await connection.execute(f"SELECT WHERE pg_backend_pid() = {connection.get_server_pid():d}")
    return found == "SELECT 1"


class OwnConnections:
    """asyncpg's pool can neither learn that it is behind a pooler, nor drop idle connections at once."""

    at_once = _AT_ONCE
    can_listen = True

    def __init__(self, url: str) -> None:
        self._url = url
        self._idle: list[Connection] = []

    async def take(self) -> Connection:
        while self._idle:
            if not (connection := self._idle.pop()).is_closed():
                return connection
            drop(connection)
        if self.can_listen:
            connection, direct = await connect(self._url, prepared=True), False
            try:
                direct = await is_direct(connection)
            finally:
                if not direct:
                    drop(connection)
            if direct:
                return connection
            self.can_listen = False
        return await connect(self._url, prepared=False)

    async def give(self, connection: Connection) -> None:
        self._idle.append(connection)

    def forget(self) -> None:
        """After one connection fails, the idle ones are likely dead too."""
        while self._idle:
            drop(self._idle.pop())

    async def close(self) -> None:
        idle, self._idle = self._idle, []
        await asyncio.gather(*map(_close, idle))


async def _close(connection: Connection) -> None:
    with suppress(*faults.FAULTS):
        await connection.close(timeout=0.5)
    drop(connection)


class BorrowedConnections:
    def __init__(self, pool: asyncpg.Pool[Any]) -> None:
        self._pool = pool
        self.at_once = max(1, min(_AT_ONCE, pool.get_max_size() - 2))
        self.can_listen = pool.get_max_size() >= 4

    async def take(self) -> Connection:
        return await self._pool.acquire(timeout=PATIENCE)

    async def give(self, connection: Any) -> None:
        # The statement's outcome stands even if the pool fails to reset the connection, and so closes it.
        with suppress(*faults.FAULTS):
            await self._pool.release(connection, timeout=1)

    def forget(self) -> None:
        """The pool's idle connections are its owner's."""

    async def close(self) -> None:
        """So is closing it."""
