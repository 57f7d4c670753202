"""The words that the inbox shows for statuses, events and times."""

from collections.abc import Mapping, Sequence
from datetime import datetime, timedelta
from itertools import groupby
from typing import Any, NamedTuple

from ...core.display.actions import ActionPart, edit_parts
from ...core.display.summaries import asked_from as asked_from
from ...core.display.summaries import event_words, status_word
from ...core.display.summaries import short_id as short_id
from ...core.display.tool_calls import how_to_stop
from ...core.identity import demands
from ...core.lifecycle import changed_at as changed_at
from ...core.model import Actor, Event, Stage, State
from ...core.view import Continuation, show

_URGENT = timedelta(hours=4)
_MOST_REPORTS = 200


class StatusText(NamedTuple):
    badge: str
    tone: str
    """The CSS class that colours it."""
    sentence: str


_TONE_AND_SENTENCE: Mapping[Stage, tuple[str, str]] = {
    "pending": ("wait", "It is waiting for an answer."),
    "cancelled": ("", "It was cancelled, and can no longer be answered."),
    "expired": ("bad", "It expired before anyone answered, and can no longer be answered."),
    "denied": ("bad", "The agent may not go ahead."),
    "answered": ("good", "The agent can carry on."),
    "unclaimed": ("busy", "The work has not started yet."),
    "held": ("busy", "The work is running."),
    "lost": ("bad", "Its worker stopped reporting. The work may be done, or may still be running: check."),
    "abandoned": ("", "Its worker stopped reporting, and it was closed. The work may have been done."),
    "done": ("good", "The work is done."),
    "failed": ("bad", "The work failed."),
    "stopped": ("", "The work was stopped."),
}


def describe_status(state: State) -> StatusText:
    """The badge is the word that every surface uses, with a remark where that word alone would mislead."""
    badge = status_word(show(state)).capitalize()
    tone, sentence = _TONE_AND_SENTENCE[state.stage]
    match state.stage, state.result:
        case ("stopped", {"exit_code": 0}) | ("done", _) if state.stop_requested and not how_to_stop(state):
            return StatusText(f"{badge}, ran to its end", "wait", "It was told to stop, and finished.")
        case "done", {"outcome": "unknown"} if state.call:
            return StatusText(f"{badge}, outcome unknown", tone, "It ran. How it went is not known.")
        case "lost", _ if _is_run_command(state):
            sentence = "pausemesh run stopped reporting. Its command may still be running: check."
            return StatusText(badge, tone, sentence)
        case "abandoned", _:
            return StatusText(f"{badge}, closed", tone, sentence)
        case _:
            return StatusText(badge, tone, sentence)


def _is_run_command(state: State) -> bool:
    return state.action is not None and state.action["name"] == "run" and "argv" in state.action["arguments"]


def steer_hint(state: State) -> str:
    if _is_run_command(state):
        return "The command gets nothing: pausemesh run only prints this. To change what it does, stop it."
    if state.call:
        return "The code that runs this call gets nothing: at most, this is printed beside it."
    return "The worker gets this with its next report."


def needs(state: State) -> str:
    return demands.in_words(demands.needs_of(state) or ()) if state.demands else ""


def short_scope(scope: str) -> str:
    """Shorten `scope` from the start, because long paths differ at their ends."""
    return scope if len(scope) <= 40 else f"…{scope[-39:]}"


def time_left(state: State, view: Continuation | None, now: datetime) -> str:
    """For a waiting question. While an agent waits for it, the time that matters is the agent's."""
    if view is not None and view.agent_has_left:
        return "Agent stopped waiting"
    if view is not None and view.agent_waits_until:
        return f"Agent waits {time_between(view.agent_waits_until, now)}"
    return f"{time_between(state.expires_at, now)} left"


def last_heard(state: State, now: datetime) -> str | None:
    heard_at = show(state).heard_at if state.lease_ends_at else None
    return heard_at and f"last heard from {time_between(heard_at, now)} ago"


def deciders(state: State, decisions: Sequence[Event]) -> list[tuple[str, list[Actor], str]]:
    """Who answered it and who called it off, each as a verb, the people, and a remark to follow them."""
    found: list[tuple[str, list[Actor], str]] = []
    if state.answered_by and (state.kind != "approval" or state.stage == "denied"):
        found.append(("Denied" if state.stage == "denied" else "Answered", [state.answered_by], ""))
    elif state.answered_by:
        people = {each["name"].lower(): each for each in state.approved_by or [state.answered_by]}
        found.append(("Approved", [*people.values()], ", with edits" if "arguments" in state.answer else ""))
    # A worker reports `stopped`, but it is the person who told it to that stopped the work.
    by = {event.type: event.by for event in decisions}
    endings = (
        ("abandoned", "Closed"),
        ("stop_requested", "Stopped"),
        ("stopped", "Stopped"),
        ("cancelled", "Cancelled"),
    )
    return found + [(verb, [actor], "") for type, verb in endings if (actor := by.get(type))][:1]


def last_words(state: State) -> str:
    """Why it ended as it did, on one line: the reason, the failure, or the approver's comment."""
    said = state.answer.get("comment") if state.kind == "approval" and state.answer else None
    match state.stage, state.result:
        case "failed", str(error) | {"error": str(error)} | {"message": str(error)}:
            said = error
        case _:
            said = state.reason or said
    return " ".join((said or "")[:1000].split())


def is_urgent(state: State, now: datetime) -> bool:
    return state.stage == "pending" and state.expires_at - now <= _URGENT


class TimelineEntry(NamedTuple):
    event: Event
    title: str
    details: Mapping[str, Any]
    earlier: Sequence[Event] = ()
    """The reports with a result that came before this one."""
    edit: Sequence[ActionPart] = ()


def timeline(events: Sequence[Event]) -> list[TimelineEntry]:
    """The entries of a history.

    Consecutive progress reports become one entry, with the earlier ones folded.
    """
    entries: list[TimelineEntry] = []
    for type, group in groupby(events, lambda event: event.type):
        run = list(group)
        if type == "progressed" and len(run) > 1:
            entries.append(
                _entry(run[-1], events[0])._replace(
                    title=f"Progress reported {len(run):,} times",
                    earlier=[each for each in run[:-1] if "result" in each.data][-_MOST_REPORTS:],
                )
            )
        else:
            entries += [_entry(event, events[0]) for event in run]
    return entries


def _entry(event: Event, asked: Event) -> TimelineEntry:
    data = event.data
    edit: list[ActionPart] = []
    details = {name.title(): data[name] for name in ("attempt", "text", "reason", "result") if name in data}
    if "person" in data or "to" in data:
        details["Who"] = data.get("person") or ", ".join(data["to"])
    if "workspace" in data:
        details["Workspace"] = data["workspace"]
    if data.get("accept_drift"):
        details["Accepted drift"] = "\n".join(data["drift"])
    if "answer" in data and asked.data["kind"] != "approval":
        details["Answer"] = data["answer"]
    elif "answer" in data:
        answer = data["answer"]
        if "comment" in answer:
            details["Comment"] = answer["comment"]
        if "arguments" in answer and answer["approved"]:
            edit = edit_parts(asked.data["action"]["arguments"], answer["arguments"])
    return TimelineEntry(event, event_words(event, asked), details, edit=edit)


def time_between(one: datetime, other: datetime) -> str:
    """The approximate time between two instants, such as "3 hours"."""
    seconds = abs((one - other).total_seconds())
    for unit, size, start in (("days", 86_400, 171_000), ("hours", 3_600, 7_170), ("minutes", 60, 90)):
        if seconds >= start:
            return f"{round(seconds / size)} {unit}"
    return "a minute" if seconds >= 60 else "under a minute"
