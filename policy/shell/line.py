"""A shell line once it has been read: its commands, and their words with how each was quoted."""

import re
from typing import NamedTuple

QUOTED, ONE_VALUE, ANY_VALUES = "\x01", "\x02", "\x03"
"""In a mask: literal text; an expansion that stays one word; one that may become several, or none."""

_UNKNOWN = re.compile(r"[\x02\x03*?]|\[[^\[\]]*+\]|\[\]|\{[^{}]*\.\.|^~[-+\d]")
_ESCAPE = r"(?s)\\(?:([0-7]{1,3})|(x[\da-fA-F]{1,2}|u[\da-fA-F]{1,4}|U[\da-fA-F]{1,8})|c([^\\])|(.))"
_LETTERS = dict(zip("abeEfnrtv\\'\"?", "\a\b\x1b\x1b\f\n\r\t\v\\'\"?", strict=True))

LONGEST = 100_000
"""In characters. A longer line is not read, since the server reads on its event loop."""


class Word(NamedTuple):
    text: str
    """Without its quotes. A variable or a substitution stays as it was written."""
    known: bool = True
    """False if it is known only when the line runs."""


class Command(NamedTuple):
    words: tuple[Word, ...]
    """The program and its arguments, without leading assignments. None at all in `> file`."""
    writes: tuple[Word, ...] = ()
    """The files that it, or a group around it, redirects into. Not descriptors, nor /dev/null."""


class ShellLine(NamedTuple):
    commands: tuple[Command, ...]
    """In the order of the text. A wrapper such as `sudo` is one, and what it starts is another."""
    doubts: tuple[str, ...] = ()
    """Why there may be more, each as a clause for a person, such as "a variable names the program"."""


def program(word: str) -> str:
    """As macOS and Windows find it: in any folder and letter case."""
    name = word.replace("\\", "/").rpartition("/")[2].lower()
    return name[:-4] if name.endswith((".exe", ".cmd", ".bat")) else name


class Token(NamedTuple):
    text: str
    mask: str
    """As long as `text`: its character where that is bare, else one of the three marks."""
    written: str = ""

    @property
    def known(self) -> bool:
        return not _UNKNOWN.search(self.mask)

    @property
    def word(self) -> Word:
        return Word(self.text, self.known)

    def after(self, start: int) -> "Token":
        return Token(self.text[start:], self.mask[start:])


def literal(text: str) -> Token:
    return Token(text, QUOTED * len(text))


def unknown(text: str, mark: str = ANY_VALUES) -> Token:
    return Token(text, mark * len(text))


def alternatives(token: Token) -> list[Token] | None:
    """What the first `{a,b}` in it makes of it, if it has one."""
    text, mask, written = token
    if not (found := "{" in mask and re.search(r"\{[^{},]*+,[^{}]*+\}", mask)):
        return None
    start, end = found.span()
    made: list[Token] = []
    at = start + 1
    for each in found[0][1:-1].split(",", 64):
        to = at + len(each)
        made.append(Token(text[:start] + text[at:to] + text[end:], mask[:start] + each + mask[end:], written))
        at = to + 1
    return [each for each in made if each.text] if len(made) <= 64 else [unknown(text)]


def unescaped(text: str) -> str:
    """The inside of `$'…'`."""

    def character(found: re.Match[str]) -> str:
        octal, hexadecimal, control, other = found.groups()
        if other:
            return _LETTERS.get(other, found[0])
        code = int(octal, 8) & 255 if octal else ord(control) & 31 if control else int(hexadecimal[1:], 16)
        return chr(min(code, 0x10FFFF))

    return re.sub(_ESCAPE, character, text).partition("\0")[0]
