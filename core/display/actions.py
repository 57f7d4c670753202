"""Reads an action by the shape of its arguments. Every argument is in one of the parts."""

import json
import re
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, cast

from .. import values
from ..model import Action, LossEntry
from ..text import shorten_paths, visible
from .diffs import Differ, DiffLine
from .losses import loss_lines

Form = Literal["command", "text", "json", "diff"]

_COMMANDS = ("command", "cmd", "argv")
_MAIN = (*_COMMANDS, "sql", "query", "statement", "paths", "path", "file_path", "url", "to", "subject")
_PATCH = re.compile(r"\s*\*\*\* Begin Patch\n|diff --git |--- .*\n\+\+\+ .*\n@@|@@ -\d")
_NAMES_A_PATCH = re.compile(r"(?<![a-z])(?:patch|diff)|Patch|Diff|PATCH|DIFF")
_CONTENTS = ("content", "contents", "file_text", "text", "body")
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
    is_secondary: bool = False
    """Whether it is a file's new content, which a diff among the losses shows better."""

    @property
    def is_short(self) -> bool:
        return self.form in ("text", "json") and len(self.text) <= _SHORT and "\n" not in self.text


def parts_of(action: Action, losses: Sequence[LossEntry] | None = None) -> list[ActionPart]:
    """A command comes first, and then what is short, so that no flag is buried below a long text."""
    arguments = action["arguments"]
    if len(arguments) > _MOST_PARTS:
        return [_value("arguments", arguments)]
    parts = list(_Reader(_patch_arguments(action)).parts(arguments, ""))
    if _has_patch(arguments, losses or ()):
        parts = [replace(part, is_secondary=part.label == "content" and not part.is_short) for part in parts]
    return sorted(parts, key=lambda part: (part.form != "command", not part.is_short))


def edit_parts(asked: dict[str, Any], approved: dict[str, Any]) -> list[ActionPart]:
    """A diff for each argument that an approver changed, added or removed."""
    names = list(asked | approved)
    if len(names) > _MOST_PARTS:
        return edit_parts({"arguments": asked}, {"arguments": approved})
    reader = _Reader()
    return [part for name in names for part in reader.edit(name, asked, approved)]


def with_diffs(losses: Sequence[LossEntry]) -> Iterator[tuple[LossEntry, list[DiffLine]]]:
    """Yield each loss with the lines of its patch, if it has one."""
    differ, lines_left = Differ(), _MOST_LINES
    for loss in losses:
        if not (patch := loss.get("patch")):
            yield loss, []
        elif (lines_left := lines_left - patch.count("\n")) >= 0:
            yield loss, differ.of_patch(_without_crlf(patch))
        else:
            # Drawing each line on its own would take too long, so the rest is one piece of text.
            yield loss, [DiffLine("hunk", [visible(patch.removesuffix("\n"))])]


def losses_as_text(losses: Sequence[LossEntry]) -> list[str]:
    """Return a line for each loss, and then its patch, behind bars so that it cannot pose as a loss."""
    return [
        text
        for line, loss in zip(loss_lines(losses), losses, strict=True)
        for text in [line, *(f"| {each}" for each in _patch_lines(loss.get("patch", "")))]
    ]


def summary(action: Action) -> str:
    """Its main arguments on one line, to tell it from others in a list."""
    arguments = action["arguments"]
    main = [_command(name, arguments[name]) or _brief(arguments[name]) for name in _MAIN if name in arguments]
    rest = (f"{name[:_SHORT]}: {_brief(value)}" for name, value in list(arguments.items())[:6])
    return visible(shorten_paths(" ".join((" · ".join(main) or ", ".join(rest))[:1000].split()), 200))


def as_json(value: Any) -> str:
    """With hidden characters as escapes: they can be seen, and come back from a text field unchanged."""
    return visible(values.indented(value), spell=lambda c: json.dumps(c)[1:-1])


def has_crlf(text: str) -> bool:
    """Whether every line ends with CRLF, as in a file from Windows."""
    return 0 < text.count("\r\n") == text.count("\n") == text.count("\r")


def _patch_arguments(action: Action) -> list[str]:
    """The arguments that may be a patch to apply. Any other text is only content, however it looks."""
    names = list(action["arguments"])
    applies_one = _NAMES_A_PATCH.search(action["name"])
    has_a_file = "path" in names or "file_path" in names
    return [
        name
        for name in names
        if _NAMES_A_PATCH.search(name) or (applies_one and not (has_a_file and name in _CONTENTS))
    ]


def _has_patch(arguments: dict[str, Any], losses: Sequence[LossEntry]) -> bool:
    """Whether a loss has a patch of the file that the arguments name. Either path may be relative."""
    path = arguments.get("file_path", arguments.get("path"))
    if not isinstance(path, str):
        return False
    ours, *patched = (
        "/" + each.replace("\\", "/").removeprefix("./").lstrip("/")
        for each in [path, *(loss["name"] for loss in losses if loss.get("patch"))]
    )
    return any(ours.endswith(each) or each.endswith(ours) for each in patched)


def _without_crlf(patch: str) -> str:
    """Keep the CRs unless every line of the file has one, since they may be what the patch changes."""
    body = re.sub(r"(?m)^(?:--- |\+\+\+ |@@ |\\ ).*\n", "", patch)
    return patch.replace("\r\n", "\n") if has_crlf(body) else patch


def _patch_lines(patch: str) -> list[str]:
    return visible(_without_crlf(patch).removesuffix("\n")).split("\n") if patch else []


class _Reader:
    def __init__(self, patches: Sequence[str] = ()) -> None:
        self._differ, self._lines_left, self._patches = Differ(), _MOST_LINES, patches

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
            elif (
                name in self._patches
                and isinstance(value, str)
                and _PATCH.match(value)
                and self._has_room(value)
            ):
                (patch,), note = _as_lines(value)
                yield ActionPart(label, "diff", lines=self._differ.of_patch(patch), note=note)
            elif not within and _is_edits(value):
                for number, edit in enumerate(cast("list[Any]", value), 1):
                    yield from self.parts(edit, f"{label} {number}: ")
            else:
                yield _value(label, value)

    def edit(self, name: str, asked: dict[str, Any], approved: dict[str, Any]) -> Iterator[ActionPart]:
        sides = {"as asked": asked, "as approved": approved}
        given = [each[name] for each in sides.values() if name in each]
        if len(given) == 2 and values.digest(given[0]) == values.digest(given[1]):
            return
        # Texts are compared bare only with each other, so that "2" and 2 still differ.
        are_texts = len(given) == 2 and all(isinstance(each, str) and each.strip() for each in given)
        texts, note = _as_lines(*(given if are_texts else map(as_json, given)))
        if name not in asked:
            texts, note = ["", *texts], "added"
        elif name not in approved:
            texts, note = [*texts, ""], "removed"
        if self._has_room(*texts):
            yield ActionPart(_label(name), "diff", lines=self._differ.between(*texts), note=note)
        else:
            yield from (
                _value(f"{_label(name)}, {side}", its[name]) for side, its in sides.items() if name in its
            )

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
