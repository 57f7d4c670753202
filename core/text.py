"""Users' text, made safe to put before a person."""

import re
import unicodedata
from collections.abc import Callable, Iterator

# Letters and marks by their category, but drawn as nothing.
_BLANK = frozenset("\u034f\u115f\u1160\u17b4\u17b5\u2800\u3164\uffa0")
_PIECE = 8192
_SHORTEST_PATH = 36
# A path with spaces in it, perhaps after the name of a tool.
_SPACED_PATH = re.compile(r"(\S+ )?([/~]|[A-Za-z]:\\)[^;&|]*[/\\][^;&|/\\]{1,80}")
_HIDDEN_CATEGORIES = frozenset({"Cc", "Cf", "Cs", "Zl", "Zp"})

# A joiner is part of the writing inside an emoji, and inside a word of Arabic or an Indic script.
_JOINS = {
    "\u200c": "\u0620-\u06d5\u06fa-\u06ff\u0900-\u0dff",
    "\u200d": "\u0620-\u06d5\u06fa-\u06ff\u0900-\u0dff\u2190-\u27bf\u2b00-\u2bff\ufe0f\U0001f300-\U0001faff",
}


def _code_point(c: str) -> str:
    return f"<U+{ord(c):04X}>"


def visible(text: str, *, one_line: bool = False, spell: Callable[[str], str] = _code_point) -> str:
    """Spell out, as `<U+202E>`, each character that could hide or reorder text or drive a terminal."""
    if text.isascii() and text.isprintable():
        return text
    found: set[str] = set()
    for piece in _pieces(text):
        found.update(piece)
    hidden = {ord(c): spell(c) for c in found.difference("" if one_line else "\n\t") if _is_hidden(c)}
    for joiner, letters in _JOINS.items():
        if spelled := hidden.pop(ord(joiner), None):
            astray = f"{joiner}(?:(?<![{letters}].)|(?![{letters}]))"
            text = re.sub(astray, spelled.replace("\\", "\\\\"), text)
    return "".join(piece.translate(hidden) for piece in _pieces(text)) if hidden else text


def _pieces(text: str) -> Iterator[str]:
    """Split long text, since one long native call would keep every other thread waiting."""
    return (text[at : at + _PIECE] for at in range(0, len(text), _PIECE))


def shorten(text: str, length: int) -> str:
    return text if len(text) <= length else text[: length - 1] + "…"


def shorten_paths(text: str, length: int) -> str:
    """Like `shorten`, but long paths first lose their middle, because they differ at their ends."""
    if len(text) <= length:
        return text
    words = text.split(" ")
    excess = len(text) - length
    for index, word in sorted(enumerate(words), key=lambda each: -len(each[1])):
        if excess > 0 and len(word) > _SHORTEST_PATH and ("/" in word or "\\" in word):
            kept = max(len(word) - excess, _SHORTEST_PATH) - 1
            words[index] = f"{word[: kept // 3]}…{word[kept // 3 - kept :]}"
            excess -= len(word) - kept - 1
    short = " ".join(words)
    if excess > 0 and _SPACED_PATH.fullmatch(short):
        return f"{text[: length // 3]}…{text[length // 3 - length + 1 :]}"
    return shorten(short, length)


def _is_hidden(c: str) -> bool:
    return c in _BLANK or "\U000e0000" <= c <= "\U000e0fff" or unicodedata.category(c) in _HIDDEN_CATEGORIES
