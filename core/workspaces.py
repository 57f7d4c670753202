"""What `core` needs of whoever keeps snapshots, and the rules for using them."""

from collections.abc import Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import asdict, dataclass
from typing import Any, Literal, NamedTuple, Protocol

from . import lifecycle
from .draft import Draft
from .errors import Refusal
from .identity.authority import Caller
from .model import Gap, Snapshot, State
from .text import shorten, visible

_PATHS_NAMED = 20


@dataclass(frozen=True, slots=True)
class Changed:
    path: str
    change: Literal["added", "modified", "deleted"]
    patch: str | None = None
    """A unified diff, for text of a readable size."""


@dataclass(frozen=True, slots=True)
class Drift:
    workspace: str
    """The directory that was compared, as an absolute path."""
    changes: Sequence[Changed] = ()
    notes: Sequence[str] = ()
    """What differs but is no file (the branch, the commit), or why the directory cannot be compared."""

    @property
    def changed(self) -> bool:
        return bool(self.changes or self.notes)

    def to_json(self) -> dict[str, Any]:
        changes = [{k: v for k, v in asdict(each).items() if v is not None} for each in self.changes]
        return {
            "workspace": self.workspace,
            "changed": self.changed,
            "changes": changes,
            "notes": [*self.notes],
        }


@dataclass(frozen=True, slots=True)
class Restored:
    into: str
    missing: Sequence[Gap] = ()

    def to_json(self) -> dict[str, Any]:
        return {"into": self.into, "exact": not self.missing, "missing": list(self.missing)}


class Content(NamedTuple):
    """Bytes on their way into the pool, in a file that nothing else changes meanwhile."""

    file: str
    size: int


class Stored(NamedTuple):
    prefix: str
    digest: str


class Opened(Protocol):
    """What it gives has been checked against its digest. A damaged or missing blob is STORE_UNAVAILABLE."""

    @property
    def manifest(self) -> bytes: ...

    async def fetch(self, files: Mapping[str, str]) -> None:
        """Write blobs of this snapshot, by SHA-256, to new files."""
        ...


class Pool(Protocol):
    """Keeps snapshots as blobs under their SHA-256, so that unchanged content is stored once."""

    async def store(self, manifest: bytes, blobs: Mapping[str, bytes | Content]) -> Stored:
        """Durable when it returns. If there is no room, and nothing may be evicted: TOO_LARGE."""
        ...

    def open(self, stored: Stored) -> AbstractAsyncContextManager[Opened]:
        """It counts as a use, and keeps `gc` away while it lasts."""
        ...


class Workspaces(Protocol):
    """Each method refuses a directory that this caller may not name."""

    async def capture(self, workspace: str, caller: Caller) -> Snapshot:
        """Durable when it returns, and safe from `gc` for long enough to commit what names it."""
        ...

    async def drift(
        self, snapshot: Snapshot, workspace: str | None, caller: Caller, *, patches: bool
    ) -> Drift:
        """Compare with a directory (None: the original). One that cannot be compared counts as changed."""
        ...

    async def between(self, before: Snapshot, after: Snapshot) -> Drift: ...

    async def uncommitted(self, snapshot: Snapshot) -> Drift:
        """The changes that were not committed when the snapshot was taken."""
        ...

    async def restore(self, snapshot: Snapshot, into: str, caller: Caller, *, home: bool) -> Restored: ...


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
            "INVALID_REQUEST", "It has no outcome yet. Its holder's final report takes that snapshot."
        )
    if snapshot.get("evicted"):
        raise Refusal("NOT_FOUND", "Its snapshot was evicted after it finished. Pin what you want to keep.")
    if "digest" not in snapshot:
        raise Refusal("NOT_FOUND", f"That snapshot could not be taken: {snapshot['gaps'][0]['reason']}")
    return snapshot


def check_drift(draft: Draft, workspace: str | None, *, accept: bool) -> dict[str, Any]:
    """An approval was for what the person saw. Returns what the claim's event says of the workspace."""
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


def outcome_snapshot(draft: Draft) -> Snapshot | None:
    """A report is never refused for its snapshot: what the work came to matters more."""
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
