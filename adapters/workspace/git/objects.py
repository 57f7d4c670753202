"""Reads git's objects in bulk, and reads Git LFS pointers without running Git LFS."""

import hashlib
import os
import re
import stat
from collections.abc import Collection, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, cast

from ..disk import Span
from ..manifest import Blob, IndexEntry, Sha256
from .process import Git

_BATCH_BYTES = 16 * 1024 * 1024
MAX_POINTER_BYTES = 1024
_VERSION = "version https://git-lfs.github.com/spec/v1\n"
_POINTER = re.compile(re.escape(_VERSION).encode() + rb"(?:ext-.*\n)*oid sha256:([0-9a-f]{64})\nsize (\d+)\n")


def entry(path: str, mode: str, oid: str, stage: int = 0, **flags: bool) -> IndexEntry:
    """Build an entry from git's own output, which needs no validation."""
    return IndexEntry(*cast(Any, (path, mode, oid, stage)), **flags)


def blob_id(content: bytes | Span, object_format: str) -> str:
    size = content.size if isinstance(content, Span) else len(content)
    digest = hashlib.new(object_format, b"blob %d\0" % size, usedforsecurity=False)
    for chunk in content.chunks() if isinstance(content, Span) else [content]:
        digest.update(chunk)
    return digest.hexdigest()


def lines(texts: Iterable[str], end: str = "\n") -> bytes:
    return os.fsencode("".join(f"{each}{end}" for each in texts))


def revisions(include: Iterable[str], exclude: Iterable[str]) -> bytes:
    """The input for `--stdin` that selects what is reachable from `include` but not from `exclude`."""
    return lines([*include, *(f"^{oid}" for oid in exclude)])


def records(printed: bytes) -> list[str]:
    return os.fsdecode(printed).split("\0")[:-1]


def tree(git: Git, commit: str | None, prefix: str = "") -> list[IndexEntry]:
    if commit is None:
        return []
    printed = git.run("ls-tree", "-rz", "--full-tree", commit, *(("--", prefix) if prefix else ()))
    split = (each.partition("\t") for each in records(printed))
    return [entry(path, about[:6], about.rpartition(" ")[2]) for about, _, path in split]


def add_pack(git: Git, pack: Path) -> None:
    with pack.open("rb") as file:
        git.run("index-pack", "--stdin", input=file)


def sizes(git: Git, oids: Collection[str], *, on_disk: bool = False) -> dict[str, int]:
    """Objects that are missing, as in a partial clone, are left out."""
    if not oids:
        return {}
    shape = f"--batch-check=%(objectname) %(objectsize{':disk' if on_disk else ''})"
    found = (line.split() for line in git.run("cat-file", shape, "--buffer", input=lines(oids)).splitlines())
    return {oid.decode(): int(size) for oid, size in found if size.isdigit()}


def contents(git: Git, sized: Mapping[str, int]) -> Iterator[tuple[str, bytes]]:
    """Yield each object's content, reading a few megabytes at a time. `sized` is from `sizes`."""
    batch: list[str] = []
    total = 0
    for number, (oid, size) in enumerate(sized.items(), 1):
        batch.append(oid)
        total += size
        if total > _BATCH_BYTES or number == len(sized):
            yield from unbatch(git.run("cat-file", "--batch", "--buffer", input=lines(batch)))
            batch, total = [], 0


def first_contents(git: Git, oids: Collection[str], limit: int) -> dict[str, bytes]:
    """Return the objects in the first `limit` bytes of output, which saves asking for their sizes."""
    if not oids:
        return {}
    with (git.directory / "asked").open("w+b") as asked:
        asked.write(lines(oids))
        asked.seek(0)
        return dict(unbatch(git.read_up_to("cat-file", "--batch", "--buffer", input=asked, limit=limit)))


def batch(blobs: Iterable[tuple[str, bytes]]) -> bytes:
    return b"".join(b"%s blob %d\n%s\n" % (oid.encode(), len(content), content) for oid, content in blobs)


def unbatch(printed: bytes) -> Iterator[tuple[str, bytes]]:
    at = 0
    while (end := printed.find(b"\n", at)) > 0:
        oid, size = printed[at:end].partition(b" ")[0], printed[at:end].rpartition(b" ")[2]
        at = end + 1
        if size.isdigit():
            if at + int(size) > len(printed):
                return
            yield oid.decode("ascii", "replace"), printed[at : at + int(size)]
            at += int(size) + 1


def pointer_id(sha256: str, size: int, object_format: str) -> str:
    """Return git's id for the Git LFS pointer to this content."""
    return blob_id(f"{_VERSION}oid sha256:{sha256}\nsize {size}\n".encode(), object_format)


def parse_pointer(text: bytes) -> Blob | None:
    found = _POINTER.fullmatch(text.replace(b"\r\n", b"\n"))
    return found and Blob(Sha256(found[1].decode()), int(found[2]))


def is_pointer(file: Path) -> bool:
    try:
        about = file.lstat()
        small = stat.S_ISREG(about.st_mode) and about.st_size < MAX_POINTER_BYTES
        return small and parse_pointer(file.read_bytes()) is not None
    except OSError:
        return False


def lfs_path(content: Blob) -> str:
    """Where Git LFS keeps this content, relative to its folder."""
    return f"objects/{content.sha256[:2]}/{content.sha256[2:4]}/{content.sha256}"
