"""Work that outlasts the request that began it, and ends with the host's connection."""

import asyncio
import logging
from collections.abc import Callable, Coroutine

from .calls import Context

log = logging.getLogger("pausemesh.mcp")

_STATE = "pausemesh.background"


class BackgroundTasks:
    """Plain asyncio tasks, since a task group cannot be entered by one request and left by another."""

    def __init__(self) -> None:
        self._running: dict[str, asyncio.Task[None]] = {}

    def __contains__(self, name: str) -> bool:
        return name in self._running

    def start(
        self,
        name: str,
        work: Callable[[], Coroutine[None, None, None]],
        release: Callable[[], None] | None = None,
    ) -> None:
        """`release` runs however it ends, even if it is stopped before it began."""

        def ended(task: asyncio.Task[None]) -> None:
            if self._running.get(name) is task:
                del self._running[name]
            if release:
                release()
            if not task.cancelled() and task.exception():
                log.error("a notice to an MCP host failed", exc_info=task.exception())

        if replaced := self._running.get(name):
            replaced.cancel()
        self._running[name] = asyncio.create_task(work())
        self._running[name].add_done_callback(ended)

    async def stop(self, *names: str) -> None:
        tasks = [self._running.pop(name) for name in names if name in self._running]
        for task in tasks:
            task.cancel()
        if tasks:
            await asyncio.wait(tasks)

    async def close(self) -> None:
        await self.stop(*self._running)


def background_of(context: Context) -> BackgroundTasks:
    # The SDK keeps `state` and `exit_stack` for this purpose, but gives a low-level handler no way to them.
    connection = context.session._connection  # pyright: ignore[reportPrivateUsage]
    if _STATE not in connection.state:
        connection.state[_STATE] = BackgroundTasks()
        connection.exit_stack.push_async_callback(connection.state[_STATE].close)
    return connection.state[_STATE]
