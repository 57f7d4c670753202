"""The reminders that a destination is still owed: one record for each pause that it was told of."""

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


class DueReminder(NamedTuple):
    at: datetime
    id: str
    expires_at: datetime


def _namespace(destination: Destination) -> str:
    return f"reminders:{destination.key}"


def of(view: Continuation, before: timedelta) -> DueReminder:
    at = view.expires_at - min(before, (view.expires_at - view.created_at) / 4)
    return DueReminder(at, view.id, view.expires_at)


async def plan(store: Store, destination: Destination, owed: Sequence[DueReminder]) -> datetime | None:
    """When the first is due. One whose time has come is left out: the first notice serves for both."""
    now, namespace = await store.log.now(), _namespace(destination)
    ahead = [each for each in owed if each.at > now]
    await _write_all(
        ahead, lambda r: store.records.put(namespace, r.id, format_instant(r.at), 0, r.expires_at)
    )
    return min((each.at for each in ahead), default=None)


async def planned(store: Store, destination: Destination) -> list[Reminder]:
    """The earliest first."""
    records = await store.records.scan(_namespace(destination))
    return sorted(Reminder(datetime.fromisoformat(record.value), record.key) for record in records)


async def notice_of(store: Store, reminder: Reminder) -> Notice | None:
    """None once the pause is settled, or a newer release has changed it."""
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
    """Several at once, so that they share commits."""
    for start in range(0, len(items), _AT_ONCE):
        await asyncio.gather(*map(write, items[start : start + _AT_ONCE]))
