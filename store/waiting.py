"""Wakes the waiters of this process, for every kind of store."""

import asyncio
from collections.abc import Callable, Coroutine, Generator, Iterable
from contextlib import contextmanager

Topic = str | tuple[str | None]
"""An id. For the feed it is `(owner,)`, or `(None,)` for all of it."""


class _Watch:
    __slots__ = ("_sleeper", "_topic", "_unwoken", "_woken")

    def __init__(self, unwoken: dict[Topic, set["_Watch"]], topic: Topic) -> None:
        self._unwoken, self._topic = unwoken, topic
        self._woken = False
        self._sleeper: asyncio.Future[None] | None = None
        self._enlist()

    def _enlist(self) -> None:
        self._unwoken.setdefault(self._topic, set()).add(self)

    def leave(self) -> None:
        if not self._woken:
            self._unwoken[self._topic].remove(self)
            if not self._unwoken[self._topic]:
                del self._unwoken[self._topic]

    def wake(self) -> None:
        self._woken = True
        self._rouse()

    def _rouse(self) -> None:
        if self._sleeper is not None and not self._sleeper.done():
            self._sleeper.set_result(None)

    async def changed(self, seconds: float | None) -> bool:
        if self._woken:
            await asyncio.sleep(0)
        else:
            loop = asyncio.get_running_loop()
            self._sleeper = loop.create_future()
            timer = None if seconds is None else loop.call_later(seconds, self._rouse)
            try:
                await self._sleeper
            finally:
                if timer is not None:
                    timer.cancel()
        woken, self._woken = self._woken, False
        self._enlist()
        return woken


class Waiters:
    """`follow` brings in other processes' changes. It runs only while someone is watching.

    It must call `wake_all` once it is listening, since a change may have come just before.
    """

    def __init__(self, follow: Callable[[], Coroutine[None, None, None]] | None = None) -> None:
        self._follow = follow
        self._follower: asyncio.Task[None] | None = None
        self._leaving: set[asyncio.Task[None]] = set()
        self._unwoken: dict[Topic, set[_Watch]] = {}
        """Watches that are already woken are left out, so they add nothing to the cost of a commit."""
        self.count = 0

    @contextmanager
    def watch(self, id: str | None, owner: str | None = None) -> Generator[_Watch]:
        watch = _Watch(self._unwoken, (owner,) if id is None else id)
        self.count += 1
        if self._follow is not None and self._follower is None:
            self._follower = asyncio.create_task(self._follow())
        try:
            yield watch
        finally:
            self.count -= 1
            watch.leave()
            if not self.count:
                self._stop_following()

    def wake(self, changed: Iterable[tuple[str, str]]) -> None:
        """Wake the watches of these continuations, each given by its id and owner."""
        if self.count:
            self._wake({(None,), *(topic for id, owner in changed for topic in (id, (owner,)))})

    def wake_all(self) -> None:
        self._wake(list(self._unwoken))

    def _wake(self, topics: Iterable[Topic]) -> None:
        for topic in topics:
            for watch in self._unwoken.pop(topic, ()):
                watch.wake()

    def _stop_following(self) -> None:
        if self._follower is not None:
            self._follower.cancel()
            self._leaving.add(self._follower)
            self._follower.add_done_callback(self._leaving.discard)
            self._follower = None

    async def close(self) -> None:
        """Whoever still waits looks again, and finds the store closed."""
        self._follow = None
        self._stop_following()
        await asyncio.gather(*self._leaving, return_exceptions=True)
        self.wake_all()
