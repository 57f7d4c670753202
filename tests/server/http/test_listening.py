"""Connections that bring no request, and an accept that fails."""

import asyncio
import errno
import socket
import sys
from contextlib import ExitStack, suppress
from urllib.parse import urlsplit

import anyio
import httpx
import pytest

from pausemesh.server.web import listening, middleware
from support import http
from support.rest import pause, rest, until_watching

pytestmark = pytest.mark.slow

HEAD = b"GET /healthz HTTP/1.1\r\nHost: localhost\r\n"


async def test_only_stalled_connections_are_closed(store, person, monkeypatch):
    monkeypatch.setattr(listening, "_IDLE_SECONDS", 1)
    monkeypatch.setattr(middleware, "_STALL_SECONDS", 0.5)
    monkeypatch.setattr(middleware, "_LINGER_SECONDS", 0.1)

    async def until_closed(sent, drip=b""):
        reader, writer = await asyncio.open_connection("127.0.0.1", urlsplit(api.server.url).port)
        writer.write(sent)
        reading = asyncio.create_task(reader.read())
        while not (await asyncio.wait([reading], timeout=0.1))[0]:
            writer.write(drip)
        writer.close()
        with suppress(ConnectionError):
            return reading.result()[9:12]
        return b""

    async with rest(store) as api:
        view, path = await pause(api.bot)
        waiting = asyncio.create_task(api.bot.get(f"{path}?wait=5m"))
        await until_watching(store, 1)
        with anyio.fail_after(20):
            statuses = await asyncio.gather(
                until_closed(b""),
                until_closed(HEAD),
                until_closed(HEAD + b"X: ", drip=b"x"),
                until_closed(HEAD + b"\r\n" + HEAD),
                until_closed(HEAD + b"Content-Length: 9\r\n\r\n{"),
            )
        assert statuses == [b"", b"", b"", b"200", b"408"]
        await person.resume(view["id"], "eu")
        assert (await waiting).json()["answer"] == "eu"


async def test_a_reset_during_accept_does_not_end_the_listener(store, monkeypatch):
    """As Windows reports it: ERROR_NETNAME_DELETED is a plain OSError."""
    loop, errors = asyncio.get_running_loop(), [OSError(errno.EINVAL, "gone"), ConnectionResetError()]
    accept = loop.sock_accept

    async def failing(listener):
        if errors:
            raise errors.pop()
        return await accept(listener)

    monkeypatch.setattr(loop, "sock_accept", failing)
    async with rest(store) as api:
        assert (await api.nobody.get("/healthz")).status_code == 200
    assert not errors


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no such limit")
def test_running_out_of_files_closes_idle_sockets_quietly(home, monkeypatch):
    monkeypatch.setattr(http, "COMMAND", ["sh", "-c", 'ulimit -n 256; exec "$@"', "sh", *http.COMMAND])
    with http.serve_process(home) as server, ExitStack() as stack:
        address = "127.0.0.1", urlsplit(server.url).port
        silent = [stack.enter_context(socket.create_connection(address, timeout=30)) for _ in range(300)]
        assert httpx.get(f"{server.url}/healthz", timeout=30, trust_env=False).status_code == 200
        assert [each.recv(1) for each in silent] == [b""] * 300
        assert server.logs().count("out of open files") == 1
        assert '"max_open_waits": 174' in server.logs()
        assert len(server.logs()) < 2000
