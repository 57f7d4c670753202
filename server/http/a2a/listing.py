"""A2A's ListTasks, which orders tasks by the time of their last change of status, newest first.

The store has no index for that order. So this scans the continuations, the recent ones first, and keeps the
newest page of them in a heap.
"""

import heapq
import re
from collections.abc import AsyncGenerator
from contextlib import aclosing
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

import anyio.lowlevel
from a2a.types.a2a_pb2 import ListTasksRequest, TaskState

from ....adapters.a2a.tasks import STATUS_OF, state_of, task_state
from ....core import Continuation, Continuations, Refusal, formats, lifecycle, listing
from ....core.identity import authority
from ....core.model import Stage, State
from ....core.ports import PART, Query, Slice

DEFAULT_PAGE_SIZE = 50
MAX_PAGE_SIZE = 100
# The total stops at this number, because an exact one would mean reading the whole store for each page.
_MOST_COUNTED = 1000
_ROWS_AT_ONCE = 500
# The SDK converts a whole page at once, and slowly.
_PAGE_WEIGHT = listing.PAGE_SIZE // 8
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_TICK = timedelta(microseconds=1)
_TOKEN = re.compile(r"t(-?[0-9]{1,18})n([0-9]{1,18})")


class _Position(NamedTuple):
    since: int
    number: int
    id: str = ""


class TaskPage(NamedTuple):
    views: list[Continuation]
    token: str
    total: int


async def find(service: Continuations, request: ListTasksRequest, size: int) -> TaskPage:
    """One page of at most `size` of the caller's tasks that match `request`."""
    if not 1 <= size <= MAX_PAGE_SIZE:
        raise Refusal("INVALID_REQUEST", f"`pageSize` is from 1 to {MAX_PAGE_SIZE}. Change it.")
    if request.status not in TaskState.values():
        raise Refusal("INVALID_REQUEST", "`status` is not a task state. Give one, or leave it out.")
    positions, total = await _newest(service, request, size + 1)
    views: list[Continuation] = []
    weight = 0
    for index, position in enumerate(positions):
        if index == size or weight >= _PAGE_WEIGHT:
            last = positions[index - 1]
            return TaskPage(views, f"t{last.since}n{last.number}", total)
        try:
            view = await service.get(position.id)
        except Refusal as refusal:
            if refusal.code != "NOT_FOUND" and not isinstance(refusal, formats.Newer):
                raise
            continue
        if not request.status or state_of(view) == TaskState.Name(request.status):
            views.append(view)
            weight += listing.weight(view)
        await anyio.lowlevel.checkpoint()
    return TaskPage(views, "", total)


async def _newest(
    service: Continuations, request: ListTasksRequest, count: int
) -> tuple[list[_Position], int]:
    """The first `count` positions after the page token, and the number of matching tasks on all pages."""
    start = _parse_token(request.page_token)
    newest: list[_Position] = []
    total = 0

    def take(position: _Position) -> None:
        nonlocal total
        total += 1
        if start is None or position < start:
            (heapq.heappush if len(newest) < count else heapq.heappushpop)(newest, position)

    owner, thread = authority.only_owner(service.caller), request.context_id or None
    every = Query(limit=_ROWS_AT_ONCE, max_size=PART, owner=owner, thread=thread)
    if request.status:
        status = STATUS_OF.get(TaskState.Name(request.status))
        if status is None:
            return [], 0
        stages: list[Stage] = [stage for stage, shown in lifecycle.SHOWN_AS.items() if shown[0] == status]
        every = replace(every, slices=listing.slices(stages))
        if status == "pending":
            async for position in _positions(service, request, every):
                take(position)
            return sorted(newest, reverse=True), min(total, _MOST_COUNTED)

    # The default list is indexed, and has every recently changed continuation except abandoned work. The
    # window is shortened by a minute, so that nothing drops out of that list while it is being read.
    recent = _microseconds(await service.store.log.now() - lifecycle.RECENT + timedelta(minutes=1))
    abandoned: set[int] = set()
    async for position in _positions(service, request, replace(every, slices=[Slice("abandoned")])):
        if position.since >= recent:
            abandoned.add(position.number)
            take(position)
    async for position in _positions(service, request, replace(every, slices=None, listed=True)):
        if position.since >= recent and position.number not in abandoned:
            take(position)
    is_full = len(newest) == count
    if _after(request) < recent and not (is_full and total >= _MOST_COUNTED):
        async with aclosing(_positions(service, request, every)) as positions:
            async for position in positions:
                if position.since < recent:
                    take(position)
                if is_full and total >= _MOST_COUNTED:
                    break
    return sorted(newest, reverse=True), min(total, _MOST_COUNTED)


async def _positions(
    service: Continuations, request: ListTasksRequest, query: Query
) -> AsyncGenerator[_Position]:
    log, after = service.store.log, _after(request)
    wanted = TaskState.Name(request.status) if request.status else None
    while rows := (found := await log.page(query)).rows:
        for number, state in rows:
            name, since = _task_status(state, found.now)
            if wanted in (None, name) and (ticks := _microseconds(since)) >= after:
                yield _Position(ticks, number, state.id)
        if not found.cut and len(rows) < query.limit:
            return
        query = replace(query, before=rows[-1].number)
        await anyio.lowlevel.checkpoint()


def _task_status(state: State, now: datetime) -> tuple[str, datetime]:
    """The task's state and when it began. A deadline that has passed counts even if it is not committed."""
    if state.stage == "pending" and state.expires_at <= now:
        return "TASK_STATE_FAILED", state.expires_at
    status = lifecycle.SHOWN_AS[state.stage][0]
    return task_state(
        status, state.kind, denied=state.stage == "denied"
    ), state.settled_at or state.created_at


def _parse_token(token: str) -> _Position | None:
    if not token:
        return None
    if (match := _TOKEN.fullmatch(token)) is None:
        raise Refusal("INVALID_REQUEST", "This `pageToken` did not come from a list. Leave it out.")
    return _Position(int(match[1]), int(match[2]))


def _after(request: ListTasksRequest) -> int:
    return request.status_timestamp_after.ToMicroseconds()


def _microseconds(instant: datetime) -> int:
    return (instant - _EPOCH) // _TICK
