"""Reads and writes files, never through a symlink. A write is atomic and durable."""

import hashlib
import os
import stat
from collections.abc import Callable, Generator, Iterable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from .names import parents

_CHUNK = 1 << 20
# Non-blocking, since a file may be replaced by a pipe between the `lstat` and the `open`.
READ_FLAGS = os.O_RDONLY | sum(getattr(os, name, 0) for name in ("O_NOFOLLOW", "O_NONBLOCK", "O_BINARY"))


class FileContent(NamedTuple):
    content: bytes | None
    """None if the file is larger than the limit."""
    sha256: str
    size: int
    mode: int
    symlink: bool


class Span(NamedTuple):
    """A range of bytes in a file."""

    file: Path
    size: int
    offset: int = 0

    @staticmethod
    def of_file(file: Path) -> "Span":
        return Span(file, file.stat().st_size)

    def chunks(self) -> Generator[bytes]:
        with self.file.open("rb") as source:
            source.seek(self.offset)
            left = self.size
            while left and (chunk := source.read(min(left, _CHUNK))):
                left -= len(chunk)
                yield chunk

    def read(self) -> bytes:
        return b"".join(self.chunks())


def read(path: str, limit: int) -> FileContent | None:
    """None if no file or symlink is there."""
    try:
        mode = os.lstat(path).st_mode
        if stat.S_ISLNK(mode):
            target = os.fsencode(os.readlink(path))  # noqa: PTH115 - Path would tidy the target
            return FileContent(target, hashlib.sha256(target).hexdigest(), len(target), 0o777, True)
        if not stat.S_ISREG(mode):
            return None
        descriptor = os.open(path, READ_FLAGS)
    except (FileNotFoundError, NotADirectoryError):
        return None
    with os.fdopen(descriptor, "rb") as file:
        about = os.fstat(descriptor)
        if not stat.S_ISREG(about.st_mode):
            return None
        content = file.read(min(about.st_size, limit) + 1)
        if about.st_size < len(content) <= limit:
            content += file.read(limit + 1 - len(content))
        digest = hashlib.sha256(content)
        if len(content) <= limit:
            return FileContent(content, digest.hexdigest(), len(content), about.st_mode & 0o777, False)
        while chunk := file.read(1024 * 1024):
            digest.update(chunk)
        return FileContent(None, digest.hexdigest(), file.tell(), about.st_mode & 0o777, False)


def lstat(path: Path) -> os.stat_result | None:
    try:
        return path.lstat()
    except (FileNotFoundError, NotADirectoryError):
        return None


def is_folder(found: os.stat_result) -> bool:
    """A Windows junction does not count, since it leads elsewhere like a symlink."""
    return stat.S_ISDIR(found.st_mode) and not getattr(found, "st_reparse_tag", 0) & 0x20000000


def find_obstacle(root: Path, folder: str) -> str | None:
    """Return the symlink or file that is where this folder, or one above it, should be."""
    for each in (*reversed([*parents(folder)]), folder) if folder else ():
        if (found := lstat(root / each)) is None:
            break
        if not is_folder(found):
            return each
    return None


def make_folder(root: Path, folder: str, mode: int = 0o777) -> None:
    for each in (*reversed([*parents(folder)]), folder) if folder else ():
        if (found := lstat(root / each)) is None:
            (root / each).mkdir(mode)
        elif not is_folder(found):
            raise NotADirectoryError(0, "a symlink or a file is where a folder would go", str(root / each))


def retry_if_read_only(action: Callable[[Path], object], path: Path) -> None:
    """Windows will not delete or replace a read-only file, and git's objects are read-only."""
    try:
        action(path)
    except PermissionError:
        found = lstat(path)
        if not found or not stat.S_ISREG(found.st_mode) or found.st_mode & stat.S_IWRITE:
            raise
        path.chmod(found.st_mode | stat.S_IWRITE)
        action(path)


def delete(path: Path) -> None:
    with suppress(FileNotFoundError):
        retry_if_read_only(os.unlink, path)


def remove_tree(folder: Path) -> None:
    import shutil  # It loads every compression library, and most hooks remove nothing.

    try:
        shutil.rmtree(folder)
    except PermissionError:
        for parent, _, names in os.walk(folder):
            for name in names:
                delete(Path(parent, name))
        shutil.rmtree(folder)


def write_part(
    part: Path, chunks: Iterable[bytes], *, mode: int | None = None, executable: bool = False
) -> None:
    """Write a file to be renamed into place. Without `mode` the umask decides, as in a checkout."""
    delete(part)
    created = 0o600 if mode is not None else 0o777 if executable else 0o666
    with open(part, "xb", opener=lambda path, flags: os.open(path, flags, created)) as file:
        file.writelines(chunks)
        file.flush()
        if mode is not None:
            part.chmod(mode)
        os.fsync(file.fileno())


def write_atomically(path: Path, chunks: Iterable[bytes]) -> None:
    """Stages the file in its own folder, since a GIT_DIR may be on another device than the work tree."""
    part = path.with_name("tmp_pausemesh")
    write_part(part, chunks)
    part.replace(path)
    sync(path.parent)


def sync(path: Path) -> None:
    if os.name == "nt" and path.is_dir():
        return
    descriptor = os.open(path, os.O_RDWR if os.name == "nt" else os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
