"""Edits JSON text in place, so that the comments, numbers and layout of everything else stay as they are."""

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn, cast

_STRING = r'"(?>(?:[^"\\]|\\.)*)"?'
_COMMENT = re.compile(rf"{_STRING}|(//[^\r\n]*|/\*.*?\*/)", re.DOTALL)
_TRAILING_COMMA = re.compile(rf"{_STRING}|[\[{{]\s*,|(,)(?=\s*[\]}}])", re.DOTALL)
_BETWEEN = re.compile(r"[\s,:]*")
_COMMA = re.compile(r"\s*,")
_INDENT = re.compile(r'^([ \t]+)"', re.MULTILINE)
_DECODER = json.JSONDecoder()

Place = Sequence[str | int]


@dataclass(frozen=True)
class _Item:
    """A member of an object, or an element of an array."""

    key: str | int
    start: int
    value: int
    end: int
    after_comma: int | None


def parse(text: str, *, comments: bool = False, trailing_commas: bool = False) -> Any:
    """Parse JSON. A text with no value in it counts as an empty object."""
    text = _blank_out(_COMMENT, text) if comments else text
    text = _blank_out(_TRAILING_COMMA, text) if trailing_commas else text
    return json.loads(text, parse_constant=_refuse_constant) if text.strip() else {}


def edited(text: str, wanted: dict[str, Any]) -> str:
    """Change `text` only where it differs from `wanted`. A container that this empties is removed."""
    before = parse(text, comments=True, trailing_commas=True)
    if not _blank_out(_COMMENT, text).strip():
        text = f"{text.rstrip()}{_newline(text)}{{}}{_newline(text)}".lstrip()
    return _edited(text, (), before, wanted)


def _edited(text: str, place: Place, before: Any, wanted: Any) -> str:
    if before == wanted:
        return text
    if isinstance(before, dict) and isinstance(wanted, dict):
        old, new = cast("dict[str, Any]", before), cast("dict[str, Any]", wanted)
        for name, value in new.items():
            inner = (*place, name)
            text = _edited(text, inner, old[name], value) if name in old else with_member(text, inner, value)
        for name in old.keys() - new.keys():
            text = _without(text, (*place, name))
        return text
    if isinstance(before, list) and isinstance(wanted, list):
        had, has = cast("list[Any]", before), cast("list[Any]", wanted)
        kept = [each for each in had if each in has]
        if has[: len(kept)] == kept:
            for index, value in enumerate(has[len(kept) :], len(had)):
                text = with_member(text, (*place, index), value)
            for index in reversed([index for index, each in enumerate(had) if each not in has]):
                text = _without(text, (*place, index))
            return text
    return with_member(text, place, cast("object", wanted))


def with_member(text: str, path: Place, value: object) -> str:
    """Set the value at `path`. `text`, and whatever already exists along `path`, must be a JSON container."""
    plain = _as_plain_json(text)
    depth, (opening, items, closing, found) = list(enumerate(_walk(text, path), 1))[-1]
    for name in reversed(path[depth:]):
        value = {name: value}
    indent, newline = match[1] if (match := _INDENT.search(plain)) else "  ", _newline(text)
    on_one_line = (
        bool(items) and "\n" not in text[opening:closing] and "//" not in text[items[-1].end : closing]
    )
    margin = " " if on_one_line else newline + indent * depth
    written = json.dumps(value, indent=None if on_one_line else indent).replace("\n", margin)
    if found is not None:
        return text[: found.value] + written + text[found.end :]
    key = path[depth - 1]
    item = margin + (f"{json.dumps(key)}: " if isinstance(key, str) else "") + written
    # The new item goes after any comment, so that the comment stays beside what it describes.
    at = len(text[:closing].rstrip())
    if not items:
        return text[:at] + item + newline + indent * (depth - 1) + text[closing:]
    if items[-1].after_comma:
        return f"{text[:at]}{item},{text[at:]}"
    return f"{text[: items[-1].end]},{text[items[-1].end : at]}{item}{text[at:]}"


def _without(text: str, path: Place) -> str:
    *outer, (opening, items, closing, found) = _walk(text, path)
    assert found is not None
    head, tail = text[: found.start], text[found.end :]
    if found.after_comma:
        tail = text[found.end : found.after_comma - 1].rstrip(" \t") + text[found.after_comma :]
    elif len(items) > 1 and (after := items[-2].after_comma):
        head = text[: after - 1] + text[after : found.start]
    # Text later on the line must not move up a line, where it could become part of a comment.
    if tail.startswith(("\r", "\n")) or head.rstrip(" \t") == head.rstrip():
        head = head.rstrip()
    shorter = head + tail
    closing -= len(text) - len(shorter)
    if shorter[opening + 1 : closing].strip():
        return shorter
    # If two members have the same name, removing the last would make the first take effect.
    if outer and sum(each.key == path[-2] for each in outer[-1][1]) == 1:
        return _without(text, path[:-1])
    return shorter[: opening + 1] + shorter[closing:]


def _walk(text: str, path: Place) -> Iterator[tuple[int, list[_Item], int, _Item | None]]:
    """Follow `path` as far as it exists. Yields each container's start, items, end, and the item named."""
    plain, commas = _as_plain_json(text), _blank_out(_COMMENT, text)
    opening = plain.index("{")
    for key in path:
        items: list[_Item] = []
        at = _skip(plain, opening + 1)
        while plain[at] not in "]}":
            name, after = _DECODER.raw_decode(plain, at) if plain[opening] == "{" else (len(items), at)
            value = _skip(plain, after)
            end = _DECODER.raw_decode(plain, value)[1]
            items.append(_Item(name, at, value, end, (comma := _COMMA.match(commas, end)) and comma.end()))
            at = _skip(plain, end)
        # If two members have the same name, the hosts use the last.
        found = next((each for each in reversed(items) if each.key == key), None)
        yield opening, items, at, found
        if found is None:
            return
        opening = found.value


def _as_plain_json(text: str) -> str:
    return _blank_out(_TRAILING_COMMA, _blank_out(_COMMENT, text))


def _blank_out(pattern: re.Pattern[str], text: str) -> str:
    """Replace the pattern's group with spaces, so that everything else keeps its line and column."""
    return pattern.sub(lambda match: re.sub(r"[^\n]", " ", match[0]) if match[1] else match[0], text)


def _newline(text: str) -> str:
    return "\r\n" if "\r\n" in text else "\n"


def _skip(text: str, at: int) -> int:
    return match.end() if (match := _BETWEEN.match(text, at)) else at


def _refuse_constant(name: str) -> NoReturn:
    raise ValueError(name)
