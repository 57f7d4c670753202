"""Turning a directory into a manifest and its blobs, and those into the brief that a view shows."""

from dataclasses import replace
from pathlib import Path
from typing import Any, cast

from ....core.errors import Refusal
from ....core.identity.authority import Caller
from ....core.model import Gap, Snapshot
from ....core.text import shorten
from ....core.workspaces import StoredSnapshot
from ..git import history, objects, status
from ..git.checkout import Checkout, borrow, is_registered, locate, remotes, shallow
from ..git.process import Git, beside
from ..git.status import GITLINK
from ..manifest import Blob, IndexEntry, Manifest, Omission, Repository, readable
from ..patches import MAX_TEXT_BYTES
from ..policy import WorkspacePolicy, reaches
from . import agent_state, large_files, reading, scanning, sensitive
from .reading import Progress, Spool
from .scanning import Scan

MAX_GAPS = 20
_ORIGINALS_BYTES = 4 * 1024 * 1024


def capture(
    directory: Path, policy: WorkspacePolicy, caller: Caller, spool: Spool, progress: Progress | None
) -> Manifest:
    checkout = find(directory, policy, caller)
    with borrow(checkout, spool.folder) as git:
        past = history.unpushed(git, checkout, policy, may_keep=reaches(policy, checkout.root, caller))
        found = status.read(git, checkout, past.commit)
        oids = dict.fromkeys(each.committed.oid for each in found.suspects.values() if each.committed)
        with beside(lambda: objects.first_contents(git, oids, _ORIGINALS_BYTES)) as committed:
            scan = scanning.examine(Scan(checkout, spool.keep, policy.max_file_bytes), git, found, progress)
        staged = vet_index(git, scan)
        pack = _pack(git, [*past.objects, *staged], spool)
        home, home_gaps = agent_state.capture(policy, spool)
        lfs = large_files.keep(git, scan, [*past.objects, *staged], spool)
        gaps = (*past.gaps, *history.left_behind(git, checkout), *scan.omissions(), *home_gaps)
        manifest = describe(directory, scan, past.commit)
        repository = manifest.repository and replace(
            manifest.repository, bases=past.bases, pack=pack, lfs=lfs
        )
        originals = _originals(git, scan, spool, committed.result())
    return replace(manifest, repository=repository, home=tuple(home), gaps=gaps, originals=originals)


def find(directory: Path, policy: WorkspacePolicy, caller: Caller | None) -> Checkout:
    if not directory.is_dir():
        raise Refusal("INVALID_REQUEST", f"{directory} is not a directory. Name the project's folder.")
    checkout = locate(directory)
    folders = filter(None, (checkout.git_dir, checkout.common_dir))
    if caller and not all(reaches(policy, each, caller) for each in folders) and not is_registered(checkout):
        raise Refusal(
            "NOT_ALLOWED",
            f"The repository of {directory} is outside the roots, and does not list this work tree. "
            "Run `git worktree repair`, or ask the operator to add it to PAUSEMESH_WORKSPACE_ROOTS.",
        )
    return checkout


def describe(directory: Path, scan: Scan, commit: str | None) -> Manifest:
    """A manifest of what a scan alone can tell."""
    checkout = scan.checkout
    repository = checkout.git_dir and Repository(
        root=str(checkout.root),
        objects=str(checkout.objects[0]),
        prefix=cast(Any, checkout.prefix or None),
        object_format=checkout.object_format,
        branch=cast(Any, checkout.branch),
        commit=cast(Any, commit),
        head=cast(Any, checkout.head),
        shallow=cast(Any, tuple(shallow(checkout))),
        remotes=remotes(checkout),
        index=tuple(scan.index),
        removed=tuple(scan.removed),
        autocrlf=checkout.autocrlf,
        filemode=checkout.filemode,
    )
    return Manifest(
        workspace=str(directory),
        repository=repository,
        files=tuple(scan.files),
        deleted=tuple(scan.deleted),
        crlf=tuple(scan.crlf),
        folders=tuple(scan.folders),
        skipped=tuple(scan.skipped),
        committed=tuple(scan.committed),
        excludes=checkout.excludes,
        inode=directory.stat().st_ino,
    )


def vet_index(git: Git, scan: Scan) -> list[str]:
    """Take out of the index's records what may not be kept. Returns the blobs of the rest."""
    blobs: dict[str, list[IndexEntry]] = {}
    for record in scan.index:
        if record.mode != GITLINK and not record.intent_to_add:
            blobs.setdefault(record.oid, []).append(record)
    sizes = objects.sizes(git, blobs)
    barred: dict[str, str] = {}
    for oid, records in blobs.items():
        if oid not in sizes:
            barred |= {each.path: "The repository lacks its content." for each in records}
        elif sizes[oid] > scan.max_file_bytes:
            barred |= {each.path: reading.oversized(scan.max_file_bytes) for each in records}
            del sizes[oid]
    for oid, content in objects.contents(git, sizes):
        files = (each for each in blobs[oid] if each.mode != "120000")
        named = (
            each.path
            for each in files
            if sensitive.is_secret(f"{scan.checkout.root.name}/{each.path}", content)
        )
        barred |= dict.fromkeys(named, sensitive.REASON)
    for path, reason in barred.items():
        scan.gaps.setdefault(path, f"Its staged version is left out. {reason}")
    scan.index = [each for each in scan.index if each.path not in barred]
    return sorted({each.oid for each in scan.index if each.oid in sizes and not each.intent_to_add})


def brief(manifest: Manifest, stored: StoredSnapshot, size: int) -> Snapshot:
    snapshot = Snapshot(
        workspace=manifest.workspace,
        digest=stored.digest,
        shelf=stored.shelf,
        files=len(manifest.files) + len(manifest.home),
        bytes=size,
        gaps=bounded(manifest.gaps),
    )
    if manifest.repository and manifest.repository.branch:
        snapshot["branch"] = readable(manifest.repository.branch)
    if manifest.repository and manifest.repository.head:
        snapshot["commit"] = manifest.repository.head
    return snapshot


def bounded(omissions: tuple[Omission, ...]) -> list[Gap]:
    """Every view carries these. The manifest has them all."""
    shown = omissions if len(omissions) <= MAX_GAPS else omissions[: MAX_GAPS - 1]
    gaps = [Gap(path=shorten(each.path, 300), reason=shorten(each.reason, 500)) for each in shown]
    if rest := len(omissions) - len(shown):
        gaps.append(Gap(path="…", reason=f"{rest:,} more are left out."))
    return gaps


def _pack(git: Git, lines: list[str], spool: Spool) -> Blob | None:
    if not lines:
        return None
    file = spool.folder / "pack"
    with file.open("wb") as output:
        # One thread gives the same bytes each time, so that the pool keeps them once.
        options = ("--stdout", "-q", "--threads=1", "--delta-base-offset", "--window-memory=64m")
        git.run("pack-objects", *options, input=objects.lines(lines), output=output)
    return spool.adopt(file)


def _fitting(sizes: dict[str, int], room: int) -> dict[str, int]:
    chosen: dict[str, int] = {}
    for oid, size in sizes.items():
        if size <= min(MAX_TEXT_BYTES, room - 100):
            chosen[oid] = size
            room -= size + 100
    return chosen


def _originals(git: Git, scan: Scan, spool: Spool, known: dict[str, bytes]) -> Blob | None:
    """They only serve diffs, so they never take a snapshot past its limit."""
    paths = {each.oid: each.path for each in scan.committed if each.path not in scan.withheld}
    room = min(_ORIGINALS_BYTES, (spool.limit - spool.size) // 2)
    sizes = {oid: len(each) for oid, each in known.items()} | objects.sizes(git, paths.keys() - known.keys())
    chosen = _fitting({oid: sizes[oid] for oid in paths if oid in sizes}, room)
    unread = {oid: size for oid, size in chosen.items() if oid not in known}
    contents = known | dict(objects.contents(git, unread))
    texts = objects.batch(
        (oid, content)
        for oid in chosen
        if (content := contents.get(oid)) is not None
        and b"\0" not in content
        and not sensitive.is_secret(paths[cast(Any, oid)], content)
    )
    return spool.keep(texts) if texts else None
