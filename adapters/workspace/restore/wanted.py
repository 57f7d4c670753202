"""What a restore is to produce, worked out in a scratch folder: the objects, the index and the files."""

import hashlib
import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import cast

from ....core.errors import Refusal
from ....core.text import shorten, visible
from ..git.process import Git, quoted
from ..manifest import GitMode, IndexEntry, Manifest, ObjectId, Relative, Repository, is_safe, readable
from .placing import Span, parents, whole


@dataclass(frozen=True, slots=True)
class WantedFile:
    """A file or symlink of the work tree."""

    oid: str
    """Of its raw bytes."""
    symlink: bool
    executable: bool
    mode: int | None = None
    content: Span | None = None
    """None while it is only among git's objects."""


@dataclass(frozen=True, slots=True)
class Wanted:
    files: Mapping[str, WantedFile]
    folders: frozenset[str]
    """Every one, also those above the files."""
    nested: frozenset[str]
    """Submodules. Their folders are made, and whatever is in them is left alone."""


def named(text: str) -> str:
    return shorten(visible(readable(text), one_line=True), 300)


def object_id(object_format: str, size: int, chunks: Iterable[bytes]) -> str:
    digest = hashlib.new(object_format, b"blob %d\0" % size, usedforsecurity=False)
    for chunk in chunks:
        digest.update(chunk)
    return digest.hexdigest()


def lines(items: Iterable[str], end: str = "\n") -> bytes:
    return os.fsencode("".join(f"{each}{end}" for each in items))


def fields(output: bytes) -> list[str]:
    return os.fsdecode(output).split("\0")[:-1]


def lay_out(directory: Path, object_format: str) -> None:
    """The least that git takes for a GIT_DIR."""
    for folder in ("objects/pack", "objects/info", "refs/heads", "refs/tags", "info"):
        (directory / folder).mkdir(parents=True)
    (directory / "HEAD").write_bytes(b"ref: refs/heads/unborn\n")
    settings = ["[core]", f"\trepositoryformatversion = {int(object_format != 'sha1')}", "\tbare = false"]
    if object_format != "sha1":
        settings += ["[extensions]", f"\tobjectformat = {object_format}"]
    (directory / "config").write_bytes(lines(settings))


def borrowing(git: Git, *objects: Path | None) -> Git:
    borrowed = os.pathsep.join(quoted(each) for each in objects if each)
    return replace(git, environment={"GIT_ALTERNATE_OBJECT_DIRECTORIES": borrowed or None})


def tree_of(git: Git, commit: str | None) -> list[IndexEntry]:
    listed = fields(git.run("ls-tree", "-r", "-z", "--full-tree", commit)) if commit else []
    return [
        IndexEntry(Relative(path), cast(GitMode, about[:6]), ObjectId(about.rpartition(" ")[2]))
        for about, _, path in (each.partition("\t") for each in listed)
    ]


def contents(git: Git, oids: Iterable[str], file: Path, repository: Repository | None) -> dict[str, Span]:
    asked, found = sorted(set(oids)), dict[str, Span]()
    if not asked:
        return found
    with file.open("w+b") as dump:
        git.run("cat-file", "--batch", input=lines(asked), output=dump)
        dump.seek(0)
        for oid in asked:
            header = dump.readline().split()
            if header[1:2] != [b"blob"]:
                raise must_clone(repository)
            found[oid] = Span(file, int(header[2]), dump.tell())
            dump.seek(found[oid].size + 1, os.SEEK_CUR)
    return found


def must_clone(repository: Repository | None) -> Refusal:
    remotes = sorted(repository.remotes, key=lambda each: each.name != "origin") if repository else []
    what = " or ".join(named(each.url) for each in remotes[:3]) or "the repository"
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
    files: dict[str, WantedFile] = {
        each.path: WantedFile(each.oid, each.mode == "120000", each.mode == "100755")
        for each in kept
        if each.mode != "160000"
    }
    converted = [path for path in manifest.crlf if path in files and not files[path].symlink]
    texts = contents(git, (files[path].oid for path in converted), blobs / "lf", manifest.repository)
    with (blobs / "crlf").open("wb") as dump:
        for path in converted:
            text = texts[files[path].oid].read().replace(b"\n", b"\r\n")
            oid, span = (
                object_id(object_format, len(text), [text]),
                Span(blobs / "crlf", len(text), dump.tell()),
            )
            files[path] = replace(files[path], oid=oid, content=span)
            dump.write(text)
    for each in manifest.files:
        span = whole(blobs / each.blob.sha256)
        oid = object_id(object_format, span.size, span.chunks())
        mode = None if each.symlink else each.mode
        files[each.path] = WantedFile(oid, each.symlink, bool(mode and mode & 0o100), mode, span)

    # What was skipped stays as it was committed, unless what was captured has taken its place.
    above = {
        parent for path in (*files, *(f"{each}/" for each in manifest.folders)) for parent in parents(path)
    }
    for path in {each.path for each in manifest.skipped} - gone:
        if path in above or any(parent in files for parent in parents(path)):
            files.pop(path, None)

    staged = manifest.repository.index if manifest.repository else ()
    nested = {each.path for each in (*kept, *staged) if each.mode == "160000"} - gone
    leaves = {*manifest.folders, *nested}
    folders = frozenset({*leaves, *(parent for path in (*files, *leaves) for parent in parents(path))})
    # The commits come from the snapshot too, so their trees are trusted no more than its manifest.
    for path in (*files, *folders):
        if not is_safe(path):
            raise _refused(f"the path {named(path)} points outside the target, or into .git")
    if both := folders & files.keys():
        raise _refused(f"it has paths below {named(min(both))}, which is a file or a symlink")
    return Wanted(files, folders, frozenset(nested))


def index_records(repository: Repository, tree: list[IndexEntry]) -> list[IndexEntry]:
    replaced = {*repository.removed, *(each.path for each in repository.index)}
    return [*(each for each in tree if each.path not in replaced), *repository.index]


def build_index(git: Git, records: list[IndexEntry], stand_ins: Path) -> None:
    stand_ins.mkdir()
    git = replace(git, work_tree=stand_ins)
    listed = (
        f"{each.mode} {each.oid} {each.stage}\t{each.path}" for each in records if not each.intent_to_add
    )
    git.run("update-index", "--force-write-index", "-z", "--index-info", input=lines(listed, "\0"))
    # Only `add` can record an intent, and it wants to see a file.
    if intended := [each for each in records if each.intent_to_add]:
        for each in intended:
            (stand_ins / each.path).parent.mkdir(parents=True, exist_ok=True)
        for each in intended:
            if each.mode == "120000":
                (stand_ins / each.path).symlink_to("absent")
            else:
                (stand_ins / each.path).touch(0o755 if each.mode == "100755" else 0o644, exist_ok=False)
        paths = lines((each.path for each in intended), "\0")
        git.run("add", "-N", "-f", "--pathspec-from-file=-", "--pathspec-file-nul", input=paths)
    for flag, marked in (
        ("--assume-unchanged", [each.path for each in records if each.assume_unchanged]),
        ("--skip-worktree", [each.path for each in records if each.skip_worktree]),
    ):
        if marked:
            git.run("update-index", flag, "-z", "--stdin", input=lines(marked, "\0"))


def _refused(why: str) -> Refusal:
    return Refusal("INVALID_REQUEST", f"The snapshot is refused: {why}.")
