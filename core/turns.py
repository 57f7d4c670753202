"""Keeps the event loop's turns short.

One pass over a request's JSON is a single native call, which keeps the interpreter's lock on any thread.
So passes take a turn each, and only long work in Python goes to a thread: see `Continuations.aside`.
"""

import time
from collections.abc import Awaitable, Callable
from typing import ParamSpec, TypeVar

P = ParamSpec("P")
T = TypeVar("T")

_LONG = 0.005


class Turn:
    """One caller's stretch on the loop, counted from when this is made."""

    __slots__ = ("_began", "_give_way")

    def __init__(self, give_way: Callable[[], Awaitable[None]]) -> None:
        self._give_way = give_way
        self._began = time.monotonic()

    async def end_if_long(self) -> None:
        if time.monotonic() - self._began >= _LONG:
            await self._give_way()
            self._began = time.monotonic()

    async def after(self, work: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
        """Do one pass, and then let others run if the turn has grown long. Even a refusal takes passes."""
        try:
            return work(*args, **kwargs)
        finally:
            await self.end_if_long()
