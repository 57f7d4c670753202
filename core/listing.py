"""The pages of `list`: a query that treats overdue rows as if they had moved, and where a page ends."""

import re
from collections.abc import Awaitable, Callable, Collection, Sequence
from dataclasses import replace
from datetime import datetime

from . import values
from .arguments import List
from .errors import Refusal
from .lifecycle import MOVES, ON_DEADLINE, SHOWN_AS
from .limits import Limits
from .model import Stage, State
from .ports import PART, Log, Query, Row, Rows, Slice
from .view import Continuation, Page, brief

PAGE_SIZE = 1024 * 1024
"""A page ends once it holds about this many bytes, and its cursor leads to the rest."""
_MOST_PAGES_READ = 50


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


async def page(
    log: Log,
    query: Query,
    request: List,
    show: Callable[[Sequence[Row], datetime], Awaitable[list[Continuation]]],
) -> Page:
    """Long rows are read a few at a time, and only what is shown of them is kept."""
    views: list[Continuation] = []
    omitted = size = 0
    while True:
        found = await log.page(query)
        room = query.limit - 1
        rows = found.rows[:room]
        shown = await show(rows, found.now)
        omitted += left_out(found, room) + len(rows) - len(shown)
        views += shown if request.full else map(brief, shown)
        if not found.cut and len(found.rows) <= room:
            return Page(views, None, omitted)
        if found.cut and not request.full:
            size += sum(map(weight, views[len(views) - len(shown) :]))
        if request.full or len(rows) == room or size >= PAGE_SIZE:
            return Page(views, cursor(rows[-1].number), omitted)
        query = replace(query, limit=query.limit - len(rows), before=rows[-1].number)
        await log.give_way()


async def page_for_me(
    log: Log,
    query: Query,
    request: List,
    show_if_mine: Callable[[State, datetime], Awaitable[Continuation | None]],
) -> Page:
    """No index knows who counts, so this reads through what is pending, a bounded stretch at a time."""
    query = replace(query, limit=100, max_size=PART)
    views: list[Continuation] = []
    size = 0
    for _ in range(_MOST_PAGES_READ):
        found = await log.page(query)
        for number, state in found.rows:
            if (view := await show_if_mine(state, found.now)) is not None:
                views.append(view if request.full else brief(view))
                size += len(views[-1].encode())
            if len(views) == request.limit or size >= PAGE_SIZE:
                return Page(views, cursor(number))
        if not found.cut and len(found.rows) < query.limit:
            return Page(views)
        query = replace(query, before=found.rows[-1].number)
        await log.give_way()
    return Page(views, cursor(query.before or 0))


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
