"""The data types of a parsed shell line: its commands, their words, and how each word was quoted."""

import re
from typing import NamedTuple

QUOTED, ONE_VALUE, ANY_VALUES = "\x01", "\x02", "\x03"
"""The marks in a token's mask.

They stand for quoted text, an expansion that stays one word, and an expansion that may become any number of
words.
"""

_UNKNOWN = re.compile(r"[\x02\x03*?]|\[[^\[\]]*+\]|\[\]|\{[^{}]*\.\.|^~[-+\d]")
_ESCAPE = r"(?s)\\(?:([0-7]{1,3})|(x[\da-fA-F]{1,2}|u[\da-fA-F]{1,4}|U[\da-fA-F]{1,8})|c([^\\])|(.))"
_LETTERS = dict(zip("abeEfnrtv\\'\"?", "\a\b\x1b\x1b\f\n\r\t\v\\'\"?", strict=True))

ASSIGNMENT = re.compile(r"(?s)([A-Za-z_]\w*)(\[.*\])?\+?=", re.ASCII)
ITEM = "\ue000"
"""Stands for each name that `find` or `xargs` fills in."""

MAX_LINE_LENGTH = 100_000
"""In characters. A longer line is not parsed, because the server parses on its event loop."""


class Word(NamedTuple):
    text: str
    """The word without its quotes. A variable or a substitution stays as it was written."""
    known: bool = True
    """False if the word's value is known only when the line runs."""


def program_name(word: str) -> str:
    """The name without its folder, letter case or extension, since macOS and Windows find it without them."""
    name = word.replace("\\", "/").rpartition("/")[2].lower()
    return name[:-4] if name.endswith((".exe", ".cmd", ".bat")) else name


class Token(NamedTuple):
    text: str
    mask: str
    """One character for each of `text`: the same one where it is unquoted, and otherwise one of the marks."""
    written: str = ""

    @property
    def known(self) -> bool:
        return not _UNKNOWN.search(self.mask)

    @property
    def word(self) -> Word:
        return Word(self.text.replace(ITEM, "{}"), self.known)

    def after(self, start: int) -> "Token":
        return Token(self.text[start:], self.mask[start:])


Route = tuple[tuple[Token, bool], ...]
"""The targets of the `cd` commands that lead to a directory, and for each whether it worked."""


class Command(NamedTuple):
    words: tuple[Word, ...]
    """The program and its arguments, without leading assignments. Empty for a bare `> file`."""
    writes: tuple[Word, ...] = ()
    """The files that it, or a group around it, redirects into, apart from descriptors and /dev/null."""
    arguments: tuple[Token, ...] = ()
    """Its arguments with the line's own variables filled in. One that a loop sets gives all of its values."""
    overwrites: tuple[Token, ...] = ()
    """Those of `writes` that are not appended to, filled in likewise."""
    possible_words: tuple[str, ...] = ()
    """Words that the line assigns to the variables among its arguments, where their value is not certain."""
    routes: tuple[Route, ...] = ((),)
    """The ways in which the line may have reached the directory that it runs in."""
    input: str = ""
    """Its here-document or here-string."""
    input_files: tuple[Token, ...] = ()
    """The file that is its standard input, filled in like `arguments`."""
    fed_by: "Command | None" = None
    """The command that is piped into it, or the `find` that starts it."""
    is_remote: bool = False
    """Whether it runs on another machine or in a container, as behind `ssh` or `docker exec`."""


class ShellLine(NamedTuple):
    commands: tuple[Command, ...]
    """In the order of the text. A wrapper such as `sudo` is one command, and what it starts is another."""
    doubts: tuple[str, ...] = ()
    """Why the line may run other commands too, as clauses such as "a variable names the program"."""


def literal(text: str) -> Token:
    return Token(text, QUOTED * len(text))


def unknown(text: str, mark: str = ANY_VALUES) -> Token:
    return Token(text, mark * len(text))


def expand_braces(token: Token) -> list[Token] | None:
    """The tokens that the first `{a,b}` in this token expands to. None if it has no such braces."""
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


def decode_ansi_c(text: str) -> str:
    """Decode the backslash escapes in the text between the quotes of `$'…'`."""

    def character(found: re.Match[str]) -> str:
        octal, hexadecimal, control, other = found.groups()
        if other:
            return _LETTERS.get(other, found[0])
        code = int(octal, 8) & 255 if octal else ord(control) & 31 if control else int(hexadecimal[1:], 16)
        return chr(min(code, 0x10FFFF))

    return re.sub(_ESCAPE, character, text).partition("\0")[0]
