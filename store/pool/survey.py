"""What is under a prefix and who needs it, read by going through every continuation."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from anyio.to_thread import run_sync

from ...core import Refusal, Store, lifecycle, snapshots
from ...core.maintenance import upkeep
from ...core.model import State
from ...core.ports import LeftOut
from .ledger import GRACE, Account, Ledger, Use
from .objects import ObjectInfo, in_parallel, name_of
from .prefix import DIGEST, LISTS, PARTIAL, Prefix, kind_of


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
