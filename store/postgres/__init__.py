"""A store in PostgreSQL, which any number of replicas share. It needs the extra `postgres`."""

from __future__ import annotations

from collections.abc import AsyncGenerator
from contextlib import asynccontextmanager
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

from ...core import Refusal, Store
from .. import is_postgres
from ..clock import Clock

if TYPE_CHECKING:
    from asyncpg import Pool

__all__ = ["migrate", "open_postgres"]


@asynccontextmanager
async def open_postgres(url_or_pool: str | Pool[Any], clock: Clock | None = None) -> AsyncGenerator[Store]:
    """Open a database that has been migrated.

    Args:
        url_or_pool: An address, or your own asyncpg pool, which you must close after the store. If the pool
            allows four connections or more, one is reserved for LISTEN from the first wait on. Behind a
            transaction pooler, create it with `statement_cache_size=0`.
        clock: Replaces the database's clock, in tests.
    """
    _check_usable(url_or_pool)
    from .store import opened

    async with opened(url_or_pool, clock) as store:
        yield store


async def migrate(url: str, runtime_role: str | None = None) -> list[int]:
    """Bring the schema at `url` up to date, and return the numbers of the migrations that were applied.

    `runtime_role`, which must exist, is granted what a server needs, but nothing that can rewrite the log.
    """
    _check_usable(url)
    from .schema import apply

    return await apply(url, runtime_role)


def _check_usable(where: object) -> None:
    if find_spec("asyncpg") is None:
        raise Refusal("INVALID_REQUEST", "A PostgreSQL store needs an extra. Install pausemesh[postgres].")
    if isinstance(where, str) and not is_postgres(where):
        raise Refusal(
            "INVALID_REQUEST", "This is not a PostgreSQL address. Give postgresql://USER@HOST/DATABASE."
        )
