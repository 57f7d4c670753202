"""Wakes this process's waiters when another replica commits: by LISTEN, with polling as a fallback."""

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
_MAX_CHANGES = 1000
_UNKNOWN = 2**62


class Follower:
    """Keeps its connection between waits, since connecting takes longer than a wake-up should."""

    def __init__(self, database: PostgresDatabase, waiters: Waiters) -> None:
        self._database = database
        self._waiters = waiters
        self._listening: Connection | None = None
        self._listen_at = 0.0
        self._seen = _UNKNOWN
        self.followed = 0, 0
        """The position and tag of the last event that waiters have been woken for."""
        self._wakeup = asyncio.Event()
        self._task: asyncio.Task[None] | None = None
        self._closed = False

    def start_if_needed(self) -> None:
        """Called when a watch begins."""
        if self._task is None and not self._closed:
            self._task = asyncio.create_task(self._follow())
        elif self._seen == _UNKNOWN and not self._waiters.count:
            self._wakeup.set()

    def _wake(self, *_: object) -> None:
        self._wakeup.set()

    async def _follow(self) -> None:
        while not self._closed:
            self._wakeup.clear()
            if not self._waiters.count:
                self._seen = _UNKNOWN
                await self._wakeup.wait()
                continue
            await self._listen()
            seconds = await self._poll()
            with suppress(TimeoutError):
                async with asyncio.timeout(seconds):
                    await self._wakeup.wait()

    async def _poll(self) -> float:
        """Wake the waiters whose continuations changed, and return the seconds until the next poll."""
        try:
            ((end, tag, changed),) = await self._changed()
        except (Refusal, *faults.FAULTS):
            # Wake every waiter to load for itself, so that each gets the error if there is one.
            self._seen = _UNKNOWN
            self._waiters.wake_all()
            if self._listening is None:
                return _RETRY_SECONDS
            await self._stop_listening()
            return 0
        if end < self._seen or len(changed) == _MAX_CHANGES:
            self._waiters.wake_all()
        elif changed:
            self._waiters.wake((unescape(id), unescape(owner)) for id, owner in changed)
        self._seen, self.followed = end, (end, tag)
        return _POLL_ALONE_SECONDS if self._listening is None else _POLL_SECONDS

    async def _changed(self) -> list[Any]:
        if self._listening is None:
            return await self._database.read(SQL["changed"], self._seen, _MAX_CHANGES)
        # Polling on the listening connection is how we notice that it has died silently.
        with within(PATIENCE, self._listening):
            return await self._listening.fetch(SQL["changed"], self._seen, _MAX_CHANGES)

    async def _listen(self) -> None:
        connections = self._database.connections
        if self._listening is not None or not connections.can_listen or time.monotonic() < self._listen_at:
            return
        try:
            self._listening = connection = await connections.acquire()
            if await is_direct(connection):
                with within(PATIENCE, connection):
                    await connection.add_listener(_CHANNEL, self._wake)
                connection.add_termination_listener(self._wake)
            else:
                # LISTEN would stay behind on one of the pooler's connections, and reach another client.
                connections.can_listen, self._listening = False, None
                await connections.release(connection)
        except (Refusal, *faults.FAULTS):
            await self._stop_listening()
        self._listen_at = time.monotonic() + _RETRY_SECONDS

    async def _stop_listening(self) -> None:
        connection, self._listening = self._listening, None
        if connection is not None:
            drop(connection)
            await self._database.connections.release(connection)

    async def close(self) -> None:
        self._closed = True
        self._wakeup.set()
        if self._task is not None:
            await self._task
        if (connection := self._listening) is not None:
            with suppress(*faults.FAULTS), within(1, connection):
                connection.remove_termination_listener(self._wake)
                await connection.remove_listener(_CHANNEL, self._wake)
                self._listening = None
            if self._listening is None:
                await self._database.connections.release(connection)
            await self._stop_listening()
