"""Remembered approvals, which let repeats of one held tool call pass for a time.

The approval's own record says what was approved and until when. A note in the store's records only helps to
find it, so a note without such an approval lets nothing pass.
"""

from collections.abc import Mapping, Sequence
from datetime import datetime, timedelta
from typing import Any, Protocol

from . import values
from .draft import Draft
from .errors import Refusal
from .identity import demands
from .model import Action, Demand, LossEntry, State
from .ports import Records
from .times import format_instant

LONGEST = timedelta(days=30)
OFFERED = {"remember": "offered"}
"""In the `origin` of a question whose gate will look for remembered approvals."""

_NOTES = "remembered"
_SAME_ORIGIN = ("gate", "environment")
_UNLISTED = ("other", "folder")
"""Losses whose content is not listed, so that nobody could tell whether a repeat loses something new."""
_NOT_OFFERED = (
    "This approval cannot be remembered. That works only for a call that the hook or the guard holds on this "
    "machine, if no rule says who must approve, and if it destroys nothing unknown and nobody else's commits."
)


class HeldQuestion(Protocol):
    """A state or a view."""

    @property
    def action(self) -> Action | None: ...
    @property
    def origin(self) -> dict[str, str] | None: ...
    @property
    def demands(self) -> list[Demand] | None: ...
    @property
    def approvals(self) -> int | None: ...
    @property
    def losses(self) -> list[LossEntry] | None: ...


def offer(question: HeldQuestion) -> str | None:
    """A sentence on what remembering this approval would let pass. None if it cannot be remembered."""
    action, losses = question.action, question.losses or []
    if action is None or question.approvals or not _may_pass(question.origin, question.demands or (), losses):
        return None
    what = {"shell": "The same command", "edit": "The same edit"}.get(action["name"], "The same call")
    if _is_an_mcp_tool(action):
        what = "This tool, with any arguments that trigger no further rule,"
    limit = ""
    if any(_is_pushed_over(each) for each in losses) or "force-push" in _rules(question.demands or ()):
        limit = ", as long as it would remove nobody else's commits, going by the last fetch"
    elif losses:
        limit = ", as long as it would lose nothing new"
    return f"{what} then passes in this directory, in any conversation{limit}."


def until(draft: Draft, lasts: timedelta, verb: str) -> str:
    """For the event of an answer. Raises if the answer cannot be remembered for that long."""
    still_open = "The question is still open."
    if verb != "approve":
        raise Refusal("INVALID_REQUEST", f"Only an approval without an edit can be remembered. {still_open}")
    if offer(draft.state) is None:
        raise Refusal("NOT_ALLOWED", f"{_NOT_OFFERED} {still_open}")
    if not timedelta(0) < lasts <= LONGEST:
        raise Refusal("INVALID_REQUEST", f"Give `remember` a time of up to 30 days, such as 8h. {still_open}")
    return format_instant(draft.now + lasts)


def forget(draft: Draft, _: object = None) -> None:
    if is_in_force(draft.state, draft.now):
        draft.append("forgotten", draft.caller.actor(draft.caller.via))


def is_in_force(state: State, now: datetime) -> bool:
    return state.remembered_until is not None and now < state.remembered_until


async def note(records: Records, id: str, now: datetime) -> None:
    """Call it before the answer is committed."""
    last = await records.get(_NOTES, id)
    await records.put(_NOTES, id, True, last.revision if last else 0, now + LONGEST + timedelta(days=1))


async def noted(records: Records) -> list[str]:
    return [each.key for each in await records.scan(_NOTES)]


def covers(approval: State, request: Mapping[str, Any]) -> bool:
    """Whether an approval lets a call pass. `request` is the `pause` that the call would otherwise make."""
    action, gate, asked = request["action"], request["gate"], request.get("demands") or ()
    origin, losses = gate["origin"], gate.get("losses", ())
    if approval.action is None or approval.origin is None or not _may_pass(origin, asked, losses):
        return False
    known = {loss_name(each) for each in approval.losses or ()}
    unsaved = {loss_name(each) for each in approval.losses or () if not each.get("saved")}
    return (
        approval.scope == request["scope"]
        and all(approval.origin.get(name) == origin.get(name) for name in _SAME_ORIGIN)
        and _what_runs(approval.action) == _what_runs(action)
        and _rules(asked) <= _rules(approval.demands or ())
        and all(
            each.get("own") or loss_name(each) in (known if each.get("saved") else unsaved) for each in losses
        )
    )


def loss_name(loss: LossEntry) -> str:
    """What identifies a loss: its path or its commit, whatever a file's size or content."""
    return f"{loss['kind']} {loss.get('commit') or loss['name']}"


def _may_pass(
    origin: Mapping[str, str] | None, asked: Sequence[Mapping[str, Any]], losses: Sequence[LossEntry]
) -> bool:
    is_offered = OFFERED.items() <= (origin or {}).items() and not any(map(demands.restricts, asked))
    return is_offered and all(
        each.get("own") or not (each["kind"] in _UNLISTED or _is_pushed_over(each)) for each in losses
    )


def _is_pushed_over(loss: LossEntry) -> bool:
    return "own" in loss


def _what_runs(action: Action) -> str:
    """A model chooses a command's time-out anew each time."""
    name, arguments = action["name"], action["arguments"]
    if name == "shell":
        arguments = {each: value for each, value in arguments.items() if not each.startswith("timeout")}
    return values.digest([name, None if _is_an_mcp_tool(action) else arguments])


def _is_an_mcp_tool(action: Action) -> bool:
    return "/" in action["name"]


def _rules(asked: Sequence[Mapping[str, Any]]) -> set[str]:
    return {each["rule"] for each in asked if "rule" in each}
