"""Holding a directory against other restores, by locks that end with their process."""

import hashlib
import os
import secrets
import shutil
import sys
import time
from collections.abc import Callable, Generator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import gettempdir

from ...core.errors import Refusal
from .restore.placing import delete, is_folder, look, sync

_PATIENCE = 600
_SCRATCH = "pausemesh-restore-"


@contextmanager
def held(directory: Path, mode: int = 0o777) -> Generator[None]:
    """Creates it if need be. After a failure, what was created and is still empty is taken away again."""
    deadline = time.monotonic() + _PATIENCE
    created: list[Path] = []
    while True:
        created += [each for each in (directory, *directory.parents) if look(each) is None]
        with suppress(FileNotFoundError):
            directory.mkdir(mode, parents=True, exist_ok=True)
            if release := _lock(directory):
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
            sync(each.parent)


@contextmanager
def scratch() -> Generator[Path]:
    """A private folder. Those that killed restores left behind, which nobody holds, are removed first."""
    temporary = Path(gettempdir()).resolve()
    with os.scandir(temporary) as entries:
        found = [Path(entry.path) for entry in entries if entry.name.startswith(_SCRATCH)]
    for left in found:
        with suppress(OSError):
            if is_folder(left.lstat()) and (release := _lock(left)):
                try:
                    remove(left)
                finally:
                    release()
    folder = temporary / f"{_SCRATCH}{secrets.token_hex(12)}"
    with held(folder, 0o700):
        try:
            yield folder
        finally:
            remove(folder)


def remove(folder: Path) -> None:
    try:
        shutil.rmtree(folder)
    except PermissionError:
        for parent, _, names in os.walk(folder):
            for name in names:
                delete(Path(parent, name))
        shutil.rmtree(folder)


def _lock(directory: Path) -> Callable[[], None] | None:
    """How to release it, or None if somebody else has it."""
    if sys.platform == "win32":
        import msvcrt

        name = hashlib.sha256(os.fsencode(os.path.normcase(directory))).hexdigest()
        descriptor = os.open(Path(gettempdir(), "pausemesh-restore.lock"), os.O_RDWR | os.O_CREAT)
        try:
            # A directory cannot be locked there, so each has a byte of one file.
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
            # Whoever had it before may have removed it.
            if os.path.samestat(os.fstat(descriptor), directory.lstat()):
                return lambda: os.close(descriptor)
        except (BlockingIOError, FileNotFoundError):
            pass
        except OSError:
            os.close(descriptor)
            raise
        os.close(descriptor)
        return None
