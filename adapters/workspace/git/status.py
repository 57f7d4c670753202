"""Asking git where a work tree and its index may differ from a commit."""

import os
import re
from dataclasses import dataclass, field
from typing import Any, cast

from ..manifest import IndexEntry
from . import listing, objects
from .checkout import Checkout
from .listing import Listing
from .objects import GitEntry
from .process import Git, beside

GITLINK = "160000"
_EMPTY = {each: objects.name_of(b"", each) for each in ("sha1", "sha256")}
# In `ls-files -sv`: anything but an ordinary file or symlink of which git keeps track as usual.
_UNUSUAL = re.compile(rb"\0(?!H 1[02])(.) (\d+) (\w+) (\d)\t([^\0]+)")
_FILES = re.compile(rb"\0H (100\d+) (\w+) 0\t([^\0]+)")


@dataclass(slots=True)
class PossibleChange:
    """A path that has to be looked at."""

    committed: GitEntry | None = None
    index: list[IndexEntry] = field(default_factory=list[IndexEntry])
    clean: bool = False
    """Git takes the file for what the index has."""


@dataclass(slots=True)
class Status:
    suspects: dict[str, PossibleChange] = field(default_factory=dict[str, PossibleChange])
    ignored: set[str] = field(default_factory=set[str])
    listings: dict[str, Listing] = field(default_factory=dict[str, Listing])
    """Of the folders that were listed while git worked."""
    converts: bool = False
    """Whether a file could differ from its blob though git calls it unchanged."""


def read(git: Git, checkout: Checkout, commit: str | None) -> Status:
    if commit:
        (git.directory / "HEAD").write_bytes(f"{commit}\n".encode())
    # With `dirty`, git starts no git in a submodule, where that one's config would count.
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
    with beside(lambda: git.run("status", *options, *checkout.pathspec)) as printed:
        listed = b"\0" + git.run("ls-files", "-svz", *checkout.pathspec)
        listings = listing.of_tracked(checkout, listed)
    status, unsure = _parse(objects.records(printed.result()))
    status.listings = listings
    _add_unusual(status, listed)
    if unsure:
        _settle(status, unsure, objects.tree(git, commit, checkout.prefix), listed, checkout.object_format)
    status.converts = _has_attributes(git, checkout, status, listed) or checkout.autocrlf != "false"
    if status.converts:
        _add_converted(status, git, checkout, listed)
    return status


def attributes(git: Git, paths: list[str]) -> dict[str, dict[str, str]]:
    asked = os.fsencode("".join(f"{path}\0" for path in paths))
    printed = iter(
        objects.records(git.run("check-attr", "-z", "--stdin", "text", "eol", "filter", input=asked))
    )
    found: dict[str, dict[str, str]] = {}
    for path, name, value in zip(printed, printed, printed, strict=True):
        if value != "unspecified":
            found.setdefault(path, {})[name] = value
    return found


def _record(path: str, mode: str, oid: str, stage: int = 0, **flags: bool) -> IndexEntry:
    return IndexEntry(*cast(Any, (path, mode, oid, stage)), **flags)


def _parse(lines: list[str]) -> tuple[Status, dict[str, str]]:
    """Also gives the paths, with their codes, for which git does not say what the commit has."""
    status, unsure = Status(), dict[str, str]()
    for line in lines:
        if line[0] == "!":
            status.ignored.add(line[2:].rstrip("/"))
        elif line[0] == "?":
            status.suspects.setdefault(line[2:].rstrip("/"), PossibleChange())
        elif line[0] == "u":
            path = line.split(" ", 10)[10]
            status.suspects[path], unsure[path] = PossibleChange(), "UU"
        elif line[0] == "1":
            _, code, _, old_mode, mode, _, old, oid, path = line.split(" ", 8)
            status.suspects[path] = PossibleChange(
                GitEntry(old_mode, old) if int(old_mode) else None,
                [_record(path, mode, oid)] if int(mode) else [],
                clean=code[1] == "." and bool(int(mode)),
            )
            # A file that was to be added, and is gone, is printed like a deleted empty file.
            if code[1] == "A" or (code[1] == "D" and oid in _EMPTY.values()):
                unsure[path] = code
    return status, unsure


def _settle(
    status: Status, unsure: dict[str, str], tree: dict[str, GitEntry], listed: bytes, object_format: str
) -> None:
    empty = _EMPTY[object_format]
    found = re.findall(rb"(\d{6}) %s 0\t([^\0]+)" % empty.encode(), listed)
    modes = {os.fsdecode(path): mode.decode() for mode, path in found}
    for path, code in unsure.items():
        suspect = status.suspects[path]
        suspect.committed = tree.get(path)
        if path in modes and (code[1] == "A" or code == "DD" or (code == ".D" and path not in tree)):
            suspect.index = [_record(path, modes[path], empty, intent_to_add=True)]


def _add_unusual(status: Status, listed: bytes) -> None:
    """Conflicts, submodules, and files whose changes git was told to overlook."""
    for match in _UNUSUAL.finditer(listed):
        tag, mode, oid, stage, path = map(os.fsdecode, match.groups())
        suspect = status.suspects.setdefault(path, PossibleChange(GitEntry(mode, oid)))
        flags = {"assume_unchanged": tag.islower(), "skip_worktree": tag in "Ss"}
        record = _record(path, mode, oid, int(stage), **flags)
        suspect.index = [*suspect.index, record] if record.stage else [record]
        suspect.clean = False


def _has_attributes(git: Git, checkout: Checkout, status: Status, listed: bytes) -> bool:
    parts = checkout.prefix.split("/")
    above = (checkout.root.joinpath(*parts[:depth], ".gitattributes") for depth in range(len(parts)))
    return (
        b".gitattributes\0" in listed
        or any(path.endswith(".gitattributes") for path in (*status.suspects, *status.ignored))
        or any(
            each.exists()
            for each in (git.directory / "attributes", git.directory / "info/attributes", *above)
        )
    )


def _add_converted(status: Status, git: Git, checkout: Checkout, listed: bytes) -> None:
    """A converted file is known by its size or its filter, which spares reading all the others."""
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
        # An empty file is not one that LFS keeps.
        same = size == sizes.get(oid.decode()) and (not size or named in (b"unspecified", b"unset"))
        if not same and (path := os.fsdecode(name)) not in status.suspects:
            entry = GitEntry(mode.decode(), oid.decode())
            status.suspects[path] = PossibleChange(entry, [_record(path, *entry)], clean=True)
