"""A small process that renews an approved command's lease for as long as that command runs.

The hook has to exit before its host runs the tool, and the host may never say that the tool ended: it was
killed, or the person refused at its own prompt. So the keeper looks at the processes that the host has
started since the approval. When none is left, it stops renewing, and the record becomes lost.

Most commands end before the first renewal is due. The keeper then exits without having opened the store.
"""

import json
import os
import sys
import time
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from .host_io import host_process, start_detached

if TYPE_CHECKING:
    from psutil import Process

    from ...core import Continuation
    from ...library.connection import AsyncConnection

_POLL_SECONDS = 0.25
_CLOCK_ERROR_SECONDS = 1.0


def start(claimed: "Continuation", lease_seconds: float, *, receipt: str, title: str, since: float) -> None:
    """`receipt` is a file that exists until the tool has ended. `since` is the earliest that it can start."""
    import psutil

    with suppress(OSError, psutil.Error, StopIteration):  # Without a keeper, a long command only looks lost.
        task = {"id": claimed.id, "claim": claimed.claim, "every": lease_seconds / 3}
        task |= {"host": host_process().pid, "receipt": receipt, "title": title, "since": since}
        start_detached(__name__, task, cwd=os.path.dirname(receipt))


def _keep(task: dict[str, Any]) -> None:
    if not _wait(task):
        return
    import psutil

    from ...core import Refusal
    from .connecting import run_connected

    tool: list[Process] = []
    for each in psutil.Process(task["host"]).children(recursive=True):
        with suppress(psutil.Error):
            if each.pid != os.getpid() and each.create_time() > task["since"] - _CLOCK_ERROR_SECONDS:
                tool.append(each)

    async def renew(connection: "AsyncConnection") -> None:
        await connection.report(task["id"], claim=task["claim"], outcome="progress")

    while any(map(_is_running, tool)):
        with suppress(Refusal):
            run_connected(task["title"], renew)
        if not _wait(task):
            return


def _wait(task: dict[str, Any]) -> bool:
    """Until the next renewal is due. False if the tool has ended."""
    due = time.monotonic() + task["every"]
    while os.path.exists(task["receipt"]):
        if time.monotonic() > due:
            return True
        time.sleep(_POLL_SECONDS)
    return False


def _is_running(process: "Process") -> bool:
    import psutil

    with suppress(psutil.Error):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


if __name__ == "__main__":
    _keep(json.load(sys.stdin))
