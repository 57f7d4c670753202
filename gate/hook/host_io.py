"""How the hook talks to its host: standard output, standard error, signals and the exit code."""

import json
import os
import signal
import sys
from collections.abc import Callable, Generator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from psutil import Process

RUN_DOCTOR = "Tell the user to run `pausemesh doctor`."

_FATAL_SIGNALS = ("SIGINT", "SIGTERM", "SIGHUP", "SIGQUIT", "SIGBREAK")
_SHELLS = ("sh", "bash", "dash", "zsh", "ash", "cmd", "powershell", "pwsh", "pausemesh")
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


def host_process() -> "Process":
    """Raises `StopIteration` or one of psutil's errors."""
    import psutil

    above = psutil.Process().parents()
    return next(each for each in above if each.name().lower().removesuffix(".exe") not in _SHELLS)


def start_detached(module: str, task: dict[str, Any], cwd: str | None) -> None:
    """The host does not wait for it. The task is its input, since every user could read its arguments."""
    import subprocess

    process = subprocess.Popen(
        [sys.executable, "-P", "-m", module],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        cwd=cwd,
        start_new_session=True,
        creationflags=getattr(subprocess, "CREATE_NO_WINDOW", 0),
    )
    assert process.stdin is not None
    with process.stdin as input:
        input.write(json.dumps(task).encode("ascii"))


def warn(text: str) -> None:
    with suppress(OSError):
        os.write(2, text.encode("utf-8", "replace") + b"\n")


@contextmanager
def signals_held() -> Generator[None]:
    """A signal that comes during the block is handled after it."""
    numbers = [getattr(signal, name) for name in _FATAL_SIGNALS if hasattr(signal, name)]
    came: list[int] = []
    handlers = {each: signal.signal(each, lambda number, frame: came.append(number)) for each in numbers}
    try:
        yield
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
        if came:
            signal.raise_signal(came[0])


def on_signals(handle: Callable[[str], object]) -> None:
    for name in _FATAL_SIGNALS:
        if hasattr(signal, name):
            signal.signal(getattr(signal, name), lambda number, frame, name=name: handle(name))
