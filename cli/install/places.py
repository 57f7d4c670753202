"""Places that a host may not be able to start a program from, now or later."""

import os
import tempfile
from pathlib import Path

from .hosts import HOSTS, HostApp

REINSTALL = "Install PauseMesh where it stays, with `uv tool install`, and run `pausemesh install` again."


def risk(command: str, host: HostApp, platform: str) -> str | None:
    """Why `command` is in a bad place, as the end of a sentence. `platform` is a `sys.platform`."""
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
