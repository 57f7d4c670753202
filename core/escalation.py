"""Notes of when the sweep is to look at a pause that escalates.

Whoever looks first commits the escalation, so without its note, as after an import, it is only told later.
"""

from datetime import datetime

from .identity import demands
from .model import State
from .ports import Record, Records

_NAMESPACE = "escalations"


async def note(records: Records, state: State) -> None:
    """Before the pause is committed: a note of one that never came to be does no harm."""
    for at in set(demands.escalations(state).values()):
        if at < state.expires_at:
            await records.put(_NAMESPACE, f"{_instant(at)} {state.id}", state.id, expires_at=state.expires_at)


async def due(records: Records, now: datetime) -> list[Record]:
    """Each has the id as its value."""
    return await records.scan(_NAMESPACE, before=f"{_instant(now)}z")


async def forget(records: Records, noted: Record) -> None:
    await records.delete(_NAMESPACE, noted.key)


def _instant(at: datetime) -> str:
    return f"{round(at.timestamp() * 1000):015}"
