"""Reads a directory into a manifest and its blobs.

A snapshot stores only what a clone lacks. `capture` packs the unpushed commits and the staged blobs, and
copies the files that differ from the last commit. It adds unpushed Git LFS content, and the agent's own files
from the home directory. Whatever it leaves out, such as a credential or a very large file, is listed as a
gap. It never writes to the workspace, and runs none of the repository's hooks or filters.

`rescan` describes the directory again later, for comparing with the snapshot, and stores nothing.
"""

import os
import re
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path, PurePosixPath
from typing import Any, cast

from ....core.errors import Refusal
from ....core.identity.authority import Caller
from .. import disk, reading, sensitive
from ..comparing import MAX_TEXT_BYTES
from ..git import history, objects, status
from ..git.checkout import Checkout, borrow, is_registered, locate, shallow
from ..git.process import Git, in_background
from ..manifest import (
    GITLINK,
    Blob,
    IndexEntry,
    Manifest,
    ManifestFile,
    ObjectId,
    Omission,
    Relative,
    Remote,
    Repository,
    is_safe,
)
from ..names import home, readable, real
from ..policy import WorkspacePolicy, admit, is_within, may_reach
from ..reading import Progress, Spool, copy_exactly
from . import scanning
from .scanning import IN_LFS, Keep, Scan

_LFS_LEFT_OUT = "Its Git LFS content, which no remote has, is left out."
"""Do not reword this: `bare_pointers` looks for it in stored snapshots."""
_ROOM_FOR_THE_MANIFEST = 1024 * 1024
_ORIGINALS_BYTES = 4 * 1024 * 1024


def capture(
    directory: Path, policy: WorkspacePolicy, caller: Caller, spool: Spool, progress: Progress | None
) -> Manifest:
    checkout = _find_checkout(directory, policy, caller)
    scan = Scan(checkout, spool.keep, policy.max_file_bytes)
    with borrow(checkout, spool.folder) as git:
        unpushed = history.unpushed(git, checkout, policy, may_keep=may_reach(policy, checkout.root, caller))
        found = status.read(git, checkout, unpushed.commit)
        oids = dict.fromkeys(each.committed.oid for each in found.candidates.values() if each.committed)
        with in_background(lambda: objects.first_contents(git, oids, _ORIGINALS_BYTES)) as committed:
            scanning.examine(scan, git, found, progress)
        staged = _filter_index(git, scan)
        pack = _pack(git, [*unpushed.objects, *staged], spool)
        home, home_gaps = _capture_home(policy, spool)
        lfs = _capture_lfs(git, scan, [*unpushed.objects, *staged], spool)
        gaps = (*unpushed.gaps, *history.left_behind(git, checkout), *scan.omissions(), *home_gaps)
        manifest = _manifest_of(directory, scan, unpushed.commit)
        repository = manifest.repository and replace(
            manifest.repository, bases=unpushed.bases, pack=pack, lfs=lfs
        )
        originals = _originals(git, scan, spool, committed())
    return replace(manifest, repository=repository, home=tuple(home), gaps=gaps, originals=originals)


def rescan(
    before: Manifest, directory: Path, policy: WorkspacePolicy, caller: Caller | None, keep: Keep
) -> Manifest:
    if not directory.is_dir():
        raise Refusal("NOT_FOUND", "it is gone. Restore the snapshot, and name the copy as the workspace.")
    was = before.repository
    if was is None and not os.path.lexists(directory / ".git"):
        checkout, commit = Checkout(directory), None
    else:
        checkout = _find_checkout(directory, policy, caller)
        if was and checkout.git_dir is None:
            raise Refusal("INVALID_REQUEST", "it is not a git repository, as the snapshot's was.")
        if was and was.prefix and not checkout.prefix and (directory / was.prefix).is_dir():
            # A restore is given the top of the repository, so its caller will name that afterwards.
            return rescan(before, admit(policy, str(directory / was.prefix), caller), policy, caller, keep)
        commit = was.commit if was and checkout.head == was.head else checkout.head
    if was:
        # Another machine's settings must not hide a file, or make one look new.
        config = {**checkout.config, **({"core.autocrlf": was.autocrlf} if was.autocrlf != "false" else {})}
        config |= {} if was.filemode else {"core.filemode": "false"}
        checkout = checkout._replace(config=config, excludes=before.excludes)
    scan = Scan(checkout, keep, policy.max_file_bytes)
    with borrow(checkout) as git:
        scanning.examine(scan, git, status.read(git, checkout, commit))
        _filter_index(git, scan)
    return _manifest_of(directory, scan, commit)


def _find_checkout(directory: Path, policy: WorkspacePolicy, caller: Caller | None) -> Checkout:
    if not directory.is_dir():
        raise Refusal("INVALID_REQUEST", f"{directory} is not a directory. Name the project's folder.")
    checkout = locate(directory)
    folders = filter(None, (checkout.git_dir, checkout.common_dir))
    if (
        caller
        and not all(may_reach(policy, each, caller) for each in folders)
        and not is_registered(checkout)
    ):
        raise Refusal(
            "NOT_ALLOWED",
            f"The repository of {directory} is outside the roots, and does not list this work tree. "
            "Run `git worktree repair`, or ask the operator to add it to PAUSEMESH_WORKSPACE_ROOTS.",
        )
    return checkout


def _manifest_of(directory: Path, scan: Scan, commit: str | None) -> Manifest:
    """Build the parts of a manifest that need only a scan."""
    checkout = scan.checkout
    repository = checkout.git_dir and Repository(
        root=str(checkout.root),
        objects=str(checkout.objects),
        prefix=cast(Any, checkout.prefix or None),
        object_format=checkout.object_format,
        branch=cast(Any, checkout.branch),
        commit=cast(Any, commit),
        head=cast(Any, checkout.head),
        shallow=cast(Any, tuple(shallow(checkout))),
        remotes=_remotes(checkout),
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


def _filter_index(git: Git, scan: Scan) -> list[str]:
    """Remove the staged entries that may not be stored, and return the blob ids of the rest."""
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
        for path in (each.path for each in blobs[oid] if each.mode != "120000"):
            if sensitive.is_secret(f"{scan.checkout.root.name}/{path}", content):
                barred[path] = sensitive.REASON
    for path, reason in barred.items():
        scan.gaps.setdefault(path, f"Its staged version is left out. {reason}")
    scan.index = [each for each in scan.index if each.path not in barred]
    return sorted({each.oid for each in scan.index if each.oid in sizes and not each.intent_to_add})


def _pack(git: Git, lines: list[str], spool: Spool) -> Blob | None:
    if not lines:
        return None
    file = spool.folder / "pack"
    with file.open("wb") as output:
        # With one thread the pack has the same bytes each time, so the pool stores it only once.
        options = ("--stdout", "-q", "--threads=1", "--delta-base-offset", "--window-memory=64m")
        git.run("pack-objects", *options, input=objects.lines(lines), output=output)
    return spool.adopt(file)


def _originals(git: Git, scan: Scan, spool: Spool, known: dict[str, bytes]) -> Blob | None:
    """Store the committed versions of changed files. Only diffs use them, so they get only spare room."""
    paths = {each.oid: each.path for each in scan.committed if each.path not in scan.secret_paths}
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


def _fitting(sizes: dict[str, int], room: int) -> dict[str, int]:
    chosen: dict[str, int] = {}
    for oid, size in sizes.items():
        if size <= min(MAX_TEXT_BYTES, room - 100):
            chosen[oid] = size
            room -= size + 100
    return chosen


def _capture_lfs(git: Git, scan: Scan, unpushed: Iterable[str], spool: Spool) -> tuple[Blob, ...]:
    """Store the Git LFS content of `unpushed` objects. Each is a line with an id, and perhaps a path."""
    checkout = scan.checkout
    if checkout.common_dir is None:
        return ()
    storage = checkout.common_dir / (checkout.config.get("lfs.storage") or "lfs")
    if not scan.smudged and not storage.is_dir():
        return ()
    paths = {oid: path for oid, _, path in (line.partition(" ") for line in unpushed)}
    paths |= {each.oid: each.path for each in (*scan.index, *scan.smudged) if each.oid in paths}
    small = {oid: size for oid, size in objects.sizes(git, paths).items() if size < objects.MAX_POINTER_BYTES}
    wanted = {
        oid: blob for oid, text in objects.contents(git, small) if (blob := objects.parse_pointer(text))
    }
    checked_out = {str(each.oid): checkout.root / each.path for each in scan.smudged}
    kept: dict[str, Blob] = {}
    reasons: dict[str, str] = {}
    # If not everything fits, the current files are kept before their earlier versions.
    for oid in sorted(wanted, key=lambda oid: oid not in checked_out):
        sources = filter(None, (storage / objects.lfs_path(wanted[oid]), checked_out.get(oid)))
        if why := _keep_lfs_blob(wanted[oid], paths[oid], sources, spool, scan.max_file_bytes):
            reasons[oid] = f"{_LFS_LEFT_OUT} {why}"
            scan.gaps.setdefault(paths[oid], f"The Git LFS content of an unpushed version is left out. {why}")
        else:
            kept[oid] = wanted[oid]
    for each in scan.smudged:
        if each.oid in reasons:
            scan.gaps[each.path] = reasons[each.oid]
        elif (blob := kept.get(each.oid)) and objects.pointer_id(
            blob.sha256, blob.size, checkout.object_format
        ) == each.oid:
            mode = (checkout.root / each.path).lstat().st_mode & 0o777
            mode = mode if checkout.filemode else 0o755 if each.mode == "100755" else 0o644
            scan.files.append(ManifestFile(each.path, blob, each.oid, mode))
            scan.committed.append(each)
            del scan.gaps[each.path]
    return tuple(sorted(set(kept.values()), key=lambda each: each.sha256))


def _keep_lfs_blob(
    blob: Blob, path: str, sources: Iterable[Path], spool: Spool, max_file_bytes: int
) -> str | None:
    """Return why the blob is left out, or None if it was kept."""
    if blob.sha256 in spool.blobs:
        return None
    room = spool.limit - spool.size
    if blob.size > max(room - _ROOM_FOR_THE_MANIFEST, room // 2):
        return "It does not fit in the snapshot. Push it, or raise PAUSEMESH_MAX_SNAPSHOT_BYTES."
    copy = spool.folder / blob.sha256
    if not any(copy_exactly(source, copy, blob) for source in sources):
        return "The repository lacks it."
    if sensitive.is_secret(path, copy.read_bytes() if blob.size <= max_file_bytes else b""):
        return sensitive.REASON
    spool.adopt(copy)
    return None


def bare_pointers(before: Manifest, directory: Path) -> set[str]:
    """Return the paths that had Git LFS content in the snapshot, but have only a pointer in `directory`."""
    if (repository := before.repository) is None:
        return set()
    kind = repository.object_format
    in_lfs = (f for f in before.files if objects.pointer_id(f.blob.sha256, f.blob.size, kind) == f.oid)
    paths = {each.path.removeprefix(before.prefix) for each in (*in_lfs, *before.skipped)}
    paths |= {
        _as_on_disk(each.path) for each in before.gaps if each.reason.startswith((IN_LFS, _LFS_LEFT_OUT))
    }
    return {readable(path) for path in paths if is_safe(path) and objects.is_pointer(directory / path)}


def _as_on_disk(shown: str) -> str:
    """Undoes `readable`."""
    return re.sub(r"\\x([89a-f][0-9a-f])", lambda byte: chr(0xDC00 + int(byte[1], 16)), shown)


def _capture_home(policy: WorkspacePolicy, spool: Spool) -> tuple[list[ManifestFile], list[Omission]]:
    """Read the agent's own files. A listed path that does not exist is not a gap."""
    if not policy.home_paths:
        return [], []
    top, forbidden = home(), [real(each) for each in policy.forbidden]
    files: dict[str, ManifestFile] = {}
    gaps: dict[str, str] = {}
    waiting: list[str] = []
    for name in (_relative_to_home(top, each) for each in policy.home_paths):
        if real(top / name) == top / name:
            waiting.append(name)
        else:
            gaps[name] = "It is behind a symlink. List the path that the link leads to."
    while waiting:
        name = waiting.pop()
        path = top / name
        try:
            if any(is_within(path, own) for own in forbidden):
                gaps[name] = "PauseMesh's own files are never captured."
            elif not is_safe(name):
                gaps[name] = "It belongs to git, or its name is not safe on every file system."
            elif path.is_dir() and not reading.is_link(path):
                waiting += [f"{name}/{each.name}" for each in path.iterdir()]
            elif (read := disk.read(str(path), policy.max_file_bytes)) is None:
                if os.path.lexists(path):
                    gaps[name] = "It is not a file, a symlink or a folder."
            elif sensitive.is_secret(name, read.content or b""):
                gaps[name] = sensitive.REASON
            elif read.content is None:
                gaps[name] = reading.oversized(policy.max_file_bytes)
            else:
                blob, oid = spool.keep(read.content, read.sha256), objects.blob_id(read.content, "sha1")
                files[name] = ManifestFile(Relative(name), blob, ObjectId(oid), read.mode, read.symlink)
        except OSError as error:
            if error.filename and Path(error.filename).parent == spool.folder:
                raise
            gaps[name] = reading.unreadable(error)
    omissions = [Omission(f"~/{readable(name)}", reason) for name, reason in sorted(gaps.items())]
    return [files[name] for name in sorted(files)], omissions


def refused_home_files(policy: WorkspacePolicy, files: Iterable[ManifestFile], top: Path) -> dict[str, str]:
    """Map each file that may not be restored to the reason.

    A snapshot may come from anywhere, so it is this machine's list of paths that decides.
    """
    listed = [PurePosixPath(_relative_to_home(top, each)) for each in policy.home_paths]
    forbidden = [real(each) for each in policy.forbidden]
    reasons: dict[str, str] = {}
    for each in files:
        if not any(map(PurePosixPath(each.path).is_relative_to, listed)):
            reasons[each.path] = "PAUSEMESH_SNAPSHOT_HOME does not list it here. Add it to get this file."
        elif any(is_within(top / each.path, own) for own in forbidden):
            reasons[each.path] = "PauseMesh's own files are never restored."
    return reasons


def _relative_to_home(top: Path, listed: str | Path) -> str:
    path = Path(os.path.normpath(top / Path(listed).expanduser()))
    for spelling in (top, Path.home()):
        if path != spelling and path.is_relative_to(spelling):
            return path.relative_to(spelling).as_posix()
    raise Refusal(
        "INVALID_REQUEST",
        f"PAUSEMESH_SNAPSHOT_HOME lists {readable(str(listed))}, which is not under the home directory. "
        "List files or folders in it, such as .claude/projects.",
    )


def _remotes(checkout: Checkout) -> tuple[Remote, ...]:
    return tuple(
        Remote(readable(named[1]), readable(_without_credentials(url)))
        for key, url in checkout.config.items()
        if (named := re.fullmatch(r"remote\.(.+)\.url", key))
    )


def _without_credentials(url: str) -> str:
    if url.startswith("ssh://"):
        return re.sub(r"^(ssh://[^/:@]*):[^/]*@", r"\1@", url)
    return re.sub(r"(?<=://).*@|[?#].*", "", url) if "://" in url else url
