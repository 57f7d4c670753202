"""The names of files: as text for people, and as places on this machine."""

import os
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from ...core.text import shorten, visible


def readable(text: str) -> str:
    """Make a name valid Unicode, by writing each byte that is not UTF-8 like `\\xff`."""
    return text.encode("utf-8", "surrogateescape").decode("utf-8", "backslashreplace")


def printable(text: str) -> str:
    """Make a name from a snapshot or a target safe to put in an error message."""
    return shorten(visible(readable(text), one_line=True), 300)


def list_some(names: Iterable[str], limit: int = 10, show: Callable[[str], str] = readable) -> str:
    distinct = sorted(set(names))
    rest = f" and {len(distinct) - limit:,} more" if len(distinct) > limit else ""
    return ", ".join(map(show, distinct[:limit])) + rest


def parents(path: str) -> Iterator[str]:
    """Yield the folders above a path, the nearest first."""
    while path := path.rpartition("/")[0]:
        yield path


def home() -> Path:
    return real("~")


def real(path: str | Path) -> Path:
    return Path(os.path.realpath(Path(path).expanduser()))
