"""The commit loop, through which every change and every read of one continuation goes.

No lock is ever held. The loop loads the continuation together with its revision, lets a pure function decide
which events to add, and asks the store to commit them only if the revision is still the same. If it is not,
someone else changed the continuation first, so the loop starts again and decides on what they left. That is
why twenty racing answers end in one success and nineteen refusals that show the winning answer.

Loading also applies any deadline that has passed. Those events are committed even by a read or a refusal, so
that no caller is ever told of an expiry that a clock stepping back could undo.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Protocol, TypeVar

from . import arguments, decisions, lifecycle
from .decisions import Step
from .draft import Draft, NeedsWorkspace
from .errors import Refusal
from .identity import authority, people
from .identity.authority import Caller
from .limits import Limits
from .model import State
from .operations import ID
from .policy import PolicySource
from .ports import Store
from .snapshots import note_refusal
from .view import Continuation
from .workspaces import Workspaces

T = TypeVar("T")


class Context(Protocol):
    """What the loop needs of the service."""

    store: Store
    caller: Caller
    limits: Limits
    policy: PolicySource | None
    team: people.Team
    workspaces: Workspaces | None

    async def run_in_thread(self, work: Callable[[], T]) -> T: ...
    async def show(self, state: State) -> Continuation: ...


async def apply(service: Context, steps: Sequence[Step]) -> list[Draft]:
    """Carry out all of the steps in one commit, or none of them."""
    observed: dict[str, Any] = {}
    while True:
        drafts = [await load(service, step) for step in steps]
        try:
            for step, draft in zip(steps, drafts, strict=True):
                if step.decider is not None:
                    await _decide(service, step, draft, observed.get(step.id))
        except NeedsWorkspace as need:
            observed[need.id] = await need.observe(service.workspaces)
        except _Refused as refused:
            for draft in drafts:
                draft.roll_back()
            if await commit(service, drafts):
                raise await refused.with_view(service) from None
        else:
            if await commit(service, drafts):
                return drafts


async def read(service: Context, id: str) -> Draft:
    """The continuation as of now, with any deadline that has passed committed."""
    while (draft := await load(service, Step(id))).events and not await commit(service, [draft]):
        pass
    return draft


async def load(service: Context, step: Step) -> Draft:
    """Load the continuation, and start a change to it."""
    if not ID.fullmatch(step.id):
        raise authority.unknown(service.caller)
    loaded = await service.store.log.load(step.id, step.marks)
    followed = await _load_all(service, loaded.state.follows) if loaded.state and loaded.state.follows else ()
    return decisions.load_for_caller(step, loaded, service.caller, service.limits, followed)


async def commit(service: Context, drafts: Sequence[Draft]) -> bool:
    """False if someone else changed one of them first."""
    writes = [draft.write() for draft in drafts if draft.events or draft.marks]
    return not writes or await service.store.log.commit(writes)


class _Refused(Exception):
    def __init__(self, refusal: Refusal, draft: Draft) -> None:
        self._refusal, self._draft = refusal, draft

    async def with_view(self, service: Context) -> Refusal:
        if self._refusal.code == "WORKSPACE_CHANGED":
            await note_refusal(service.store.records, self._draft.state, self._draft.now)
        self._refusal.continuation = await service.show(self._draft.state)
        return self._refusal


async def _decide(service: Context, step: Step, draft: Draft, observed: Any) -> None:
    draft.observed, draft.policy = observed, service.policy
    if step.decider is decisions.STRIKE or (
        isinstance(step.request, arguments.Resume) and _has_voters(draft)
    ):
        # Revocations are read after the state, so one that comes later changes the state's revision.
        draft.roster = await people.roster_at_decision(
            service.store, draft.state, draft.now, service.caller, service.policy, service.team
        )
    try:
        if _may_take_long(step.request, draft.state):
            await service.run_in_thread(partial(decisions.decide, step, draft))
        else:
            decisions.decide(step, draft)
    except Refusal as refusal:
        raise _Refused(refusal, draft) from None


def _has_voters(draft: Draft) -> bool:
    return bool(
        draft.caller.role == "approver"
        or draft.state.demands
        or draft.state.approvals
        or draft.caller.vouched_by
    )


def _may_take_long(request: arguments.Arguments | None, state: State) -> bool:
    """Whether the decision applies a caller's schema, or compares two of their values by digest."""
    if isinstance(request, arguments.Resume):
        return state.schema is not None or state.arguments_schema is not None
    if isinstance(request, arguments.Claim):
        return request.action is not None
    return isinstance(request, arguments.Report) and state.stage not in lifecycle.UNFINISHED


async def _load_all(service: Context, ids: Sequence[str]) -> list[State]:
    found: list[State] = []
    for id in ids:
        if (loaded := await service.store.log.load(id)).state is not None:
            draft = Draft(loaded.state, loaded, service.caller, service.limits)
            draft.pass_deadline()
            found.append(draft.state)
    return found
