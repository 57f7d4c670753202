"""What `core` needs of whoever keeps snapshots."""

from collections.abc import Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import asdict, dataclass
from typing import Any, Literal, NamedTuple, Protocol

from .identity.authority import Caller
from .model import Gap, Snapshot


@dataclass(frozen=True, slots=True)
class Changed:
    path: str
    change: Literal["added", "modified", "deleted"]
    patch: str | None = None
    """A unified diff, for text of a readable size."""
    no_patch: str | None = None
    """Why there is none, where patches were asked for."""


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


class StoredSnapshot(NamedTuple):
    shelf: str
    """The prefix in the pool, under the name that a snapshot stores it by."""
    digest: str


class OpenSnapshot(Protocol):
    """What it gives has been checked against its digest. A damaged or missing blob is STORE_UNAVAILABLE."""

    @property
    def manifest(self) -> bytes: ...

    async def fetch(self, files: Mapping[str, str]) -> None:
        """Write blobs of this snapshot, by SHA-256, to new files."""
        ...


class Pool(Protocol):
    """Keeps snapshots as blobs under their SHA-256, so that unchanged content is stored once."""

    async def store(self, manifest: bytes, blobs: Mapping[str, bytes | Content]) -> StoredSnapshot:
        """Durable when it returns. If there is no room, and nothing may be evicted: TOO_LARGE."""
        ...

    def open(self, shelved: StoredSnapshot) -> AbstractAsyncContextManager[OpenSnapshot]:
        """Open a snapshot. This counts as a use, and `gc` leaves the snapshot alone while it is open."""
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

    async def unpushed(self, snapshot: Snapshot) -> Drift:
        """What the commits that no remote had change, with a note for each of them."""
        ...

    async def restore(self, snapshot: Snapshot, into: str, caller: Caller, *, home: bool) -> Restored: ...
