"""The command `log`."""

import time
from collections.abc import Sequence
from datetime import timedelta
from itertools import islice
from pathlib import Path

import click

from ...core import Refusal
from ...core.display.activity import question_statuses
from ...server.activity import ActivityLog, LoggedCall
from ...server.local_user import person
from ...server.settings import Settings
from .. import options
from ..connection import command_settings, run_on_store
from ..invocation import wants_json
from ..ui import terminal
from ..ui.output import print_json
from ..ui.tables import activity_table

_AT_A_TERMINAL = 20
_EMPTY = (
    "No calls have been logged on this machine. To log what a coding agent does, install the hook:\n"
    "  pausemesh install claude-code --hook"
)


@click.command("log")
@click.option("--since", type=options.duration, help="Every call of this period, such as 30m, 12h or 7d.")
def log(since: timedelta | None) -> None:
    """List what agents ran on this machine, and what it changed.

    It lists the calls that the hook or the guard has judged, newest first. At a terminal, it lists only the
    latest 20 unless you give --since.
    """
    settings = command_settings()
    activity = ActivityLog(settings.home, settings.activity_retention.total_seconds())
    found = activity.read(0 if since is None else time.time() - since.total_seconds())
    if wants_json():
        print_json({"items": [{name: value for name, value in c.items() if name != "call"} for c in found]})
        return
    calls = list(islice(found, _AT_A_TERMINAL if since is None and terminal.width() else None))
    if not calls:
        has_older = since is not None and next(activity.read(), None)
        terminal.tell("No calls were logged in that time. Try a longer --since." if has_older else _EMPTY)
        return
    terminal.say(activity_table(calls, _statuses(settings, calls)))
    if next(found, None):
        terminal.tell(f"These are the latest {len(calls)} calls. To see more: pausemesh log --since 12h")


def _statuses(settings: Settings, calls: Sequence[LoggedCall]) -> dict[str, str]:
    """Read only a store that is an existing file, so that the log never waits for the network."""
    if settings.url or not any(call["pause"] for call in calls):
        return {}
    try:
        if not Path(settings.store_address).expanduser().is_file():
            return {}
        return run_on_store(settings, lambda service: question_statuses(service.acting_as(person()), calls))
    except (Refusal, OSError, RuntimeError):  # `expanduser` raises the last for an unknown user.
        return {}
