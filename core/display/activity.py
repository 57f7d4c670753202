"""The words for a call in the activity log, which `pausemesh log` and the inbox share.

A call is a `LoggedCall` of `server/activity.py`. Pass each text through `visible` before showing it.
"""

import shlex
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

from ..errors import Refusal
from ..operations import Operations
from .summaries import status_word

_DECISION_WORDS = {"allow": "allowed", "ask": "asked", "deny": "denied"}


class PathChange(NamedTuple):
    change: str
    path: str
    is_saved: bool


def decision_word(call: Mapping[str, Any]) -> str:
    decision: str = call["decision"]
    return _DECISION_WORDS.get(decision, decision)


def question_words(call: Mapping[str, Any], statuses: Mapping[str, str]) -> tuple[str, str | None]:
    """Return what the call's `pause` is to it, and that question's status if it is about this call."""
    if call.get("remembered"):
        return "Passed by the remembered approval", None
    return "Question", statuses.get(call["pause"])


def changed_something(call: Mapping[str, Any]) -> bool:
    """An uncertain call counts, because it may have."""
    return any(call.get(name) for name in ("changed", "more_changed", "git", "uncertain"))


def path_changes(call: Mapping[str, Any], most: int) -> tuple[list[PathChange], int]:
    """Return up to `most` of the call's changes, and how many more it made.

    What was not saved comes first, and then what was deleted, so that a long list cannot hide a loss.
    """
    not_saved = set(call.get("not_saved", ()))
    changes = [
        PathChange(each["change"], each["path"], each["path"] not in not_saved) for each in call["changed"]
    ]
    changes.sort(key=lambda each: (each.is_saved, each.change != "deleted", each.change == "added"))
    return changes[:most], len(changes[most:]) + call.get("more_changed", 0)


def remarks(call: Mapping[str, Any]) -> Iterator[str]:
    """Yield a sentence for everything else that is known about the call's effects."""
    yield from (f"In git, it {phrase}." for phrase in call.get("git", ()))
    if call.get("uncertain"):
        yield "What it changed is uncertain, because the host has not said that it ended."
    if gap := call.get("gap"):
        yield gap
    if undone := call.get("undoes"):
        yield f"It undid the call {undone}."
    if undo := call.get("undone_by"):
        yield f"It was undone by the call {undo}."


def undo_command(call: Mapping[str, Any]) -> str | None:
    into = " --into FOLDER" if call.get("only_into") else ""
    return f"pausemesh undo {shlex.quote(call['id'])}{into}" if call.get("can_undo") else None


async def question_statuses(operations: Operations, calls: Iterable[Mapping[str, Any]]) -> dict[str, str]:
    """Return the status of each call's question, by its id. One that the store lacks is left out."""
    statuses: dict[str, str] = {}
    for id in {call["pause"] for call in calls if call["pause"]}:
        with suppress(Refusal):
            statuses[id] = status_word(await operations.get(id))
    return statuses
