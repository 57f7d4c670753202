"""A small process that renews the leases of gated functions while their own process is too busy to.

A lease is short, so that a killed worker is soon known to be lost. But a live worker can also be silent for
minutes: a blocking call stalls an event loop, and one native call can keep the interpreter's lock from every
thread. Only another process can tell the two apart.

A process starts one standby, with its first gated function, and tells it of each lease and each renewal
through a pipe. The standby renews a lease that is overdue, and exits when the pipe closes. It runs this file
as a script, and imports nothing of ours until it has something to renew.
"""

import functools
import importlib
import os
import pickle
import signal
import sys
import threading
import time
from collections.abc import Callable, Generator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import subprocess

    from ..core import Claimed
    from ..server.settings import Settings

_OVERDUE = 0.5
"""The share of a lease after which the standby steps in. The worker itself renews after a third."""
_RETRY_SECONDS = 1.0
_IMPORT_ROOT = str(Path(__file__).parents[2])

_lock = threading.Lock()
_process: "subprocess.Popen[bytes] | None" = None
_kept: set[str] = set()
_of_parents: list[object] = []
"""Kept in a forked child, where collecting one would warn that it is still running."""


def can_stand_by(settings: "Settings") -> bool:
    """It needs a store that another process can open, and a Python to start, which a frozen program lacks."""
    return (bool(settings.url) or settings.store_address != "memory:") and _can_start_python()


@functools.cache
def _can_start_python() -> bool:
    is_python = Path(sys.executable or "").name.lower().startswith(("python", "pypy"))
    return is_python and not getattr(sys, "frozen", False) and Path(__file__).is_file()


@contextmanager
def standing_by(settings: "Settings", claimed: "Claimed", seconds: float) -> Generator[Callable[[], None]]:
    """Have a lease of that length kept during the block. Call the yielded function after each own renewal."""
    if not can_stand_by(settings):
        yield lambda: None
        return
    key = claimed.claim
    path = [*filter(os.path.isabs, sys.path), _IMPORT_ROOT]
    job = (path, pickle.dumps(settings), claimed.requested_by["name"], claimed.id)

    def postpone() -> None:
        _send(key, (seconds, job))

    _kept.add(key)
    postpone()
    try:
        yield postpone
    finally:
        _kept.discard(key)
        _send(key, None)


def _send(claim: str, lease: object) -> None:
    """If the standby has died, start another. Without one, the work still goes on."""
    global _process
    unsent = pickle.dumps((claim, lease))
    with _lock, suppress(OSError):
        if lease is not None and claim not in _kept:  # Another thread's renewal has outlasted the block.
            return
        if _process is not None and _process.poll() is not None:
            _close()
        if _process is None and lease is not None:
            _process = _start()
        while _process is not None and _process.stdin is not None and unsent:
            unsent = unsent[os.write(_process.stdin.fileno(), unsent) :]


def _start() -> "subprocess.Popen[bytes]":
    import atexit
    import subprocess

    atexit.unregister(_end)
    atexit.register(_end)
    return subprocess.Popen(
        [sys.executable, "-P", __file__],
        bufsize=0,
        cwd=Path(__file__).anchor,  # On Windows, a folder cannot be deleted while a process is in it.
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        creationflags=getattr(subprocess, "CREATE_NO_WINDOW", 0),
    )


def _close() -> None:
    global _process
    process, _process = _process, None
    if process is not None and process.stdin is not None:
        process.stdin.close()


def _end() -> None:
    if (process := _process) is not None:
        process.kill()
        process.wait()
        _close()


def _after_fork() -> None:
    """A child that kept the pipe open would keep its dead parent's leases alive."""
    global _lock
    _lock = threading.Lock()
    _kept.clear()
    _of_parents.append(_process)
    _close()


def _serve() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The worker may handle Ctrl-C, and carry on.
    leases: dict[str, tuple[float, float, Any]] = {}
    changed, parent = threading.Condition(), os.getppid()

    def read() -> None:
        try:
            while True:
                claim, lease = pickle.load(sys.stdin.buffer)
                with changed:
                    if lease is None:
                        leases.pop(claim, None)
                    else:
                        leases[claim] = (time.monotonic() + lease[0] * _OVERDUE, *lease)
                    changed.notify()
        finally:
            os._exit(0)

    threading.Thread(target=read, daemon=True).start()
    while True:
        with changed:
            claim = min(leases, key=lambda each: leases[each][0], default=None)
            if claim is None or leases[claim][0] > time.monotonic():
                changed.wait(None if claim is None else leases[claim][0] - time.monotonic())
                continue
            _, seconds, job = lease = leases[claim]
        if os.getppid() != parent:  # A native fork can leave the pipe open.
            os._exit(0)
        began = time.monotonic()
        sys.path[:] = job[0]
        is_renewed = importlib.import_module("pausemesh.library.standby").renew(claim, seconds, *job[1:])
        with changed:
            if leases.get(claim) is lease:
                due = began + seconds / 3 if is_renewed else time.monotonic() + _RETRY_SECONDS
                leases[claim] = (due, seconds, job)


def renew(claim: str, seconds: float, pickled: bytes, owner: str, id: str) -> bool:
    """Report progress, in the standby. Return False if it is worth trying again soon."""
    import anyio

    from ..core import Caller, Refusal
    from ..core.errors import innermost
    from ..server.wiring import client_of, open_service

    async def report() -> None:
        settings: Settings = pickle.loads(pickled)
        with anyio.fail_after(max(seconds / 3, 5)):
            if settings.url:
                async with client_of(settings, retry=False) as client:
                    await client.report(id, claim=claim, outcome="progress")
            else:
                async with open_service(settings) as service:
                    await service.acting_as(Caller(owner)).report(id, claim=claim, outcome="progress")

    try:
        anyio.run(report)
    except Exception as error:
        refusal = innermost(error)
        return isinstance(refusal, Refusal) and refusal.code not in ("BUSY", "STORE_UNAVAILABLE")
    return True


if __name__ == "__main__":
    _serve()
elif hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
