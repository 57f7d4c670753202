"""Which MCP server a call goes to, by the host's config: our own passes, and any that our guard wraps."""

import json
import os
import sys
import tomllib
from collections.abc import Iterator
from typing import Any, cast

from ...server.home import PREFIX, home_path
from .events import HookEvent, respelled
from .hosts import FORMATS, Data

_NAME = "pausemesh"
_AS_A_MODULE = ["-m", "pausemesh.server"]


def as_configured(event: HookEvent) -> HookEvent:
    """With the server's name as the user wrote it, which is what a rule and the guard know."""
    if not event.format.respells:
        return event
    written: str = event.body["tool_name"]
    for name in sorted(
        (name for _, servers in _configured(event) for name in servers), key=len, reverse=True
    ):
        if respelled(written).startswith(prefix := f"mcp__{respelled(name)}__"):
            return event._replace(server=name, name=f"{name}/{written[len(prefix) :]}")
    return event


def is_ours(event: HookEvent) -> bool:
    """A project's entry takes the place of the user's, so every entry of that name must be ours."""
    match event.body:
        case {"mcp_server": {"source": source}} if source not in ("user", "project", "local"):
            return False
        case _:
            pass
    verdicts = [
        isinstance(entry, dict) and _is_our_entry(name, cast("Data", entry), protected)
        for protected, servers in _configured(event)
        for name, entry in servers.items()
        if respelled(name) == respelled(event.server or "")
    ]
    return bool(verdicts) and all(verdicts)


def _is_our_entry(name: str, entry: Data, protected: bool) -> bool:
    if entry.get("url") or entry.get("httpUrl"):
        return protected and name == _NAME
    match _our_arguments(entry):
        case ["mcp", *_]:
            return True
        case ["guard", "--name", guarded, *_]:
            # Under another name or home, the guard would apply other rules than the hook.
            env = _table(entry, "env")
            return guarded == name and (
                protected
                or all(_is_as_here(key, value) for key, value in env.items() if key.startswith(PREFIX))
            )
        case _:
            return False


def _is_as_here(variable: str, value: Any) -> bool:
    return value == (home_path() if variable == PREFIX + "HOME" else os.environ.get(variable))


def _our_arguments(entry: Data) -> list[Any] | None:
    import shutil
    import sysconfig

    command, given = entry.get("command"), entry.get("args")
    if not isinstance(command, str) or not isinstance(given, list) or not (program := shutil.which(command)):
        return None
    arguments = cast("list[Any]", given)
    if os.path.abspath(program) == sys.executable:
        arguments = arguments[1:] if arguments[:1] == ["-P"] else arguments
        return arguments[2:] if arguments[:2] == _AS_A_MODULE else None
    folders = (sysconfig.get_path("scripts"), os.path.dirname(os.path.abspath(sys.argv[0])))
    scripts = filter(None, (shutil.which(os.path.join(each, _NAME)) for each in folders))
    return arguments if os.path.realpath(program) in map(os.path.realpath, scripts) else None


def _configured(event: HookEvent) -> Iterator[tuple[bool, Data]]:
    """Each table of servers, and whether `protect` keeps an agent from writing it."""
    user = os.path.expanduser("~")
    if event.format is FORMATS["gemini"]:
        yield True, {event.server or "": event.body.get("mcp_context")}
    elif event.format is FORMATS["codex"]:
        own = os.path.join(os.environ.get("CODEX_HOME") or os.path.join(user, ".codex"), "config.toml")
        for path in (own, *(os.path.join(each, ".codex", "config.toml") for each in _folders(event))):
            yield True, _table(_read(path), "mcp_servers")
    else:
        config = _read(os.path.join(os.environ.get("CLAUDE_CONFIG_DIR") or user, ".claude.json"))
        yield True, _table(config, "mcpServers")
        for folder in _folders(event):
            yield True, _table(config, "projects", folder.replace(os.sep, "/"), "mcpServers")
            yield False, _table(_read(os.path.join(folder, ".mcp.json")), "mcpServers")


def _folders(event: HookEvent) -> Iterator[str]:
    for folder in {event.cwd, os.environ.get("CLAUDE_PROJECT_DIR") or event.cwd}:
        yield folder
        while folder != (folder := os.path.dirname(folder)):
            yield folder


def _read(path: str) -> Any:
    try:
        with open(path, encoding="utf-8-sig") as file:
            return (tomllib.loads if path.endswith(".toml") else json.loads)(file.read())
    except (OSError, ValueError):
        return {}


def _table(found: Any, *names: str) -> Data:
    for name in names:
        found = cast("Data", found).get(name) if isinstance(found, dict) else None
    return cast("Data", found) if isinstance(found, dict) else {}
