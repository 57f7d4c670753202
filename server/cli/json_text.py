"""Sets one member in a JSON text. Every other character stays, so no number or layout is respelt."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass

_BETWEEN = re.compile(r"[\s,:]*")
_INDENT = re.compile(r'^([ \t]+)"', re.MULTILINE)
_DECODER = json.JSONDecoder()


@dataclass(frozen=True)
class _Member:
    name: str
    start: int
    end: int


def with_member(text: str, path: Sequence[str], value: object) -> str:
    """`text` is a valid JSON object, and so is whatever exists on the way to the end of `path`."""
    opening, depth = text.index("{"), 1
    while True:
        members, closing = _members(text, opening)
        # Of two members with one name, the hosts read the last.
        found = next((each for each in reversed(members) if each.name == path[depth - 1]), None)
        if found is None or depth == len(path):
            break
        opening, depth = found.start, depth + 1
    for name in reversed(path[depth:]):
        value = {name: value}
    indent = match[1] if (match := _INDENT.search(text)) else "  "
    newline = "\r\n" if "\r\n" in text else "\n"
    margin = newline + indent * depth
    written = json.dumps(value, indent=indent).replace("\n", margin)
    if found is not None:
        return text[: found.start] + written + text[found.end :]
    member = f"{margin}{json.dumps(path[depth - 1])}: {written}"
    if members:
        return f"{text[: members[-1].end]},{member}{text[members[-1].end :]}"
    return text[: opening + 1] + member + newline + indent * (depth - 1) + text[closing:]


def _members(text: str, opening: int) -> tuple[list[_Member], int]:
    """Where each value of the object stands, and where the object closes."""
    members: list[_Member] = []
    at = _skip(text, opening + 1)
    while text[at] != "}":
        name, at = _DECODER.raw_decode(text, at)
        start = _skip(text, at)
        members.append(_Member(name, start, _DECODER.raw_decode(text, start)[1]))
        at = _skip(text, members[-1].end)
    return members, at


def _skip(text: str, at: int) -> int:
    return match.end() if (match := _BETWEEN.match(text, at)) else at
