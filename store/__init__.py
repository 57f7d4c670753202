"""Where continuations are kept."""

import os
from collections.abc import AsyncGenerator
from contextlib import asynccontextmanager
from pathlib import Path

from ..core import Refusal, Store
from .clock import Clock

__all__ = ["Clock", "open_store"]


@asynccontextmanager
async def open_store(where: str | os.PathLike[str], *, clock: Clock | None = None) -> AsyncGenerator[Store]:
    """Open `memory:` or a SQLite file's absolute path. `clock` stands in for the store's own, in tests."""
    where = os.fspath(where)
    if where == "memory:":
        from .memory import open_memory

        opening = open_memory(clock)
    elif (path := _path(where)).is_absolute():
        from .sqlite import open_sqlite

        opening = open_sqlite(path, clock)
    else:
        # An address may hold a password, so only a plain path is repeated.
        shown = "This address" if "://" in where or "=" in where else repr(where)
        raise Refusal("INVALID_REQUEST", f"{shown} is not a store. Give an absolute path or `memory:`.")
    async with opening as store:
        yield store


def _path(where: str) -> Path:
    return Path(where).expanduser()
