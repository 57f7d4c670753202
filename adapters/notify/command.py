"""Delivers a notice by running the operator's command, with the view on its standard input."""

import json
import os
import shlex
import signal
import sys
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import timedelta
from subprocess import DEVNULL
from typing import cast

import anyio
from anyio.abc import Process

from ...core.times import format_duration
from ..programs import windows_command
from .notice import Notice, Undelivered


def argument_list(given: object) -> tuple[str, ...]:
    """Parse a command that is given as a list, as a JSON list, or as words with shell quoting."""
    try:
        if isinstance(given, str):
            given = json.loads(given) if given.lstrip().startswith("[") else _words(given)
    except ValueError:
        given = None
    if isinstance(given, list | tuple):
        items = cast("Sequence[object]", given)
        words = tuple(item for item in items if isinstance(item, str) and "\0" not in item)
        if len(words) == len(items) and words[:1] != ("",):
            return words
    raise ValueError("give a program and its arguments, as a list of strings or as words with closed quotes")


def _words(line: str) -> list[str]:
    lexer = shlex.shlex(line, posix=True)
    lexer.whitespace_split, lexer.commenters = True, ""
    if sys.platform == "win32":
        lexer.escape = ""  # A backslash is part of a path.
    return list(lexer)


async def run_command(
    arguments: Sequence[str], environment: Mapping[str, str], timeout: timedelta, notice: Notice
) -> None:
    # A pipe would block us if the command, or a child that it leaves behind, never read from it.
    with tempfile.TemporaryFile() as view:
        view.write(notice.view.encode() + b"\n")
        view.seek(0)
        try:
            if sys.platform == "win32":
                arguments = windows_command(arguments, os.curdir)
            process = await anyio.open_process(
                arguments, stdin=view, stdout=DEVNULL, stderr=DEVNULL, env=environment, start_new_session=True
            )
        except OSError as error:
            raise Undelivered(f"the command could not be started: {error.strerror}") from None
    try:
        with anyio.fail_after(timeout.total_seconds()):
            code = await process.wait()
    except TimeoutError:
        raise Undelivered(f"the command ran for over {format_duration(timeout)}", refused=True) from None
    finally:
        with anyio.CancelScope(shield=True):
            if process.returncode is None:
                _kill(process)
            await process.aclose()
    if code:
        raise Undelivered(f"the command exited with {code}", refused=True)


def _kill(process: Process) -> None:
    with suppress(OSError):
        if sys.platform == "win32":
            process.kill()
        else:
            os.killpg(process.pid, signal.SIGKILL)
