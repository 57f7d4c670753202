"""The process's standard input and output, taken over so that only the protocol reaches the host."""

import asyncio
import os
import signal
import stat
import sys
import threading
from collections.abc import AsyncGenerator, Awaitable, Callable
from concurrent.futures import CancelledError
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass

import anyio
import anyio.abc
import anyio.to_thread

_CHUNK = 256 * 1024
_PARENT_CHECK_SECONDS = 2


@dataclass(frozen=True)
class Pipes:
    read: Callable[[], Awaitable[bytes]]
    """Returns the next bytes from the host, or no bytes once it has closed the pipe."""
    write: Callable[[bytes], Awaitable[None]]
    """Writes all the bytes, or none if it is cancelled first. Raises `OSError` once the host has gone."""


@asynccontextmanager
async def open_pipes() -> AsyncGenerator[Pipes]:
    source, sink = _take_over()
    if _can_poll(source, sink):
        async with _polled(source, sink) as pipes:
            yield pipes
    else:
        yield _threaded(source, sink)


def leave_with_host(group: anyio.abc.TaskGroup, parent: int, leave: Callable[[], object]) -> None:
    """Start tasks in `group` that call `leave` at SIGTERM, or once the process `parent` has died."""

    async def when_terminated() -> None:
        try:
            with anyio.open_signal_receiver(signal.SIGTERM) as signals:
                await anext(signals)
        finally:
            # A host may hang up and send SIGTERM at once, which must not cut off what is sent on leaving.
            signal.signal(signal.SIGTERM, lambda number, frame: None)
        leave()

    async def when_orphaned() -> None:
        """A killed host's pipe stays open if another of its children inherited it."""
        while os.getppid() == parent:  # noqa: ASYNC110 - no portable event tells of a parent's death
            await anyio.sleep(_PARENT_CHECK_SECONDS)
        leave()

    if sys.platform != "win32":
        group.start_soon(when_terminated)
        group.start_soon(when_orphaned)


def _take_over() -> tuple[int, int]:
    """Move standard input and output to private descriptors, and point descriptor 1 at standard error.

    This is never undone, because anything printed at exit would then reach the host.
    """
    source, sink = os.dup(0), os.dup(1)
    nothing = os.open(os.devnull, os.O_RDWR)
    os.dup2(nothing, 0)
    os.dup2(2 if sys.stderr else nothing, 1)
    os.close(nothing)
    return source, sink


def _can_poll(source: int, sink: int) -> bool:
    if sys.platform == "win32":
        return False
    ends = os.fstat(source), os.fstat(sink)
    # On one socket that carries both directions, asyncio takes incoming bytes for a hang-up.
    shared = stat.S_ISSOCK(ends[0].st_mode) and os.path.samestat(*ends)
    return not shared and all(stat.S_ISFIFO(end.st_mode) or stat.S_ISSOCK(end.st_mode) for end in ends)


@asynccontextmanager
async def _polled(source: int, sink: int) -> AsyncGenerator[Pipes]:
    loop = asyncio.get_running_loop()
    reader = asyncio.StreamReader(limit=_CHUNK)
    incoming, _ = await loop.connect_read_pipe(
        lambda: asyncio.StreamReaderProtocol(reader), os.fdopen(source, "rb", buffering=0)
    )
    outgoing, protocol = await loop.connect_write_pipe(
        lambda: asyncio.StreamReaderProtocol(asyncio.StreamReader()), os.fdopen(sink, "wb", buffering=0)
    )
    # With no write buffer, `drain` returns only once everything is written, so nothing is lost at exit.
    outgoing.set_write_buffer_limits(0)
    writer = asyncio.StreamWriter(outgoing, protocol, None, loop)

    async def write(data: bytes) -> None:
        writer.write(data)
        await writer.drain()

    try:
        yield Pipes(lambda: reader.read(_CHUNK), write)
    finally:
        incoming.close()
        writer.close()


def _threaded(source: int, sink: int) -> Pipes:
    """For Windows, terminals and files, which the event loop cannot watch."""
    loop = asyncio.get_running_loop()
    chunks = asyncio.Queue[bytes](1)
    turn = anyio.Lock()

    def pump() -> None:
        with suppress(RuntimeError, CancelledError):  # The loop closed first.
            while True:
                try:
                    chunk = os.read(source, _CHUNK)
                except OSError:
                    chunk = b""
                asyncio.run_coroutine_threadsafe(chunks.put(chunk), loop).result()
                if not chunk:
                    return

    def write_all(data: bytes) -> None:
        rest = memoryview(data)
        while rest:
            rest = rest[os.write(sink, rest) :]

    async def write(data: bytes) -> None:
        async with turn:
            await anyio.to_thread.run_sync(write_all, data)

    # A daemon, since a blocked read cannot be interrupted and must not keep the process alive.
    threading.Thread(target=pump, name="pausemesh-stdin", daemon=True).start()
    return Pipes(chunks.get, write)
