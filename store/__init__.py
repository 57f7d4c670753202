"""Where continuations are kept."""

import os
from collections.abc import AsyncGenerator
from contextlib import asynccontextmanager
from pathlib import Path

from ..core import Refusal, Store
from .clock import Clock

__all__ = ["Clock", "is_postgres", "open_store", "sqlite_path"]


@asynccontextmanager
async def open_store(where: str | os.PathLike[str], *, clock: Clock | None = None) -> AsyncGenerator[Store]:
    """Open `memory:`, a SQLite file's absolute path or `postgresql://…`.

    `clock` stands in for the store's own, in tests.
    """
    where = os.fspath(where)
    if where == "memory:":
        from .memory import open_memory

        opening = open_memory(clock)
    elif is_postgres(where):
        from .postgres import open_postgres

        opening = open_postgres(where, clock)
    else:
        from .sqlite import open_sqlite

        opening = open_sqlite(sqlite_path(where), clock)
    async with opening as store:
        yield store


def is_postgres(where: str) -> bool:
    return where.startswith(("postgresql://", "postgres://"))


def sqlite_path(where: str) -> Path:
    path = Path(os.path.expanduser(where))  # noqa: PTH111 - Path raises for an unknown user
    if path.is_absolute():
        return path
    # An address may hold a password, so only a plain path is repeated.
    shown = "This address" if "://" in where or "=" in where else repr(where)
    raise Refusal(
        "INVALID_REQUEST", f"{shown} is not a store. Give an absolute path, `memory:` or `postgresql://…`."
    )
