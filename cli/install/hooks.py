"""Our hook and permissions in a coding agent's settings. A host runs the tool if its hook fails."""

import os
import re
import shlex
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, cast

from ...core.times import parse_duration
from ...gate.hook.hosts import FORMATS
from ...gate.hook.main import DEFAULT_WAIT
from . import config_file
from .config_file import JSON_WITH_COMMENTS, ConfigError, ConfigFile, Data
from .entries import NAME
from .hosts import claude_code_settings

ADVICE = "Trust the folder when Gemini CLI asks, or with /permissions."
IN_GENERAL = (
    f"Gemini CLI loads no hook in a folder that it does not trust, so no call is judged there. {ADVICE}"
)

HOOK_NAME = "PauseMesh"
WAITING = "If this stays, it needs approval. Run: pausemesh inbox"

# Beyond our own wait, so that it is the hook that ends it, and with a denial.
_SPARE_SECONDS = 600
_FAILED = "Not run: the PauseMesh hook failed or is missing. Tell the user to run: pausemesh doctor"
_OURS = re.compile(r"""pausemesh(?:\.exe|\.server)?['"]? +hook +\S+(?: +--wait[ =]([\w.]+))?""")

_PINNED = re.compile(
    r"""(?:\$env:(PAUSEMESH_\w+)|(PAUSEMESH_\w+))="""
    r"""(?(1)((?:'[^']*')+|[\w-]+);|((?:'[^']*'|"'"|[^\s'"\\])*)) +"""
)


def distrust(settings: ConfigFile) -> str | None:
    """A sentence that names the current folder, if it is not trusted."""
    here = Path.cwd().resolve()
    if _is_trusted(settings, here):
        return None
    return f"Gemini CLI does not trust {here}, so it loads no hook there, and no call is judged."


def _is_trusted(settings: ConfigFile, folder: Path) -> bool:
    forced = os.environ.get("GEMINI_CLI_TRUST_WORKSPACE")
    if os.environ.get("GEMINI_RESTRICTED_MODE") == "true" or forced == "false":
        return False
    with suppress(ConfigError):
        if forced == "true" or settings.object_at("security", "folderTrust").get("enabled") is False:
            return True
        listed = os.environ.get("GEMINI_CLI_TRUSTED_FOLDERS_PATH") or settings.path.with_name(
            "trustedFolders.json"
        )
        levels = config_file.load(Path(listed), JSON_WITH_COMMENTS).data
        # The longest entry that holds the folder decides.
        for entry in sorted(levels, key=len, reverse=True):
            root = Path(entry).parent if levels[entry] == "TRUST_PARENT" else Path(entry)
            if folder.is_relative_to(root.resolve()):
                return levels[entry] in ("TRUST_FOLDER", "TRUST_PARENT")
    return False


def tools() -> list[str]:
    """Not `restore`, which overwrites files, nor `answer_card`, which is not for a model."""
    from ...server.mcp.catalog import TOOLS

    return [tool.name for tool in TOOLS]


def rules() -> list[str]:
    return [f"mcp__{NAME}__{tool}" for tool in tools()]


def with_rules(file: ConfigFile) -> Data:
    allowed = file.list_at("permissions", "allow")
    return _allowing(file, [*allowed, *(rule for rule in rules() if rule not in allowed)])


def without_rules(file: ConfigFile) -> Data:
    ours = rules()
    return _allowing(file, [rule for rule in file.list_at("permissions", "allow") if rule not in ours])


def _allowing(file: ConfigFile, allowed: list[object]) -> Data:
    if allowed == file.list_at("permissions", "allow"):
        return file.data
    return file.data | {"permissions": file.object_at("permissions") | {"allow": allowed}}


@dataclass(frozen=True)
class HookSettings:
    file: Callable[[Path], Path]
    """For the host's config file."""
    units_a_second: int
    before: Data
    """What the hook before a tool has beside its command."""
    then: str


SETTINGS: dict[str, HookSettings] = {
    "claude-code": HookSettings(
        claude_code_settings,
        1,
        {"onFailure": "block", "statusMessage": f"{HOOK_NAME}. {WAITING}"},
        "Start Claude Code again.",
    ),
    "codex": HookSettings(
        lambda config: config.with_name("hooks.json"),
        1,
        {"onFailure": "block", "statusMessage": f"{HOOK_NAME}. {WAITING}"},
        "Start Codex, and trust the hooks when it asks, or in /hooks. Until then it skips them.",
    ),
    # It shows a hook's name while that runs.
    "gemini": HookSettings(
        lambda config: config, 1000, {"name": f"{HOOK_NAME}. {WAITING}"}, "Start Gemini CLI again."
    ),
}


def with_hook(name: str, file: ConfigFile, program: list[str], pinned: Data, platform: str) -> Data:
    """All that the file is to hold. A `--wait` that the user has written into ours is kept."""
    format, hooks = FORMATS[name], dict(file.object_at("hooks"))
    wait = next((wait_of(hook) for _, _, hook in found(file, format.before)), DEFAULT_WAIT)
    started = _started(name, [*program, "hook", name], pinned, platform)
    command = _failing_closed(name, started + (f" --wait {wait}" * (wait != DEFAULT_WAIT)), platform)
    before = {
        "command": command,
        "timeout": least_timeout(name, wait) + _SPARE_SECONDS * SETTINGS[name].units_a_second,
    }
    wanted = {format.before: before | SETTINGS[name].before} | {
        each: {"command": started} for each in format.after
    }
    for event, hook in wanted.items():
        group = {"matcher": "*", "hooks": [{"type": "command", **hook}]}
        groups = file.list_at("hooks", event)
        # Codex trusts a hook by its place in the list, so one that is right stays where it is.
        if group not in groups or len(list(found(file, event))) > 1:
            hooks[event] = [*_others(groups), group]
    return file.data | {"hooks": hooks}


def without_hook(name: str, file: ConfigFile, data: Data) -> Data:
    format = FORMATS[name]
    events = [event for event in (format.before, *format.after) if any(found(file, event))]
    rest = {event: _others(file.list_at("hooks", event)) for event in events}
    return data | {"hooks": file.object_at("hooks") | rest} if rest else data


def found(file: ConfigFile, event: str) -> Iterator[tuple[tuple[int, int], Data, Data]]:
    """Each of ours, after its place and its group."""
    for outer, group in enumerate(file.list_at("hooks", event)):
        yield from (
            ((outer, inner), group, hook) for inner, hook in enumerate(_hooks(group)) if _is_ours(hook)
        )


def wait_of(hook: Data) -> str:
    return (match[1] if (match := _OURS.search(hook["command"])) else None) or DEFAULT_WAIT


def unpinned(command: str) -> tuple[Data, str]:
    """The settings that a hook's command begins with, and the rest of it."""
    pinned: Data = {}
    while match := _PINNED.match(command):
        in_powershell = match[3] and re.sub("(['\u2018-\u201b])\\1", r"\1", match[3].strip("'"))
        pinned[match[1] or match[2]] = in_powershell or "".join(shlex.split(match[4] or ""))
        command = command[match.end() :]
    return pinned, command


def least_timeout(name: str, wait: str) -> int:
    """In the host's own unit. A wait that cannot be read blocks every call at once."""
    try:
        return round(parse_duration(wait).total_seconds()) * SETTINGS[name].units_a_second
    except ValueError:
        return 0


def _hooks(group: Any) -> list[Any]:
    hooks = cast("Data", group).get("hooks") if isinstance(group, dict) else None
    return cast("list[Any]", hooks) if isinstance(hooks, list) else []


def _is_ours(hook: Any) -> bool:
    command = cast("Data", hook).get("command") if isinstance(hook, dict) else None
    return isinstance(command, str) and bool(_OURS.search(command))


def _others(groups: list[Any]) -> list[Any]:
    kept: list[Any] = []
    for group in groups:
        theirs = [hook for hook in _hooks(group) if not _is_ours(hook)]
        if theirs == _hooks(group):
            kept.append(group)
        elif theirs:
            kept.append(group | {"hooks": theirs})
    return kept


def uses_powershell(name: str, platform: str) -> bool:
    """On Windows, Claude Code runs a hook in Git's bash."""
    return platform == "win32" and name != "claude-code"


def _started(name: str, words: list[str], pinned: Data, platform: str) -> str:
    if not uses_powershell(name, platform):
        return "".join(f"{key}={shlex.quote(value)} " for key, value in pinned.items()) + shlex.join(words)

    def quoted(text: str) -> str:
        return (
            text
            if text.replace("-", "").isalpha()
            else "'" + re.sub("(['\u2018-\u201b])", r"\1\1", text) + "'"
        )

    return (
        "".join(f"$env:{key}={quoted(value)}; " for key, value in pinned.items())
        + f"& {' '.join(map(quoted, words))}"
    )


def _failing_closed(name: str, command: str, platform: str) -> str:
    if uses_powershell(name, platform):
        return f"{command}; if (-not $?) {{ [Console]::Error.WriteLine('{_FAILED}'); exit 2 }}"
    return f"{command} || {{ echo '{_FAILED}' >&2; exit 2; }}"
