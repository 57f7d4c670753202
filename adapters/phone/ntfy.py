"""The requests that we make of an ntfy server.

Each runs on a daemon thread, which a cancelled caller simply leaves behind. On the event loop, a name look-up
that hangs would keep the process from exiting, and a host waits for its hook to exit. They use `urllib`
because httpx logs every URL, and a topic is part of one.
"""

import asyncio
import json
import socket
import threading
from collections.abc import AsyncGenerator, Callable, Mapping
from contextlib import ExitStack, aclosing, suppress
from functools import cache
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

import anyio

from ...core.credentials import is_loopback
from ...core.values import encode

if TYPE_CHECKING:
    from urllib.request import OpenerDirector

REQUEST_SECONDS = 10.0
# ntfy sends a line every 45 seconds, so a stream that is silent for longer is dead.
_SILENT_SECONDS = 100.0
_LONGEST_LINE = 64 * 1024
_MOST_UNREAD_LINES = 100


class NtfyFailed(Exception):
    """The message is logged and shown, so it never quotes a URL or the server's reply."""

    def __init__(self, reason: str, *, status: int | None = None, may_have_arrived: bool = False) -> None:
        super().__init__(reason)
        self.is_rate_limited = status == 429
        self.may_have_arrived = may_have_arrived


async def publish(server: str, message: Mapping[str, Any]) -> None:
    if "id" not in await _ask(f"{server}/", encode(message)):
        raise NtfyFailed("its reply is not ntfy's")


async def check_health(server: str) -> None:
    if (await _ask(f"{server}/v1/health")).get("healthy") is not True:
        raise NtfyFailed("it does not say that it is a healthy ntfy server")


async def messages(server: str, topic: str, *, follow: bool) -> AsyncGenerator[str]:
    """Yield the text of each message that the server has kept. With `follow`, also of each later one."""
    url = f"{server}/{topic}/json?since=all{'' if follow else '&poll=1'}"
    async with aclosing(_Request(url, None, _SILENT_SECONDS).lines()) as lines:
        async for line in lines:
            if line.get("event") == "message" and isinstance(text := line.get("message"), str):
                yield text


async def _ask(url: str, body: bytes | None = None) -> dict[str, Any]:
    with anyio.move_on_after(REQUEST_SECONDS):
        async with aclosing(_Request(url, body, REQUEST_SECONDS).lines()) as lines:
            return await anext(lines, dict[str, Any]())
    raise NtfyFailed(f"no reply within {REQUEST_SECONDS:.0f} s", may_have_arrived=True)


class _Request:
    def __init__(self, url: str, body: bytes | None, timeout: float) -> None:
        self._url, self._body, self._timeout = url, body, timeout
        self._is_abandoned = False
        self._socket: socket.socket | None = None
        self._room = threading.Semaphore(_MOST_UNREAD_LINES)

    async def lines(self) -> AsyncGenerator[dict[str, Any]]:
        """Yield each line of the reply that is a JSON object."""
        loop, arrived = asyncio.get_running_loop(), asyncio.Queue[bytes | NtfyFailed]()

        def hand_over(item: bytes | NtfyFailed) -> None:
            self._room.acquire()
            with suppress(RuntimeError):  # The loop has been closed.
                loop.call_soon_threadsafe(arrived.put_nowait, item)

        try:
            threading.Thread(target=self._run, args=[hand_over], name="pausemesh phone", daemon=True).start()
        except RuntimeError:
            raise NtfyFailed("this process is exiting") from None
        try:
            while item := await arrived.get():
                self._room.release()
                if isinstance(item, NtfyFailed):
                    raise item
                if (line := _json_object(item)) is not None:
                    yield line
        finally:
            self._is_abandoned = True
            self._room.release(2)
            if self._socket is not None:
                with suppress(OSError):
                    self._socket.shutdown(socket.SHUT_RDWR)

    def _run(self, hand_over: Callable[[bytes | NtfyFailed], None]) -> None:
        from urllib.error import URLError
        from urllib.request import Request

        try:
            with ExitStack() as stack:
                parts = urlsplit(self._url)
                opener = _opener(parts.scheme, is_loopback(parts.hostname or ""))
                headers = {"User-Agent": "PauseMesh", "Content-Type": "application/json"}
                reply = stack.enter_context(
                    opener.open(Request(self._url, self._body, headers), timeout=self._timeout)
                )
                if reply.status != 200:
                    raise NtfyFailed(f"HTTP {reply.status}", status=reply.status)
                # Shutting this copy down ends a read that is blocked, and with it the subscription.
                self._socket = stack.enter_context(
                    socket.fromfd(reply.fileno(), socket.AF_INET, socket.SOCK_STREAM)
                )
                while not self._is_abandoned and (line := reply.readline(_LONGEST_LINE)):
                    hand_over(line)
            hand_over(b"")
        except NtfyFailed as failed:
            hand_over(failed)
        except URLError as error:
            hand_over(NtfyFailed(f"it could not be reached ({type(error.reason).__name__})"))
        except Exception as error:
            hand_over(NtfyFailed(f"the connection broke ({type(error).__name__})", may_have_arrived=True))


def _json_object(line: bytes) -> dict[str, Any] | None:
    with suppress(ValueError, RecursionError):
        return json.loads(line) if line.startswith(b"{") else None
    return None


@cache
def _opener(scheme: str, is_local: bool) -> "OpenerDirector":
    """It follows no redirect, which would take the topic to another server."""
    from urllib import request

    opener = request.OpenerDirector()
    opener.add_handler(request.HTTPHandler())
    if not is_local:
        opener.add_handler(request.ProxyHandler())
    if scheme == "https":
        from httpx2 import create_ssl_context  # On macOS, Python's own context may trust no certificate.

        opener.add_handler(request.HTTPSHandler(context=create_ssl_context()))
    return opener
