"""What a person is told of earlier runs of a call before they approve another."""

from collections.abc import Sequence
from datetime import timedelta

from . import restored
from .arguments import Pause
from .draft import Draft
from .lifecycle import changed_at
from .model import State
from .text import shorten
from .view import Continuation

NOT_RUN = "not_run"
"""The key in a failure's result that says why the work never began."""
UNREPORTED = "unreported"
"""The key in the result of a run that was closed because its host never said how it ended."""

_RESTORED_REMARK = "the store was restored from a backup in which this call was unfinished. It may have run."
_LEAD = "\n\nEarlier: "
REMARK_AFTER_A_RESTORE = _LEAD + _RESTORED_REMARK
_LONGEST = 1000
_DENIAL_MATTERS = timedelta(days=1)
_PLACES = ("directory", "conversation", "environment")


def ended_by_restore(found: State | Continuation) -> bool:
    stage = found.stage if isinstance(found, State) else found.work or found.status
    return restored.has_ended(stage, found.reason)


def may_have_run(state: State) -> bool:
    return bool(state.attempt) or ended_by_restore(state)


def remark(request: Pause, last: State | None, others: Sequence[State]) -> str:
    """The end of a new question's message. `last` is from its own series, and `others` are from any."""
    said = [] if last is None else [_describe(last)]
    newer = [
        each
        for each in others
        if last is None or (each.id != last.id and may_have_run(each) and each.updated_at >= last.created_at)
    ]
    for each in sorted(newer, key=lambda each: each.updated_at, reverse=True):
        if (text := _describe(each)) and not any(text in other for other in said):
            said.append(text + _where(each, request))
    sentences = [text for text in said if text]
    joined = " ".join([*sentences[:1], *(text[0].upper() + text[1:] for text in sentences[1:])])
    return joined and _LEAD + shorten(joined, _LONGEST)


def denial(denied: Sequence[Draft]) -> str:
    """A paragraph on the latest denial under one of the same rules, if that was recent."""
    recent = [each.state for each in denied if each.now - each.state.updated_at < _DENIAL_MATTERS]
    if (state := max(recent, key=lambda each: each.updated_at, default=None)) is None:
        return ""
    at = f"{state.updated_at:%Y-%m-%d %H:%M} UTC"
    return f"\n\nA call under the same rule was denied here at {at}. To see it: pausemesh show {state.id}"


def without_remark(message: str) -> str:
    return message.partition(_LEAD)[0]


def _describe(state: State) -> str:
    """Describe an earlier run. A question that never ran passes on the warning that it carried."""
    before = state.message.partition(_LEAD)[2]
    if ended_by_restore(state):
        return _RESTORED_REMARK
    if not state.attempt:
        return before
    at = f"{changed_at(state):%Y-%m-%d %H:%M} UTC"
    match state.stage, state.result:
        case "done", _:
            return f"this last ran at {at}."
        case "held", _:
            return f"a run was last heard from at {at}. It may have run, or still be running."
        case _, {"not_run": str(why)}:
            return f"the last approval was not used, because {why} {before}".rstrip()
        case _, {"unreported": True}:
            return "the host never said how the last run ended. It may have run, or still be running."
        case "failed", _:
            return f"the last run failed at {at}. It may have run, in whole or in part."
        case "stopped", _:
            return f"the last run was stopped at {at}. It may have run, in whole or in part."
        case _:
            return f"the last run was lost by {at}: its worker stopped reporting. It may have run."


def _where(state: State, request: Pause) -> str:
    """It names no path, since notices carry the message."""
    if state.scope != request.scope:
        return " That was under the same key, without a scope."
    theirs, ours = state.origin or {}, (request.gate or {}).get("origin", {})
    other = next((name for name in _PLACES if name in theirs and theirs[name] != ours.get(name)), None)
    return f" That was in another {other}." if other else ""
