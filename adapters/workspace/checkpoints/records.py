"""What is stored about one call: its checkpoint while it runs, and its changes once it has ended."""

import json
import os
import stat
import zlib
from collections.abc import Iterator
from typing import Any, Literal, NamedTuple

from .. import disk
from .scan import Refs, stamp_of


class PathState(NamedTuple):
    """What is at a path. Where there is nothing, the state is None."""

    kind: Literal["file", "link", "folder", "other"]
    mode: int = 0
    size: int = 0
    stamp: str = ""
    """Its size, times and inode."""
    digest: str = ""
    """The SHA-256 of its content, or of a link's target. A credential has none."""
    is_saved: bool = False
    blob: str = ""
    """The id under which git has it, for a file that had no uncommitted change."""
    is_recent: bool = False
    """It had changed so recently that a further change might leave the same stamp."""

    @property
    def modified_ns(self) -> int:
        return int(self.stamp.split()[1])

    def is_same_as(self, other: "PathState | None") -> bool:
        if other is None or self.kind != other.kind:
            return False
        if self.kind == "folder":
            return True
        if self.digest and other.digest:
            return (self.digest, self.mode) == (other.digest, other.mode)
        return bool(self.stamp) and self.stamp == other.stamp


def state_of(about: os.stat_result) -> PathState:
    if disk.is_folder(about):
        return PathState("folder", stat.S_IMODE(about.st_mode))
    if stat.S_ISLNK(about.st_mode):
        return PathState("link", 0, about.st_size, stamp_of(about))
    kind = "file" if stat.S_ISREG(about.st_mode) else "other"
    return PathState(kind, about.st_mode & 0o777, about.st_size, stamp_of(about))


class RepositoryBefore(NamedTuple):
    git_folder: str
    index_stamp: str
    refs: Refs
    staged: dict[str, str]
    """For each staged path, the digest of its saved content. Empty if that was not saved."""
    intents: list[str]
    """The paths of `git add -N`, which have no content."""
    unknown: list[str]
    ignored_data: list[str]


class Checkpoint(NamedTuple):
    started_ns: int
    project: str | None
    files: dict[str, PathState | None]
    named: list[str]
    owns_only_named: bool
    repositories: dict[str, RepositoryBefore]

    def digests(self) -> Iterator[str]:
        yield from (state.digest for state in self.files.values() if state and state.is_saved)
        yield from (digest for each in self.repositories.values() for digest in each.staged.values())


class FileChange(NamedTuple):
    before: PathState | None
    after: PathState | None
    is_owned: bool = True
    """False if an overlapping call names the path."""


class IndexChange(NamedTuple):
    before: str
    after: str
    """Each is a mode and an object's id, or empty if the path was not in the index."""
    digest: str | None
    """None if a commit had the earlier content, and empty if it was staged but not saved."""


class RepositoryChange(NamedTuple):
    head: str | None
    """As it was before the call."""
    moves: list[str]
    """What the call did that undo never reverses, as phrases such as "moved HEAD"."""
    entries: dict[str, IndexChange]
    """The changes in the index."""
    branches: dict[str, str]
    stashes: dict[str, str]
    """With `branches`, those that it deleted."""
    pack: str
    """The digest of a pack with the objects that only those reached. Empty if there are none."""


class Changes(NamedTuple):
    started_ns: int
    project: str | None
    files: dict[str, FileChange]
    repositories: dict[str, RepositoryChange]
    is_command: bool

    def digests(self) -> Iterator[str]:
        yield from (
            each.before.digest for each in self.files.values() if each.before and each.before.is_saved
        )
        for repository in self.repositories.values():
            yield from filter(None, [repository.pack, *(each.digest for each in repository.entries.values())])


def encode(record: Checkpoint | Changes) -> bytes:
    """Compressed, which also adds the checksum by which damage is noticed."""
    return zlib.compress(json.dumps(record, separators=(",", ":")).encode("ascii"), 1)


def decode_checkpoint(data: bytes) -> Checkpoint:
    read = Checkpoint(*json.loads(zlib.decompress(data)))
    repositories = {root: RepositoryBefore(*each) for root, each in read.repositories.items()}
    return read._replace(
        files={path: _state(each) for path, each in read.files.items()},
        repositories={root: each._replace(refs=Refs(*each.refs)) for root, each in repositories.items()},
    )


def decode_changes(data: bytes) -> Changes:
    read = Changes(*json.loads(zlib.decompress(data)))
    repositories = {root: RepositoryChange(*each) for root, each in read.repositories.items()}
    return read._replace(
        files={path: FileChange(_state(a), _state(b), owned) for path, (a, b, owned) in read.files.items()},
        repositories={
            root: each._replace(entries={path: IndexChange(*entry) for path, entry in each.entries.items()})
            for root, each in repositories.items()
        },
    )


def _state(fields: Any) -> PathState | None:
    return fields and PathState(*fields)
