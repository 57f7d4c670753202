"""The two connections to a SQLite file: a writer on aiosqlite's thread, and a reader that needs no thread."""

import sqlite3
from collections.abc import AsyncGenerator, Callable, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, closing
from pathlib import Path
from typing import Any, TypeVar, cast

import aiosqlite
import anyio

from ..shared_commits import SharedCommits
from ..sql import statements
from . import forks
from .opened import Change, OpenFile, Parameters, Take

T = TypeVar("T")

SQL = statements(Path(__file__).with_name("statements.sql"))


class _Job:
    """Poses as parameters and then as a cursor: aiosqlite has no public way to run a function on its thread.

    It also keeps content out of aiosqlite's debug log, which prints every call's arguments.
    """

    def __init__(self, run: Callable[[sqlite3.Cursor], Any]) -> None:
        self.run = run
        self.result: Any = None

    def fetchall(self) -> list[Any]:
        return []


class _Connection(forks.TrackedConnection):
    def execute(self, sql: str, parameters: Any = (), /) -> Any:
        job = cast("_Job", parameters)
        with closing(self.cursor()) as cursor:
            job.result = job.run(cursor)
        return job


class SqliteDatabase:
    def __init__(self, file: OpenFile, writer: aiosqlite.Connection) -> None:
        self.file = file
        self.path = file.path
        self.wakeup = file.wakeup
        self.commits = SharedCommits(self._commit)
        self._writer = writer
        self._prepared = False

    def read(self, sql: str, parameters: Parameters = (), take: Take = sqlite3.Cursor.fetchall) -> list[Any]:
        """In WAL mode a read waits for no writer, and an indexed one is quicker than a hop to a thread."""
        return self.file.read(None, sql, parameters, take)

    async def run(self, work: Callable[[sqlite3.Cursor], T]) -> T:
        """Run a function on the writer's thread, in one hop."""

        def prepared(cursor: sqlite3.Cursor) -> T:
            if not self._prepared:
                self.file.attach()
                self.file.prepare(cursor)
                self._prepared = True
            return work(cursor)

        return await self._hop(prepared)

    async def _hop(self, work: Callable[[sqlite3.Cursor], T]) -> T:
        self.file.connections.require_own()
        job = _Job(work)
        try:
            await self._writer.execute_fetchall("", cast("Any", job))
        except sqlite3.Error as error:
            raise self.file.refusal(error) from None
        return job.result

    async def _commit(self, changes: Sequence[Change]) -> list[bool]:
        return await self.run(lambda cursor: self.file.commit(cursor, changes))

    async def attach(self) -> None:
        await self._hop(lambda _: self.file.attach_if_there_is_room())
        self.try_reading()

    def try_reading(self) -> None:
        self.read(SQL["due"], (0, 1))
        self.read(SQL["end"])


@asynccontextmanager
async def open_database(path: Path) -> AsyncGenerator[SqliteDatabase]:
    file = OpenFile(path)
    stack = AsyncExitStack()
    stack.callback(file.close)

    def connect(*args: Any, **options: Any) -> sqlite3.Connection:
        return file.connections.add(_Connection(*args, **options))

    try:
        try:
            # If aiosqlite fails to connect, its thread ends unawaited and may outlive the event loop.
            sqlite3.connect(file.uri, uri=True).close()
            writer = aiosqlite.connect(
                file.uri,
                uri=True,
                factory=connect,
                isolation_level=None,
                timeout=0,
                check_same_thread=False,
            )
            with anyio.CancelScope(shield=True):
                await stack.enter_async_context(writer)
        except sqlite3.Error as error:
            raise file.refusal(error) from None
        database = SqliteDatabase(file, writer)
        stack.push_async_callback(database.commits.close)
        await database.attach()
        yield database
    finally:
        # A forked child does not have the writer's thread, and would wait for it for ever.
        if not file.connections.are_inherited:
            with anyio.CancelScope(shield=True):
                await stack.aclose()
