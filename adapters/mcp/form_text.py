"""A form's message: the action first, then the question, in the room that the host has."""

import json
import re

from ...core import Action, Continuation
from ...core.text import visible
from .hosts import Size

_ONE_LINE = 100
_encode = json.JSONEncoder(ensure_ascii=False).encode


def message_for(view: Continuation, room: Size | None, problem: str | None = None) -> str | None:
    """None if the person could not read there all that they would be answering."""
    question = visible(view.message)
    notice = [f"That answer was not accepted. {visible(problem)}"] if problem else []
    if room is None:
        action = [] if view.action is None else _action_parts(view.action)
        joint = " " if sum(map(len, action)) <= _ONE_LINE else "\n  "
        return "\n\n".join(filter(None, [joint.join(action), *notice, question]))
    # An approval of an action covers the action. With none, it covers the question.
    covered = _words(question) if view.action is None else [_action_parts(view.action)]
    lines = _wrapped(covered, room)
    if len(lines) + (view.action is not None) > room.rows:
        return None
    if view.action is not None:
        return "\n".join([*lines, *_cut([*notice, question], room._replace(rows=room.rows - len(lines)))])
    # Whoever is asked again has read the question already.
    return "\n".join(_cut([*notice, question], room) if problem else lines)


def _action_parts(action: Action) -> list[str]:
    """As JSON, so that no text inside the action can pass for another part of it."""
    name = action["name"] if re.fullmatch(r"[\w./:-]+", action["name"]) else _json(action["name"])
    members = [f"{_json(key)}: {_json(value)}," for key, value in action["arguments"].items()]
    if members:
        members[0] = "{" + members[0]
        members[-1] = members[-1][:-1] + "}"
    return [f"Action: {visible(name)}", *members]


def _json(value: object) -> str:
    return visible(_encode(value))


def _words(text: str) -> list[list[str]]:
    return [line.split() for line in text.splitlines() if line.strip()]


def _cut(texts: list[str], room: Size) -> list[str]:
    from rich.cells import set_cell_size

    lines = _wrapped(_words("\n".join(texts)), room)
    if len(lines) > room.rows:
        lines[room.rows - 1 :] = [set_cell_size(lines[room.rows - 1], room.columns - 2).rstrip() + " …"]
    return lines


def _wrapped(paragraphs: list[list[str]], room: Size) -> list[str]:
    """Lines that the host has no need to cut or wrap. It stops once there are more than fit."""
    from rich.cells import cell_len, chop_cells

    columns, lines = max(room.columns, 2), list[str]()
    for parts in paragraphs:
        for index, part in enumerate(parts):
            if len(lines) > room.rows:
                return lines
            if index and cell_len(joined := f"{lines[-1]} {part}") <= columns:
                lines[-1] = joined
                continue
            rest = part
            while rest and len(lines) <= room.rows:
                line = chop_cells(rest[: columns * 8], columns)[0]
                # A space at the end of a line cannot be seen, and in a command it matters.
                lines.append(line.rstrip(" ") or line)
                rest = rest[len(lines[-1]) :]
    return lines
