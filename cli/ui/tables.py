"""Prints pauses, events and other lists as tables."""

import io
import sys
from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime
from pathlib import PurePath
from typing import Any

import click

from ...core import Continuation, Event
from ...core.display import activity, tool_calls
from ...core.display.summaries import event_words, short_id, status_word
from ...core.text import shorten, shorten_paths, visible
from ...server.activity import LoggedCall
from ...server.local_user import working_directory
from ..invocation import wants_json
from . import terminal, wording
from .output import print_json

_UNLIMITED = 10_000
_WIDTH_FOR_THREADS = 100
_ENOUGH_OF_A_COMMAND = 50
_MOST_CHANGES = 10
_CHANGE_COLOURS = {"added": "green", "modified": "cyan", "deleted": "red"}
_DETAILS = (
    *("message", "action", "approvals", "demands", "answer", "vouched_by", "person", "to"),
    *("text", "reason", "result", "attempt", "takeover"),
)


def list_table(views: Sequence[Continuation]) -> str:
    columns = {
        "ID": [view.id for view in views],
        "STATE": [status_word(view) + (": agent left" if view.agent_has_left else "") for view in views],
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
    if any(short_id(view.origin) for view in views):
        columns["CHAT"] = [short_id(view.origin) for view in views]
    columns["MESSAGE"] = [
        tool_calls.title(view) or " ".join(view.message.replace("\t", " ").split("\n")) for view in views
    ]
    table = _table(columns, coloured="STATE")
    if not (terminal.width() and any(map(tool_calls.is_tool_call, views))):
        return table
    # Commands often differ only near their ends, so if they are cut too short, each gets a line of its own.
    messages = [visible(each, one_line=True) for each in columns.pop("MESSAGE")]
    if all(each[:_ENOUGH_OF_A_COMMAND] in table for each in messages):
        return table
    head, *rows = _table(columns, coloured="STATE").split("\n")
    room = max((terminal.width() or 0) - 4, 12)
    below = (f"{row}\n    {shorten_paths(each, room)}" for row, each in zip(rows, messages, strict=True))
    return "\n".join([head, *below])


def history_table(events: Sequence[Event]) -> str:
    columns = {
        "#": [str(event.version) for event in events],
        "TIME": [wording.local_time(event.at) for event in events],
        "EVENT": [event_words(event, events[0]) for event in events],
        "BY": [_by(event) for event in events],
        "DETAIL": [_detail(event) for event in events],
    }
    return _table(columns, coloured="EVENT", wrap=True)


def activity_table(calls: Sequence[LoggedCall], statuses: Mapping[str, str]) -> str:
    """List calls, each with its effects below it. `statuses` has those of their questions, by id."""
    from rich.cells import cell_len, chop_cells, set_cell_size

    rows = [["TIME", "ID", "DECISION", "HOST", "CALL"]]
    for call in calls:
        at = f"{datetime.fromisoformat(call['at']).astimezone():%b %d %H:%M}"
        cells = (at, call["id"], activity.decision_word(call), shorten(call["host"], 16), call["summary"])
        rows.append([visible(cell, one_line=True) for cell in cells])
    *sizes, _ = (max(map(cell_len, column)) for column in zip(*rows, strict=True))
    indent, width, here = sum(sizes) + 2 * len(sizes), terminal.width(), working_directory()
    lines: list[str] = []
    for call, (*fixed, summary) in zip([None, *calls], rows, strict=True):
        start = [set_cell_size(cell, size) for cell, size in zip(fixed, sizes, strict=True)]
        if colour := _colour(fixed[2]):
            start[2] = click.style(start[2], fg=colour)
        pieces = chop_cells(summary, max(width - indent, 20)) if width else [summary]
        row = "  ".join([*start, ("\n" + " " * indent).join(pieces)])
        lines.append(row if call else click.style(row, dim=True))
        lines += (f"    {line}" for line in (_effects(call, statuses, here) if call else ()))
    return "\n".join(lines)


def _effects(call: LoggedCall, statuses: Mapping[str, str], here: str | None) -> Iterator[str]:
    def plain(text: str) -> str:
        return visible(text, one_line=True)

    if pause := call["pause"]:
        label, status = activity.question_words(call, statuses)
        yield plain(f"{label} {pause}" + (f": {status}" if status else ""))
    changes, more = activity.path_changes(call, _MOST_CHANGES)
    if (
        activity.changed_something(call)
        and (place := call.get("project") or call["directory"] or here) != here
    ):
        yield click.style(plain(f"In {place}"), dim=True)
    for change, path, is_saved in changes:
        label = click.style(plain(change).ljust(8), fg=_CHANGE_COLOURS.get(change))
        yield f"{label}  {plain(path)}" + ("" if is_saved else click.style("  (not saved)", fg="red"))
    if more:
        yield f"and {more:,} more"
    yield from map(plain, activity.remarks(call))
    if command := activity.undo_command(call):
        yield f"To undo it: {click.style(plain(command), bold=True)}"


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
    cut = "ellipsis" if str(getattr(sys.stdout, "encoding", "")).lower().startswith("utf") else "crop"
    cells = {name: [visible(cell, one_line=True) for cell in column] for name, column in columns.items()}
    *fixed, last = cells
    sizes = {name: max(map(cell_len, [name, *column])) for name, column in cells.items()}
    if width:
        sizes |= {name: min(sizes[name], 24) for name in fixed}
        sizes[last] = min(sizes[last], max(width - sum(sizes[name] + 2 for name in fixed), 12))
        if not wrap and cut == "ellipsis":
            # A cut at the end is left to rich, which knows how wide each character is.
            short = (shorten_paths(cell, sizes[last]) for cell in cells[last])
            cells[last] = [
                cell if each.endswith("…") else each for cell, each in zip(cells[last], short, strict=True)
            ]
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
