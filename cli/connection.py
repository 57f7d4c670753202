"""How commands reach the store or a team's server. Each call here runs an event loop of its own."""

from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from dataclasses import replace
from datetime import timedelta
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar

import anyio
import click

from ..core import Caller, Continuation, Continuations, Operations, Refusal
from ..core.identity.authority import LOCAL
from ..core.operations import ViewOperation
from ..core.text import visible
from ..server import wiring
from ..server.local_user import working_directory
from ..server.logs import configure_logs
from ..server.notices import sending, sending_in_passing
from ..server.settings import Settings
from ..server.wiring import open_service
from . import invocation
from .ui import terminal
from .ui.terminal import Progress

if TYPE_CHECKING:
    from ..adapters.client import Access, Client

T = TypeVar("T")

AGENT = Caller(LOCAL, "agent", "cli")
_NOTICE_SECONDS = "pausemesh.notice_seconds"


def command_settings(*, allow_server: bool = False) -> Settings:
    """Load the settings, and keep the logs quiet unless they are set to `debug`."""
    settings = invocation.settings(allow_server=allow_server)
    configure_logs("debug" if settings.log_level == "debug" else "error")
    return settings


def client_of(settings: Settings, *, retry: bool = True) -> "Client":
    return wiring.client_of(settings, retry=retry, on_retry=_note_retry)


def _note_retry(refusal: Refusal) -> None:
    with suppress(OSError):
        terminal.tell(visible(f"pausemesh: Trying again. {refusal}", one_line=True))


def effective_access(caller: Caller) -> tuple[Caller, timedelta]:
    """Who the caller counts as, and the longest lease allowed. A team's server decides both itself."""
    settings = invocation.settings()
    if not settings.url:
        return caller, settings.max_hold

    async def ask() -> "Access":
        async with client_of(settings) as client:
            return await client.access()

    access = anyio.run(ask)
    return Caller(access.name, access.role, "rest"), timedelta(seconds=access.max_hold_seconds)


@asynccontextmanager
async def _connect(caller: Caller, *, retry: bool) -> AsyncGenerator[Operations]:
    settings = command_settings()
    if settings.url:
        async with client_of(settings, retry=retry) as client:
            yield client
        return
    progress = Progress("")
    async with open_service(settings, progress=progress.stage) as service:
        acting = service.acting_as(
            replace(caller, directory=working_directory()) if caller.is_agent else caller
        )
        if settings.store == "memory:":  # This store will be gone by the time the command exits.
            notices = sending(settings, service)
        else:
            notices = sending_in_passing(settings, service, partial(_send_notices_at_exit, settings))
        async with notices:
            try:
                yield acting
            finally:
                progress.clear()


def _send_notices_at_exit(settings: Settings, seconds: float) -> None:
    """Try once more to send the waiting notices, after the command has printed its result."""
    root = click.get_current_context().find_root()

    async def send() -> None:
        with suppress(Refusal):  # The notices stay in the store, and the command's result is unaffected.
            left: float = root.meta[_NOTICE_SECONDS]
            async with open_service(settings) as service, sending(settings, service, seconds=left):
                pass

    if _NOTICE_SECONDS not in root.meta:
        root.call_on_close(partial(anyio.run, send))
    root.meta[_NOTICE_SECONDS] = seconds


def run(caller: Caller, work: Callable[[Operations], Awaitable[T]], *, retry: bool = True) -> T:
    """Connect as `caller`, and do `work`. A team's server ignores `caller`, and goes by the API key.

    Prompt the user between two runs, because Ctrl-C would not interrupt a prompt inside an event loop.
    """

    async def connected() -> T:
        async with _connect(caller, retry=retry) as operations:
            return await work(operations)

    return anyio.run(connected)


def run_on_store(settings: Settings, work: Callable[[Continuations], Awaitable[T]]) -> T:
    """Do `work` that needs the store itself, and cannot go through a team's server."""

    async def opened() -> T:
        async with open_service(settings) as service:
            return await work(service)

    return anyio.run(opened)


async def waiting_for_caller(operations: Operations) -> list[Continuation]:
    """Every question that waits for the caller's answer, newest first and in brief."""
    page = await operations.list(for_me=True)
    found = list(page.items)
    while page.cursor:
        page = await operations.list(for_me=True, cursor=page.cursor)
        found += page.items
    return found


def perform(caller: Caller, operation: ViewOperation, **arguments: Any) -> Continuation:
    """Perform one operation. Its `id` may be a prefix."""

    async def work(operations: Operations) -> Continuation:
        if "id" in arguments:
            arguments["id"] = await operations.resolve(arguments["id"])
        return await operations.perform(operation, arguments)

    return run(caller, work)
