"""How a log that is used on an event loop leaves it to others."""

from collections.abc import Callable
from typing import TypeVar

import anyio.lowlevel
import anyio.to_thread

T = TypeVar("T")


class OnLoop:
    async def give_way(self) -> None:
        await anyio.lowlevel.checkpoint()

    async def aside(self, work: Callable[[], T]) -> T:
        return await anyio.to_thread.run_sync(work)
