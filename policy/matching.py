"""Whether a rule matches a part of a call. What is in doubt matches `ask` and `deny`, and never `allow`."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property, lru_cache

from .parts import Subject
from .paths import NamedFile, fitting
from .rules import Matchers, Rule
from .shell.line import Word, program
from .words import Words, arguments, folded, is_glob, like, may_be_anything

_Globs = tuple[str, ...]


class Matcher:
    def __init__(self, subject: Subject) -> None:
        self._subject = subject
        self._arguments: dict[int, Words] = {}
        self._matched: dict[int, tuple[Rule, list[int]]] = {}

    def parts(self, rule: Rule) -> list[int]:
        """The positions of those that it matches."""
        if id(rule) not in self._matched:
            matching = self._surely if rule.decision == "allow" else self._possibly
            found = matching(rule.matchers, range(len(self._subject.parts)))
            excused = set(self._surely(rule.unless, found) if rule.unless and found else ())
            self._matched[id(rule)] = rule, [index for index in found if index not in excused]
        return self._matched[id(rule)][1]

    def commands(self, rule: Rule, index: int) -> list[_Globs]:
        """Those of its commands by which it matches a part."""
        candidates = _by_program(rule.matchers.command)(self._programs[index])
        if rule.decision == "allow":
            words = self._subject.parts[index].words
            return [each for each in candidates if _begins(each, words, rule.matchers.operands)]
        return [each for each in candidates if self._has(index, each)]

    def matches_text(self, rule: Rule) -> bool:
        """For a line that cannot be read with certainty: whether all of the rule's words occur in it."""
        commands, paths, mentions = rule.matchers.command, rule.matchers.path, self._subject.mentions
        if not (commands or paths) or not self.call_fits(rule.matchers, wide=True):
            return False
        if commands and not any(
            mentions.has_program(c[0]) and all(map(mentions.has, c[1:])) for c in commands
        ):
            return False
        if mentions.too_long:
            return not paths or any(map(mentions.holds, re.findall(r"[\w.-]+", " ".join(paths)) or [""]))
        return not paths or any(map(fitting(paths, wide=True), self._mentioned_paths))

    def doubts(self, rules: Iterable[Rule]) -> Iterator[str]:
        """Those that only matching brings up."""
        if self._subject.files.too_many:
            yield "it names too many files to follow"
        elif self._unknown_files and any(
            rule.matchers.path
            and rule.decision != "allow"
            and self._possibly(rule.matchers._replace(path=()), self._unknown_files)
            for rule in rules
        ):
            yield "a file that it writes is known only when it runs"

    def _possibly(self, matchers: Matchers, among: Iterable[int]) -> list[int]:
        parts = self._subject.parts
        found = list(among if self.call_fits(matchers, wide=True) else ())
        if matchers.command:
            of = _by_program(matchers.command)
            found = [i for i in found if any(self._has(i, each) for each in of(self._programs[i]))]
        if matchers.path and (found := [i for i in found if parts[i].file]):
            fits = lru_cache(None)(fitting(matchers.path, wide=True))
            found = [i for i in found if (file := parts[i].file) and self._may_be(file, fits)]
        return found

    def _surely(self, matchers: Matchers, among: Iterable[int]) -> list[int]:
        parts = self._subject.parts
        found = list(among if self.call_fits(matchers, wide=False) else ())
        if matchers.command:
            of = _by_program(matchers.command)
            found = [
                i
                for i in found
                if any(_begins(each, parts[i].words, matchers.operands) for each in of(self._programs[i]))
            ]
        if matchers.path and (found := [i for i in found if parts[i].file]):
            fits = lru_cache(None)(fitting(matchers.path, wide=False))
            found = [i for i in found if (file := parts[i].file) and file.known and all(map(fits, file.real))]
        return found

    def call_fits(self, matchers: Matchers, *, wide: bool) -> bool:
        """`wide` is for `ask` and `deny`: a server may read a tool's name in any letter case."""
        subject, spelled = self._subject, folded if wide else str
        names = [spelled(name) for name in (subject.tool, subject.host_name) if name]
        return (
            (not matchers.tool or any(like(name, spelled(each)) for name in names for each in matchers.tool))
            and (matchers.read_only is None or matchers.read_only is subject.read_only)
            and (not matchers.when or any(fits(subject.arguments) for fits in matchers.when))
        )

    def _has(self, index: int, globs: _Globs) -> bool:
        if index not in self._arguments:
            self._arguments[index] = arguments(self._subject.parts[index].words[1:])
        own, mentions = self._arguments[index], self._subject.mentions
        # In `F=--force; git push $F`, the line itself says what the variable may be.
        return all(own.has(glob) or (index in self._open_ended and mentions.has(glob)) for glob in globs[1:])

    def _may_be(self, file: NamedFile, fits: Callable[[str], bool]) -> bool:
        if not file.written or any(map(fits, file.written + file.real)):
            return True
        return not file.known and any(map(fits, self._mentioned_paths))

    @cached_property
    def _programs(self) -> list[str]:
        return [program(part.words[0].text) if part.words else "" for part in self._subject.parts]

    @cached_property
    def _open_ended(self) -> set[int]:
        return {i for i, part in enumerate(self._subject.parts) if any(map(may_be_anything, part.words[1:]))}

    @cached_property
    def _unknown_files(self) -> list[int]:
        return [i for i, part in enumerate(self._subject.parts) if part.file and not part.file.known]

    @cached_property
    def _mentioned_paths(self) -> set[str]:
        files = (self._subject.files.named(Word(word)) for word in self._subject.mentions.paths)
        return {path for file in files for path in file.written + file.real}


@lru_cache(256)
def _by_program(commands: tuple[_Globs, ...]) -> Callable[[str], list[_Globs]]:
    named: dict[str, list[_Globs]] = {}
    for each in commands:
        named.setdefault(program(each[0]), []).append(each)
    globs = [glob for glob in named if is_glob(glob)]
    return lambda name: named.get(name, []) + [c for g in globs if name and like(name, g) for c in named[g]]


def _begins(globs: _Globs, words: Sequence[Word], operands: _Globs) -> bool:
    return (
        len(words) >= len(globs)
        and all(word.known and like(word.text, glob) for word, glob in zip(words, globs, strict=False))
        and (not operands or _operands_fit(operands, words[len(globs) :]))
    )


def _operands_fit(globs: _Globs, words: Sequence[Word]) -> bool:
    options = True
    for word in words:
        names = word.text.removesuffix("/*").rstrip("/").split("/")
        if may_be_anything(word) or ".." in names:
            return False
        if options and word.text.startswith("-"):
            options = word.text != "--"
        elif names[-1] not in globs and not any(_ends_with(names, glob) for glob in _not_plain(globs)):
            return False
    return True


@lru_cache(256)
def _not_plain(globs: _Globs) -> list[list[str]]:
    return [glob.rstrip("/").split("/") for glob in globs if is_glob(glob) or "/" in glob]


def _ends_with(names: Sequence[str], globs: Sequence[str]) -> bool:
    whole = len(names) == len(globs) if globs[0] == "" else len(names) >= len(globs)
    return whole and all(map(like, names[-len(globs) :], globs))
