"""Splits a call into the parts that are judged one by one: each command, and each file."""

import os
import re
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple, cast

from ..shell.line import Command, Line, Word

_MOST_DIRECTORIES = 8
_LONGEST_PATH = 4096
_BETWEEN_WORDS = re.compile(r"[\s;|&()<>{}$`,\[\]]+")


class File(NamedTuple):
    spellings: tuple[str, ...]
    """Each absolute path that it may be: as written and with links followed, from any directory entered."""
    known: bool = True


class Part(NamedTuple):
    words: tuple[Word, ...] = ()
    file: File | None = None


class Subject(NamedTuple):
    """A call, ready to be matched."""

    tool: str
    arguments: Mapping[str, Any]
    read_only: bool | None = None
    parts: tuple[Part, ...] = (Part(),)
    line: str = ""
    doubts: tuple[str, ...] = ()
    directories: tuple[str, ...] = ()
    """Where a relative path may start from."""

    @property
    def mentioned(self) -> frozenset[str]:
        """Whatever in the line's text could become a word, however it is quoted."""
        bare = re.sub("[\"']", "", self.line.replace("\\\n", ""))
        readings = (
            bare.replace("\\", ""),
            re.sub(r"\\[nt]?", " ", bare),
            re.sub("[\"'\\\\]", " ", self.line),
        )
        words = {word for reading in readings for word in _BETWEEN_WORDS.split(reading)}
        return frozenset(
            words.union(*(re.split("=|:-", word) for word in words if "=" in word or ":-" in word))
        )

    def file(self, written: Word) -> File:
        return _file(written, self.directories)


def subject(tool: str, arguments: Mapping[str, Any], read_only: bool | None = None) -> Subject:
    cwd = arguments.get("cwd")
    start = (cwd if isinstance(cwd, str) and cwd else os.sep,)
    whole = Subject(tool, arguments, read_only, directories=start)
    if tool in ("edit", "read"):
        names = [*_texts(arguments.get("paths")), *_texts(arguments.get("path"))]
        return whole._replace(parts=tuple(Part(file=whole.file(Word(name))) for name in names) or whole.parts)
    if tool not in ("shell", "run"):
        return whole
    text, line = _line(arguments.get("command" if tool == "shell" else "argv"))
    whole = whole._replace(line=text, doubts=line.doubts, directories=_entered(start, line.commands))
    parts = {
        Part(command.words, written and whole.file(written)): None
        for command in line.commands
        for written in command.writes or (None,)
    }
    return whole._replace(parts=tuple(parts) or whole.parts)


def _line(given: Any) -> tuple[str, Line]:
    from ..shell import reading

    if isinstance(given, str):
        return given, reading.read_line(given)
    if (argv := _texts(given)) == given:
        return " ".join(argv), reading.read_arguments(argv)
    return "" if given is None else str(given), Line((), ("it holds no command that can be read",))


def _texts(given: Any) -> list[str]:
    several = cast("list[Any]", given) if isinstance(given, list) else [given]
    return [each for each in several if isinstance(each, str)]


def _entered(start: tuple[str, ...], commands: Iterable[Command]) -> tuple[str, ...]:
    """A `cd` may fail, or be in a subshell, so each directory stays possible."""
    found = list(start)
    for words, _ in commands:
        if words and words[0].text in ("cd", "pushd"):
            to = _at_home(next((word.text for word in words[1:] if not word.text.startswith("-")), "~"))
            found += [os.path.join(found[-1], to), os.path.join(found[0], to)]
            found = [*start, *list(dict.fromkeys(map(os.path.normpath, found[1:])))[-_MOST_DIRECTORIES:]]
    return tuple(found)


def _file(written: Word, directories: Iterable[str]) -> File:
    name = _at_home(written.text[:_LONGEST_PATH].replace("\0", ""))
    spellings: dict[str, None] = {}
    for directory in directories:
        path = os.path.join(directory.replace("\0", ""), name).encode("utf-8", "replace").decode("utf-8")
        spellings |= dict.fromkeys([os.path.abspath(path), os.path.realpath(path)])
    return File(tuple(spellings), written.known or "$" not in name)


def _at_home(name: str) -> str:
    return os.path.expanduser(re.sub(r"^\$(HOME\b|\{HOME\})", "~", name))
