"""The MCP hosts that we know: where each keeps its config, and the command that it is to start."""

import os
import sys
import sysconfig
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Host:
    title: str
    config: Callable[[str], Path]
    """The user's own config file, on the given `sys.platform`."""
    section: str
    names_transport: bool
    then: str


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
    # Windows shows a packaged app its private copy of a file, and the plain one only while there is none.
    packages = _folder("LOCALAPPDATA", Path.home() / "AppData/Local") / "Packages"
    private = [package / "LocalCache/Roaming" / name for package in sorted(packages.glob("Claude_*"))]
    return next((file for file in (*private, plain) if file.exists()), private[0] if private else plain)


def _claude_code(platform: str) -> Path:
    return _folder("CLAUDE_CONFIG_DIR", Path.home()) / ".claude.json"


def _cursor(platform: str) -> Path:
    return Path.home() / ".cursor/mcp.json"


def _vscode(platform: str) -> Path:
    return _application_data(platform) / "Code/User/mcp.json"


HOSTS = {
    "claude-desktop": Host(
        "Claude Desktop", _claude_desktop, "mcpServers", False, "Quit Claude Desktop and start it again."
    ),
    "claude-code": Host("Claude Code", _claude_code, "mcpServers", True, "Start Claude Code again."),
    "cursor": Host("Cursor", _cursor, "mcpServers", True, "Start Cursor again."),
    "vscode": Host("VS Code", _vscode, "servers", True, 'Start it from "MCP: List Servers" in VS Code.'),
}


def server_command() -> list[str]:
    """This installation's `pausemesh mcp`. No link is followed: a virtualenv's Python leads out of it."""
    name = "pausemesh.exe" if sys.platform == "win32" else "pausemesh"
    started = Path(sys.argv[0]).absolute()
    folders = [started.parent] if started.stem == "pausemesh" else []
    if sys.prefix != sys.base_prefix:
        folders.append(Path(sysconfig.get_path("scripts")))
    for script in (folder / name for folder in folders):
        if script.is_file() and os.access(script, os.X_OK):
            # Through `..`, the entry would break once the folder that we were started in is gone.
            return [str(script.parent.resolve() / name if ".." in script.parts else script), "mcp"]
    return [sys.executable, "-m", "pausemesh.server", "mcp"]
