"""A destination's record: its position in the feed, who is sending to it, and how that has gone."""

from dataclasses import dataclass, replace
from datetime import datetime, timedelta

from ...core.ports import Store
from ...core.values import adapter
from .notice import Destination, Kind, Undelivered

_NAMESPACE = "notices"
_LONGEST_BACK_OFF = 60
_REFUSALS = 5
_FEWEST_TRIES = 10
# Apprise cannot tell a refusal from an outage, and the pauses behind this one need a person too.
_PATIENCE: dict[Kind, timedelta] = {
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
        worn_out = self.tries >= _FEWEST_TRIES and now - self.since >= _PATIENCE[kind]
        return worn_out or self.refusals >= _REFUSALS


@dataclass(frozen=True, slots=True)
class DroppedNotices:
    count: int
    delivery_id: str
    """The last one's, as are `at` and `error`."""
    at: datetime
    error: str


@dataclass(frozen=True, slots=True)
class Position:
    cursor: str
    lease_ends_at: datetime | None = None
    """Set during a try. Its holder is whoever knows the record's revision."""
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
        retry_at=now + timedelta(seconds=min(2 ** min(before.tries, 16), _LONGEST_BACK_OFF)),
        error=error.reason,
    )


async def read(store: Store, destination: Destination) -> tuple[Position, int] | None:
    record = await store.records.get(_NAMESPACE, destination.key)
    return None if record is None else (adapter(Position).validate_python(record.value), record.revision)


async def write(store: Store, destination: Destination, position: Position, revision: int) -> bool:
    value = adapter(Position).dump_python(position, mode="json", exclude_none=True)
    return await store.records.put(_NAMESPACE, destination.key, value, revision)


async def switch_on(store: Store, destination: Destination) -> None:
    """Forget that the receiver asked for nothing more, or for nothing yet."""
    while (found := await read(store, destination)) and (found[0].gone_at or found[0].not_before):
        await write(
            store, destination, replace(found[0], gone_at=None, not_before=None, trouble=None), found[1]
        )


async def enrol(store: Store, destination: Destination) -> tuple[Position, int]:
    """Its record. A destination that has none begins at the feed's end."""
    while (found := await read(store, destination)) is None:
        await write(store, destination, Position(await store.log.end()), 0)
    return found
