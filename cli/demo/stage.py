"""What the demo's steps work with: real servers, the SDK's client, narration and checks."""

import os
import signal
import subprocess
import sys
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import anyio
import click
import mcp_types as types
from anyio.abc import Process, TaskGroup, TaskStatus
from mcp import Client, StdioServerParameters
from mcp.client.stdio import stdio_client

from ..ui import terminal

# Runs `python -m pausemesh.server` after saving its process id, which the SDK does not expose.
_SERVER = (
    "import os, pathlib, runpy, sys;"
    "pathlib.Path(sys.argv.pop(1)).write_text(str(os.getpid()), 'ascii');"
    "runpy.run_module('pausemesh.server', run_name='__main__')"
)
_STOP_SECONDS = 10


class StepFailed(Exception):
    pass


@dataclass(frozen=True)
class Server:
    pid: int
    client: Client

    async def call(self, tool: str, **arguments: Any) -> dict[str, Any]:
        """Call a tool, and return its structured result or refusal."""
        body: Any = (await self.client.call_tool(tool, arguments)).structured_content
        return body

    def kill(self) -> None:
        # On Windows any signal but Ctrl-C ends the process at once.
        os.kill(self.pid, signal.SIGTERM if sys.platform == "win32" else signal.SIGKILL)


@dataclass
class Stage:
    home: Path
    group: TaskGroup
    quiet: bool
    servers: list[Server] = field(default_factory=list[Server])
    """The MCP servers that are running."""
    shared: dict[str, Any] = field(default_factory=dict[str, Any])
    """What one step leaves for the next."""
    _started: int = 0
    _closed: anyio.Event = field(default_factory=anyio.Event)

    def say(self, text: str = "") -> None:
        if not self.quiet:
            terminal.say(text)

    def narrate(self, text: str) -> None:
        self.say(f"   {text}")

    def check(self, holds: bool, claim: str) -> None:
        if not holds:
            raise StepFailed(f"expected that {claim}.")
        self.narrate(f"{click.style('ok', fg='green')}  {claim}")

    async def start_server(self) -> Server:
        self.servers.append(server := await self.connect("mcp"))
        return server

    async def connect(self, *arguments: str) -> Server:
        """Start `pausemesh ARGUMENTS`, and connect the SDK's client to it."""
        self._started += 1
        pid_file = self.home / f"server-{self._started}.pid"
        return await self.group.start(self._keep_connected, pid_file, arguments)

    async def start_command(self, *arguments: str) -> Process:
        """Start `pausemesh ARGUMENTS`, and keep it running until the demo is over."""
        return await self.group.start(self._keep_running, arguments)

    def close(self) -> None:
        self._closed.set()

    def last_log_line(self) -> str:
        log = self.home / "servers.log"
        lines = log.read_text(encoding="utf-8", errors="replace").splitlines() if log.exists() else []
        return f"A server last said: {lines[-1]}" if lines else ""

    async def _keep_running(self, arguments: tuple[str, ...], *, task_status: TaskStatus[Process]) -> None:
        env = {name: value for name, value in os.environ.items() if not name.upper().startswith("PAUSEMESH_")}
        with (self.home / "servers.log").open("a", encoding="utf-8") as log:
            async with await anyio.open_process(
                [sys.executable, "-m", "pausemesh.server", *arguments],
                stdin=subprocess.DEVNULL,
                stderr=log,
                cwd=self.home,
                env=env | {"PAUSEMESH_HOME": str(self.home)},
            ) as process:
                task_status.started(process)
                try:
                    await self._closed.wait()
                finally:
                    with suppress(ProcessLookupError):
                        process.terminate()
                        with anyio.move_on_after(_STOP_SECONDS, shield=True):
                            await process.wait()
                        if process.returncode is None:
                            process.kill()

    async def _keep_connected(
        self, pid_file: Path, arguments: tuple[str, ...], *, task_status: TaskStatus[Server]
    ) -> None:
        # The SDK passes on none of the user's PAUSEMESH_ variables, so their store and settings are not used.
        env = {"PAUSEMESH_HOME": str(self.home)} | {k: v for k, v in os.environ.items() if k == "PYTHONPATH"}
        env["PAUSEMESH_OPEN_BROWSER"] = "false"
        parameters = StdioServerParameters(
            command=sys.executable, args=["-c", _SERVER, str(pid_file), *arguments], env=env, cwd=self.home
        )
        host = types.Implementation(name="demo", version="1")
        with (self.home / "servers.log").open("a", encoding="utf-8") as log:
            async with Client(stdio_client(parameters, errlog=log), client_info=host) as client:
                task_status.started(Server(int(await anyio.Path(pid_file).read_text("ascii")), client))
                await self._closed.wait()
