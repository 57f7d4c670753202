"""Sends a shared commit as one call of `pausemesh.commit`."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, field

from ...core import Refusal
from ...core.ports import UNIQUE
from ..encoding import Encoded
from .database import SQL, PostgresDatabase, escape

# A large commit is given longer, as if the server did no more than this in a second.
_CHARACTERS, _ROWS = 5_000_000, 2000


@dataclass(slots=True)
class Member:
    writes: Sequence[Encoded]
    since: float = field(default_factory=time.monotonic)
    refusal: Refusal | None = None
    """Why this member failed, where the others need not."""


def shares_a_unique_mark(writes: Sequence[Encoded]) -> bool:
    names = [name for write in writes for name in write.marks if name.startswith(UNIQUE)]
    return len(set(names)) < len(names)


async def commit(database: PostgresDatabase, batch: Sequence[Member]) -> list[bool]:
    try:
        return await _send(database, batch)
    except Refusal as refusal:
        if refusal.code not in ("INVALID_REQUEST", "TOO_LARGE"):
            raise
    # The server rolled back over one member's values, so each goes alone.
    outcomes: list[bool] = []
    for member in batch:
        try:
            outcomes += await _send(database, [member])
        except Refusal as refusal:
            member.refusal = refusal
            outcomes.append(False)
    return outcomes


async def _send(database: PostgresDatabase, batch: Sequence[Member]) -> list[bool]:
    names: list[str] = []
    members: list[str] = []
    writes: list[str | None] = []
    events: list[str] = []
    marks: list[str] = []
    size = 0
    for member in batch:
        for head, its_events, its_marks in member.writes:
            names.append(id := escape(head.id))
            size += len(head.state)
            for version, text in its_events:
                events += (str(version), text)
                size += len(text)
            for name, value in its_marks.items():
                marks += (escape(name), escape(value))
                if name.startswith(UNIQUE):
                    names.append(marks[-2])
            writes += (
                id,
                str(head.revision),
                escape(head.owner),
                head.thread and escape(head.thread),
                head.stage,
                None if head.deadline is None else str(head.deadline),
                str(head.listed_until),
                head.state,
                str(len(events) // 2),
                str(len(marks) // 2),
            )
        members.append(str(len(writes) // 10))
    ((outcomes,),) = await database.change_first(
        SQL["commit"],
        *(names, members, writes, events, marks),
        since=batch[0].since,
        extra_seconds=size / _CHARACTERS + (len(names) + len(events) // 2) / _ROWS,
    )
    return [letter == "t" for letter in outcomes]
