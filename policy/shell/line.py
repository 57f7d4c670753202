"""A shell line, once it has been read."""

from typing import NamedTuple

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
