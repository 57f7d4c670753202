"""The one place where commands reach the operations, and who they are when they do."""

import getpass
from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

import anyio
import click

from ...core import Caller, Continuation, Operations, Refusal
from ...core.authority import LOCAL, TOKEN_HOLDER
from ...core.operations import ViewOperation
from ...core.text import visible
from ..logs import configure_logs
from ..notices import sending, sending_in_passing
from ..settings import Settings
from ..wiring import open_service
from . import invocation

T = TypeVar("T")

AGENT = Caller(LOCAL, "agent", "cli")
_LAST_TRY = "pausemesh.last_try"


def person() -> Caller:
    try:
        name = visible(getpass.getuser(), one_line=True)
    except (OSError, KeyError, ImportError):  # A container's user often has no name.
        name = ""
    if not name or not name.isprintable():
        name = "os-user"
    elif name in (LOCAL, TOKEN_HOLDER):
        # Under the agent's name, this person could approve nothing that the agent asks.
        name = f"os-user:{name}"
    return Caller(name, "approver", "cli", verified=False)


@dataclass(frozen=True)
class Connection:
    operations: Operations
    resolve: Callable[[str], Awaitable[str]]
    """From a prefix to the one id that begins with it."""


@asynccontextmanager
async def connect(caller: Caller) -> AsyncGenerator[Connection]:
    settings = invocation.settings()
    configure_logs("debug" if settings.log_level == "debug" else "error")
    async with open_service(settings) as service:
        acting = service.acting_as(caller)
        if settings.store == "memory:":  # It will be gone once the result is out.
            notices = sending(settings, service)
        else:
            notices = sending_in_passing(settings, service, partial(_owe_last_try, settings))
        async with notices:
            yield Connection(acting, acting.resolve)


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


def run(caller: Caller, work: Callable[[Connection], Awaitable[T]]) -> T:
    """Prompts belong between two runs: inside an event loop, Ctrl-C would not interrupt one."""

    async def connected() -> T:
        async with connect(caller) as connection:
            return await work(connection)

    return anyio.run(connected)


def perform(caller: Caller, operation: ViewOperation, **arguments: Any) -> Continuation:
    """`id` may be a prefix."""

    async def work(connection: Connection) -> Continuation:
        if "id" in arguments:
            arguments["id"] = await connection.resolve(arguments["id"])
        return await connection.operations.perform(operation, arguments)

    return run(caller, work)
