"""Runs the server as a child process. It and its own children end with the guard, even if that is killed."""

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
from .messages import MAX_LINE_BYTES, Message

_CHUNK = 256 * 1024
_POLL_SECONDS = 0.5
_KILL_SECONDS = 2
# This shell leads the server's process group. It kills the group when its input closes, as it does if we die.
_WATCHDOG = "trap '' TERM INT HUP; read _; kill -TERM 0; sleep 1; kill -KILL 0"


@dataclass(frozen=True)
class ServerProcess:
    read: Callable[[], Awaitable[bytes]]
    write: Callable[[bytes], Awaitable[None]]
    close_input: Callable[[], Awaitable[None]]
    kill_tree: Callable[[], Awaitable[None]]
    exit_code: Callable[[], int | None]

    def lines(self) -> AsyncIterator[bytes | Oversized]:
        return split(self.read, MAX_LINE_BYTES)

    async def send(self, line: bytes, message: Message, tool: Message) -> None:
        await self.write(line + b"\n")

    async def end(self, grace: float) -> None:
        await self.close_input()
        with anyio.move_on_after(grace):
            await self._wait_for_exit(0.01)
        await self.kill_tree()
        with anyio.move_on_after(_KILL_SECONDS):
            await self._wait_for_exit(0.01)

    async def watch(self) -> None:
        """Kill the server's children when it dies, because they could keep its output open."""
        await self._wait_for_exit(_POLL_SECONDS)
        await self.kill_tree()

    async def _wait_for_exit(self, interval: float) -> None:
        while self.exit_code() is None:  # noqa: ASYNC110 - asyncio's `wait` also waits for the pipes
            await anyio.sleep(interval)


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
            await server.end(_POLL_SECONDS)


if sys.platform == "win32":

    async def _start(argv: Sequence[str], env: dict[str, str]) -> ServerProcess:
        """The SDK puts the server in a Windows job object, which ends when this process does."""
        from mcp.os.win32.utilities import create_windows_process, terminate_windows_process_tree

        program, *arguments = windows_command(argv, os.curdir)
        process = await create_windows_process(program, arguments, env)
        source, sink, writing = process.stdout, process.stdin, anyio.Lock()
        assert source is not None
        assert sink is not None
        gone = (anyio.EndOfStream, anyio.BrokenResourceError, anyio.ClosedResourceError)

        async def read() -> bytes:
            with suppress(*gone):
                return await source.receive(_CHUNK)
            return b""

        async def write(data: bytes) -> None:
            with suppress(*gone):
                async with writing:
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
        # Started without asyncio, which would kill it when the event loop closes.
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
