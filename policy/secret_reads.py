"""Recognises a call that would read one secret file: by name, through a glob, or with its whole folder."""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from fnmatch import fnmatchcase
from itertools import pairwise
from pathlib import PurePath
from typing import Literal

from .parts import ParsedCall, strings_in
from .paths import PathResolver
from .shell.line import Command, Word, program_name

Reach = Literal["file", "folder", "hidden folder"]
"""A path names the file, or a folder above it. From a "hidden folder", the way down has a name with a dot."""

_NAMES_ONLY = {"ls", "stat", "du", "tree", "find", "fd", "echo", "printf", "test", "[", "realpath", "cd"}
_SEARCHERS = {"grep", "egrep", "fgrep", "rg", "ag", "ack"}
_COPIERS = {"cp", "rsync", "scp"}
_RECURSIVE = r"-[a-zA-Z]*[rR]|--(dereference-)?recursive|(--directories=)?recurse"
_READS_FOLDERS_WITH = {
    **dict.fromkeys(("grep", "egrep", "fgrep", "zip", "diff"), _RECURSIVE),
    **dict.fromkeys(_COPIERS, rf"{_RECURSIVE}|-[a-zA-Z]*a|--archive"),
    **dict.fromkeys(("rg", "ag", "ack", "7z", "ditto"), ""),
    "tar": r"-?[a-zA-Z]{0,4}c[a-zA-Z]{0,4}\Z|--create",
}
_SHOWS_HIDDEN = r"--hidden|--unrestricted|-[a-zA-Z]*[u.]"
_FILTERS = ("--include", "--glob", "-g", "-name", "-iname")
_PREFIX = r"\A(?:[\w-]*=)?@?(?:file://)?"
_HOME_VARIABLE = r"\$(?:PAUSEMESH_HOME\b|\{PAUSEMESH_HOME(?::?-[^}]*)?\})"
_MOST_LEVELS = 64


def reads(call: ParsedCall, secret: str) -> bool:
    cwd = call.arguments.get("cwd")
    commands = list(dict.fromkeys(part.command for part in call.parts))
    # A resolver of its own, since the call's has a budget that the rules need.
    finder = _Finder(secret, PathResolver(cwd if isinstance(cwd, str) and cwd else os.sep, commands))
    if call.tool == "read":
        paths = [*strings_in(call.arguments.get("paths")), *strings_in(call.arguments.get("path"))]
        filters = [each for given in strings_in(call.arguments.get("glob")) for each in given.split()]
        found = finder.reach(paths)
        return "file" in found or (bool(found) and finder.passes(filters))
    if not call.line:
        given = [text for value in call.arguments.values() for text in strings_in(value) if len(text) < 1024]
        return call.tool != "edit" and "file" in finder.reach(given)
    if any(_command_reads(each, finder) for each in commands):
        return True
    # The path may be inside a script's text, or begin with a variable.
    text = re.sub(r"""["']""", "", call.line.lower()).replace("\\", "/")
    return f"/{finder.name}" in text or (finder.files.too_many and finder.name in text)


class _Finder:
    def __init__(self, secret: str, files: PathResolver) -> None:
        self.files = files
        self.folder, self.name = os.path.split(secret)
        self._places = {PurePath(each.lower()).parts for each in (secret, os.path.realpath(secret))}

    def reach(self, names: Iterable[str]) -> set[Reach]:
        found: set[Reach] = set()
        for name in names:
            name = re.sub(_HOME_VARIABLE, lambda _: self.folder, re.sub(_PREFIX, "", name))
            file = self.files.resolve(Word(name))
            for path in {*file.written, *file.real}:
                parts = PurePath(path.lower()).parts[:_MOST_LEVELS]
                found.update(filter(None, (_reach(parts, place) for place in self._places)))
        return found

    def passes(self, filters: Sequence[str]) -> bool:
        """Whether a search that is limited to these globs may still include the file."""
        wanted = [each.lower().rpartition("/")[2] for each in filters if not each.startswith("!")]
        return not wanted or any(_fits(self.name, each) for each in wanted)


def _fits(name: str, glob: str) -> bool:
    if braces := re.search(r"\{([^{}]*)\}", glob):
        before, after = glob[: braces.start()], re.sub(r"\{.*\}", "*", glob[braces.end() :])
        return any(fnmatchcase(name, before + each + after) for each in braces[1].split(",")[:_MOST_LEVELS])
    return name == glob or fnmatchcase(name, glob)


def _reach(path: Sequence[str], secret: Sequence[str]) -> Reach | None:
    for level, part in enumerate(path):
        if part == "**":
            return "file" if _fits(secret[-1], path[-1]) else None
        if level >= len(secret) or not _fits(secret[level], part):
            return None
        if secret[level].startswith(".") and part.startswith(("*", "?")):
            return None  # A shell's wildcard does not match a leading dot.
    below = secret[len(path) :]
    return "file" if not below else "hidden folder" if any(each[0] == "." for each in below) else "folder"


def _command_reads(command: Command, finder: _Finder) -> bool:
    if "file" in finder.reach(token.text for token in command.input_files):
        return True
    program, *words = [word.text for word in command.words] or [""]
    if (program := program_name(program)) in _NAMES_ONLY:
        return False
    operands = _operands(program, words)
    filled_in = [each.text for each in command.arguments if each.text not in words]
    found = finder.reach([*operands, *filled_in, *command.possible_words])
    if "file" in found:
        return True
    if any(not word.known for word in command.words) and any(
        _lists(each, finder) for each in _feeders(command)
    ):
        return True
    if (flag := _READS_FOLDERS_WITH.get(program)) is None or not _has(flag, words):
        return False
    if program in _SEARCHERS and not command.fed_by and not any(_exists(each, finder) for each in operands):
        found |= finder.reach(["."])
    if program == "tar":
        found |= finder.reach(os.path.join(to, each) for to in _values(words, ["-C"]) for each in operands)
    if program in ("rg", "ag") and not _has(_SHOWS_HIDDEN, words):
        found.discard("hidden folder")
    return bool(found) and finder.passes(_values(words, _FILTERS))


def _operands(program: str, words: Sequence[str]) -> list[str]:
    """Without a search's pattern, or the place that a copy goes to."""
    operands = [each for each in words if not each.startswith("-") or "=" in each]
    plain = [each for each in operands if not each.startswith("-")]
    if plain and program in _SEARCHERS and not _has(r"-[a-zA-Z]*[ef]|--regexp|--file", words):
        operands.remove(plain[0])
    elif program in _COPIERS and not _has(r"-[a-zA-Z]*t\Z|--target", words):
        del operands[-1:]
    elif program == "tar":
        return [each for each in operands if each not in _values(words, ["-C"])]
    return operands


def _feeders(command: Command) -> Iterator[Command]:
    while command.fed_by is not None:
        yield (command := command.fed_by)


def _lists(command: Command, finder: _Finder) -> bool:
    """Whether the command prints the file's path, for `xargs` or `-exec` to read."""
    program, *words = [word.text for word in command.words] or [""]
    found = finder.reach(each for each in words if not each.startswith("-"))
    is_found = program_name(program) == "find" and bool(found) and finder.passes(_values(words, _FILTERS))
    return is_found or "file" in found


def _has(flag: str, words: Sequence[str]) -> bool:
    return any(re.match(flag, each) for each in words)


def _values(words: Sequence[str], flags: Sequence[str]) -> list[str]:
    joined = [value for flag, _, value in (each.partition("=") for each in words) if flag in flags and value]
    return joined + [value for flag, value in pairwise(words) if flag in flags]


def _exists(name: str, finder: _Finder) -> bool:
    return "*" in name or any(map(os.path.exists, finder.files.resolve(Word(name)).real))
