"""How the hook talks to its host: standard output, standard error, signals and the exit code."""

import json
import os
import signal
from collections.abc import Callable
from contextlib import suppress
from typing import Any

RUN_DOCTOR = "Tell the user to run `pausemesh doctor`."

_FATAL_SIGNALS = ("SIGINT", "SIGTERM", "SIGHUP", "SIGQUIT", "SIGBREAK")
_has_replied = False


class Blocked(Exception):
    """The call must not run. The message is for the model."""


def reply(body: dict[str, Any] | None) -> None:
    """Send the reply only once. A host that got two could not parse them, and would run the tool."""
    global _has_replied
    if _has_replied:
        return
    on_signals(lambda name: None)
    _has_replied = True
    # Even with no body, write something, so that a host that has died is noticed.
    unsent = b" " if body is None else json.dumps(body).encode("ascii") + b"\n"
    while unsent:
        unsent = unsent[os.write(1, unsent) :]


def has_replied() -> bool:
    return _has_replied


def is_host_gone() -> bool:
    """A killed host leaves its hook running. Writing a space then fails, while a live host ignores it."""
    try:
        os.write(1, b" ")
    except OSError:
        return True
    return False


def exit_if_host_is_gone() -> None:
    if is_host_gone():
        os._exit(2)


def warn(text: str) -> None:
    with suppress(OSError):
        os.write(2, text.encode("utf-8", "replace") + b"\n")


def on_signals(handle: Callable[[str], object]) -> None:
    for name in _FATAL_SIGNALS:
        if hasattr(signal, name):
            signal.signal(getattr(signal, name), lambda number, frame, name=name: handle(name))
