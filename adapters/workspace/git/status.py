"""Asks git which paths of a work tree and its index may differ from a commit."""

import os
import re
from dataclasses import dataclass, field
from typing import NamedTuple

from .. import reading
from ..manifest import IndexEntry
from . import objects
from .checkout import Checkout
from .process import Git, in_background

_EMPTY = {each: objects.blob_id(b"", each) for each in ("sha1", "sha256")}
# Matches the entries of `ls-files -sv` that are anything but a normally tracked file or symlink.
_UNUSUAL = re.compile(rb"\0(?!H 1[02])(.) (\d+) (\w+) (\d)\t([^\0]+)")
_FILES = re.compile(rb"\0H (100\d+) (\w+) 0\t([^\0]+)")
# Matches a whole run of entries that are in the same folder.
_FOLDERS = re.compile(rb"\t([^\0]*)/[^\0/]*+(?>(?:\0[^\t]*+\t\1/[^\0/]*+)*)")


class Listing(NamedTuple):
    empty: bool
    others: list[os.DirEntry[str]]
    """Everything but plain files, which git reports by itself."""


@dataclass(slots=True)
class PossibleChange:
    """A path that may have changed, and so has to be read."""

    committed: IndexEntry | None = None
    index: list[IndexEntry] = field(default_factory=list[IndexEntry])
    clean: bool = False
    """Whether git considers the file the same as its index entry."""

    def is_committed_as(self, mode: str, oid: str) -> bool:
        return self.committed is not None and (self.committed.mode, self.committed.oid) == (mode, oid)


@dataclass(slots=True)
class Status:
    candidates: dict[str, PossibleChange] = field(default_factory=dict[str, PossibleChange])
    ignored: set[str] = field(default_factory=set[str])
    listings: dict[str, Listing] = field(default_factory=dict[str, Listing])
    """The folders that were listed while `git status` ran."""
    may_convert: bool = False
    """Whether filters or line endings could make a file differ from its blob without git saying so."""


def read(git: Git, checkout: Checkout, commit: str | None) -> Status:
    if commit:
        (git.directory / "HEAD").write_bytes(f"{commit}\n".encode())
    # With `dirty`, git does not run itself inside a submodule, whose own config would apply.
    options = (
        "--porcelain=v2",
        "-z",
        "-uall",
        "--ignored=matching",
        "--no-renames",
        "--ignore-submodules=dirty",
    )
    if checkout.git_dir is None:
        return _parse(objects.records(git.run("status", *options, *checkout.pathspec)))[0]
    with in_background(lambda: git.run("status", *options, *checkout.pathspec)) as printed:
        listed = b"\0" + git.run("ls-files", "-svz", *checkout.pathspec)
        listings = _list_tracked_folders(checkout, listed)
    status, unsure = _parse(objects.records(printed()))
    status.listings = listings
    _add_unusual(status, listed)
    if unsure:
        tree = objects.tree(git, commit, checkout.prefix and f"{checkout.prefix}/")
        _resolve_unsure(status, unsure, {each.path: each for each in tree}, listed, checkout.object_format)
    status.may_convert = _has_attributes(git, checkout, status, listed) or checkout.autocrlf != "false"
    if status.may_convert:
        _add_converted(status, git, checkout, listed)
    return status


def attributes(git: Git, paths: list[str]) -> dict[str, dict[str, str]]:
    asked = objects.lines(paths, "\0")
    printed = objects.records(git.run("check-attr", "-z", "--stdin", "text", "eol", "filter", input=asked))
    found: dict[str, dict[str, str]] = {}
    for path, name, value in zip(printed[::3], printed[1::3], printed[2::3], strict=True):
        if value != "unspecified":
            found.setdefault(path, {})[name] = value
    return found


def list_folder(folder: str) -> Listing:
    with os.scandir(folder) as listing:
        entries = list(listing)
    return Listing(not entries, [each for each in entries if not each.is_file(follow_symlinks=False)])


def _list_tracked_folders(checkout: Checkout, listed: bytes) -> dict[str, Listing]:
    """Folders with tracked files can be listed before git has said which folders are ignored."""
    tracked = set[str]()
    for folder in map(os.fsdecode, _FOLDERS.findall(listed)):
        while folder and folder not in tracked:
            tracked.add(folder)
            folder = folder.rpartition("/")[0]
    found: dict[str, Listing] = {}
    root, waiting = f"{checkout.root}/", [checkout.prefix]
    while waiting:
        folder = waiting.pop()
        try:
            found[folder] = list_folder(root + folder)
            for entry in found[folder].others:
                path = f"{folder}/{entry.name}" if folder else entry.name
                is_tracked_folder = path in tracked and entry.is_dir(follow_symlinks=False)
                if is_tracked_folder and not reading.is_link(entry.path):
                    waiting.append(path)
        except OSError:
            continue  # The scan tries again, and says why.
    return found


def _parse(lines: list[str]) -> tuple[Status, dict[str, str]]:
    """Also returns the status code of each path for which the output does not say what the commit has."""
    status, unsure = Status(), dict[str, str]()
    for line in lines:
        if line[0] == "!":
            status.ignored.add(line[2:].rstrip("/"))
        elif line[0] == "?":
            status.candidates.setdefault(line[2:].rstrip("/"), PossibleChange())
        elif line[0] == "u":
            path = line.split(" ", 10)[10]
            status.candidates[path], unsure[path] = PossibleChange(), "UU"
        elif line[0] == "1":
            _, code, _, old_mode, mode, _, old, oid, path = line.split(" ", 8)
            status.candidates[path] = PossibleChange(
                objects.entry(path, old_mode, old) if int(old_mode) else None,
                [objects.entry(path, mode, oid)] if int(mode) else [],
                clean=code[1] == "." and bool(int(mode)),
            )
            # After `git add -N`, a file that is then deleted is printed like a deleted empty file.
            if code[1] == "A" or (code[1] == "D" and oid in _EMPTY.values()):
                unsure[path] = code
    return status, unsure


def _resolve_unsure(
    status: Status, unsure: dict[str, str], tree: dict[str, IndexEntry], listed: bytes, object_format: str
) -> None:
    empty = _EMPTY[object_format]
    found = re.findall(rb"(\d{6}) %s 0\t([^\0]+)" % empty.encode(), listed)
    modes = {os.fsdecode(path): mode.decode() for mode, path in found}
    for path, code in unsure.items():
        candidate = status.candidates[path]
        candidate.committed = tree.get(path)
        if path in modes and (code[1] == "A" or code == "DD" or (code == ".D" and path not in tree)):
            candidate.index = [objects.entry(path, modes[path], empty, intent_to_add=True)]


def _add_unusual(status: Status, listed: bytes) -> None:
    """Add conflicts, submodules, and files whose changes git was told to ignore."""
    for match in _UNUSUAL.finditer(listed):
        tag, mode, oid, stage, path = map(os.fsdecode, match.groups())
        candidate = status.candidates.setdefault(path, PossibleChange(objects.entry(path, mode, oid)))
        flags = {"assume_unchanged": tag.islower(), "skip_worktree": tag in "Ss"}
        record = objects.entry(path, mode, oid, int(stage), **flags)
        candidate.index = [*candidate.index, record] if record.stage else [record]
        candidate.clean = False


def _has_attributes(git: Git, checkout: Checkout, status: Status, listed: bytes) -> bool:
    parts = checkout.prefix.split("/")
    above = (checkout.root.joinpath(*parts[:depth], ".gitattributes") for depth in range(len(parts)))
    return (
        b".gitattributes\0" in listed
        or any(path.endswith(".gitattributes") for path in (*status.candidates, *status.ignored))
        or any(
            each.exists()
            for each in (git.directory / "attributes", git.directory / "info/attributes", *above)
        )
    )


def _add_converted(status: Status, git: Git, checkout: Checkout, listed: bytes) -> None:
    """Spot converted files by their size or their filter, which saves reading all the others."""
    tracked: list[tuple[bytes, bytes, bytes]] = _FILES.findall(listed)
    sizes = objects.sizes(git, {oid.decode() for _, oid, _ in tracked})
    root = os.fsencode(checkout.root) + b"/"
    asked = b"".join(name + b"\0" for _, _, name in tracked)
    printed = git.run("check-attr", "-z", "--stdin", "filter", input=asked).split(b"\0")
    for (mode, oid, name), named in zip(tracked, printed[2::3], strict=True):
        try:
            size = os.lstat(root + name).st_size
        except OSError:
            continue
        # Git LFS does not convert empty files.
        same = size == sizes.get(oid.decode()) and (not size or named in (b"unspecified", b"unset"))
        if not same and (path := os.fsdecode(name)) not in status.candidates:
            entry = objects.entry(path, mode.decode(), oid.decode())
            status.candidates[path] = PossibleChange(entry, [entry], clean=True)
