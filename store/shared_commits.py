"""Lets many callers share one commit. There is no timer: what queues during one commit goes into the next."""

import asyncio
import copy
from collections.abc import Awaitable, Callable, Sequence
from typing import Generic, TypeVar

from ..core import Refusal

T = TypeVar("T")

# Bounds how long one commit keeps other processes out.
_MOST = 256


class SharedCommits(Generic[T]):
    """`run` commits a batch, and says for each member whether it went in. If it raises, they all fail."""

    def __init__(self, run: Callable[[Sequence[T]], Awaitable[Sequence[bool]]]) -> None:
        self._run = run
        self._queue: list[tuple[T, Callable[[], None] | None, asyncio.Future[bool]]] = []
        self._runner: asyncio.Task[None] | None = None
        self._closed = False

    async def submit(self, member: T, then: Callable[[], None] | None = None) -> bool:
        """The commit runs in a task of its own, so cancelling a caller neither tears it nor fails the others.

        `then` runs once the member is in, even if its caller has gone.
        """
        if self._closed:
            raise Refusal("STORE_UNAVAILABLE", "The store is closed. Open it again.")
        outcome: asyncio.Future[bool] = asyncio.get_running_loop().create_future()
        self._queue.append((member, then, outcome))
        if self._runner is None:
            self._runner = asyncio.create_task(self._drain())
        return await outcome

    async def _drain(self) -> None:
        try:
            while self._queue:
                batch, self._queue = self._queue[:_MOST], self._queue[_MOST:]
                try:
                    results = await self._run([member for member, _, _ in batch])
                except Exception as error:
                    for _, _, outcome in batch:
                        if not outcome.done():
                            outcome.set_exception(copy.copy(error))
                else:
                    for (_, then, outcome), result in zip(batch, results, strict=True):
                        if result and then is not None:
                            then()
                        if not outcome.done():
                            outcome.set_result(result)
        finally:
            self._runner = None

    async def close(self) -> None:
        """Finish what is queued, and take no more."""
        self._closed = True
        if self._runner is not None:
            await asyncio.shield(self._runner)
