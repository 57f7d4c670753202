"""Garbage collection for the pool.

It surveys which objects exist and which continuations need them, chooses the continuations whose snapshots to
evict, and then sweeps: it deletes every object that nothing needs any more. Captures and restores go on
meanwhile. `ledger.py` explains how their blobs are kept safe.
"""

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
    """The digests of its snapshots that are under this prefix."""
    snapshots: int
    evictable_since: float | None


class Collected(NamedTuple):
    snapshots: int
    bytes: int


@dataclass(slots=True)
class _Survey:
    prefix: Prefix
    began: float
    account: Account
    """The account from before anything was listed."""
    listed: dict[str, ObjectInfo]
    holders: list[Holder] = field(default_factory=list[Holder])
    committed_at: defaultdict[str, list[float]] = field(default_factory=lambda: defaultdict(list[float]))
    uses: dict[str, Use] = field(default_factory=dict[str, Use])
    keys: dict[str, frozenset[str]] = field(default_factory=dict[str, frozenset[str]])
    """The objects of each snapshot whose list could be read."""
    spared: set[str] = field(default_factory=set[str])
    """Objects that must stay, even if no continuation needs them."""
    reserved_bytes: int = 0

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
        """Whether the snapshot is open, or was captured for a commit that this survey did not see."""
        if use.is_open(self.began):
            return True
        commits = sum(at >= use.first for at in self.committed_at.get(digest, ()))
        return use.last + GRACE > self.began and commits < use.captures

    def add(self, state: State) -> None:
        for snapshot, at in ((state.snapshot, state.created_at), (state.outcome_snapshot, state.updated_at)):
            if snapshot and snapshot.get("shelf") == self.prefix.name:
                self.committed_at[snapshot.get("digest", "")].append(at.timestamp())
        if kept := snapshots.kept(state):
            ours = frozenset(each.get("digest", "") for each in kept if each.get("shelf") == self.prefix.name)
            finished = lifecycle.finished_at(state) if snapshots.may_evict(state) else None
            digests = frozenset(filter(DIGEST.fullmatch, ours))
            self.holders.append(Holder(state.id, digests, len(kept), finished and finished.timestamp()))


async def _take_survey(store: Store, prefix: Prefix) -> _Survey:
    ledger = Ledger(store)
    began, account = await ledger.now(), await ledger.find() or Account(prefix.name)
    survey = _Survey(prefix, began, account, await run_sync(prefix.listing))
    writing = [size for size, until in (await ledger.find() or account).reserved.values() if until > began]
    survey.reserved_bytes = sum(writing)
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
        # Records from a newer release may need any object. So delete only what an eviction frees now.
        mentioned = {digest for text in newer for digest in DIGEST.findall(text)}
        survey.spared |= survey.objects_of((survey.keys.keys() - named) | mentioned)
        survey.spared |= survey.listed.keys() - survey.objects_of(named)

    # A blob that is in no list comes from a crash, from a capture in progress, or from a damaged list.
    damaged = any(digest not in survey.keys for digest in named)
    for key in survey.listed.keys() - survey.objects_of(survey.keys):
        young = survey.listed[key].modified.timestamp() + GRACE > began
        if young if kind_of(key) == PARTIAL else damaged or (young and writing):
            survey.spared.add(key)
    return survey


async def collect(
    service: Continuations, prefix: Prefix, quota: int, keep: timedelta, *, dry_run: bool
) -> Collected:
    survey = await _take_survey(service.store, prefix)
    cutoff = survey.began - keep.total_seconds()
    old: list[Holder] = []
    rest: list[Holder] = []
    for holder in survey.holders:
        is_old = holder.evictable_since is not None and holder.evictable_since < cutoff
        (old if is_old and not _is_open(survey, holder) else rest).append(holder)
    chosen = old + _least_recently_used(survey, rest, quota)[0]
    if dry_run:
        return Collected(sum(each.snapshots for each in chosen), survey.size(_unneeded_keys(survey, chosen)))
    evicted = await _evict(service, chosen)
    freed = await _sweep(Ledger(service.store), survey, evicted)
    return Collected(sum(each.snapshots for each in evicted), freed)


async def make_room(
    service: Continuations, prefix: Prefix, quota: int, sizes: Mapping[str, int], lacking: Collection[str]
) -> bool:
    """Make room for a snapshot's `lacking` objects. If that cannot be done, evict nothing."""
    if sum(sizes.values()) > quota:
        return False
    # An expired pause still counts as pending until something commits its expiry.
    await service.sweep()
    survey = await _take_survey(service.store, prefix)
    survey.spared |= sizes.keys() - lacking
    room = quota - survey.reserved_bytes - sum(sizes[key] for key in lacking)
    chosen, enough = _least_recently_used(survey, survey.holders, room)
    if enough:
        await _sweep(Ledger(service.store), survey, await _evict(service, chosen))
    return enough


def _is_open(survey: _Survey, holder: Holder) -> bool:
    return any(survey.uses[each].is_open(survey.began) for each in holder.digests if each in survey.uses)


def _least_recently_used(survey: _Survey, holders: Sequence[Holder], room: int) -> tuple[list[Holder], bool]:
    """Choose whom to evict so that the rest fit in `room`. Also returns whether they then do."""
    staying = [each for each in holders if each.evictable_since is None or _is_open(survey, each)]
    kept = survey.spared | survey.objects_of(digest for each in staying for digest in each.digests)
    ids = {each.id for each in staying}
    # `holders` are newest first. Reversing them makes the oldest lose a tie.
    candidates = sorted((each for each in reversed(holders) if each.id not in ids), key=survey.last_use)
    references = Counter(key for each in candidates for key in survey.objects_of(each.digests) - kept)
    size = survey.size(kept) + survey.size(references)
    chosen: list[Holder] = []
    for holder in candidates:
        if size <= room:
            break
        if keys := survey.objects_of(holder.digests) - kept:
            chosen.append(holder)
            references.subtract(keys)
            size -= survey.size(key for key in keys if not references[key])
    return chosen, size <= room


async def _evict(service: Continuations, chosen: Sequence[Holder]) -> list[Holder]:
    """Return those that were evicted. The commit checks again that each is finished and not pinned."""
    collector = service.acting_as(Caller("gc", "approver"))
    evicted: list[Holder] = []

    async def evict(holder: Holder) -> None:
        try:
            if await collector.evict(holder.id):
                evicted.append(holder)
        except Refusal as refusal:
            if refusal.code != "NOT_FOUND":
                raise

    for start in range(0, len(chosen), 100):
        try:
            # Evictions that run together share commits.
            async with anyio.create_task_group() as group:
                for holder in chosen[start : start + 100]:
                    group.start_soon(evict, holder)
        except ExceptionGroup as errors:
            raise innermost(errors) from None
    return evicted


def _needed_digests(survey: _Survey, evicted: Collection[Holder]) -> set[str]:
    gone = {each.id for each in evicted}
    return {digest for each in survey.holders if each.id not in gone for digest in each.digests}


def _unneeded_keys(survey: _Survey, evicted: Collection[Holder]) -> list[str]:
    """Lists come first, so that a sweep that dies leaves no list whose blobs are missing."""
    keys = survey.listed.keys() - survey.spared - survey.objects_of(_needed_digests(survey, evicted))
    return sorted(keys, key=lambda key: (kind_of(key) != LISTS, key))


async def _sweep(ledger: Ledger, survey: _Survey, evicted: Collection[Holder]) -> int:
    """Returns how many bytes it freed."""
    left, freed, long_ago = _unneeded_keys(survey, evicted), 0, survey.began - GRACE
    needed = _needed_digests(survey, evicted)
    stale = [digest for digest, use in survey.uses.items() if digest not in needed and use.at <= long_ago]
    while left or stale:
        await ledger.wait_until_no_turn()
        batch: list[str] = []
        done = 0
        # An abandoned turn would block every capture until it timed out.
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
            # If this fails, the turn is left to time out, since a deletion may still be in flight.
            done = await run_sync(_delete, survey.prefix.objects, batch, stop_at)
            await ledger.end_turn(turn)
        freed += survey.size(batch[:done])
        left = batch[done:] + left[_KEYS_A_TURN:]
        if left or stale:
            await anyio.sleep(0.1)  # A waiting capture polls at this interval, so it gets its chance.
    await ledger.record_size(survey.account, survey.size(survey.listed) - freed)
    return freed


def _delete(objects: Objects, keys: Sequence[str], stop_at: float) -> int:
    """Delete keys until `stop_at`, while the turn is certainly still ours. Returns how many."""
    # The requests of a batch run in parallel, so it takes no longer than one request's timeout.
    for start in range(0, len(keys), AT_ONCE):
        if time.time() >= stop_at:
            return start
        objects.delete(keys[start : start + AT_ONCE])
    return len(keys)
