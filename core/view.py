"""The one flat view that every operation returns, on every surface."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Any, Self

from .lifecycle import SHOWN_AS
from .model import Action, Actor, Instruction, Kind, Snapshot, Stage, State, Status, Steer, Via, Work
from .text import shorten
from .values import adapter, assemble, encode

_BRIEF = 500
_LONG_FIELDS = (
    "message",
    "note",
    "reason",
    "choices",
    "schema",
    "action",
    "metadata",
    "answer",
    "result",
    "snapshot",
    "outcome_snapshot",
)


@dataclass(frozen=True, kw_only=True, repr=False)
class Continuation:
    """A pause and all that became of it. A field that does not apply is None, and is left out of JSON."""

    id: str
    schema_version: int
    version: int
    status: Status
    first: bool | None = None
    """Whether this very call made the change."""
    kind: Kind
    message: str
    choices: list[str] | None = None
    schema: dict[str, Any] | None = None
    action: Action | None = None
    approvals: int | None = None
    """How many people must approve, where that is more than one."""
    url: str | None = None
    note: str | None = None
    thread: str
    metadata: dict[str, Any] | None = None
    requested_by: Actor
    asked_via: Via | None = None
    created_at: datetime
    expires_at: datetime
    approved: bool | None = None
    approved_by: list[Actor] | None = None
    answer: Any = None
    answered_at: datetime | None = None
    answered_by: Actor | None = None
    reason: str | None = None
    work: Work | None = None
    attempt: int | None = None
    lease_ends_at: datetime | None = None
    stop_requested: bool | None = None
    result: Any = None
    pinned: bool | None = None
    snapshot: Snapshot | None = None
    outcome_snapshot: Snapshot | None = None
    restored: dict[str, Any] | None = None
    """In the result of `restore`: `into`, `exact` and what is `missing`."""
    may_have_acted: bool | None = None
    instruction: Instruction | None = None
    steers: list[Steer] | None = None
    token: str | None = None
    claim: str | None = None
    truncated: list[str] | None = None
    """In a list: the fields that were cut short (text) or left out (anything else)."""
    next: str

    def __repr__(self) -> str:
        """Without content or secrets, since a repr ends up in logs and tracebacks."""
        return f"<Continuation {self.id} v{self.version} {self.work or self.status}>"

    def to_json(self) -> dict[str, Any]:
        body = adapter(Continuation).dump_python(self, mode="json", exclude_none=True)
        if self.status == "resumed" and "answer" not in (self.truncated or ()):
            body.setdefault("answer", None)
        return body

    @classmethod
    def from_json(cls, body: Mapping[str, Any]) -> Self:
        return adapter(cls).validate_python(body)


@dataclass(frozen=True, slots=True)
class Page:
    items: list[Continuation]
    cursor: str | None = None
    """Where the next page begins. None on the last."""

    def to_json(self) -> dict[str, Any]:
        body: dict[str, Any] = {"items": [item.to_json() for item in self.items]}
        return body if self.cursor is None else body | {"cursor": self.cursor}


_NEXT: dict[Stage, str] = {
    "pending": (
        "Not answered yet. Call wait with this id, or tell the user and end your turn: "
        "the pause keeps, and list finds it again."
    ),
    "cancelled": "It was cancelled. Do not go ahead; pause again if you still need an answer.",
    "expired": "Nobody answered in time. Do not go ahead; pause again if you still need an answer.",
    "denied": "It was denied. Do not go ahead. Tell the user.",
    "answered": "Carry on with this answer.",
    "unclaimed": "Call claim with this id, do the work once, then call report.",
    "held": "A worker holds this. Unless you have its claim, do not do the work.",
    "lost": (
        "Its worker went silent, so the work may or may not have happened. Do not run it. "
        "Tell the user, and ask again with a new pause if it is still needed."
    ),
    "abandoned": "Its worker went silent and a person stopped it. It may have happened. Do not run it.",
    "done": "It is done. Do not run it again.",
    "failed": "It failed. Do not run it again without a new pause.",
    "stopped": "It was stopped. Do not run it without a new pause.",
}


def show(state: State, **extra: Any) -> Continuation:
    """`extra` is what belongs to one result and not to the record: `first`, `token` and the like."""
    status, work = SHOWN_AS[state.stage]
    resumed = status == "resumed"
    extra.setdefault("next", _NEXT[state.stage])
    shown = {
        "id": state.id,
        "schema_version": state.schema_version,
        "version": state.version,
        "status": status,
        "kind": state.kind,
        "message": state.message,
        "choices": state.choices,
        "schema": state.schema,
        "action": state.action,
        "approvals": state.approvals,
        "url": state.url,
        "note": state.note,
        "thread": state.thread or state.id,
        "metadata": state.metadata,
        "requested_by": state.requested_by,
        "asked_via": state.asked_via,
        "created_at": state.created_at,
        "expires_at": state.expires_at,
        "approved": state.stage != "denied" if resumed and state.kind == "approval" else None,
        "approved_by": (state.approved_by or []) if state.approvals else None,
        "answer": state.answer,
        "answered_at": state.settled_at if resumed else None,
        "answered_by": state.answered_by,
        "reason": state.reason,
        "work": work,
        "attempt": state.attempt or None,
        "lease_ends_at": state.lease_ends_at if work in ("held", "lost") else None,
        "stop_requested": state.stop_requested,
        "result": state.result,
        "pinned": state.pinned,
        "snapshot": state.snapshot,
        "outcome_snapshot": state.outcome_snapshot,
    }
    return assemble(Continuation, shown | extra)


def brief(view: Continuation) -> Continuation:
    """Cut long text short. Other long values are left out whole: part of an action would mislead."""
    cut: dict[str, Any] = {}
    for name in _LONG_FIELDS:
        value = getattr(view, name)
        if isinstance(value, str):
            if len(value) > _BRIEF:
                cut[name] = shorten(value, _BRIEF)
        elif value is not None and len(encode(value)) > _BRIEF:
            cut[name] = None
    return replace(view, **cut, truncated=list(cut)) if cut else view
