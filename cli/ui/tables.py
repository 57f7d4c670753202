"""Continuations and events as tables."""

import io
import sys
from collections.abc import Sequence
from pathlib import PurePath

from ...core import Continuation, Event
from ...core.text import shorten, visible
from ...server.local_user import working_directory
from . import terminal, wording

_UNLIMITED = 10_000
_ROOMY = 100
_DETAILS = (
    *("message", "action", "approvals", "demands", "answer", "vouched_by", "person", "to"),
    *("text", "reason", "result", "attempt", "takeover"),
)
_MEANINGS = {"pinned": "gc keeps it", "unpinned": "gc may remove it", "evicted": "its snapshots are gone"}


def list_table(views: Sequence[Continuation]) -> str:
    columns = {
        "ID": [view.id for view in views],
        "STATE": [wording.standing(view) for view in views],
        "KIND": [view.kind for view in views],
        "AGE": [wording.span(view.created_at) for view in views],
    }
    if any(view.approvals for view in views):
        columns["APPROVALS"] = [wording.tally(view) or "" for view in views]
    if (terminal.width() or _UNLIMITED) >= _ROOMY and any(view.thread != view.id for view in views):
        columns["THREAD"] = ["" if view.thread == view.id else view.thread for view in views]
    if any(view.scope not in (None, working_directory()) for view in views):
        columns["FROM"] = [PurePath(view.scope or "").name for view in views]
    columns["MESSAGE"] = [" ".join(view.message.replace("\t", " ").split("\n")) for view in views]
    return table(columns, coloured="STATE")


def history_table(events: Sequence[Event]) -> str:
    columns = {
        "#": [str(event.version) for event in events],
        "TIME": [wording.local_time(event.at) for event in events],
        "EVENT": [event.type for event in events],
        "BY": [_by(event) for event in events],
        "DETAIL": [_detail(event) for event in events],
    }
    return table(columns, coloured="EVENT", wrap=True)


def _by(event: Event) -> str:
    if event.by:
        return wording.actor(event.by)
    return {"evicted": "(retention)", "revoked": "(key revoke)"}.get(event.type, "(deadline)")


def _detail(event: Event) -> str:
    parts = [_MEANINGS[event.type]] if event.type in _MEANINGS else []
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


def table(columns: dict[str, list[str]], *, coloured: str, wrap: bool = False) -> str:
    """The last column takes the room that is left, and is cut short unless `wrap`."""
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
        # As Text, a cell is never read as markup.
        styles = [
            wording.COLOURS.get(c, "") if n == coloured else "" for n, c in zip(cells, row, strict=True)
        ]
        grid.add_row(*map(Text, row, styles))
    drawn = io.StringIO()
    total = sum(size + 2 for size in sizes.values())
    console = Console(file=drawn, width=total, height=25, color_system="standard", legacy_windows=False)
    console.print(grid)
    return "\n".join(line.rstrip() for line in drawn.getvalue().splitlines())
