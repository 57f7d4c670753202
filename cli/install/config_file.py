"""Reads a host's file, and changes it without harm to the rest."""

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

from . import json_text, toml_text

Data = dict[str, Any]


class ConfigError(Exception):
    """Why the file is left as it is. It never quotes the file, which holds other servers' secrets."""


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
        """Empty if it is not there."""
        found = self.data
        for name in names:
            inner = found.get(name, {})
            if not isinstance(inner, dict):
                kind = "a table" if self.syntax is TOML else "an object"
                raise ConfigError(f"`{name}` in {self.path} is not {kind}")
            found = cast("Data", inner)
        return found

    def list_at(self, *names: str) -> list[Any]:
        """Empty if it is not there."""
        found = self.object_at(*names[:-1]).get(names[-1], [])
        if not isinstance(found, list):
            raise ConfigError(f"`{names[-1]}` in {self.path} is not a list")
        return cast("list[Any]", found)


def load(path: Path, syntax: Syntax) -> ConfigFile:
    content, invalid = _content(path), f"{path} is not valid {syntax.name}"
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
    """Makes the file hold `data`. Returns the backup, if there was a file to back up."""
    return _replace(file, _edited(file, data).encode("utf-8"))


def revert(file: ConfigFile, data: Data) -> Path | None:
    """Like `save`, for taking out what `save` put in.

    Only a backup knows whether an empty section, or the file itself, was there before.
    """
    for old in backups(file):
        with suppress(ConfigError):
            if _filled(old.data) == _filled(data) and _edited(old, file.data) == _text(file.content):
                return _replace(file, old.content)
    text = _edited(file, data)
    nothing_left = text.strip() in ("", "{}") and not file.path.is_symlink()
    return _replace(file, None if nothing_left else text.encode("utf-8"))


def backups(file: ConfigFile) -> Iterator[ConfigFile]:
    """Those that can be read, newest first."""
    for backup in reversed(list(takewhile(Path.exists, _backups(file.path)))):
        with suppress(ConfigError):
            yield load(backup, file.syntax)


def _edited(file: ConfigFile, data: Data) -> str:
    with suppress(ValueError, RecursionError, TOMLKitError):
        text = file.syntax.edited(_text(file.content), data)
        if _filled(file.syntax.parse(text)) == _filled(data):
            return text
    raise ConfigError(f"{file.path} is laid out in a way that cannot be edited safely")


def _filled(value: Any) -> Any:
    """Without empty sections, which mean the same as none."""
    if not isinstance(value, dict):
        return value
    members = ((name, _filled(each)) for name, each in cast("Data", value).items())
    return {name: each for name, each in members if each not in ({}, [])}


def _replace(file: ConfigFile, content: bytes | None) -> Path | None:
    """With no content, the file is removed."""
    try:
        # Replacing a link itself would cut the file off from the user's dotfiles.
        target = Path(os.path.realpath(file.path))
        if file.content is not None and not os.access(target, os.W_OK):
            raise ConfigError(f"{file.path} is read-only")
        target.parent.mkdir(parents=True, exist_ok=True)
        descriptor, draft = tempfile.mkstemp(prefix=f".{target.name}.", dir=target.parent)
        try:
            _fill(descriptor, content or b"")
            backup = None
            if file.content is not None:
                _copy_access(target, Path(draft))
                backup = _back_up(file.path, file.content)
            # A running host rewrites its config at any moment.
            if _content(file.path) != file.content:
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


def _content(path: Path) -> bytes | None:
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


def _fill(descriptor: int, content: bytes) -> None:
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


def _backups(path: Path) -> Iterator[Path]:
    yield path.with_name(f"{path.name}.bak")
    yield from (path.with_name(f"{path.name}.{number}.bak") for number in count(2))


def _back_up(path: Path, content: bytes) -> Path:
    flags = os.O_CREAT | os.O_EXCL | os.O_WRONLY | getattr(os, "O_BINARY", 0)
    names = _backups(path)
    while True:
        backup = next(names)
        try:
            descriptor = os.open(backup, flags, 0o600)
        except FileExistsError:
            continue
        try:
            _fill(descriptor, content)
        except OSError:
            backup.unlink()
            raise
        return backup
