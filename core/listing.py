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
from .ports import PART, Log, Query, Row, Slice
from .view import Continuation, Page, brief

PAGE_SIZE = 1024 * 1024
"""A page ends once it holds about this many bytes, and its cursor leads to the rest."""
_MOST_PAGES_READ = 50
_ROWS_AT_ONCE = 100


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
    sees: Callable[[State], bool],
) -> Page:
    """Read one page. Long rows are read a few at a time, and only what is shown of them is kept.

    No index knows what `sees` passes over, so after many such rows the page ends early, with a cursor.
    """
    views: list[Continuation] = []
    omitted = size = passed_over = 0
    room = request.limit
    while True:
        found = await log.page(query)
        read = _up_to(found.rows, room, sees)
        rows = [row for row in read if sees(row.state)]
        shown = await show(rows, found.now)
        is_last = not found.cut and len(read) == len(found.rows) < query.limit
        oldest = 0 if is_last else read[-1].number
        omitted += sum(each.number > oldest for each in found.left_out) + len(rows) - len(shown)
        views += shown if request.full else map(brief, shown)
        if is_last:
            return Page(views, None, omitted)
        if found.cut:
            size += PAGE_SIZE if request.full else sum(map(weight, views[len(views) - len(shown) :]))
        room, passed_over = room - len(rows), passed_over + len(read) - len(rows)
        if not room or size >= PAGE_SIZE or passed_over >= _MOST_PAGES_READ * _ROWS_AT_ONCE:
            return Page(views, cursor(oldest), omitted)
        query = replace(query, limit=max(room + 1, _ROWS_AT_ONCE if passed_over else 0), before=oldest)


def _up_to(rows: Sequence[Row], count: int, sees: Callable[[State], bool]) -> Sequence[Row]:
    """Cut the rows just before the first visible one that the page has no room for."""
    seen = [index for index, row in enumerate(rows) if sees(row.state)]
    return rows[: seen[count]] if len(seen) > count else rows


async def page_for_me(
    log: Log,
    query: Query,
    request: List,
    show_if_mine: Callable[[State, datetime], Awaitable[Continuation | None]],
) -> Page:
    """Read the pauses that wait for the caller. No index knows those, so it scans a bounded number."""
    query = replace(query, limit=_ROWS_AT_ONCE, max_size=PART)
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
    return Page(views, cursor(query.before or 0))


def weight(view: Continuation) -> int:
    """What it counts for against `PAGE_SIZE`."""
    return values.weight(view.encode())


def cursor(number: int) -> str:
    return f"p{number}"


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
