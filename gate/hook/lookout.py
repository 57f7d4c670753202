"""A small process that withdraws a dialog's question if the call ends before any hook waits beside it.

After an Esc in the moment before its dialog opens, Claude Code runs no further hook. Only its transcript
shows that the call is over. Usually the dialog opens at once, and the lookout never opens the store.
"""

import os
import sys
import time
from contextlib import suppress

from ...server.home import home_path
from .dialogs import Dialog, Dialogs, seems_over
from .host_io import start_detached

_POLL_SECONDS = 0.1
_LONGEST_SECONDS = 30


def start(dialog: Dialog, title: str) -> None:
    if os.path.isdir(os.path.dirname(dialog.transcript)):
        with suppress(OSError):  # Then the next question closes this one.
            start_detached(__name__, {"id": dialog.id, "title": title}, cwd=None)


def _look_out(id: str, title: str) -> None:
    dialogs, until = Dialogs(home_path()), time.monotonic() + _LONGEST_SECONDS
    while time.monotonic() < until:
        dialog = next((each for each in dialogs.all() if each.id == id), None)
        if dialog is None or dialogs.is_taken(dialog):
            return
        if seems_over(dialog):
            from .connecting import run_connected
            from .dialog_record import close_left_over

            run_connected(title, lambda connection: close_left_over(connection, dialogs))
            return
        time.sleep(_POLL_SECONDS)


if __name__ == "__main__":
    import json

    _look_out(**json.load(sys.stdin))
