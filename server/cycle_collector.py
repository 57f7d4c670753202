"""Keeps Python's cycle collector off what imports build, which is all still in use when the process ends."""

import gc
from collections.abc import Generator
from contextlib import contextmanager

_USUAL = gc.get_threshold()
# More objects than a start makes. A long command is still collected, only less often.
_WHILE_STARTING = 200_000


@contextmanager
def sparingly() -> Generator[None]:
    """Around a whole command."""
    gc.set_threshold(_WHILE_STARTING)
    try:
        yield
    finally:
        # Python collects several times as it leaves, only to free what the system is about to take back.
        gc.freeze()


def as_usual() -> None:
    """For a server that has started: from here on it collects, but only what is new."""
    if gc.get_threshold()[0] == _WHILE_STARTING:
        gc.freeze()
        gc.set_threshold(*_USUAL)
