"""Coordinates the processes that share a prefix of the pool, by compare-and-swap on the store's records.

The `Account` enforces the quota. A capture reserves room before it writes, and the reservation becomes used
space when the write ends or times out. A `Use` for each snapshot records who captured it recently and who has
it open.

The danger is a sweep deleting a blob that a capture has just found and decided not to write again. So a sweep
deletes only during a turn, which is a short exclusive lease. It starts a turn, which increments `epoch`, and
only then reads the uses. A capture records its use, and only then checks that `epoch` has not changed since
it looked for the blobs. Either the sweep sees the use and spares the blobs, or the capture sees the new epoch
and looks again.
"""

import secrets
from collections.abc import Callable
from dataclasses import asdict, dataclass, field, replace

import anyio

from ...core import Store

_POOL, _USES = "pool", "pool-uses"
_LEDGER = "ledger"

GRACE = 3600.0
"""For how many seconds a capture or a restore that has stopped reporting is assumed to be alive."""
TURN = 60.0
"""The longest that a turn lasts, in seconds."""


@dataclass(frozen=True, slots=True)
class Account:
    """Times are seconds since 1970, by the store's clock."""

    shelf: str
    """The store's prefix in the pool. The field keeps this name because it is stored."""
    epoch: int = 0
    turn_ends: float = 0
    added: int = 0
    """The bytes ever written. It only grows, so a recount can allow for writes that overlap it."""
    freed: int = 0
    reserved: dict[str, tuple[int, float]] = field(default_factory=dict[str, tuple[int, float]])
    """For each capture that is writing: how many bytes, and until when."""

    @property
    def used(self) -> int:
        """An upper bound on the bytes under the prefix."""
        return self.added - self.freed + sum(size for size, _ in self.reserved.values())

    def settled(self, *tokens: str) -> "Account":
        """Return the account with these reservations counted as written."""
        written = sum(self.reserved[token][0] for token in tokens if token in self.reserved)
        left = {token: each for token, each in self.reserved.items() if token not in tokens}
        return replace(self, added=self.added + written, reserved=left)


@dataclass(frozen=True, slots=True)
class Use:
    """The recent activity on one snapshot."""

    at: float = 0
    captures: int = 0
    """How many there were from `first` to `last`. A commit that names the snapshot follows each."""
    first: float = 0
    last: float = 0
    readers: dict[str, float] = field(default_factory=dict[str, float])
    """For each reader, when its claim to have the snapshot open runs out."""

    def is_open(self, now: float) -> bool:
        return any(until > now for until in self.readers.values())


class Ledger:
    def __init__(self, store: Store) -> None:
        self._store = store

    async def now(self) -> float:
        return (await self._store.log.now()).timestamp()

    async def find(self) -> Account | None:
        """None if this store never took a snapshot."""
        record = await self._store.records.get(_POOL, _LEDGER)
        return record and Account(**record.value)

    async def _update(self, change: Callable[[Account, float], Account | None]) -> Account | None:
        """Update the account. `change` gets the account and the time, and may return None to leave it."""
        while True:
            record, now = await self._store.records.get(_POOL, _LEDGER), await self.now()
            before = Account(**record.value) if record else Account(secrets.token_hex(16))
            # We cannot know what a dead capture wrote, so all of it counts until the next recount.
            dead = [token for token, (_, until) in before.reserved.items() if until <= now]
            after = change(before.settled(*dead), now)
            if after is None or (record and after == before):
                return after
            if await self._store.records.put(_POOL, _LEDGER, asdict(after), record.revision if record else 0):
                return after

    async def wait_until_no_turn(self) -> Account:
        return await self._update_between_turns(lambda account, now: account)

    async def take_turn(self) -> Account:
        return await self._update_between_turns(
            lambda was, now: replace(was, epoch=was.epoch + 1, turn_ends=now + TURN)
        )

    async def end_turn(self, turn: Account) -> None:
        await self._update(lambda was, now: replace(was, turn_ends=0) if was.epoch == turn.epoch else None)

    async def reserve(self, token: str, size: int, quota: int) -> bool:
        def reserve(was: Account, now: float) -> Account | None:
            if was.used + size > quota:
                return None
            return replace(was, reserved=was.reserved | {token: (size, now + GRACE)})

        return await self._update(reserve) is not None

    async def settle(self, token: str) -> None:
        await self._update(lambda was, now: was.settled(token))

    async def record_size(self, before: Account, size: int) -> None:
        """Record that the prefix has `size` bytes, by a count that began when the account was `before`."""
        await self._update(lambda was, now: replace(was, freed=before.added - size))

    async def note_capture(self, digest: str) -> None:
        def note(use: Use, now: float) -> Use:
            if use.last + GRACE <= now:
                use = replace(use, captures=0, first=now)
            return replace(use, captures=use.captures + 1, last=now)

        await self._update_use(digest, note)

    async def note_reader(self, digest: str, token: str, *, reading: bool) -> None:
        def note(use: Use, now: float) -> Use:
            others = {each: until for each, until in use.readers.items() if until > now and each != token}
            return replace(use, readers=(others | {token: now + GRACE}) if reading else others)

        await self._update_use(digest, note)

    async def uses(self) -> dict[str, Use]:
        return {record.key: Use(**record.value) for record in await self._store.records.scan(_USES)}

    async def forget(self, digest: str, unused_since: float) -> None:
        """Only call this in a turn: revisions restart after a deletion, which could fool another sweep."""
        record = await self._store.records.get(_USES, digest)
        if record and Use(**record.value).at <= unused_since:
            await self._store.records.delete(_USES, digest, record.revision)

    async def _update_use(self, digest: str, change: Callable[[Use, float], Use]) -> None:
        while True:
            record, now = await self._store.records.get(_USES, digest), await self.now()
            use = replace(change(Use(**record.value) if record else Use(), now), at=now)
            if await self._store.records.put(_USES, digest, asdict(use), record.revision if record else 0):
                return

    async def _update_between_turns(self, change: Callable[[Account, float], Account]) -> Account:
        delay = 0.005
        while True:
            if account := await self._update(
                lambda was, now: None if was.turn_ends > now else change(was, now)
            ):
                return account
            await anyio.sleep(delay)
            delay = min(delay * 2, 0.1)
