"""Keeps a copy of the files that a snapshot has read, until the pool has them."""

import hashlib
import os
import stat
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from ...core.errors import Refusal
from ...core.workspaces import Content
from .disk import READ_FLAGS
from .manifest import Blob, Sha256
from .policy import MIB

Progress = Callable[[str, int, int], None]
"""Called with the stage, how much of it is done, and its total. It may be called from any thread."""

# Most snapshots are small. Keeping their blobs in memory saves writing each one twice.
_IN_MEMORY_BYTES = 8 * 1024 * 1024
_JUNCTION = 0xA0000003


@dataclass(slots=True)
class Spool:
    """Private copies, since the originals may change before the pool reads them."""

    folder: Path
    limit: int
    blobs: dict[str, bytes | Content] = field(default_factory=dict[str, bytes | Content])
    size: int = 0

    def keep(self, content: bytes, sha256: str | None = None) -> Blob:
        sha256 = sha256 or hashlib.sha256(content).hexdigest()
        if sha256 not in self.blobs:
            self.count(len(content))
            if self.size <= _IN_MEMORY_BYTES:
                self.blobs[sha256] = content
            else:
                file = self.folder / sha256
                file.write_bytes(content)
                self.blobs[sha256] = Content(str(file), len(content))
        return Blob(Sha256(sha256), len(content))

    def adopt(self, file: Path) -> Blob:
        size = file.stat().st_size
        self.count(size)
        with file.open("rb") as opened:
            sha256 = hashlib.file_digest(opened, "sha256").hexdigest()
        self.blobs[sha256] = Content(str(file), size)
        return Blob(Sha256(sha256), size)

    def count(self, size: int) -> None:
        self.size += size
        if self.size > self.limit:
            raise too_large(self.limit)


def too_large(limit: int) -> Refusal:
    return Refusal(
        "TOO_LARGE",
        f"The snapshot would be larger than its limit of {_format_size(limit)}, so nothing was stored. "
        "Push your commits, ignore what can be built again, or raise the limit.",
    )


def copy_exactly(source: Path, to: Path, blob: Blob) -> bool:
    """Return False if the source cannot be read, or its content is not that of `blob`."""
    try:
        descriptor = os.open(source, READ_FLAGS)
    except OSError:
        return False
    try:
        about = os.fstat(descriptor)
        if not stat.S_ISREG(about.st_mode) or about.st_size != blob.size:
            return False
        digest = hashlib.sha256()
        with to.open("wb") as copy:
            while copy.tell() <= blob.size and (chunk := os.read(descriptor, 1024 * 1024)):
                digest.update(chunk)
                copy.write(chunk)
        return digest.hexdigest() == blob.sha256
    finally:
        os.close(descriptor)


def is_link(path: Path | str) -> bool:
    """Whether it is a symlink or a Windows junction."""
    about = os.lstat(path)
    return stat.S_ISLNK(about.st_mode) or getattr(about, "st_reparse_tag", 0) == _JUNCTION


def unreadable(error: OSError) -> str:
    return f"It could not be read: {error.strerror}."


def oversized(limit: int) -> str:
    return f"It is larger than the limit of {_format_size(limit)} a file."


def _format_size(size: int) -> str:
    return f"{size // MIB:,} MiB" if size and size % MIB == 0 else f"{size:,} bytes"
