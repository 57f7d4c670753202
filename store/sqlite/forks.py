"""Keeps a forked child from using, or being misled by, its parent's connections.

A child inherits SQLite's record of the parent's file locks, but not the locks. If it opened the same file
beside an inherited connection, SQLite would take no lock for it, and the parent would later delete the WAL
from under it. So inherited connections are closed first. That is safe only if no thread was inside SQLite
at the moment of the fork, since its mutexes would stay locked in the child.
"""

import os
import sqlite3
import time
from pathlib import Path
from weakref import WeakSet

from ...core import Refusal

_PATIENCE_SECONDS = 1.0


class TrackedConnection(sqlite3.Connection):
    """Unlike its base class, it can be held weakly."""


class OpenConnections:
    """The connections of one open file. Use them only inside `with`, which a fork waits for."""

    def __init__(self, path: Path) -> None:
        for other in list(_every):
            if other.are_inherited:
                other._close_inherited(path)
        self.are_inherited = False
        self._path = path
        self._open = WeakSet[TrackedConnection]()
        self.uses: list[None] = []
        _every.add(self)

    def add(self, connection: TrackedConnection) -> TrackedConnection:
        self._open.add(connection)
        return connection

    def require_own(self) -> None:
        if self.are_inherited:
            raise Refusal(
                "INVALID_REQUEST", "This store was opened before a fork. Open it again in this process."
            )

    def __enter__(self) -> None:
        self.require_own()
        self.uses.append(None)

    def __exit__(self, *raised: object) -> None:
        self.uses.pop()

    def _close_inherited(self, opening: Path) -> None:
        if not self.uses:
            for connection in list(self._open):
                connection.close()
            _every.discard(self)
        elif self._path.resolve() == opening.resolve():
            raise Refusal(
                "INVALID_REQUEST",
                f"This process was forked while another thread was using {opening}, so it cannot use that "
                'safely. Fork before you connect, or start processes with "spawn".',
            )


_every = WeakSet[OpenConnections]()


def _wait_until_idle() -> None:
    until = time.monotonic() + _PATIENCE_SECONDS
    while any(each.uses and not each.are_inherited for each in list(_every)) and time.monotonic() < until:
        time.sleep(0.001)


def _mark_inherited() -> None:
    for each in list(_every):
        each.are_inherited = True


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_wait_until_idle, after_in_child=_mark_inherited)
