"""Adds our hook to a coding agent's settings, finds it there, and removes it.

A host runs the tool if its hook crashes, is missing or times out. So the installed command turns any failure
into a denial, and its time-out is longer than the hook's own wait.
"""

import re
import shlex
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path
from typing import Any

from ...core.times import parse_duration
from ...gate.hook.hosts import FORMATS
from ...gate.hook.main import DEFAULT_WAIT
from ...gate.json_data import Data, dict_at, list_at
from ...server.installed_hooks import OURS
from .config_file import ConfigFile
from .hosts import claude_code_settings

GEMINI_TRUST_ADVICE = "Trust the folder when Gemini CLI asks, or with /permissions."

LONGEST_WAIT = timedelta(days=23)
"""A time-out of more than 32 bits of milliseconds fires at once."""

_WHILE_WAITING = "PauseMesh. If this stays, it needs approval. Run: pausemesh inbox"

# Added to the hook's own wait, so that the hook ends first, with a denial.
_SPARE_SECONDS = 600
_FAILED = "Not run: the PauseMesh hook failed or is missing. Tell the user to run: pausemesh doctor"

_PINNED = re.compile(
    r"""(?:\$env:(PAUSEMESH_\w+)|(PAUSEMESH_\w+))="""
    r"""(?(1)((?:'[^']*')+|[\w-]+);|((?:'[^']*'|"'"|[^\s'"\\])*)) +"""
)


@dataclass(frozen=True)
class HookSettings:
    file: Callable[[Path], Path]
    """Returns the file that has the hooks, given the host's config file."""
    timeout_units_per_second: int
    before: Data
    """The other fields of the hook that runs before a tool."""
    next_step: str


SETTINGS: dict[str, HookSettings] = {
    "claude-code": HookSettings(
        claude_code_settings,
        1,
        {"onFailure": "block", "statusMessage": _WHILE_WAITING},
        "Start Claude Code again.",
    ),
    "codex": HookSettings(
        lambda config: config.with_name("hooks.json"),
        1,
        {"onFailure": "block", "statusMessage": _WHILE_WAITING},
        "Start Codex, and trust the hooks when it asks, or in /hooks. Until then it skips them.",
    ),
    # Gemini CLI shows a hook's name while it runs.
    "gemini": HookSettings(lambda config: config, 1000, {"name": _WHILE_WAITING}, "Start Gemini CLI again."),
}


def with_hook(
    name: str, file: ConfigFile, program: list[str], pinned: Data, platform: str, wait: str | None = None
) -> Data:
    """Add or update our hook. With no `wait`, the one that it has is kept."""
    format, hooks = FORMATS[name], dict(file.object_at("hooks"))
    wait = wait or next((wait_of(hook) for _, _, hook in our_hooks(file, format.before)), DEFAULT_WAIT)
    started = _shell_command(name, [*program, "hook", name], pinned, platform)
    command = _failing_closed(name, started + (f" --wait {wait}" * (wait != DEFAULT_WAIT)), platform)
    timeout = wait_in_timeout_units(name, wait) + _SPARE_SECONDS * SETTINGS[name].timeout_units_per_second
    wanted = {format.before: {"command": command, "timeout": timeout} | SETTINGS[name].before}
    wanted |= {each: {"command": started} for each in format.events[1:]}
    if format.prompt and not format.prompts_after_approval:
        wanted[format.prompt] |= {"timeout": round(LONGEST_WAIT.total_seconds())}
    for event, hook in wanted.items():
        group = {"matcher": "*", "hooks": [{"type": "command", **hook}]}
        groups = file.list_at("hooks", event)
        # Codex trusts a hook by its position in the list, so one that is already right is not moved.
        if group not in groups or len(list(our_hooks(file, event))) > 1:
            hooks[event] = [*_without_ours(groups), group]
    return file.data | {"hooks": hooks}


def without_hook(name: str, file: ConfigFile, data: Data) -> Data:
    format = FORMATS[name]
    events = [event for event in format.events if any(our_hooks(file, event))]
    rest = {event: _without_ours(file.list_at("hooks", event)) for event in events}
    return data | {"hooks": file.object_at("hooks") | rest} if rest else data


def our_hooks(file: ConfigFile, event: str) -> Iterator[tuple[tuple[int, int], Data, Data]]:
    """The position, the group and the settings of each of our hooks for this event."""
    for outer, group in enumerate(file.list_at("hooks", event)):
        for inner, hook in enumerate(list_at(group, "hooks")):
            if _is_ours(hook):
                yield (outer, inner), group, hook


def wait_of(hook: Data) -> str:
    return (match[1] if (match := OURS.search(hook["command"])) else None) or DEFAULT_WAIT


def split_pinned(command: str) -> tuple[Data, str]:
    """Split a hook's command into the variables that it sets first, and the rest."""
    pinned: Data = {}
    while match := _PINNED.match(command):
        in_powershell = match[3] and re.sub("(['\u2018-\u201b])\\1", r"\1", match[3].strip("'"))
        pinned[match[1] or match[2]] = in_powershell or "".join(shlex.split(match[4] or ""))
        command = command[match.end() :]
    return pinned, command


def wait_in_timeout_units(name: str, wait: str) -> int:
    """Zero if the wait cannot be parsed, since the hook then denies at once."""
    try:
        return round(parse_duration(wait).total_seconds()) * SETTINGS[name].timeout_units_per_second
    except ValueError:
        return 0


def _is_ours(hook: Any) -> bool:
    command = dict_at(hook).get("command")
    return isinstance(command, str) and bool(OURS.search(command))


def _without_ours(groups: list[Any]) -> list[Any]:
    kept: list[Any] = []
    for group in groups:
        theirs = [hook for hook in list_at(group, "hooks") if not _is_ours(hook)]
        if theirs == list_at(group, "hooks"):
            kept.append(group)
        elif theirs:
            kept.append(group | {"hooks": theirs})
    return kept


def uses_powershell(name: str, platform: str) -> bool:
    """On Windows, Claude Code runs a hook in Git's bash."""
    return platform == "win32" and name != "claude-code"


def _shell_command(name: str, words: list[str], pinned: Data, platform: str) -> str:
    if not uses_powershell(name, platform):
        return "".join(f"{key}={shlex.quote(value)} " for key, value in pinned.items()) + shlex.join(words)
    variables = "".join(f"$env:{key}={_powershell_quote(value)}; " for key, value in pinned.items())
    return f"{variables}& {' '.join(map(_powershell_quote, words))}"


def _powershell_quote(text: str) -> str:
    return (
        text if text.replace("-", "").isalpha() else "'" + re.sub("(['\u2018-\u201b])", r"\1\1", text) + "'"
    )


def _failing_closed(name: str, command: str, platform: str) -> str:
    if uses_powershell(name, platform):
        return f"{command}; if (-not $?) {{ [Console]::Error.WriteLine('{_FAILED}'); exit 2 }}"
    return f"{command} || {{ echo '{_FAILED}' >&2; exit 2; }}"
