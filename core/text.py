"""Users' text, made safe to put before a person."""

import re
import unicodedata
from collections.abc import Callable, Iterator

# Letters and marks by their category, but drawn as nothing.
_BLANK = frozenset("\u034f\u115f\u1160\u17b4\u17b5\u2800\u3164\uffa0")
_PIECE = 8192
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


def _is_hidden(c: str) -> bool:
    return c in _BLANK or "\U000e0000" <= c <= "\U000e0fff" or unicodedata.category(c) in _HIDDEN_CATEGORIES
