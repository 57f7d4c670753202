"""Lets the loads that are asked for in one turn of the event loop share a round trip."""

import asyncio
import copy
from collections.abc import Sequence
from typing import Any

from ..clock import Clock
from .database import SQL, PostgresDatabase, escape, given_time

# Each head may hold a megabyte, and the reply must come within the time that a read is given.
_MOST = 32

_Asked = tuple[str, Sequence[str], asyncio.Future[Any]]


class SharedLoads:
    """A batch is sent after all of it was asked for, and waits for no other: no load is stale or late."""

    def __init__(self, database: PostgresDatabase, clock: Clock | None) -> None:
        self._database = database
        self._clock = clock
        self._gathering: list[_Asked] | None = None
        self._running: set[asyncio.Task[None]] = set()

    async def load(self, id: str, marks: Sequence[str]) -> Any:
        """A row: the time, the revision, the state, and pairs for these marks and perhaps others."""
        if self._gathering is None or len(self._gathering) == _MOST:
            self._gathering = []
            task = asyncio.create_task(self._send(self._gathering))
            self._running.add(task)
            task.add_done_callback(self._running.discard)
        row: asyncio.Future[Any] = asyncio.get_running_loop().create_future()
        self._gathering.append((id, marks, row))
        return await row

    async def _send(self, batch: list[_Asked]) -> None:
        if self._gathering is batch:
            self._gathering = None
        try:
            ids = [escape(id) for id, _, _ in batch]
            names = list({escape(name) for _, marks, _ in batch for name in marks})
            rows = await self._database.read(SQL["load"], ids, given_time(self._clock), names)
            for (_, _, waiting), row in zip(batch, rows, strict=True):
                if not waiting.done():
                    waiting.set_result(row)
        except Exception as error:
            for _, _, waiting in batch:
                if not waiting.done():
                    waiting.set_exception(copy.copy(error))

    async def close(self) -> None:
        await asyncio.gather(*self._running)
