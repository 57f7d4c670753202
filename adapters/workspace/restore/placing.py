"""Putting files in place: whole or not at all, durably, and never through a symlink."""

import os
import stat
from collections.abc import Callable, Generator, Iterable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

_CHUNK = 1 << 20


class Span(NamedTuple):
    """Bytes in a scratch file."""

    file: Path
    size: int
    offset: int = 0

    def chunks(self) -> Generator[bytes]:
        with self.file.open("rb") as source:
            source.seek(self.offset)
            left = self.size
            while left and (chunk := source.read(min(left, _CHUNK))):
                left -= len(chunk)
                yield chunk

    def read(self) -> bytes:
        return b"".join(self.chunks())


def whole(file: Path) -> Span:
    return Span(file, file.stat().st_size)


def parents(path: str) -> Generator[str]:
    """The nearest first."""
    while path := path.rpartition("/")[0]:
        yield path


def look(path: Path) -> os.stat_result | None:
    try:
        return path.lstat()
    except (FileNotFoundError, NotADirectoryError):
        return None


def is_folder(found: os.stat_result) -> bool:
    """A junction, on Windows, leads elsewhere as a symlink does."""
    return stat.S_ISDIR(found.st_mode) and not getattr(found, "st_reparse_tag", 0) & 0x20000000


def obstacle(root: Path, folder: str) -> str | None:
    """The symlink or file that stands where this folder, or one above it, would go."""
    for each in (*reversed([*parents(folder)]), folder) if folder else ():
        if (found := look(root / each)) is None:
            break
        if not is_folder(found):
            return each
    return None


def make_folder(root: Path, folder: str, mode: int = 0o777) -> None:
    for each in (*reversed([*parents(folder)]), folder) if folder else ():
        if (found := look(root / each)) is None:
            (root / each).mkdir(mode)
        elif not is_folder(found):
            raise NotADirectoryError(0, "a symlink or a file is where a folder would go", str(root / each))


def despite_read_only(action: Callable[[Path], object], path: Path) -> None:
    """Windows neither deletes nor replaces a read-only file, and git's objects are such."""
    try:
        action(path)
    except PermissionError:
        seen = look(path)
        if not seen or not stat.S_ISREG(seen.st_mode) or seen.st_mode & stat.S_IWRITE:
            raise
        path.chmod(seen.st_mode | stat.S_IWRITE)
        action(path)


def delete(path: Path) -> None:
    with suppress(FileNotFoundError):
        despite_read_only(os.unlink, path)


def prepare(
    part: Path, chunks: Iterable[bytes], *, mode: int | None = None, executable: bool = False
) -> None:
    """Write a file that is then renamed into place. Without `mode`, the umask decides, as in a checkout."""
    delete(part)
    created = 0o600 if mode is not None else 0o777 if executable else 0o666
    with open(part, "xb", opener=lambda path, flags: os.open(path, flags, created)) as file:
        file.writelines(chunks)
        file.flush()
        if mode is not None:
            part.chmod(mode)
        os.fsync(file.fileno())


def prepare_link(part: Path, destination: bytes) -> None:
    delete(part)
    os.symlink(destination, part)  # noqa: PTH211 - a Path would normalise the destination.


def install(path: Path, chunks: Iterable[bytes]) -> None:
    """For files in a GIT_DIR, which may be on another device than the work tree."""
    part = path.with_name("tmp_pausemesh")
    prepare(part, chunks)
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
