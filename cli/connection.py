"""The one place where commands reach the operations, and who they are when they do."""

from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, replace
from datetime import timedelta
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar

import anyio
import click

from ..core import Caller, Continuation, Operations, Refusal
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
_LAST_TRY = "pausemesh.last_try"


@dataclass(frozen=True)
class CliConnection:
    operations: Operations
    resolve: Callable[[str], Awaitable[str]]
    """From a prefix to the one id that begins with it."""


def client_of(settings: Settings, *, retry: bool = True) -> "Client":
    return wiring.client_of(settings, retry=retry, on_retry=_note_retry)


def _note_retry(refusal: Refusal) -> None:
    with suppress(OSError):
        terminal.tell(visible(f"pausemesh: Trying again. {refusal}", one_line=True))


def standing(caller: Caller) -> tuple[Caller, timedelta]:
    """Whom the rules take this caller for, and the longest lease. A server has its own word on both."""
    settings = invocation.settings()
    if not settings.url:
        return caller, settings.max_hold

    async def ask() -> "Access":
        async with client_of(settings) as client:
            return await client.access()

    access = anyio.run(ask)
    return Caller(access.name, access.role, "rest"), timedelta(seconds=access.max_hold_seconds)


@asynccontextmanager
async def connect(caller: Caller, *, retry: bool = True) -> AsyncGenerator[CliConnection]:
    """A server goes by the key, and not by `caller`. Leave `retry` off to do the repeating yourself."""
    settings = invocation.settings()
    configure_logs("debug" if settings.log_level == "debug" else "error")
    if settings.url:
        async with client_of(settings, retry=retry) as client:
            yield CliConnection(client, client.resolve)
        return
    progress = Progress("")
    async with open_service(settings, progress=progress.stage) as service:
        acting = service.acting_as(
            replace(caller, directory=working_directory()) if caller.is_agent else caller
        )
        if settings.store == "memory:":  # It will be gone once the result is out.
            notices = sending(settings, service)
        else:
            notices = sending_in_passing(settings, service, partial(_owe_last_try, settings))
        async with notices:
            try:
                yield CliConnection(acting, acting.resolve)
            finally:
                progress.wipe()


def _owe_last_try(settings: Settings, seconds: float) -> None:
    """One for the whole command, however often it connects, after it has printed its result."""
    root = click.get_current_context().find_root()

    async def last_try() -> None:
        with suppress(Refusal):  # The notices keep, and the command has its own result.
            left: float = root.meta[_LAST_TRY]
            async with open_service(settings) as service, sending(settings, service, seconds=left):
                pass

    if _LAST_TRY not in root.meta:
        root.call_on_close(partial(anyio.run, last_try))
    root.meta[_LAST_TRY] = seconds


def run(caller: Caller, work: Callable[[CliConnection], Awaitable[T]], *, retry: bool = True) -> T:
    """Prompts belong between two runs: inside an event loop, Ctrl-C would not interrupt one."""

    async def connected() -> T:
        async with connect(caller, retry=retry) as connection:
            return await work(connection)

    return anyio.run(connected)


def perform(caller: Caller, operation: ViewOperation, **arguments: Any) -> Continuation:
    """`id` may be a prefix."""

    async def work(connection: CliConnection) -> Continuation:
        if "id" in arguments:
            arguments["id"] = await connection.resolve(arguments["id"])
        return await connection.operations.perform(operation, arguments)

    return run(caller, work)
