"""Serves the host that started this process. The store is opened for the first call that needs a person."""

import hmac
import json
import os
import re
import secrets
import shlex
from collections.abc import Callable, Mapping, Sequence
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
from ...server.home import SettingsError
from ...server.mcp.pipes import leave_with_host, open_pipes
from ..policies import Policies
from .messages import Message, as_stored
from .relay import Relay, RelayedCall, Upstream

_LONGEST_COMMAND = 500
_SALT_FILE = "guard-salt"
# These change with each conversation or terminal, and say nothing of what a server acts on.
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

if TYPE_CHECKING:
    from ...server.settings import Settings
    from .approvals import GuardApprovals

STATE = "pausemesh-guard:"
"""Begins each `requestState` that is ours, and is never for the server."""


@dataclass(frozen=True)
class GuardedServer:
    name: str
    address: Sequence[str] = field(repr=False)
    """Its command, or its URL alone."""
    directory: str | None
    settings: Mapping[str, str] = field(repr=False)
    """The environment of a command, or the headers for a URL."""

    @property
    def scope(self) -> str:
        words = masked(list(self.address), eager=True)
        shown = shorten(" ".join(w if MASK in w else shlex.quote(w) for w in words), _LONGEST_COMMAND)
        place = f" (in {self.directory})" if self.directory else ""
        return visible(f"{self.name}: {shown}{place}", one_line=True)

    def digest(self, home: Path) -> str:
        """Of all that the scope leaves out. It is salted, so that nobody can guess a password from it."""
        lasting = {
            name: value for name, value in self.settings.items() if not _PER_CONVERSATION.fullmatch(name)
        }
        text = json.dumps([self.address, lasting], sort_keys=True)
        return hmac.new(_salt(home), text.encode("ascii"), "sha256").hexdigest()[:32]


def _salt(home: Path) -> bytes:
    """Guards start side by side, so the file gets its name only once it is whole, and only the first does.

    If it cannot be kept, an approval serves only this process.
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
class Options:
    server: GuardedServer
    wait: float
    settings: Callable[[], "Settings"]


class Guard:
    def __init__(self, relay: Relay, options: Options) -> None:
        self.relay, self.options = relay, options
        self._policies: Policies | None = None
        self._approvals: GuardApprovals | None = None
        self._judging, self._opening = anyio.Lock(), anyio.Lock()

    def action(self, call: RelayedCall, arguments: Message) -> Any:
        return {"name": f"{self.options.server.name}/{call.name}", "arguments": arguments}

    def passes_at_once(self, call: RelayedCall) -> bool:
        if self._policies is None or self._policies.url or self._judging.locked():
            return False
        if _is_our_round(call) or not self.relay.tools.knows(call.name):
            return False
        try:
            return self._judge(call, call.arguments).decision == "allow"
        except Exception:  # `take` meets it again, and tells the model.
            return False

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

    async def take(self, call: RelayedCall) -> None:
        try:
            verdict = await self.judge(call, call.arguments)
            if verdict.decision == "deny":
                return await self.relay.refuse(call, denied(verdict))
            if verdict.decision == "allow" and not _is_our_round(call):
                return await self.relay.pass_on(call)
            call.is_gated = True
            if not self.relay.host_has_left:
                await self._ask(call, verdict)
        except PolicyError as error:
            await self.relay.refuse(call, f"Not run. {unreadable_message(error)}")
        except SettingsError as error:
            await self.relay.refuse(call, f"Not run: a setting of PauseMesh is wrong. Tell the user. {error}")

    async def _ask(self, call: RelayedCall, verdict: Verdict) -> None:
        deadline = anyio.current_time() + self.options.wait
        async with self._opening:
            if self._approvals is None:
                # On a thread, so that other messages pass meanwhile.
                await anyio.to_thread.run_sync(import_module, ".approvals", __package__)
                from .approvals import GuardApprovals

                self._approvals = GuardApprovals(self)
        await self._approvals.take(call, verdict, max(deadline - anyio.current_time(), 0))

    async def close(self) -> None:
        if self._approvals:
            await self._approvals.close()


def denied(verdict: Verdict) -> str:
    reasons = " ".join(verdict.reasons)
    return f"Not run: the policy denies it. {reasons}\nDo not try to do the same in another way."


def _is_our_round(call: RelayedCall) -> bool:
    return str(call.params.get("requestState")).startswith(STATE)


async def serve(options: Options, opening: AbstractAsyncContextManager[Upstream]) -> bool:
    """Whether it was the host that left. Otherwise the server did."""
    parent = os.getppid()
    async with open_pipes() as pipes, opening as upstream, anyio.create_task_group() as group:
        relay = Relay(pipes, upstream, group)
        leave_with_host(group, parent, relay.leave)
        cycle_collector.between_requests()
        await relay.run(guard := Guard(relay, options))
        await guard.close()
        group.cancel_scope.cancel()
    return relay.host_has_left  # pyright: ignore[reportPossiblyUnboundVariable]
