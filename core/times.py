"""Durations and instants, as callers write them and as events hold them."""

import re
from datetime import UTC, datetime, timedelta

_SECONDS = {"d": 86_400, "h": 3_600, "m": 60, "s": 1}
_UNITS = {
    name: seconds
    for names, seconds in (
        ("w wk wks week weeks", 604_800),
        ("d day days", 86_400),
        ("h hr hrs hour hours", 3_600),
        ("m min mins minute minutes", 60),
        ("s sec secs second seconds", 1),
        ("ms msec millisecond milliseconds", 0.001),
    )
    for name in names.split()
}
_NUMBER = r"(?:[0-9]{1,12}(?:\.[0-9]{1,9})?|\.[0-9]{1,9})"
_TERM = re.compile(rf"({_NUMBER}) ?([a-z]+)")
_TERMS = re.compile(rf"{_TERM.pattern}(?:,? ?(?:and )?{_TERM.pattern}){{0,7}}")
_ISO_8601 = re.compile(rf"p((?:{_NUMBER}[ymwd])*)(?:t((?:{_NUMBER}[hms])+))?")
_CALENDAR_UNIT = re.compile(r"y|yrs?|years?|mos?|mons?|months?")
_HOW = 'give a duration such as "90s", "15m", "2h15m" or "7 days", or a number of seconds'
_NO_FIXED_LENGTH = 'months and years have no fixed length: give a duration in days, such as "30d"'
# Far past any sensible limit, and small enough that adding it to the present cannot overflow.
_LONGEST = 1000 * 365 * 86_400


def parse_duration(given: object) -> timedelta:
    """Read "90s", "2h15m", "20 minutes", "PT20M" or a number of seconds. Raises ValueError."""
    seconds: float = -1
    if isinstance(given, timedelta):
        seconds = given.total_seconds()
    elif isinstance(given, int | float) and not isinstance(given, bool):
        seconds = given
    elif isinstance(given, str):
        seconds = _seconds_in(" ".join(given.split()))
    if not seconds >= 0:
        raise ValueError(_HOW)
    return timedelta(milliseconds=round(min(seconds, _LONGEST) * 1000))


def _seconds_in(given: str) -> float:
    text = given.lower()
    if re.fullmatch(_NUMBER, text):
        return float(text)
    if iso := _ISO_8601.fullmatch(text):
        text = iso[1].replace("m", "months") + (iso[2] or "")
    elif re.fullmatch(rf"{_NUMBER} ?M", given):
        raise ValueError('"M" could be minutes or months: give a duration such as "15m" or "30d"')
    if not _TERMS.fullmatch(text):
        raise ValueError(_HOW)
    terms: list[tuple[str, str]] = _TERM.findall(text)
    if any(_CALENDAR_UNIT.fullmatch(unit) for _, unit in terms):
        raise ValueError(_NO_FIXED_LENGTH)
    if not all(unit in _UNITS for _, unit in terms):
        raise ValueError(_HOW)
    sizes = [_UNITS[unit] for _, unit in terms]
    if sizes != sorted(set(sizes), reverse=True):  # In "1m 2d", the "m" is hardly minutes.
        raise ValueError('give a duration with each unit once and the largest first, such as "2h15m"')
    return sum(float(number) * _UNITS[unit] for number, unit in terms)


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
