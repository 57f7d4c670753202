"""Reads and edits a host's config file, keeping its comments, layout, permissions and a backup."""

import json
import os
import stat
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import count, takewhile
from pathlib import Path
from typing import Any, cast

from tomlkit.exceptions import ParseError, TOMLKitError

from ...gate.json_data import Data
from . import json_text, toml_text


class ConfigError(Exception):
    """Why the file was left alone. The message never quotes the file, which has other servers' secrets."""


@dataclass(frozen=True)
class Syntax:
    name: str
    parse: Callable[[str], Any]
    edited: Callable[[str, Data], str]


JSON = Syntax("JSON", json_text.parse, json_text.edited)
JSON_WITH_COMMENTS = Syntax("JSON", partial(json_text.parse, comments=True), json_text.edited)
JSONC = Syntax("JSON", partial(json_text.parse, comments=True, trailing_commas=True), json_text.edited)
TOML = Syntax("TOML", toml_text.parse, toml_text.edited)


@dataclass(frozen=True)
class ConfigFile:
    path: Path
    syntax: Syntax
    content: bytes | None
    """None if there is no file."""
    data: Data

    def object_at(self, *names: str) -> Data:
        """The object under these keys, or an empty one. Raises `ConfigError` if something else is there."""
        found = self.data
        for name in names:
            inner = found.get(name, {})
            if not isinstance(inner, dict):
                kind = "a table" if self.syntax is TOML else "an object"
                raise ConfigError(f"`{name}` in {self.path} is not {kind}")
            found = cast("Data", inner)
        return found

    def list_at(self, *names: str) -> list[Any]:
        """The list under these keys, or an empty one. Raises `ConfigError` if something else is there."""
        found = self.object_at(*names[:-1]).get(names[-1], [])
        if not isinstance(found, list):
            raise ConfigError(f"`{names[-1]}` in {self.path} is not a list")
        return cast("list[Any]", found)


def load(path: Path, syntax: Syntax) -> ConfigFile:
    content, invalid = _read_bytes(path), f"{path} is not valid {syntax.name}"
    try:
        data = syntax.parse(_text(content))
    except UnicodeDecodeError:
        raise ConfigError(f"{path} is not UTF-8") from None
    except json.JSONDecodeError as error:
        if syntax is JSON and error.doc.startswith(("//", "/*"), error.pos):
            raise ConfigError(f"{path} has comments") from None
        raise ConfigError(f"{invalid} at line {error.lineno}, column {error.colno}") from None
    except ParseError as error:
        raise ConfigError(f"{invalid} at line {error.line}, column {error.col + 1}") from None
    except (ValueError, RecursionError, TOMLKitError):
        raise ConfigError(invalid) from None
    if not isinstance(data, dict):
        raise ConfigError(f"{path} does not hold a JSON object")
    return ConfigFile(path, syntax, content, cast("Data", data))


def save(file: ConfigFile, data: Data) -> Path | None:
    """Write `data` to the file. Returns the backup's path, if there was a file to back up."""
    return _replace(file, _edited(file, data).encode("utf-8"))


def revert(file: ConfigFile, data: Data) -> Path | None:
    """Like `save`, but for undoing an installation.

    It restores a matching backup if there is one, because only that shows whether an empty section, or the
    file itself, existed before.
    """
    for old in read_backups(file):
        with suppress(ConfigError):
            if _without_empty(old.data) == _without_empty(data) and _edited(old, file.data) == _text(
                file.content
            ):
                return _replace(file, old.content)
    text = _edited(file, data)
    nothing_left = text.strip() in ("", "{}") and not file.path.is_symlink()
    return _replace(file, None if nothing_left else text.encode("utf-8"))


def read_backups(file: ConfigFile) -> Iterator[ConfigFile]:
    """The file's backups that can be read, newest first."""
    for backup in reversed(list(takewhile(Path.exists, _backup_paths(file.path)))):
        with suppress(ConfigError):
            yield load(backup, file.syntax)


def _edited(file: ConfigFile, data: Data) -> str:
    with suppress(ValueError, RecursionError, TOMLKitError):
        text = file.syntax.edited(_text(file.content), data)
        if _without_empty(file.syntax.parse(text)) == _without_empty(data):
            return text
    raise ConfigError(f"{file.path} is laid out in a way that cannot be edited safely")


def _without_empty(value: Any) -> Any:
    """Drop empty sections, which mean the same as missing ones."""
    if not isinstance(value, dict):
        return value
    members = ((name, _without_empty(each)) for name, each in cast("Data", value).items())
    return {name: each for name, each in members if each not in ({}, [])}


def _replace(file: ConfigFile, content: bytes | None) -> Path | None:
    """Replace the file atomically, after backing it up. If `content` is None, remove it."""
    try:
        # Replacing a link itself would disconnect the file from the user's dotfiles.
        target = Path(os.path.realpath(file.path))
        if file.content is not None and not os.access(target, os.W_OK):
            raise ConfigError(f"{file.path} is read-only")
        target.parent.mkdir(parents=True, exist_ok=True)
        descriptor, draft = tempfile.mkstemp(prefix=f".{target.name}.", dir=target.parent)
        try:
            _write_and_sync(descriptor, content or b"")
            backup = None
            if file.content is not None:
                _copy_access(target, Path(draft))
                backup = _back_up(file.path, file.content)
            # A running host may rewrite its config at any moment.
            if _read_bytes(file.path) != file.content:
                raise ConfigError(f"{file.path} is being changed by another program")
            if content is None:
                target.unlink()
            else:
                Path(draft).replace(target)
        finally:
            Path(draft).unlink(missing_ok=True)
    except OSError as error:
        raise ConfigError(f"{file.path} cannot be written ({error.strerror})") from None
    return backup


def _read_bytes(path: Path) -> bytes | None:
    try:
        if not stat.S_ISREG(path.stat().st_mode):
            raise ConfigError(f"{path} is not a file")
        return path.read_bytes()
    except FileNotFoundError:
        return None
    except OSError as error:
        raise ConfigError(f"{path} cannot be read ({error.strerror})") from None


def _text(content: bytes | None) -> str:
    # A byte-order mark is not written back: JavaScript's JSON parser refuses one.
    return (content or b"").decode("utf-8-sig")


def _write_and_sync(descriptor: int, content: bytes) -> None:
    with os.fdopen(descriptor, "wb") as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())


def _copy_access(source: Path, draft: Path) -> None:
    status = source.stat()
    if sys.platform != "win32":
        with suppress(PermissionError):
            os.chown(draft, status.st_uid, status.st_gid)
    draft.chmod(stat.S_IMODE(status.st_mode))


def _backup_paths(path: Path) -> Iterator[Path]:
    yield path.with_name(f"{path.name}.bak")
    yield from (path.with_name(f"{path.name}.{number}.bak") for number in count(2))


def _back_up(path: Path, content: bytes) -> Path:
    flags = os.O_CREAT | os.O_EXCL | os.O_WRONLY | getattr(os, "O_BINARY", 0)
    names = _backup_paths(path)
    while True:
        backup = next(names)
        try:
            descriptor = os.open(backup, flags, 0o600)
        except FileExistsError:
            continue
        try:
            _write_and_sync(descriptor, content)
        except OSError:
            backup.unlink()
            raise
        return backup
