"""The one host that started a stdio server: the size of its terminal, and the revision that it speaks."""

import os
import sys
from dataclasses import replace
from pathlib import Path

import mcp_types as types

from ...adapters.mcp.hosts import SMALL_TERMINAL, HostTraits, Screen, Size, host_named
from ...adapters.mcp.tasks import TASKS_EXTENSION


class LocalHost:
    def __init__(self) -> None:
        self._fell_back = False

    def screen(self, host: HostTraits) -> Screen:
        if self._fell_back:
            host = replace(host, waits_without_limit=True)
        return Screen(host, (host.room and _terminal_size()) or SMALL_TERMINAL)

    def reject_discovery(self, message: types.JSONRPCMessage) -> types.JSONRPCError | None:
        """Makes a host fall back from 2026-07-28, where a server cannot close a form, if it does so well.

        Otherwise the agent would stand still behind a form that was answered from a phone long ago.
        """
        if not isinstance(message, types.JSONRPCRequest) or message.method != "server/discover":
            return None
        match (message.params or {}).get("_meta"):
            case {
                "io.modelcontextprotocol/clientInfo": {"name": str(name)},
                # It declares tasks only when a person is there.
                "io.modelcontextprotocol/clientCapabilities": {"extensions": {**extensions}},
            } if host_named(name).steps_back and TASKS_EXTENSION in extensions:
                self._fell_back = True
                error = types.ErrorData(code=types.METHOD_NOT_FOUND, message="Use initialize.")
                return types.JSONRPCError(jsonrpc="2.0", id=message.id, error=error)
            case _:
                return None


def _terminal_size() -> Size | None:
    """The host's own, which a process that it started shares, though none of its streams is that."""
    try:
        with Path("CONOUT$" if sys.platform == "win32" else "/dev/tty").open("r+b", buffering=0) as device:
            size = Size(*os.get_terminal_size(device.fileno()))
    except (OSError, ValueError):
        return None
    return size if all(size) else None
