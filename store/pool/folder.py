"""Keeps the pool's objects as files, in a folder that only its owner can read."""

import hashlib
import os
import secrets
import sys
from collections.abc import Generator, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path

from ...core import Refusal
from .objects import CHUNK, ObjectInfo, Source, checked, in_parallel, name_of
from .prefix import BLOBS, LISTS, PARTIAL

_KINDS = (BLOBS, LISTS, PARTIAL)
# Larger batches wait for the disk less often, but macOS allows a whole process only 256 open files.
_OPEN_FILES = 32 if sys.platform == "darwin" else 64
_SYNC_THREADS = 4


class Folder:
    def __init__(self, root: Path) -> None:
        self._root = root

    def lacking(self, sizes: Mapping[str, int]) -> list[str]:
        with self._as_refusals():
            return [key for key in sizes if not self._is_intact(key)]

    def write(self, sources: Mapping[str, Source]) -> None:
        with self._as_refusals():
            for prefix in {key.partition("/")[0] for key in sources}:
                for kind in _KINDS:
                    _make_folder(self._root / prefix / kind)
            items = list(sources.items())
            for start in range(0, len(items), _OPEN_FILES):
                self._write_batch(dict(items[start : start + _OPEN_FILES]))

    def flush(self, prefix: str) -> None:
        if sys.platform == "win32":
            return  # Windows cannot sync a folder, but NTFS journals the renames.
        with self._as_refusals():
            for folder in (self._root, self._root / prefix, self._root / prefix / BLOBS):
                _sync_folder(folder)
            _sync_folder(self._root / prefix / LISTS, flush_drive_cache=True)

    def read(self, key: str) -> Iterator[bytes]:
        with self._as_refusals(let_through=FileNotFoundError), open(f"{self._root}/{key}", "rb") as file:  # noqa: PTH123
            while chunk := file.read(CHUNK):
                yield chunk

    def listing(self, prefix: str) -> dict[str, ObjectInfo]:
        found: dict[str, ObjectInfo] = {}
        with self._as_refusals():
            for kind in _KINDS:
                with suppress(FileNotFoundError), os.scandir(self._root / prefix / kind) as entries:
                    for entry in entries:
                        with suppress(FileNotFoundError):
                            if entry.is_file(follow_symlinks=False):
                                stat = entry.stat()
                                modified = datetime.fromtimestamp(stat.st_mtime, UTC)
                                found[f"{prefix}/{kind}/{entry.name}"] = ObjectInfo(stat.st_size, modified)
        return found

    def delete(self, keys: Sequence[str]) -> None:
        with self._as_refusals():
            for key in keys:
                (self._root / key).unlink(missing_ok=True)

    def _is_intact(self, key: str) -> bool:
        digest = hashlib.sha256()
        try:
            for chunk in self.read(key):
                digest.update(chunk)
        except FileNotFoundError:
            return False
        return digest.hexdigest() == name_of(key)

    def _write_batch(self, sources: Mapping[str, Source]) -> None:
        """Write every file before syncing any. Otherwise each sync would also write the folder."""
        # Paths are plain strings here, since making a `Path` takes as long as writing a small file.
        root = str(self._root)
        partials = {
            key: f"{root}/{key.partition('/')[0]}/{PARTIAL}/{secrets.token_hex(32)}" for key in sources
        }
        try:
            with ExitStack() as stack:
                descriptors: list[int] = []
                for key, partial in partials.items():
                    file = stack.enter_context(open(partial, "xb", opener=_private))
                    file.writelines(checked(key, sources[key]))
                    file.flush()
                    descriptors.append(file.fileno())
                _sync_files(descriptors)
            for key, partial in partials.items():
                try:
                    os.replace(partial, f"{root}/{key}")  # noqa: PTH105
                except PermissionError:
                    # Windows cannot replace an open file. Another capture may have just written this one.
                    if not self._is_intact(key):
                        raise
                    Path(partial).unlink()
        except BaseException:
            for partial in partials.values():
                Path(partial).unlink(missing_ok=True)
            raise

    @contextmanager
    def _as_refusals(self, let_through: type[Exception] = Refusal) -> Generator[None]:
        try:
            yield
        except let_through:
            raise
        except OSError as error:
            raise Refusal(
                "STORE_UNAVAILABLE",
                f"The snapshot pool at {self._root} cannot be used: {error.strerror}. "
                "Check its disk and permissions, or set PAUSEMESH_SNAPSHOTS to another folder.",
            ) from None


def _private(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)


def _sync_files(descriptors: list[int]) -> None:
    if sys.platform == "linux":
        # Only a hint. It starts every write now, so that the fsyncs wait for them together.
        with suppress(OSError):
            for descriptor in descriptors:
                os.posix_fadvise(descriptor, 0, 0, os.POSIX_FADV_DONTNEED)

    def sync(thread: int) -> None:
        for descriptor in descriptors[thread::_SYNC_THREADS]:
            os.fsync(descriptor)

    in_parallel(sync, range(min(_SYNC_THREADS, len(descriptors))))


def _make_folder(folder: Path) -> None:
    if not folder.is_dir():
        if folder.parent != folder:
            _make_folder(folder.parent)
        folder.mkdir(mode=0o700, exist_ok=True)
        if sys.platform != "win32":
            _sync_folder(folder.parent)


def _sync_folder(folder: Path, *, flush_drive_cache: bool = False) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
        if sys.platform == "darwin" and flush_drive_cache:
            import fcntl

            # On macOS, fsync stops at the drive's cache. This flushes it, for all earlier syncs too.
            with suppress(OSError):  # Network file systems lack it.
                fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
    finally:
        os.close(descriptor)
