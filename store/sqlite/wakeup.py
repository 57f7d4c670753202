"""Tells the other processes on a SQLite file that there was a commit.

Each listener keeps a named pipe in a folder beside the file, and a writer puts a byte in each. It is only a
hint: listeners poll as well, slowly with a pipe and quickly where there are none, as on Windows.
"""

import asyncio
import errno
import os
import secrets
import selectors
import stat
import sys
import time
from contextlib import suppress
from pathlib import Path

_POLL_WITH_PIPE = 1.0
_POLL_WITHOUT = 0.02


class WakeUp:
    def __init__(self, database: Path) -> None:
        database = database.resolve()
        self._folder = database.with_name(database.name + "-waiters")
        self._folder_name = str(self._folder)
        self._name = secrets.token_hex(8)
        self._pipe: int | None = None

    def send(self) -> None:
        if sys.platform == "win32":
            return
        # The folder exists only once someone has waited, and asking is quicker than an exception.
        if os.access(self._folder_name, os.F_OK):
            with suppress(OSError), os.scandir(self._folder_name) as entries:
                for entry in entries:
                    if entry.name != self._name and not entry.name.startswith("."):
                        self._send(entry.path)

    def _send(self, path: str) -> None:
        if sys.platform == "win32":
            return
        try:
            pipe = os.open(path, os.O_WRONLY | os.O_NONBLOCK | os.O_NOFOLLOW)
        except OSError as error:
            if error.errno == errno.ENXIO:  # Its listener has died.
                with suppress(OSError):
                    Path(path).unlink()
            return
        with suppress(OSError):  # A full pipe holds a wake-up already.
            if stat.S_ISFIFO(os.fstat(pipe).st_mode):
                os.write(pipe, b"!")
        os.close(pipe)

    def listen(self) -> None:
        if sys.platform == "win32" or self._pipe is not None:
            return
        # It gets its real name only once it is open, or a writer would take it for a dead listener's.
        hidden = self._folder / f".{self._name}"
        with suppress(OSError):
            self._folder.mkdir(mode=0o700, exist_ok=True)
            os.mkfifo(hidden, 0o600)
            self._pipe = os.open(hidden, os.O_RDWR | os.O_NONBLOCK)
            hidden.rename(self._folder / self._name)

    async def received(self) -> None:
        """Return when a writer sends, or when it is time to look anyway."""
        if self._pipe is None:
            await asyncio.sleep(_POLL_WITHOUT)
            return
        pipe, loop, heard = self._pipe, asyncio.get_running_loop(), asyncio.Event()
        loop.add_reader(pipe, heard.set)
        timer = loop.call_later(_POLL_WITH_PIPE, heard.set)
        try:
            await heard.wait()
        finally:
            timer.cancel()
            loop.remove_reader(pipe)
        with suppress(OSError):
            os.read(pipe, 65536)

    def block(self, seconds: float) -> None:
        """Like `received`, for a thread with no event loop."""
        if self._pipe is None:
            time.sleep(min(seconds, _POLL_WITHOUT))
            return
        with selectors.DefaultSelector() as selector, suppress(OSError):
            selector.register(self._pipe, selectors.EVENT_READ)
            selector.select(min(seconds, _POLL_WITH_PIPE))
            os.read(self._pipe, 65536)

    def close(self) -> None:
        if self._pipe is not None:
            with suppress(OSError):
                (self._folder / self._name).unlink()
            os.close(self._pipe)
            self._pipe = None
