"""Reads our entry from a host's config file, and writes it there without harm to the rest."""

import json
import os
import stat
import sys
import tempfile
from contextlib import suppress
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import Any, NoReturn, cast

from .json_text import with_member

NAME = "pausemesh"


class ConfigError(Exception):
    """Why the file is left as it is. It never quotes the file, which holds other servers' secrets."""


@dataclass(frozen=True)
class Config:
    path: Path
    section: str
    content: bytes | None
    """None if there is no file."""
    entry: dict[str, Any] | None


def read(path: Path, section: str) -> Config:
    content = _content(path)
    try:
        text = _text(content)
        found = json.loads(text, parse_constant=_refuse_constant)
    except UnicodeDecodeError:
        raise ConfigError(f"{path} is not UTF-8") from None
    except json.JSONDecodeError as error:
        if error.doc.startswith(("//", "/*"), error.pos):
            raise ConfigError(f"{path} has comments") from None
        raise ConfigError(f"{path} is not valid JSON at line {error.lineno}, column {error.colno}") from None
    except (ValueError, RecursionError):
        raise ConfigError(f"{path} is not valid JSON") from None
    if not isinstance(found, dict):
        raise ConfigError(f"{path} does not hold a JSON object")
    servers = _object(cast("dict[str, Any]", found), section, path) or {}
    entry = _object(servers, NAME, path)
    _object(entry or {}, "env", path)
    return Config(path, section, content, entry)


def store_argument(entry: dict[str, Any]) -> str | None:
    """The value of `--store` among the entry's arguments."""
    given: Any = entry.get("args")
    words = [str(word) for word in cast("list[Any]", given)] if isinstance(given, list) else []
    for word, following in zip(words, [*words[1:], None], strict=False):
        if word.partition("=")[0] == "--store":
            return word.partition("=")[2] or following
    return None


def write(config: Config, entry: dict[str, Any]) -> Path | None:
    """Returns the backup, if there was a file to back up."""
    content = with_member(_text(config.content), (config.section, NAME), entry).encode("utf-8")
    try:
        # Replacing a link itself would cut the file off from the user's dotfiles.
        target = Path(os.path.realpath(config.path))
        if config.content is not None and not os.access(target, os.W_OK):
            raise ConfigError(f"{config.path} is read-only")
        target.parent.mkdir(parents=True, exist_ok=True)
        descriptor, draft = tempfile.mkstemp(prefix=f".{target.name}.", dir=target.parent)
        try:
            _fill(descriptor, content)
            backup = None
            if config.content is not None:
                _copy_access(target, Path(draft))
                backup = _back_up(config.path, config.content)
            # A running host rewrites its config at any moment.
            if _content(config.path) != config.content:
                raise ConfigError(f"{config.path} is being changed by another program")
            Path(draft).replace(target)
        finally:
            Path(draft).unlink(missing_ok=True)
    except OSError as error:
        raise ConfigError(f"{config.path} cannot be written ({error.strerror})") from None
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
    text = (content or b"").decode("utf-8-sig")
    return text if text.strip() else "{}\n"


def _refuse_constant(name: str) -> NoReturn:
    raise ValueError(name)


def _object(parent: dict[str, Any], name: str, path: Path) -> dict[str, Any] | None:
    if name in parent and not isinstance(parent[name], dict):
        raise ConfigError(f"`{name}` in {path} is not an object")
    return parent.get(name)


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


def _back_up(path: Path, content: bytes) -> Path:
    flags = os.O_CREAT | os.O_EXCL | os.O_WRONLY | getattr(os, "O_BINARY", 0)
    numbers = count(2)
    backup = path.with_name(f"{path.name}.bak")
    while True:
        try:
            descriptor = os.open(backup, flags, 0o600)
        except FileExistsError:
            backup = path.with_name(f"{path.name}.{next(numbers)}.bak")
            continue
        try:
            _fill(descriptor, content)
        except OSError:
            backup.unlink()
            raise
        return backup
