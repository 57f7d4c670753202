"""Turns the arguments of `list` into a query that treats overdue rows as if they had moved."""

import re

from .arguments import List
from .errors import Refusal
from .lifecycle import MOVES, ON_DEADLINE, SHOWN_AS
from .limits import Limits
from .model import Stage
from .ports import Query, Slice


def query(request: List, owner: str | None, limits: Limits) -> Query:
    if request.limit > limits.max_page_items:
        raise Refusal(
            "INVALID_REQUEST", f"`limit` is at most {limits.max_page_items}. Go on with `cursor` for more."
        )
    if request.cursor and not re.fullmatch(r"p[0-9]{1,18}", request.cursor):
        raise Refusal("INVALID_REQUEST", "This `cursor` did not come from list. Leave it out to start again.")
    filtered = request.status not in (None, "all") or request.work is not None
    return Query(
        limit=request.limit + 1,
        slices=_slices(request) if filtered else None,
        listed=request.status is None and request.work is None,
        owner=owner,
        thread=request.thread,
        before=int(request.cursor[1:]) if request.cursor else None,
    )


def cursor(number: int) -> str:
    return f"p{number}"


def _slices(request: List) -> list[Slice]:
    def wanted(stage: Stage) -> bool:
        status, work = SHOWN_AS[stage]
        return request.status in (None, "all", status) and request.work in (None, work)

    slices: list[Slice] = []
    for stage in SHOWN_AS:
        in_time = wanted(stage)
        overdue = wanted(MOVES[stage, ON_DEADLINE[stage]]) if stage in ON_DEADLINE else in_time
        if in_time or overdue:
            slices.append(Slice(stage, None if in_time == overdue else overdue))
    return slices
