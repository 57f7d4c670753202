"""The order of checks that every change goes through: authority, deadline, key, version, state, content."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Generic, NamedTuple, TypeVar

from . import acting, arguments, asking, calls, remembering, snapshots, values
from .draft import Draft
from .errors import Refusal
from .identity import authority
from .identity.authority import Caller
from .limits import Limits
from .model import State
from .ports import UNIQUE, Loaded

A = TypeVar("A", bound=arguments.Arguments)

_NOT_CONTENT = ("token", "if_version", "gate")
_UNCHANGED = -1


def _nothing(draft: Draft, request: object, attempt: int = 0) -> None:
    pass


@dataclass(frozen=True, slots=True)
class Decider(Generic[A]):
    decide: Callable[[Draft, A], None]
    permit: Callable[[Draft, A], object] = _nothing
    repeat: Callable[[Draft, A, int], None] = _nothing
    """Runs instead of `decide` when the key has been seen, and is given the attempt of that time."""
    marks: tuple[str, ...] = ()


def _may_report(draft: Draft, request: arguments.Report) -> None:
    authority.require_agent(draft.caller, "report")
    acting.may_report(draft, request)


def _may_stop(draft: Draft, request: arguments.Stop) -> None:
    """A gate may withdraw its own approved call, until that is claimed."""
    state = draft.state
    if not (state.is_gated and not state.attempt and authority.owns(draft.caller, state.requested_by)):
        authority.require_person(draft.caller, "stop")


def _resume(draft: Draft, request: arguments.Resume) -> None:
    asking.resume(draft, request)
    if draft.state.stage == "denied":
        calls.mark_denial(draft)


def _pin(draft: Draft, request: arguments.Pin) -> None:
    if request.pinned != bool(draft.state.pinned):
        draft.append("pinned" if request.pinned else "unpinned", draft.caller.actor(draft.caller.via))


DECIDERS: dict[str, Decider[Any]] = {
    "pin": Decider(_pin, lambda d, _: authority.require_person(d.caller, "pin")),
    "resume": Decider(_resume, asking.may_resume, marks=(asking.TOKENS,)),
    "cancel": Decider(asking.cancel),
    "claim": Decider(
        acting.claim,
        lambda draft, _: authority.require_agent(draft.caller, "claim"),
        lambda draft, _, attempt: acting.claim_again(draft, attempt),
        (acting.CLAIMS,),
    ),
    "report": Decider(
        acting.report,
        _may_report,
        lambda draft, request, _: acting.instruct(draft, request),
        (acting.CLAIMS,),
    ),
    "steer": Decider(acting.steer, lambda d, _: authority.require_person(d.caller, "steer")),
    "stop": Decider(acting.stop, _may_stop),
}
EVICT = Decider(snapshots.evict)
FORGET = Decider(remembering.forget, lambda d, _: authority.require_person(d.caller, "forget"))
STRIKE = Decider(asking.strike_revoked)
# A new pause has nothing to load, so only its repeats come this way.
PAUSE_AGAIN = Decider(_nothing, repeat=lambda draft, _, __: asking.issue_token(draft), marks=(asking.TOKENS,))


@dataclass(frozen=True, slots=True)
class IdempotencyKey:
    """An idempotency key, as the name of its mark, with the digest of what was sent under it."""

    mark: str
    content: str

    def record(self, draft: Draft, *, changed: bool = True) -> None:
        draft.marks[self.mark] = f"{self.content} {draft.state.attempt if changed else _UNCHANGED}"


def key_of(operation: str, caller: Caller, sent: Mapping[str, Any]) -> IdempotencyKey | None:
    if (key := sent.get("idempotency_key")) is None:
        return None
    if operation == "pause":
        mark = UNIQUE + values.digest([caller.name, sent.get("thread"), key])
    else:
        mark = f"{operation}:{values.digest([caller.name, key])}"
    return IdempotencyKey(
        mark, values.digest({name: value for name, value in sent.items() if name not in _NOT_CONTENT})
    )


class Step(NamedTuple):
    """One operation on one continuation. With no decider it only reads."""

    id: str
    decider: Decider[Any] | None = None
    request: arguments.Arguments | None = None
    key: IdempotencyKey | None = None
    if_pending: bool = False
    """If true, a continuation that is no longer pending is only read."""
    also: tuple[str, ...] = ()
    """More marks to load."""

    @property
    def marks(self) -> tuple[str, ...]:
        marks = self.decider.marks if self.decider else self.also
        return (*marks, self.key.mark) if self.key else marks


def load_for_caller(
    step: Step, loaded: Loaded, caller: Caller, limits: Limits, followed: Sequence[State] = ()
) -> Draft:
    """Start a draft with any passed deadline applied. Raises NOT_FOUND unless the caller may see it."""
    if loaded.state is not None:
        draft = Draft(loaded.state, loaded, caller, limits)
        request = step.request
        if authority.sees(caller, draft.state) or (
            isinstance(request, arguments.Resume) and asking.holds_token(draft, request)
        ):
            draft.pass_deadline()
            if followed:
                draft.followed = followed
                draft.withdraw_if_done()
            return draft
    raise authority.unknown(caller)


def decide(step: Step, draft: Draft) -> None:
    decider, request, key = step.decider, step.request, step.key
    assert decider is not None
    draft.begin_decision()
    if step.if_pending and draft.state.stage != "pending":
        draft.extra["first"] = False
        return
    decider.permit(draft, request)
    draft.extra["first"] = False
    if key is not None and (seen := draft.mark(key.mark)) is not None:
        content, attempt = seen.split()
        if content != key.content:
            raise Refusal(
                "IDEMPOTENCY_CONFLICT",
                "This `idempotency_key` was used with other content. Repeat that exactly, or use a new key.",
            )
        # No version is 0. With it, a client that lost a reply asks whether its key made a change.
        if int(attempt) != _UNCHANGED or getattr(request, "if_version", None) != 0:
            decider.repeat(draft, request, int(attempt))
            return
    version = draft.state.version
    if isinstance(request, arguments.Change) and request.if_version not in (None, version):
        raise Refusal(
            "STALE_VERSION", f"It is at version {version}, not {request.if_version}. Look again, then decide."
        )
    decider.decide(draft, request)
    draft.extra["first"] = draft.state.version > version
    # Also if nothing changed: a late repeat must not undo what has happened since.
    if key is not None:
        key.record(draft, changed=draft.extra["first"])
