"""The two connections to a SQLite file: a writer on a thread of its own, and a reader on the event loop."""

import asyncio
import sqlite3
import threading
from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from functools import partial
from pathlib import Path
from queue import SimpleQueue
from typing import Any, TypeVar

import anyio

from ..shared_commits import Finish, SharedCommits
from ..sql import statements
from .opened import Change, OpenFile, Parameters, Take

T = TypeVar("T")

SQL = statements(Path(__file__).with_name("statements.sql"))


class _Thread:
    """Runs jobs in order, and calls back on the loop. An executor's futures would slow a cycle by 7%."""

    def __init__(self) -> None:
        self._jobs = SimpleQueue[tuple[Callable[[], Any], Callable[[Any], None]] | None]()
        self._loop = asyncio.get_running_loop()
        self.unfinished = 0
        threading.Thread(target=self._serve, name="pausemesh writer", daemon=True).start()

    def start(self, work: Callable[[], T], finish: Callable[[T | Exception], None]) -> None:
        self.unfinished += 1
        self._jobs.put((work, finish))

    async def run(self, work: Callable[[], T]) -> T:
        outcome = asyncio.Queue[T | Exception]()
        self.start(work, outcome.put_nowait)
        if isinstance(result := await outcome.get(), Exception):
            raise result
        return result

    def stop(self) -> None:
        self._jobs.put(None)

    def _serve(self) -> None:
        while job := self._jobs.get():
            work, finish = job
            try:
                result = work()
            except Exception as error:
                result = error
            with suppress(RuntimeError):  # The loop has closed.
                self._loop.call_soon_threadsafe(self._finish, finish, result)

    def _finish(self, finish: Callable[[Any], None], result: object) -> None:
        self.unfinished -= 1
        finish(result)


class SqliteDatabase:
    def __init__(self, file: OpenFile) -> None:
        self.file = file
        self.path = file.path
        self.wakeup = file.wakeup
        self.commits = SharedCommits[Change](self._start_commit)
        self._thread = _Thread()
        self._writer: sqlite3.Cursor | None = None

    def read(self, sql: str, parameters: Parameters = (), take: Take = sqlite3.Cursor.fetchall) -> list[Any]:
        """In WAL mode a read waits for no writer, and an indexed one is quicker than a hop to a thread.

        An idle writer's connection is used if there is one, since only its cache survives its own commits.
        """
        writer = self._writer.connection if self._writer and not self._thread.unfinished else None
        return self.file.read(writer, sql, parameters, take)

    async def run(self, work: Callable[[sqlite3.Cursor], T]) -> T:
        """Call a function on the writer's thread, with the writer's cursor."""
        self.file.connections.require_own()
        return await self._thread.run(partial(self._with_writer, work))

    def _with_writer(self, work: Callable[..., T], *arguments: Any) -> T:
        try:
            if self._writer is None:
                self.file.attach()
                self._writer = self.file.connect().cursor()
            return work(self._writer, *arguments)
        except sqlite3.Error as error:
            raise self.file.refusal(error) from None

    def _start_commit(self, changes: list[Change], finish: Finish) -> None:
        self._thread.start(partial(self._with_writer, self.file.commit, changes), finish)

    def submit(self, change: Change, then: Callable[[], None] | None = None) -> Awaitable[bool]:
        self.file.connections.require_own()
        return self.commits.submit(change, then)

    async def attach(self) -> None:
        await self._thread.run(self.file.attach_if_there_is_room)
        if self.file.reader is not None:
            await self.run(lambda _: None)  # Connect now, since a busy server may run out of files later.
        self.try_reading()

    def try_reading(self) -> None:
        self.read(SQL["due"], (0, 1))
        self.read(SQL["end"])

    async def close(self) -> None:
        await self.commits.close()
        try:
            await self._thread.run(self._close_connections)
        finally:
            self._thread.stop()

    def _close_connections(self) -> None:
        if self._writer is not None:
            self._writer.connection.close()
        self.file.close()


@asynccontextmanager
async def open_database(path: Path) -> AsyncGenerator[SqliteDatabase]:
    database = SqliteDatabase(OpenFile(path))
    try:
        await database.attach()
        yield database
    finally:
        # A forked child does not have the writer's thread, and would wait for it for ever.
        if not database.file.connections.are_inherited:
            with anyio.CancelScope(shield=True):
                await database.close()
