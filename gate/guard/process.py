"""A server on standard input and output, which ends with this process however that ends, children and all."""

import asyncio
import os
import subprocess
import sys
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass

import anyio

from ...adapters.json_lines import Oversized, split
from ...adapters.programs import environment_without_key, windows_command
from .messages import LONGEST_LINE, Message

_CHUNK = 256 * 1024
_LOOK_SECONDS = 0.5
_DYING_SECONDS = 2
# It leads the server's process group, and reads a pipe that closes even if we are killed.
_WATCHDOG = "trap '' TERM INT HUP; read _; kill -TERM 0; sleep 1; kill -KILL 0"


@dataclass(frozen=True)
class ServerProcess:
    read: Callable[[], Awaitable[bytes]]
    write: Callable[[bytes], Awaitable[None]]
    close_input: Callable[[], Awaitable[None]]
    kill_tree: Callable[[], Awaitable[None]]
    exit_code: Callable[[], int | None]

    def lines(self) -> AsyncIterator[bytes | Oversized]:
        return split(self.read, LONGEST_LINE)

    async def send(self, line: bytes, message: Message, tool: Message) -> None:
        await self.write(line + b"\n")

    async def end(self, grace: float) -> None:
        await self.close_input()
        with anyio.move_on_after(grace):
            await self._exit(0.01)
        await self.kill_tree()
        with anyio.move_on_after(_DYING_SECONDS):
            await self._exit(0.01)

    async def watch(self) -> None:
        """A dead server's output stays open for as long as a child holds it."""
        await self._exit(_LOOK_SECONDS)
        await self.kill_tree()

    async def _exit(self, look_every: float) -> None:
        while self.exit_code() is None:  # noqa: ASYNC110 - asyncio's `wait` also waits for the pipes
            await anyio.sleep(look_every)


def server_environment() -> dict[str, str]:
    return {name: value for name, value in environment_without_key().items() if not value.startswith("pmk_")}


@asynccontextmanager
async def open_process(argv: Sequence[str]) -> AsyncGenerator[ServerProcess]:
    """Raises `OSError` if it cannot be started."""
    server = await _start(argv, server_environment())
    try:
        async with anyio.create_task_group() as group:
            group.start_soon(server.watch)
            yield server
            group.cancel_scope.cancel()
    finally:
        with anyio.CancelScope(shield=True):
            await server.end(_LOOK_SECONDS)


if sys.platform == "win32":

    async def _start(argv: Sequence[str], env: dict[str, str]) -> ServerProcess:
        """The SDK puts it in a job, which Windows ends with us."""
        from mcp.os.win32.utilities import create_windows_process, terminate_windows_process_tree

        program, *arguments = windows_command(argv, os.curdir)
        process = await create_windows_process(program, arguments, env)
        source, sink, turn = process.stdout, process.stdin, anyio.Lock()
        assert source is not None
        assert sink is not None
        gone = (anyio.EndOfStream, anyio.BrokenResourceError, anyio.ClosedResourceError)

        async def read() -> bytes:
            with suppress(*gone):
                return await source.receive(_CHUNK)
            return b""

        async def write(data: bytes) -> None:
            with suppress(*gone):
                async with turn:
                    await sink.send(data)

        return ServerProcess(
            read,
            write,
            sink.aclose,
            lambda: terminate_windows_process_tree(process),
            lambda: process.returncode,
        )

else:

    async def _start(argv: Sequence[str], env: dict[str, str]) -> ServerProcess:
        # Not the event loop's own child, which it would kill on closing.
        watchdog = subprocess.Popen(  # noqa: ASYNC220
            ["/bin/sh", "-c", _WATCHDOG],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            env={"PATH": os.defpath},
            process_group=0,
        )
        process = await asyncio.create_subprocess_exec(
            *argv,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=env,
            limit=_CHUNK,
            process_group=watchdog.pid,
        )
        source, sink = process.stdout, process.stdin
        assert source is not None
        assert sink is not None

        async def write(data: bytes) -> None:
            sink.write(data)
            await sink.drain()

        async def close_input() -> None:
            sink.close()

        async def kill_tree() -> None:
            assert watchdog.stdin is not None
            watchdog.stdin.close()

        return ServerProcess(
            lambda: source.read(_CHUNK), write, close_input, kill_tree, lambda: process.returncode
        )
