"""Tunes Python's cycle collector so that it slows down neither start-up nor a request."""

import gc
from collections.abc import Generator
from contextlib import contextmanager

_USUAL = gc.get_threshold()
# This is more objects than start-up creates. A long command is still collected, only less often.
_WHILE_STARTING = 200_000
_WHILE_SERVING = 1_000_000
_EVERY_SECONDS = 0.5


@contextmanager
def sparingly() -> Generator[None]:
    """Collect rarely inside this block, which should enclose a whole command."""
    gc.set_threshold(_WHILE_STARTING)
    try:
        yield
    finally:
        # At exit Python would collect several times, to free memory that the system takes back anyway.
        gc.freeze()


def between_requests() -> None:
    """Collect on a timer instead of during requests. Call it once a server has started.

    By default, Python would scan a large request's JSON again and again while it is being decoded. This does
    nothing outside `sparingly`, so a program that embeds the server keeps its own settings.
    """
    if gc.get_threshold()[0] == _WHILE_STARTING:
        gc.freeze()
        gc.set_threshold(_WHILE_SERVING, *_USUAL[1:])
        _collect()


def _collect() -> None:
    import asyncio

    asyncio.get_running_loop().call_later(_EVERY_SECONDS, _collect)
    counts = gc.get_count()
    if counts[0] > _USUAL[0]:
        gc.collect(max(age for age, count in enumerate(counts) if count > _USUAL[age]))
