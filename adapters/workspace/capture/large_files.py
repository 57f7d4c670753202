"""Keeping the Git LFS content that no remote has, and noticing a pointer where there was content."""

import re
from collections.abc import Iterable
from pathlib import Path

from ..git import lfs, objects
from ..git.process import Git
from ..manifest import Blob, Manifest, ManifestFile, is_safe, readable
from . import sensitive
from .reading import Spool, copy_exactly
from .scanning import IN_LFS, Scan

_LEFT_OUT = "Its Git LFS content, which no remote has, is left out."
_ROOM_FOR_THE_MANIFEST = 1024 * 1024


def keep(git: Git, scan: Scan, unpushed: Iterable[str], spool: Spool) -> tuple[Blob, ...]:
    """`unpushed` has a line for each object that no remote has: its name, and its path if it has one."""
    checkout = scan.checkout
    if checkout.common_dir is None:
        return ()
    storage = checkout.common_dir / (checkout.config.get("lfs.storage") or "lfs")
    if not scan.smudged and not storage.is_dir():
        return ()
    paths = {oid: path for oid, _, path in (line.partition(" ") for line in unpushed)}
    paths |= {each.oid: each.path for each in (*scan.index, *scan.smudged) if each.oid in paths}
    small = {oid: size for oid, size in objects.sizes(git, paths).items() if size < lfs.MAX_POINTER_BYTES}
    wanted = {oid: blob for oid, text in objects.contents(git, small) if (blob := lfs.pointed_to(text))}
    checked_out = {str(each.oid): checkout.root / each.path for each in scan.smudged}
    kept: dict[str, Blob] = {}
    reasons: dict[str, str] = {}
    # If not all fits, the files of the work tree come before their earlier versions.
    for oid in sorted(wanted, key=lambda oid: oid not in checked_out):
        sources = filter(None, (storage / lfs.place(wanted[oid]), checked_out.get(oid)))
        if why := _keep(wanted[oid], paths[oid], sources, spool, scan.max_file_bytes):
            reasons[oid] = f"{_LEFT_OUT} {why}"
            scan.gaps.setdefault(paths[oid], f"The Git LFS content of an unpushed version is left out. {why}")
        else:
            kept[oid] = wanted[oid]
    for each in scan.smudged:
        if each.oid in reasons:
            scan.gaps[each.path] = reasons[each.oid]
        elif (blob := kept.get(each.oid)) and _pointer_oid(blob, checkout.object_format) == each.oid:
            mode = (checkout.root / each.path).lstat().st_mode & 0o777
            mode = mode if checkout.filemode else 0o755 if each.mode == "100755" else 0o644
            scan.files.append(ManifestFile(each.path, blob, each.oid, mode))
            scan.committed.append(each)
            del scan.gaps[each.path]
    return tuple(sorted(set(kept.values()), key=lambda each: each.sha256))


def bare_pointers(before: Manifest, directory: Path) -> set[str]:
    """Where the workspace `directory` has only a pointer, and the snapshot's had content."""
    if (repository := before.repository) is None:
        return set()
    pointed = (each for each in before.files if _pointer_oid(each.blob, repository.object_format) == each.oid)
    prefix = f"{repository.prefix}/" if repository.prefix else ""
    paths = {each.path.removeprefix(prefix) for each in (*pointed, *before.skipped)}
    paths |= {_as_on_disk(each.path) for each in before.gaps if each.reason.startswith((IN_LFS, _LEFT_OUT))}
    return {readable(path) for path in paths if is_safe(path) and lfs.is_pointer(directory / path)}


def _keep(blob: Blob, path: str, sources: Iterable[Path], spool: Spool, max_file_bytes: int) -> str | None:
    """Why it is left out."""
    if blob.sha256 in spool.blobs:
        return None
    room = spool.limit - spool.size
    if blob.size > max(room - _ROOM_FOR_THE_MANIFEST, room // 2):
        return "It does not fit in the snapshot. Push it, or raise PAUSEMESH_MAX_SNAPSHOT_BYTES."
    copy = spool.folder / blob.sha256
    if not any(copy_exactly(source, copy, blob) for source in sources):
        return "The repository lacks it."
    if sensitive.is_secret(path, copy.read_bytes() if blob.size <= max_file_bytes else b""):
        return sensitive.REASON
    spool.adopt(copy)
    return None


def _pointer_oid(blob: Blob, object_format: str) -> str:
    return objects.name_of(lfs.pointer(blob.sha256, blob.size), object_format)


def _as_on_disk(shown: str) -> str:
    """Undoes `readable`."""
    return re.sub(r"\\x([89a-f][0-9a-f])", lambda byte: chr(0xDC00 + int(byte[1], 16)), shown)
