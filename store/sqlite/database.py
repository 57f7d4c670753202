"""The two connections to a SQLite file: a writer on aiosqlite's thread, and a reader that needs no thread."""

import sqlite3
from collections.abc import AsyncGenerator, Callable, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, closing
from pathlib import Path
from typing import Any, TypeVar, cast

import aiosqlite
import anyio

from ..shared_commits import SharedCommits
from ..sql import migrations, statements
from . import file
from .wakeup import WakeUp

T = TypeVar("T")
Change = Callable[[sqlite3.Cursor], bool]
"""Runs inside a shared transaction. It returns False only if it wrote nothing."""

SQL = statements(Path(__file__).with_name("statements.sql"))
_FORMAT = len(migrations(file.MIGRATIONS))


class _Job:
    """Poses as parameters and then as a cursor: aiosqlite has no public way to run a function on its thread.

    It also keeps content out of aiosqlite's debug log, which prints every call's arguments.
    """

    def __init__(self, run: Callable[[sqlite3.Cursor], Any]) -> None:
        self.run = run
        self.result: Any = None

    def fetchall(self) -> list[Any]:
        return []


class _Connection(sqlite3.Connection):
    def execute(self, sql: str, parameters: Any = (), /) -> Any:
        job = cast("_Job", parameters)
        with closing(self.cursor()) as cursor:
            job.result = job.run(cursor)
        return job


def commit(cursor: sqlite3.Cursor, path: Path, changes: Sequence[Change], wakeup: WakeUp) -> list[bool]:
    def work() -> list[bool]:
        # A newer release may have migrated the file since this process opened it.
        if cursor.execute("PRAGMA user_version").fetchall()[0][0] != _FORMAT:
            file.version(cursor, path, _FORMAT)
        return [change(cursor) for change in changes]

    results = file.transact(cursor, work)
    if any(results):
        wakeup.send()
    return results


class Database:
    def __init__(self, path: Path, writer: aiosqlite.Connection, reader: sqlite3.Connection) -> None:
        self.path = path
        self.wakeup = WakeUp(path)
        self.commits = SharedCommits(self._commit)
        self._writer = writer
        self._reader = reader

    def read(
        self,
        sql: str,
        parameters: Sequence[Any] | Mapping[str, Any] = (),
        take: Callable[[sqlite3.Cursor], list[Any]] = sqlite3.Cursor.fetchall,
    ) -> list[Any]:
        """In WAL mode a read waits for no writer, and an indexed one is quicker than a hop to a thread."""
        try:
            return take(self._reader.execute(sql, parameters))
        except sqlite3.Error as error:
            raise file.refusal(error, self.path) from None

    async def run(self, work: Callable[[sqlite3.Cursor], T]) -> T:
        """Run a function on the writer's thread, in one hop."""
        job = _Job(work)
        try:
            await self._writer.execute_fetchall("", cast("Any", job))
        except sqlite3.Error as error:
            raise file.refusal(error, self.path) from None
        return job.result

    async def _commit(self, changes: Sequence[Change]) -> list[bool]:
        return await self.run(lambda cursor: commit(cursor, self.path, changes, self.wakeup))

    def check(self) -> None:
        try:
            file.version(self._reader.cursor(), self.path, _FORMAT)
        except sqlite3.Error as error:
            raise file.refusal(error, self.path) from None
        self.read(SQL["due"], (0, 1))
        self.read(SQL["end"])


@asynccontextmanager
async def open_database(path: Path) -> AsyncGenerator[Database]:
    file.create(path)
    file.screen(path)
    stack = AsyncExitStack()
    try:
        try:
            # If aiosqlite fails to connect, its thread ends unawaited and may outlive the event loop.
            sqlite3.connect(path).close()
            writer = aiosqlite.connect(path, factory=_Connection, isolation_level=None, timeout=0)
            with anyio.CancelScope(shield=True):
                await stack.enter_async_context(writer)
            reader = sqlite3.connect(path, isolation_level=None, timeout=file.BUSY_SECONDS)
            stack.callback(reader.close)
        except sqlite3.Error as error:
            raise file.refusal(error, path) from None
        database = Database(path, writer, reader)
        stack.callback(database.wakeup.close)
        stack.push_async_callback(database.commits.close)
        await database.run(lambda cursor: file.prepare(cursor, path))
        database.read("PRAGMA query_only = ON")
        database.check()
        yield database
    finally:
        with anyio.CancelScope(shield=True):
            await stack.aclose()
