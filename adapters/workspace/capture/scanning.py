"""How the files of a work tree differ from a commit. Capture and drift both start here."""

import hashlib
import os
import posixpath
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, cast

from ....core.errors import Refusal
from .. import reading, sensitive
from ..git import listing, objects, status
from ..git.checkout import Checkout, borrow, locate
from ..git.objects import GitEntry
from ..git.process import Git
from ..git.status import GITLINK, PossibleChange
from ..manifest import (
    Blob,
    IndexEntry,
    ManifestFile,
    ObjectId,
    Omission,
    Relative,
    Sha256,
    Skipped,
    is_safe,
    readable,
)
from ..reading import FileContent, Progress

Keep = Callable[[bytes, str], Blob]

_MAX_NESTING = 8
IN_LFS = "Git LFS keeps its content. Run `git lfs pull` in a restored copy."
"""Stored snapshots say by these very words where a file had its content, and not just a pointer."""
_ENCRYPTING = ("crypt", "sops", "secret", "vault", "agebox", "agenix")


@dataclass(slots=True)
class Scan:
    checkout: Checkout
    keep: Keep
    max_file_bytes: int
    depth: int = 0
    files: list[ManifestFile] = field(default_factory=list[ManifestFile])
    deleted: list[Relative] = field(default_factory=list[Relative])
    crlf: list[Relative] = field(default_factory=list[Relative])
    folders: list[Relative] = field(default_factory=list[Relative])
    skipped: list[Skipped] = field(default_factory=list[Skipped])
    committed: list[IndexEntry] = field(default_factory=list[IndexEntry])
    index: list[IndexEntry] = field(default_factory=list[IndexEntry])
    removed: list[Relative] = field(default_factory=list[Relative])
    smudged: list[IndexEntry] = field(default_factory=list[IndexEntry])
    """The commit's LFS pointers whose content is in the work tree."""
    gaps: dict[str, str] = field(default_factory=dict[str, str])
    """Reasons by path, which is "" for the whole workspace."""
    withheld: set[str] = field(default_factory=set[str])
    """Paths of which no version may be kept or shown."""

    def skip(self, path: str, reason: str, fingerprint: str) -> None:
        self.gaps[path] = reason
        self.skipped.append(Skipped(Relative(path), fingerprint))

    def leave_to_lfs(self, path: str, committed: GitEntry) -> None:
        self.gaps[path] = IN_LFS
        self.smudged.append(IndexEntry(Relative(path), *cast(Any, committed)))

    def omissions(self) -> list[Omission]:
        prefix = self.checkout.prefix or "."
        return [
            Omission(readable(posixpath.relpath(f"/{path or prefix}", f"/{prefix}")), reason)
            for path, reason in sorted(self.gaps.items())
        ]


def discard(content: bytes, sha256: str) -> Blob:
    return Blob(Sha256(sha256), len(content))


def run(scan: Scan, git: Git, commit: str | None, progress: Progress | None = None) -> Scan:
    return examine(scan, git, status.read(git, scan.checkout, commit), progress)


def examine(scan: Scan, git: Git, found: status.Status, progress: Progress | None) -> Scan:
    folders = _walk(scan, found)
    paths = sorted(found.suspects)
    attributes = status.attributes(git, paths) if found.converts and paths else {}
    for done, path in enumerate(paths, 1):
        _look_at(scan, path, found.suspects[path], attributes.get(path, {}), folders)
        if progress:
            progress("Reading files", done, len(paths))
    return scan


def _walk(scan: Scan, found: status.Status) -> set[str]:
    """Find what git passes over in silence. Returns the folders that are known to be behind no link."""
    root, prefix = f"{scan.checkout.root}/", scan.checkout.prefix
    folders, waiting = set[str](), [prefix]
    while waiting:
        folder = waiting.pop()
        folders.add(folder)
        try:
            empty, others = found.listings.get(folder) or listing.of(root + folder)
        except (FileNotFoundError, NotADirectoryError):
            continue
        except OSError as error:
            if folder == prefix:
                raise
            scan.skip(folder, reading.unreadable(error), _by_metadata(root + folder))
            continue
        if empty and folder != prefix:
            scan.folders.append(Relative(folder))
        for entry in others:
            path = f"{folder}/{entry.name}" if folder else entry.name
            if path == ".git" or path in found.ignored or entry.is_symlink():
                continue
            if entry.is_dir(follow_symlinks=False) and is_safe(path) and not reading.is_link(entry.path):
                if not _is_repository(entry.path, found.suspects.get(path)):
                    waiting.append(path)
            else:
                scan.gaps[path] = "It is not a file, a symlink or a folder that git could keep."
    scan.folders.sort()
    return folders


def _is_repository(folder: str, suspect: PossibleChange | None) -> bool:
    return suspect is not None and os.path.lexists(f"{folder}/.git")


def _look_at(
    scan: Scan, path: str, suspect: PossibleChange, attributes: Mapping[str, str], folders: set[str]
) -> None:
    if not is_safe(path):
        scan.gaps[path] = "Its name is not safe on every file system."
        scan.skipped.append(Skipped(_stand_in(scan, path), _by_metadata(f"{scan.checkout.root}/{path}")))
        return
    before = len(scan.files) + len(scan.deleted) + len(scan.skipped)
    full = f"{scan.checkout.root}/{path}"
    reachable = path.rpartition("/")[0] in folders or _has_real_parents(scan.checkout.root, path)
    if any(word in attributes.get("filter", "") for word in _ENCRYPTING):
        scan.withheld.add(path)
    if suspect.index and suspect.index[0].skip_worktree and not os.path.lexists(full):
        scan.gaps[""] = "It is a sparse checkout. A restored copy has every file of the commit."
        if [GitEntry(each.mode, each.oid) for each in suspect.index] == [suspect.committed]:
            return
    elif reachable and _is_repository(full, suspect) and not reading.is_link(full):
        scan.skip(path, "It is a submodule, or a repository of its own.", _of_repository(scan, Path(full)))
    elif (
        attributes.get("filter") == "lfs" and suspect.committed and suspect.clean and not _is_staged(suspect)
    ):
        if not objects.is_pointer(Path(full)):
            scan.leave_to_lfs(path, suspect.committed)
    else:
        try:
            read = reading.read(full, scan.max_file_bytes) if reachable else None
        except OSError as error:
            scan.skip(path, reading.unreadable(error), _by_metadata(full))
        else:
            if read is not None:
                _take(scan, path, suspect, attributes, read)
            elif suspect.committed and not (suspect.committed.mode == GITLINK and path in folders):
                scan.deleted.append(Relative(path))
    if suspect.committed and len(scan.files) + len(scan.deleted) + len(scan.skipped) > before:
        scan.committed.append(IndexEntry(Relative(path), *cast(Any, suspect.committed)))
    if not suspect.index and suspect.committed:
        scan.removed.append(Relative(path))
    elif suspect.index and _is_staged(suspect):
        scan.index += suspect.index


def _take(
    scan: Scan, path: str, suspect: PossibleChange, attributes: Mapping[str, str], read: FileContent
) -> None:
    checkout, content, committed = scan.checkout, read.content, suspect.committed
    known = suspect.index[0].mode if suspect.index else "100644"
    mode = read.mode if checkout.filemode or read.symlink else 0o755 if known == "100755" else 0o644
    symlink = read.symlink or (known == "120000" and checkout.config.get("core.symlinks") == "false")
    git_mode = "120000" if symlink else "100755" if mode & 0o100 else "100644"
    oid = objects.name_of(content, checkout.object_format) if content is not None else ""
    if committed == (git_mode, oid):
        return
    if attributes.get("filter") == "lfs" and not symlink:
        oid = objects.name_of(objects.pointer(read.sha256, read.size), checkout.object_format)
        if committed and committed == (git_mode, oid):
            scan.leave_to_lfs(path, committed)
            return
    elif content and not symlink and b"\r\n" in content and _is_text(checkout, attributes, content):
        plain = content.replace(b"\r\n", b"\n")
        oid = objects.name_of(plain, checkout.object_format)
        if committed == (git_mode, oid) and plain.replace(b"\n", b"\r\n") == content:
            scan.crlf.append(Relative(path))
            return
    named = f"{checkout.root.name}/{path}"
    if not read.symlink and (path in scan.withheld or sensitive.is_secret(named, content or b"")):
        scan.withheld.add(path)
        scan.skip(path, sensitive.REASON, _slow_digest(path, read.sha256))
    elif content is None:
        scan.skip(path, reading.oversized(scan.max_file_bytes), read.sha256)
    else:
        oid = suspect.index[0].oid if suspect.clean else oid
        scan.files.append(
            ManifestFile(Relative(path), scan.keep(content, read.sha256), ObjectId(oid), mode, symlink)
        )


def _is_staged(suspect: PossibleChange) -> bool:
    first = suspect.index[0]
    flagged = first.stage or first.intent_to_add or first.assume_unchanged or first.skip_worktree
    return bool(flagged) or (first.mode, first.oid) != suspect.committed


def _is_text(checkout: Checkout, attributes: Mapping[str, str], content: bytes) -> bool:
    text = attributes.get("text")
    if text == "auto" or (text is None and "eol" not in attributes and checkout.autocrlf != "false"):
        return b"\0" not in content and content.count(b"\r") == content.count(b"\r\n")
    return text == "set" or (text is None and "eol" in attributes)


def _has_real_parents(root: Path, path: str) -> bool:
    try:
        return not any(reading.is_link(root / each) for each in Path(path).parents[:-1])
    except (FileNotFoundError, NotADirectoryError):
        return False
    except OSError:
        return True  # Reading it fails likewise, and says why.


def _stand_in(scan: Scan, path: str) -> Relative:
    """A name that a manifest can hold, so that a change to the file is still noticed."""
    name = hashlib.sha256(os.fsencode(path)).hexdigest()[:12]
    return Relative(f"{scan.checkout.prefix}/(unsafe name {name})".lstrip("/"))


def _slow_digest(path: str, sha256: str) -> str:
    """A plain digest in the pool would let a short password be guessed cheaply."""
    return hashlib.pbkdf2_hmac("sha256", sha256.encode(), os.fsencode(path), 20_000).hex()


def _by_metadata(path: str) -> str:
    try:
        about = os.lstat(path)
    except OSError:
        return "unreadable"
    return f"{about.st_size} {about.st_mtime_ns} {about.st_ctime_ns}"


def _of_repository(outer: Scan, folder: Path) -> str:
    """Its commit if it is clean, as in a submodule's entry. Otherwise a digest of its changes."""
    if outer.depth >= _MAX_NESTING:
        return _by_metadata(str(folder))
    try:
        checkout = locate(folder)
        checkout = checkout if checkout.root == folder else Checkout(folder)
        with borrow(checkout) as git:
            scan = run(Scan(checkout, discard, outer.max_file_bytes, outer.depth + 1), git, checkout.head)
    except (Refusal, OSError):
        return _by_metadata(str(folder))
    changes = ([(each.path, each.oid, each.mode & 0o100) for each in scan.files], scan.deleted, scan.skipped)
    if checkout.head and not any(changes):
        return checkout.head
    return hashlib.sha256(ascii((checkout.head, changes)).encode()).hexdigest()
