"""Finds our hook in the settings of Claude Code, Codex and Gemini CLI. It uses only the standard library."""

import json
import os
import re
import tomllib
from collections.abc import Iterator
from hashlib import sha256
from pathlib import Path
from typing import Any, cast

OURS = re.compile(r"""pausemesh(?:\.exe|\.server)?['"]? +hook +\S+(?: +--wait[ =]([\w.]+))?""")
"""Matches the command of one of our hooks. Its group is the `--wait`, if there is one."""

_STRING_OR_COMMENT = re.compile(r'("(?:[^"\\]|\\.)*")|//[^\n]*|/\*.*?\*/', re.DOTALL)
_EVERY_TOOL = (None, "", "*", ".*")

Data = dict[str, Any]


def settings_file(host: str) -> Path:
    """The file with the user's hooks. `host` is "claude-code", "codex" or "gemini"."""
    if host == "claude-code":
        return _folder("CLAUDE_CONFIG_DIR", Path.home() / ".claude") / "settings.json"
    if host == "codex":
        return _folder("CODEX_HOME", Path.home() / ".codex") / "hooks.json"
    return _folder("GEMINI_CLI_HOME", Path.home()) / ".gemini/settings.json"


def our_hooks(host: str, event: str) -> Iterator[tuple[tuple[int, int], Data, Data]]:
    """The position, the group and the settings of each of our hooks for this event.

    A file that is missing or cannot be read has none.
    """
    try:
        groups = _list(_value(settings_file(host), "hooks", event))
    except RuntimeError:  # This user has no home.
        return
    for outer, group in enumerate(map(_dict, groups)):
        for inner, hook in enumerate(map(_dict, _list(group.get("hooks")))):
            if isinstance(command := hook.get("command"), str) and OURS.search(command):
                yield (outer, inner), group, hook


def judges_every_call(host: str, directory: str | None = None) -> bool:
    """Whether the host runs our hook before each tool, going by the settings of the user and the project."""
    folders = [Path(directory), *Path(directory).parents] if directory else []
    return any(
        group.get("matcher") in _EVERY_TOOL
        and not any(hook.get(name) for name in ("if", "async", "asyncRewake"))
        and not _is_switched_off(host, hook, folders)
        and (host != "codex" or _codex_trusts(position, group, hook))
        for position, group, hook in our_hooks(host, "BeforeTool" if host == "gemini" else "PreToolUse")
    )


def codex_digest(group: Data, hook: Data) -> str:
    """What Codex records of a hook before a tool, once the user has trusted it."""
    whole = {"timeout": 600, "async": False} | hook
    identity = {"event_name": "pre_tool_use", "matcher": group.get("matcher"), "hooks": [whole]}
    text = json.dumps(identity, sort_keys=True, separators=(",", ":"), ensure_ascii=False)
    return f"sha256:{sha256(text.encode('utf-8', 'replace')).hexdigest()}"


def _is_switched_off(host: str, hook: Data, folders: list[Path]) -> bool:
    file = settings_file(host)
    if host == "claude-code":
        own = [each / f".claude/settings{kind}.json" for each in folders for kind in ("", ".local")]
        return any(_value(each, "disableAllHooks") is True for each in (file, *own))
    if host == "codex":
        files = [file.with_name("config.toml"), *(each / ".codex/config.toml" for each in folders)]
        features = [_dict(_value(each, "features")) for each in files]
        return any(each.get(name) is False for each in features for name in ("hooks", "codex_hooks"))
    files = [file, *(each / ".gemini/settings.json" for each in folders)]
    return any(
        each.get("enabled") is False or (hook.get("name") or hook["command"]) in _list(each.get("disabled"))
        for each in (_dict(_value(path, "hooksConfig")) for path in files)
    )


def _codex_trusts(position: tuple[int, int], group: Data, hook: Data) -> bool:
    file = settings_file("codex")
    trusted = _dict(_value(file.with_name("config.toml"), "hooks", "state"))
    places = (f"{path}:pre_tool_use:{position[0]}:{position[1]}" for path in (file, file.resolve()))
    return any(
        each.get("trusted_hash") == codex_digest(group, hook) and each.get("enabled") is not False
        for each in (_dict(trusted.get(place)) for place in places)
    )


def _folder(variable: str, default: Path) -> Path:
    given = Path(os.environ.get(variable, ""))
    return given if given.is_absolute() else default


def _value(file: Path, *names: str) -> Any:
    try:
        text = file.read_text(encoding="utf-8-sig")
        if file.parent.name == ".gemini":
            text = _STRING_OR_COMMENT.sub(lambda found: found[1] or " ", text)
        value: Any = tomllib.loads(text) if file.suffix == ".toml" else json.loads(text)
    except (OSError, ValueError, RecursionError):
        return None
    for name in names:
        value = _dict(value).get(name)
    return value


def _dict(value: Any) -> Data:
    return cast("Data", value) if isinstance(value, dict) else {}


def _list(value: Any) -> list[Any]:
    return cast("list[Any]", value) if isinstance(value, list) else []
