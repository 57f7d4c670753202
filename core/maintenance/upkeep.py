"""An operator's work on a whole store: going through it, retention, and checking heads against logs."""

from collections.abc import AsyncIterator, Sequence
from dataclasses import replace
from datetime import timedelta
from functools import partial

import anyio
import anyio.lowlevel

from .. import lifecycle
from ..errors import Refusal
from ..model import Event, State
from ..ports import Loaded, Log, Query, Slice

# Small, since each row may hold a megabyte.
_PAGE = 100
FINISHED = tuple(Slice(stage) for stage in lifecycle.SHOWN_AS if stage not in lifecycle.UNFINISHED)


async def pages(log: Log, slices: Sequence[Slice] | None = None) -> AsyncIterator[list[State]]:
    """Every continuation, newest first."""
    query = Query(limit=_PAGE, slices=slices)
    while rows := (await log.page(query)).rows:
        yield [row.state for row in rows]
        query = replace(query, before=rows[-1].number)
        # A store whose reads never wait would otherwise keep Ctrl-C out until the end.
        await anyio.lowlevel.checkpoint()


async def oldest_first(log: Log) -> AsyncIterator[State]:
    """Pages run from the newest, so this notes where each begins and then reads them backwards."""
    bounds: list[tuple[int, int]] = []
    while rows := (await log.page(Query(limit=_PAGE, before=bounds[-1][0] if bounds else None))).rows:
        bounds.append((rows[-1].number, rows[0].number))
        await anyio.lowlevel.checkpoint()
    for lowest, highest in reversed(bounds):
        await anyio.lowlevel.checkpoint()
        query = Query(limit=_PAGE, before=highest + 1)
        found = list((await log.page(query)).rows)
        # A row that was committed late may have joined this page since.
        while len(found) % _PAGE == 0 and found and found[-1].number > lowest:
            if not (more := (await log.page(replace(query, before=found[-1].number))).rows):
                break
            found += more
        for row in reversed(found):
            if row.number >= lowest:
                yield row.state


async def whole(log: Log, id: str) -> tuple[Loaded, list[Event]]:
    """The head, every mark and the log, as of one moment. The state is None if it has been removed."""
    loaded = await log.load(id, None)
    events = await log.events(id) if loaded.state else []
    if loaded.state is None or (not events and (await log.load(id)).state is None):
        return loaded._replace(state=None), []
    if len(events) > loaded.state.version and (await log.load(id)).revision != loaded.revision:
        del events[loaded.state.version :]
    return loaded, events


async def collect(log: Log, keep: timedelta, *, dry_run: bool = False) -> AsyncIterator[str]:
    """Remove what finished longer than `keep` ago and is not pinned, and yield each id."""
    cutoff = await log.now() - keep

    def is_old(state: State | None) -> bool:
        finished = state and not state.pinned and lifecycle.finished_at(state)
        return bool(finished and finished < cutoff)

    async def remove(id: str, removed: list[str]) -> None:
        # The revision carries this check into the transaction that deletes.
        loaded = await log.load(id)
        if is_old(loaded.state) and (dry_run or await log.remove(id, loaded.revision)):
            removed.append(id)

    async for states in pages(log, FINISHED):
        removed: list[str] = []
        try:
            async with anyio.create_task_group() as sharing_commits:
                for state in filter(is_old, states):
                    sharing_commits.start_soon(partial(remove, state.id, removed))
        except* Refusal as refusals:
            raise refusals.exceptions[0] from None
        for id in removed:
            yield id


async def verify(log: Log) -> AsyncIterator[tuple[str, str | None]]:
    """Fold every log, and yield each id with what is wrong, if anything."""
    async for states in pages(log):
        for state in states:
            try:
                loaded, events = await whole(log, state.id)
                same = loaded.state is None or lifecycle.fold(events) == loaded.state
                yield state.id, None if same else "its head differs from the fold of its log"
            except lifecycle.IllegalMove as error:
                yield state.id, f"its log is broken: {error}"
            except Refusal as refusal:
                await log.load(state.id)  # Raises if it is the store that is unavailable.
                yield state.id, f"its log cannot be read ({refusal.code})"
            except (LookupError, TypeError, ValueError):
                yield state.id, "an event in its log lacks what its type needs"
