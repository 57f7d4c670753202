"""Splits a call into the parts that are judged one by one: each command, and each file."""

import os
from collections.abc import Mapping
from typing import Any, NamedTuple, cast

from .paths import Files, NamedFile
from .shell.line import ShellLine, Word
from .words import Mentions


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
