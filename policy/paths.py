"""Resolves the file names in a call to absolute paths, and matches paths against globs."""

import os
import re
import sys
from collections.abc import Callable, Iterable
from typing import NamedTuple

from .shell.line import Command, Word

_MAX_DIRECTORIES = 8
_MAX_PATH_LENGTH = 4096
# Following links costs a system call for each component of a path, so the work for one call is limited.
_MAX_COST = 3000


class ResolvedFile(NamedTuple):
    written: tuple[str, ...] = ()
    """The absolute path from each directory that the line may be in. Empty if there were too many files."""
    real: tuple[str, ...] = ()
    """The same paths, with links followed."""
    known: bool = False


class PathResolver:
    """Resolves the file names of one call, taking its `cd` commands into account."""

    def __init__(self, cwd: str, commands: Iterable[Command] = ()) -> None:
        self._start = [_sanitize(cwd)]
        self._entered: list[str] = []
        self._directory_is_known = True
        self._resolved: dict[Word, ResolvedFile] = {}
        self._cost = 0
        for words, *_ in commands:
            if words and words[0].text in ("cd", "pushd"):
                self._enter(next((word for word in words[1:] if not word.text.startswith("-")), Word("~")))

    @property
    def too_many(self) -> bool:
        return self._cost > _MAX_COST

    def resolve(self, word: Word) -> ResolvedFile:
        if word not in self._resolved:
            self._resolved[word] = ResolvedFile() if self.too_many else self._follow(word)
        return self._resolved[word]

    def _enter(self, word: Word) -> None:
        """A `cd` may fail or run in a subshell, so the earlier directories remain possible too."""
        to, known = _expand_home(word)
        for directory in [*self._start, *self._entered]:
            if (path := os.path.normpath(os.path.join(directory, to))) not in self._start + self._entered:
                self._entered.append(path[:_MAX_PATH_LENGTH])
        self._directory_is_known &= known and len(self._entered) <= _MAX_DIRECTORIES
        del self._entered[:-_MAX_DIRECTORIES]

    def _follow(self, word: Word) -> ResolvedFile:
        name, known = _expand_home(word)
        paths = dict.fromkeys(os.path.join(directory, name) for directory in self._start + self._entered)
        parts = [1 + path.count("/") + path.count("\\") for path in paths]
        # Each system call walks the path up to that component, so the cost grows quadratically.
        self._cost += sum(count + count * count // 100 for count in parts) + sum(map(len, paths)) // 100
        if self.too_many:
            return ResolvedFile()
        known = known and (self._directory_is_known or os.path.isabs(name))
        return ResolvedFile(tuple(map(os.path.abspath, paths)), tuple(map(os.path.realpath, paths)), known)


def path_matcher(globs: Iterable[str], *, loose: bool) -> Callable[[str], bool]:
    from wcmatch import glob

    flags = glob.GLOBSTAR | glob.DOTGLOB | glob.BRACE | glob.FORCEUNIX
    flags |= glob.IGNORECASE if sys.platform == "win32" or (loose and sys.platform == "darwin") else 0
    compiled = glob.compile([pattern for each in globs for pattern in _patterns(each)], flags=flags)
    return lambda path: compiled.match(_with_forward_slashes(path))


def _patterns(written: str) -> Iterable[str]:
    """A relative glob matches at any depth, and one that names a folder matches all that is in it."""
    glob = _with_forward_slashes(_expand_home(Word(written))[0]).removeprefix("./")
    if glob.startswith("/"):
        # Paths are matched with their links followed, and /tmp or a home directory may itself be a link.
        fixed = re.split(r"/(?=[^/]*[*?\[{])", glob)[0] or "/"
        real = _with_forward_slashes(
            os.path.realpath(fixed.lstrip("/") if sys.platform == "win32" else fixed)
        )
        starts = {glob, real.rstrip("/") + "/" + glob[len(fixed) :].lstrip("/")}
    else:
        starts = {f"/**/{glob}"}
    for start in starts:
        yield from (start.rstrip("/"), start.rstrip("/") + "/**")


def _expand_home(word: Word) -> tuple[str, bool]:
    """The name with `~` or `$HOME` expanded, and whether the result is known before the line runs."""
    name, at_home = re.subn(r"^\$(HOME|\{HOME\})(?=/|$)", "~", _sanitize(word.text))
    return os.path.expanduser(name), word.known or bool(at_home and not re.search(r"[$`*?\[{]", name))


def _sanitize(name: str) -> str:
    return name[:_MAX_PATH_LENGTH].replace("\0", "").encode("utf-8", "replace").decode("utf-8")


def _with_forward_slashes(path: str) -> str:
    """Convert a Windows path, so that an absolute path begins with a slash on every system."""
    return re.sub(r"^(?=[A-Za-z]:)", "/", path.replace("\\", "/")) if sys.platform == "win32" else path
