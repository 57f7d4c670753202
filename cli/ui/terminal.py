"""The standard streams. Results go to standard output; questions and errors go to standard error."""

import io
import os
import shutil
import sys
from typing import TextIO

import click


def tolerate_any_text() -> None:
    """Spell out what the console's encoding lacks, rather than fail after a change was made."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")


def say(text: str = "") -> None:
    _write(sys.stdout, text + "\n")


def tell(text: str = "") -> None:
    try:
        _write(sys.stderr, text + "\n")
    except OSError:
        sys.stderr = io.StringIO()  # Python would flush it again as it leaves, and exit with 120.
        raise


def ask(prompt: str) -> str | None:
    """One line as it was typed, or None if the input has ended."""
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


def is_interactive() -> bool:
    return bool(sys.stdin) and sys.stdin.isatty()


def width() -> int | None:
    """None if the output is not for a screen, where lines are better left whole."""
    if (sys.stdout and sys.stdout.isatty()) or os.environ.get("COLUMNS"):
        return max(shutil.get_terminal_size().columns, 40)
    return None


def _write(stream: TextIO | None, text: str) -> None:
    if stream is not None:
        plain = not stream.isatty() or os.environ.get("NO_COLOR") or os.environ.get("TERM") == "dumb"
        click.echo(text, stream, nl=False, color=not plain)
