"""Adapts to the host that started a stdio server: its terminal's size, and the revision that it speaks."""

import os
import sys
from dataclasses import replace
from pathlib import Path

import mcp_types as types

from .hosts import SMALL_TERMINAL, HostTraits, Screen, Size, host_named
from .tasks import TASKS_EXTENSION


class LocalHost:
    def __init__(self) -> None:
        self._fell_back = False

    def screen(self, host: HostTraits) -> Screen:
        """What `host` can show in its terminal right now."""
        if self._fell_back:
            host = replace(host, waits_without_limit=True)
        return Screen(host, (host.room and _terminal_size()) or SMALL_TERMINAL)

    def reject_discovery(self, message: types.JSONRPCMessage) -> types.JSONRPCError | None:
        """An error for `server/discover` if the host should fall back to 2025-11-25, and otherwise None.

        In 2026-07-28 a server cannot close a form, so the agent would stay blocked on a form that was long
        since answered elsewhere. Only hosts that are known to fall back well get the error.
        """
        if not isinstance(message, types.JSONRPCRequest) or message.method != "server/discover":
            return None
        match (message.params or {}).get("_meta"):
            case {
                "io.modelcontextprotocol/clientInfo": {"name": str(name)},
                # Such a host declares tasks only in an interactive session.
                "io.modelcontextprotocol/clientCapabilities": {"extensions": {**extensions}},
            } if host_named(name).steps_back and TASKS_EXTENSION in extensions:
                self._fell_back = True
                error = types.ErrorData(code=types.METHOD_NOT_FOUND, message="Use initialize.")
                return types.JSONRPCError(jsonrpc="2.0", id=message.id, error=error)
            case _:
                return None


def _terminal_size() -> Size | None:
    """The size of the controlling terminal, which we share with the host although our streams are pipes."""
    try:
        with Path("CONOUT$" if sys.platform == "win32" else "/dev/tty").open("r+b", buffering=0) as device:
            size = Size(*os.get_terminal_size(device.fileno()))
    except (OSError, ValueError):
        return None
    return size if all(size) else None
