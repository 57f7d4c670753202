"""Implements the `Workspaces` port: applies the policy, uses the pool, and keeps git off the event loop."""

from collections.abc import AsyncGenerator, Iterable
from contextlib import ExitStack, asynccontextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path

import anyio
from anyio.to_thread import run_sync

from ...core.errors import Refusal
from ...core.identity.authority import Caller
from ...core.model import Gap, Snapshot
from ...core.text import shorten
from ...core.workspaces import Drift, OpenSnapshot, Pool, Restored, StoredSnapshot
from . import comparing
from .capture import scanning
from .capture.snapshot import bare_pointers, capture, rescan
from .comparing import MAX_TEXT_BYTES, Comparison
from .git import objects
from .locks import scratch
from .manifest import Blob, Manifest, Omission, encode, parse
from .names import home as home_directory
from .names import list_some, readable
from .policy import WorkspacePolicy, admit
from .reading import Progress, Spool

_LIVE_TEXT_BYTES = 32 * 1024 * 1024
_MAX_GAPS = 20


@dataclass(frozen=True, slots=True)
class _Side:
    """One of the two states that are compared. `opened` is None for a live directory."""

    manifest: Manifest
    opened: OpenSnapshot | None = None


class GitWorkspaces:
    def __init__(self, pool: Pool, policy: WorkspacePolicy | None = None) -> None:
        self.pool = pool
        self.policy = policy or WorkspacePolicy()
        self.progress: Progress | None = None

    async def capture(self, workspace: str, caller: Caller) -> Snapshot:
        def gather(spool: Spool) -> tuple[Manifest, bytes]:
            directory = admit(self.policy, workspace, caller)
            try:
                manifest = capture(directory, self.policy, caller, spool, self.progress)
            except OSError as error:
                raise Refusal(
                    "INVALID_REQUEST", f"{directory} could not be captured: {_explain(error)}"
                ) from None
            encoded = encode(manifest)
            # Refuse now what could not be restored later.
            parse(encoded)
            spool.count(len(encoded))
            return manifest, encoded

        async with _scratch() as folder:
            spool = Spool(folder, self.policy.max_snapshot_bytes)
            manifest, encoded = await run_sync(gather, spool)
            return _summary(manifest, await self.pool.store(encoded, spool.blobs), spool.size)

    async def drift(
        self, snapshot: Snapshot, workspace: str | None, caller: Caller, *, patches: bool
    ) -> Drift:
        # The original directory was checked for whoever paused, so this caller's roots do not apply.
        named_by = None if workspace is None else caller
        directory = Path(snapshot["workspace"])
        if workspace is not None:
            directory = await run_sync(admit, self.policy, workspace, caller)
        texts: dict[str, bytes] = {}
        room = _LIVE_TEXT_BYTES if patches else 0

        def keep(content: bytes, sha256: str) -> Blob:
            nonlocal room
            if len(content) <= min(room, MAX_TEXT_BYTES):
                texts[sha256] = content
                room -= len(content)
            return scanning.discard(content, sha256)

        def scan_now(before: Manifest) -> Manifest:
            if workspace is None and admit(self.policy, str(directory), None) != directory:
                raise Refusal("NOT_ALLOWED", "its path now leads elsewhere, through a symlink.")
            return rescan(before, directory, self.policy, named_by, keep)

        async with self._open(snapshot) as before:
            try:
                now = await run_sync(scan_now, before.manifest)
            except (Refusal, OSError) as error:
                why = error.message if isinstance(error, Refusal) else _explain(error)
                return Drift(str(directory), notes=[f"{directory} cannot be compared: {why}"])
            drift = await _compare(before, _Side(now), texts if patches else None)
            bare = await run_sync(bare_pointers, before.manifest, Path(now.workspace))
        note = f"Only a Git LFS pointer is in place of the content of {list_some(bare)}. Run `git lfs pull`."
        return replace(drift, notes=[*drift.notes, note]) if bare else drift

    async def between(self, before: Snapshot, after: Snapshot) -> Drift:
        async with self._open(before) as was, self._open(after) as now:
            return await _compare(was, now, {})

    async def uncommitted(self, snapshot: Snapshot) -> Drift:
        async with self._open(snapshot) as side, _scratch() as folder:
            comparison = await run_sync(comparing.uncommitted, side.manifest)
            return await _describe(comparison, (side, side), {}, folder, [])

    async def unpushed(self, snapshot: Snapshot) -> Drift:
        async with self._open(snapshot) as side, _scratch() as folder:
            repository, after = side.manifest.repository, comparing.as_committed(side.manifest)
            if not (repository and repository.pack) or repository.commit in (None, *repository.bases):
                return Drift(after.workspace)
            packs: list[Path] = []
            try:
                work = await run_sync(comparing.unpushed, after, packs)
            except Refusal:  # The original repository is gone. It was tried first because unpacking is slow.
                packs = await _fetch(side, [repository.pack.sha256], folder)
                work = await run_sync(comparing.unpushed, after, packs)
            whole = await run_sync(comparing.compare, work.before, after, packs)
            own = Comparison([pair for pair in whole.pairs if pair.path in work.touched], work.notes)
            drift = await _describe(own, (_Side(work.before), _Side(after)), {}, folder, packs)
            # First, so that a limit on the number of files does not hide what is easiest to miss.
            return replace(drift, changes=[*work.without_patch(own), *drift.changes])

    async def restore(self, snapshot: Snapshot, into: str, caller: Caller, *, home: bool) -> Restored:
        from .restore import rebuild

        target = await run_sync(admit, self.policy, into, caller)
        async with self.pool.open(_stored(snapshot)) as opened:
            manifest = await run_sync(parse, opened.manifest)
            where = await run_sync(home_directory) if home else None
            return await rebuild.restore(
                opened, manifest, target, home=where, policy=self.policy, progress=self.progress
            )

    @asynccontextmanager
    async def _open(self, snapshot: Snapshot) -> AsyncGenerator[_Side]:
        async with self.pool.open(_stored(snapshot)) as opened:
            yield _Side(await run_sync(parse, opened.manifest), opened)


def _stored(snapshot: Snapshot) -> StoredSnapshot:
    if "shelf" not in snapshot or "digest" not in snapshot:
        raise Refusal("NOT_FOUND", "Nothing was stored for that snapshot.")
    return StoredSnapshot(snapshot["shelf"], snapshot["digest"])


async def _compare(before: _Side, after: _Side, texts: dict[str, bytes] | None) -> Drift:
    async with _scratch() as folder:
        packs: list[Path] = []
        if before.manifest.commit != after.manifest.commit:
            for side in (before, after):
                pack = side.manifest.repository and side.manifest.repository.pack
                packs += await _fetch(side, [pack.sha256] if pack else [], folder)
        comparison = await run_sync(comparing.compare, before.manifest, after.manifest, packs)
        return await _describe(comparison, (before, after), texts, folder, packs)


async def _describe(
    comparison: Comparison,
    sides: tuple[_Side, _Side],
    texts: dict[str, bytes] | None,
    folder: Path,
    packs: list[Path],
) -> Drift:
    """Fetch the texts that patches need, and build the result. If `texts` is None there are no patches."""
    files: list[Path] = []
    batches: list[Path] = []
    if texts is not None and comparison.pairs:
        wanted = comparison.blobs_to_patch() - texts.keys()
        for side in sides:
            files += await _fetch(side, wanted & {each.blob.sha256 for each in side.manifest.files}, folder)
            originals = side.manifest.originals
            batches += await _fetch(side, [originals.sha256] if originals else [], folder)

    def describe() -> Drift:
        if texts is not None:
            texts.update((file.name, file.read_bytes()) for file in files)
            texts.update(each for file in batches for each in objects.unbatch(file.read_bytes()))
            texts.update(
                comparing.texts_from_git(comparison, [each.manifest for each in sides], packs, texts)
            )
        return Drift(sides[1].manifest.workspace, comparing.changes(comparison, texts), comparison.notes)

    return await run_sync(describe)


async def _fetch(side: _Side, digests: Iterable[str], folder: Path) -> list[Path]:
    """Fetch the blobs that are not in the folder yet, and return their paths."""
    files = await run_sync(lambda: [folder / each for each in digests if not (folder / each).exists()])
    if side.opened is None or not files:
        return []
    await side.opened.fetch({file.name: str(file) for file in files})
    return files


@asynccontextmanager
async def _scratch() -> AsyncGenerator[Path]:
    stack = ExitStack()
    try:
        yield await run_sync(stack.enter_context, scratch())
    finally:
        # A failed clean-up must not fail finished work. The next scratch folder will remove what is left.
        with anyio.CancelScope(shield=True), suppress(OSError):
            await run_sync(stack.close)


def _explain(error: OSError) -> str:
    return readable(f"{error.strerror} ({error.filename})." if error.filename else f"{error.strerror}.")


def _summary(manifest: Manifest, stored: StoredSnapshot, size: int) -> Snapshot:
    snapshot = Snapshot(
        workspace=manifest.workspace,
        digest=stored.digest,
        shelf=stored.shelf,
        files=len(manifest.files) + len(manifest.home),
        bytes=size,
        gaps=_first_gaps(manifest.gaps),
    )
    if manifest.repository and manifest.repository.branch:
        snapshot["branch"] = readable(manifest.repository.branch)
    if manifest.repository and manifest.repository.head:
        snapshot["commit"] = manifest.repository.head
    return snapshot


def _first_gaps(omissions: tuple[Omission, ...]) -> list[Gap]:
    """Every view includes these, so their number is limited. The manifest has them all."""
    shown = omissions if len(omissions) <= _MAX_GAPS else omissions[: _MAX_GAPS - 1]
    gaps = [Gap(path=shorten(each.path, 300), reason=shorten(each.reason, 500)) for each in shown]
    if rest := len(omissions) - len(shown):
        gaps.append(Gap(path="…", reason=f"{rest:,} more are left out."))
    return gaps
