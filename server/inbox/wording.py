"""Stages, events and times in words for a person."""

from collections.abc import Mapping, Sequence
from datetime import datetime, timedelta
from itertools import groupby
from typing import Any, NamedTuple

from ...core.display.summaries import asked_from as asked_from
from ...core.identity import demands
from ...core.model import Event, EventType, Stage, State

_URGENT = timedelta(hours=4)
_MOST_REPORTS = 200


class Standing(NamedTuple):
    badge: str
    tone: str
    sentence: str


STANDINGS: Mapping[Stage, Standing] = {
    "pending": Standing("Pending", "wait", "It is waiting for an answer."),
    "cancelled": Standing("Cancelled", "", "It was cancelled, and takes no answer."),
    "expired": Standing("Missed", "bad", "It expired before anyone settled it, and takes no answer."),
    "denied": Standing("Denied", "bad", "The agent may not go ahead."),
    "answered": Standing("Answered", "good", "The agent can carry on."),
    "unclaimed": Standing("Owed", "busy", "No worker has claimed the work yet."),
    "held": Standing("At work", "busy", "A worker holds the work."),
    "lost": Standing(
        "Lost", "bad", "Its worker went silent. The work may have happened, or may still be running: check."
    ),
    "abandoned": Standing(
        "Lost, closed", "", "Its worker went silent, and it was closed. It may have happened."
    ),
    "done": Standing("Done", "good", "The work is done."),
    "failed": Standing("Failed", "bad", "The work failed."),
    "stopped": Standing("Stopped", "", "The work was stopped."),
}

_HAPPENED: Mapping[EventType, str] = {
    "paused": "Asked",
    "approved": "Approved",
    "revoked": "An approval no longer counts: its approver was revoked",
    "escalated": "Escalated",
    "resumed": "Answered",
    "cancelled": "Cancelled",
    "expired": "Expired",
    "claimed": "Claimed",
    "progressed": "Progress reported",
    "steered": "Steered",
    "stop_requested": "Told to stop",
    "lost": "Lost: the lease ended",
    "abandoned": "Closed with its outcome unknown",
    "done": "Reported done",
    "failed": "Reported failed",
    "stopped": "Stopped",
    "pinned": "Pinned",
    "unpinned": "Unpinned",
    "evicted": "Its snapshots were evicted",
}


def standing(state: State) -> Standing:
    known = STANDINGS[state.stage]
    match state.stage, state.result:
        case ("stopped", {"exit_code": 0}) | ("done", _) if state.stop_requested:
            return Standing("Finished", "wait", "It was told to stop, and finished.")
        case "done", {"outcome": "unknown"} if state.call:
            return Standing("Ran", "good", "It ran. How it went is not known.")
        case "lost", _ if is_a_run(state):
            return known._replace(
                sentence="pausemesh run went silent. Its command may still be running: check."
            )
        case "answered", _ if state.kind == "approval":
            return known._replace(badge="Approved")
        case _:
            return known


def is_a_run(state: State) -> bool:
    return state.action is not None and state.action["name"] == "run" and "argv" in state.action["arguments"]


def steer_hint(state: State) -> str:
    if is_a_run(state):
        return "The command gets nothing: pausemesh run only prints this. To change what it does, stop it."
    if state.call:
        return "The code that runs this call gets nothing: at most, this is printed beside it."
    return "The worker gets this with its next report."


def needs(state: State) -> str:
    return demands.in_words(demands.needs_of(state) or ()) if state.demands else ""


def place(scope: str) -> str:
    """A long path is told from others by its end."""
    return scope if len(scope) <= 40 else f"…{scope[-39:]}"


def is_urgent(state: State, now: datetime) -> bool:
    return state.stage == "pending" and state.expires_at - now <= _URGENT


class Moment(NamedTuple):
    event: Event
    title: str
    details: Mapping[str, Any]
    earlier: Sequence[Event] = ()
    """The reports with a result that came before this one."""


def timeline(events: Sequence[Event]) -> list[Moment]:
    """A run of progress reports is shown as its last one, with the others folded away."""
    moments: list[Moment] = []
    for type, group in groupby(events, lambda event: event.type):
        run = list(group)
        if type == "progressed" and len(run) > 1:
            moments.append(
                _moment(run[-1], events[0])._replace(
                    title=f"Progress reported {len(run):,} times",
                    earlier=[each for each in run[:-1] if "result" in each.data][-_MOST_REPORTS:],
                )
            )
        else:
            moments += [_moment(event, events[0]) for event in run]
    return moments


def _moment(event: Event, asked: Event) -> Moment:
    data, title = event.data, _HAPPENED.get(event.type, event.type)
    details = {name.title(): data[name] for name in ("attempt", "text", "reason", "result") if name in data}
    if "person" in data or "to" in data:
        details["Who"] = data.get("person") or ", ".join(data["to"])
    if "vouched_by" in data:
        details["Vouched for by"] = data["vouched_by"]
    if data.get("takeover"):
        title = "Taken over"
    if "workspace" in data:
        details["Workspace"] = data["workspace"]
    if data.get("accept_drift"):
        details["Accepted drift"] = "\n".join(data["drift"])
    if "answer" in data and asked.data["kind"] != "approval":
        details["Answer"] = data["answer"]
    elif "answer" in data:
        answer = data["answer"]
        title = "Approved" if answer["approved"] else "Denied"
        if "comment" in answer:
            details["Comment"] = answer["comment"]
        if "arguments" in answer and answer["approved"]:
            title = "Approved with edited arguments"
            details |= {"As asked": asked.data["action"]["arguments"], "As approved": answer["arguments"]}
    return Moment(event, title, details)


def span(one: datetime, other: datetime) -> str:
    """How far apart they are, roughly."""
    seconds = abs((one - other).total_seconds())
    for unit, size, start in (("days", 86_400, 171_000), ("hours", 3_600, 7_170), ("minutes", 60, 90)):
        if seconds >= start:
            return f"{round(seconds / size)} {unit}"
    return "a minute" if seconds >= 60 else "under a minute"
