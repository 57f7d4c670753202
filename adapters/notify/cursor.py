"""A destination's stored record: its position in the feed, its sender's lease, and its failures."""

from dataclasses import dataclass, replace
from datetime import datetime, timedelta

from ...core.ports import Store
from ...core.values import adapter
from .notice import Destination, Kind, Undelivered

_NAMESPACE = "notices"
_MAX_BACK_OFF_SECONDS = 60
_MAX_REFUSALS = 5
_MIN_TRIES = 10
# People get less time: Apprise cannot tell a refusal from an outage, and later pauses need them too.
_GIVE_UP_AFTER: dict[Kind, timedelta] = {
    "webhook": timedelta(hours=24),
    "command": timedelta(hours=24),
    "slack": timedelta(hours=24),
    "people": timedelta(hours=1),
}


@dataclass(frozen=True, slots=True)
class FailedAttempts:
    """The failed tries of one notice."""

    delivery_id: str
    since: datetime
    tries: int
    refusals: int
    retry_at: datetime
    error: str

    def is_final(self, kind: Kind, now: datetime) -> bool:
        tried_long_enough = self.tries >= _MIN_TRIES and now - self.since >= _GIVE_UP_AFTER[kind]
        return tried_long_enough or self.refusals >= _MAX_REFUSALS


@dataclass(frozen=True, slots=True)
class DroppedNotices:
    count: int
    delivery_id: str
    """This, `at` and `error` describe the last notice that was given up."""
    at: datetime
    error: str


@dataclass(frozen=True, slots=True)
class Position:
    cursor: str
    lease_ends_at: datetime | None = None
    """Set during a try. The lease belongs to the process that wrote the record's latest revision."""
    remind_at: datetime | None = None
    """No reminder is due before this."""
    trouble: FailedAttempts | None = None
    given_up: DroppedNotices | None = None
    not_before: datetime | None = None
    """The receiver's `Retry-After`."""
    gone_at: datetime | None = None
    """When the receiver replied 410. Nothing is sent until `switch_on`."""


def one_more_failure(
    before: FailedAttempts | None, id: str, error: Undelivered, now: datetime
) -> FailedAttempts:
    if before is None or before.delivery_id != id:
        before = FailedAttempts(id, now, 0, 0, now, "")
    return replace(
        before,
        tries=before.tries + 1,
        refusals=before.refusals + error.refused,
        retry_at=now + timedelta(seconds=min(2 ** min(before.tries, 16), _MAX_BACK_OFF_SECONDS)),
        error=error.reason,
    )


async def read(store: Store, destination: Destination) -> tuple[Position, int] | None:
    record = await store.records.get(_NAMESPACE, destination.key)
    return None if record is None else (adapter(Position).validate_python(record.value), record.revision)


async def write(store: Store, destination: Destination, position: Position, revision: int) -> bool:
    value = adapter(Position).dump_python(position, mode="json", exclude_none=True)
    return await store.records.put(_NAMESPACE, destination.key, value, revision)


async def switch_on(store: Store, destination: Destination) -> None:
    """Send to a receiver again, although it replied 410 or `Retry-After`."""
    while (found := await read(store, destination)) and (found[0].gone_at or found[0].not_before):
        cleared = replace(found[0], gone_at=None, not_before=None, trouble=None)
        await write(store, destination, cleared, found[1])


async def skip_to_end(store: Store) -> None:
    """Send no destination anything of what has happened so far. One that is switched off stays off."""
    end = await store.log.end()
    for record in await store.records.scan(_NAMESPACE):
        kept = {name: value for name, value in record.value.items() if name == "gone_at"}
        await store.records.put(_NAMESPACE, record.key, kept | {"cursor": end}, record.revision)


async def enrol(store: Store, destination: Destination) -> tuple[Position, int]:
    """Return the destination's record and its revision. A new destination starts at the end of the feed."""
    while (found := await read(store, destination)) is None:
        await write(store, destination, Position(await store.log.end()), 0)
    return found
