"""The SQLite store for callers with no event loop. Its coroutines never suspend: they block their thread."""

import math
import sqlite3
import threading
import weakref
from collections.abc import Callable, Generator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any, cast

from ...core import Refusal
from ...core.scheduling import BlockingScheduler
from ..clock import Clock
from .log import SqliteLog
from .opened import Change, OpenFile, Parameters, Take
from .records import SqliteRecords
from .wakeup import WakeUp


class _Connection:
    """One thread's connection. It is closed when that thread ends."""

    def __init__(self, connection: sqlite3.Connection) -> None:
        self.close = weakref.finalize(self, connection.close)
        self.close.atexit = False  # Another thread, or an `atexit` of the user's, may still be using it.
        self.cursor = connection.cursor()


class _Database:
    """What `SqliteLog` and `SqliteRecords` need of a `SqliteDatabase`, without an event loop."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.file = OpenFile(path)
        self._own = threading.local()
        self._every: weakref.WeakSet[_Connection] | None = weakref.WeakSet()
        # Threads queue here, which is fairer and quicker than polling for SQLite's lock.
        self._writing = threading.Lock()

    def _cursor(self) -> sqlite3.Cursor:
        if self._every is None:
            raise Refusal("STORE_UNAVAILABLE", "The store is closed. Open it again.")
        if (connection := getattr(self._own, "connection", None)) is None:
            self.file.attach()
            connection = self._own.connection = _Connection(self.file.connect())
            self._every.add(connection)
        return connection.cursor

    def read(self, sql: str, parameters: Parameters = (), take: Take = sqlite3.Cursor.fetchall) -> list[Any]:
        try:
            own = self.file.reader and self._cursor().connection
        except sqlite3.Error as error:
            raise self.file.refusal(error) from None
        return self.file.read(own, sql, parameters, take)

    async def submit(self, change: Change, then: Callable[[], None] | None = None) -> bool:
        try:
            cursor = self._cursor()
            with self._writing:
                return self.file.commit(cursor, [change])[0]
        except sqlite3.Error as error:
            raise self.file.refusal(error) from None

    def close(self) -> None:
        with self._writing:
            every, self._every = list(self._every or ()), None
            for connection in every:
                connection.close()
            self.file.close()


class _Watch:
    def __init__(self, wakeup: WakeUp) -> None:
        self._wakeup = wakeup

    async def changed(self, seconds: float | None) -> bool:
        self._wakeup.block(math.inf if seconds is None else seconds)
        return True


class _Log(SqliteLog):
    @contextmanager
    def watch(self, id: str | None, owner: str | None = None) -> Generator[_Watch]:
        with closing(WakeUp(self._database.path)) as wakeup:
            wakeup.listen()
            yield _Watch(wakeup)


class BlockingStore:
    """Any thread may use it. Each has a connection of its own."""

    def __init__(self, path: Path, clock: Clock | None = None) -> None:
        self._database = _Database(path)
        self.log = _Log(cast("Any", self._database), clock, BlockingScheduler())
        self.records = SqliteRecords(cast("Any", self._database), clock)
        self._database.file.attach_if_there_is_room()

    async def check(self) -> None:
        await self.log.end()
        self._database.file.check()

    def close(self) -> None:
        self._database.close()
