"""Records, in SQLite."""

from datetime import datetime
from typing import Any

from ...core import values
from ...core.ports import LAST_KEY, Record
from ..clock import Clock, milliseconds, reading
from .database import SQL, SqliteDatabase


class SqliteRecords:
    def __init__(self, database: SqliteDatabase, clock: Clock | None) -> None:
        self._database = database
        self._clock = clock

    async def get(self, namespace: str, key: str) -> Record | None:
        found = self._read("get_record", namespace=namespace, key=key)
        return found[0] if found else None

    async def put(
        self, namespace: str, key: str, value: Any, revision: int = 0, expires_at: datetime | None = None
    ) -> bool:
        return await self._change(
            "update_record" if revision else "insert_record",
            namespace=namespace,
            key=key,
            value=values.encode(value).decode("utf-8"),
            revision=revision,
            expires_at=None if expires_at is None else milliseconds(expires_at),
        )

    async def delete(self, namespace: str, key: str, revision: int | None = None) -> bool:
        return await self._change("delete_record", namespace=namespace, key=key, revision=revision)

    async def scan(self, namespace: str, before: str | None = None) -> list[Record]:
        return self._read("scan_records", namespace=namespace, before=before or LAST_KEY)

    async def purge(self) -> None:
        if self._database.read(SQL["any_expired_record"], self._now()):
            await self._change("purge_records")

    def _now(self) -> dict[str, Any]:
        return {"now": milliseconds(reading(self._clock))}

    def _read(self, statement: str, **given: Any) -> list[Record]:
        rows = self._database.read(SQL[statement], given | self._now())
        return [Record(key, values.decoded(text), revision) for key, text, revision in rows]

    async def _change(self, statement: str, **given: Any) -> bool:
        given |= self._now()
        return await self._database.submit(lambda c: c.execute(SQL[statement], given).rowcount > 0)
