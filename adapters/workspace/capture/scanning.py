"""Finds how the files of a work tree differ from a commit. Capturing and checking for drift both use it."""

import hashlib
import os
import posixpath
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from ....core.errors import Refusal
from .. import disk, manifest, reading, sensitive
from ..disk import FileContent
from ..git import objects, status
from ..git.checkout import Checkout, borrow, locate
from ..git.process import Git
from ..git.status import PossibleChange
from ..manifest import GITLINK, Blob, IndexEntry, ManifestFile, ObjectId, Omission, Relative, Sha256, Skipped
from ..names import readable
from ..reading import Progress

Keep = Callable[[bytes, str], Blob]

_MAX_NESTING = 8
IN_LFS = "Git LFS keeps its content. Run `git lfs pull` in a restored copy."
"""Do not reword this: stored snapshots use it to mark files that had their content, not just a pointer."""
_ENCRYPTING_FILTERS = ("crypt", "sops", "secret", "vault", "agebox", "agenix")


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
    """Why each path is left out. The path "" means the whole workspace."""
    secret_paths: set[str] = field(default_factory=set[str])
    """No version of these may be stored or shown."""

    def skip(self, path: str, reason: str, fingerprint: str) -> None:
        self.gaps[path] = reason
        self.skipped.append(Skipped(Relative(path), fingerprint))

    def leave_to_lfs(self, committed: IndexEntry) -> None:
        self.gaps[committed.path] = IN_LFS
        self.smudged.append(committed)

    def omissions(self) -> list[Omission]:
        prefix = self.checkout.prefix or "."
        return [
            Omission(readable(posixpath.relpath(f"/{path or prefix}", f"/{prefix}")), reason)
            for path, reason in sorted(self.gaps.items())
        ]


def discard(content: bytes, sha256: str) -> Blob:
    return Blob(Sha256(sha256), len(content))


def examine(scan: Scan, git: Git, found: status.Status, progress: Progress | None = None) -> None:
    """Read each path that `found` says may have changed, and record the result in `scan`."""
    folders = _walk(scan, found)
    paths = sorted(found.candidates)
    attributes = status.attributes(git, paths) if found.may_convert and paths else {}
    for done, path in enumerate(paths, 1):
        _examine_path(scan, path, found.candidates[path], attributes.get(path, {}), folders)
        if progress:
            progress("Reading files", done, len(paths))


def _walk(scan: Scan, found: status.Status) -> set[str]:
    """Find what git does not report, such as empty folders. Returns the folders not behind a symlink."""
    root, prefix = f"{scan.checkout.root}/", scan.checkout.prefix
    folders, waiting = set[str](), [prefix]
    while waiting:
        folder = waiting.pop()
        folders.add(folder)
        try:
            empty, others = found.listings.get(folder) or status.list_folder(root + folder)
        except (FileNotFoundError, NotADirectoryError):
            continue
        except OSError as error:
            if folder == prefix:
                raise
            scan.skip(folder, reading.unreadable(error), _metadata_fingerprint(root + folder))
            continue
        if empty and folder != prefix:
            scan.folders.append(Relative(folder))
        for entry in others:
            path = f"{folder}/{entry.name}" if folder else entry.name
            if path == ".git" or path in found.ignored or entry.is_symlink():
                continue
            if (
                entry.is_dir(follow_symlinks=False)
                and manifest.is_safe(path)
                and not reading.is_link(entry.path)
            ):
                if not _is_repository(entry.path, found.candidates.get(path)):
                    waiting.append(path)
            else:
                scan.gaps[path] = "It is not a file, a symlink or a folder that git could keep."
    scan.folders.sort()
    return folders


def _is_repository(folder: str, candidate: PossibleChange | None) -> bool:
    return candidate is not None and os.path.lexists(f"{folder}/.git")


def _examine_path(
    scan: Scan, path: str, candidate: PossibleChange, attributes: Mapping[str, str], folders: set[str]
) -> None:
    if not manifest.is_safe(path):
        scan.gaps[path] = "Its name is not safe on every file system."
        scan.skipped.append(
            Skipped(_placeholder_name(scan, path), _metadata_fingerprint(f"{scan.checkout.root}/{path}"))
        )
        return
    committed, index = candidate.committed, candidate.index
    before = len(scan.files) + len(scan.deleted) + len(scan.skipped)
    full = f"{scan.checkout.root}/{path}"
    reachable = path.rpartition("/")[0] in folders or _has_real_parents(scan.checkout.root, path)
    if any(word in attributes.get("filter", "") for word in _ENCRYPTING_FILTERS):
        scan.secret_paths.add(path)
    if index and index[0].skip_worktree and not os.path.lexists(full):
        scan.gaps[""] = "It is a sparse checkout. A restored copy has every file of the commit."
        if len(index) == 1 and candidate.is_committed_as(index[0].mode, index[0].oid):
            return
    elif reachable and _is_repository(full, candidate) and not reading.is_link(full):
        scan.skip(
            path, "It is a submodule, or a repository of its own.", _repository_fingerprint(scan, Path(full))
        )
    elif attributes.get("filter") == "lfs" and committed and candidate.clean and not _is_staged(candidate):
        if not objects.is_pointer(Path(full)):
            scan.leave_to_lfs(committed)
    else:
        try:
            read = disk.read(full, scan.max_file_bytes) if reachable else None
        except OSError as error:
            scan.skip(path, reading.unreadable(error), _metadata_fingerprint(full))
        else:
            if read is not None:
                _record_file(scan, path, candidate, attributes, read)
            elif committed and not (committed.mode == GITLINK and path in folders):
                scan.deleted.append(Relative(path))
    if committed and len(scan.files) + len(scan.deleted) + len(scan.skipped) > before:
        scan.committed.append(committed)
    if not index and committed:
        scan.removed.append(Relative(path))
    elif index and _is_staged(candidate):
        scan.index += index


def _record_file(
    scan: Scan, path: str, candidate: PossibleChange, attributes: Mapping[str, str], read: FileContent
) -> None:
    checkout, content, committed = scan.checkout, read.content, candidate.committed
    known = candidate.index[0].mode if candidate.index else "100644"
    mode = read.mode if checkout.filemode or read.symlink else 0o755 if known == "100755" else 0o644
    symlink = read.symlink or (known == "120000" and checkout.config.get("core.symlinks") == "false")
    git_mode = "120000" if symlink else "100755" if mode & 0o100 else "100644"
    oid = objects.blob_id(content, checkout.object_format) if content is not None else ""
    if candidate.is_committed_as(git_mode, oid):
        return
    if attributes.get("filter") == "lfs" and not symlink:
        oid = objects.pointer_id(read.sha256, read.size, checkout.object_format)
        if committed and candidate.is_committed_as(git_mode, oid):
            scan.leave_to_lfs(committed)
            return
    elif content and not symlink and b"\r\n" in content and _is_text(checkout, attributes, content):
        plain = content.replace(b"\r\n", b"\n")
        oid = objects.blob_id(plain, checkout.object_format)
        if candidate.is_committed_as(git_mode, oid) and plain.replace(b"\n", b"\r\n") == content:
            scan.crlf.append(Relative(path))
            return
    named = f"{checkout.root.name}/{path}"
    if not read.symlink and (path in scan.secret_paths or sensitive.is_secret(named, content or b"")):
        scan.secret_paths.add(path)
        scan.skip(path, sensitive.REASON, _slow_digest(path, read.sha256))
    elif content is None:
        scan.skip(path, reading.oversized(scan.max_file_bytes), read.sha256)
    else:
        oid = candidate.index[0].oid if candidate.clean else oid
        scan.files.append(
            ManifestFile(Relative(path), scan.keep(content, read.sha256), ObjectId(oid), mode, symlink)
        )


def _is_staged(candidate: PossibleChange) -> bool:
    first = candidate.index[0]
    flagged = first.stage or first.intent_to_add or first.assume_unchanged or first.skip_worktree
    return bool(flagged) or not candidate.is_committed_as(first.mode, first.oid)


def _is_text(checkout: Checkout, attributes: Mapping[str, str], content: bytes) -> bool:
    text = attributes.get("text")
    if text == "auto" or (text is None and "eol" not in attributes and checkout.autocrlf != "false"):
        return b"\0" not in content and content.count(b"\r") == content.count(b"\r\n")
    return text == "set" or (text is None and "eol" in attributes)


def _has_real_parents(root: Path, path: str) -> bool:
    try:
        # From the top down, since nothing below a link that loops can be examined.
        return not any(reading.is_link(root / each) for each in reversed(Path(path).parents[:-1]))
    except (FileNotFoundError, NotADirectoryError):
        return False
    except OSError:
        return True  # Reading it will fail too, and report why.


def _placeholder_name(scan: Scan, path: str) -> Relative:
    """Return a name that is safe in a manifest, so that a change to the file is still noticed."""
    name = hashlib.sha256(os.fsencode(path)).hexdigest()[:12]
    return Relative(f"{scan.checkout.prefix}/(unsafe name {name})".lstrip("/"))


def _slow_digest(path: str, sha256: str) -> str:
    """A plain digest in the pool would let a short password be guessed cheaply."""
    return hashlib.pbkdf2_hmac("sha256", sha256.encode(), os.fsencode(path), 20_000).hex()


def _metadata_fingerprint(path: str) -> str:
    try:
        about = os.lstat(path)
    except OSError:
        return "unreadable"
    return f"{about.st_size} {about.st_mtime_ns} {about.st_ctime_ns}"


def _repository_fingerprint(outer: Scan, folder: Path) -> str:
    """A clean repository gives its commit, like a submodule's entry. Any other gives a digest."""
    if outer.depth >= _MAX_NESTING:
        return _metadata_fingerprint(str(folder))
    try:
        checkout = locate(folder)
        checkout = checkout if checkout.root == folder else Checkout(folder)
        with borrow(checkout) as git:
            scan = Scan(checkout, discard, outer.max_file_bytes, outer.depth + 1)
            examine(scan, git, status.read(git, checkout, checkout.head))
    except (Refusal, OSError):
        return _metadata_fingerprint(str(folder))
    changes = ([(each.path, each.oid, each.mode & 0o100) for each in scan.files], scan.deleted, scan.skipped)
    if checkout.head and not any(changes):
        return checkout.head
    return hashlib.sha256(ascii((checkout.head, changes)).encode()).hexdigest()
