"""Durations and instants, as callers write them and as events hold them."""

import re
from datetime import UTC, datetime, timedelta

_DURATION = re.compile(r"([0-9]{1,12}(?:\.[0-9]{1,9})?) ?([smhd]?)")
_SECONDS = {"d": 86_400, "h": 3_600, "m": 60, "s": 1, "": 1}
# Far past any sensible limit, and small enough that adding it to the present cannot overflow.
_LONGEST = 1000 * 365 * 86_400


def parse_duration(given: object) -> timedelta:
    """Read "90s", "15m", "2h", "7d" or a number of seconds. Raises ValueError."""
    seconds: float = -1
    if isinstance(given, timedelta):
        seconds = given.total_seconds()
    elif isinstance(given, int | float) and not isinstance(given, bool):
        seconds = given
    elif isinstance(given, str) and (match := _DURATION.fullmatch(given.strip())):
        seconds = float(match[1]) * _SECONDS[match[2]]
    if not seconds >= 0:
        raise ValueError('give a duration such as "90s", "15m", "2h" or "7d", or a number of seconds')
    return timedelta(milliseconds=round(min(seconds, _LONGEST) * 1000))


def format_duration(duration: timedelta) -> str:
    """The shortest spelling that `parse_duration` reads back exactly."""
    seconds = duration.total_seconds()
    for unit, size in _SECONDS.items():
        if seconds >= size and seconds % size == 0:
            return f"{int(seconds // size)}{unit}"
    return f"{seconds:.3f}".rstrip("0").rstrip(".") + "s"


def parse_instant(given: object) -> datetime:
    """Read a time that states its offset. Raises ValueError."""
    try:
        instant = datetime.fromisoformat(given) if isinstance(given, str) else given
        if isinstance(instant, datetime) and instant.utcoffset() is not None:
            return to_millisecond(instant.astimezone(UTC))
    except (ValueError, OverflowError):
        pass
    raise ValueError('give a time with its offset, such as "2027-01-31T09:00:00Z"')


def format_instant(instant: datetime) -> str:
    return instant.isoformat().replace("+00:00", "Z")


def to_millisecond(instant: datetime) -> datetime:
    """Every time is kept to the millisecond, so that stores' indexes and `core` compare alike."""
    return instant.replace(microsecond=instant.microsecond // 1000 * 1000)
