"""Opens and closes the PostgreSQL store."""

from __future__ import annotations

from collections.abc import AsyncGenerator
from contextlib import asynccontextmanager
from typing import Any

import anyio
from asyncpg import Pool

from ..clock import Clock
from . import schema
from .connections import BorrowedConnections, OwnConnections
from .database import PostgresDatabase
from .log import PostgresLog
from .records import PostgresRecords


class PostgresStore:
    def __init__(self, database: PostgresDatabase, clock: Clock | None) -> None:
        self._database = database
        self.log = PostgresLog(database, clock)
        self.records = PostgresRecords(database, clock)

    async def check(self) -> None:
        await schema.check(self._database.read)


@asynccontextmanager
async def opened(where: str | Pool[Any], clock: Clock | None) -> AsyncGenerator[PostgresStore]:
    connections = OwnConnections(where) if isinstance(where, str) else BorrowedConnections(where)
    database = PostgresDatabase(connections)
    store = PostgresStore(database, clock)
    try:
        await store.check()
        yield store
    finally:
        with anyio.CancelScope(shield=True):
            try:
                await store.log.close()
            finally:
                await database.close()
                store.log.waiters.wake_all()
