"""What is stored: the events of a continuation, and the state that they fold into.

Whatever is added here also needs its line in `formats.ADDED`.
"""

from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Literal, NotRequired

from typing_extensions import TypedDict

from .values import adapter

Kind = Literal["input", "approval", "authorization"]
Status = Literal["pending", "resumed", "cancelled", "expired"]
Work = Literal["unclaimed", "held", "lost", "done", "failed", "stopped"]
Via = Literal[
    "token", "mcp-form", "mcp-app", "cli", "inbox", "rest", "python", "a2a", "ag-ui", "slack", "host", "phone"
]
Outcome = Literal["progress", "done", "failed", "stopped"]
Until = Literal["settled", "ended"]
Instruction = Literal["continue", "steer", "stop"]

Stage = Literal[
    "pending",
    "cancelled",
    "expired",
    "denied",
    "answered",
    "unclaimed",
    "held",
    "lost",
    "abandoned",
    "done",
    "failed",
    "stopped",
]
"""One word for `status` and `work` together. Views show those two; the lifecycle moves on this."""

EventType = Literal[
    "paused",
    "approved",
    "revoked",
    "escalated",
    "resumed",
    "cancelled",
    "expired",
    "claimed",
    "progressed",
    "steered",
    "stop_requested",
    "lost",
    "abandoned",
    "done",
    "failed",
    "stopped",
    "pinned",
    "unpinned",
    "evicted",
    "forgotten",
]


TOOL_GATES = ("hook", "guard")
"""The gates that hold an agent's tool calls."""


class Action(TypedDict):
    name: str
    arguments: dict[str, Any]


class Actor(TypedDict):
    name: str
    via: NotRequired[Via]
    client: NotRequired[str]


class Comment(TypedDict):
    by: Actor
    text: str


class Escalation(TypedDict):
    after: float
    """Seconds."""
    to: list[str]


class Demand(TypedDict, total=False):
    """What one rule, or the asker, requires of the approvers."""

    rule: str
    to: list[str]
    approvals: int
    escalate: Escalation
    self_approval: bool
    via: list[Via]


class Later(TypedDict):
    at: str
    to: list[str]


class Need(TypedDict):
    """What one demand still lacks. It is in the view, and is not stored."""

    approvals: int
    """How many more."""
    rule: NotRequired[str]
    to: NotRequired[list[str]]
    """Who counts now. Without it, any approver does."""
    then: NotRequired[Later]
    """Who will count too, and from when."""
    but_not: NotRequired[str]
    via: NotRequired[list[Via]]
    you: NotRequired[bool]
    """Whether the caller is one of those who count, and has not been counted yet."""


class LossEntry(TypedDict):
    """Something that a gated call would destroy, as the gate found it when it asked."""

    kind: Literal["file", "folder", "commit", "other"]
    name: str
    """A path, a commit's subject, or for "other" a phrase such as "12 more files"."""
    bytes: NotRequired[int]
    files: NotRequired[int]
    """In a folder."""
    commit: NotRequired[str]
    author: NotRequired[str]
    own: NotRequired[bool]
    """For what a push would remove: whether it is by the user whom git knows on that machine."""
    saved: NotRequired[bool]
    """Whether a checkpoint will have it, so that `pausemesh undo` can bring it back."""
    why: NotRequired[str]
    """Why it cannot be saved, as a phrase such as "it looks like a credential"."""
    patch: NotRequired[str]
    """For a file that is written over: a unified diff from its present content."""


class Gap(TypedDict):
    path: str
    reason: str


class Snapshot(TypedDict):
    """A captured directory, in brief. The pool keeps the rest under `digest`."""

    workspace: str
    digest: NotRequired[str]
    """Left out if nothing could be captured."""
    shelf: NotRequired[str]
    """The pool's prefix for the store that captured it. It travels with an export."""
    branch: NotRequired[str]
    commit: NotRequired[str]
    files: int
    bytes: int
    gaps: list[Gap]
    evicted: NotRequired[bool]


class Steer(TypedDict):
    number: int
    text: str
    by: Actor
    at: str


@dataclass(frozen=True, kw_only=True)
class Event:
    id: str
    """The continuation's."""
    schema_version: int = 1
    """The lowest format that reads it."""
    version: int
    type: EventType
    at: datetime
    by: Actor | None = None
    """None if a passed deadline caused it."""
    data: dict[str, Any] = field(default_factory=dict[str, Any])

    def to_json(self) -> dict[str, Any]:
        return adapter(Event).dump_python(self, mode="json", exclude_none=True)


def encode_events(events: list[Event]) -> bytes:
    """As in a JSON array, without its brackets."""
    return adapter(list[Event]).dump_json(events, exclude_none=True)[1:-1]


@dataclass(frozen=True, kw_only=True)
class State:
    id: str
    schema_version: int = 1
    version: int
    stage: Stage
    kind: Kind
    message: str
    choices: list[str] | None = None
    schema: dict[str, Any] | None = None
    action: Action | None = None
    approvals: int | None = None
    demands: list[Demand] | None = None
    url: str | None = None
    note: str | None = None
    thread: str | None = None
    metadata: dict[str, Any] | None = None
    scope: str | None = None
    call: str | None = None
    origin: dict[str, str] | None = None
    losses: list[LossEntry] | None = None
    follows: list[str] | None = None
    """Earlier runs of the same call that were lost when this was asked, and so may yet finish."""
    claim_within_seconds: float | None = None
    arguments_schema: dict[str, Any] | None = None
    requested_by: Actor
    acts_for: str | None = None
    asked_via: Via | None = None
    created_at: datetime
    updated_at: datetime
    expires_at: datetime
    settled_at: datetime | None = None
    approved_by: list[Actor] | None = None
    serves: list[list[int]] | None = None
    """For each of `approved_by`, the indexes in `demands` that their approval counts for."""
    escalated: list[int] | None = None
    answer: Any = None
    answered_by: Actor | None = None
    remembered_until: datetime | None = None
    reason: str | None = None
    claim_by: datetime | None = None
    attempt: int = 0
    lease_seconds: float | None = None
    lease_ends_at: datetime | None = None
    hold_ends_at: datetime | None = None
    stop_requested: bool | None = None
    steers: list[Steer] | None = None
    result: Any = None
    pinned: bool | None = None
    snapshot: Snapshot | None = None
    working_in: str | None = None
    """The directory in which the worker claimed it."""
    outcome_snapshot: Snapshot | None = None

    @property
    def owner(self) -> str:
        return self.requested_by["name"]

    @property
    def is_gated(self) -> bool:
        """Whether a gate asked it: the decorator, `ask`, `run`, the hook or the guard."""
        return self.call is not None or self.origin is not None

    @property
    def is_a_tool_call(self) -> bool:
        """Whether it is an agent's call that the hook or the guard has held."""
        return self.origin is not None and self.origin.get("gate") in TOOL_GATES
