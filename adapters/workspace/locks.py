"""Locks on directories, and locked scratch folders. A lock ends when its process does."""

import hashlib
import os
import secrets
import sys
import time
from collections.abc import Callable, Generator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import gettempdir

from ...core.errors import Refusal
from . import disk

_TIMEOUT_SECONDS = 600
_SCRATCH = "pausemesh-restore-"


@contextmanager
def locked(directory: Path, mode: int = 0o777) -> Generator[None]:
    """Lock a directory, creating it if needed. After a failure, new folders that are empty are removed."""
    deadline = time.monotonic() + _TIMEOUT_SECONDS
    created: list[Path] = []
    while True:
        created += [each for each in (directory, *directory.parents) if disk.lstat(each) is None]
        with suppress(FileNotFoundError):
            directory.mkdir(mode, parents=True, exist_ok=True)
            if release := _try_lock(directory):
                break
        if time.monotonic() > deadline:
            raise Refusal("BUSY", "Another restore into that directory is still running. Try again later.")
        time.sleep(0.02)
    try:
        yield
    except BaseException:
        for each in created:
            with suppress(OSError):
                each.rmdir()
        raise
    finally:
        release()
    for each in created:
        with suppress(PermissionError):
            disk.sync(each.parent)


@contextmanager
def scratch() -> Generator[Path]:
    """Make a private temporary folder. First remove any unlocked ones, which killed processes left."""
    temporary = Path(gettempdir()).resolve()
    with os.scandir(temporary) as entries:
        found = [Path(entry.path) for entry in entries if entry.name.startswith(_SCRATCH)]
    for leftover in found:
        with suppress(OSError):
            if disk.is_folder(leftover.lstat()) and (release := _try_lock(leftover)):
                try:
                    disk.remove_tree(leftover)
                finally:
                    release()
    folder = temporary / f"{_SCRATCH}{secrets.token_hex(12)}"
    with locked(folder, 0o700):
        try:
            yield folder
        finally:
            disk.remove_tree(folder)


def _try_lock(directory: Path) -> Callable[[], None] | None:
    """Return a function that releases the lock, or None if another process has it."""
    if sys.platform == "win32":
        import msvcrt

        name = hashlib.sha256(os.fsencode(os.path.normcase(directory))).hexdigest()
        descriptor = os.open(Path(gettempdir(), "pausemesh-restore.lock"), os.O_RDWR | os.O_CREAT)
        try:
            # Windows cannot lock a directory, so each one is mapped to a byte of a shared file.
            os.lseek(descriptor, int(name[:7], 16), os.SEEK_SET)
            msvcrt.locking(descriptor, msvcrt.LK_NBLCK, 1)
            return lambda: os.close(descriptor)
        except OSError:
            os.close(descriptor)
            return None
    else:
        import fcntl

        descriptor = os.open(directory, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            # The previous holder may have removed the directory.
            if os.path.samestat(os.fstat(descriptor), directory.lstat()):
                return lambda: os.close(descriptor)
        except (BlockingIOError, FileNotFoundError):
            pass
        except OSError:
            os.close(descriptor)
            raise
        os.close(descriptor)
        return None
