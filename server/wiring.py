"""Builds a service or a REST client from the settings, and runs the expiry sweep."""

import logging
from collections.abc import AsyncGenerator, Callable
from contextlib import asynccontextmanager
from functools import partial
from typing import TYPE_CHECKING

import anyio

from ..core import Continuations, Refusal, Store
from ..core.errors import is_outage
from ..core.scheduling import Scheduler
from ..core.workspaces import Workspaces
from ..policy.file import policy_file
from ..store import Clock, open_store
from .phone import PhoneAwareContinuations, PhoneLink
from .settings import Settings
from .snapshots import OnProgress, Snapshots

if TYPE_CHECKING:
    from ..adapters.client import Client

logger = logging.getLogger("pausemesh.sweep")

_SWEEP_SECONDS = 1.0


@asynccontextmanager
async def open_service(
    settings: Settings,
    *,
    clock: Clock | None = None,
    progress: OnProgress | None = None,
    phone: PhoneLink | None = None,
) -> AsyncGenerator[Continuations]:
    """Open the store in `settings`, and yield a service that acts as the agent `local`.

    Use the service's `acting_as` for any other caller.

    Args:
        clock: Replaces the store's clock, for tests.
        progress: Called as a workspace is captured or restored.
        phone: Is told which questions the service's callers wait for.
    """
    async with open_store(settings.store_address, clock=clock) as store:
        # The pool evicts snapshots through a service of its own, which needs only the store and the limits.
        yield build_service(
            settings,
            store,
            Snapshots(settings, Continuations(store, limits=settings.limits), progress),
            phone=phone,
        )


def build_service(
    settings: Settings,
    store: Store,
    workspaces: Workspaces,
    scheduler: Scheduler | None = None,
    phone: PhoneLink | None = None,
) -> Continuations:
    """Build the service that `settings` describe, on a `store` that is already open.

    Args:
        workspaces: Captures, compares and restores directories.
        scheduler: Decides how long work shares the event loop.
        phone: Is told which questions the service's callers wait for.
    """
    return _service_class(settings)(
        store,
        limits=settings.limits,
        workspaces=workspaces,
        policy=policy_file(settings.home, settings.policy),
        team=settings.team,
        inbox_url=settings.public_url and f"{settings.public_url}/inbox",
        scheduler=scheduler,
        phone=phone or PhoneLink(settings),
    )


def client_of(
    settings: Settings, *, retry: bool = True, on_retry: Callable[[Refusal], None] | None = None
) -> "Client":
    """A REST client for the server in `settings`.

    Args:
        retry: Whether to retry a failed request for as long as `settings.retry_for`.
        on_retry: Called with the refusal that causes a retry.
    """
    from ..adapters.client import Client

    return Client(
        settings.url,
        settings.api_key or "",
        allow_plain_http=settings.allow_plain_http,
        retry_for=settings.retry_for if retry else 0,
        on_retry=on_retry,
    )


def _service_class(settings: Settings) -> Callable[..., Continuations]:
    if not settings.otel:
        return PhoneAwareContinuations
    from .notices import backlog
    from .telemetry import TracedContinuations
    from .telemetry.providers import providers

    tracers, meters = providers()
    return partial(
        TracedContinuations,
        tracer_provider=tracers,
        meter_provider=meters,
        backlog=partial(backlog, settings),
    )


async def keep_sweeping(service: Continuations) -> None:
    """Commit deadlines as they pass, and keep any gauges of `service` up to date, until cancelled."""
    async with anyio.create_task_group() as group:
        # Looked up by name, because importing `TracedContinuations` would load OpenTelemetry for everyone.
        if keep_measuring := getattr(service, "keep_measuring", None):
            group.start_soon(keep_measuring)
        failing = False
        while True:
            try:
                await service.sweep()
                await service.store.records.purge()
                if failing:
                    logger.warning("the sweep works again")
                failing = False
            except Refusal as refusal:
                if not failing and not is_outage(refusal):
                    logger.warning("the sweep failed", extra={"facts": {"code": refusal.code}})
                    failing = True
            await anyio.sleep(_SWEEP_SECONDS)
