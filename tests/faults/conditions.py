"""The disk and the clock as the workers find them. Neither is ever the machine's own."""

import ctypes
import mmap
import resource
import struct
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path


class Conditions(ctypes.Structure):
    """Shared across a fork. It has no lock, which a killed worker would never release."""

    _fields_ = (
        ("behind_ms", ctypes.c_int64),
        ("file_limit", ctypes.c_int64),
        ("no_new_pages", ctypes.c_int64),
        ("newest_job", ctypes.c_int64),
    )

    def clock(self):
        return datetime.now(UTC) - timedelta(milliseconds=self.behind_ms)

    def limit_files(self):
        """Writes of this process are cut off at the limit, also in the middle of a page."""
        _, hard = resource.getrlimit(resource.RLIMIT_FSIZE)
        resource.setrlimit(resource.RLIMIT_FSIZE, (self.file_limit or hard, hard))


def shared():
    return Conditions.from_buffer(mmap.mmap(-1, ctypes.sizeof(Conditions)))


def end_of_wal(store):
    """Where the next commit will be written, by the header of the WAL index. The file itself is reused."""
    with suppress(FileNotFoundError, struct.error), Path(f"{store}-shm").open("rb") as index:
        page_size, frames = struct.unpack_from("=HI", index.read(20), 14)
        return 32 + frames * (24 + page_size)
    return 0
