"""An operator's work on a whole store: going through it, retention, and checking heads against logs."""

from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import timedelta
from functools import partial

import anyio
import anyio.lowlevel

from .. import formats, lifecycle
from ..errors import Refusal, innermost
from ..model import Event, State
from ..ports import LeftOut, Loaded, Log, Query, ReadsAhead, Row, Slice

# Small, since each row may hold a megabyte.
_PAGE = 100
_MOST_NAMED = 5
NEWER = "it is from a newer release, and was not checked"
"""What `verify` says of a continuation from a newer release. It is not damage."""
FINISHED = tuple(Slice(stage) for stage in lifecycle.SHOWN_AS if stage not in lifecycle.UNFINISHED)


async def _rows(log: Log, query: Query, left_out: dict[str, LeftOut] | None) -> Sequence[Row]:
    found = await log.page(query)
    if left_out is not None:
        left_out |= {each.id: each for each in found.left_out}
    return found.rows


async def pages(
    log: Log, slices: Sequence[Slice] | None = None, left_out: dict[str, LeftOut] | None = None
) -> AsyncIterator[list[State]]:
    """Every continuation, newest first. Those from a newer release go into `left_out`, by id."""
    query = Query(limit=_PAGE, slices=slices)
    while rows := await _rows(log, query, left_out):
        yield [row.state for row in rows]
        query = replace(query, before=rows[-1].number)
        # A store whose reads never wait would otherwise keep Ctrl-C out until the end.
        await anyio.lowlevel.checkpoint()


async def oldest_first(log: Log, left_out: dict[str, LeftOut] | None = None) -> AsyncIterator[State]:
    """Pages run from the newest, so this notes where each begins and then reads them backwards."""
    bounds: list[tuple[int, int]] = []
    while rows := await _rows(log, Query(limit=_PAGE, before=bounds[-1][0] if bounds else None), left_out):
        bounds.append((rows[-1].number, rows[0].number))
        await anyio.lowlevel.checkpoint()
    for lowest, highest in reversed(bounds):
        await anyio.lowlevel.checkpoint()
        query = Query(limit=_PAGE, before=highest + 1)
        found = list(await _rows(log, query, left_out))
        # A row that was committed late may have joined this page since.
        while len(found) % _PAGE == 0 and found and found[-1].number > lowest:
            if not (more := await _rows(log, replace(query, before=found[-1].number), left_out)):
                break
            found += more
        for row in reversed(found):
            if row.number >= lowest:
                yield row.state


async def _ids_in_batches(states: AsyncIterator[State]) -> AsyncIterator[list[str]]:
    batch: list[str] = []
    async for state in states:
        batch.append(state.id)
        if len(batch) == _PAGE:
            yield batch
            batch = []
    yield batch


async def _read_ahead(log: Log, ids: Sequence[str]) -> Mapping[str, tuple[Loaded, list[Event]]]:
    return await log.read_ahead(ids) if isinstance(log, ReadsAhead) else {}


async def each_whole(
    log: Log, wanted: Callable[[State], bool] = lambda _: True
) -> AsyncIterator[tuple[State, Mapping[str, str], list[Event]]]:
    """Yield each head with its marks and log, oldest first. Raises at the end if any is too new."""
    left_out: dict[str, LeftOut] = {}
    newer: list[str] = []
    async for batch in _ids_in_batches(state async for state in oldest_first(log, left_out) if wanted(state)):
        ahead = await _read_ahead(log, batch)
        for id in batch:
            try:
                loaded, events = ahead.get(id) or await whole(log, id)
            except formats.Newer:
                newer.append(id)
            else:
                if loaded.state is not None:
                    yield loaded.state, loaded.marks, events
    if ids := sorted({*left_out, *newer}):
        named = ", ".join(ids[:_MOST_NAMED]) + (", …" if len(ids) > _MOST_NAMED else "")
        raise Refusal(
            "UNSUPPORTED_VERSION",
            f"Left out, as from a newer release: {len(ids):,} ({named}). Upgrade PauseMesh to export all.",
        )


async def has_newer_event(log: Log, id: str) -> bool:
    """Whether its log has an event from a newer release, which its head may not show."""
    try:
        await log.events(id)
    except formats.Newer:
        return True
    except Refusal:
        await log.load(id)  # Raises if it is the store that is unavailable.
    return False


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
        with suppress(formats.Newer):
            # The revision carries these checks into the transaction that deletes.
            loaded = await log.load(id)
            may_go = is_old(loaded.state) and not await has_newer_event(log, id)
            if may_go and (dry_run or await log.remove(id, loaded.revision)):
                removed.append(id)

    async for states in pages(log, FINISHED):
        removed: list[str] = []
        try:
            async with anyio.create_task_group() as sharing_commits:
                for state in filter(is_old, states):
                    sharing_commits.start_soon(partial(remove, state.id, removed))
        except ExceptionGroup as group:
            raise innermost(group) from None
        for id in removed:
            yield id


async def verify(log: Log) -> AsyncIterator[tuple[str, str | None]]:
    """Fold every log, and yield each id with what is wrong, if anything."""
    left_out: dict[str, LeftOut] = {}
    async for states in pages(log, left_out=left_out):
        ahead = await _read_ahead(log, [state.id for state in states])
        for state in states:
            try:
                loaded, events = ahead.get(state.id) or await whole(log, state.id)
                same = loaded.state is None or lifecycle.fold(events) == loaded.state
                yield state.id, None if same else "its head differs from the fold of its log"
            except lifecycle.IllegalMove as error:
                yield state.id, f"its log is broken: {error}"
            except formats.Newer:
                yield state.id, NEWER
            except Refusal as refusal:
                await log.load(state.id)  # Raises if it is the store that is unavailable.
                yield state.id, f"its log cannot be read ({refusal.code})"
            except (LookupError, TypeError, ValueError):
                yield state.id, "an event in its log lacks what its type needs"
    for id in left_out:
        yield id, NEWER
