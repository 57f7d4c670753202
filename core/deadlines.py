"""The sweep, which commits expiries, lost leases and escalations that no caller has happened to read.

The store's index finds deadlines. An escalation is found by a note in the store's records. Any read commits
it too, so a missing note, as after an import, only delays its notice.
"""

from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime

from . import changes, formats, lifecycle, listing
from .decisions import Step
from .errors import Refusal
from .identity import demands
from .model import State
from .ports import PART, Log, Records
from .view import show

_ESCALATIONS = "escalations"


def is_overdue(state: State, now: datetime) -> bool:
    return any(at and at <= now for at in (lifecycle.deadline(state), *demands.escalations(state).values()))


async def note_escalations(records: Records, state: State) -> None:
    """Call it before the pause is committed. A note for a pause that was never stored does no harm."""
    for at in set(demands.escalations(state).values()):
        if at < state.expires_at:
            await records.put(
                _ESCALATIONS, f"{_sortable(at)} {state.id}", state.id, expires_at=state.expires_at
            )


async def sweep(service: changes.Context, unreadable: set[str]) -> int:
    """Return how many deadlines were due. `unreadable` collects those that need a newer release."""
    log, records, count = service.store.log, service.store.records, 0
    while due := [id for id in await log.due(100 + len(unreadable)) if id not in unreadable]:
        due = await _one_commit_of(log, due)
        moved = await commit_overdue(service, due)
        unreadable.update(id for id in due if id not in moved)
        count += len(moved)
    for noted in await records.scan(_ESCALATIONS, before=f"{_sortable(await log.now())}z"):
        try:
            await commit_overdue(service, [noted.value])
        except Refusal as refusal:
            if refusal.code != "NOT_FOUND":
                raise
        await records.delete(_ESCALATIONS, noted.key)
    return count


async def commit_overdue(service: changes.Context, ids: Sequence[str]) -> dict[str, State]:
    """Return each as it is now, except those that only a newer release can move."""
    try:
        return {each.state.id: each.state for each in await changes.apply(service, [Step(id) for id in ids])}
    except formats.Newer:
        if len(ids) == 1:
            return {}
    return {id: state for id in ids for state in (await commit_overdue(service, [id])).values()}


async def _one_commit_of(log: Log, ids: list[str]) -> list[str]:
    """The first of them, as many as one commit can encode quickly."""
    weight = 0
    for count, id in enumerate(ids, 1):
        with suppress(formats.Newer):
            if state := (await log.load(id)).state:
                weight += listing.weight(show(state))
        if weight >= PART:
            return ids[:count]
    return ids


def _sortable(at: datetime) -> str:
    return f"{round(at.timestamp() * 1000):015}"
