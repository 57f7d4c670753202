"""Two texts, or a patch, as lines with the changed words marked."""

import re
from collections.abc import Iterator, Sequence
from difflib import Match, SequenceMatcher
from itertools import groupby
from typing import Literal, NamedTuple

from ..text import visible

Tone = Literal["same", "plus", "minus", "hunk"]

_TOKEN = re.compile(r"\w+|[^\S\n]+|.", re.DOTALL)
_TONES: dict[str, Tone] = {"+": "plus", "-": "minus", " ": "same"}
_LONGEST_MARKED = 20_000


class DiffLine(NamedTuple):
    tone: Tone
    pieces: list[str]
    """Ready to be shown, without the sign. Every second one is marked as changed."""


class Differ:
    """Matching can take cubic time. Once this has spent its steps, what is left counts as changed."""

    def __init__(self, steps: int = 150_000) -> None:
        self.steps = steps

    def between(self, old: str, new: str) -> list[DiffLine]:
        before, after = (text.split("\n") if text else [] for text in (old, new))
        lines: list[DiffLine] = []
        for tag, i, j, k, m in self._opcodes(before, after):
            lines += (
                _plain("same", before[i:j]) if tag == "equal" else self._replaced(before[i:j], after[k:m])
            )
        return lines

    def of_patch(self, patch: str) -> list[DiffLine]:
        lines: list[DiffLine] = []
        whole = patch.removesuffix("\n").split("\n")
        tones: list[Tone] = [_TONES.get(line[:1], "hunk") for line in whole]
        for at in range(len(whole) - 2):
            if [line[:3] for line in whole[at : at + 3]] == ["---", "+++", "@@ "]:
                tones[at : at + 2] = "hunk", "hunk"
        removed: list[str] = []
        for _, run in groupby(range(len(whole)), tones.__getitem__):
            places = list(run)
            tone: Tone = tones[places[0]]
            texts = [whole[at] if tone == "hunk" else whole[at][1:] for at in places]
            if tone == "plus":
                lines += self._replaced(removed, texts)
            elif tone != "minus":
                lines += _plain("minus", removed) + _plain(tone, texts)
            removed = texts if tone == "minus" else []
        return lines + _plain("minus", removed)

    def _replaced(self, removed: list[str], added: list[str]) -> list[DiffLine]:
        texts = "\n".join(removed), "\n".join(added)
        if removed and added and self.steps > 0 and sum(map(len, texts)) <= _LONGEST_MARKED:
            old, new = (_TOKEN.findall(text) for text in texts)
            codes = self._opcodes(old, new)
            kept = sum(
                len(token.strip()) for tag, i, j, _, _ in codes if tag == "equal" for token in old[i:j]
            )
            # Between two texts that have little in common, marks are only noise.
            if 4 * kept >= min(map(len, texts)):
                return [
                    *_marked("minus", [(tag, old[i:j]) for tag, i, j, _, _ in codes]),
                    *_marked("plus", [(tag, new[k:m]) for tag, _, _, k, m in codes]),
                ]
        return _plain("minus", removed) + _plain("plus", added)

    def _opcodes(self, a: list[str], b: list[str]) -> Sequence[tuple[str, int, int, int, int]]:
        self.steps -= len(a) + len(b)
        return _Matcher(self, a, b).get_opcodes()


class _Matcher(SequenceMatcher[str]):
    def __init__(self, differ: Differ, a: list[str], b: list[str]) -> None:
        super().__init__(None, a, b)
        self._differ, self._a = differ, a
        self._places: dict[str, list[int]] = vars(self)["b2j"]

    def find_longest_match(
        self, alo: int = 0, ahi: int | None = None, blo: int = 0, bhi: int | None = None
    ) -> Match:
        if self._differ.steps > 0:
            self._differ.steps -= sum(1 + len(self._places.get(each, ())) for each in self._a[alo:ahi])
        return (
            super().find_longest_match(alo, ahi, blo, bhi) if self._differ.steps > 0 else Match(alo, blo, 0)
        )


def _plain(tone: Tone, texts: list[str]) -> list[DiffLine]:
    return [DiffLine(tone, [visible(text)]) for text in texts]


def _marked(tone: Tone, runs: list[tuple[str, list[str]]]) -> Iterator[DiffLine]:
    pieces = [""]
    for tag, tokens in runs:
        for index, text in enumerate("".join(tokens).split("\n")):
            if index:
                yield DiffLine(tone, pieces)
                pieces = [""]
            if text and (len(pieces) % 2 == 0) != (tag != "equal"):
                pieces.append("")
            pieces[-1] += visible(text)
    yield DiffLine(tone, pieces)
