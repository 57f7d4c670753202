"""Workspace snapshots as the settings configure them. Nothing is imported or opened until first use."""

from collections.abc import AsyncGenerator, Callable
from contextlib import asynccontextmanager
from pathlib import Path

from ..core import Caller, Continuations, Refusal
from ..core.model import Snapshot
from ..core.workspaces import Drift, Restored, Workspaces
from ..store import is_postgres
from .settings import Settings

OnProgress = Callable[[str, int, int], None]
"""Called with the name of the stage, the amount done, and the total."""


def own_paths(settings: Settings) -> tuple[Path, ...]:
    """The local paths of PauseMesh's home, store and snapshot pool."""
    paths = [settings.home]
    if (store := settings.store_address) != "memory:" and not is_postgres(store):
        paths.append(Path(store).expanduser())
    if not settings.pool_address.startswith("s3://"):
        paths.append(Path(settings.pool_address))
    return tuple(paths)


def _require_absolute(name: str, path: str | None, caller: Caller) -> None:
    """A remote caller cannot know the server's working directory, so it must give an absolute path."""
    if path is not None and caller.via not in ("cli", "python") and not Path(path).is_absolute():
        raise Refusal("INVALID_REQUEST", f"`{name}` is a path on the server. Give an absolute one.")


class Snapshots:
    """The `Workspaces` port, backed by git and the snapshot pool.

    Args:
        settings: Gives the workspace roots, the pool's address and the size limits.
        service: The pool evicts old snapshots through it.
        progress: Called as a capture or restore advances.
    """

    def __init__(
        self, settings: Settings, service: Continuations, progress: OnProgress | None = None
    ) -> None:
        self._settings = settings
        self._service = service
        self._progress = progress

    async def capture(self, workspace: str, caller: Caller) -> Snapshot:
        _require_absolute("workspace", workspace, caller)
        async with self._opened() as workspaces:
            return await workspaces.capture(workspace, caller)

    async def drift(
        self, snapshot: Snapshot, workspace: str | None, caller: Caller, *, patches: bool
    ) -> Drift:
        _require_absolute("workspace", workspace, caller)
        async with self._opened() as workspaces:
            return await workspaces.drift(snapshot, workspace, caller, patches=patches)

    async def between(self, before: Snapshot, after: Snapshot) -> Drift:
        async with self._opened() as workspaces:
            return await workspaces.between(before, after)

    async def uncommitted(self, snapshot: Snapshot) -> Drift:
        async with self._opened() as workspaces:
            return await workspaces.uncommitted(snapshot)

    async def unpushed(self, snapshot: Snapshot) -> Drift:
        async with self._opened() as workspaces:
            return await workspaces.unpushed(snapshot)

    async def restore(self, snapshot: Snapshot, into: str, caller: Caller, *, home: bool) -> Restored:
        _require_absolute("into", into, caller)
        async with self._opened() as workspaces:
            return await workspaces.restore(snapshot, into, caller, home=home)

    @asynccontextmanager
    async def _opened(self) -> AsyncGenerator[Workspaces]:
        """Open the pool anew for each use, because a context must be left by the task that entered it."""
        from ..adapters.workspace.policy import WorkspacePolicy
        from ..adapters.workspace.workspaces import GitWorkspaces
        from ..store.pool import open_pool

        settings = self._settings
        policy = WorkspacePolicy(
            roots=settings.workspace_roots,
            forbidden=own_paths(settings),
            home_paths=settings.snapshot_home,
            max_file_bytes=settings.max_file_bytes,
            max_snapshot_bytes=settings.max_snapshot_bytes,
        )
        async with open_pool(settings.pool_address, self._service, max_bytes=settings.max_pool_bytes) as pool:
            workspaces = GitWorkspaces(pool, policy)
            workspaces.progress = self._progress
            yield workspaces
