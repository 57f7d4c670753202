"""Finds the PauseMesh home and reads its `config.toml`. The hook uses this without loading the settings."""

import os
from collections.abc import Callable
from typing import Any

PREFIX = "PAUSEMESH_"
DEFAULT_HOME = "~/.pausemesh"
# This is not PAUSEMESH_API_KEY, which often holds the person's own key. With that key, a model could approve
# its own action.
KEY_VARIABLE = "MCP_KEY_PAUSEMESH"


class SettingsError(Exception):
    """A setting is invalid. The message is one line that names the setting, and never shows its value."""


def absolute(given: str | os.PathLike[str], setting: str) -> str:
    """Expand `~` in the path `given`. Raise `SettingsError`, naming `setting`, unless it is then absolute."""
    if "\0" in (path := os.fspath(given)):
        raise SettingsError(f"{setting}: a path cannot hold the character U+0000.")
    if (path := os.path.expanduser(path)).startswith("~"):
        raise SettingsError(f"{setting}: no home directory is known for its `~`. Give an absolute path.")
    if not os.path.isabs(path):
        raise SettingsError(f"{setting}: give an absolute path, since hosts start servers anywhere.")
    return path


def home_path(given: str | os.PathLike[str] | None = None) -> str:
    """The PauseMesh home: `given`, or else `PAUSEMESH_HOME`, or else the default."""
    return absolute(given or os.environ.get(PREFIX + "HOME") or DEFAULT_HOME, PREFIX + "HOME")


def read_config(file: str) -> dict[str, Any]:
    """Parse the TOML in `file`. A missing file counts as empty."""
    try:
        with open(file, encoding="utf-8-sig") as opened:
            text = opened.read()
    except (FileNotFoundError, NotADirectoryError):
        return {}
    except UnicodeDecodeError:
        raise SettingsError(f"{file} is not UTF-8. Save it as UTF-8.") from None
    except OSError as error:
        raise SettingsError(f"{file} cannot be read: {error.strerror}.") from None
    import tomllib  # It takes 5 ms to load, which a hook without this file is spared.

    try:
        return tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        raise SettingsError(f"{file} is not valid TOML: {error}.") from None


def setting_reader(home: str) -> Callable[[str], Any]:
    """Return a function that gives a setting from the environment or from `config.toml`, or else ""."""
    written = read_config(os.path.join(home, "config.toml"))
    return lambda name: os.environ.get(PREFIX + name.upper()) or written.get(name, "")


def is_on(given: Any) -> bool:
    """Read a switch as the settings do. Raises ValueError."""
    on, off = ("true", "t", "yes", "y", "on", "1"), ("false", "f", "no", "n", "off", "0")
    return (on + off).index(str(given).lower()) < len(on)
