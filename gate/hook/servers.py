"""Looks up a call's MCP server in the host's config.

The hook lets calls to PauseMesh's own server pass, and calls to a server behind our guard, which judges them.
"""

import json
import os
import sys
import tomllib
from collections.abc import Iterator
from typing import Any

from ...server.home import PREFIX, home_path
from ..json_data import Data, dict_at, list_at
from .events import HookEvent, with_underscores
from .hosts import FORMATS

_NAME = "pausemesh"
_AS_A_MODULE = ["-m", "pausemesh.server"]


def with_configured_name(event: HookEvent) -> HookEvent:
    """Restore the server's name as the user wrote it, since rules and the guard know it by that name."""
    if event.server is None or not event.format.uses_underscores:
        return event
    written: str = event.body["tool_name"]
    for name in sorted(
        (name for _, servers in _server_tables(event) for name in servers), key=len, reverse=True
    ):
        if with_underscores(written).startswith(prefix := f"mcp__{with_underscores(name)}__"):
            return event._replace(server=name, name=f"{name}/{written[len(prefix) :]}")
    return event


def is_ours(event: HookEvent) -> bool:
    """A project's entry can replace the user's, so every entry with this server's name must be ours."""
    if event.server is None:
        return False
    match event.body:
        case {"mcp_server": {"source": source}} if source not in ("user", "project", "local"):
            return False
        case _:
            pass
    are_ours = [
        _is_our_entry(name, dict_at(entry), protected)
        for protected, servers in _server_tables(event)
        for name, entry in servers.items()
        if with_underscores(name) == with_underscores(event.server)
    ]
    return bool(are_ours) and all(are_ours)


def _is_our_entry(name: str, entry: Data, protected: bool) -> bool:
    if entry.get("url") or entry.get("httpUrl"):
        return protected and name == _NAME
    match _our_arguments(entry):
        case ["mcp", *_]:
            return True
        case ["guard", "--name", guarded, *_]:
            # With another name or home, the guard would apply different rules from the hook's.
            env = dict_at(entry, "env")
            return guarded == name and (
                protected
                or all(
                    _matches_our_setting(key, value) for key, value in env.items() if key.startswith(PREFIX)
                )
            )
        case _:
            return False


def _matches_our_setting(variable: str, value: Any) -> bool:
    return value == (home_path() if variable == PREFIX + "HOME" else os.environ.get(variable))


def _our_arguments(entry: Data) -> list[Any] | None:
    """The entry's arguments to `pausemesh`, if it starts this very installation."""
    command, arguments = entry.get("command"), list_at(entry, "args")
    if not isinstance(command, str) or not ("mcp" in arguments or "guard" in arguments):
        return None
    import shutil
    import sysconfig

    if not (program := shutil.which(command)):
        return None
    if os.path.abspath(program) == sys.executable:
        arguments = arguments[1:] if arguments[:1] == ["-P"] else arguments
        return arguments[2:] if arguments[:2] == _AS_A_MODULE else None
    folders = (sysconfig.get_path("scripts"), os.path.dirname(os.path.abspath(sys.argv[0])))
    scripts = filter(None, (shutil.which(os.path.join(each, _NAME)) for each in folders))
    return arguments if os.path.realpath(program) in map(os.path.realpath, scripts) else None


def _server_tables(event: HookEvent) -> Iterator[tuple[bool, Data]]:
    """Each table of servers in the host's config, and whether `protect` stops an agent from editing it."""
    user = os.path.expanduser("~")
    if event.format is FORMATS["gemini"]:
        yield True, {event.server or "": event.body.get("mcp_context")}
    elif event.format is FORMATS["codex"]:
        own = os.path.join(os.environ.get("CODEX_HOME") or os.path.join(user, ".codex"), "config.toml")
        for path in (own, *(os.path.join(each, ".codex", "config.toml") for each in _folders(event))):
            yield True, dict_at(_read(path), "mcp_servers")
    else:
        config = _read(os.path.join(os.environ.get("CLAUDE_CONFIG_DIR") or user, ".claude.json"))
        yield True, dict_at(config, "mcpServers")
        for folder in _folders(event):
            yield True, dict_at(config, "projects", folder.replace(os.sep, "/"), "mcpServers")
            yield False, dict_at(_read(os.path.join(folder, ".mcp.json")), "mcpServers")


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
