"""Where a name leads, and whether a path fits a glob."""

import os
import re
import sys
from collections.abc import Callable, Iterable
from typing import NamedTuple

from .shell.line import Command, Word

_MOST_DIRECTORIES = 8
_LONGEST_PATH = 4096
# Following links asks the disk about each part of a path.
_MOST_PARTS = 3000


class NamedFile(NamedTuple):
    written: tuple[str, ...] = ()
    """Absolute, from each directory that may have been entered. Empty if there were too many to follow."""
    real: tuple[str, ...] = ()
    """The same, with links followed."""
    known: bool = False


class Files:
    """Those of one call."""

    def __init__(self, cwd: str, commands: Iterable[Command] = ()) -> None:
        self._start = [_usable(cwd)]
        self._entered: list[str] = []
        self._sure_where = True
        self._found: dict[Word, NamedFile] = {}
        self._parts = 0
        for words, _ in commands:
            if words and words[0].text in ("cd", "pushd"):
                self._enter(next((word for word in words[1:] if not word.text.startswith("-")), Word("~")))

    @property
    def too_many(self) -> bool:
        return self._parts > _MOST_PARTS

    def named(self, word: Word) -> NamedFile:
        if word not in self._found:
            self._found[word] = NamedFile() if self.too_many else self._follow(word)
        return self._found[word]

    def _enter(self, word: Word) -> None:
        """A `cd` may fail, or be in a subshell, so each directory stays possible."""
        to, known = _name(word)
        for directory in [*self._start, *self._entered]:
            if (path := os.path.normpath(os.path.join(directory, to))) not in self._start + self._entered:
                self._entered.append(path[:_LONGEST_PATH])
        self._sure_where &= known and len(self._entered) <= _MOST_DIRECTORIES
        del self._entered[:-_MOST_DIRECTORIES]

    def _follow(self, word: Word) -> NamedFile:
        name, known = _name(word)
        paths = dict.fromkeys(os.path.join(directory, name) for directory in self._start + self._entered)
        parts = [1 + path.count("/") + path.count("\\") for path in paths]
        # Each question to the disk walks the path so far.
        self._parts += sum(count + count * count // 100 for count in parts) + sum(map(len, paths)) // 100
        if self.too_many:
            return NamedFile()
        known = known and (self._sure_where or os.path.isabs(name))
        return NamedFile(tuple(map(os.path.abspath, paths)), tuple(map(os.path.realpath, paths)), known)


def fitting(globs: Iterable[str], *, wide: bool) -> Callable[[str], bool]:
    from wcmatch import glob

    flags = glob.GLOBSTAR | glob.DOTGLOB | glob.BRACE | glob.FORCEUNIX
    flags |= glob.IGNORECASE if sys.platform == "win32" or (wide and sys.platform == "darwin") else 0
    compiled = glob.compile([pattern for each in globs for pattern in _patterns(each)], flags=flags)
    return lambda path: compiled.match(_slashed(path))


def _patterns(written: str) -> Iterable[str]:
    """A relative glob matches at any depth, and one that names a folder matches all that is in it."""
    glob = _slashed(_name(Word(written))[0]).removeprefix("./")
    if glob.startswith("/"):
        # The paths have their links followed, and /tmp or a home may itself be one.
        fixed = re.split(r"/(?=[^/]*[*?\[{])", glob)[0] or "/"
        real = _slashed(os.path.realpath(fixed.lstrip("/") if sys.platform == "win32" else fixed))
        starts = {glob, real.rstrip("/") + "/" + glob[len(fixed) :].lstrip("/")}
    else:
        starts = {f"/**/{glob}"}
    for start in starts:
        yield from (start.rstrip("/"), start.rstrip("/") + "/**")


def _name(word: Word) -> tuple[str, bool]:
    """With the home spelled out, and whether that leaves it known."""
    name, at_home = re.subn(r"^\$(HOME|\{HOME\})(?=/|$)", "~", _usable(word.text))
    return os.path.expanduser(name), word.known or bool(at_home and not re.search(r"[$`*?\[{]", name))


def _usable(name: str) -> str:
    return name[:_LONGEST_PATH].replace("\0", "").encode("utf-8", "replace").decode("utf-8")


def _slashed(path: str) -> str:
    """On Windows too, an absolute path then begins with a slash."""
    return re.sub(r"^(?=[A-Za-z]:)", "/", path.replace("\\", "/")) if sys.platform == "win32" else path
