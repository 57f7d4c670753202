"""The commands that run a server."""

import errno
import json
import socket
from functools import partial

import anyio
import click

from ...core import Refusal
from ...core.credentials import is_loopback
from ...core.errors import innermost
from ...server import cycle_collector
from ...server.logs import configure_logs
from .. import invocation
from ..ui import terminal


@click.command("mcp")
def mcp() -> None:
    """Serve MCP on standard input and output, for a host to start."""
    settings = invocation.settings()
    configure_logs(settings.log_level)
    from ...server.mcp.stdio import serve_stdio

    try:
        anyio.run(serve_stdio, settings)
    except Exception as error:
        if not isinstance(refusal := innermost(error), Refusal):
            raise
        # Standard output carries MCP messages, so the error must not go there, even with --json.
        raise invocation.CommandFailed(str(refusal)) from None


@click.command("serve")
@click.option("--host", default="127.0.0.1", show_default=True, help="The address to listen on.")
@click.option(
    "--port", type=click.IntRange(0, 65535), default=8787, show_default=True, help="0 takes a free one."
)
@click.option("--no-auth", is_flag=True, help="Let every caller do everything. On loopback only.")
def serve(host: str, port: int, no_auth: bool) -> None:
    """Serve MCP, REST, A2A and AG-UI over HTTP."""
    settings = invocation.settings()
    loopback_only = invocation.Misuse("--no-auth is for loopback only. Leave out --host, or use keys.")
    if no_auth and not is_loopback(host):
        raise loopback_only
    configure_logs(settings.log_level)
    from ...server.http.serve import serve_http

    with _bind(host, port) as listener:
        if no_auth and not is_loopback(listener.getsockname()[0]):
            raise loopback_only
        settings = settings.model_copy(update={"allowed_hosts": (*settings.allowed_hosts, host.lower())})
        anyio.run(serve_http, settings, listener, no_auth, partial(_announce, no_auth))


def _bind(host: str, port: int) -> socket.socket:
    from ...server.web.listening import bind

    try:
        return bind(host, port)
    except (OSError, UnicodeError) as error:
        if isinstance(error, OSError) and error.errno == errno.EADDRINUSE:
            raise invocation.CommandFailed(
                f"Port {port} on {host} is in use. Choose another with --port."
            ) from None
        cause = error.strerror if isinstance(error, OSError) else "Not a host name"
        message = f"Cannot listen on {host!r}, port {port}: {cause}. Check --host and --port."
        raise invocation.CommandFailed(message) from None


def _announce(no_auth: bool, url: str, has_keys: bool) -> None:
    cycle_collector.between_requests()
    notice = None
    if no_auth:
        notice = "Authentication is off (--no-auth): any program on this machine can do everything, as local."
    elif not has_keys:
        notice = "There is no key yet, so callers are refused. Make one: pausemesh key add NAME --role agent"
    if invocation.wants_json():
        terminal.say(json.dumps({"url": url} | ({"notice": notice} if notice else {})))
    else:
        terminal.say(f"PauseMesh is serving at {url}" + (f"\n{notice}" if notice else ""))
