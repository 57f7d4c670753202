"""Splits a call into the parts that are judged one by one: each command, and each file."""

import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from typing import Any, NamedTuple, cast

from .paths import Files, NamedFile, fitting
from .shell.line import ShellLine, Word
from .words import Mentions

_MOST_ENTRIES = 200_000
_MOST_FOUND = 50
_GIT_SECONDS = 5
_TOO_MANY = "it searches too many files to tell whether a rule covers one"


class CallPart(NamedTuple):
    words: tuple[Word, ...] = ()
    file: NamedFile | None = None


class Subject(NamedTuple):
    """A call, ready to be matched."""

    tool: str
    arguments: Mapping[str, Any]
    read_only: bool | None
    parts: tuple[CallPart, ...]
    line: str
    doubts: tuple[str, ...]
    files: Files
    mentions: Mentions
    host_name: str | None = None
    """The host's own name for the tool, where a rule may use that too."""
    searches: bool = False
    """Whether some of its parts are files that it does not name, but would search."""


def subject(tool: str, arguments: Mapping[str, Any], read_only: bool | None = None) -> Subject:
    text, line = "", ShellLine(())
    if tool in ("shell", "run"):
        text, line = _line(arguments.get("command" if tool == "shell" else "argv"))
    cwd = arguments.get("cwd")
    files = Files(cwd if isinstance(cwd, str) and cwd else os.sep, line.commands)
    parts = [
        CallPart(command.words, written and files.named(written))
        for command in line.commands
        for written in command.writes or (None,)
    ]
    if tool in ("edit", "read"):
        for name in [*_texts(arguments.get("paths")), *_texts(arguments.get("path"))]:
            if not files.too_many:
                parts.append(CallPart(file=files.named(Word(name))))
    distinct = tuple(dict.fromkeys(parts)) or (CallPart(),)
    return Subject(tool, arguments, read_only, distinct, text, line.doubts, files, Mentions(text))


def _line(given: Any) -> tuple[str, ShellLine]:
    from .shell import reading

    if isinstance(given, str):
        return given, reading.read_line(given)
    if (argv := _texts(given)) == given:
        return " ".join(argv), reading.read_arguments(argv)
    return "" if given is None else str(given), ShellLine((), ("it holds no command that can be read",))


def _texts(given: Any) -> list[str]:
    several = cast("list[Any]", given) if isinstance(given, list) else [given]
    return [each for each in several if isinstance(each, str)]


class _TooMany(Exception):
    pass


def with_files_searched(call: Subject, globs: Iterable[str]) -> Subject:
    """The call, with a part for each file that it would search and that fits one of the globs."""
    folders = [
        found for part in call.parts if part.file for path in part.file.real if (found := _searched(path))
    ]
    if not folders:
        return call
    fits, parts = fitting(globs, wide=True), list[CallPart]()
    given = call.arguments.get("glob")
    filters = re.split(r"\s+|,(?![^{]*\})", given.strip()) if isinstance(given, str) and given.strip() else []
    try:
        for folder, its_filters in folders:
            for path in filter(fits, _files(folder, its_filters or filters, call.arguments.get("no_ignore"))):
                parts.append(CallPart(file=call.files.named(Word(path))))
                if len(parts) > _MOST_FOUND:
                    raise _TooMany
    except _TooMany:
        call = call._replace(doubts=(*call.doubts, _TOO_MANY))
    return call._replace(parts=(*call.parts, *parts), searches=bool(parts))


def _searched(path: str) -> tuple[str, list[str]] | None:
    """The folder, and the filter that the path itself gives if it is a glob."""
    if os.path.isdir(path):
        return path, []
    if os.path.exists(path) or not (wild := re.search(r"[*?\[{]", path)):
        return None
    folder = os.path.dirname(path[: wild.start()])
    return folder, [path[len(folder) :].lstrip("/\\")]


def _files(folder: str, filters: list[str], takes_ignored: object) -> Iterator[str]:
    """As ripgrep walks it: without what git ignores, unless a filter names that."""
    wanted = [each.removeprefix(folder).lstrip("/") for each in filters if not each.startswith("!")]
    is_wanted: Callable[[str], bool] = fitting(wanted, wide=True) if wanted else lambda path: False
    ignored = set[str]() if takes_ignored else _ignored(folder)
    ahead, seen = [folder], 0
    while ahead:
        with suppress(OSError), os.scandir(ahead.pop()) as entries:
            for entry in entries:
                if (seen := seen + 1) > _MOST_ENTRIES:
                    raise _TooMany
                if entry.name == ".git" or (entry.path in ignored and not is_wanted(entry.path)):
                    continue
                if entry.is_dir(follow_symlinks=False):
                    ahead.append(entry.path)
                elif not wanted or is_wanted(entry.path):
                    yield entry.path


def _ignored(folder: str) -> set[str]:
    import subprocess

    git = ["git", "--no-optional-locks", "-c", "core.fsmonitor=false", "-C", folder]
    try:
        listed = subprocess.run(
            [*git, "ls-files", "-z", "--others", "--ignored", "--exclude-standard", "--directory"],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=_GIT_SECONDS,
        ).stdout
    except (OSError, subprocess.TimeoutExpired):
        return set()
    return {os.path.normpath(os.path.join(folder, os.fsdecode(name))) for name in listed.split(b"\0") if name}
