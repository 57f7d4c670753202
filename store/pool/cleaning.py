"""Finds what is in the pool and who needs it, chooses what to evict, and deletes what nothing needs."""

import time
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import timedelta
from typing import NamedTuple

import anyio
from anyio.to_thread import run_sync

from ...core import Caller, Continuations, Refusal, Store, lifecycle, snapshots
from ...core.errors import innermost
from ...core.maintenance import upkeep
from ...core.model import State
from ...core.ports import LeftOut
from .ledger import GRACE, TURN, Account, Ledger, Use
from .objects import AT_ONCE, ObjectInfo, Objects, in_parallel, name_of
from .prefix import DIGEST, LISTS, PARTIAL, Prefix, kind_of

_KEYS_A_TURN = 1000
_FORGOTTEN_A_TURN = 100


class Holder(NamedTuple):
    """A continuation that has snapshots."""

    id: str
    digests: frozenset[str]
    """Those under this prefix."""
    snapshots: int
    evictable_since: float | None


@dataclass(slots=True)
class PoolSurvey:
    prefix: Prefix
    began: float
    account: Account
    """As it was before anything was listed."""
    listed: dict[str, ObjectInfo]
    holders: list[Holder] = field(default_factory=list[Holder])
    named_at: defaultdict[str, list[float]] = field(default_factory=lambda: defaultdict(list[float]))
    uses: dict[str, Use] = field(default_factory=dict[str, Use])
    keys: dict[str, frozenset[str]] = field(default_factory=dict[str, frozenset[str]])
    """The objects of each snapshot whose list could be read."""
    spared: set[str] = field(default_factory=set[str])
    """Objects that no continuation names, and that stay all the same."""
    promised: int = 0

    def size(self, keys: Iterable[str]) -> int:
        return sum(self.listed[key].size for key in keys if key in self.listed)

    def objects_of(self, digests: Iterable[str]) -> set[str]:
        found: set[str] = set()
        for digest in set(digests):
            found |= self.keys.get(digest, {self.prefix.list_key(digest)})
        return found

    def last_use(self, holder: Holder) -> float:
        used = [self.uses[digest].at for digest in holder.digests if digest in self.uses]
        return max([holder.evictable_since or 0, *used])

    async def spare_what_is_in_use(self, uses: Mapping[str, Use]) -> None:
        in_use = [digest for digest, use in uses.items() if self._is_in_use(digest, use)]
        await self.read_lists(in_use)
        self.spared |= self.objects_of(in_use)

    async def read_lists(self, digests: Iterable[str]) -> None:
        unread = list(set(digests) - self.keys.keys())
        shared = {key: key for key in self.listed} if len(unread) > 1 else {}

        def read(digest: str) -> None:
            try:
                keys = self.prefix.keys_of(digest)
            except Refusal as refusal:
                if refusal.code != "UNSUPPORTED_VERSION":
                    raise
                self.spared.update(self.listed)  # A newer release's list may name any blob.
                return
            if keys is not None:
                # Snapshots have most of their blobs in common, so each key is kept in memory once.
                self.keys[digest] = frozenset(shared.get(key, key) for key in keys)

        for start in range(0, len(unread), 256):
            await run_sync(in_parallel, read, unread[start : start + 256])

    def _is_in_use(self, digest: str, use: Use) -> bool:
        """It is open, or a capture of it has yet to be followed by its commit, as far as this survey saw."""
        if use.is_read(self.began):
            return True
        commits = sum(at >= use.first for at in self.named_at.get(digest, ()))
        return use.last + GRACE > self.began and commits < use.captures

    def add(self, state: State) -> None:
        for snapshot, at in ((state.snapshot, state.created_at), (state.outcome_snapshot, state.updated_at)):
            if snapshot and snapshot.get("shelf") == self.prefix.name:
                self.named_at[snapshot.get("digest", "")].append(at.timestamp())
        if kept := snapshots.kept(state):
            ours = frozenset(each.get("digest", "") for each in kept if each.get("shelf") == self.prefix.name)
            finished = lifecycle.finished_at(state) if snapshots.may_evict(state) else None
            digests = frozenset(filter(DIGEST.fullmatch, ours))
            self.holders.append(Holder(state.id, digests, len(kept), finished and finished.timestamp()))


async def take(store: Store, prefix: Prefix) -> PoolSurvey:
    ledger = Ledger(store)
    began, account = await ledger.now(), await ledger.find() or Account(prefix.name)
    survey = PoolSurvey(prefix, began, account, await run_sync(prefix.listing))
    writing = [size for size, until in (await ledger.find() or account).reserved.values() if until > began]
    survey.promised = sum(writing)
    left_out: dict[str, LeftOut] = {}
    newer: list[str] = []
    async for states in upkeep.pages(store.log, left_out=left_out):
        for state in states:
            if snapshots.may_evict(state) and await upkeep.has_newer_event(store.log, state.id):
                newer.append(str(snapshots.kept(state)))
            else:
                survey.add(state)
    newer += [each.text for each in left_out.values()]
    survey.uses = await ledger.uses()
    named = {digest for holder in survey.holders for digest in holder.digests}
    await survey.read_lists(named | {name_of(key) for key in survey.listed if kind_of(key) == LISTS})
    await survey.spare_what_is_in_use(survey.uses)

    if newer:
        # What these need cannot be known. So only what another continuation gives up now may go.
        mentioned = {digest for text in newer for digest in DIGEST.findall(text)}
        survey.spared |= survey.objects_of((survey.keys.keys() - named) | mentioned)
        survey.spared |= survey.listed.keys() - survey.objects_of(named)

    # A blob in no list is from a crash, from a capture that is writing, or from a list that was damaged.
    damaged = any(digest not in survey.keys for digest in named)
    for key in survey.listed.keys() - survey.objects_of(survey.keys):
        young = survey.listed[key].modified.timestamp() + GRACE > began
        if young if kind_of(key) == PARTIAL else damaged or (young and writing):
            survey.spared.add(key)
    return survey


class Collected(NamedTuple):
    snapshots: int
    bytes: int


class NewSnapshot(NamedTuple):
    """A snapshot that needs room."""

    sizes: Mapping[str, int]
    lacking: frozenset[str]


async def collect(
    service: Continuations, prefix: Prefix, quota: int, keep: timedelta, *, dry_run: bool
) -> Collected:
    survey = await take(service.store, prefix)
    cutoff = survey.began - keep.total_seconds()
    old: list[Holder] = []
    rest: list[Holder] = []
    for holder in survey.holders:
        since = holder.evictable_since
        (old if since is not None and since < cutoff and not _is_read(survey, holder) else rest).append(
            holder
        )
    chosen = old + _least_recently_used(survey, rest, quota)[0]
    if dry_run:
        return Collected(sum(each.snapshots for each in chosen), survey.size(_unneeded(survey, chosen)))
    evicted = await _evict(service, chosen)
    freed = await _sweep(Ledger(service.store), survey, evicted)
    return Collected(sum(each.snapshots for each in evicted), freed)


async def make_room(service: Continuations, prefix: Prefix, quota: int, incoming: NewSnapshot) -> bool:
    """False, with nothing evicted, if evicting all that may be evicted would not be enough."""
    if sum(incoming.sizes.values()) > quota:
        return False
    # A pause that expired unseen still counts as pending until its deadline is committed.
    await service.sweep()
    survey = await take(service.store, prefix)
    survey.spared |= incoming.sizes.keys() - incoming.lacking
    room = quota - survey.promised - sum(incoming.sizes[key] for key in incoming.lacking)
    chosen, enough = _least_recently_used(survey, survey.holders, room)
    if enough:
        await _sweep(Ledger(service.store), survey, await _evict(service, chosen))
    return enough


def _is_read(survey: PoolSurvey, holder: Holder) -> bool:
    return any(survey.uses[each].is_read(survey.began) for each in holder.digests if each in survey.uses)


def _least_recently_used(
    survey: PoolSurvey, holders: Sequence[Holder], room: int
) -> tuple[list[Holder], bool]:
    """Whom to evict so that the others fit in `room`, and whether they then do."""
    staying = [each for each in holders if each.evictable_since is None or _is_read(survey, each)]
    fixed = survey.spared | survey.objects_of(digest for each in staying for digest in each.digests)
    ids = {each.id for each in staying}
    # They come newest first, which decides between those that were last used at one moment.
    candidates = sorted((each for each in reversed(holders) if each.id not in ids), key=survey.last_use)
    needing = Counter(key for each in candidates for key in survey.objects_of(each.digests) - fixed)
    size = survey.size(fixed) + survey.size(needing)
    chosen: list[Holder] = []
    for holder in candidates:
        if size <= room:
            break
        if keys := survey.objects_of(holder.digests) - fixed:
            chosen.append(holder)
            needing.subtract(keys)
            size -= survey.size(key for key in keys if not needing[key])
    return chosen, size <= room


async def _evict(service: Continuations, chosen: Sequence[Holder]) -> list[Holder]:
    """Those that were still finished and not pinned in the commit that evicts."""
    anyone = service.acting_as(Caller("gc", "approver"))
    evicted: list[Holder] = []

    async def evict(holder: Holder) -> None:
        try:
            if await anyone.evict(holder.id):
                evicted.append(holder)
        except Refusal as refusal:
            if refusal.code != "NOT_FOUND":
                raise

    for start in range(0, len(chosen), 100):
        try:
            async with anyio.create_task_group() as sharing_commits:
                for holder in chosen[start : start + 100]:
                    sharing_commits.start_soon(evict, holder)
        except ExceptionGroup as group:
            raise innermost(group) from None
    return evicted


def _needed(survey: PoolSurvey, evicted: Collection[Holder]) -> set[str]:
    gone = {each.id for each in evicted}
    return {digest for each in survey.holders if each.id not in gone for digest in each.digests}


def _unneeded(survey: PoolSurvey, evicted: Collection[Holder]) -> list[str]:
    """Lists come first, so that a sweep which dies leaves no snapshot that only seems whole."""
    keys = survey.listed.keys() - survey.spared - survey.objects_of(_needed(survey, evicted))
    return sorted(keys, key=lambda key: (kind_of(key) != LISTS, key))


async def _sweep(ledger: Ledger, survey: PoolSurvey, evicted: Collection[Holder]) -> int:
    """Returns how many bytes it freed."""
    left, freed, long_ago = _unneeded(survey, evicted), 0, survey.began - GRACE
    needed = _needed(survey, evicted)
    stale = [digest for digest, use in survey.uses.items() if digest not in needed and use.at <= long_ago]
    while left or stale:
        await ledger.between_turns()
        batch: list[str] = []
        done = 0
        # A turn that is dropped would hold up every capture until it runs out.
        with anyio.CancelScope(shield=True):
            # The wall clock, since the monotonic one stands still while a machine sleeps.
            stop_at = time.time() + TURN / 3
            turn = await ledger.take_turn()
            try:
                await survey.spare_what_is_in_use(await ledger.uses())
                for digest in stale[:_FORGOTTEN_A_TURN]:
                    await ledger.forget(digest, long_ago)
                del stale[:_FORGOTTEN_A_TURN]
            except Refusal:
                await ledger.end_turn(turn)
                raise
            batch = [key for key in left[:_KEYS_A_TURN] if key not in survey.spared]
            # If this fails the turn is left to run out, since a request may still be on its way.
            done = await run_sync(_delete, survey.prefix.objects, batch, stop_at)
            await ledger.end_turn(turn)
        freed += survey.size(batch[:done])
        left = batch[done:] + left[_KEYS_A_TURN:]
        if left or stale:
            await anyio.sleep(0.1)  # As long as a waiting capture naps, so that it gets in.
    await ledger.counted(survey.account, survey.size(survey.listed) - freed)
    return freed


def _delete(objects: Objects, keys: Sequence[str], stop_at: float) -> int:
    """How many of the keys it got through while the turn was surely ours."""
    # No request waits for another, so a step takes no longer than one request may.
    for start in range(0, len(keys), AT_ONCE):
        if time.time() >= stop_at:
            return start
        objects.delete(keys[start : start + AT_ONCE])
    return len(keys)
