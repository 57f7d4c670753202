"""`key revoke`: ends all of one person's access, and takes their vote off what is still pending."""

from collections.abc import AsyncIterator
from dataclasses import dataclass, field, replace

from .. import listing
from ..errors import Refusal
from ..model import Stage, State
from ..ports import Query
from ..service import Continuations
from . import keys, people, sign_ins
from .demands import is_address, person


@dataclass(frozen=True, slots=True)
class Revoked:
    person: str | None
    """None if the name was only that of an agent's or a host's key."""
    keys: list[keys.ApiKey]
    sign_ins: int = 0
    lost_votes: list[str] = field(default_factory=list[str])
    """The ids of the pending approvals that they had approved."""
    not_yet_run: list[str] = field(default_factory=list[str])
    """The ids of the work that they approved and that nobody has claimed. It can still run."""
    warning: str | None = None


async def revoke(service: Continuations, name: str) -> Revoked:
    """Revoke a key or a person by name. If this is interrupted, calling it again finishes it."""
    store = service.store
    every = await keys.every(store)
    named = next((key for key in every if key.name == name), None)
    if named is not None and named.role != "approver":
        return Revoked(None, [await keys.revoke(store, name)])
    who = person(named.caller(None).name if named else name)
    warning = None if _keys_of(who, every) else await _if_unknown(service, name)
    if service.team.by_address and not is_address(who):
        warning = await _about_their_address(service, who)
    was_revoked = await people.is_revoked(store, who)
    done = replace(await revoke_person(service, who), warning=warning)
    if was_revoked and not (done.keys or done.sign_ins or done.lost_votes):
        raise Refusal("NOT_FOUND", f"{who} is revoked already. To undo that: pausemesh key reinstate {who}")
    return done


async def revoke_person(service: Continuations, who: str) -> Revoked:
    """Revoke a person, whether or not the store knows them."""
    store = service.store
    # First, since from here on every surface turns them away, and their votes no longer count.
    await people.mark_revoked(store, who)
    return Revoked(
        who,
        [await keys.revoke(store, key.name) for key in _keys_of(who, await keys.every(store))],
        await sign_ins.revoke(store, who),
        await _strike_votes(service, who),
        [state.id async for state in _approved_by(service, who, "unclaimed")],
    )


def _keys_of(who: str, every: list[keys.ApiKey]) -> list[keys.ApiKey]:
    return [
        key
        for key in every
        if person(key.person or key.name) == who and (key.person or key.role == "approver")
    ]


async def _if_unknown(service: Continuations, name: str) -> str | None:
    """An unknown address can still be revoked, since `*@domain` or a group might let it in later."""
    try:
        known = await people.known(service.store, service.policy, service.team)
    except Refusal:  # A broken policy must not keep anyone in.
        known = await people.known(service.store, None, service.team)
    if person(name) in known.people:
        return None
    hint = people.suggestion_for(name, known.people)
    if not (is_address(name) and name.isprintable() and len(name) <= 320):
        raise Refusal(
            "NOT_FOUND", f"No key and no person has this name.{hint} List the keys to see their names."
        )
    return f"Nobody of this name was known.{hint}"


async def _about_their_address(service: Continuations, who: str) -> str:
    known = await people.known(service.store, None, service.team)
    alike = sorted(each for each in known.people if each.startswith(f"{who}@") and each not in known.revoked)
    return (
        f"{who} is no email address, so this does not stop them from signing on or using Slack. "
        f"To end that too: pausemesh key revoke {alike[0] if alike else 'ADDRESS'}"
    )


async def _strike_votes(service: Continuations, who: str) -> list[str]:
    return [
        each.id
        async for each in _approved_by(service, who, "pending")
        if await service.strike_revoked(each.id)
    ]


async def _approved_by(service: Continuations, who: str, stage: Stage) -> AsyncIterator[State]:
    query = Query(limit=200, slices=listing.slices({stage}))
    while rows := (await service.store.log.page(query)).rows:
        for _, state in rows:
            approvers = [*(state.approved_by or ()), *filter(None, [state.answered_by])]
            if any(person(by["name"]) == who for by in approvers):
                yield state
        query = replace(query, before=rows[-1].number)
