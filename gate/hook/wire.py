"""The hook's process as its host sees it: standard output, signals and the exit code."""

import json
import os
import signal
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NoReturn

DOCTOR = "Tell the user to run `pausemesh doctor`."

_ENDING = ("SIGINT", "SIGTERM", "SIGHUP", "SIGQUIT", "SIGBREAK")
_has_replied = False


class Blocked(Exception):
    """The call does not run. Its text is for the model."""


def reply(body: dict[str, Any] | None) -> None:
    """Only the first counts: a host cannot read two, and would run the tool."""
    global _has_replied
    if _has_replied:
        return
    on_signals(lambda name: None)
    _has_replied = True
    # Even an empty reply must reach a host that is alive.
    left = b" " if body is None else json.dumps(body).encode("ascii") + b"\n"
    while left:
        left = left[os.write(1, left) :]


def check_host() -> None:
    """A host that is killed leaves its hook running. This write then fails. A live one skips the space."""
    try:
        os.write(1, b" ")
    except OSError:
        os._exit(2)


def tell(text: str) -> None:
    with suppress(OSError):
        os.write(2, text.encode("utf-8", "replace") + b"\n")


def on_signals(handle: Callable[[str], object]) -> None:
    for name in _ENDING:
        if hasattr(signal, name):
            signal.signal(getattr(signal, name), lambda number, frame, name=name: handle(name))


def leave(code: int) -> NoReturn:
    """Without Python's own tidying up, which the host would wait for."""
    with suppress(OSError, ValueError, AttributeError):
        sys.stderr.flush()
    os._exit(code)
