"""Counts failed sign-ins by where they come from, in bounded memory."""

import ipaddress
import logging
import math
import time
from collections import OrderedDict
from collections.abc import Callable

logger = logging.getLogger("pausemesh.http")

_WINDOW_SECONDS = 60
_MOST_SOURCES = 10_000


class FailedSignIns:
    """Allows each source `allowed` failures a minute.

    It is consulted only after a key has failed, so failures from the same address never lock out a valid key.
    """

    def __init__(self, allowed: int, clock: Callable[[], float] = time.monotonic) -> None:
        self._allowed = allowed
        self._clock = clock
        self._windows: OrderedDict[str, tuple[float, int]] = OrderedDict()

    def __len__(self) -> int:
        return len(self._windows)

    def add(self, address: str) -> int | None:
        """Count a failure from `address`. If it is over the limit, return the seconds until it may retry."""
        now, source = self._clock(), _source(address)
        ends, count = self._windows.pop(source, (now, 0))
        if ends <= now:
            ends, count = now + _WINDOW_SECONDS, 0
        self._windows[source] = ends, count + 1
        if len(self._windows) > _MOST_SOURCES:
            self._windows.popitem(last=False)
        if count == self._allowed:
            logger.warning("too many failed sign-ins", extra={"facts": {"source": source}})
        return math.ceil(ends - now) if count >= self._allowed else None


def _source(address: str) -> str:
    try:
        ip = ipaddress.ip_address(address)
    except ValueError:
        return "unknown"
    if isinstance(ip, ipaddress.IPv6Address):
        # One subscriber has a whole /64.
        return str(ip.ipv4_mapped or ipaddress.IPv6Network((int(ip), 64), strict=False))
    return str(ip)
