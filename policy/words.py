"""Looks for a rule's words among a command's arguments, or in the raw text of a line."""

import re
from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase
from functools import cached_property

from .shell.line import MAX_LINE_LENGTH, Word, program_name

# Up to three letters are combined flags, as in `rm -rf`. More are one word, as in `find -delete`.
_SHORT_FLAGS = re.compile(r"-[A-Za-z]{1,3}")
_BETWEEN_WORDS = str.maketrans(dict.fromkeys(";|&()<>{}$`,[]", " "))
_MAX_WORDS = 2000
_MAX_SEARCHES = 12
_MAX_PATHS = 100


def is_glob(text: str) -> bool:
    return "*" in text or "?" in text or "[" in text


def matches_glob(word: str, glob: str) -> bool:
    return word == glob or (is_glob(glob) and fnmatchcase(word, glob))


def normalize_name(name: str) -> str:
    """Drop the differences of case and spacing, which a lenient server might ignore."""
    return "".join(name.split()).casefold()


def may_expand_to_anything(word: Word) -> bool:
    """True for a variable or a substitution. A plain glob can only expand to the names of files."""
    return not word.known and ("$" in word.text or "`" in word.text or not is_glob(word.text))


class WordSet:
    def __init__(
        self, words: Iterable[str], flags: str = r"-[A-Za-z0-9]+", *, abbreviated: bool = True
    ) -> None:
        self._abbreviated = abbreviated
        self.all = dict.fromkeys(words)
        self._flags = flags
        self._cache: dict[str, bool] = {}

    def has(self, glob: str) -> bool:
        if glob not in self._cache:
            self._cache[glob] = glob in self.all or self._has_other_spelling(glob)
        return self._cache[glob]

    def _has_other_spelling(self, glob: str) -> bool:
        if _SHORT_FLAGS.fullmatch(glob):
            return self._letters.issuperset(glob)
        # Most programs take any unambiguous start of a long option.
        if (
            self._abbreviated
            and glob.startswith("--")
            and any(glob[:end] in self.all for end in range(3, len(glob.split("=")[0])))
        ):
            return True
        if not is_glob(glob) or _longest_literal(glob) not in self._text:
            return False
        return len(self.all) > _MAX_WORDS or any(fnmatchcase(word, glob) for word in self.all)

    @cached_property
    def _letters(self) -> set[str]:
        return set("".join(filter(re.compile(self._flags).fullmatch, self.all)))

    @cached_property
    def _text(self) -> str:
        return " ".join(self.all)


def argument_words(words: Sequence[Word]) -> WordSet:
    """A command's arguments, in which `--name=value` and `--name value` each also count as the other."""
    texts = [word.text for word in words]
    found = list(texts)
    for text, following in zip(texts, [*texts[1:], ""], strict=False):
        if text.startswith("-"):
            found += text.split("=", 1) if "=" in text else [f"{text}={following}"]
    return WordSet(found)


class Mentions:
    """Everything in a line's text that could become a word, however it is quoted.

    A line that is too long to split into words is searched for substrings, a limited number of times. After
    that, every word is assumed to be in it.
    """

    def __init__(self, line: str) -> None:
        self._line = line
        self.too_long = len(line) > MAX_LINE_LENGTH
        self._searched: dict[str, bool] = {}

    def has(self, glob: str) -> bool:
        if not self.too_long:
            return self._words.has(glob)
        return self.contains(
            glob[:3] if glob[:2] == "--" else "-" if glob[:1] == "-" else _longest_literal(glob)
        )

    def has_program(self, glob: str) -> bool:
        return (
            self.contains(_longest_literal(glob)) if self.too_long else self.programs.has(program_name(glob))
        )

    def contains(self, text: str) -> bool:
        if text not in self._searched and len(self._searched) < _MAX_SEARCHES:
            self._searched[text] = text.lower().encode("utf-8", "replace") in self._bare
        return self._searched.get(text, True)

    @cached_property
    def paths(self) -> list[str]:
        """The words that are most likely to be paths."""
        words = () if self.too_long else self._words.all
        likely = [word for word in words if "/" in word][:_MAX_PATHS]
        likely += [word for word in words if "." in word][:_MAX_PATHS]
        return list(dict.fromkeys([*likely, *list(words)[:_MAX_PATHS]]))[:_MAX_PATHS]

    @cached_property
    def _bare(self) -> bytes:
        return self._line.encode("utf-8", "replace").lower().translate(None, b"'\"\\\n")

    @cached_property
    def _words(self) -> WordSet:
        line = self._line.replace("\\\n", "").translate(_BETWEEN_WORDS)
        bare = line.replace('"', "").replace("'", "")
        readings = {
            bare.replace("\\", ""): None,
            bare.replace("\\n", " ").replace("\\t", " ").replace("\\", " "): None,
            line.replace('"', " ").replace("'", " ").replace("\\", " "): None,
        }
        words = dict.fromkeys(" ".join(readings).split())
        values = " ".join([word for word in words if "=" in word or ":-" in word])
        # The length is limited so that `-print` is not taken for the combined flags of another command.
        return WordSet([*words, *values.replace("=", " ").replace(":-", " ").split()], r"-[A-Za-z0-9]{1,4}")

    @cached_property
    def programs(self) -> WordSet:
        """Every word as the name of a program. Not for a line that is too long."""
        names = re.sub(r"(?m)^.*/", "", "\n".join(self._words.all).lower())
        return WordSet(re.sub(r"(?m)\.(?:exe|cmd|bat)$", "", names).split())


def _longest_literal(glob: str) -> str:
    return max(re.split(r"[*?/]|\[.*\]", glob), key=len)
