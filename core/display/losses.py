"""The words for what a gated call would destroy.

The hook uses this module, so it imports no third-party package. Every text that it returns is on one line,
and has its hidden characters spelled out.
"""

import json
import re
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

from ..text import shorten, visible

if TYPE_CHECKING:
    from ..model import LossEntry

LOSSES_TITLE = "What would be lost"

_SHORT_COMMIT = 8
_MOST_NAMED = 2
_LONGEST_NAMED = 40
_UNITS = ("KB", "MB", "GB", "TB")


class LossWords(NamedTuple):
    name: str
    facts: str
    """Such as "14 KB" or "commit 1a2b3c4d by Ann". It may be empty."""
    recovery: str
    """Whether undo could bring it back. It is empty if the gate did not say."""
    is_final: bool


def loss_words(loss: "LossEntry") -> LossWords:
    """Describe one entry in parts, for a surface that lays them out itself."""
    if loss["kind"] == "commit":
        author = f"by {_quoted(name)}" if (name := loss.get("author")) else ""
        facts = " ".join(filter(None, ["commit", loss.get("commit", "")[:_SHORT_COMMIT], author]))
    else:
        kind = "folder" if loss["kind"] == "folder" else "overwritten" if loss.get("patch") else ""
        facts = ", ".join(filter(None, [kind, _amount([loss])]))
    if _is_final(loss):
        recovery = "cannot be brought back" + (f", because {why}" if (why := loss.get("why")) else "")
    else:
        recovery = "undo can bring it back" if loss.get("saved") else ""
    name, facts, recovery = (visible(text, one_line=True) for text in (_name(loss), facts, recovery))
    return LossWords(name, facts, recovery, _is_final(loss))


def loss_lines(losses: Sequence["LossEntry"]) -> list[str]:
    """Return one line for each entry, such as "notes.txt (14 KB): undo can bring it back"."""
    return [
        name + (f" ({facts})" if facts else "") + (f": {recovery}" if recovery else "")
        for name, facts, recovery, _ in map(loss_words, losses)
    ]


def loss_summary(losses: Sequence["LossEntry"]) -> str:
    """Return one short line, such as "2 files (14 KB) and 3 commits; .env cannot be brought back".

    It is empty if there are no entries.
    """
    parts: list[str] = []
    for kind in ("file", "folder", "commit"):
        if entries := [each for each in losses if each["kind"] == kind]:
            amount = _amount(entries)
            parts.append(_count(len(entries), kind) + (f" ({amount})" if amount else ""))
    summary = _listed(parts + _first_names([each for each in losses if each["kind"] == "other"]))
    if final := [each for each in losses if _is_final(each)]:
        if len(final) == len(losses) > _MOST_NAMED:
            summary += "; none of it can be brought back"
        else:
            summary += f"; {_listed(_first_names(final))} cannot be brought back"
    return visible(summary, one_line=True)


def _is_final(loss: "LossEntry") -> bool:
    return not loss.get("saved", not loss.get("why"))


def _name(loss: "LossEntry") -> str:
    return loss["name"] if loss["kind"] == "other" else _quoted(loss["name"], always=loss["kind"] == "commit")


def _quoted(text: str, *, always: bool = False) -> str:
    """Quote a name that could pose as the words around it, such as "a (1 byte): undo can bring it back"."""
    is_plain = re.fullmatch(r"([A-Za-z]:(?=[\\/]))?[\w./\\@+~-]+( [\w./\\@+~-]+)*", text)
    return text if is_plain and not always else json.dumps(text, ensure_ascii=False)


def _first_names(losses: Sequence["LossEntry"]) -> list[str]:
    names = [_short_name(each) for each in losses[:_MOST_NAMED]]
    return names + ([f"{len(losses) - len(names)} more"] if len(losses) > len(names) else [])


def _short_name(loss: "LossEntry") -> str:
    if loss["kind"] == "commit" and (commit := loss.get("commit")):
        return f"commit {commit[:_SHORT_COMMIT]}"
    name = loss["name"]
    if loss["kind"] in ("file", "folder") and len(name) > _LONGEST_NAMED:
        # Long paths differ at their ends.
        return "…" + _quoted(name[1 - _LONGEST_NAMED :])
    return _name({**loss, "name": shorten(name, _LONGEST_NAMED)})


def _amount(losses: Sequence["LossEntry"]) -> str:
    """A total is given only if every entry has its part of it."""
    parts: list[str] = []
    if all("files" in each for each in losses):
        parts.append(_count(sum(each.get("files", 0) for each in losses), "file"))
    if all("bytes" in each for each in losses):
        parts.append(_size(sum(each.get("bytes", 0) for each in losses)))
    return ", ".join(parts)


def _size(size: int) -> str:
    for power, unit in enumerate(_UNITS, 1):
        if size >= 1000 and size * 10 < 9995 * 1000**power:
            amount = size / 1000**power
            return f"{amount:.{int(amount < 10)}f}".removesuffix(".0") + f" {unit}"
    return _count(size, "byte")


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def _listed(parts: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(parts[:-1]), *parts[-1:]]))
