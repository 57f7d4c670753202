"""Keeps a request from blocking the event loop for long while it parses or encodes large JSON."""

import time
from collections.abc import Callable
from typing import ParamSpec, TypeVar

from anyio.lowlevel import cancel_shielded_checkpoint

P = ParamSpec("P")
T = TypeVar("T")

_SLOW_SECONDS = 0.005


class Turn:
    """Times how long a request has run on the event loop, starting when this object is created."""

    def __init__(self) -> None:
        self._began = time.monotonic()

    async def yield_if_slow(self) -> None:
        if time.monotonic() - self._began >= _SLOW_SECONDS:
            await cancel_shielded_checkpoint()  # Shielded, so that a committed change never loses its reply.
            self._began = time.monotonic()

    async def after(self, work: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
        """Call `work`, then yield to the event loop if it was slow, even if it raised."""
        try:
            return work(*args, **kwargs)
        finally:
            await self.yield_if_slow()
