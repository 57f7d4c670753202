"""The one flat view that every operation returns, on every surface."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, fields, replace
from datetime import datetime, timedelta
from typing import Any, Self

from . import restored
from .lifecycle import SHOWN_AS, changed_at
from .model import (
    Action,
    Actor,
    Comment,
    Demand,
    Event,
    Instruction,
    Kind,
    LossEntry,
    Need,
    Snapshot,
    Stage,
    State,
    Status,
    Steer,
    Via,
    Work,
)
from .ports import Log
from .text import shorten
from .values import adapter, assemble, encode

_BRIEF = 500
CALLERS_FIELDS = (
    "message",
    "note",
    "scope",
    "reason",
    "choices",
    "schema",
    "action",
    "metadata",
    "arguments_schema",
    "losses",
    "answer",
    "comments",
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
    demands: list[Demand] | None = None
    """The rules that it falls under, and what each requires of the approvers."""
    needs: list[Need] | None = None
    """While it is pending: what its demands still lack."""
    url: str | None = None
    note: str | None = None
    thread: str
    metadata: dict[str, Any] | None = None
    scope: str | None = None
    """Where it was asked from, such as a function or a directory."""
    call: str | None = None
    """The name of the gated call that asked this question."""
    origin: dict[str, str] | None = None
    """Which gate asked, and from where: a directory, a conversation or the like."""
    losses: list[LossEntry] | None = None
    """What the call would destroy, where its gate can tell."""
    follows: list[str] | None = None
    """Earlier runs of that call that were lost when this was asked."""
    arguments_schema: dict[str, Any] | None = None
    """What an approver's edit must fit."""
    requested_by: Actor
    acts_for: str | None = None
    """The person for whom the asker acts."""
    asked_via: Via | None = None
    created_at: datetime
    expires_at: datetime
    agent_waits_until: datetime | None = None
    """For a waiting call of the hook or the guard: when its agent will give up."""
    agent_has_left: bool | None = None
    """It has given up, or is gone. An approval then runs nothing until the agent repeats the call."""
    approval_lasts_seconds: float | None = None
    """For such a call that has not run yet: for how long after its approval the agent may repeat it."""
    approved: bool | None = None
    approved_by: list[Actor] | None = None
    comments: list[Comment] | None = None
    """Where several approve: what each of them wrote. `answer` has only the last one's comment."""
    answer: Any = None
    answered_at: datetime | None = None
    answered_by: Actor | None = None
    remembered_until: datetime | None = None
    """Until then, the approval also lets repeats of the call pass."""
    reason: str | None = None
    work: Work | None = None
    attempt: int | None = None
    lease_ends_at: datetime | None = None
    heard_at: datetime | None = None
    """While its work is running or lost: when the worker last reported."""
    ended_at: datetime | None = None
    """In a gated call: when its run ended, or its lease did."""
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
        if self._answer_is_null:
            body["answer"] = None
        return body

    def encode(self) -> bytes:
        """The same as text, in one quick pass."""
        text = adapter(Continuation).dump_json(self, exclude_none=True)
        return text[:-1] + b',"answer":null}' if self._answer_is_null else text

    @property
    def _answer_is_null(self) -> bool:
        return self.status == "resumed" and self.answer is None and "answer" not in (self.truncated or ())

    @classmethod
    def from_json(cls, body: Mapping[str, Any]) -> Self:
        return adapter(cls).validate_python(body)


@dataclass(frozen=True, kw_only=True, repr=False)
class Claimed(Continuation):
    """What `claim` returns."""

    claim: str = ""
    """Pass it to `report`."""


@dataclass(frozen=True, slots=True)
class Page:
    """What `list` returns."""

    items: list[Continuation]
    cursor: str | None = None
    """Where the next page begins. None on the last."""
    left_out: int = 0
    """How many more belong on this page, but are from a newer release."""

    def to_json(self) -> dict[str, Any]:
        body: dict[str, Any] = {"items": [item.to_json() for item in self.items]}
        if self.left_out:
            body["left_out"] = self.left_out
        return body if self.cursor is None else body | {"cursor": self.cursor}


_NOT_AS_STORED = {each.name for each in fields(State)} - {each.name for each in fields(Continuation)} | {
    *("approved_by", "attempt", "lease_ends_at", "steers")
}
"""The fields of a state that a view leaves out, or shows in another way."""
_TO_ACT_ON = ("pending", "answered", "unclaimed")
_ELSEWHERE = (
    "This was not asked from your directory: see `scope`. Leave it alone, unless the user tells you to take "
    "it on. Only then:"
)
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
    "held": (
        "It is running. Unless you have its claim, do not do the work. If you claimed it and no longer "
        "have the claim, check whether the work took effect, and tell the user. The record becomes lost at "
        "`lease_ends_at`, and they can close it. Only if it did not take effect, ask again with a new pause."
    ),
    "lost": (
        "Its worker stopped reporting, so the work may or may not have happened. Do not run it. "
        "Tell the user, and ask again with a new pause if it is still needed."
    ),
    "abandoned": "Its worker stopped reporting and a person stopped it. It may have happened. Do not run it.",
    "done": "It is done. Do not run it again.",
    "failed": "It failed. Do not run it again without a new pause.",
    "stopped": "It was stopped. Do not run it without a new pause.",
}


def show(
    state: State,
    events: Iterable[Event] = (),
    inbox_url: str | None = None,
    directory: str | None = None,
    **extra: Any,
) -> Continuation:
    """Build the view. `events` supply the comments of several approvers, which the state does not keep.

    `extra` is what belongs to one result and not to the record: `first`, `token` and the like.
    """
    status, work = SHOWN_AS[state.stage]
    resumed = status == "resumed"
    counts = (state.approvals or state.demands) and counts_votes(state)
    comments = _comments(state, events) if counts else None
    advice = extra.get("next") or _NEXT[state.stage]
    if state.stage == "pending" and state.kind != "authorization":
        waits = "It waits for those in `needs`. " if state.demands and extra.get("needs") else ""
        advice += f" {waits}{_where_to_answer(state.id, inbox_url)}"
    elif state.kind == "approval" and (
        state.stage in ("denied", "answered", "unclaimed") or "claim" in extra
    ):
        advice = " ".join([*_conditions(state, comments), advice])
    elif restored.has_ended(state.stage, state.reason):
        advice = extra.get("next") or restored.ADVICE
    elif state.stage == "cancelled" and state.reason:
        advice = f"Read `reason` first: it may say what to do instead. {advice}"
    if directory and state.scope not in (None, directory) and state.stage in _TO_ACT_ON:
        advice = f"{_ELSEWHERE} {advice}"
    extra["next"] = advice
    shown = vars(state).copy()
    for name in _NOT_AS_STORED.intersection(shown):
        del shown[name]
    shown["schema_version"], shown["status"], shown["thread"] = (
        state.schema_version,
        status,
        state.thread or state.id,
    )
    if resumed:
        shown["answered_at"] = state.settled_at
        shown["approved"] = state.stage != "denied" if state.kind == "approval" else None
    if work is not None:
        shown["work"], shown["attempt"] = work, state.attempt or None
        shown["lease_ends_at"] = state.lease_ends_at if work in ("held", "lost") else None
        shown["heard_at"] = _heard_at(state) if work in ("held", "lost") else None
        shown["ended_at"] = changed_at(state) if state.call and state.attempt and work != "held" else None
    if work == "unclaimed" and state.is_a_tool_call and state.claim_by and state.settled_at:
        shown["approval_lasts_seconds"] = (state.claim_by - state.settled_at).total_seconds()
    if counts:
        shown["approved_by"], shown["comments"] = _each_once(state.approved_by or []), comments or None
    shown |= extra
    return assemble(Continuation, shown)


def _heard_at(state: State) -> datetime | None:
    """Each report renews the lease for its whole length, except near the end of `max_hold`."""
    if state.lease_ends_at is None or state.lease_ends_at == state.hold_ends_at:
        return None
    return state.lease_ends_at - timedelta(seconds=state.lease_seconds or 0)


async def votes(log: Log, state: State) -> list[Event]:
    """Read the start of the log, where the approvers' comments are."""
    if not counts_votes(state) or not (count := len(state.approved_by or ()) + (state.stage == "denied")):
        return []
    # The votes follow the pause at once, unless something else came between.
    events = await log.events(state.id, count + 1)
    whole = all(each.type in ("approved", "resumed") for each in events[1:]) and (
        state.version == count + 1 or events[-1:] == [each for each in events if each.type == "resumed"]
    )
    return events if whole else await log.events(state.id, state.version)


def counts_votes(state: State) -> bool:
    return bool(
        state.approvals
        or (state.kind == "approval" and any(len(d) > ("rule" in d) for d in state.demands or ()))
    )


def _each_once(approvers: list[Actor]) -> list[Actor]:
    """List each approver once. A person may approve twice, when an escalation adds a further demand."""
    return list({each["name"].lower(): each for each in approvers}.values())


def _comments(state: State, events: Iterable[Event]) -> list[Comment]:
    return [
        Comment(by=event.by, text=text)
        for event in events
        if event.type in ("approved", "resumed") and event.by and event.version <= state.version
        if (text := event.data["answer"].get("comment"))
    ]


def _where_to_answer(id: str, inbox_url: str | None) -> str:
    if inbox_url:
        return f"The user can answer at {inbox_url}/{id}"
    return f"The user can answer by running `pausemesh inbox {id}` themselves."


def _conditions(state: State, comments: list[Comment] | None) -> Iterable[str]:
    where = "`comments`" if comments else "`answer.comment`" if state.answer.get("comment") else None
    if state.stage == "denied":
        if where:
            yield f"The reason is in {where}."
        return
    if "arguments" in state.answer:
        yield "The approver edited the arguments: use those in `action`, not the ones that you asked for."
    if where:
        yield f"Read {where} first, and keep to any condition there."


def brief(view: Continuation) -> Continuation:
    """Cut long text short. Other long values are left out whole: part of an action would mislead."""
    cut: dict[str, Any] = {}
    for name in CALLERS_FIELDS:
        value = getattr(view, name)
        if isinstance(value, str):
            if len(value) > _BRIEF:
                cut[name] = shorten(value, _BRIEF)
        elif value is not None and len(encode(value)) > _BRIEF:
            cut[name] = None
    return replace(view, **cut, truncated=list(cut)) if cut else view
