"""The rules for a continuation's snapshots: drift at the claim, the outcome, and eviction."""

from contextlib import suppress
from datetime import datetime
from typing import Any

from . import lifecycle
from .draft import Draft
from .errors import Refusal
from .model import Gap, Snapshot, State
from .ports import Records
from .text import shorten, visible
from .times import format_instant
from .workspaces import Drift, Workspaces

_PATHS_NAMED = 20
_REFUSALS = "drift-refusals"


def require(workspaces: Workspaces | None) -> Workspaces:
    if workspaces is None:
        raise Refusal(
            "INVALID_REQUEST", "This service keeps no snapshots. Give `Continuations` its `workspaces`."
        )
    return workspaces


def snapshot_of(state: State, *, outcome: bool = False) -> Snapshot:
    snapshot = state.outcome_snapshot if outcome else state.snapshot
    if state.snapshot is None:
        raise Refusal("INVALID_REQUEST", "It has no snapshot. Give `workspace` when you pause.")
    if snapshot is None:
        raise Refusal(
            "INVALID_REQUEST", "It has no outcome yet. The worker's final report takes that snapshot."
        )
    if snapshot.get("evicted"):
        raise Refusal("NOT_FOUND", "Its snapshot was evicted after it finished. Pin what you want to keep.")
    if "digest" not in snapshot:
        raise Refusal("NOT_FOUND", f"That snapshot could not be taken: {snapshot['gaps'][0]['reason']}")
    return snapshot


def check_drift(draft: Draft, workspace: str | None, *, accept: bool) -> dict[str, Any]:
    """Refuse a claim if the workspace changed since it was approved. Returns the claim event's fields."""
    snapshot, caller = draft.state.snapshot, draft.caller
    if snapshot is None:
        if workspace is not None:
            snapshot_of(draft.state)
        return {}
    if draft.state.kind != "approval" and workspace is None:
        return {}
    drift: Drift = draft.observe(
        lambda given: require(given).drift(snapshot, workspace, caller, patches=False)
    )
    if draft.state.kind != "approval" or not drift.changed:
        return {"workspace": drift.workspace}
    named = [*drift.notes, *(each.path for each in drift.changes)]
    listed = [shorten(visible(each, one_line=True), 300) for each in named[:_PATHS_NAMED]]
    if len(named) > len(listed):
        listed.append(f"and {len(named) - len(listed):,} more")
    if accept:
        return {"workspace": drift.workspace, "accept_drift": True, "drift": listed}
    raise Refusal(
        "WORKSPACE_CHANGED",
        f"The workspace is no longer what was approved: {', '.join(listed)}. "
        "Do not run it. Tell the user, and ask again with a new pause.",
    )


async def note_refusal(records: Records, state: State, now: datetime) -> None:
    """Record a claim that was refused for drift, so that the approver can see why nothing happened."""
    with suppress(Refusal):
        await records.put(_REFUSALS, state.id, format_instant(now), expires_at=now + lifecycle.RECENT)


async def refused_at(records: Records, state: State) -> datetime | None:
    """When a claim was first refused for drift."""
    record = await records.get(_REFUSALS, state.id) if state.snapshot else None
    return record and datetime.fromisoformat(record.value)


def outcome_snapshot(draft: Draft) -> Snapshot | None:
    """Capture the workspace for a final report. If that fails, the report is still accepted."""
    if draft.state.snapshot is None:
        return None
    workspace, caller = draft.state.working_in or draft.state.snapshot["workspace"], draft.caller

    async def capture(given: Workspaces | None) -> Snapshot:
        try:
            return await require(given).capture(workspace, caller)
        except (Refusal, OSError) as error:
            reason = error.message if isinstance(error, Refusal) else f"{error.strerror or error}."
            return Snapshot(workspace=workspace, files=0, bytes=0, gaps=[Gap(path=".", reason=reason)])

    return draft.observe(capture)


def kept(state: State) -> list[Snapshot]:
    """The snapshots that the pool holds for this continuation."""
    both = filter(None, (state.snapshot, state.outcome_snapshot))
    return [each for each in both if "digest" in each and not each.get("evicted")]


def may_evict(state: State) -> bool:
    return bool(kept(state)) and not state.pinned and lifecycle.finished_at(state) is not None


def evict(draft: Draft, request: object) -> None:
    if may_evict(draft.state):
        draft.append("evicted", None)
