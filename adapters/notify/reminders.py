"""The reminders that a destination is still owed: one record for each pause that it was told of."""

from datetime import datetime, timedelta
from typing import NamedTuple

from ...core import Continuation, formats
from ...core.ports import Store
from ...core.times import format_instant
from ...core.view import show
from .notice import Destination, Notice


class Reminder(NamedTuple):
    at: datetime
    id: str


def _namespace(destination: Destination) -> str:
    return f"reminders:{destination.key}"


async def plan(
    store: Store, destination: Destination, view: Continuation, before: timedelta
) -> datetime | None:
    """When its reminder is due. None if that time has come already: the first notice then serves for both."""
    at = view.expires_at - min(before, (view.expires_at - view.created_at) / 4)
    if at <= await store.log.now():
        return None
    await store.records.put(_namespace(destination), view.id, format_instant(at), 0, view.expires_at)
    return at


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
    return Notice("reminder", reminder.at, show(state))


async def forget(store: Store, destination: Destination, id: str) -> None:
    await store.records.delete(_namespace(destination), id)
