"""A store in one SQLite file, which any number of processes share."""

from collections.abc import AsyncGenerator
from contextlib import asynccontextmanager
from pathlib import Path

import anyio
import anyio.to_thread

from ..clock import Clock
from .database import SqliteDatabase, open_database
from .log import SqliteLog
from .records import SqliteRecords


class SqliteStore:
    def __init__(self, database: SqliteDatabase, clock: Clock | None) -> None:
        self.database = database
        self.log = SqliteLog(database, clock)
        self.records = SqliteRecords(database, clock)

    async def check(self) -> None:
        self.database.try_reading()
        await anyio.to_thread.run_sync(self.database.file.check, abandon_on_cancel=True)


@asynccontextmanager
async def open_sqlite(path: Path, clock: Clock | None) -> AsyncGenerator[SqliteStore]:
    async with open_database(path) as database:
        store = SqliteStore(database, clock)
        try:
            yield store
        finally:
            with anyio.CancelScope(shield=True):
                await store.log.waiters.close()
