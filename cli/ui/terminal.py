"""The standard streams. Results go to standard output, and all else, such as progress, to standard error."""

import io
import os
import shutil
import sys
import time
from collections.abc import Generator
from contextlib import contextmanager
from typing import TextIO

import click

_EVERY_SECONDS = 0.1


def tolerate_any_text() -> None:
    """Escape what the console's encoding lacks, so that printing cannot fail after a change was made."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")


def say(text: str = "") -> None:
    """Print a line on standard output."""
    _write(sys.stdout, text + "\n")


def tell(text: str = "") -> None:
    """Print a line on standard error."""
    try:
        _write(sys.stderr, text + "\n")
    except OSError:
        sys.stderr = io.StringIO()  # Python would flush it again at exit, and exit with 120.
        raise


def ask(prompt: str) -> str | None:
    """Read one line exactly as it was typed. None if the input has ended."""
    _write(sys.stderr, prompt)
    line = ""
    try:
        line = sys.stdin.readline() if sys.stdin else ""
    except UnicodeDecodeError:
        raise click.UsageError(f"The input is not valid {sys.stdin.encoding}.") from None
    finally:
        if not (line and is_interactive()):
            tell()
    return line.rstrip("\r\n") if line else None


def confirm(question: str) -> bool:
    """Anything but a typed "y" or "yes" means no."""
    return (ask(f"{question} [y/N] ") or "").strip().lower() in ("y", "yes")


def is_interactive() -> bool:
    return bool(sys.stdin) and sys.stdin.isatty()


def width() -> int | None:
    """The width of the screen. None if the output goes elsewhere, where lines should be left whole."""
    if (sys.stdout and sys.stdout.isatty()) or os.environ.get("COLUMNS"):
        return max(shutil.get_terminal_size().columns, 40)
    return None


def _write(stream: TextIO | None, text: str) -> None:
    if stream is not None:
        plain = not stream.isatty() or os.environ.get("NO_COLOR") or os.environ.get("TERM") == "dumb"
        click.echo(text, stream, nl=False, color=not plain)


class Progress:
    """A line of progress on standard error, which is drawn only if that is a terminal."""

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
        """Show a stage's progress. The line is cleared at its end, as the command may go on to print."""
        if done >= total > 0:
            self.clear()
        elif (now := time.monotonic()) >= self._next:
            self._next = now + _EVERY_SECONDS
            self.draw(f"{name.capitalize()}: {done:,}" + (f" of {total:,}" if total else ""))

    def clear(self) -> None:
        if self._line:
            self.draw("")

    def draw(self, line: str) -> None:
        if self._shown:
            sys.stderr.write(f"\r{line.ljust(len(self._line))}\r")
            sys.stderr.flush()
            self._line = line


@contextmanager
def counting(label: str) -> Generator[Progress]:
    """Show a running count, and clear it at the end."""
    progress = Progress(label)
    progress.draw(f"{label}: 0")
    try:
        yield progress
    finally:
        progress.draw("")
