"""Whether a rule's word is among those of a command, or of a line that cannot be read with certainty."""

import re
from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase
from functools import cached_property

from .shell.line import LONGEST, Word, program

# Longer ones are words, as in `find -delete`.
_FEW_FLAGS = re.compile(r"-[A-Za-z]{1,3}")
_BETWEEN_WORDS = str.maketrans(dict.fromkeys(";|&()<>{}$`,[]", " "))
_MOST_WORDS = 2000
_MOST_SEARCHES = 12
_MOST_PATHS = 100


def is_glob(text: str) -> bool:
    return "*" in text or "?" in text or "[" in text


def like(word: str, glob: str) -> bool:
    return word == glob or (is_glob(glob) and fnmatchcase(word, glob))


def folded(name: str) -> str:
    """The same for all spellings that a lenient server might take for one name."""
    return "".join(name.split()).casefold()


def may_be_anything(word: Word) -> bool:
    """A glob alone gives only the names of files."""
    return not word.known and ("$" in word.text or "`" in word.text or not is_glob(word.text))


class Words:
    def __init__(self, words: Iterable[str], flags: str = r"-[A-Za-z0-9]+") -> None:
        self.all = dict.fromkeys(words)
        self._flags = flags
        self._answers: dict[str, bool] = {}

    def has(self, glob: str) -> bool:
        if glob not in self._answers:
            self._answers[glob] = glob in self.all or self._has_otherwise(glob)
        return self._answers[glob]

    def _has_otherwise(self, glob: str) -> bool:
        if _FEW_FLAGS.fullmatch(glob):
            return self._letters.issuperset(glob)
        # Most programs take any unambiguous start of a long option.
        if glob.startswith("--") and any(glob[:end] in self.all for end in range(3, len(glob.split("=")[0]))):
            return True
        if not is_glob(glob) or _longest_piece(glob) not in self._text:
            return False
        return len(self.all) > _MOST_WORDS or any(fnmatchcase(word, glob) for word in self.all)

    @cached_property
    def _letters(self) -> set[str]:
        return set("".join(filter(re.compile(self._flags).fullmatch, self.all)))

    @cached_property
    def _text(self) -> str:
        return " ".join(self.all)


def arguments(words: Sequence[Word]) -> Words:
    """Each, and `--name=value` and `--name value` each also as the other."""
    texts = [word.text for word in words]
    found = list(texts)
    for text, following in zip(texts, [*texts[1:], ""], strict=False):
        if text.startswith("-"):
            found += text.split("=", 1) if "=" in text else [f"{text}={following}"]
    return Words(found)


class Mentions:
    """Whatever in a line's text could become a word, however it is quoted.

    A line that is too long to split is searched, a few times. After that, any word may be in it.
    """

    def __init__(self, line: str) -> None:
        self._line = line
        self.too_long = len(line) > LONGEST
        self._searched: dict[str, bool] = {}

    def has(self, glob: str) -> bool:
        if not self.too_long:
            return self._words.has(glob)
        return self.holds(glob[:3] if glob[:2] == "--" else "-" if glob[:1] == "-" else _longest_piece(glob))

    def has_program(self, glob: str) -> bool:
        return self.holds(_longest_piece(glob)) if self.too_long else self._programs.has(program(glob))

    def holds(self, text: str) -> bool:
        if text not in self._searched and len(self._searched) < _MOST_SEARCHES:
            self._searched[text] = text.lower().encode("utf-8", "replace") in self._bare
        return self._searched.get(text, True)

    @cached_property
    def paths(self) -> list[str]:
        """The likeliest."""
        words = () if self.too_long else self._words.all
        likely = [word for word in words if "/" in word][:_MOST_PATHS]
        likely += [word for word in words if "." in word][:_MOST_PATHS]
        return list(dict.fromkeys([*likely, *list(words)[:_MOST_PATHS]]))[:_MOST_PATHS]

    @cached_property
    def _bare(self) -> bytes:
        return self._line.encode("utf-8", "replace").lower().translate(None, b"'\"\\\n")

    @cached_property
    def _words(self) -> Words:
        line = self._line.replace("\\\n", "").translate(_BETWEEN_WORDS)
        bare = line.replace('"', "").replace("'", "")
        readings = {
            bare.replace("\\", ""): None,
            bare.replace("\\n", " ").replace("\\t", " ").replace("\\", " "): None,
            line.replace('"', " ").replace("'", " ").replace("\\", " "): None,
        }
        words = dict.fromkeys(" ".join(readings).split())
        values = " ".join([word for word in words if "=" in word or ":-" in word])
        # `-print` is no cluster of flags for another command.
        return Words([*words, *values.replace("=", " ").replace(":-", " ").split()], r"-[A-Za-z0-9]{1,4}")

    @cached_property
    def _programs(self) -> Words:
        names = re.sub(r"(?m)^.*/", "", "\n".join(self._words.all).lower())
        return Words(re.sub(r"(?m)\.(?:exe|cmd|bat)$", "", names).split())


def _longest_piece(glob: str) -> str:
    return max(re.split(r"[*?/]|\[.*\]", glob), key=len)
