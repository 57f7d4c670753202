"""Records, in PostgreSQL."""

from datetime import datetime
from typing import Any

from ...core import values
from ...core.ports import LAST_KEY, Record
from ..clock import Clock, milliseconds
from .database import SQL, PostgresDatabase, escape, given_time, unescape


class PostgresRecords:
    def __init__(self, database: PostgresDatabase, clock: Clock | None) -> None:
        self._database = database
        self._clock = clock

    async def get(self, namespace: str, key: str) -> Record | None:
        found = await self._read("get_record", escape(namespace), escape(key))
        return found[0] if found else None

    async def put(
        self, namespace: str, key: str, value: Any, revision: int = 0, expires_at: datetime | None = None
    ) -> bool:
        text = values.encode(value).decode("utf-8")
        given = escape(namespace), escape(key), text, None if expires_at is None else milliseconds(expires_at)
        if revision:
            return await self._change("update_record", *given, revision)
        return await self._change("insert_record", *given)

    async def delete(self, namespace: str, key: str, revision: int | None = None) -> bool:
        return await self._change("delete_record", escape(namespace), escape(key), revision)

    async def scan(self, namespace: str, before: str | None = None) -> list[Record]:
        return await self._read("scan_records", escape(namespace), before or LAST_KEY)

    async def purge(self) -> None:
        await self._change("purge_records")

    async def _read(self, statement: str, *given: object) -> list[Record]:
        rows = await self._database.read(SQL[statement], given_time(self._clock), *given)
        return [Record(unescape(key), values.decoded(text), revision) for key, text, revision in rows]

    async def _change(self, statement: str, *given: object) -> bool:
        return bool(await self._database.change(SQL[statement], given_time(self._clock), *given))
