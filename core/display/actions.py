"""Reads an action by the shape of its arguments. Every argument is in one of the parts."""

import json
import re
import shlex
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, Literal, cast

from .. import values
from ..model import Action
from ..text import shorten, visible
from .diffs import Differ, DiffLine

Form = Literal["command", "text", "json", "diff"]

_COMMANDS = ("command", "cmd", "argv")
_MAIN = (*_COMMANDS, "sql", "query", "statement", "paths", "path", "file_path", "url", "to", "subject")
_PATCH = re.compile(r"\s*\*\*\* Begin Patch\n|diff --git |--- .*\n\+\+\+ .*\n@@|@@ -\d")
_MOST_PARTS = 200
_MOST_LINES = 5_000
_SHORT = 120


@dataclass(frozen=True, slots=True)
class ActionPart:
    label: str
    form: Form
    text: str = ""
    """Like the label and the lines, it has its hidden characters spelled out."""
    lines: list[DiffLine] = field(default_factory=list[DiffLine])
    """Of a diff."""
    note: str = ""

    @property
    def is_short(self) -> bool:
        return self.form in ("text", "json") and len(self.text) <= _SHORT and "\n" not in self.text


def parts_of(action: Action) -> list[ActionPart]:
    """A command comes first, and then what is short, so that no flag is buried below a long text."""
    arguments = action["arguments"]
    if len(arguments) > _MOST_PARTS:
        return [_value("arguments", arguments)]
    parts = list(_Reader().parts(arguments, ""))
    return sorted(parts, key=lambda part: (part.form != "command", not part.is_short))


def summary(action: Action) -> str:
    """Its main arguments on one line, to tell it from others in a list."""
    arguments = action["arguments"]
    main = [_command(name, arguments[name]) or _brief(arguments[name]) for name in _MAIN if name in arguments]
    rest = (f"{name[:_SHORT]}: {_brief(value)}" for name, value in list(arguments.items())[:6])
    return visible(shorten(" ".join((" · ".join(main) or ", ".join(rest))[:1000].split()), 200))


def as_json(value: Any) -> str:
    """With hidden characters as escapes: they can be seen, and come back from a text field unchanged."""
    return visible(values.indented(value), spell=lambda c: json.dumps(c)[1:-1])


def has_crlf(text: str) -> bool:
    """Whether every line ends with CRLF, as in a file from Windows."""
    return 0 < text.count("\r\n") == text.count("\n") == text.count("\r")


class _Reader:
    def __init__(self) -> None:
        self._differ, self._lines_left = Differ(), _MOST_LINES

    def parts(self, arguments: dict[str, Any], within: str) -> Iterator[ActionPart]:
        pairs = {old: new for old, new in _pairs(arguments) if self._has_room(arguments[old], arguments[new])}
        for name, value in arguments.items():
            label = within + _label(name)
            if name in pairs:
                texts, note = _as_lines(value, arguments[pairs[name]])
                label += f" → {_label(pairs[name])}"
                yield ActionPart(label, "diff", lines=self._differ.between(*texts), note=note)
            elif name in pairs.values():
                continue
            elif command := _command(name, value):
                yield ActionPart(label, "command", visible(command))
            elif isinstance(value, str) and _PATCH.match(value) and self._has_room(value):
                (patch,), note = _as_lines(value)
                yield ActionPart(label, "diff", lines=self._differ.of_patch(patch), note=note)
            elif not within and _is_edits(value):
                for number, edit in enumerate(cast("list[Any]", value), 1):
                    yield from self.parts(edit, f"{label} {number}: ")
            else:
                yield _value(label, value)

    def _has_room(self, *texts: str) -> bool:
        self._lines_left -= sum(text.count("\n") + 1 for text in texts)
        return self._lines_left >= 0


def _pairs(arguments: dict[str, Any]) -> Iterator[tuple[str, str]]:
    """Find the old and new text of an edit, such as `old_string` with `new_string`."""
    for old, value in arguments.items():
        if old.startswith("old") and isinstance(value, str):
            new = "new" + old.removeprefix("old")
            if isinstance(other := arguments.get(new), str) and (value or other):
                yield old, new


def _is_edits(value: Any) -> bool:
    edits = cast("list[Any]", value) if isinstance(value, list) else []
    return 0 < len(edits) <= _MOST_PARTS and all(
        isinstance(each, dict) and len(edit := cast("dict[str, Any]", each)) <= 8 and any(_pairs(edit))
        for each in edits
    )


def _command(name: str, value: Any) -> str | None:
    if name not in _COMMANDS:
        return None
    if words := _words(value):
        return shlex.join(words)
    return value if isinstance(value, str) and value.strip() else None


def _words(value: Any) -> list[str]:
    items = cast("list[Any]", value) if isinstance(value, list) else []
    return items if len(items) <= 1000 and all(isinstance(each, str) for each in items) else []


def _value(label: str, value: Any) -> ActionPart:
    """Text is shown bare, unless it could then be taken for something else, as "2" for 2."""
    if isinstance(value, str):
        is_bare = value.strip() and ("\n" in value or value == value.strip())
        if is_bare and (len(value) > _SHORT or values.decoded(value) is value):
            (text,), note = _as_lines(value)
            return ActionPart(label, "text", visible(text), note=note)
    compact = values.encode(value)
    if len(compact) > _SHORT:
        return ActionPart(label, "json", as_json(value))
    return ActionPart(label, "json", visible(json.dumps(value, ensure_ascii=False)))


def _as_lines(*texts: str) -> tuple[list[str], str]:
    broken = [text for text in texts if "\n" in text or "\r" in text]
    if broken and all(map(has_crlf, broken)):
        return [text.replace("\r\n", "\n") for text in texts], "Its lines end with CR LF."
    return list(texts), ""


def _label(name: str) -> str:
    return visible(name if re.fullmatch(r"[\w.-]+", name) else json.dumps(name, ensure_ascii=False))


def _brief(value: Any) -> str:
    if words := _words(value):
        return ", ".join(each[:200] for each in words[:20])
    return value[:1000] if isinstance(value, str) else values.encode(value)[:200].decode("utf-8", "ignore")
