"""Matches rules against the parts of one call.

Uncertainty always counts against the call. An `ask` or `deny` rule matches loosely: it is enough that the
part may be what the rule describes. An `allow` rule or an `unless` matches only if the part certainly is.
"""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property, lru_cache

from .parts import ParsedCall
from .paths import ResolvedFile, path_matcher
from .rules import Matchers, Rule
from .shell.line import Word, program_name
from .words import WordSet, argument_words, is_glob, matches_glob, may_expand_to_anything, normalize_name

_Globs = tuple[str, ...]


class Matcher:
    def __init__(self, call: ParsedCall) -> None:
        self._call = call
        self._arguments: dict[int, WordSet] = {}
        self._matched: dict[int, tuple[Rule, list[int]]] = {}

    def parts(self, rule: Rule) -> list[int]:
        """The indexes of the parts that the rule matches."""
        if id(rule) not in self._matched:
            matching = self._certainly_match if rule.decision == "allow" else self._may_match
            found = matching(rule.matchers, range(len(self._call.parts)))
            excused = set(self._certainly_match(rule.unless, found) if rule.unless and found else ())
            self._matched[id(rule)] = rule, [index for index in found if index not in excused]
        return self._matched[id(rule)][1]

    def commands(self, rule: Rule, index: int) -> list[_Globs]:
        """Which of the rule's commands match the part at `index`."""
        candidates = _commands_by_program(rule.matchers.command)(self._programs[index])
        if rule.decision == "allow":
            words = self._call.parts[index].words
            return [each for each in candidates if _begins_with(each, words, rule.matchers.operands)]
        return [each for each in candidates if self._has_words(index, each)]

    def matches_text(self, rule: Rule) -> bool:
        """Whether all of the rule's words occur in the line. Used when it cannot be read with certainty."""
        commands, paths, mentions = rule.matchers.command, rule.matchers.path, self._call.mentions
        if not (commands or paths) or not self.matches_whole_call(rule.matchers, loose=True):
            return False
        if commands and not any(
            mentions.has_program(c[0]) and all(map(mentions.has, c[1:])) for c in commands
        ):
            return False
        if mentions.too_long:
            return not paths or any(map(mentions.contains, re.findall(r"[\w.-]+", " ".join(paths)) or [""]))
        return not paths or any(map(path_matcher(paths, loose=True), self._mentioned_paths))

    def doubts(self, rules: Iterable[Rule]) -> Iterator[str]:
        """The doubts about the call that arise only when it is matched against these rules."""
        if self._call.files.too_many:
            yield "it names too many files to follow"
        elif self._unknown_files and any(
            rule.matchers.path
            and rule.decision != "allow"
            and self._may_match(rule.matchers._replace(path=()), self._unknown_files)
            for rule in rules
        ):
            yield "a file that it writes is known only when it runs"

    def _may_match(self, matchers: Matchers, among: Iterable[int]) -> list[int]:
        parts = self._call.parts
        found = list(among if self.matches_whole_call(matchers, loose=True) else ())
        if matchers.command:
            commands_for = _commands_by_program(matchers.command)
            found = [
                i for i in found if any(self._has_words(i, each) for each in commands_for(self._programs[i]))
            ]
        if matchers.path and (found := [i for i in found if parts[i].file]):
            fits = lru_cache(None)(path_matcher(matchers.path, loose=True))
            found = [i for i in found if (file := parts[i].file) and self._file_may_match(file, fits)]
        return found

    def _certainly_match(self, matchers: Matchers, among: Iterable[int]) -> list[int]:
        parts = self._call.parts
        found = list(among if self.matches_whole_call(matchers, loose=False) else ())
        if matchers.command:
            commands_for = _commands_by_program(matchers.command)
            found = [
                i
                for i in found
                if any(
                    _begins_with(each, parts[i].words, matchers.operands)
                    for each in commands_for(self._programs[i])
                )
            ]
        if matchers.path and (found := [i for i in found if parts[i].file]):
            fits = lru_cache(None)(path_matcher(matchers.path, loose=False))
            found = [i for i in found if (file := parts[i].file) and file.known and all(map(fits, file.real))]
        return found

    def matches_whole_call(self, matchers: Matchers, *, loose: bool) -> bool:
        """Check `tool`, `read_only` and `when`. `loose` ignores the case of a name, as a server may."""
        call, spelled = self._call, normalize_name if loose else str
        names = [spelled(name) for name in (call.tool, call.host_name) if name]
        return (
            (
                not matchers.tool
                or any(matches_glob(name, spelled(each)) for name in names for each in matchers.tool)
            )
            and (matchers.read_only is None or matchers.read_only is call.read_only)
            and (not matchers.when or any(fits(call.arguments) for fits in matchers.when))
        )

    def _has_words(self, index: int, globs: _Globs) -> bool:
        if index not in self._arguments:
            self._arguments[index] = argument_words(self._call.parts[index].words[1:])
        own, mentions = self._arguments[index], self._call.mentions
        # In `F=--force; git push $F`, the line itself says what the variable may be.
        return all(
            own.has(glob) or (index in self._parts_with_variables and mentions.has(glob))
            for glob in globs[1:]
        )

    def _file_may_match(self, file: ResolvedFile, fits: Callable[[str], bool]) -> bool:
        if not file.written or any(map(fits, file.written + file.real)):
            return True
        return not file.known and any(map(fits, self._mentioned_paths))

    @cached_property
    def _programs(self) -> list[str]:
        return [program_name(part.words[0].text) if part.words else "" for part in self._call.parts]

    @cached_property
    def _parts_with_variables(self) -> set[int]:
        return {
            i for i, part in enumerate(self._call.parts) if any(map(may_expand_to_anything, part.words[1:]))
        }

    @cached_property
    def _unknown_files(self) -> list[int]:
        return [i for i, part in enumerate(self._call.parts) if part.file and not part.file.known]

    @cached_property
    def _mentioned_paths(self) -> set[str]:
        files = (self._call.files.resolve(Word(word)) for word in self._call.mentions.paths)
        return {path for file in files for path in file.written + file.real}


@lru_cache(256)
def _commands_by_program(commands: tuple[_Globs, ...]) -> Callable[[str], list[_Globs]]:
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
