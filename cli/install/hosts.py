"""The MCP hosts that we support, where each keeps its config, and the command that they should start."""

import os
import sys
import sysconfig
import tempfile
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from ...gate.json_data import Data
from ...server.home import KEY_VARIABLE
from .config_file import JSON, JSON_WITH_COMMENTS, JSONC, TOML, Syntax

# VS Code asks for an input once, and keeps the value in its secret storage.
KEY_INPUT = {
    "type": "promptString",
    "id": "pausemesh-key",
    "description": "Your API key for the PauseMesh server",
    "password": True,
}
REINSTALL_ADVICE = (
    "Install PauseMesh where it stays, with `uv tool install`, and run `pausemesh install` again."
)


@dataclass(frozen=True)
class HostApp:
    title: str
    config: Callable[[str], Path]
    """Returns the user's config file, given a `sys.platform`."""
    section: str
    """The key under which the file lists its servers."""
    names_transport: bool
    """Whether an entry that starts a program has `"type": "stdio"`."""
    next_step: str
    syntax: Syntax = JSON
    remote: Data | None = None
    """The fields of an entry besides its `url`. None if the host's file cannot name a URL."""
    defaults: Data = field(default_factory=dict[str, object])
    """Fields that an entry gets unless the user has set them."""
    local_defaults: Data = field(default_factory=dict[str, object])
    """Further defaults, for an entry that starts a program."""
    permissions: Callable[[Path], Path] | None = None
    """Returns the file that lists the allowed tools, given the config file."""


def _folder(variable: str, default: Path) -> Path:
    given = Path(os.environ.get(variable, ""))
    return given if given.is_absolute() else default


def _application_data(platform: str) -> Path:
    if platform == "win32":
        return _folder("APPDATA", Path.home() / "AppData/Roaming")
    if platform == "darwin":
        return Path.home() / "Library/Application Support"
    return _folder("XDG_CONFIG_HOME", Path.home() / ".config")


def _claude_desktop(platform: str) -> Path:
    name = "Claude/claude_desktop_config.json"
    plain = _application_data(platform) / name
    if platform != "win32":
        return plain
    # A packaged Windows app reads its private copy of a file if there is one, and otherwise the plain one.
    packages = _folder("LOCALAPPDATA", Path.home() / "AppData/Local") / "Packages"
    private = [package / "LocalCache/Roaming" / name for package in sorted(packages.glob("Claude_*"))]
    return next((file for file in (*private, plain) if file.exists()), private[0] if private else plain)


def claude_code_settings(config: Path) -> Path:
    """`settings.json` is beside a config that has a folder of its own, and otherwise under `.claude`."""
    own_folder = config.parent == _folder("CLAUDE_CONFIG_DIR", Path()) or config.parent != Path.home()
    if config.name == ".claude.json" and own_folder:
        return config.with_name("settings.json")
    return config.parent / ".claude/settings.json"


def _bearer(reference: str) -> Data:
    return {"headers": {"Authorization": f"Bearer ${{{reference}}}"}}


HOSTS = {
    "claude-desktop": HostApp(
        "Claude Desktop", _claude_desktop, "mcpServers", False, "Quit Claude Desktop and start it again."
    ),
    "claude-code": HostApp(
        "Claude Code",
        lambda _: _folder("CLAUDE_CONFIG_DIR", Path.home()) / ".claude.json",
        "mcpServers",
        True,
        "Start Claude Code again.",
        remote={"type": "http", **_bearer(KEY_VARIABLE)},
        permissions=claude_code_settings,
    ),
    "codex": HostApp(
        "Codex",
        lambda _: _folder("CODEX_HOME", Path.home() / ".codex") / "config.toml",
        "mcp_servers",
        False,
        "Start Codex again.",
        syntax=TOML,
        remote={"bearer_token_env_var": KEY_VARIABLE},
        # Codex would cancel the call after five minutes, with the form still open.
        defaults={"tool_timeout_sec": 3600},
        # Codex passes on few variables, and without these no browser opens on Linux.
        # Unless a server is required, the first turn begins after a second, without its tools.
        local_defaults={
            "env_vars": ["DISPLAY", "WAYLAND_DISPLAY", "XAUTHORITY", "XDG_RUNTIME_DIR"],
            "required": True,
        },
    ),
    "cursor": HostApp(
        "Cursor",
        lambda _: Path.home() / ".cursor/mcp.json",
        "mcpServers",
        True,
        "Start Cursor again.",
        remote=_bearer(f"env:{KEY_VARIABLE}"),
    ),
    "gemini": HostApp(
        "Gemini CLI",
        lambda _: _folder("GEMINI_CLI_HOME", Path.home()) / ".gemini/settings.json",
        "mcpServers",
        False,
        "Start Gemini CLI again, in a folder that it trusts.",
        syntax=JSON_WITH_COMMENTS,
        remote={"type": "http", **_bearer(KEY_VARIABLE)},
    ),
    "vscode": HostApp(
        "VS Code",
        lambda platform: _application_data(platform) / "Code/User/mcp.json",
        "servers",
        True,
        'Start it from "MCP: List Servers" in VS Code.',
        syntax=JSONC,
        remote={"type": "http", **_bearer(f"input:{KEY_INPUT['id']}")},
    ),
}


def server_command() -> list[str]:
    """This installation's `pausemesh mcp`. Links are not followed, as that would leave a virtualenv."""
    name = "pausemesh.exe" if sys.platform == "win32" else "pausemesh"
    started = Path(sys.argv[0]).absolute()
    folders = [started.parent] if started.stem == "pausemesh" else []
    if sys.prefix != sys.base_prefix:
        folders.append(Path(sysconfig.get_path("scripts")))
    for script in (folder / name for folder in folders):
        if script.is_file() and os.access(script, os.X_OK):
            # A path with `..` would break once the folder that we were started in is deleted.
            return [str(script.parent.resolve() / name if ".." in script.parts else script), "mcp"]
    return [sys.executable, "-m", "pausemesh.server", "mcp"]


def location_risk(command: str, host: HostApp, platform: str) -> str | None:
    """Why a host may fail to start `command` from where it is, as the end of a sentence."""
    places = (Path(command), Path(os.path.realpath(command)))

    def under(folder: Path) -> bool:
        return any(place.is_relative_to(each) for place in places for each in (folder, folder.resolve()))

    if any("archive-v0" in place.parts for place in places):
        return "lives in uv's cache, which may be cleared"
    if platform == "darwin" and host is HOSTS["claude-desktop"]:
        for name in ("Desktop", "Documents", "Downloads"):
            if under(Path.home() / name):
                return f"lives under {name}, where macOS may not let {host.title} start it"
    if under(Path(tempfile.gettempdir())) or (platform == "darwin" and under(Path("/tmp"))):
        return "lives in a temporary folder, which may be cleared"
    return None
