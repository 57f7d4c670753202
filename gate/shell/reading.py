"""Reads a shell line, or an argument list, into its commands."""

import shlex
from collections.abc import Sequence

import tree_sitter_bash
from tree_sitter import Language, Parser

from .line import Command, Line, Word

_BASH = Language(tree_sitter_bash.language())


def read_line(text: str) -> Line:
    root = Parser(_BASH).parse(text.encode("utf-8", "replace")).root_node
    commands: list[Command] = []
    doubts = ["it does not parse"] if root.has_error else []
    ahead = [root]
    while ahead:
        node = ahead.pop()
        ahead += reversed(node.children)
        if node.type == "command":
            parts = [*node.children_by_field_name("name"), *node.children_by_field_name("argument")]
            words = tuple(_word(part.text) for part in parts)
            commands.append(Command(words))
            if words and (not words[0].known or words[0].text in ("eval", "sh", "bash")):
                doubts.append("its program is known only when it runs")
        elif node.type == "file_redirect" and b">" in (node.text or b""):
            target = node.child_by_field_name("destination")
            if target and target.type != "number" and target.text != b"/dev/null":
                commands.append(Command((), (_word(target.text),)))
    return Line(tuple(commands), tuple(doubts))


def read_arguments(argv: Sequence[str]) -> Line:
    return read_line(shlex.join(argv))


def _word(written: bytes | None) -> Word:
    text = (written or b"").decode("utf-8", "replace")
    try:
        return Word(" ".join(shlex.split(text)), "$" not in text and "`" not in text)
    except ValueError:
        return Word(text, known=False)
