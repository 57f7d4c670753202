"""Objects as files in a folder that only its owner can read."""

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
# Each batch waits for the disk. But macOS gives a process 256 descriptors, for all its captures at once.
_OPEN_FILES = 32 if sys.platform == "darwin" else 64
_LANES = 4


class Folder:
    def __init__(self, root: Path) -> None:
        self._root = root

    def lacking(self, sizes: Mapping[str, int]) -> list[str]:
        with self._faults():
            return [key for key in sizes if not self._is_intact(key)]

    def write(self, sources: Mapping[str, Source]) -> None:
        with self._faults():
            for prefix in {key.partition("/")[0] for key in sources}:
                for kind in _KINDS:
                    _make(self._root / prefix / kind)
            items = list(sources.items())
            for start in range(0, len(items), _OPEN_FILES):
                self._write(dict(items[start : start + _OPEN_FILES]))

    def flush(self, prefix: str) -> None:
        if sys.platform == "win32":
            return  # It cannot open a folder. NTFS journals the renames.
        with self._faults():
            for folder in (self._root, self._root / prefix, self._root / prefix / BLOBS):
                _sync(folder)
            _sync(self._root / prefix / LISTS, to_the_medium=True)

    def read(self, key: str) -> Iterator[bytes]:
        try:
            with open(f"{self._root}/{key}", "rb") as file:  # noqa: PTH123
                while chunk := file.read(CHUNK):
                    yield chunk
        except FileNotFoundError:
            raise
        except OSError as error:
            raise self._refusal(error) from None

    def listing(self, prefix: str) -> dict[str, ObjectInfo]:
        found: dict[str, ObjectInfo] = {}
        with self._faults():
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
        with self._faults():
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

    def _write(self, sources: Mapping[str, Source]) -> None:
        """Step by step for all files: an fsync between two creations writes their folder each time."""
        # Plain strings: for small files, making paths would take as long as writing them.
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
                    # Windows replaces no file that is open, as when another capture just wrote the same.
                    if not self._is_intact(key):
                        raise
                    Path(partial).unlink()
        except BaseException:
            for partial in partials.values():
                Path(partial).unlink(missing_ok=True)
            raise

    @contextmanager
    def _faults(self) -> Generator[None]:
        try:
            yield
        except OSError as error:
            raise self._refusal(error) from None

    def _refusal(self, error: OSError) -> Refusal:
        return Refusal(
            "STORE_UNAVAILABLE",
            f"The snapshot pool at {self._root} cannot be used: {error.strerror}. "
            "Check its disk and permissions, or set PAUSEMESH_SNAPSHOTS to another folder.",
        )


def _private(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)


def _sync_files(descriptors: list[int]) -> None:
    if sys.platform == "linux":
        # Only a hint. It starts every write now, so that the fsyncs wait for them together.
        with suppress(OSError):
            for descriptor in descriptors:
                os.posix_fadvise(descriptor, 0, 0, os.POSIX_FADV_DONTNEED)

    def sync(lane: int) -> None:
        for descriptor in descriptors[lane::_LANES]:
            os.fsync(descriptor)

    in_parallel(sync, range(min(_LANES, len(descriptors))))


def _make(folder: Path) -> None:
    if not folder.is_dir():
        if folder.parent != folder:
            _make(folder.parent)
        folder.mkdir(mode=0o700, exist_ok=True)
        if sys.platform != "win32":
            _sync(folder.parent)


def _sync(folder: Path, *, to_the_medium: bool = False) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
        if sys.platform == "darwin" and to_the_medium:
            import fcntl

            # There fsync stops at the drive's cache. This empties it, for all that was synced before.
            with suppress(OSError):  # Network file systems lack it.
                fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
    finally:
        os.close(descriptor)
