"""Rebuilds a snapshot in a directory.

A restore first fetches every blob into a scratch folder, and works out the files and the index that it wants
(`wanted.py`). It then compares those with the target's files (`survey.py`) and repository (`target.py`), and
refuses if any work would be lost. Only then does it write: objects, files, index and branch, in that order.
Each write is atomic and leaves a target that the checks still accept, so a restore that crashed can simply be
repeated.
"""

import os
import stat
from collections.abc import Mapping
from contextlib import suppress
from hashlib import sha256
from pathlib import Path

from anyio import to_thread

from ....core.errors import Refusal
from ....core.model import Gap
from ....core.workspaces import OpenSnapshot, Restored
from .. import disk, sensitive
from ..capture import snapshot
from ..capture.scanning import IN_LFS
from ..disk import Span
from ..git import objects, status
from ..git.checkout import borrow, locate
from ..git.process import new_git_dir, quoted
from ..locks import locked, scratch
from ..manifest import IndexEntry, Manifest, ManifestFile, encode, is_safe
from ..names import list_some, parents, printable, readable
from ..policy import WorkspacePolicy
from ..reading import Progress
from . import target
from .survey import TargetSurvey, has_other_work, not_ignored, survey
from .wanted import Wanted, WantedFile, bad_snapshot, build_index, dump_blobs, index_records, work_tree

_BATCH = 200
_HOME_PART = ".pausemesh-restoring"


async def restore(
    opened: OpenSnapshot,
    manifest: Manifest,
    into: Path,
    *,
    home: Path | None = None,
    policy: WorkspacePolicy | None = None,
    progress: Progress | None = None,
) -> Restored:
    """Restore `into` a path that the policy has admitted. With `home`, restore the agent's files too."""
    report: Progress = progress or (lambda stage, done, total: None)
    try:
        if (seen := disk.lstat(into)) and not disk.is_folder(seen):
            what = "a symlink" if stat.S_ISLNK(seen.st_mode) else "not a directory"
            raise has_other_work(into, f"it is {what}")
        refused: dict[str, str] = {}
        if home:
            refused = await to_thread.run_sync(
                snapshot.refused_home_files, policy or WorkspacePolicy(), manifest.home, home
            )
        at_home = [each for each in manifest.home if home and each.path not in refused]
        with scratch() as folder:
            await _fetch(opened, manifest, at_home, folder / "blobs", report)
            missing = await to_thread.run_sync(_restore, manifest, into, home, at_home, folder, report)
    except OSError as error:
        where = f" ({printable(os.fsdecode(error.filename2 or error.filename))})" if error.filename else ""
        raise Refusal(
            "INVALID_REQUEST",
            f"The restore into {printable(str(into))} stopped: {error.strerror or error}{where}. "
            "Fix that and repeat it, or choose another directory.",
        ) from None
    missing += [Gap(path=f"~/{readable(path)}", reason=reason) for path, reason in refused.items()]
    return Restored(readable(str(into)), missing)


async def _fetch(
    opened: OpenSnapshot, manifest: Manifest, at_home: list[ManifestFile], blobs: Path, report: Progress
) -> None:
    await to_thread.run_sync(blobs.mkdir)
    needed = [each.blob for each in (*manifest.files, *at_home)]
    if manifest.repository:
        needed += filter(None, (manifest.repository.pack, *manifest.repository.lfs))
    digests = sorted({each.sha256 for each in needed})
    for start in range(0, len(digests), _BATCH):
        report("fetching", start, len(digests))
        await opened.fetch({digest: str(blobs / digest) for digest in digests[start : start + _BATCH]})
    report("fetching", len(digests), len(digests))


def _restore(
    manifest: Manifest,
    into: Path,
    home: Path | None,
    at_home: list[ManifestFile],
    folder: Path,
    report: Progress,
) -> list[Gap]:
    with locked(into):
        conversions = _rebuild(manifest, into, folder, report)
        missing = [*_still_missing(manifest, into), *conversions]
    if at_home and home:
        with locked(home.resolve()):
            for done, each in enumerate(at_home, 1):
                if reason := _restore_at_home(each, Span.of_file(folder / "blobs" / each.blob.sha256), home):
                    missing.append(Gap(path=f"~/{readable(each.path)}", reason=reason))
                report("home", done, len(at_home))
    return missing


def _still_missing(manifest: Manifest, into: Path) -> list[Gap]:
    """List the snapshot's gaps, except Git LFS content that the clone has. `survey` has verified that."""
    workspace = into / manifest.prefix
    return [
        Gap(path=readable(each.path), reason=readable(each.reason))
        for each in manifest.gaps
        if not (each.reason == IN_LFS and is_safe(each.path) and disk.lstat(workspace / each.path))
        or objects.is_pointer(workspace / each.path)
    ]


def _rebuild(manifest: Manifest, into: Path, folder: Path, report: Progress) -> list[Gap]:
    repository, blobs = manifest.repository, folder / "blobs"
    object_format = repository.object_format if repository else "sha1"
    # Its name comes from the manifest's digest, so no snapshot can contain it or confuse it with its own.
    staging = into / f".pausemesh-restoring-{sha256(encode(manifest)).hexdigest()[:16]}"
    if (crashed := disk.lstat(staging)) and not disk.is_folder(crashed):
        raise has_other_work(into, staging.name)
    git = new_git_dir(folder / "git", object_format)

    # Work out what is wanted. Until the checks have passed, only the scratch folder is written to.
    report("checking", 0, 1)
    clone = target.find_clone(into) if repository else None
    missing_objects = target.MissingObjects([], set())
    if repository:
        if clone and clone.config.get("extensions.objectformat", "sha1") != object_format:
            raise has_other_work(into, f"its repository does not use {object_format}, as the snapshot's does")
        pack = repository.pack and blobs / repository.pack.sha256
        git, missing_objects = target.gather_objects(git, repository, clone, pack)
    tree, own_tree = objects.tree(git, manifest.commit), objects.tree(git, clone and clone.commit)
    wanted = work_tree(git, manifest, tree, blobs, object_format)
    index_before = clone and disk.lstat(clone.git.directory / "index")
    index = index_records(repository, tree) if repository else []
    if repository:
        build_index(git, index, folder / "stand-ins")

    # Check that none of the target's files would be lost.
    plan = survey(
        into,
        wanted,
        own_tree,
        ignoring={staging.name, *([".git"] if clone else [])},
        skipped={each.path for each in manifest.skipped},
        object_format=object_format,
        filemode=os.name != "nt" and not (clone and clone.config.get("core.filemode") == "false"),
    )
    rules = [
        path for path, each in wanted.files.items() if Path(path).name == ".gitignore" and not each.symlink
    ]
    entries = {path: wanted.files[path] for path in (*plan.write, *rules)}
    stored = dump_blobs(
        git, (each.oid for each in entries.values() if not each.content), blobs / "tree", repository
    )
    spans = {path: each.content or stored[each.oid] for path, each in entries.items()}
    for path, each in entries.items():
        if each.symlink and (not 0 < spans[path].size < 4096 or b"\0" in spans[path].read()):
            raise bad_snapshot(f"{printable(path)} is not a valid symlink")
    if plan.others:
        excludes = objects.lines(manifest.excludes) + (clone.read("info/exclude") if clone else b"")
        ignore_files = {path: spans[path] for path in rules}
        if work := not_ignored(git, plan.others, ignore_files, excludes, folder / "rules"):
            raise has_other_work(into, list_some(work, show=printable))

    # Check that none of its staged changes or commits would be lost.
    new_index = new_head = repository is not None
    locks: list[Path] = []
    if repository and clone:
        empty_tree = git.run("hash-object", "-t", "tree", "--stdin").decode("ascii").strip()
        new_index = target.index_differs(into, git, clone, own_tree, empty_tree)
        new_head = (clone.ref, clone.commit) != (target.ref_of(repository), repository.commit)
    lfs_blobs = target.missing_lfs(clone, repository) if repository else []
    needed = plan.changes or new_index or new_head or missing_objects.packs or lfs_blobs or crashed
    if repository and clone and needed:
        target.check_refs(into, git, repository, clone)
        locks = target.stale_locks(into, clone, repository, crashed=crashed is not None)
    report("checking", 1, 1)

    if needed:
        # The staging folder stays until the end. After a crash, it shows that the locks in .git are stale.
        staging.mkdir(exist_ok=True)
        disk.sync(into)
        for each in locks:
            each.unlink()
        if disk.lstat(staging / "git"):
            disk.remove_tree(staging / "git")
        if clone:
            target.add_objects(clone.common, missing_objects)
        elif repository:
            clone = target.create(into, staging, repository, missing_objects)
        if clone:
            for content in lfs_blobs:
                target.add_lfs(clone, content, blobs / content.sha256)
        _write_files(into, staging / "part", plan, entries, spans, report)
        # A crashed restore may have synced none of the folders that it wrote to.
        touched = {*plan.write, *plan.delete, *plan.make, *plan.prune, *(wanted.files if crashed else ())}
        for each in {"", *(parent for path in touched for parent in parents(path))}:
            with suppress(FileNotFoundError, NotADirectoryError):
                if not disk.find_obstacle(into, each):
                    disk.sync(into / each)
        if repository and clone:
            if new_index:
                target.set_index(into, git, clone, index_before)
            target.set_head(clone, repository)
        disk.remove_tree(staging)
        disk.sync(into)
    return _conversion_gaps(manifest, into, wanted, index)


def _conversion_gaps(manifest: Manifest, into: Path, wanted: Wanted, index: list[IndexEntry]) -> list[Gap]:
    """List the files that git will show as changed because this copy lacks a filter or a setting."""
    staged = {each.path: each.oid for each in index if not (each.stage or each.intent_to_add)}
    differing = [
        each
        for each in manifest.files
        if each.path in staged and not each.symlink and wanted.files[each.path].oid != staged[each.path]
    ]
    repository = manifest.repository
    if repository is None or not (differing or manifest.crlf or repository.lfs):
        return []
    checkout, reasons = locate(into), dict[str, str]()
    with borrow(checkout) as git:
        attributes = status.attributes(git, [each.path for each in differing])
        filters = {
            path: name
            for path, each in attributes.items()
            if (name := each.get("filter", "unset")) != "unset"
        }
        for path, name in filters.items():
            if not any(checkout.config.get(f"filter.{name}.{key}") for key in ("clean", "process")):
                reasons[path] = (
                    f"Git may show it as changed until this copy has the filter `{printable(name)}`."
                )
        # Git showed these as unchanged in the original.
        if plain := [
            each for each in differing if each.oid == staged[each.path] and each.path not in filters
        ]:
            asked = objects.lines(quoted(each.path) for each in plain)
            names = git.run("hash-object", "--stdin-paths", input=asked).decode().split()
            reason = "Git shows it as changed: the original had a filter or conversion that this copy lacks."
            reasons |= {each.path: reason for each, oid in zip(plain, names, strict=True) if oid != each.oid}
    gaps = [
        Gap(path=readable(path.removeprefix(manifest.prefix)), reason=why)
        for path, why in sorted(reasons.items())
    ]
    if manifest.crlf and repository.autocrlf != "false" and checkout.autocrlf == "false":
        reason = "The original had core.autocrlf set. This copy has not, so files with CRLF look changed."
        gaps.append(Gap(path=".", reason=reason))
    if repository.lfs and checkout.config.get("lfs.storage"):
        reason = "Git LFS content was put in .git/lfs. Copy it to the folder that lfs.storage names."
        gaps.append(Gap(path=".", reason=reason))
    return gaps


def _write_files(
    into: Path,
    part: Path,
    plan: TargetSurvey,
    entries: Mapping[str, WantedFile],
    spans: Mapping[str, Span],
    report: Progress,
) -> None:
    def unchanged_path(path: str) -> Path:
        blocked = disk.find_obstacle(into, path.rpartition("/")[0])
        if blocked or _stamp(disk.lstat(into / path)) != _stamp(plan.found.get(path)):
            raise target.changed_meanwhile(path)
        return into / path

    for path in plan.delete:
        disk.delete(unchanged_path(path))
    for path in plan.prune:
        if disk.find_obstacle(into, path):
            raise target.changed_meanwhile(path)
        (into / path).rmdir()
    for path in plan.make:
        disk.make_folder(into, path)
    for done, path in enumerate(plan.write, 1):
        _write_part(part, entries[path], spans[path])
        disk.retry_if_read_only(part.replace, unchanged_path(path))
        report("writing", done, len(plan.write))


def _stamp(seen: os.stat_result | None) -> tuple[int, ...] | None:
    return seen and (seen.st_ino, seen.st_mode, seen.st_size, seen.st_mtime_ns)


def _write_part(part: Path, entry: WantedFile, content: Span) -> None:
    if entry.symlink:
        disk.delete(part)
        os.symlink(content.read(), part)  # noqa: PTH211 - a Path would normalise the destination.
    else:
        disk.write_part(part, content.chunks(), mode=entry.mode, executable=entry.executable)


def _restore_at_home(file: ManifestFile, content: Span, home: Path) -> str | None:
    """Return why the file was not restored, if so. A conflict at home does not fail the whole restore."""
    folder, path = file.path.rpartition("/")[0], home / file.path
    if sensitive.is_secret(file.path, content.read()):
        return sensitive.REASON
    try:
        if link := disk.find_obstacle(home, folder):
            return f"~/{readable(link)} is a symlink or a file, and nothing is written through it."
        if seen := disk.lstat(path):
            if file.symlink and stat.S_ISLNK(seen.st_mode):
                same = os.readlink(os.fsencode(path)) == content.read()  # noqa: PTH115
            else:
                alike = not file.symlink and stat.S_ISREG(seen.st_mode) and seen.st_size == content.size
                same = alike and path.read_bytes() == content.read()
            return None if same else "Another version is there, and was kept. Move it away to get this one."
        disk.make_folder(home, folder, 0o700)
        part = path.with_name(_HOME_PART)
        _write_part(part, WantedFile(file.oid, file.symlink, False, file.mode), content)
        if disk.lstat(path):
            disk.delete(part)
            return "Another version appeared there, and was kept."
        part.replace(path)
        for each in (*parents(file.path), ""):
            disk.sync(home / each)
    except (OSError, ValueError) as error:
        return f"It could not be written: {getattr(error, 'strerror', None) or error}."
    return None
