"""Runs single statements, each as its own transaction, so nothing depends on a session or waits long."""

import asyncio
import random
import time
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

from ...core import Refusal
from .. import sql
from ..clock import Clock, milliseconds, reading
from . import faults
from .connections import PATIENCE, BorrowedConnections, OwnConnections, drop, within
from .outages import OutageLog

MIGRATIONS = sql.migrations(Path(__file__).with_name("migrations"))
_THIS_RELEASE = f"set_config('pausemesh.format', '{MIGRATIONS[-1].number}', true)"
SQL = {
    name: text.replace("{this_release}", _THIS_RELEASE)
    for name, text in sql.statements(Path(__file__).with_name("statements.sql")).items()
}
WHERE = "the PostgreSQL store"

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
# These errors mean a certain rollback. They occur only if the default isolation is above READ COMMITTED.
_CONFLICTS = ("40001", "40P01", "23505")
_TRIES = 6


def escape(text: str) -> str:
    """A text column cannot store U+0000. This escaping preserves order and prefixes."""
    return text.replace("\x01", "\x01\x02").replace("\x00", "\x01\x01")


def unescape(text: str) -> str:
    return text.replace("\x01\x01", "\x00").replace("\x01\x02", "\x01")


def given_time(clock: Clock | None) -> int | None:
    """The argument of `pausemesh.now`."""
    return None if clock is None else milliseconds(reading(clock))


def instant(milliseconds: int) -> datetime:
    return _EPOCH + timedelta(milliseconds=milliseconds)


class PostgresDatabase:
    def __init__(self, connections: OwnConnections | BorrowedConnections) -> None:
        self.connections = connections
        self._slots = asyncio.Semaphore(connections.at_once)
        self._running: set[asyncio.Task[list[Any]]] = set()
        self._timed_out_at = float("-inf")
        self._outages = OutageLog()
        self._closed = False

    async def read(self, statement: str, *given: object, extra_seconds: float = 0) -> list[Any]:
        return await self._queue(statement, given, changes=False, extra=extra_seconds)

    async def change(self, statement: str, *given: object) -> list[Any]:
        return await self._queue(statement, given, changes=True, extra=0)

    async def change_unqueued(
        self, statement: str, *given: object, since: float, extra_seconds: float
    ) -> list[Any]:
        """For the shared commit, which has its own task and queue. `since` is when it joined that."""
        return await self._run(statement, given, True, since, extra_seconds)

    async def _queue(
        self, statement: str, given: tuple[object, ...], *, changes: bool, extra: float
    ) -> list[Any]:
        since = time.monotonic()
        await self._slots.acquire()
        # The statement runs in its own task, since cancelling it with its caller would cost a connection.
        task = asyncio.create_task(self._run(statement, given, changes, since, extra))
        self._running.add(task)
        task.add_done_callback(self._on_done)
        await asyncio.wait([task])
        return task.result()

    def _on_done(self, task: asyncio.Task[list[Any]]) -> None:
        self._running.discard(task)
        self._slots.release()
        if not task.cancelled():
            task.exception()  # Mark it as retrieved, since its caller may have been cancelled.

    async def _run(
        self, statement: str, given: tuple[object, ...], changes: bool, since: float, extra: float
    ) -> list[Any]:
        tries = 0
        while True:
            if self._closed:
                raise Refusal("STORE_UNAVAILABLE", "The store is closed. Open it again.")
            if self._timed_out_at > since:
                # A call that queued behind one that timed out fails now, instead of timing out too.
                raise self._outages.failed(since, faults.refusal(TimeoutError()))
            tries, sent, began = tries + 1, False, time.monotonic()
            try:
                connection = await self.connections.acquire()
                sent = True
                try:
                    with within(PATIENCE + extra, connection):
                        rows = await connection.fetch(statement, *given)
                    self._outages.answered(began)
                    return rows
                except BaseException as error:
                    if faults.is_lost(error) or not faults.sqlstate(error):
                        drop(connection)
                    raise
                finally:
                    await self.connections.release(connection)
            except faults.FAULTS as error:
                if isinstance(error, TimeoutError):
                    self._timed_out_at = time.monotonic()
                    self.connections.drop_idle()
                elif faults.is_lost(error):
                    self.connections.drop_idle()
                    if sent and not changes and tries == 1:
                        continue
                elif faults.sqlstate(error) in _CONFLICTS and tries < _TRIES:
                    await asyncio.sleep(random.uniform(0, 0.002 * 2**tries))
                    continue
                refusal = faults.refusal(error, sent_change=sent and changes)
                if sent and faults.sqlstate(error) and not faults.is_lost(error):
                    raise refusal from None
                raise self._outages.failed(began, refusal) from None

    async def close(self) -> None:
        self._closed = True
        await asyncio.gather(*self._running, return_exceptions=True)
        await self.connections.close()
