"""The one place where commands reach the operations, and who they are when they do."""

import getpass
from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass
from typing import Any, TypeVar

import anyio

from ...core import Caller, Continuation, Operations
from ...core.authority import LOCAL, TOKEN_HOLDER
from ...core.operations import ViewOperation
from ...core.text import visible
from ..logs import configure_logs
from ..wiring import open_service
from . import invocation

T = TypeVar("T")

AGENT = Caller(LOCAL, "agent", "cli")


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
        yield Connection(acting, acting.resolve)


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
