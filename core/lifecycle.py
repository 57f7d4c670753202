"""The life of a continuation: one table of moves, the fold of a log, and the next deadline.

A continuation is a log of events. Its state is what `fold` makes of that log, and depends on nothing else.
`MOVES` says which event may follow at each stage, and where it leads. Up to the answer there is one way
forward. After it, approved work is claimed, and its worker reports how it ended. If the worker stops
reporting, the work is lost: nobody knows whether it took effect, so it is never handed out again unasked.
"""

from collections.abc import Iterable
from dataclasses import replace
from datetime import datetime, timedelta
from typing import Any

from .model import Event, EventType, Stage, State, Status, Until, Work
from .values import assemble

# fmt: off
MOVES: dict[tuple[Stage, EventType], Stage] = {
    ("pending",   "approved"):       "pending",   # by one of several people
    ("pending",   "revoked"):        "pending",   # one of those who had approved
    ("pending",   "escalated"):      "pending",
    ("pending",   "resumed"):        "answered",  # or "denied" or "unclaimed": see _resumed
    ("pending",   "cancelled"):      "cancelled",
    ("pending",   "expired"):        "expired",

    ("answered",  "claimed"):        "held",
    ("answered",  "stopped"):        "stopped",
    ("unclaimed", "claimed"):        "held",
    ("unclaimed", "stopped"):        "stopped",

    ("held",      "steered"):        "held",
    ("held",      "stop_requested"): "held",
    ("held",      "lost"):           "lost",
    ("lost",      "claimed"):        "held",      # a takeover
    ("lost",      "abandoned"):      "abandoned",

    # The holder's reports count however late they come.
    ("held",      "progressed"):     "held",
    ("held",      "done"):           "done",
    ("held",      "failed"):         "failed",
    ("held",      "stopped"):        "stopped",
    ("lost",      "progressed"):     "held",
    ("lost",      "done"):           "done",
    ("lost",      "failed"):         "failed",
    ("lost",      "stopped"):        "stopped",
    ("abandoned", "progressed"):     "held",
    ("abandoned", "done"):           "done",
    ("abandoned", "failed"):         "failed",
    ("abandoned", "stopped"):        "stopped",
}

SHOWN_AS: dict[Stage, tuple[Status, Work | None]] = {
    "pending":   ("pending",   None),
    "cancelled": ("cancelled", None),
    "expired":   ("expired",   None),
    "denied":    ("resumed",   None),
    "answered":  ("resumed",   None),
    "unclaimed": ("resumed",   "unclaimed"),
    "held":      ("resumed",   "held"),
    "lost":      ("resumed",   "lost"),
    "abandoned": ("resumed",   "lost"),
    "done":      ("resumed",   "done"),
    "failed":    ("resumed",   "failed"),
    "stopped":   ("resumed",   "stopped"),
}
# fmt: on

HOUSEKEEPING: frozenset[EventType] = frozenset({"pinned", "unpinned", "evicted", "forgotten"})
"""These may come at any stage, and move nothing."""
ON_DEADLINE: dict[Stage, EventType] = {"pending": "expired", "unclaimed": "stopped", "held": "lost"}
UNFINISHED: frozenset[Stage] = frozenset({"pending", "unclaimed", "held", "lost"})
UNSPENT: frozenset[Stage] = frozenset({"pending", "answered", "unclaimed"})
"""The question is open, or nobody has acted on its answer yet."""
WAITS_THROUGH: dict[Until, frozenset[Stage]] = {
    "settled": frozenset({"pending"}),
    "ended": frozenset({"pending", "unclaimed", "held"}),
}
RECENT = timedelta(days=7)
UNLISTED = timedelta(days=365_000)
"""Closed work leaves the default list this much earlier, so that no clock stepping back can return it."""


class IllegalMove(ValueError):
    """A log holds an event that the table does not allow. No decision in `core` makes one."""


def deadline(state: State) -> datetime | None:
    """When the continuation moves by itself, if nobody moves it first."""
    match state.stage:
        case "pending":
            return state.expires_at
        case "unclaimed":
            return state.claim_by
        case "held":
            return state.lease_ends_at
        case _:
            return None


def changed_at(state: State) -> datetime:
    """When it last moved. Earlier releases stored a passed deadline under the time when they noticed it."""
    match state.stage:
        case "expired":
            return state.expires_at
        case "lost" if state.lease_ends_at:
            return min(state.updated_at, state.lease_ends_at)
        case "stopped" if state.claim_by and not state.attempt:
            return min(state.updated_at, state.claim_by)
        case _:
            return state.updated_at


def finished_at(state: State) -> datetime | None:
    return None if state.stage in UNFINISHED else changed_at(state)


def listed_until(state: State) -> datetime | None:
    """How long the default list shows it if nothing but time happens to it. None is for ever.

    The stores also sort by this to find what ended last, so it is always a fixed time after the ending.
    """
    if state.stage in ("held", "lost"):
        return None
    until = (deadline(state) or changed_at(state)) + RECENT
    return until - UNLISTED if state.stage == "abandoned" else until


class DeadlineDates:
    """Dates each event that a deadline caused at that deadline, whenever it was stored.

    Give it the events of one log in order. `state` is the state at the end of that log.
    """

    def __init__(self, state: State) -> None:
        self._deadlines: dict[EventType, datetime | None] = {
            "expired": state.expires_at,
            "stopped": None if state.attempt else state.claim_by,
        }

    def lacks_lease(self, events: Iterable[Event]) -> bool:
        """Whether one of these ends a lease that may have been given before the events seen so far."""
        return "lost" not in self._deadlines and any(event.type == "lost" for event in events)

    def correct(self, events: Iterable[Event]) -> list[Event]:
        corrected: list[Event] = []
        for event in events:
            if "lease_ends_at" in event.data:
                self._deadlines["lost"] = datetime.fromisoformat(event.data["lease_ends_at"])
            due = self._deadlines.get(event.type)
            corrected.append(replace(event, at=due) if due and due < event.at else event)
        return corrected


def fold(events: Iterable[Event]) -> State:
    state = None
    for event in events:
        state = apply(state, event)
    if state is None:
        raise IllegalMove("the log is empty")
    return state


def apply(state: State | None, event: Event) -> State:
    """The state after one more event. It depends on no clock and no setting: events carry their deadlines."""
    if state is None:
        if event.type != "paused" or event.version != 1 or event.by is None:
            raise IllegalMove("a log begins with `paused`, at version 1")
        begun = {
            "id": event.id,
            "schema_version": event.schema_version,
            "version": 1,
            "stage": "pending",
            "kind": event.data["kind"],
            "message": event.data["message"],
            "requested_by": event.by,
            "created_at": event.at,
            "updated_at": event.at,
        }
        return assemble(State, _with_times(event.data) | begun)
    moves = event.type not in HOUSEKEEPING
    stage = MOVES.get((state.stage, event.type)) if moves else state.stage
    if stage is None or event.version != state.version + 1 or event.id != state.id:
        raise IllegalMove(f"`{event.type}` cannot follow version {state.version}, which is {state.stage}")
    changes = {
        "schema_version": max(state.schema_version, event.schema_version),
        "stage": stage,
        "version": event.version,
        "updated_at": event.at if moves else state.updated_at,
    }
    return assemble(State, {**vars(state), **changes, **_changes(state, event)})


def _changes(state: State, event: Event) -> dict[str, Any]:
    data = event.data
    match event.type:
        case "approved":
            return _vote(state, event)
        case "revoked":
            kept = [i for i, by in enumerate(state.approved_by or ()) if by["name"] != data["person"]]
            votes = {"approved_by": state.approved_by, "serves": state.serves}
            return {name: [each[i] for i in kept] or None for name, each in votes.items() if each}
        case "escalated":
            return {"escalated": [*(state.escalated or ()), data["demand"]]}
        case "resumed":
            return _resumed(state, event)
        case "cancelled":
            return {"settled_at": event.at, "reason": data.get("reason")}
        case "expired":
            return {"settled_at": state.expires_at}
        case "claimed":
            return {
                "attempt": state.attempt + 1,
                "lease_seconds": data["lease_seconds"],
                "lease_ends_at": datetime.fromisoformat(data["lease_ends_at"]),
                "hold_ends_at": datetime.fromisoformat(data["hold_ends_at"]),
                "working_in": data.get("workspace"),
                "steers": None,
                "result": None,
            }
        case "progressed":
            return {
                "lease_ends_at": datetime.fromisoformat(data["lease_ends_at"]),
                "result": data.get("result", state.result),
            }
        case "steered":
            steers = state.steers or []
            at = event.to_json()["at"]
            steer = {"number": len(steers) + 1, "text": data["text"], "by": event.by, "at": at}
            return {"steers": [*steers, steer]}
        case "stop_requested" | "abandoned":
            return {"stop_requested": True, "reason": data.get("reason", state.reason)}
        case "done" | "failed" | "stopped":
            return {
                "result": data.get("result"),
                "reason": data.get("reason", state.reason),
                "outcome_snapshot": data.get("snapshot"),
            }
        case "pinned" | "unpinned":
            return {"pinned": event.type == "pinned" or None}
        case "evicted":
            kept = {"snapshot": state.snapshot, "outcome_snapshot": state.outcome_snapshot}
            return {name: snapshot | {"evicted": True} for name, snapshot in kept.items() if snapshot}
        case "forgotten":
            return {"remembered_until": None}
        case "paused" | "lost":
            return {}


def _resumed(state: State, event: Event) -> dict[str, Any]:
    answer = event.data["answer"]
    changes: dict[str, Any] = {"settled_at": event.at, "answer": answer, "answered_by": event.by}
    if state.kind == "approval" and not answer["approved"]:
        return changes | {"stage": "denied"}
    if state.approvals or "serves" in event.data:
        changes |= _vote(state, event)
    if "claim_by" in event.data:
        changes |= {"stage": "unclaimed", "claim_by": datetime.fromisoformat(event.data["claim_by"])}
    if "remembered_until" in event.data:
        changes["remembered_until"] = datetime.fromisoformat(event.data["remembered_until"])
    if state.action is not None and "arguments" in answer:
        changes["action"] = {"name": state.action["name"], "arguments": answer["arguments"]}
    return changes


def _vote(state: State, event: Event) -> dict[str, Any]:
    approvers = [*(state.approved_by or ()), event.by]
    if "serves" not in event.data:
        return {"approved_by": approvers}
    return {"approved_by": approvers, "serves": [*(state.serves or ()), event.data["serves"]]}


def _with_times(data: dict[str, Any]) -> dict[str, Any]:
    return data | {"expires_at": datetime.fromisoformat(data["expires_at"])}
