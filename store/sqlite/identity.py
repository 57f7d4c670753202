"""Notices that a SQLite file was deleted, moved or replaced, which SQLite does not.

An open connection writes on to a file that has lost its name, and a new one lays whatever WAL it finds over
whatever file it finds. Closing is safe: SQLite neither checkpoints nor deletes the WAL of a file that moved.
"""

import os
from contextlib import suppress
from pathlib import Path

from ...core import Refusal


def _inode(path: str | Path) -> int | None:
    try:
        return os.stat(path).st_ino  # noqa: PTH116 - on every read, and Path takes longer
    except OSError:
        return None


class FileIdentity:
    """Which files a path named when it was opened. No other file gets an inode while this one is open."""

    def __init__(self, path: Path) -> None:
        self._path = str(path)
        real = os.path.realpath(path)
        self._wal, self._shm, self._pairing = f"{real}-wal", f"{real}-shm", Path(f"{real}-pairing")
        self._file = _inode(path)
        self._beside: tuple[int | None, int | None] | None = None

    def refuse_stray_wal(self) -> None:
        """A WAL does not say whose it is, so the pairing file does.

        That holds its own inode too, which makes it void in a copy of the folder.
        """
        self.forget_pairing()
        with suppress(OSError, ValueError):
            own, wal, file = map(int, self._pairing.read_bytes().split())
            if (own, wal) == (_inode(self._pairing), _inode(self._wal)) and file != _inode(self._path):
                raise Refusal(
                    "STORE_UNAVAILABLE",
                    f"{self._path} was deleted, moved or replaced without its -wal file, which holds the old "
                    "file's last commits and would damage another. Stop every process that uses it, then put "
                    f"the old file back, or move {Path(self._wal).name} and {Path(self._shm).name} away.",
                )

    def note_file(self) -> None:
        self._file = self._file or _inode(self._path)

    def note_wal(self) -> None:
        """Remember the WAL. Keep a connection open from now on, since the last to close deletes the WAL."""
        wal, shm = _inode(self._wal), _inode(self._shm)
        self.require_file()
        self._beside = wal, shm
        # A full disk must not keep readers out.
        with suppress(OSError), open(self._pairing, "a+b", opener=_private) as pairing:
            text = f"{os.fstat(pairing.fileno()).st_ino} {wal} {self._file}\n".encode()
            pairing.seek(0)
            if pairing.read() != text:
                pairing.truncate(0)
                pairing.write(text)

    def forget_pairing(self) -> None:
        """Delete the pairing file if the WAL is gone, since the next WAL may get the same inode."""
        if _inode(self._wal) is None:
            with suppress(OSError):
                self._pairing.unlink()

    def require_file(self) -> None:
        if _inode(self._path) != self._file:
            raise _gone(self._path)

    def require_all(self) -> int:
        """Check the file, its WAL and its index. A writer with others' would share neither commits nor locks.

        Returns the size of the WAL, which comes with its inode.
        """
        self.require_file()
        if self._beside is None:
            return 0
        wal, shm = self._beside
        if _inode(self._shm) != shm:
            raise _gone(self._shm)
        with suppress(OSError):
            if (found := os.stat(self._wal)).st_ino == wal:  # noqa: PTH116
                return found.st_size
        raise _gone(self._wal)


def _private(name: str, flags: int) -> int:
    return os.open(name, flags, 0o600)


def _gone(name: str) -> Refusal:
    return Refusal(
        "STORE_UNAVAILABLE",
        f"{name} was deleted, moved or replaced while this process had it open. "
        "Stop every process that uses the store, and then start them again.",
    )
