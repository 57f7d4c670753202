"""How long work shares the event loop with other callers.

One pass over a large JSON value is a single native call, which keeps the interpreter's lock on any thread.
So the code yields to the loop between such passes, and only long work in Python goes to a thread.
"""

from collections.abc import Callable, Coroutine
from typing import Any, TypeVar

import anyio.lowlevel
import anyio.to_thread

T = TypeVar("T")

LARGE = 64 * 1024
"""From this `values.weight` on, one pass over JSON takes long enough to let other callers run after it."""


class Scheduler:
    async def yield_to_loop(self) -> None:
        await anyio.lowlevel.checkpoint()

    async def run_in_thread(self, work: Callable[[], T]) -> T:
        return await anyio.to_thread.run_sync(work)


class BlockingScheduler(Scheduler):
    """For callers with no event loop. Each has a thread of its own, so there is nobody to yield to."""

    async def yield_to_loop(self) -> None:
        pass

    async def run_in_thread(self, work: Callable[[], T]) -> T:
        return work()


def run_blocking(coroutine: Coroutine[Any, Any, T]) -> T:
    """Run a coroutine that never suspends, without an event loop."""
    try:
        coroutine.send(None)
    except StopIteration as stop:
        return stop.value
    coroutine.close()
    raise RuntimeError("A blocking call tried to use an event loop.")
