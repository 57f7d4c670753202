"""Brings other replicas' commits to this process's waiters: at once by LISTEN, and by a poll beside it."""

import asyncio
import time
from contextlib import suppress
from typing import Any

from ...core import Refusal
from ..waiting import Waiters
from . import faults
from .connections import PATIENCE, Connection, drop, is_direct, within
from .database import SQL, PostgresDatabase, unescape

_CHANNEL = "pausemesh"
_POLL_SECONDS = 1.0
_POLL_ALONE_SECONDS = 0.1
_RETRY_SECONDS = 1.0
_MOST = 1000
_UNKNOWN = 2**62


class Follower:
    """It keeps its connection between waits, since making one costs more than a wake may take."""

    def __init__(self, database: PostgresDatabase, waiters: Waiters) -> None:
        self._database = database
        self._waiters = waiters
        self._listening: Connection | None = None
        self._listen_at = 0.0
        self._seen = _UNKNOWN
        self.followed = 0, 0
        """The position and tag of the last event that waiters have been woken for."""
        self._bell = asyncio.Event()
        self._task: asyncio.Task[None] | None = None
        self._closed = False

    def rouse(self) -> None:
        """A watch is beginning."""
        if self._task is None and not self._closed:
            self._task = asyncio.create_task(self._follow())
        elif self._seen == _UNKNOWN and not self._waiters.count:
            self._bell.set()

    def _ring(self, *_: object) -> None:
        self._bell.set()

    async def _follow(self) -> None:
        while not self._closed:
            self._bell.clear()
            if not self._waiters.count:
                self._seen = _UNKNOWN
                await self._bell.wait()
                continue
            await self._listen()
            seconds = await self._look()
            with suppress(TimeoutError):
                async with asyncio.timeout(seconds):
                    await self._bell.wait()

    async def _look(self) -> float:
        """Returns how long until the next look."""
        try:
            ((end, tag, changed),) = await self._changed()
        except (Refusal, *faults.FAULTS):
            # Each waiter looks for itself, and is told if something is wrong.
            self._seen = _UNKNOWN
            self._waiters.wake_all()
            if self._listening is None:
                return _RETRY_SECONDS
            await self._hang_up()
            return 0
        if end < self._seen or len(changed) == _MOST:
            self._waiters.wake_all()
        elif changed:
            self._waiters.wake((unescape(id), unescape(owner)) for id, owner in changed)
        self._seen, self.followed = end, (end, tag)
        return _POLL_ALONE_SECONDS if self._listening is None else _POLL_SECONDS

    async def _changed(self) -> list[Any]:
        if self._listening is None:
            return await self._database.read(SQL["changed"], self._seen, _MOST)
        # Asking on the listening connection is what finds out that it has died silently.
        with within(PATIENCE, self._listening):
            return await self._listening.fetch(SQL["changed"], self._seen, _MOST)

    async def _listen(self) -> None:
        connections = self._database.connections
        if self._listening is not None or not connections.can_listen or time.monotonic() < self._listen_at:
            return
        try:
            self._listening = connection = await connections.take()
            if await is_direct(connection):
                with within(PATIENCE, connection):
                    await connection.add_listener(_CHANNEL, self._ring)
                connection.add_termination_listener(self._ring)
            else:
                # LISTEN would stay behind on one of the pooler's connections, and reach another client.
                connections.can_listen, self._listening = False, None
                await connections.give(connection)
        except (Refusal, *faults.FAULTS):
            await self._hang_up()
        self._listen_at = time.monotonic() + _RETRY_SECONDS

    async def _hang_up(self) -> None:
        connection, self._listening = self._listening, None
        if connection is not None:
            drop(connection)
            await self._database.connections.give(connection)

    async def close(self) -> None:
        self._closed = True
        self._bell.set()
        if self._task is not None:
            await self._task
        if (connection := self._listening) is not None:
            with suppress(*faults.FAULTS), within(1, connection):
                connection.remove_termination_listener(self._ring)
                await connection.remove_listener(_CHANNEL, self._ring)
                self._listening = None
            if self._listening is None:
                await self._database.connections.give(connection)
            await self._hang_up()
