"""Gets connections, either from an address in libpq's format or from a pool that the user lends us."""

from __future__ import annotations

import asyncio
import os
import socket
import ssl
from collections.abc import Generator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias
from urllib.parse import parse_qsl, urlencode

import asyncpg

from ...core import Refusal
from . import faults

_VERIFY = "Remove it, and check the server with sslmode=verify-full and sslrootcert=system or a CA file."
_REMOVE = "Remove it."
# libpq options that asyncpg lacks. Each has the values that are harmless, and advice for any other.
_UNSUPPORTED: dict[str, tuple[tuple[str, ...], str]] = {
    "channel_binding": (("disable", "prefer"), _VERIFY),
    "gssencmode": (("disable", "prefer"), _VERIFY),
    "require_auth": ((), _VERIFY),
    "gssdelegation": (("0",), _REMOVE),
    "requirepeer": ((), _REMOVE),
    "sslcertmode": (("allow",), _REMOVE),
    "sslsni": (("1",), _REMOVE),
    "sslcrldir": ((), "Give sslcrl, a file."),
    "sslkeylogfile": ((), _REMOVE),
    "hostaddr": ((), "Give it as the host."),
    "load_balance_hosts": (("disable",), "Remove it: hosts are tried in order."),
    "min_protocol_version": (("3.0",), _REMOVE),
    "oauth_issuer": ((), "Sign in with a password or a certificate."),
    "oauth_client_id": ((), "Sign in with a password or a certificate."),
}
_IGNORED = ("sslcompression", "max_protocol_version", "client_encoding")
_MODES = ("disable", "allow", "prefer", "require", "verify-ca", "verify-full")
# The first name that the system knows is used. As in libpq, an option that it lacks is ignored.
_TCP = {
    "keepalives_idle": ("TCP_KEEPIDLE", "TCP_KEEPALIVE"),
    "keepalives_interval": ("TCP_KEEPINTVL",),
    "keepalives_count": ("TCP_KEEPCNT",),
    "tcp_user_timeout": ("TCP_USER_TIMEOUT",),
}
PATIENCE = 4.0
"""The seconds allowed for connecting or replying. It exceeds `lock_timeout`, so busy differs from down."""
_AT_ONCE = 8

if TYPE_CHECKING:
    from asyncpg.pool import PoolConnectionProxy

Connection: TypeAlias = "asyncpg.Connection[Any] | PoolConnectionProxy[Any]"


@dataclass(frozen=True, slots=True)
class Address:
    url: str = field(repr=False)
    """The address without the options that we handle ourselves."""
    timeout: int | None
    tls: ssl.SSLContext | None
    socket_options: list[tuple[int, int, int]]


def read(url: str) -> Address:
    """Parse an address. An error names the option but never its value, which may be part of a password."""
    base, _, query = url.partition("?")
    options = dict(parse_qsl(query, strict_parsing=True)) if query else {}
    for name, (harmless, way_out) in _UNSUPPORTED.items():
        if name in options and options.pop(name) not in harmless:
            raise _bad_option(name, f"asks for what PauseMesh's driver cannot do. {way_out}")
    for name in _IGNORED:
        options.pop(name, None)
    options.setdefault("application_name", options.pop("fallback_application_name", "pausemesh"))
    if options.pop("requiressl", None) == "1":
        options.setdefault("sslmode", "require")
    timeout, socket_options = _pop_number(options, "connect_timeout"), _socket_options(options)
    tls = _tls(options)
    return Address(f"{base}?{urlencode(options)}", timeout or None, tls, socket_options)


def _pop_number(options: dict[str, str], name: str, default: int = 0) -> int:
    with suppress(ValueError):
        if (number := int(options.pop(name, default))) < 2**31:
            return max(0, number)
    raise _bad_option(name, "cannot be read. Give a whole number.")


def _socket_options(options: dict[str, str]) -> list[tuple[int, int, int]]:
    found = [(socket.SOL_SOCKET, socket.SO_KEEPALIVE, min(1, _pop_number(options, "keepalives", 1)))]
    for name, spellings in _TCP.items():
        known = [getattr(socket, each) for each in spellings if hasattr(socket, each)]
        if (value := _pop_number(options, name)) and known:
            found.append((socket.IPPROTO_TCP, known[0], value))
    return found


def _tls(options: dict[str, str]) -> ssl.SSLContext | None:
    """Build a context only for `sslrootcert=system`. asyncpg handles every other case itself."""

    def given(name: str) -> str | None:
        return options.get(name) or os.environ.get(f"PG{name.replace('_', '').upper()}")

    mode, root = given("sslmode"), given("sslrootcert")
    mode = mode and mode.replace("_", "-")
    if mode and mode not in _MODES:
        raise _bad_option("sslmode", f"cannot be read. Give one of {', '.join(_MODES)}.")
    system = options.get("sslrootcert") == "system" or (root == "system" and mode in _MODES[3:])
    if system and mode not in (None, "verify-full"):
        raise _bad_option("sslrootcert=system", "needs sslmode=verify-full. Give that, or no sslmode.")
    if system or mode in _MODES[3:]:
        for name in ("sslcert", "sslkey", "sslcrl", *(() if system else ("sslrootcert",))):
            if (path := given(name)) and not os.access(path, os.R_OK):
                raise _bad_option(name, "names a file that cannot be read. Check its path.")
    if not system:
        if mode in _MODES[4:] and not root and not _default_file("root.crt"):
            raise _bad_option("sslmode", "needs certificates to trust. Add sslrootcert=system, or a CA file.")
        return None
    context = ssl.create_default_context()
    context.set_alpn_protocols(["postgresql"])
    if certificate := given("sslcert") or _default_file("postgresql.crt"):
        key = given("sslkey") or _default_file("postgresql.key")
        context.load_cert_chain(certificate, key, lambda: options.get("sslpassword", ""))
    if revoked := given("sslcrl") or _default_file("root.crl"):
        context.load_verify_locations(revoked)
        context.verify_flags |= ssl.VERIFY_CRL_CHECK_CHAIN
    if lowest := given("ssl_min_protocol_version"):
        context.minimum_version = ssl.TLSVersion[lowest.replace(".", "_")]
    if highest := given("ssl_max_protocol_version"):
        context.maximum_version = ssl.TLSVersion[highest.replace(".", "_")]
    return context


def _default_file(name: str) -> Path | None:
    with suppress(OSError, RuntimeError):  # There may be no home.
        path = Path.home() / ("AppData/Roaming/postgresql" if os.name == "nt" else ".postgresql") / name
        return path if path.exists() else None
    return None


def _bad_option(name: str, problem: str) -> Refusal:
    return Refusal("INVALID_REQUEST", f"In the PostgreSQL address, {name} {problem}")


async def connect(url: str, *, prepared: bool) -> asyncpg.Connection[Any]:
    try:
        to = read(url)
        connection: asyncpg.Connection[Any] = await asyncpg.connect(
            to.url, timeout=to.timeout or PATIENCE, ssl=to.tls, statement_cache_size=200 if prepared else 0
        )
    except OSError:  # A certificate's error is a ValueError too.
        raise
    except (ValueError, LookupError, OverflowError):
        raise faults.bad_address() from None
    # asyncpg has no public way to its socket.
    if transport := getattr(connection, "_transport", None):
        for option in to.socket_options:
            with suppress(OSError):  # A Unix socket has no TCP options.
                transport.get_extra_info("socket").setsockopt(*option)
    return connection


def drop(connection: Connection) -> None:
    with suppress(asyncpg.InterfaceError):  # A pool has already taken back one that broke.
        connection.terminate()


@contextmanager
def within(seconds: float, connection: Connection) -> Generator[None]:
    """A timeout that drops the connection, since cancelling a query would wait for the silent server."""
    late = False

    def give_up() -> None:
        nonlocal late
        late = True
        drop(connection)

    timer = asyncio.get_running_loop().call_later(seconds, give_up)
    try:
        yield
    except faults.FAULTS:
        if late:
            raise TimeoutError from None
        raise
    finally:
        timer.cancel()


async def is_direct(connection: Connection) -> bool:
    """Whether there is no pooler in between, which would report a made-up process id.

    The query has no parameters, so that no statement is prepared.
    """
    with within(PATIENCE, connection):
        found = await connection.execute(f"SELECT WHERE pg_backend_pid() = {connection.get_server_pid():d}")
    return found == "SELECT 1"


class OwnConnections:
    """Replaces asyncpg's pool, which can neither detect a pooler nor drop idle connections at once."""

    at_once = _AT_ONCE
    can_listen = True

    def __init__(self, url: str) -> None:
        self._url = url
        self._idle: list[Connection] = []

    async def acquire(self) -> Connection:
        while self._idle:
            if not (connection := self._idle.pop()).is_closed():
                return connection
            drop(connection)
        if self.can_listen:
            connection, direct = await connect(self._url, prepared=True), False
            try:
                direct = await is_direct(connection)
            finally:
                if not direct:
                    drop(connection)
            if direct:
                return connection
            self.can_listen = False
        return await connect(self._url, prepared=False)

    async def release(self, connection: Connection) -> None:
        self._idle.append(connection)

    def drop_idle(self) -> None:
        """After one connection fails, the idle ones are likely dead too."""
        while self._idle:
            drop(self._idle.pop())

    async def close(self) -> None:
        idle, self._idle = self._idle, []
        await asyncio.gather(*map(_close, idle))


async def _close(connection: Connection) -> None:
    with suppress(*faults.FAULTS):
        await connection.close(timeout=0.5)
    drop(connection)


class BorrowedConnections:
    def __init__(self, pool: asyncpg.Pool[Any]) -> None:
        self._pool = pool
        self.at_once = max(1, min(_AT_ONCE, pool.get_max_size() - 2))
        self.can_listen = pool.get_max_size() >= 4

    async def acquire(self) -> Connection:
        return await self._pool.acquire(timeout=PATIENCE)

    async def release(self, connection: Any) -> None:
        # The statement's result is valid even if the pool fails to reset the connection and closes it.
        with suppress(*faults.FAULTS):
            await self._pool.release(connection, timeout=1)

    def drop_idle(self) -> None:
        """A borrowed pool's idle connections are left to its owner."""

    async def close(self) -> None:
        """A borrowed pool is closed by its owner."""
