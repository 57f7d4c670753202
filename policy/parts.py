"""Splits a call into the parts that are judged one by one: each command, and each file."""

import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from typing import Any, NamedTuple, cast

from .paths import PathResolver, ResolvedFile, path_matcher
from .shell.line import Command, ShellLine, Word
from .words import Mentions

SHELL_TOOLS = ("shell", "run")
LOCAL_TOOLS = (*SHELL_TOOLS, "edit", "read")
"""The tools whose calls depend on a working directory."""

_MAX_ENTRIES = 200_000
_MAX_FOUND = 50
_GIT_SECONDS = 5
_TOO_MANY = "it searches too many files to tell whether a rule covers one"


class _TooManyFiles(Exception):
    pass


class CallPart(NamedTuple):
    words: tuple[Word, ...] = ()
    file: ResolvedFile | None = None
    command: Command = Command(())
    is_in_script: bool = False
    """Whether it is from an uncommitted script that the line runs. `default` does not apply to those."""


class ParsedCall(NamedTuple):
    """A tool call, split into parts and ready to be matched against rules."""

    tool: str
    arguments: Mapping[str, Any]
    read_only: bool | None
    parts: tuple[CallPart, ...]
    line: str
    doubts: tuple[str, ...]
    files: PathResolver
    mentions: Mentions
    host_name: str | None = None
    """The host's own name for the tool, if a rule may match that too."""
    searches: bool = False
    """Whether some of the parts are files that the call would search without naming them."""


def parse_call(tool: str, arguments: Mapping[str, Any], read_only: bool | None = None) -> ParsedCall:
    text, line = "", ShellLine(())
    if tool in SHELL_TOOLS:
        text, line = _read_command(arguments.get("command" if tool == "shell" else "argv"))
    cwd = arguments.get("cwd")
    files = PathResolver(cwd if isinstance(cwd, str) and cwd else os.sep, line.commands)
    parts = [
        CallPart(command.words, written and files.resolve(written), command)
        for command in line.commands
        for written in command.writes or (None,)
    ]
    if tool in ("edit", "read"):
        for name in [*strings_in(arguments.get("paths")), *strings_in(arguments.get("path"))]:
            if not files.too_many:
                parts.append(CallPart(file=files.resolve(Word(name))))
    distinct = tuple(dict.fromkeys(parts)) or (CallPart(),)
    return ParsedCall(tool, arguments, read_only, distinct, text, line.doubts, files, Mentions(text))


def _read_command(given: Any) -> tuple[str, ShellLine]:
    from .shell import reading

    if isinstance(given, str):
        return given, reading.read_line(given)
    if (argv := strings_in(given)) == given:
        return " ".join(argv), reading.read_arguments(argv)
    return "" if given is None else str(given), ShellLine((), ("it holds no command that can be read",))


def strings_in(given: Any) -> list[str]:
    several = cast("list[Any]", given) if isinstance(given, list) else [given]
    return [each for each in several if isinstance(each, str)]


def is_partial_edit(arguments: Mapping[str, Any]) -> bool:
    """Whether an edit only replaces text that it quotes, rather than whole files."""
    if isinstance(patch := arguments.get("patch"), str):
        return not re.search(r"(?m)^\s*\*\*\* (Add File|Delete File|Move to):", patch)
    return any(map(arguments.get, ("old_string", "edits", "replacements", "new_source")))


def add_searched_files(call: ParsedCall, globs: Iterable[str]) -> ParsedCall:
    """Add a part for each file that the call would search and that matches one of the globs."""
    folders = [
        found for part in call.parts if part.file for path in part.file.real if (found := _search_root(path))
    ]
    if not folders:
        return call
    fits, parts = path_matcher(globs, loose=True), list[CallPart]()
    given = call.arguments.get("glob")
    filters = re.split(r"\s+|,(?![^{]*\})", given.strip()) if isinstance(given, str) and given.strip() else []
    try:
        for folder, its_filters in folders:
            for path in filter(
                fits, _walk_files(folder, its_filters or filters, call.arguments.get("no_ignore"))
            ):
                parts.append(CallPart(file=call.files.resolve(Word(path))))
                if len(parts) > _MAX_FOUND:
                    raise _TooManyFiles
    except _TooManyFiles:
        call = call._replace(doubts=(*call.doubts, _TOO_MANY))
    return call._replace(parts=(*call.parts, *parts), searches=bool(parts))


def _search_root(path: str) -> tuple[str, list[str]] | None:
    """The folder that a search of `path` walks, and the filter if `path` is a glob. None for a plain file."""
    if os.path.isdir(path):
        return path, []
    if os.path.exists(path) or not (wild := re.search(r"[*?\[{]", path)):
        return None
    folder = os.path.dirname(path[: wild.start()])
    return folder, [path[len(folder) :].lstrip("/\\")]


def _walk_files(folder: str, filters: list[str], include_ignored: object) -> Iterator[str]:
    """List files as ripgrep does: what git ignores is skipped, unless a filter names it."""
    wanted = [each.removeprefix(folder).lstrip("/") for each in filters if not each.startswith("!")]
    is_wanted: Callable[[str], bool] = path_matcher(wanted, loose=True) if wanted else lambda path: False
    ignored = set[str]() if include_ignored else _git_ignored(folder)
    remaining, seen = [folder], 0
    while remaining:
        with suppress(OSError), os.scandir(remaining.pop()) as entries:
            for entry in entries:
                if (seen := seen + 1) > _MAX_ENTRIES:
                    raise _TooManyFiles
                if entry.name == ".git" or (entry.path in ignored and not is_wanted(entry.path)):
                    continue
                if entry.is_dir(follow_symlinks=False):
                    remaining.append(entry.path)
                elif not wanted or is_wanted(entry.path):
                    yield entry.path


def _git_ignored(folder: str) -> set[str]:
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
