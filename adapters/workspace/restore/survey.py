"""What a target's work tree holds, and what must change in it. Nothing here writes to the target.

A path may hold what the target's own commit has, or what the snapshot wants. Anything else is somebody's
work. A restore only ever moves a path from the first to the second, so the same rule tells a crashed
restore, which is carried on, from one that a person has edited since, and needs no journal.
"""

import hashlib
import os
import stat
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from ....core.errors import Refusal
from ..git import objects
from ..git.process import Git
from ..manifest import IndexEntry
from .placing import Span, is_folder, parents
from .wanted import Wanted, WantedFile, fields, lines, named, object_id

_NAMED = 10
_LONGEST_TEXT = 64 << 20


@dataclass(frozen=True, slots=True)
class TargetSurvey:
    found: Mapping[str, os.stat_result]
    write: list[str]
    delete: list[str]
    make: list[str]
    prune: list[str]
    """Folders that go, the deepest first."""
    others: list[str]
    """Files that are in nobody's way. They may stay if they are ignored."""

    @property
    def changes(self) -> bool:
        return bool(self.write or self.delete or self.make or self.prune)


def holds_work(into: Path, what: str) -> Refusal:
    return Refusal(
        "INVALID_REQUEST",
        f"{named(str(into))} holds other work: {what}. It was left as it is. "
        "Restore into a new or empty directory, or a clean clone.",
    )


def listed(paths: Iterable[str]) -> str:
    ordered = sorted(paths)
    more = f" and {len(ordered) - _NAMED:,} more" if len(ordered) > _NAMED else ""
    return ", ".join(map(named, ordered[:_NAMED])) + more


def survey(
    into: Path,
    wanted: Wanted,
    tree: list[IndexEntry],
    *,
    unseen: Collection[str],
    skipped: Collection[str],
    object_format: str,
    filemode: bool,
) -> TargetSurvey:
    """`tree` is the target's commit. What the snapshot `skipped` is the person's to supply."""
    committed = {str(each.path): each for each in tree if each.mode != "160000"}
    found, folders = _walk(into, unseen, wanted.nested)
    settled, delete, others, work = set[str](), list[str](), list[str](), list[str]()
    for path, seen in found.items():
        entry, record = wanted.files.get(path), committed.get(path)
        if entry or record:
            oid = _identify(into / path, seen, object_format)
            if entry and oid == entry.oid and _same_kind(seen, entry, filemode):
                settled.add(path)
                continue
            if record and _same_kind(seen, _as_entry(record), filemode):
                if oid == record.oid or (oid and _as_lf(into / path, seen, object_format) == record.oid):
                    delete += [] if entry else [path]
                    continue
                if oid and _as_lfs_pointer(into / path, seen, object_format) == record.oid:
                    delete += [] if entry else [path]
                    settled.update([path] if entry and entry.oid == record.oid else [])
                    continue
        if path in wanted.folders and stat.S_ISLNK(seen.st_mode):
            raise holds_work(into, f"{named(path)} is a symlink, where a folder would go")
        if path in wanted.folders or any(parent in wanted.files for parent in parents(path)):
            work.append(path)
        elif path in skipped or any(parent in skipped for parent in parents(path)):
            settled.add(path)
        else:
            (work if entry or record else others).append(path)
    work += [f"{path} (deleted)" for path in committed if path in wanted.files and path not in found]
    if work:
        raise holds_work(into, listed(work))

    emptied = {
        parent for each in tree if each.path not in wanted.files for parent in parents(f"{each.path}/")
    } | {each for each in folders if any(path in wanted.files for path in parents(f"{each}/"))}
    prune = (emptied & folders) - wanted.folders
    staying = (found.keys() - set(delete)) | (folders - prune)
    prune -= {parent for path in staying for parent in parents(path)}
    write = sorted(wanted.files.keys() - settled)
    return TargetSurvey(
        found, write, delete, sorted(wanted.folders - folders), sorted(prune, reverse=True), others
    )


def not_ignored(
    git: Git, paths: list[str], rules: Mapping[str, Span], excludes: bytes, tree: Path
) -> set[str]:
    """By the snapshot's `.gitignore` files: the target's own change while a restore runs."""
    tree.mkdir()
    for path, content in rules.items():
        (tree / path).parent.mkdir(parents=True, exist_ok=True)
        (tree / path).write_bytes(content.read())
    (git.directory / "info" / "exclude").write_bytes(excludes)
    git = replace(git, work_tree=tree, environment={"GIT_LITERAL_PATHSPECS": None})
    asked = lines((f"./{path}" for path in paths), "\0")
    ignored = fields(git.run("check-ignore", "--no-index", "-z", "--stdin", input=asked, ok=(0, 1)))
    return set(paths) - {path.removeprefix("./") for path in ignored}


def _walk(
    into: Path, unseen: Collection[str], nested: Collection[str]
) -> tuple[dict[str, os.stat_result], set[str]]:
    found, folders, pending = dict[str, os.stat_result](), set[str](), [""]
    while pending:
        prefix = pending.pop()
        for child in (into / prefix).iterdir():
            if (path := prefix + child.name) in unseen:
                continue
            if not is_folder(seen := child.lstat()) or child.name == ".git":
                found[path] = seen
                continue
            folders.add(path)
            if path not in nested:
                pending.append(f"{path}/")
    return found, folders


def _as_entry(record: IndexEntry) -> WantedFile:
    return WantedFile(record.oid, record.mode == "120000", record.mode == "100755")


def _same_kind(seen: os.stat_result, entry: WantedFile, filemode: bool) -> bool:
    if entry.symlink or not stat.S_ISREG(seen.st_mode):
        return entry.symlink and stat.S_ISLNK(seen.st_mode)
    if entry.mode is not None and filemode:
        return seen.st_mode & 0o777 == entry.mode
    return not filemode or bool(seen.st_mode & 0o100) == entry.executable


def _identify(path: Path, seen: os.stat_result, object_format: str) -> str | None:
    if stat.S_ISLNK(seen.st_mode):
        destination = os.readlink(os.fsencode(path))  # noqa: PTH115 - a Path would normalise it.
        return object_id(object_format, len(destination), [destination])
    if stat.S_ISREG(seen.st_mode):
        return object_id(object_format, seen.st_size, Span(path, seen.st_size).chunks())
    return None


def _as_lf(path: Path, seen: os.stat_result, object_format: str) -> str | None:
    """A clean checkout may have converted its line endings."""
    if not stat.S_ISREG(seen.st_mode) or seen.st_size > _LONGEST_TEXT:
        return None
    text = path.read_bytes().replace(b"\r\n", b"\n")
    return object_id(object_format, len(text), [text])


def _as_lfs_pointer(path: Path, seen: os.stat_result, object_format: str) -> str | None:
    """A clean checkout has the content where its commit has LFS's pointer, and no filter may be asked."""
    if not stat.S_ISREG(seen.st_mode):
        return None
    with path.open("rb") as file:
        digest = hashlib.file_digest(file, "sha256").hexdigest()
    pointer = objects.pointer(digest, seen.st_size)
    return object_id(object_format, len(pointer), [pointer])
