"""Starts the guard and judges each call. The store is opened only when a call first needs a person."""

import asyncio
import hmac
import json
import os
import re
import secrets
import shlex
import time
from collections.abc import Mapping, Sequence
from contextlib import AbstractAsyncContextManager, suppress
from dataclasses import dataclass, field
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

import anyio
import anyio.to_thread

from ...core.masking import MASK, masked
from ...core.text import shorten, visible
from ...policy.file import unreadable_message
from ...policy.judging import Verdict
from ...policy.rules import PolicyError
from ...server import cycle_collector
from ...server.activity import new_id
from ...server.home import SettingsError
from ...server.mcp.pipes import leave_with_host, open_pipes
from ..policies import Policies, denial_message
from .messages import Message, as_stored
from .relay import Relay, RelayedCall, Upstream

if TYPE_CHECKING:
    from .approvals import GuardApprovals

STATE_PREFIX = "pausemesh-guard:"
"""Marks a `requestState` as the guard's own, which must never reach the server."""

_MAX_COMMAND_LENGTH = 500
_SALT_FILE = "guard-salt"
# These variables change with each conversation or terminal, and do not affect what a server acts on.
_PER_CONVERSATION = re.compile(
    r"""CLAUDECODE | CLAUDE_PID | CLAUDE_CODE_(\w*SESSION\w*|MESSAGING_\w+|CHILD_\w+)
      | CLAUDE_CODE_(SSE_PORT|ENTRYPOINT|EXECPATH)
      | AI_AGENT | CODEX_(THREAD|SESSION)_ID | GEMINI_(SESSION_ID|CLI_IDE_\w+) | CURSOR_TRACE_ID | VSCODE_\w+
      | _ | SHLVL | (OLD)?PWD | COLUMNS | LINES | WINDOWID | STY | TMUX(_PANE)? | GPG_TTY
      | (TERM|ITERM|XDG|SECURITY|SHELL)_?SESSION_?ID | WT_SESSION | SSH_(CLIENT|CONNECTION|TTY)
      | (KITTY|WEZTERM|ALACRITTY|KONSOLE|GNOME_TERMINAL)_\w+
      | INVOCATION_ID | JOURNAL_STREAM | SYSTEMD_EXEC_PID
    """,
    re.VERBOSE,
)


@dataclass(frozen=True)
class GuardedServer:
    name: str
    address: Sequence[str] = field(repr=False)
    """The server's command, or a list of just its URL."""
    directory: str | None
    settings: Mapping[str, str] = field(repr=False)
    """The environment of a command, or the headers for a URL."""

    @property
    def is_local(self) -> bool:
        return not re.match("(?i)https?://", self.address[0])

    @property
    def scope(self) -> str:
        words = masked(list(self.address), eager=True)
        shown = shorten(" ".join(w if MASK in w else shlex.quote(w) for w in words), _MAX_COMMAND_LENGTH)
        place = f" (in {self.directory})" if self.directory else ""
        return visible(f"{self.name}: {shown}{place}", one_line=True)

    def digest(self, home: Path) -> str:
        """Hash the full address and the settings. The salt keeps anyone from guessing a password from it."""
        stable = {
            name: value for name, value in self.settings.items() if not _PER_CONVERSATION.fullmatch(name)
        }
        text = json.dumps([self.address, stable], sort_keys=True)
        return hmac.new(_salt(home), text.encode("ascii"), "sha256").hexdigest()[:32]


def _salt(home: Path) -> bytes:
    """Read the home's salt, or create it. If it cannot be saved, an approval serves only this process.

    Several guards may start at once, so the file is linked into place when complete, and the first link wins.
    """
    from tempfile import NamedTemporaryFile

    path, fresh = home / _SALT_FILE, secrets.token_bytes(32)
    with suppress(OSError):
        if not path.exists():
            home.mkdir(mode=0o700, parents=True, exist_ok=True)
            with NamedTemporaryFile(dir=home) as file:
                file.write(fresh)
                file.flush()
                os.link(file.name, path)
    with suppress(OSError):
        return path.read_bytes() or fresh
    return fresh


@dataclass(frozen=True)
class GuardOptions:
    server: GuardedServer
    wait: float
    store: str | None
    """The value of `--store`."""


class Guard:
    def __init__(self, relay: Relay, options: GuardOptions) -> None:
        self.relay, self.options = relay, options
        self._policies: Policies | None = None
        self._approvals: GuardApprovals | None = None
        self._judging, self._opening = anyio.Lock(), anyio.Lock()

    def action(self, call: RelayedCall, arguments: Message) -> Any:
        return {"name": f"{self.options.server.name}/{call.name}", "arguments": arguments}

    def is_allowed_now(self, call: RelayedCall) -> bool:
        if self._policies is None or self._policies.url or self._judging.locked():
            return False
        if _has_our_state(call) or not self.relay.tools.knows(call.name):
            return False
        try:
            verdict = self._judge(call, call.arguments)
        except Exception:  # `handle` gets the same error, and tells the model.
            return False
        if verdict.decision == "allow":  # The log is written while the server works on the call.
            asyncio.get_running_loop().call_soon(self._log, call, verdict)
        return verdict.decision == "allow"

    def _log(self, call: RelayedCall, verdict: Verdict) -> None:
        """A call that the host repeats with the answer to our form is logged only the first time."""
        if self._policies and not _has_our_state(call):
            call.log_id = new_id()
            self._policies.activity.record(
                call.log_id,
                self.action(call, as_stored(call.arguments)),
                verdict,
                host=call.client or "An agent",
                directory=self.options.server.directory,
                read_only=self.relay.tools.is_read_only(call.name),
            )

    def note_question(self, call: RelayedCall, id: str, **fields: Any) -> None:
        if self._policies and call.log_id:
            self._policies.activity.add(call.log_id, pause=id, **fields)

    async def judge(self, call: RelayedCall, arguments: Message) -> Verdict:
        """Raises `SettingsError` or `PolicyError`."""
        async with self._judging:
            if not self.relay.tools.knows(call.name):
                await self.relay.tools.refresh(lambda page: self.relay.ask_server(call, "tools/list", page))
            if self._policies and not self._policies.url:
                return self._judge(call, arguments)
            return await anyio.to_thread.run_sync(self._judge, call, arguments)

    def _judge(self, call: RelayedCall, arguments: Message) -> Verdict:
        self._policies = self._policies or Policies()
        read_only = self.relay.tools.is_read_only(call.name)
        return self._policies.judge(self.action(call, as_stored(arguments)), read_only=read_only)

    async def handle(self, call: RelayedCall) -> None:
        try:
            self._log(call, verdict := await self.judge(call, call.arguments))
            if verdict.decision == "deny":
                return await self.relay.refuse(call, denial_message(verdict))
            if verdict.decision == "allow" and not _has_our_state(call):
                return await self.relay.forward(call)
            call.is_gated = True
            if not self.relay.host_has_left:
                await self._ask(call, verdict)
        except PolicyError as error:
            await self.relay.refuse(call, f"Not run. {unreadable_message(error)}")
        except SettingsError as error:
            await self.relay.refuse(call, f"Not run: a PauseMesh setting is wrong. Tell the user. {error}")

    async def _ask(self, call: RelayedCall, verdict: Verdict) -> None:
        deadline = time.monotonic() + self.options.wait
        async with self._opening:
            if self._approvals is None:
                # The import is slow, so it runs on a thread while other messages keep flowing.
                await anyio.to_thread.run_sync(import_module, ".approvals", __package__)
                from .approvals import GuardApprovals

                self._approvals = GuardApprovals(self)
        await self._approvals.handle(call, verdict, deadline)

    async def close(self) -> None:
        if self._approvals:
            await self._approvals.abandon_runs()


def _has_our_state(call: RelayedCall) -> bool:
    return str(call.params.get("requestState")).startswith(STATE_PREFIX)


async def serve(options: GuardOptions, opening: AbstractAsyncContextManager[Upstream]) -> bool:
    """Serve until one side ends. Return True if that was the host, and False if it was the server."""
    parent = os.getppid()
    async with open_pipes() as pipes, opening as upstream, anyio.create_task_group() as group:
        relay = Relay(pipes, upstream, group)
        leave_with_host(group, parent, relay.shut_down)
        cycle_collector.between_requests()
        await relay.run(guard := Guard(relay, options))
        await guard.close()
        group.cancel_scope.cancel()
    return relay.host_has_left  # pyright: ignore[reportPossiblyUnboundVariable]
