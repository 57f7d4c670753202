"""What must change in a backup before it may serve as the store.

A backup knows nothing of what happened after it was taken. Any question in it may have been answered since,
and any answer may have been acted on. So all that could still lead to a run is ended, with the one reason
that `earlier_runs` recognises. Access that was taken away since must not come back either.

Nobody else has the copy open while these functions work on it.
"""

from collections import Counter
from dataclasses import dataclass, field
from typing import Literal

from .. import calls, lifecycle, remembering
from ..draft import Draft
from ..errors import Refusal
from ..identity import keys, people, revoking, sign_ins
from ..identity.authority import Caller
from ..limits import Limits
from ..model import State
from ..ports import Log, Store
from ..restored import REASON
from ..service import Continuations
from . import upkeep

LINEAGE = ("backups", "lineage")
"""The namespace and key of a random record that a store shares with its backups, and with no other store."""

Ending = Literal["cancelled", "stopped", "lost", "forgotten"]

_OPEN = lifecycle.UNFINISHED | lifecycle.UNSPENT


@dataclass(frozen=True, slots=True)
class KeptRevocations:
    people: list[str] = field(default_factory=list[str])
    revoked_keys: list[str] = field(default_factory=list[str])
    rotated_keys: list[str] = field(default_factory=list[str])
    """Only their newer secret works."""
    missing_keys: list[str] = field(default_factory=list[str])
    """The replaced store had them, and the backup does not."""


async def require_whole(log: Log) -> int:
    """Raise unless this release can read every continuation and finds it sound. Returns their number."""
    count = 0
    async for id, fault in upkeep.verify(log):
        if fault == upkeep.NEWER:
            raise Refusal("UNSUPPORTED_VERSION", f"{id} is from a newer release")
        if fault is not None:
            raise Refusal("STORE_UNAVAILABLE", f"{id}: {fault}")
        count += 1
    return count


async def end_unfinished(log: Log) -> Counter[Ending]:
    """End every question, unclaimed answer, run and remembered approval, and count each kind."""
    ended = Counter[Ending]()
    async for states in upkeep.pages(log):
        drafts: list[Draft] = []
        for state in filter(_may_lead_to_a_run, states):
            drafts.append(Draft(state, await log.load(state.id), Caller(), Limits()))
            ended.update(_end(drafts[-1]))
        if drafts and not await log.commit([draft.write() for draft in drafts]):
            raise Refusal("BUSY", "Another process changed the copy of the backup. Try again.")
    return ended


def _may_lead_to_a_run(state: State) -> bool:
    return state.stage in _OPEN or state.remembered_until is not None


def _end(draft: Draft) -> list[Ending]:
    """No deadline is applied first: "expired" would claim that nobody answered, which is not known."""
    state, endings = draft.state, list[Ending]()
    if state.remembered_until is not None:
        if remembering.is_in_force(state, draft.now):
            endings.append("forgotten")
        draft.append("forgotten", None)
    if state.stage in lifecycle.UNSPENT:
        endings.append("cancelled" if state.stage == "pending" else "stopped")
        draft.withdraw(REASON)
        # So that the same action is warned of in another conversation or directory too.
        calls.mark_run(draft)
    elif state.stage in lifecycle.UNFINISHED:
        endings.append("lost")
        if state.stage == "held":
            draft.append("lost", None, attempt=state.attempt)
        draft.append("abandoned", None, attempt=state.attempt, reason=REASON)
    return endings


async def end_sign_ins(restored: Store) -> None:
    """All of them, so that none that was ended comes back, even if the replaced store is gone."""
    await sign_ins.end_all(restored)


async def are_related(restored: Store, replaced: Store) -> bool:
    """Whether the backup was taken from this store. Only then does a key that it lacks mean a revocation."""

    async def traits(store: Store) -> set[str]:
        lineage = await store.records.get(*LINEAGE)
        return {key.hash for key in await keys.every(store)} | ({lineage.value} if lineage else set[str]())

    return not (await traits(restored)).isdisjoint(await traits(replaced))


async def keep_revocations(restored: Store, replaced: Store, *, related: bool) -> KeptRevocations:
    """Take away in the restored store what the replaced one had taken away. It lets nobody new in."""
    kept = KeptRevocations()
    before = {key.name: key for key in await keys.every(restored)}
    since = {key.name: key for key in await keys.every(replaced)}
    for name, key in before.items() if related else ():
        if name not in since:
            await keys.revoke(restored, name)
        elif since[name].hash != key.hash and since[name].created_at >= key.created_at:
            await keys.copy(name, replaced, restored)
            kept.rotated_keys.append(name)
    for name in await people.revoked(replaced):
        if not await people.is_revoked(restored, name):
            await revoking.revoke_person(Continuations(restored), name)
            kept.people.append(name)
    kept.revoked_keys.extend(sorted(before.keys() - {key.name for key in await keys.every(restored)}))
    kept.missing_keys.extend(sorted(since.keys() - before.keys()))
    return kept
