"""Keeps Python's cycle collector off what imports build, and out of the middle of a request."""

import gc
from collections.abc import Generator
from contextlib import contextmanager

_USUAL = gc.get_threshold()
# More objects than a start makes. A long command is still collected, only less often.
_WHILE_STARTING = 200_000
_WHILE_SERVING = 1_000_000
_EVERY_SECONDS = 0.5


@contextmanager
def sparingly() -> Generator[None]:
    """Around a whole command."""
    gc.set_threshold(_WHILE_STARTING)
    try:
        yield
    finally:
        # Python collects several times as it leaves, only to free what the system is about to take back.
        gc.freeze()


def between_requests() -> None:
    """For a server that has started: it collects only what is new, and in turns of the event loop of its own.

    Left to itself, Python goes through a large request's JSON again and again while it is being decoded.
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
