"""Rebuilding a snapshot in a directory: fetch, check everything, and only then write.

The order is objects, files, index, branch. Each step is atomic, and leaves a target that `survey` accepts.
"""

import os
import stat
from collections.abc import Callable, Mapping
from contextlib import suppress
from hashlib import sha256
from pathlib import Path

from anyio import to_thread

from ....core.errors import Refusal
from ....core.model import Gap
from ....core.workspaces import OpenSnapshot, Restored
from .. import sensitive
from ..capture import snapshot
from ..capture.scanning import IN_LFS
from ..git import objects, status
from ..git.checkout import borrow, locate
from ..git.process import Git, quoted
from ..locks import held, remove, scratch
from ..manifest import IndexEntry, Manifest, ManifestFile, encode, is_safe, readable
from ..policy import WorkspacePolicy
from . import target
from .placing import (
    Span,
    delete,
    despite_read_only,
    is_folder,
    look,
    make_folder,
    obstacle,
    parents,
    prepare,
    prepare_link,
    sync,
    whole,
)
from .survey import TargetSurvey, holds_work, listed, not_ignored, survey
from .wanted import (
    Wanted,
    WantedFile,
    build_index,
    contents,
    index_records,
    lay_out,
    lines,
    named,
    tree_of,
    work_tree,
)

Progress = Callable[[str, int, int], None]

_BATCH = 200
_HOME_PART = ".pausemesh-restoring"


def differences(manifest: Manifest, into: Path, wanted: Wanted, index: list[IndexEntry]) -> list[Gap]:
    staged = {each.path: each.oid for each in index if not (each.stage or each.intent_to_add)}
    unlike = [
        each
        for each in manifest.files
        if each.path in staged and not each.symlink and wanted.files[each.path].oid != staged[each.path]
    ]
    repository = manifest.repository
    if repository is None or not (unlike or manifest.crlf or repository.lfs):
        return []
    checkout, reasons = locate(into), dict[str, str]()
    with borrow(checkout) as git:
        attributes = status.attributes(git, [each.path for each in unlike])
        filters = {
            path: name
            for path, each in attributes.items()
            if (name := each.get("filter", "unset")) != "unset"
        }
        for path, name in filters.items():
            if not any(checkout.config.get(f"filter.{name}.{key}") for key in ("clean", "process")):
                reasons[path] = f"Git may show it as changed until this copy has the filter `{named(name)}`."
        # The original's git called these unchanged.
        if plain := [each for each in unlike if each.oid == staged[each.path] and each.path not in filters]:
            asked = objects.lines(quoted(each.path) for each in plain)
            names = git.run("hash-object", "--stdin-paths", input=asked).decode().split()
            reason = "Git shows it as changed: the original had a filter or conversion that this copy lacks."
            reasons |= {each.path: reason for each, oid in zip(plain, names, strict=True) if oid != each.oid}
    prefix = f"{repository.prefix}/" if repository.prefix else ""
    gaps = [
        Gap(path=readable(path.removeprefix(prefix)), reason=why) for path, why in sorted(reasons.items())
    ]
    if manifest.crlf and repository.autocrlf != "false" and checkout.autocrlf == "false":
        reason = "The original had core.autocrlf set. This copy has not, so files with CRLF look changed."
        gaps.append(Gap(path=".", reason=reason))
    if repository.lfs and checkout.config.get("lfs.storage"):
        reason = "Git LFS content was put in .git/lfs. Copy it to the folder that lfs.storage names."
        gaps.append(Gap(path=".", reason=reason))
    return gaps


async def restore(
    opened: OpenSnapshot,
    manifest: Manifest,
    into: Path,
    *,
    home: Path | None = None,
    policy: WorkspacePolicy | None = None,
    progress: Progress | None = None,
) -> Restored:
    """`into` is an absolute path that the caller may name. `progress` is also called from a worker thread."""
    report: Progress = progress or (lambda stage, done, total: None)
    try:
        if (seen := look(into)) and not is_folder(seen):
            raise holds_work(into, "it is a symlink" if stat.S_ISLNK(seen.st_mode) else "it is no directory")
        unwanted: dict[str, str] = {}
        if home:
            unwanted = await to_thread.run_sync(
                snapshot.unwanted, policy or WorkspacePolicy(), manifest.home, home
            )
        at_home = [each for each in manifest.home if home and each.path not in unwanted]
        with scratch() as folder:
            await _fetch(opened, manifest, at_home, folder / "blobs", report)
            missing = await to_thread.run_sync(_restore, manifest, into, home, at_home, folder, report)
    except OSError as error:
        where = f" ({named(os.fsdecode(error.filename2 or error.filename))})" if error.filename else ""
        raise Refusal(
            "INVALID_REQUEST",
            f"The restore into {named(str(into))} stopped: {error.strerror or error}{where}. "
            "Put that right and repeat it, or choose another directory.",
        ) from None
    missing += [Gap(path=f"~/{readable(path)}", reason=reason) for path, reason in unwanted.items()]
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
    with held(into):
        differences = _rebuild(manifest, into, folder, report)
        missing = [*_still_missing(manifest, into), *differences]
    if at_home and home:
        with held(home.resolve()):
            for done, each in enumerate(at_home, 1):
                if reason := _restore_at_home(each, whole(folder / "blobs" / each.blob.sha256), home):
                    missing.append(Gap(path=f"~/{readable(each.path)}", reason=reason))
                report("home", done, len(at_home))
    return missing


def _still_missing(manifest: Manifest, into: Path) -> list[Gap]:
    """A clone may have the LFS content that the snapshot lacks. The survey has checked any such file."""
    workspace = into / ((manifest.repository and manifest.repository.prefix) or "")
    return [
        Gap(path=readable(each.path), reason=readable(each.reason))
        for each in manifest.gaps
        if not (each.reason == IN_LFS and is_safe(each.path) and look(workspace / each.path))
        or objects.is_pointer(workspace / each.path)
    ]


def _rebuild(manifest: Manifest, into: Path, folder: Path, report: Progress) -> list[Gap]:
    repository, blobs = manifest.repository, folder / "blobs"
    object_format = repository.object_format if repository else "sha1"
    # Named for the manifest, so that no snapshot can hold it, and no other snapshot takes it for its own.
    staging = into / f".pausemesh-restoring-{sha256(encode(manifest)).hexdigest()[:16]}"
    if (crashed := look(staging)) and not is_folder(crashed):
        raise holds_work(into, staging.name)
    git = Git(folder / "git")
    lay_out(git.directory, object_format)

    report("checking", 0, 1)
    clone = target.find_clone(into) if repository else None
    supply = target.MissingObjects([], set())
    if repository:
        if clone and clone.config.get("extensions.objectformat", "sha1") != object_format:
            raise holds_work(into, f"its repository does not use {object_format}, as the snapshot's does")
        git, supply = target.gather(
            git, repository, clone, repository.pack and blobs / repository.pack.sha256
        )
    tree, own_tree = tree_of(git, repository and repository.commit), tree_of(git, clone and clone.commit)
    wanted = work_tree(git, manifest, tree, blobs, object_format)
    index_before = clone and look(clone.git.directory / "index")
    index = index_records(repository, tree) if repository else []
    if repository:
        build_index(git, index, folder / "stand-ins")
    plan = survey(
        into,
        wanted,
        own_tree,
        unseen={staging.name, *([".git"] if clone else [])},
        skipped={each.path for each in manifest.skipped},
        object_format=object_format,
        filemode=os.name != "nt" and not (clone and clone.config.get("core.filemode") == "false"),
    )
    rules = [
        path for path, each in wanted.files.items() if Path(path).name == ".gitignore" and not each.symlink
    ]
    entries = {path: wanted.files[path] for path in (*plan.write, *rules)}
    stored = contents(
        git, (each.oid for each in entries.values() if not each.content), blobs / "tree", repository
    )
    spans = {path: each.content or stored[each.oid] for path, each in entries.items()}
    for path, each in entries.items():
        if each.symlink and (not 0 < spans[path].size < 4096 or b"\0" in spans[path].read()):
            raise Refusal("INVALID_REQUEST", f"The snapshot is refused: {named(path)} is no valid symlink.")
    if plan.others:
        excludes = lines(manifest.excludes) + (clone.read("info/exclude") if clone else b"")
        if work := not_ignored(
            git, plan.others, {path: spans[path] for path in rules}, excludes, folder / "rules"
        ):
            raise holds_work(into, listed(work))

    new_index = new_head = repository is not None
    locks: list[Path] = []
    if repository and clone:
        empty_tree = git.run("hash-object", "-t", "tree", "--stdin").decode("ascii").strip()
        new_index = target.index_differs(into, git, clone, own_tree, empty_tree)
        new_head = (clone.ref, clone.commit) != (target.ref_of(repository), repository.commit)
    large = target.lacking_lfs(clone, repository) if repository else []
    needed = plan.changes or new_index or new_head or supply.packs or large or crashed
    if repository and clone and needed:
        target.check_refs(into, git, repository, clone)
        locks = target.left_locks(into, clone, repository, crashed=crashed is not None)
    report("checking", 1, 1)

    if needed:
        # It stays until the very end: it is what says that the locks in .git are a dead restore's.
        staging.mkdir(exist_ok=True)
        sync(into)
        for each in locks:
            each.unlink()
        if look(staging / "git"):
            remove(staging / "git")
        if clone:
            target.add_objects(clone.common, supply)
        elif repository:
            clone = target.create(into, staging, repository, supply)
        if clone:
            for content in large:
                target.add_lfs(clone, content, blobs / content.sha256)
        _write(into, staging / "part", plan, entries, spans, report)
        # A crashed restore may have synced none of the folders that it wrote to.
        touched = {*plan.write, *plan.delete, *plan.make, *plan.prune, *(wanted.files if crashed else ())}
        for each in {"", *(parent for path in touched for parent in parents(path))}:
            with suppress(FileNotFoundError, NotADirectoryError):
                if not obstacle(into, each):
                    sync(into / each)
        if repository and clone:
            if new_index:
                target.set_index(into, git, clone, index_before)
            target.set_head(clone, repository)
        remove(staging)
        sync(into)
    return differences(manifest, into, wanted, index)


def _write(
    into: Path,
    part: Path,
    plan: TargetSurvey,
    entries: Mapping[str, WantedFile],
    spans: Mapping[str, Span],
    report: Progress,
) -> None:
    def as_surveyed(path: str) -> Path:
        if obstacle(into, path.rpartition("/")[0]) or _stamp(look(into / path)) != _stamp(
            plan.found.get(path)
        ):
            raise target.changed_meanwhile(path)
        return into / path

    for path in plan.delete:
        delete(as_surveyed(path))
    for path in plan.prune:
        if obstacle(into, path):
            raise target.changed_meanwhile(path)
        (into / path).rmdir()
    for path in plan.make:
        make_folder(into, path)
    for done, path in enumerate(plan.write, 1):
        _prepare(part, entries[path], spans[path])
        despite_read_only(part.replace, as_surveyed(path))
        report("writing", done, len(plan.write))


def _stamp(seen: os.stat_result | None) -> tuple[int, ...] | None:
    return seen and (seen.st_ino, seen.st_mode, seen.st_size, seen.st_mtime_ns)


def _prepare(part: Path, entry: WantedFile, content: Span) -> None:
    if entry.symlink:
        prepare_link(part, content.read())
    else:
        prepare(part, content.chunks(), mode=entry.mode, executable=entry.executable)


def _restore_at_home(file: ManifestFile, content: Span, home: Path) -> str | None:
    """Why it could not be restored. A home directory is in use, so what is in the way is no refusal."""
    folder, path = file.path.rpartition("/")[0], home / file.path
    if sensitive.is_secret(file.path, content.read()):
        return sensitive.REASON
    try:
        if link := obstacle(home, folder):
            return f"~/{readable(link)} is a symlink or a file, and nothing is written through it."
        if seen := look(path):
            if file.symlink and stat.S_ISLNK(seen.st_mode):
                same = os.readlink(os.fsencode(path)) == content.read()  # noqa: PTH115
            else:
                alike = not file.symlink and stat.S_ISREG(seen.st_mode) and seen.st_size == content.size
                same = alike and path.read_bytes() == content.read()
            return None if same else "Another version is there, and was kept. Move it away to get this one."
        make_folder(home, folder, 0o700)
        part = path.with_name(_HOME_PART)
        _prepare(part, WantedFile(file.oid, file.symlink, False, file.mode), content)
        if look(path):
            delete(part)
            return "Another version appeared there, and was kept."
        part.replace(path)
        for each in (*parents(file.path), ""):
            sync(home / each)
    except (OSError, ValueError) as error:
        return f"It could not be written: {getattr(error, 'strerror', None) or error}."
    return None
