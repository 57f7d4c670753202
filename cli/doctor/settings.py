"""Checks of the settings, and of who has access to the PauseMesh home."""

import os
import shlex
import stat
import sys
from collections.abc import Iterator
from difflib import get_close_matches
from pathlib import Path

from ...server.settings import PREFIX, Settings
from .findings import Finding, Installation, fault, ok, skipped, warning


def check_settings(installation: Installation) -> list[Finding]:
    found = list(_unknown_variables())
    if installation.settings_error:
        found.insert(
            0, fault(installation.settings_error, "Correct or remove it. Nothing starts until then.")
        )
    return found or [ok("Every setting is valid.")]


def _unknown_variables() -> Iterator[Finding]:
    known = [name.upper() for name in Settings.model_fields]
    for variable, value in sorted(os.environ.items()):
        name = variable.upper().removeprefix(PREFIX)
        if not value or name == variable.upper() or name in known:
            continue
        message = f"{variable} is not a setting, and is ignored."
        if close := get_close_matches(name, known, 1, cutoff=0.75):
            yield fault(message, f"Rename it to {PREFIX}{close[0]}.")
        else:
            yield warning(message, "Unset it, unless a script of yours reads it.")


def check_home(installation: Installation) -> list[Finding]:
    if (home := installation.home) is None:
        return [skipped("PAUSEMESH_HOME is wrong.")]
    if problem := unusable_folder(home, f"set {PREFIX}HOME to another folder"):
        return [problem]
    if not home.exists():
        return [ok(f"{home} will be made at first use.")]
    found = [*check_access(home), *check_access(home / "config.toml")]
    if sys.platform == "win32":
        return [ok(f"{home} can be written. Its access list was not checked.")]
    return found or [ok(f"{home} is private.")]


def unusable_folder(folder: Path, otherwise: str) -> Finding | None:
    """A fault, unless we can write in the folder or create it. `otherwise` is a second way to fix it."""
    nearest = next((each for each in (folder, *folder.parents) if os.path.lexists(each)), folder)
    if not os.path.isdir(nearest):  # noqa: PTH112 - unlike Path.is_dir, it never raises
        return fault(f"{nearest} is not a folder.", f"Move it aside, or {otherwise}.")
    if not os.access(nearest, os.W_OK | os.X_OK):
        return fault(f"You cannot write in {nearest}.", f"Give yourself access to it, or {otherwise}.")
    return None


def check_access(path: Path) -> list[Finding]:
    """Check the file's permissions. Anyone who can change the home or the store can approve anything."""
    if sys.platform == "win32" or not path.exists():
        return []
    if not path.is_dir() and not path.resolve().parent.stat().st_mode & 0o011:
        return []
    mode = stat.S_IMODE(path.stat().st_mode)
    fix = f"Run: chmod {700 if path.is_dir() else 600} {shlex.quote(str(path))}"
    if mode & 0o022:
        return [fault(f"Other users can change {path} (mode {mode:o}).", fix)]
    return [warning(f"Other users can read {path} (mode {mode:o}).", fix)] if mode & 0o044 else []
