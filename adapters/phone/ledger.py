"""What the processes on one store know together of a pairing. None of it is secret."""

import os
import socket
import sys
from dataclasses import asdict, dataclass, replace
from datetime import UTC, datetime
from typing import Literal

import anyio

from ...core.ports import Store

Traffic = Literal["publish", "listen"]

_LISTENER_LEASE_SECONDS = 9.0
# ntfy allows one more request every 5 seconds, and the phone may need that one for its tap.
_FIRST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 10.0, 300.0


@dataclass(frozen=True, slots=True)
class Posting:
    """A question that is on the phone or on its way. Times are the store's, in seconds since 1970."""

    id: str
    keep_until: float
    tried_at: float = 0
    """When it was sent, or may have been. While this is 0, the phone certainly does not have it."""
    is_sent: bool = False
    leased_until: float = 0
    """Until then, one process is publishing it."""
    revision: int = 0


class PhoneLedger:
    def __init__(self, store: Store, pairing_name: str) -> None:
        self._store, self._records = store, store.records
        self._postings, self._shared = f"phone-questions-{pairing_name}", f"phone-{pairing_name}"
        self._lease_revision: int | None = None
        self._me = [socket.gethostname(), os.getpid(), id(self)]
        self._has_taken_from_the_dead = False

    async def now(self) -> float:
        return (await self._store.log.now()).timestamp()

    async def postings(self) -> list[Posting]:
        found = await self._records.scan(self._postings)
        return [Posting(**each.value | {"revision": each.revision}) for each in found]

    async def posting(self, id: str) -> Posting | None:
        found = await self._records.get(self._postings, id)
        return found and Posting(**found.value | {"revision": found.revision})

    async def save(self, posting: Posting) -> Posting | None:
        """Return it as it is now stored, or None if another process has changed it since it was read."""
        with anyio.CancelScope(shield=True):
            value, until = asdict(posting), _instant(posting.keep_until)
            if await self._records.put(self._postings, posting.id, value, posting.revision, until):
                return replace(posting, revision=posting.revision + 1)
        return None

    async def remove(self, posting: Posting) -> None:
        with anyio.CancelScope(shield=True):
            await self._records.delete(self._postings, posting.id, posting.revision)

    async def is_paused(self, traffic: Traffic) -> bool:
        found = await self._records.get(self._shared, traffic)
        return found is not None and await self.now() < found.value["until"]

    async def pause(self, traffic: Traffic) -> None:
        """Make every process wait after a 429, for twice as long if the last one was only just over."""
        last = await self._records.get(self._shared, traffic)
        seconds = min(2 * last.value["seconds"], _LONGEST_PAUSE_SECONDS) if last else _FIRST_PAUSE_SECONDS
        until = await self.now() + seconds
        value, revision = {"until": until, "seconds": seconds}, last.revision if last else 0
        await self._records.put(self._shared, traffic, value, revision, _instant(until + 60))

    async def has_listener(self) -> bool:
        found = await self._records.get(self._shared, "listener")
        return found is not None and not _is_dead(found.value)

    async def hold_listeners_lease(self) -> bool:
        """Take or renew the right to subscribe. Returns False if another process has it."""
        found = await self._records.get(self._shared, "listener")
        if found is not None and found.value != self._me:
            # A process in another container may look dead. Trusting that only once prevents a tug of war.
            if self._has_taken_from_the_dead or not _is_dead(found.value):
                return False
            self._has_taken_from_the_dead = True
        until, revision = _instant(await self.now() + _LISTENER_LEASE_SECONDS), found.revision if found else 0
        with anyio.CancelScope(shield=True):
            is_held = await self._records.put(self._shared, "listener", self._me, revision, until)
            self._lease_revision = revision + 1 if is_held else None
        return self._lease_revision is not None

    async def release_listeners_lease(self) -> None:
        with anyio.CancelScope(shield=True):
            found = self._lease_revision and await self._records.get(self._shared, "listener")
            if found and found.value == self._me:
                await self._records.delete(self._shared, "listener", found.revision)
            self._lease_revision = None


def _instant(seconds: float) -> datetime:
    return datetime.fromtimestamp(seconds, UTC)


def _is_dead(holder: tuple[str, int, int]) -> bool:
    host, pid, _ = holder
    if sys.platform == "win32" or host != socket.gethostname():
        return False
    try:
        os.kill(pid, 0)
    except OSError as error:
        return isinstance(error, ProcessLookupError)
    return False
