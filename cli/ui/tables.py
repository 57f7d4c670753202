"""Prints pauses, events and other lists as tables."""

import io
import sys
from collections.abc import Sequence
from pathlib import PurePath
from typing import Any

from ...core import Continuation, Event
from ...core.display.summaries import event_words, status_word
from ...core.text import shorten, visible
from ...server.local_user import working_directory
from ..invocation import wants_json
from . import terminal, wording
from .output import print_json

_UNLIMITED = 10_000
_WIDTH_FOR_THREADS = 100
_DETAILS = (
    *("message", "action", "approvals", "demands", "answer", "vouched_by", "person", "to"),
    *("text", "reason", "result", "attempt", "takeover"),
)


def list_table(views: Sequence[Continuation]) -> str:
    columns = {
        "ID": [view.id for view in views],
        "STATE": [status_word(view) for view in views],
        "KIND": [view.kind for view in views],
        "AGE": [wording.time_distance(view.created_at) for view in views],
    }
    if any(view.approvals for view in views):
        columns["APPROVALS"] = [wording.tally(view) or "" for view in views]
    if (terminal.width() or _UNLIMITED) >= _WIDTH_FOR_THREADS and any(
        view.thread != view.id for view in views
    ):
        columns["THREAD"] = ["" if view.thread == view.id else view.thread for view in views]
    if any(view.scope not in (None, working_directory()) for view in views):
        columns["FROM"] = [PurePath(view.scope or "").name for view in views]
    columns["MESSAGE"] = [" ".join(view.message.replace("\t", " ").split("\n")) for view in views]
    return _table(columns, coloured="STATE")


def history_table(events: Sequence[Event]) -> str:
    columns = {
        "#": [str(event.version) for event in events],
        "TIME": [wording.local_time(event.at) for event in events],
        "EVENT": [event_words(event, events[0]) for event in events],
        "BY": [_by(event) for event in events],
        "DETAIL": [_detail(event) for event in events],
    }
    return _table(columns, coloured="EVENT", wrap=True)


def print_list(as_json: list[Any], columns: dict[str, list[str]], if_empty: str) -> None:
    if wants_json():
        print_json({"items": as_json})
    elif as_json:
        terminal.say(_table(columns, wrap=True))
    else:
        terminal.tell(if_empty)


def _colour(words: str) -> str:
    return wording.COLOURS.get(words.lower().partition(":")[0], "")


def _by(event: Event) -> str:
    if event.by:
        return wording.actor(event.by)
    return {"evicted": "(retention)", "revoked": "(key revoke)"}.get(event.type, "(deadline)")


def _detail(event: Event) -> str:
    parts: list[str] = []
    for name in _DETAILS:
        if name in event.data:
            text = wording.value(event.data[name])
            parts.append(text if name in ("message", "answer", "text") else f"{name}: {text}")
    if snapshot := event.data.get("snapshot"):
        parts.append(f"snapshot: {wording.snapshot(snapshot)}")
        if paths := [gap["path"] for gap in snapshot["gaps"]]:
            parts.append(f"left out: {shorten(', '.join(paths), 300)}")
    if "workspace" in event.data:
        parts.append(f"workspace: {event.data['workspace']}")
    if event.data.get("accept_drift"):
        parts.append(f"accepted drift: {', '.join(event.data['drift'])}")
    return " | ".join(parts)


def _table(columns: dict[str, list[str]], *, coloured: str = "", wrap: bool = False) -> str:
    """The last column gets the remaining width, and is cut short unless `wrap` is set."""
    from rich.cells import cell_len
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    width = terminal.width()
    cells = {name: [visible(cell, one_line=True) for cell in column] for name, column in columns.items()}
    *fixed, last = cells
    sizes = {name: max(map(cell_len, [name, *column])) for name, column in cells.items()}
    if width:
        sizes |= {name: min(sizes[name], 24) for name in fixed}
        sizes[last] = min(sizes[last], max(width - sum(sizes[name] + 2 for name in fixed), 12))
    cut = "ellipsis" if str(getattr(sys.stdout, "encoding", "")).lower().startswith("utf") else "crop"
    grid = Table(box=None, pad_edge=False, header_style="dim")
    for name, size in sizes.items():
        grid.add_column(name, width=size, no_wrap=not wrap, overflow="fold" if wrap else cut)
    for row in zip(*cells.values(), strict=True):
        styles = [_colour(cell) if name == coloured else "" for name, cell in zip(cells, row, strict=True)]
        # As `Text`, a cell is never read as markup.
        grid.add_row(*map(Text, row, styles))
    drawn = io.StringIO()
    total = sum(size + 2 for size in sizes.values())
    console = Console(file=drawn, width=total, height=25, color_system="standard", legacy_windows=False)
    console.print(grid)
    return "\n".join(line.rstrip() for line in drawn.getvalue().splitlines())
