"""The time, as stores tell it and as their indexes keep it."""

from collections.abc import Callable
from datetime import UTC, datetime

from ..core.times import to_millisecond

Clock = Callable[[], datetime]


def reading(clock: Clock | None) -> datetime:
    return to_millisecond(datetime.now(UTC) if clock is None else clock().astimezone(UTC))


def milliseconds(instant: datetime) -> int:
    return round(instant.timestamp() * 1000)
