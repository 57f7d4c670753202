"""Lets many callers share one commit. There is no timer: what queues during one commit goes into the next."""

import asyncio
import copy
from collections.abc import Callable
from typing import Generic, TypeVar

from ..core import Refusal

T = TypeVar("T")

# Bounds how long one commit keeps other processes out.
_MOST = 256


Finish = Callable[[list[bool] | BaseException], None]
"""Call it on the loop when a batch's commit ends, with whether each member went in."""


class SharedCommits(Generic[T]):
    """It uses callbacks and no task of its own, which saves each commit a turn of the event loop."""

    def __init__(self, start: Callable[[list[T], Finish], None]) -> None:
        self._start = start
        self._queue: list[tuple[T, Callable[[], None] | None, asyncio.Future[bool]]] = []
        self._batch = self._queue[:]
        self._idle = asyncio.Event()
        self._idle.set()
        self._closed = False

    def submit(self, member: T, then: Callable[[], None] | None = None) -> asyncio.Future[bool]:
        """Cancelling the caller neither tears the commit nor fails the others. If it fails, they all fail.

        `then` runs once the member is in, even if its caller has gone.
        """
        if self._closed:
            raise Refusal("STORE_UNAVAILABLE", "The store is closed. Open it again.")
        loop = asyncio.get_running_loop()
        self._queue.append((member, then, outcome := loop.create_future()))
        if self._idle.is_set():
            self._idle.clear()
            loop.call_soon(self._start_next)
        return outcome

    def _start_next(self) -> None:
        self._batch, self._queue = self._queue[:_MOST], self._queue[_MOST:]
        self._start([member for member, _, _ in self._batch], self._finish)

    def _finish(self, results: list[bool] | BaseException) -> None:
        batch, self._batch = self._batch, []
        if self._queue:
            self._start_next()
        else:
            self._idle.set()
        for index, (_, then, waiting) in enumerate(batch):
            if isinstance(results, BaseException):
                if not waiting.done():
                    waiting.set_exception(copy.copy(results))
                continue
            if results[index] and then is not None:
                then()
            if not waiting.done():
                waiting.set_result(results[index])

    async def close(self) -> None:
        """Finish what is queued, and take no more."""
        self._closed = True
        await self._idle.wait()
