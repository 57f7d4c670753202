"""The reminders that a destination has yet to get: one record for each pause that it was told about."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from datetime import datetime, timedelta
from typing import NamedTuple, TypeVar

from ...core import Continuation, formats
from ...core.identity.demands import needs_of
from ...core.ports import Store
from ...core.times import format_instant
from ...core.view import show
from .notice import Destination, Notice

_AT_ONCE = 25
T = TypeVar("T")


class Reminder(NamedTuple):
    at: datetime
    id: str
    expires_at: datetime | None = None
    """When its record may be purged. Only needed to store it."""


def _namespace(destination: Destination) -> str:
    return f"reminders:{destination.key}"


def reminder_for(view: Continuation, before: timedelta) -> Reminder:
    at = view.expires_at - min(before, (view.expires_at - view.created_at) / 4)
    return Reminder(at, view.id, view.expires_at)


async def plan(store: Store, destination: Destination, reminders: Sequence[Reminder]) -> datetime | None:
    """Store the reminders, and return when the first is due.

    One that is already due is left out, since the pause's own notice has only just been sent.
    """
    now, namespace = await store.log.now(), _namespace(destination)
    ahead = [each for each in reminders if each.at > now]
    await _write_all(
        ahead, lambda r: store.records.put(namespace, r.id, format_instant(r.at), 0, r.expires_at)
    )
    return min((each.at for each in ahead), default=None)


async def planned(store: Store, destination: Destination) -> list[Reminder]:
    """Return the stored reminders, the earliest first."""
    records = await store.records.scan(_namespace(destination))
    return sorted(Reminder(datetime.fromisoformat(record.value), record.key) for record in records)


async def notice_of(store: Store, reminder: Reminder) -> Notice | None:
    """Return None if the pause is no longer waiting, or a newer release has changed it."""
    try:
        state, _, _, now = await store.log.load(reminder.id)
    except formats.Newer:
        return None
    if state is None or state.stage != "pending" or state.expires_at <= now:
        return None
    return Notice("reminder", reminder.at, show(state, needs=needs_of(state)))


async def forget(store: Store, destination: Destination, ids: Sequence[str]) -> None:
    await _write_all(ids, lambda id: store.records.delete(_namespace(destination), id))


async def _write_all(items: Sequence[T], write: Callable[[T], Awaitable[bool]]) -> None:
    """Write several at once, so that they share commits."""
    for start in range(0, len(items), _AT_ONCE):
        await asyncio.gather(*map(write, items[start : start + _AT_ONCE]))
