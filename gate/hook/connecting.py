"""Opens the store for a hook that has to ask or to report."""

import gc
from collections.abc import Awaitable, Callable
from datetime import timedelta
from typing import Any, cast

import anyio

from ...core import Caller, Continuations
from ...core.errors import innermost
from ...library.connection import AsyncConnection
from ...server.logs import configure_logs
from ...server.settings import load_settings

_LEASE = timedelta(minutes=1)


def run_connected(host_title: str, work: Callable[[AsyncConnection], Awaitable[None]]) -> None:
    async def connected() -> None:
        async with AsyncConnection(load_settings(), Caller(via="cli", client=host_title)) as connection:
            await work(connection)

    gc.enable()
    configure_logs("error")
    try:
        anyio.run(connected)
    except BaseExceptionGroup as group:
        raise innermost(group) from None


async def lease_for(connection: AsyncConnection) -> timedelta:
    """It is short, so that a call whose host has died soon shows as lost. `keeper.py` renews it."""
    longest = connection.settings.max_hold
    if not isinstance(operations := connection.operations, Continuations):
        longest = timedelta(seconds=(await cast("Any", operations).access()).max_hold_seconds)
    return min(_LEASE, connection.settings.default_lease, longest)
