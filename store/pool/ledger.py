"""What processes that share a prefix agree on, by compare-and-swap in the store's records.

A sweep deletes in turns. It takes a turn, which raises `epoch`, and only then reads the uses. A capture
notes its use, and only then checks that `epoch` is what it was before it looked at the blobs. So either
the sweep sees the use and spares the blobs, or the capture sees the turn and looks at them again.
"""

import secrets
from collections.abc import Callable
from dataclasses import asdict, dataclass, field, replace

import anyio

from ...core import Store

_POOL, _USES = "pool", "pool-uses"
_LEDGER = "ledger"

GRACE = 3600.0
"""Seconds for which a capture or a restore that went silent is taken to be alive."""
TURN = 60.0


@dataclass(frozen=True, slots=True)
class Account:
    """Times are seconds since 1970, by the store's clock."""

    shelf: str
    """The store's prefix in the pool, under the name that it is stored by."""
    epoch: int = 0
    turn_ends: float = 0
    added: int = 0
    """Only ever grows, so that a count of the prefix can allow for what was written while it ran."""
    freed: int = 0
    reserved: dict[str, tuple[int, float]] = field(default_factory=dict[str, tuple[int, float]])
    """For each capture that is writing: how many bytes, and until when."""

    @property
    def promised(self) -> int:
        return sum(size for size, _ in self.reserved.values())

    @property
    def used(self) -> int:
        """Never less than what is under the prefix."""
        return self.added - self.freed + self.promised

    def settled(self, *tokens: str) -> "Account":
        written = sum(self.reserved[token][0] for token in tokens if token in self.reserved)
        left = {token: each for token, each in self.reserved.items() if token not in tokens}
        return replace(self, added=self.added + written, reserved=left)


@dataclass(frozen=True, slots=True)
class Use:
    """Of one snapshot."""

    at: float = 0
    captures: int = 0
    """How many came between `first` and `last`. Each is followed by a commit that names the snapshot."""
    first: float = 0
    last: float = 0
    readers: dict[str, float] = field(default_factory=dict[str, float])
    """Until when each has it open."""

    def is_read(self, now: float) -> bool:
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

    async def change(self, change: Callable[[Account, float], Account | None]) -> Account | None:
        """`change` is given the account and the time, and may decline with None."""
        while True:
            record, now = await self._store.records.get(_POOL, _LEDGER), await self.now()
            before = Account(**record.value) if record else Account(secrets.token_hex(16))
            # What a dead capture wrote is not known, so all of it counts until the prefix is counted.
            dead = [token for token, (_, until) in before.reserved.items() if until <= now]
            after = change(before.settled(*dead), now)
            if after is None or (record and after == before):
                return after
            if await self._store.records.put(_POOL, _LEDGER, asdict(after), record.revision if record else 0):
                return after

    async def between_turns(self) -> Account:
        return await self._wait(lambda account, now: account)

    async def take_turn(self) -> Account:
        return await self._wait(lambda was, now: replace(was, epoch=was.epoch + 1, turn_ends=now + TURN))

    async def end_turn(self, turn: Account) -> None:
        await self.change(lambda was, now: replace(was, turn_ends=0) if was.epoch == turn.epoch else None)

    async def reserve(self, token: str, size: int, quota: int) -> bool:
        def reserve(was: Account, now: float) -> Account | None:
            if was.used + size > quota:
                return None
            return replace(was, reserved=was.reserved | {token: (size, now + GRACE)})

        return await self.change(reserve) is not None

    async def settle(self, token: str) -> None:
        await self.change(lambda was, now: was.settled(token))

    async def counted(self, before: Account, size: int) -> None:
        """The prefix holds `size`, by a count that began when the account was `before`."""
        await self.change(lambda was, now: replace(was, freed=before.added - size))

    async def note_capture(self, digest: str) -> None:
        def note(use: Use, now: float) -> Use:
            if use.last + GRACE <= now:
                use = replace(use, captures=0, first=now)
            return replace(use, captures=use.captures + 1, last=now)

        await self._use(digest, note)

    async def note_reader(self, digest: str, token: str, *, reading: bool) -> None:
        def note(use: Use, now: float) -> Use:
            others = {each: until for each, until in use.readers.items() if until > now and each != token}
            return replace(use, readers=(others | {token: now + GRACE}) if reading else others)

        await self._use(digest, note)

    async def uses(self) -> dict[str, Use]:
        return {record.key: Use(**record.value) for record in await self._store.records.scan(_USES)}

    async def forget(self, digest: str, unused_since: float) -> None:
        """Only during a turn: revisions start again after a deletion, which would fool a second sweep."""
        record = await self._store.records.get(_USES, digest)
        if record and Use(**record.value).at <= unused_since:
            await self._store.records.delete(_USES, digest, record.revision)

    async def _use(self, digest: str, change: Callable[[Use, float], Use]) -> None:
        while True:
            record, now = await self._store.records.get(_USES, digest), await self.now()
            use = replace(change(Use(**record.value) if record else Use(), now), at=now)
            if await self._store.records.put(_USES, digest, asdict(use), record.revision if record else 0):
                return

    async def _wait(self, change: Callable[[Account, float], Account]) -> Account:
        nap = 0.005
        while True:
            if account := await self.change(
                lambda was, now: None if was.turn_ends > now else change(was, now)
            ):
                return account
            await anyio.sleep(nap)
            nap = min(nap * 2, 0.1)
