"""Works out, in a scratch folder, which index and which files a restore has to produce."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from ....core.errors import Refusal
from ..disk import Span
from ..git import objects
from ..git.process import Git
from ..manifest import GITLINK, IndexEntry, Manifest, Repository, is_safe
from ..names import parents, printable


@dataclass(frozen=True, slots=True)
class WantedFile:
    """A file or symlink of the work tree."""

    oid: str
    """Git's id for its raw bytes."""
    symlink: bool
    executable: bool
    mode: int | None = None
    content: Span | None = None
    """None if it has to be read from git's objects."""

    @staticmethod
    def of_entry(entry: IndexEntry) -> "WantedFile":
        return WantedFile(entry.oid, entry.mode == "120000", entry.mode == "100755")


@dataclass(frozen=True, slots=True)
class Wanted:
    files: Mapping[str, WantedFile]
    folders: frozenset[str]
    """Every folder, including those above the files."""
    nested: frozenset[str]
    """Submodules. Their folders are made, and whatever is in them is left alone."""


def dump_blobs(git: Git, oids: Iterable[str], file: Path, repository: Repository | None) -> dict[str, Span]:
    """Write the blobs to one `file`, and return where each of them is in it."""
    asked, found = sorted(set(oids)), dict[str, Span]()
    if not asked:
        return found
    with file.open("w+b") as dump:
        git.run("cat-file", "--batch", input=objects.lines(asked), output=dump)
        dump.seek(0)
        for oid in asked:
            header = dump.readline().split()
            if header[1:2] != [b"blob"]:
                raise needs_clone(repository)
            found[oid] = Span(file, int(header[2]), dump.tell())
            dump.seek(found[oid].size + 1, os.SEEK_CUR)
    return found


def needs_clone(repository: Repository | None) -> Refusal:
    remotes = sorted(repository.remotes, key=lambda each: each.name != "origin") if repository else []
    what = " or ".join(printable(each.url) for each in remotes[:3]) or "the repository"
    bases = ", ".join(each[:12] for each in repository.bases[:3]) if repository else ""
    return Refusal(
        "INVALID_REQUEST",
        f"The snapshot builds on commits that its remote has{f' ({bases})' if bases else ''}, and neither "
        f"the target nor the original checkout has all of them. Clone {what} in full, or fetch in the clone "
        "that you have, and restore into that clone.",
    )


def work_tree(
    git: Git, manifest: Manifest, tree: list[IndexEntry], blobs: Path, object_format: str
) -> Wanted:
    gone = {*manifest.deleted, *(each.path for each in manifest.files)}
    kept = [each for each in tree if each.path not in gone]
    files = {str(each.path): WantedFile.of_entry(each) for each in kept if each.mode != GITLINK}
    converted = [path for path in manifest.crlf if path in files and not files[path].symlink]
    texts = dump_blobs(git, (files[path].oid for path in converted), blobs / "lf", manifest.repository)
    with (blobs / "crlf").open("wb") as dump:
        for path in converted:
            text = texts[files[path].oid].read().replace(b"\n", b"\r\n")
            span = Span(blobs / "crlf", len(text), dump.tell())
            files[path] = replace(files[path], oid=objects.blob_id(text, object_format), content=span)
            dump.write(text)
    for each in manifest.files:
        span = Span.of_file(blobs / each.blob.sha256)
        oid = objects.blob_id(span, object_format)
        mode = None if each.symlink else each.mode
        files[each.path] = WantedFile(oid, each.symlink, bool(mode and mode & 0o100), mode, span)

    # A skipped file stays as it was committed, unless a captured path has taken its place.
    above = {
        parent for path in (*files, *(f"{each}/" for each in manifest.folders)) for parent in parents(path)
    }
    for path in {each.path for each in manifest.skipped} - gone:
        if path in above or any(parent in files for parent in parents(path)):
            files.pop(path, None)

    staged = manifest.repository.index if manifest.repository else ()
    nested = {each.path for each in (*kept, *staged) if each.mode == GITLINK} - gone
    leaves = {*manifest.folders, *nested}
    folders = frozenset({*leaves, *(parent for path in (*files, *leaves) for parent in parents(path))})
    # The commits come from the snapshot too, so their trees are trusted no more than its manifest.
    for path in (*files, *folders):
        if not is_safe(path):
            raise bad_snapshot(f"the path {printable(path)} points outside the target, or into .git")
    if both := folders & files.keys():
        raise bad_snapshot(f"it has paths below {printable(min(both))}, which is a file or a symlink")
    return Wanted(files, folders, frozenset(nested))


def index_records(repository: Repository, tree: list[IndexEntry]) -> list[IndexEntry]:
    replaced = {*repository.removed, *(each.path for each in repository.index)}
    return [*(each for each in tree if each.path not in replaced), *repository.index]


def build_index(git: Git, records: list[IndexEntry], stand_ins: Path) -> None:
    stand_ins.mkdir()
    git = git._replace(work_tree=stand_ins)
    listed = (
        f"{each.mode} {each.oid} {each.stage}\t{each.path}" for each in records if not each.intent_to_add
    )
    git.run("update-index", "--force-write-index", "-z", "--index-info", input=objects.lines(listed, "\0"))
    # Only `git add -N` can record an intent to add, and it needs a file to exist.
    if intended := [each for each in records if each.intent_to_add]:
        for each in intended:
            (stand_ins / each.path).parent.mkdir(parents=True, exist_ok=True)
        for each in intended:
            if each.mode == "120000":
                (stand_ins / each.path).symlink_to("absent")
            else:
                (stand_ins / each.path).touch(0o755 if each.mode == "100755" else 0o644, exist_ok=False)
        paths = objects.lines((each.path for each in intended), "\0")
        git.run("add", "-N", "-f", "--pathspec-from-file=-", "--pathspec-file-nul", input=paths)
    for flag, marked in (
        ("--assume-unchanged", [each.path for each in records if each.assume_unchanged]),
        ("--skip-worktree", [each.path for each in records if each.skip_worktree]),
    ):
        if marked:
            git.run("update-index", flag, "-z", "--stdin", input=objects.lines(marked, "\0"))


def bad_snapshot(why: str) -> Refusal:
    return Refusal("INVALID_REQUEST", f"The snapshot is refused: {why}.")
