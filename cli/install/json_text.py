"""Edits a JSON text in place. Every other character stays, so no comment, number or layout is respelt."""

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
    """A text with no value in it is an empty object."""
    text = _blanked(_COMMENT, text) if comments else text
    text = _blanked(_TRAILING_COMMA, text) if trailing_commas else text
    return json.loads(text, parse_constant=_refuse_constant) if text.strip() else {}


def edited(text: str, wanted: dict[str, Any]) -> str:
    """`text`, changed only where it differs from `wanted`. What is left with nothing in it is taken out."""
    before = parse(text, comments=True, trailing_commas=True)
    if not _blanked(_COMMENT, text).strip():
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
    """`text` is a valid JSON object, and so is whatever exists on the way to the end of `path`."""
    plain = _plain(text)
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
    # It goes after any comment, which so stays beside what it is about.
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
    # What follows on its line must not move up, where a comment could swallow it.
    if tail.startswith(("\r", "\n")) or head.rstrip(" \t") == head.rstrip():
        head = head.rstrip()
    shorter = head + tail
    closing -= len(text) - len(shorter)
    if shorter[opening + 1 : closing].strip():
        return shorter
    # Taking out the last of two members with one name would bring the first into force.
    if outer and sum(each.key == path[-2] for each in outer[-1][1]) == 1:
        return _without(text, path[:-1])
    return shorter[: opening + 1] + shorter[closing:]


def _walk(text: str, path: Place) -> Iterator[tuple[int, list[_Item], int, _Item | None]]:
    """For each step that exists: where the container opens, its items, where it closes, and the one named."""
    plain, commas = _plain(text), _blanked(_COMMENT, text)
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
        # Of two members with one name, the hosts read the last.
        found = next((each for each in reversed(items) if each.key == key), None)
        yield opening, items, at, found
        if found is None:
            return
        opening = found.value


def _plain(text: str) -> str:
    return _blanked(_TRAILING_COMMA, _blanked(_COMMENT, text))


def _blanked(pattern: re.Pattern[str], text: str) -> str:
    """Spaces stand for the pattern's group, so that everything else keeps its line and column."""
    return pattern.sub(lambda match: re.sub(r"[^\n]", " ", match[0]) if match[1] else match[0], text)


def _newline(text: str) -> str:
    return "\r\n" if "\r\n" in text else "\n"


def _skip(text: str, at: int) -> int:
    return match.end() if (match := _BETWEEN.match(text, at)) else at


def _refuse_constant(name: str) -> NoReturn:
    raise ValueError(name)
