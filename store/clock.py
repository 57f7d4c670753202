"""The time, as stores tell it and as their indexes keep it."""

import time
from collections.abc import Callable
from datetime import UTC, datetime

from ..core.times import to_millisecond

Clock = Callable[[], datetime]


def reading(clock: Clock | None) -> datetime:
    if clock is None:
        return datetime.fromtimestamp(time.time_ns() // 1_000_000 / 1000, UTC)
    return to_millisecond(clock().astimezone(UTC))


def milliseconds(instant: datetime) -> int:
    return round(instant.timestamp() * 1000)
