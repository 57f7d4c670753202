"""The manifest: how a workspace differs from its commit, as versioned JSON.

The work tree and the index are each rebuilt from the tree of `repository.commit`, or from an empty tree:

- The work tree starts as that tree's raw bytes. `deleted` is removed, `files` is written over it, each LF
  becomes CRLF in the paths of `crlf`, and the empty `folders` are created.
- The index starts as that tree. `repository.removed` is removed, and `repository.index` replaces the entries
  of its paths.

A `skipped` path stays as the commit has it, or absent, and is listed in `gaps`. `repository.pack` has the
unpushed commits and the staged blobs. It is not a thin pack. Everything else that they need is reachable from
`repository.bases`, which must come from a clone.

Paths use forward slashes, and are relative to the top of the repository. For a plain directory they are
relative to the workspace, and in `home` to the home directory. Bytes that are not UTF-8 become lone
surrogates, as with `os.fsdecode`.
"""

import json
import os
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, fields, is_dataclass
from functools import cache
from types import NoneType, UnionType
from typing import Any, Literal, NewType, Union, cast, get_args, get_origin, get_type_hints

from ...core.errors import Refusal
from .names import parents

VERSION = 2
"""The newest version. A manifest states the lowest that can read it: 2 only if it has `repository.lfs`."""

Relative = NewType("Relative", str)
ObjectId = NewType("ObjectId", str)
Sha256 = NewType("Sha256", str)
RefName = NewType("RefName", str)
GitMode = Literal["100644", "100755", "120000", "160000"]
GITLINK = "160000"
"""The mode of a submodule's entry."""

_IGNORED_BY_HFS = re.compile("[\u200c-\u200f\u202a-\u202e\u206a-\u206f\ufeff]")
_DOT_GIT = re.compile(r"(\.git|git~1)[. ]*(:.*)?", re.IGNORECASE | re.DOTALL)
_NOT_ON_WINDOWS = re.compile(r"[\\:]|[. ](/|$)|(^|/)(con|prn|aux|nul|com\d|lpt\d)([./]|$)", re.IGNORECASE)
_NOT_IN_A_REF = re.compile(r"[\x00-\x20\x7f~^:?*\[\\]|\.\.|@\{|//|(^|/)\.|\.lock(/|$)|^/|[/.]$|^$")


@dataclass(frozen=True, slots=True)
class Blob:
    """Bytes in the pool."""

    sha256: Sha256
    size: int


@dataclass(frozen=True, slots=True)
class ManifestFile:
    path: Relative
    blob: Blob
    """Its raw bytes. For a symlink, what it points to."""
    oid: ObjectId
    """Git's id for its content, after converting line endings. Only used for comparing."""
    mode: int = 0o644
    """Permission bits, at most 0o777."""
    symlink: bool = False


@dataclass(frozen=True, slots=True)
class IndexEntry:
    """An entry of the index, or of a tree."""

    path: Relative
    mode: GitMode
    oid: ObjectId
    stage: Literal[0, 1, 2, 3] = 0
    intent_to_add: bool = False
    assume_unchanged: bool = False
    skip_worktree: bool = False


@dataclass(frozen=True, slots=True)
class Skipped:
    path: Relative
    fingerprint: str
    """Changes when its content does."""


@dataclass(frozen=True, slots=True)
class Omission:
    path: str
    """For people to read: relative to the workspace, `.` for all of it, or `~/…`."""
    reason: str


@dataclass(frozen=True, slots=True)
class Remote:
    name: str
    url: str
    """Without credentials. For people to read, never to fetch from."""


@dataclass(frozen=True, slots=True)
class Repository:
    root: str
    """The top of the original work tree."""
    objects: str
    """The original's folder of objects."""
    prefix: Relative | None = None
    """Where the workspace is, if it is a subfolder. Nothing uncommitted is captured outside it."""
    object_format: Literal["sha1", "sha256"] = "sha1"
    branch: RefName | None = None
    """Without `refs/heads/`. None is a detached HEAD."""
    commit: ObjectId | None = None
    head: ObjectId | None = None
    """The same as `commit`, unless later commits were left out: then `commit` is an ancestor, or None."""
    bases: tuple[ObjectId, ...] = ()
    shallow: tuple[ObjectId, ...] = ()
    """The original's `shallow` file: commits whose parents it lacks."""
    pack: Blob | None = None
    remotes: tuple[Remote, ...] = ()
    index: tuple[IndexEntry, ...] = ()
    removed: tuple[Relative, ...] = ()
    autocrlf: Literal["true", "false", "input"] = "false"
    filemode: bool = True
    lfs: tuple[Blob, ...] = ()
    """The Git LFS content that the pointers in `pack` stand for."""


@dataclass(frozen=True, slots=True)
class Manifest:
    workspace: str
    repository: Repository | None = None
    files: tuple[ManifestFile, ...] = ()
    deleted: tuple[Relative, ...] = ()
    crlf: tuple[Relative, ...] = ()
    folders: tuple[Relative, ...] = ()
    home: tuple[ManifestFile, ...] = ()
    gaps: tuple[Omission, ...] = ()
    # The remaining fields are only used for comparing, not for restoring.
    skipped: tuple[Skipped, ...] = ()
    committed: tuple[IndexEntry, ...] = ()
    """What the commit has at the paths of `files`, `deleted` and `skipped`."""
    originals: Blob | None = None
    """The text files among `committed`, as `git cat-file --batch` prints them, so a diff needs no clone."""
    excludes: tuple[str, ...] = ()
    """Ignore patterns from outside the work tree, which a copy elsewhere would lack."""
    inode: int = 0
    """Tells the original directory from a copy that was restored at the same path."""

    @property
    def commit(self) -> str | None:
        return self.repository and self.repository.commit

    @property
    def prefix(self) -> str:
        """What to remove from a path to make it relative to the workspace."""
        return f"{self.repository.prefix}/" if self.repository and self.repository.prefix else ""


def encode(manifest: Manifest) -> bytes:
    version = VERSION if manifest.repository and manifest.repository.lfs else 1
    return json.dumps(
        {"version": version, **_non_default_fields(manifest)},
        default=_non_default_fields,
        separators=(",", ":"),
    ).encode()


def parse(data: bytes) -> Manifest:
    """Anyone who can write to a pool can write a manifest, so every part of it is validated."""
    try:
        given: Any = json.loads(data)
        version = given.pop("version")
    except (ValueError, AttributeError, KeyError, TypeError, RecursionError):
        raise _damaged("it is not a manifest") from None
    if version not in (1, VERSION):
        raise Refusal("UNSUPPORTED_VERSION", "This snapshot has a newer format. Upgrade PauseMesh.")
    manifest: Manifest = _reader(Manifest)(given)
    for files in (manifest.files, manifest.home):
        if any(each.mode > 0o777 for each in files):
            raise _damaged("a file has more than permission bits")
    _check_no_overlap([*(each.path for each in manifest.files), *manifest.crlf], manifest.folders)
    _check_no_overlap([each.path for each in manifest.home], ())
    return manifest


def is_safe(path: str) -> bool:
    """Whether the path stays inside a target and outside `.git`, on any file system."""
    if "\0" in path or (os.name == "nt" and _NOT_ON_WINDOWS.search(path)):
        return False
    try:
        os.fsencode(path)
    except UnicodeError:
        return False
    if any(part in ("", ".", "..") for part in path.split("/")):
        return False
    parts = _IGNORED_BY_HFS.sub("", path).replace("\\", "/").split("/")
    return not any(part == ".." or _DOT_GIT.fullmatch(part) for part in parts)


_TEXT_CHECKS: dict[Any, Callable[[str], object]] = {
    Relative: is_safe,
    ObjectId: re.compile(r"[0-9a-f]{40}|[0-9a-f]{64}").fullmatch,
    Sha256: re.compile(r"[0-9a-f]{64}").fullmatch,
    RefName: lambda name: not _NOT_IN_A_REF.search(name),
    str: lambda text: "\0" not in text,
}


def _non_default_fields(value: Any) -> dict[str, Any]:
    return {f.name: member for f in fields(value) if (member := getattr(value, f.name)) != f.default}


@cache
def _reader(kind: Any) -> Callable[[Any], Any]:
    """Build a validator for a type. Pydantic would refuse the surrogates in names that are not UTF-8."""
    origin, arguments = get_origin(kind), get_args(kind)
    if origin in (Union, UnionType):
        present = _reader(next(each for each in arguments if each is not NoneType))
        return lambda value: None if value is None else present(value)
    if origin is tuple:
        item = _reader(arguments[0])
        return lambda value: tuple(map(item, _expect(value, type(value) is list)))
    if origin is Literal:
        return lambda value: _expect(value, type(value) is type(arguments[0]) and value in arguments)
    if kind is Relative:
        return _path
    if kind in _TEXT_CHECKS:
        return lambda value: _expect(value, type(value) is str and _TEXT_CHECKS[kind](value))
    if not is_dataclass(kind):
        return lambda value: _expect(value, type(value) is kind and value >= 0)
    readers = {name: _reader(hint) for name, hint in get_type_hints(kind).items()}

    def read(value: Any) -> Any:
        try:
            return cast(Any, kind)(**{name: readers[name](member) for name, member in value.items()})
        except (AttributeError, KeyError, TypeError):
            raise _damaged("a part of it is missing or unknown") from None

    return read


def _path(value: Any) -> str:
    if not is_safe(_expect(value, type(value) is str)):
        raise _damaged(f"the path {value[:200]!a} points outside the target, or into .git")
    return value


def _expect(value: Any, is_valid: object) -> Any:
    if not is_valid:
        raise _damaged(f"{ascii(value)[:100]} is out of place")
    return value


def _check_no_overlap(files: list[Relative], folders: Iterable[str]) -> None:
    """A path below a file could be written through a symlink."""
    taken = set[str](files)
    if len(taken) < len(files):
        raise _damaged("it names a file twice")
    for path in (*files, *(f"{each}/" for each in folders)):
        if not taken.isdisjoint(parents(path)):
            raise _damaged(f"the path {path[:200]!a} lies below a file or a symlink")


def _damaged(why: str) -> Refusal:
    return Refusal("INVALID_REQUEST", f"The snapshot's manifest is refused: {why}.")
