"""Whether a rule matches a part of a call. What is in doubt matches `ask` and `deny`, and never `allow`."""

import os
import re
import sys
from collections.abc import Collection, Iterable, Sequence
from fnmatch import fnmatchcase
from functools import cached_property

from ..shell.line import Word
from .parts import File, Part, Subject
from .rules import Matchers, Rule

_SHORT_FLAGS = re.compile(r"-[A-Za-z0-9]+")
# Longer ones are words, as in `find -delete`.
_FEW_FLAGS = re.compile(r"-[A-Za-z]{1,3}")
_MOST_MENTIONED_PATHS = 200


class Matcher:
    def __init__(self, subject: Subject) -> None:
        self._subject = subject

    def matches(self, rule: Rule, part: Part) -> bool:
        fits = self._surely if rule.decision == "allow" else self._possibly
        return fits(rule.matchers, part) and not (rule.unless and self._surely(rule.unless, part))

    def matches_text(self, rule: Rule) -> bool:
        """For a line that cannot be read with certainty: whether all of the rule's words occur in it."""
        _, commands, paths, _, _ = rule.matchers
        return (
            bool(commands or paths)
            and self._call_fits(rule.matchers)
            and (not commands or any(_among(each, self._mentioned, self._mentioned) for each in commands))
            and (not paths or _any_path(paths, self._mentioned_paths, wide=True))
        )

    def _possibly(self, matchers: Matchers, part: Part) -> bool:
        if matchers.command:
            programs, words = [word.text for word in part.words[:1]], _arguments(part.words[1:])
            # In `F=--force; git push $F`, the line itself says what the variable may be.
            if not all(word.known for word in part.words):
                words |= self._mentioned
            if not any(_among(each, programs, words) for each in matchers.command):
                return False
        if matchers.path and not (part.file and _any_path(matchers.path, self._may_be(part.file), wide=True)):
            return False
        return self._call_fits(matchers)

    def _surely(self, matchers: Matchers, part: Part) -> bool:
        if matchers.command and not any(_begins(each, part.words) for each in matchers.command):
            return False
        if matchers.path and not (
            part.file
            and part.file.known
            and all(_any_path(matchers.path, [os.path.realpath(each)]) for each in part.file.spellings)
        ):
            return False
        return self._call_fits(matchers)

    def _call_fits(self, matchers: Matchers) -> bool:
        subject = self._subject
        return (
            (not matchers.tool or any(_like(subject.tool, each) for each in matchers.tool))
            and (matchers.read_only is None or matchers.read_only is subject.read_only)
            and (not matchers.when or any(fits(subject.arguments) for fits in matchers.when))
        )

    def _may_be(self, file: File) -> Sequence[str]:
        return file.spellings if file.known else [*file.spellings, *self._mentioned_paths]

    @cached_property
    def _mentioned(self) -> frozenset[str]:
        return self._subject.mentioned

    @cached_property
    def _mentioned_paths(self) -> list[str]:
        likeliest = sorted(self._mentioned, key=lambda word: ("/" not in word, "." not in word, word))
        files = (self._subject.file(Word(word)) for word in likeliest[:_MOST_MENTIONED_PATHS])
        return [spelling for file in files for spelling in file.spellings]


def program(word: str) -> str:
    """As macOS and Windows find it: in any folder and letter case."""
    name = word.replace("\\", "/").rpartition("/")[2].lower()
    return name[:-4] if name.endswith((".exe", ".cmd", ".bat")) else name


def _like(word: str, glob: str) -> bool:
    return word == glob or (not {"*", "?", "["}.isdisjoint(glob) and fnmatchcase(word, glob))


def _begins(globs: Sequence[str], words: Sequence[Word]) -> bool:
    return len(words) >= len(globs) and all(
        word.known and _like(word.text, glob) for word, glob in zip(words, globs, strict=False)
    )


def _arguments(words: Sequence[Word]) -> set[str]:
    """Each, and `--name=value` and `--name value` each also as the other."""
    texts = [word.text for word in words]
    found = set(texts)
    for text, following in zip(texts, [*texts[1:], ""], strict=False):
        if text.startswith("-"):
            found.update(text.split("=", 1) if "=" in text else [f"{text}={following}"])
    return found


def _among(globs: Sequence[str], programs: Iterable[str], words: Collection[str]) -> bool:
    wanted = program(globs[0])
    return any(_like(program(each), wanted) for each in programs) and all(_has(g, words) for g in globs[1:])


def _has(glob: str, words: Collection[str]) -> bool:
    if glob in words:
        return True
    if _FEW_FLAGS.fullmatch(glob):
        return set(glob) <= set("".join(filter(_SHORT_FLAGS.fullmatch, words)))
    # Most programs take any unambiguous start of a long option.
    if glob.startswith("--") and any(glob[:end] in words for end in range(3, len(glob.partition("=")[0]))):
        return True
    return not {"*", "?", "["}.isdisjoint(glob) and any(fnmatchcase(word, glob) for word in words)


def _any_path(globs: Iterable[str], paths: Iterable[str], *, wide: bool = False) -> bool:
    from wcmatch import glob

    flags = glob.GLOBSTAR | glob.DOTGLOB | glob.BRACE | glob.FORCEUNIX
    flags |= glob.IGNORECASE if sys.platform == "win32" or (wide and sys.platform == "darwin") else 0
    patterns = [pattern for each in globs for pattern in _patterns(each)]
    return bool(glob.globfilter([_slashed(path) for path in paths], patterns, flags=flags))


def _patterns(written: str) -> Iterable[str]:
    """A relative glob matches at any depth, and one that names a folder matches all that is in it."""
    glob = _slashed(os.path.expanduser(re.sub(r"^\$(HOME\b|\{HOME\})", "~", written))).removeprefix("./")
    if glob.startswith("/"):
        # The paths have their links followed, and /tmp or a home may itself be one.
        fixed = re.split(r"/(?=[^/]*[*?\[{])", glob)[0] or "/"
        real = _slashed(os.path.realpath(fixed.lstrip("/") if sys.platform == "win32" else fixed))
        starts = {glob, real.rstrip("/") + "/" + glob[len(fixed) :].lstrip("/")}
    else:
        starts = {f"/**/{glob}"}
    for start in starts:
        yield from (start.rstrip("/"), start.rstrip("/") + "/**")


def _slashed(path: str) -> str:
    """On Windows too, an absolute path then begins with a slash."""
    return re.sub(r"^(?=[A-Za-z]:)", "/", path.replace("\\", "/")) if sys.platform == "win32" else path
