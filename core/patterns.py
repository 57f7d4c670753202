"""What a schema's regular expressions cost to match. Only those with a lookaround backtrack."""

import math
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

MAX_BYTES = 2 * 1024 * 1024
_BACKTRACKS = (4, 32, 256, 2048)
"""The allowances that a match is tried with, in turn."""

_PART = re.compile(
    r"\\[pPux]\{\w*\}|\\.|\[(?:\\.|[^\\\[\]])*\]|\{([0-9, ]{1,20})\}|\(\?<?[=!]|.",
    re.DOTALL,
)
_ENDLESS = re.compile(r"[*+]|\{[0-9 ]*, *\}")
_IGNORES_CASE = re.compile(r"\(\?[a-zA-Z]*i")
_WIDE_RANGE = re.compile(r"-(?:[^\x00-\u07ff]|\\[uUx])")
_BACKREFERENCE = re.compile(r"\\[1-9k]")


@dataclass(slots=True)
class PatternCost:
    width: int = 0
    """About how long it is with its counted repeats written out. One pass costs this much per character."""
    tables: int = 0
    """How many Unicode classes it then has. Each takes as long to compile as hundreds of other parts."""
    lookarounds: int = 0
    word_edges: bool = False
    endless: bool = False
    scans: bool = False
    """Whether a lookaround in it can read to the end of the text."""
    rescans: bool = False
    """Whether one pass can read to the end repeatedly, which no limit on backtracking bounds."""

    def add(self, other: "PatternCost") -> None:
        self.width += other.width
        self.tables += other.tables
        self.lookarounds += other.lookarounds
        self.word_edges |= other.word_edges
        self.endless |= other.endless
        self.scans |= other.scans
        self.rescans |= other.rescans


@lru_cache(maxsize=256)
def shape_of(pattern: str) -> PatternCost:
    groups, openings, last = [PatternCost()], list[str](), PatternCost()
    folds = _IGNORES_CASE.search(pattern) is not None
    for part in _PART.finditer(pattern):
        text, group = part[0], groups[-1]
        if text.startswith("("):
            groups.append(PatternCost())
            openings.append(text)
            last = PatternCost()
            continue
        if _ENDLESS.fullmatch(text):
            group.endless = True
            group.rescans |= last.scans
        if part[1]:
            times = max([1, *map(int, part[1].replace(",", " ").split())])
            group.width += last.width * (times - 1)
            last.width *= times
            group.tables += last.tables * (times - 1)
            last.tables *= times
            continue
        if text == ")" and openings:
            last = groups.pop()
            if openings.pop() != "(":
                last.lookarounds += 1
                last.scans |= last.endless
        else:
            refers = _BACKREFERENCE.fullmatch(text) is not None
            last = PatternCost(1, _tables(text, folds), word_edges=text in (r"\b", r"\B"), rescans=refers)
        groups[-1].add(last)
    for unclosed in groups[1:]:
        groups[0].add(unclosed)
    return groups[0]


def _tables(part: str, folds: bool) -> int:
    """To ignore case, the compiler goes through a class one character at a time."""
    named = part.lower().count("\\p")
    return 2 * named + 20 * len(_WIDE_RANGE.findall(part)) if folds else min(named, 1) + named // 4


def tables_to_compile(pattern: str) -> int:
    """The validator matches some without compiling them, such as `^\\p{L}{1,100}$`. A trial shows which."""
    import jsonschema_rs

    tables = shape_of(pattern).tables
    if tables and not _IGNORES_CASE.search(pattern):
        with suppress(ValueError):
            no_room = jsonschema_rs.RegexOptions(size_limit=1024)
            jsonschema_rs.validator_for({"pattern": pattern}, pattern_options=no_room)
            return 0
    return tables


def costs(pattern: str, texts: Iterable[str], *, backtracking: bool) -> Iterator[float]:
    """The steps that matching takes, each given before it is spent, so that the caller can stop in time."""
    shape = shape_of(pattern)
    if not backtracking or not (shape.lookarounds or shape.word_edges):
        yield sum(map(len, texts)) * shape.width // 128
        return
    # To assume the worst would rule out a list of addresses, so the least allowance that will do is found.
    for text in texts:
        for allowance in _BACKTRACKS:
            yield 32 + allowance * (len(text) + 1) * shape.width // 16
            if _is_enough(allowance, pattern, text):
                break
        else:
            yield math.inf


def backtracking_options(allowance: int = _BACKTRACKS[-1]) -> Any:
    import jsonschema_rs

    return jsonschema_rs.FancyRegexOptions(backtrack_limit=allowance, size_limit=MAX_BYTES)


def _is_enough(allowance: int, pattern: str, text: str) -> bool:
    import jsonschema_rs

    errors = _matcher(pattern, allowance).iter_errors(text)
    return all(isinstance(error.kind, jsonschema_rs.ValidationErrorKind.Pattern) for error in errors)


@lru_cache(maxsize=256)
def _matcher(pattern: str, allowance: int) -> Any:
    import jsonschema_rs

    return jsonschema_rs.validator_for({"pattern": pattern}, pattern_options=backtracking_options(allowance))
