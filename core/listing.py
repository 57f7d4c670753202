"""Turns the arguments of `list` into a query that treats overdue rows as if they had moved."""

import re
from collections.abc import Collection
from dataclasses import replace

from . import values
from .arguments import List
from .errors import Refusal
from .lifecycle import MOVES, ON_DEADLINE, SHOWN_AS
from .limits import Limits
from .model import Stage
from .ports import PART, Query, Rows, Slice
from .view import Continuation

PAGE_SIZE = 1024 * 1024
"""A page ends once it holds about this many bytes, and its cursor leads to the rest."""


def query(request: List, owner: str | None, limits: Limits) -> Query:
    if request.limit > limits.max_page_items:
        raise Refusal(
            "INVALID_REQUEST", f"`limit` is at most {limits.max_page_items}. Go on with `cursor` for more."
        )
    if request.cursor and not re.fullmatch(r"p[0-9]{1,18}", request.cursor):
        raise Refusal("INVALID_REQUEST", "This `cursor` did not come from list. Leave it out to start again.")
    if request.for_me:
        if request.status not in (None, "pending") or request.work is not None:
            raise Refusal("INVALID_REQUEST", "`for_me` lists only what is pending. Drop `status` and `work`.")
        request = replace(request, status="pending")
    filtered = request.status not in (None, "all") or request.work is not None
    return Query(
        limit=request.limit + 1,
        max_size=PAGE_SIZE if request.full else PART,
        slices=slices(_stages(request)) if filtered else None,
        listed=request.status is None and request.work is None,
        owner=owner,
        thread=request.thread,
        prefix=request.prefix,
        before=int(request.cursor[1:]) if request.cursor else None,
    )


def weight(view: Continuation) -> int:
    """What it counts for against `PAGE_SIZE`."""
    return values.weight(view.encode())


def cursor(number: int) -> str:
    return f"p{number}"


def left_out(found: Rows, size: int) -> int:
    """How many from a newer release belong to a page of this size, and not to the next."""
    last = found.rows[:size][-1].number if found.cut or len(found.rows) > size else 0
    return sum(each.number > last for each in found.left_out)


def slices(stages: Collection[Stage]) -> list[Slice]:
    """The rows that are at these stages once their deadlines are counted."""
    found: list[Slice] = []
    for stage in SHOWN_AS:
        in_time = stage in stages
        overdue = MOVES[stage, ON_DEADLINE[stage]] in stages if stage in ON_DEADLINE else in_time
        if in_time or overdue:
            found.append(Slice(stage, None if in_time == overdue else overdue))
    return found


def _stages(request: List) -> list[Stage]:
    return [
        stage
        for stage, (status, work) in SHOWN_AS.items()
        if request.status in (None, "all", status) and request.work in (None, work)
    ]
