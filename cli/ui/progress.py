"""A running count on a terminal, for commands that go through a whole store or workspace."""

import sys
import time
from collections.abc import Generator
from contextlib import contextmanager

_EVERY_SECONDS = 0.1


class Progress:
    def __init__(self, label: str) -> None:
        self.count = 0
        self._label = label
        self._shown = bool(sys.stderr) and sys.stderr.isatty()
        self._line = ""
        self._next = 0.0

    def advance(self) -> None:
        self.count += 1
        if self._shown and (now := time.monotonic()) >= self._next:
            self._next = now + _EVERY_SECONDS
            self.draw(f"{self._label}: {self.count:,}")

    def stage(self, name: str, done: int, total: int) -> None:
        """A stage's line is wiped at its end, since the command may go on to print or to wait."""
        if done >= total > 0:
            self.wipe()
        elif (now := time.monotonic()) >= self._next:
            self._next = now + _EVERY_SECONDS
            self.draw(f"{name.capitalize()}: {done:,}" + (f" of {total:,}" if total else ""))

    def wipe(self) -> None:
        if self._line:
            self.draw("")

    def draw(self, line: str) -> None:
        if self._shown:
            sys.stderr.write(f"\r{line.ljust(len(self._line))}\r")
            sys.stderr.flush()
            self._line = line


@contextmanager
def counting(label: str) -> Generator[Progress]:
    """It is drawn on standard error, only if that is a terminal, and is wiped at the end."""
    progress = Progress(label)
    progress.draw(f"{label}: 0")
    try:
        yield progress
    finally:
        progress.draw("")
