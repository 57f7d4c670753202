"""Whether the agent behind a held tool call is still waiting for its answer.

A hook or a guard can be killed without a word, so it repeats every `INTERVAL` that it is still there. That is
only a hint for people, and decides nothing. So it is kept in the store's records, and not in the history.
"""

from datetime import datetime, timedelta
from typing import Any

from .model import State
from .ports import Records
from .times import format_instant, to_millisecond

INTERVAL = timedelta(seconds=15)

_WAITERS = "waiters"


async def note(records: Records, state: State, now: datetime, waits: timedelta) -> None:
    if state.stage == "pending" and state.is_a_tool_call:
        until, last = (
            min(to_millisecond(now + waits), state.expires_at),
            await records.get(_WAITERS, state.id),
        )
        silent_at = min(until, now + 2 * INTERVAL)
        await records.put(_WAITERS, state.id, format_instant(until), last.revision if last else 0, silent_at)


async def shown(records: Records, state: State) -> dict[str, Any]:
    """The fields of the view, for a pending tool call."""
    if record := await records.get(_WAITERS, state.id):
        return {"agent_waits_until": datetime.fromisoformat(record.value)}
    return {"agent_has_left": True}
