"""A change in the making: what a decision reads, and the events and marks that it adds."""

import hashlib
import hmac
import secrets
from collections.abc import Awaitable, Callable, Sequence
from datetime import datetime
from typing import Any, TypeVar

from . import formats, lifecycle
from .errors import Refusal
from .identity import demands
from .identity.answering import Permission
from .identity.authority import Caller
from .limits import Limits, check_total
from .model import Actor, Event, EventType, State
from .policy import PolicySource
from .ports import Loaded, Write
from .values import assemble
from .workspaces import Workspaces

T = TypeVar("T")

MAX_SECRETS = 32
# The others each end something, so a full log never traps a continuation.
_REPEATABLE: frozenset[EventType] = frozenset({"claimed", "progressed", "steered", "pinned"})
_CALLERS_OWN = ("choices", "schema", "action", "metadata", "arguments_schema", "answer", "result")


class NeedsWorkspace(Exception):
    """A decision needs to read a workspace. The commit loop does that, and decides again."""

    def __init__(self, id: str, observe: Callable[[Workspaces | None], Awaitable[Any]]) -> None:
        self.id, self.observe = id, observe


class Draft:
    observed: Any = None
    policy: PolicySource | None = None
    roster = demands.NOBODY
    permission = Permission()
    """What `may_resume` found."""
    followed: Sequence[State] = ()
    """The lost runs of the same call that it follows, as they are now."""
    refusal: Refusal | None = None
    """Raised once the change is committed."""
    _before_decision: tuple[State, int] | None = None

    def __init__(self, state: State, loaded: Loaded, caller: Caller, limits: Limits) -> None:
        self.state = state
        self.now: datetime = loaded.now
        self.caller = caller
        self.limits = limits
        self.events: list[Event] = []
        self.marks: dict[str, str] = {}
        self.extra: dict[str, Any] = {}
        """Fields for this call's result only, such as a new token."""
        self._loaded = loaded

    def begin_decision(self) -> None:
        self._before_decision = self.state, len(self.events)

    def roll_back(self) -> None:
        """Keep only what was added before the decision, such as an expiry."""
        self.state, count = self._before_decision or (self.state, len(self.events))
        self.events, self.marks = self.events[:count], {}

    def observe(self, read: Callable[[Workspaces | None], Awaitable[T]]) -> T:
        """Return what the loop has read of a workspace. If it has not yet, interrupt the decision."""
        if self.observed is None:
            raise NeedsWorkspace(self.state.id, read)
        return self.observed

    def mark(self, name: str) -> str | None:
        return self._loaded.marks.get(name)

    def append(self, type: EventType, by: Actor | None, **data: Any) -> None:
        if type in _REPEATABLE and self.state.version >= self.limits.max_log_events:
            raise Refusal(
                "TOO_LARGE",
                f"This history is full at {self.limits.max_log_events:,} events. "
                "It still takes a stop or a final report.",
            )
        self._add(new_event(self.state.id, self.state.version + 1, type, self.now, by, data))

    def _add(self, event: Event) -> None:
        data = event.data
        state = lifecycle.apply(self.state, event)
        for name in ("answer", "result"):
            if isinstance(data.get(name), (dict, list)):
                check_total(data[name], name, (getattr(state, part) for part in _CALLERS_OWN), self.limits)
        self.state = state
        self.events.append(event)

    def pass_deadline(self) -> None:
        if event := deadline_event(self.state, self.now):
            self._add(event)
        if self.state.demands:
            self.escalate()

    def escalate(self) -> None:
        for index, at in sorted(demands.escalations(self.state).items(), key=lambda each: each[1]):
            if at <= self.now and (later := (self.state.demands or [])[index].get("escalate")):
                # A demand that was met when its time came escalates only once it loses a vote.
                at, data = max(at, self.state.updated_at), {"demand": index, "to": later["to"]}
                self._add(new_event(self.state.id, self.state.version + 1, "escalated", at, None, data))

    def withdraw_if_done(self) -> None:
        """Nobody is asked, and nothing is run, for a call whose lost run has finished after all."""
        for earlier in self.followed:
            if earlier.stage == "done" and self.state.stage in ("pending", "unclaimed"):
                reason = f"Withdrawn: the earlier run, {earlier.id}, has finished after all."
                self.withdraw(reason)

    def withdraw(self, reason: str) -> None:
        """End a question that is open, or whose answer nobody has acted on."""
        self.append("cancelled" if self.state.stage == "pending" else "stopped", None, reason=reason)

    def issue(self, mark: str, prefix: str, *, alone: bool = False) -> str | None:
        """Make a secret and keep its hash in a mark. Returns None if the mark is full."""
        hashes = [] if alone else (self.mark(mark) or "").split()
        if len(hashes) >= MAX_SECRETS:
            return None
        secret = new_secret(prefix)
        self.marks[mark] = " ".join([*hashes, hash_of(secret)])
        return secret

    def knows(self, mark: str, secret: str) -> bool:
        given = hash_of(secret)
        return any(hmac.compare_digest(given, known) for known in (self.mark(mark) or "").split())

    def write(self) -> Write:
        return Write(self.state, self._loaded.revision, self.events, self.marks)


def deadline_event(state: State, now: datetime) -> Event | None:
    """The event for a deadline that has passed. It is dated at the deadline, however late it is noticed."""
    deadline = lifecycle.deadline(state)
    if deadline is None or deadline > now:
        return None
    data = {"reason": "Nobody claimed it in time." if state.stage == "unclaimed" else None}
    return new_event(state.id, state.version + 1, lifecycle.ON_DEADLINE[state.stage], deadline, None, data)


def new_event(
    id: str, version: int, type: EventType, at: datetime, by: Actor | None, data: dict[str, Any]
) -> Event:
    """What is None in `data` is left out, except that an answer may be null."""
    data = {name: value for name, value in data.items() if value is not None or name == "answer"}
    fields = {
        "id": id,
        "schema_version": 1,
        "version": version,
        "type": type,
        "at": at,
        "by": by,
        "data": data,
    }
    return formats.with_schema_version(assemble(Event, fields))


def new_secret(prefix: str) -> str:
    """256 random bits. The prefix keeps them from reading as a flag or as JSON, and lets logs redact them."""
    return prefix + secrets.token_urlsafe(32)


def hash_of(secret: str) -> str:
    return hashlib.sha256(secret.encode("utf-8")).hexdigest()
