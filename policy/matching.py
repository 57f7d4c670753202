"""Matches rules against the parts of one call.

Uncertainty always counts against the call. An `ask` or `deny` rule matches loosely: it is enough that the
part may be what the rule describes. An `allow` rule or an `unless` matches only if the part certainly is.
"""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property, lru_cache

from .parts import ParsedCall
from .paths import ResolvedFile, path_matcher
from .rules import Matchers, RiskyText, Rule
from .shell.line import Word, program_name
from .subcommands import WILDCARDS, Invocation, invocations
from .words import WordSet, argument_words, is_glob, matches_glob, may_expand_to_anything, normalize_name

_Globs = tuple[str, ...]
_Lookup = Callable[[str], list[_Globs]]
"""From a program's name to the commands of a rule that are about that program."""


class Matcher:
    def __init__(self, call: ParsedCall) -> None:
        self.call = call
        self._arguments: dict[int, WordSet] = {}
        self._matched: dict[int, tuple[Rule, list[int]]] = {}

    def parts(self, rule: Rule) -> list[int]:
        """The indexes of the parts that the rule matches."""
        if id(rule) not in self._matched and rule.by_subcommand and rule.matchers.read_only is None:
            everything = range(len(self.call.parts))
            found = [i for i in everything if self.commands(rule, i) or self.risky_texts(rule, i)]
            self._matched[id(rule)] = rule, found
        elif id(rule) not in self._matched:
            found = self._match(rule.matchers, range(len(self.call.parts)), loose=rule.decision != "allow")
            excused = set(self._match(rule.unless, found, loose=False) if rule.unless and found else ())
            self._matched[id(rule)] = rule, [index for index in found if index not in excused]
        return self._matched[id(rule)][1]

    def commands(self, rule: Rule, index: int) -> list[_Globs]:
        """Which of the rule's commands match the part at `index`."""
        candidates = _commands_by_program(rule.matchers.command)
        if not rule.by_subcommand:
            return list(self._commands(index, candidates, rule.matchers.operands, rule.decision != "allow"))
        exempt = _commands_by_program(rule.unless.command if rule.unless else ())
        return [
            globs
            for each in self._invocations[index]
            for globs in candidates(each.program)
            if each.matches(globs)
            and not each.changes_nothing
            and not any(each.matches(other, certainly=True) for other in exempt(each.program))
        ]

    def risky_texts(self, rule: Rule, index: int) -> list[RiskyText]:
        """What the rule's detector finds in the part at `index`."""
        if not rule.detect:
            return []
        return list(rule.detect(self.call, self.call.parts[index], self._invocations[index]))

    def matches_text(self, rule: Rule) -> bool:
        """Whether all of the rule's words occur in the line. Used when it cannot be read with certainty."""
        commands, paths, mentions = rule.matchers.command, rule.matchers.path, self.call.mentions
        if not (commands or paths) or not self.matches_whole_call(rule.matchers, loose=True):
            return False
        if commands and not any(
            mentions.has_program(c[0]) and all(mentions.has(word) for word in c[1:] if word not in WILDCARDS)
            for c in commands
        ):
            return False
        if mentions.too_long:
            return not paths or any(map(mentions.contains, re.findall(r"[\w.-]+", " ".join(paths)) or [""]))
        return not paths or any(map(path_matcher(paths, loose=True), self._mentioned_paths))

    def doubts(self, rules: Iterable[Rule]) -> Iterator[str]:
        """The doubts about the call that arise only when it is matched against these rules."""
        if self.call.files.too_many:
            yield "it names too many files to follow"
        elif self._unknown_files and any(
            rule.matchers.path
            and rule.decision != "allow"
            and self._match(rule.matchers._replace(path=()), self._unknown_files, loose=True)
            for rule in rules
        ):
            yield "a file that it writes is known only when it runs"

    def matches_whole_call(self, matchers: Matchers, *, loose: bool) -> bool:
        """Check `tool`, `read_only` and `when`. `loose` ignores the case of a name, as a server may."""
        call, spelled = self.call, normalize_name if loose else str
        names = [spelled(name) for name in (call.tool, call.host_name) if name]
        globs = [spelled(glob) for glob in matchers.tool]
        return (
            (not globs or any(matches_glob(name, glob) for name in names for glob in globs))
            and (matchers.read_only is None or matchers.read_only is call.read_only)
            and (not matchers.when or any(fits(call.arguments) for fits in matchers.when))
        )

    def _match(self, matchers: Matchers, among: Iterable[int], *, loose: bool) -> list[int]:
        parts = self.call.parts
        found = list(among if self.matches_whole_call(matchers, loose=loose) else ())
        if matchers.command:
            candidates = _commands_by_program(matchers.command)
            found = [i for i in found if any(self._commands(i, candidates, matchers.operands, loose))]
        if matchers.path and (found := [i for i in found if parts[i].file]):
            fits = lru_cache(None)(path_matcher(matchers.path, loose=loose))
            found = [i for i in found if (file := parts[i].file) and self._file_matches(file, fits, loose)]
        return found

    def _commands(self, index: int, candidates: _Lookup, operands: _Globs, loose: bool) -> Iterator[_Globs]:
        words = self.call.parts[index].words
        for globs in candidates(self._programs[index]):
            if self._has_words(index, globs) if loose else _begins_with(globs, words, operands):
                yield globs

    def _has_words(self, index: int, globs: _Globs) -> bool:
        if index not in self._arguments:
            part = self.call.parts[index]
            self._arguments[index] = argument_words(
                [*part.words[1:], *map(Word, part.command.possible_words)]
            )
        return all(map(self._arguments[index].has, globs[1:]))

    def _file_matches(self, file: ResolvedFile, fits: Callable[[str], bool], loose: bool) -> bool:
        if not loose:
            return file.known and all(map(fits, file.real))
        if not file.written or any(map(fits, file.written + file.real)):
            return True
        return not file.known and any(map(fits, self._mentioned_paths))

    @cached_property
    def _invocations(self) -> list[list[Invocation]]:
        return [list(invocations(part.command)) for part in self.call.parts]

    @cached_property
    def _programs(self) -> list[str]:
        return [program_name(part.words[0].text) if part.words else "" for part in self.call.parts]

    @cached_property
    def _unknown_files(self) -> list[int]:
        return [i for i, part in enumerate(self.call.parts) if part.file and not part.file.known]

    @cached_property
    def _mentioned_paths(self) -> set[str]:
        files = (self.call.files.resolve(Word(word)) for word in self.call.mentions.paths)
        return {path for file in files for path in file.written + file.real}


@lru_cache(256)
def _commands_by_program(commands: tuple[_Globs, ...]) -> _Lookup:
    named: dict[str, list[_Globs]] = {}
    for each in commands:
        named.setdefault(program_name(each[0]), []).append(each)
    globs = [glob for glob in named if is_glob(glob)]
    return lambda name: (
        named.get(name, []) + [c for g in globs if name and matches_glob(name, g) for c in named[g]]
    )


def _begins_with(globs: _Globs, words: Sequence[Word], operands: _Globs) -> bool:
    return (
        len(words) >= len(globs)
        and all(
            word.known and matches_glob(word.text, glob) for word, glob in zip(words, globs, strict=False)
        )
        and (not operands or _operands_match(operands, words[len(globs) :]))
    )


def _operands_match(globs: _Globs, words: Sequence[Word]) -> bool:
    """Whether every word that is not an option is a path that ends with one of the globs."""
    options = True
    for word in words:
        names = word.text.removesuffix("/*").rstrip("/").split("/")
        if may_expand_to_anything(word) or ".." in names:
            return False
        if options and word.text.startswith("-"):
            options = word.text != "--"
        elif names[-1] not in globs and not any(_ends_with(names, glob) for glob in _split_patterns(globs)):
            return False
    return True


@lru_cache(256)
def _split_patterns(globs: _Globs) -> list[list[str]]:
    return [glob.rstrip("/").split("/") for glob in globs if is_glob(glob) or "/" in glob]


def _ends_with(names: Sequence[str], globs: Sequence[str]) -> bool:
    whole = len(names) == len(globs) if globs[0] == "" else len(names) >= len(globs)
    return whole and all(map(matches_glob, names[-len(globs) :], globs))
