"""Finds what must change in a target's work tree. Nothing here writes to the target.

Each path may contain either what the target's own commit has, or what the snapshot wants. Anything else is
somebody's work, and the restore is refused. A restore only ever changes a path from the first to the second.
So the same rule accepts a restore that crashed halfway, and refuses one that a person has edited since,
without needing a journal.
"""

import hashlib
import os
import stat
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path

from ....core.errors import Refusal
from ..disk import Span, is_folder
from ..git import objects
from ..git.process import Git
from ..manifest import GITLINK, IndexEntry
from ..names import list_some, parents, printable
from .wanted import Wanted, WantedFile

_LONGEST_TEXT = 64 << 20


@dataclass(frozen=True, slots=True)
class TargetSurvey:
    found: Mapping[str, os.stat_result]
    write: list[str]
    delete: list[str]
    make: list[str]
    prune: list[str]
    """The folders to remove, the deepest first."""
    others: list[str]
    """Extra files that are not in the way. They may stay if git ignores them."""

    @property
    def changes(self) -> bool:
        return bool(self.write or self.delete or self.make or self.prune)


def has_other_work(into: Path, what: str) -> Refusal:
    return Refusal(
        "INVALID_REQUEST",
        f"{printable(str(into))} contains other work: {what}. It was left as it is. "
        "Restore into a new or empty directory, or a clean clone.",
    )


def survey(
    into: Path,
    wanted: Wanted,
    tree: list[IndexEntry],
    *,
    ignoring: Collection[str],
    skipped: Collection[str],
    object_format: str,
    filemode: bool,
) -> TargetSurvey:
    """`tree` is the target's commit. Paths that the snapshot `skipped` are left for the person to supply."""
    committed = {str(each.path): each for each in tree if each.mode != GITLINK}
    found, folders = _walk(into, ignoring, wanted.nested)
    correct, delete, others, work = set[str](), list[str](), list[str](), list[str]()
    for path, seen in found.items():
        entry, record = wanted.files.get(path), committed.get(path)
        if entry or record:
            oid = _id_of(into / path, seen, object_format)
            if entry and oid == entry.oid and _same_kind(seen, entry, filemode):
                correct.add(path)
                continue
            if record and _same_kind(seen, WantedFile.of_entry(record), filemode):
                if oid == record.oid or (oid and _id_with_lf(into / path, seen, object_format) == record.oid):
                    delete += [] if entry else [path]
                    continue
                if oid and _id_of_lfs_pointer(into / path, seen, object_format) == record.oid:
                    delete += [] if entry else [path]
                    correct.update([path] if entry and entry.oid == record.oid else [])
                    continue
        if path in wanted.folders and stat.S_ISLNK(seen.st_mode):
            raise has_other_work(into, f"{printable(path)} is a symlink, where a folder would go")
        if path in wanted.folders or any(parent in wanted.files for parent in parents(path)):
            work.append(path)
        elif path in skipped or any(parent in skipped for parent in parents(path)):
            correct.add(path)
        else:
            (work if entry or record else others).append(path)
    work += [f"{path} (deleted)" for path in committed if path in wanted.files and path not in found]
    if work:
        raise has_other_work(into, list_some(work, show=printable))

    emptied = {
        parent for each in tree if each.path not in wanted.files for parent in parents(f"{each.path}/")
    } | {each for each in folders if any(path in wanted.files for path in parents(f"{each}/"))}
    prune = (emptied & folders) - wanted.folders
    staying = (found.keys() - set(delete)) | (folders - prune)
    prune -= {parent for path in staying for parent in parents(path)}
    write = sorted(wanted.files.keys() - correct)
    return TargetSurvey(
        found, write, delete, sorted(wanted.folders - folders), sorted(prune, reverse=True), others
    )


def not_ignored(
    git: Git, paths: list[str], rules: Mapping[str, Span], excludes: bytes, tree: Path
) -> set[str]:
    """Uses the snapshot's `.gitignore` files, since the target's own change during a restore."""
    tree.mkdir()
    for path, content in rules.items():
        (tree / path).parent.mkdir(parents=True, exist_ok=True)
        (tree / path).write_bytes(content.read())
    (git.directory / "info" / "exclude").write_bytes(excludes)
    git = git._replace(work_tree=tree, environment={"GIT_LITERAL_PATHSPECS": None})
    asked = objects.lines((f"./{path}" for path in paths), "\0")
    ignored = objects.records(git.run("check-ignore", "--no-index", "-z", "--stdin", input=asked, ok=(0, 1)))
    return set(paths) - {path.removeprefix("./") for path in ignored}


def _walk(
    into: Path, ignoring: Collection[str], nested: Collection[str]
) -> tuple[dict[str, os.stat_result], set[str]]:
    found, folders, pending = dict[str, os.stat_result](), set[str](), [""]
    while pending:
        prefix = pending.pop()
        for child in (into / prefix).iterdir():
            if (path := prefix + child.name) in ignoring:
                continue
            if not is_folder(seen := child.lstat()) or child.name == ".git":
                found[path] = seen
                continue
            folders.add(path)
            if path not in nested:
                pending.append(f"{path}/")
    return found, folders


def _same_kind(seen: os.stat_result, entry: WantedFile, filemode: bool) -> bool:
    if entry.symlink or not stat.S_ISREG(seen.st_mode):
        return entry.symlink and stat.S_ISLNK(seen.st_mode)
    if entry.mode is not None and filemode:
        return seen.st_mode & 0o777 == entry.mode
    return not filemode or bool(seen.st_mode & 0o100) == entry.executable


def _id_of(path: Path, seen: os.stat_result, object_format: str) -> str | None:
    if stat.S_ISLNK(seen.st_mode):
        destination = os.readlink(os.fsencode(path))  # noqa: PTH115 - a Path would normalise it.
        return objects.blob_id(destination, object_format)
    if stat.S_ISREG(seen.st_mode):
        return objects.blob_id(Span(path, seen.st_size), object_format)
    return None


def _id_with_lf(path: Path, seen: os.stat_result, object_format: str) -> str | None:
    """A clean checkout may have converted its line endings."""
    if not stat.S_ISREG(seen.st_mode) or seen.st_size > _LONGEST_TEXT:
        return None
    return objects.blob_id(path.read_bytes().replace(b"\r\n", b"\n"), object_format)


def _id_of_lfs_pointer(path: Path, seen: os.stat_result, object_format: str) -> str | None:
    """A clean checkout has the content where its commit has a pointer, and we may not run the filter."""
    if not stat.S_ISREG(seen.st_mode):
        return None
    with path.open("rb") as file:
        digest = hashlib.file_digest(file, "sha256").hexdigest()
    return objects.pointer_id(digest, seen.st_size, object_format)
