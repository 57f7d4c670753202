"""Puts a service together from the settings, and keeps up what a running server owes the store."""

import logging
from collections.abc import AsyncGenerator
from contextlib import asynccontextmanager

import anyio

from ..core import Continuations, Refusal
from ..store import Clock, open_store
from .settings import Settings

logger = logging.getLogger("pausemesh.sweep")

_SWEEP_SECONDS = 1.0


@asynccontextmanager
async def open_service(settings: Settings, *, clock: Clock | None = None) -> AsyncGenerator[Continuations]:
    """The service, as the agent `local`. A door calls `acting_as` for each of its callers."""
    async with open_store(settings.store_address, clock=clock) as store:
        yield Continuations(store, limits=settings.limits)


async def keep_sweeping(service: Continuations) -> None:
    """Commit deadlines as they pass, until cancelled. A store that is away is tried again."""
    failing = False
    while True:
        try:
            await service.sweep()
            await service.store.records.purge()
            failing = False
        except Refusal as refusal:
            if not failing:
                logger.warning("the sweep failed", extra={"facts": {"code": refusal.code}})
            failing = True
        await anyio.sleep(_SWEEP_SECONDS)
