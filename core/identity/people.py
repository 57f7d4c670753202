"""People: one name across keys, sign-ins and Slack. Who is known, who may come in, and who is revoked."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from difflib import get_close_matches
from typing import Any

from ..arguments import PersonGiven
from ..draft import hash_of
from ..errors import Refusal
from ..model import State
from ..policy import PolicySource
from ..ports import Store
from ..text import shorten
from ..times import format_instant
from . import keys
from .authority import SIGN_ON, Caller, approver_through
from .demands import Roster, counts_by_groups, in_force, is_address, person

GROUPS_LAST = timedelta(minutes=5)
"""For how long what the provider said of someone's groups is good enough for a decision."""

_PEOPLE = "people"
_SUBJECTS = "subjects"
_LONGEST_NAME = 320


@dataclass(frozen=True, slots=True)
class Team:
    """How people can sign in besides with an API key."""

    sign_on: Sequence[str] | None = None
    """The allow-list of single sign-on, if that is set up."""
    slack: bool = False

    @property
    def by_address(self) -> bool:
        return self.sign_on is not None or self.slack


@dataclass(frozen=True, slots=True)
class KnownPeople:
    """The people and groups that the store and the policy know, by `person(name)`."""

    people: Collection[str]
    revoked: Collection[str]
    groups: Collection[str]
    """The provider's groups: those on the allow-list, and those that someone has signed in with."""


@dataclass(frozen=True, slots=True)
class Membership:
    """The newest that the provider has said of one person's groups, through any of their sign-ins."""

    groups: tuple[str, ...]
    checked_at: datetime | None

    def is_stale(self, now: datetime) -> bool:
        return self.checked_at is None or abs(now - self.checked_at) >= GROUPS_LAST


def admits(allow_list: Iterable[str], address: str | None, groups: Iterable[str] = ()) -> bool:
    """Whether the allow-list has this verified address, its `*@domain`, or one of these groups."""
    names = {person(group) for group in groups if not is_address(group)}
    if address and is_address(address):
        names |= {person(address), f"*@{person(address).rpartition('@')[2]}"}
    return not names.isdisjoint(map(person, allow_list))


def vouched_for(app: Caller, given: PersonGiven) -> Caller:
    """The approver whom an app names in its `resume`. Raises unless its key may name that person."""
    name, patterns = given["name"], app.vouches_for
    if not patterns or app.via != "rest":
        raise Refusal(
            "NOT_ALLOWED",
            "This key may not answer in a person's name. The operator allows that with: "
            "pausemesh key add NAME --role agent --vouches-for '*@example.com'",
        )
    by_domain = admits((each for each in patterns if is_address(each)), name)
    if (
        not is_name(name)
        or "*" in name
        or not (by_domain or {"*", person(name)} & set(map(person, patterns)))
    ):
        raise Refusal(
            "NOT_ALLOWED",
            f"The key {app.name} may not answer for {shorten(name, 100)!r}. "
            "They can answer in the inbox, if they may sign in.",
        )
    return approver_through(app, name, given.get("via", app.via))


async def is_revoked(store: Store, name: str) -> bool:
    return "revoked_at" in await _record_of(store, name)


async def revoked(store: Store) -> list[str]:
    return [record.key for record in await store.records.scan(_PEOPLE) if "revoked_at" in record.value]


async def known(store: Store, policy: PolicySource | None, team: Team) -> KnownPeople:
    records = await store.records.scan(_PEOPLE)
    listed = [person(each) for each in team.sign_on or ()]
    groups = policy.groups() if policy else dict[str, Sequence[str]]()
    people = {person(key.caller(None).name) for key in await keys.every(store) if key.role == "approver"}
    people.update(person(member) for members in groups.values() for member in members)
    people.update(person(name) for name in (*listed, *(policy.named() if policy else ())) if _is_exact(name))
    people.update(record.key for record in records)
    return KnownPeople(
        people.difference(map(person, groups)),
        {record.key for record in records if "revoked_at" in record.value},
        {
            *(each for each in listed if not is_address(each)),
            *(g for r in records for g in r.value.get("groups", ())),
        },
    )


async def on_the_team(store: Store, policy: PolicySource | None, address: str) -> bool:
    """Whether the policy or the keys know this person, and they are not revoked. Slack takes no others."""
    name = person(address)
    named = [*policy.named(), *(m for members in policy.groups().values() for m in members)] if policy else []
    named += [key.caller(None).name for key in await keys.every(store) if key.role == "approver"]
    return is_address(name) and name in map(person, named) and not await is_revoked(store, name)


def groups_of(policy: PolicySource | None) -> Mapping[str, Sequence[str]] | None:
    """The policy's groups, by `person(name)`. None while the policy cannot be read."""
    try:
        return {person(name): members for name, members in policy.groups().items()} if policy else {}
    except Refusal:
        return None


def roster_for(state: State, policy: PolicySource | None, team: Team) -> Roster:
    return Roster(groups_of(policy) if _names_anyone(state) else {}, team.by_address)


def _names_anyone(state: State) -> bool:
    return any("to" in each for each in state.demands) if state.demands else False


async def roster_at_decision(
    store: Store, state: State, now: datetime, caller: Caller, policy: PolicySource | None, team: Team
) -> Roster:
    """With what is known now of the caller, and of the people who have approved so far."""
    roster, names = roster_for(state, policy, team), {person(by["name"]) for by in state.approved_by or ()}
    if caller.role == "approver" and caller.verified:
        names.add(person(caller.name))
    found = {name: await _record_of(store, name) for name in names}
    groups = {name: each["groups"] for name, each in found.items() if "groups" in each}
    shut_out = [n for n in groups if team.sign_on is not None and not admits(team.sign_on, n, groups[n])]
    if shut_out:  # With a key, they get in without the provider.
        holders = {person(key.caller(None).name) for key in await keys.every(store) if key.role == "approver"}
        shut_out = [name for name in shut_out if name not in holders]
    known = _membership_in(found.get(person(caller.name), {}))
    is_doubted = caller.vouched_by == SIGN_ON and known is not None and known.is_stale(now)
    relies = not admits(team.sign_on or (), caller.name) or counts_by_groups(state, caller, roster)
    return replace(
        roster,
        revoked=[name for name, each in found.items() if "revoked_at" in each],
        provider_groups=groups,
        shut_out=shut_out,
        doubts_caller=is_doubted and relies,
    )


async def membership(store: Store, name: str) -> Membership | None:
    return _membership_in(await _record_of(store, name))


async def _record_of(store: Store, name: str) -> dict[str, Any]:
    record = await store.records.get(_PEOPLE, person(name)) if is_name(name) else None
    return record.value if record else {}


def _membership_in(value: Mapping[str, Any]) -> Membership | None:
    if "groups" not in value:
        return None
    return Membership(tuple(value["groups"]), (at := value.get("groups_at")) and datetime.fromisoformat(at))


async def require_possible(
    store: Store, state: State, asker: Caller, policy: PolicySource | None, team: Team
) -> None:
    """Refuse a demand that names a stranger, or that nobody can meet, as far as that can be known."""
    rules_out_asker = any(each.get("self_approval") is False for each in state.demands or ())
    if rules_out_asker and team.by_address and asker.acts_for and not is_address(asker.acts_for):
        raise Refusal(
            "NOT_ALLOWED",
            f"This rules out the person for whom the asker acts, but {asker.acts_for} is no email address, "
            "so they could approve under theirs. The operator runs: pausemesh key add NAME --for ADDRESS",
        )
    if _names_anyone(state):
        _require_possible(state, roster_for(state, policy, team), await known(store, policy, team), team)


def _require_possible(state: State, roster: Roster, known: KnownPeople, team: Team) -> None:
    listed = team.sign_on or ()
    by_group = any(not is_address(each) for each in listed)
    groups = roster.groups or {}
    for demand in in_force(state).values():
        whose = f'The rule "{demand["rule"]}"' if "rule" in demand else "`to`"
        names = [*demand.get("to", ()), *(demand["escalate"]["to"] if "escalate" in demand else ())]
        for given in names:
            name = person(given)
            may_sign_in = _is_exact(name) and (by_group or admits(listed, name))
            if may_sign_in or name in (every := {*groups, *known.people, *known.groups}):
                continue
            # A provider's group is unknown until a member signs in. Only an asker's near miss is a slip.
            may_be_a_group = team.sign_on is not None and not is_address(name)
            if not may_be_a_group or ("rule" not in demand and get_close_matches(name, every, 1, 0.8)):
                raise _unknown_name(f"{whose} names", given, every)
        members = roster.members(names).difference(known.revoked)
        if demand.get("self_approval") is False:
            members.discard(person(state.acts_for or ""))
        open_ended = team.sign_on is not None and not all(map(is_address, members))
        if names and len(members) < (count := demand.get("approvals", 1)) and not open_ended:
            raise Refusal(
                "INVALID_REQUEST",
                f"{whose} needs {count} of {shorten(', '.join(names), 200)}, and {len(members)} can. "
                "Nobody counts who is revoked, or whom `self_approval` rules out. Name more people.",
            )


async def signed_on(store: Store, address: str, subject: str, aliases: Sequence[str] = ()) -> None:
    """Binds the address to the provider's subject, the first time. Raises unless this is its holder.

    `aliases` are other ids of the same account, by which its access tokens may name it.
    """
    if not is_name(address) or not is_address(address):
        raise Refusal("NOT_ALLOWED", "The provider gave no usable address. Ask the operator.")

    def bound(value: dict[str, Any]) -> dict[str, Any]:
        if "revoked_at" in value:
            raise Refusal("NOT_ALLOWED", "Your access has been revoked. Ask the operator.")
        if value.get("subject", subject) != subject:
            raise Refusal(
                "NOT_ALLOWED",
                "This address first signed in from another account of the provider. If it has changed hands, "
                "the operator runs `pausemesh key revoke` and then `pausemesh key reinstate` for it.",
            )
        return value | {"subject": subject} | ({"aliases": list(aliases)} if aliases else {})

    await _update(store, address, bound)
    for id in map(hash_of, (subject, *aliases)):
        if (known := await store.records.get(_SUBJECTS, id)) is None or known.value != person(address):
            await store.records.put(_SUBJECTS, id, person(address), known.revision if known else 0)


async def note_groups(store: Store, address: str, subject: str, groups: Sequence[str], at: datetime) -> None:
    """`at` is when the provider was asked, so that a slow reply does not replace a newer one."""

    def noted(value: dict[str, Any]) -> dict[str, Any]:
        last = (_membership_in(value) or Membership((), None)).checked_at
        if value.get("subject") != subject or (last and at < last < at + GROUPS_LAST):
            return value
        return value | {"groups": sorted({person(each) for each in groups}), "groups_at": format_instant(at)}

    await _update(store, address, noted)


async def address_of(store: Store, subjects: Iterable[str]) -> str | None:
    """The address that an account with one of these ids signed in with. Many access tokens carry none."""
    for subject in subjects:
        if known := await store.records.get(_SUBJECTS, hash_of(subject)):
            value = await _record_of(store, known.value)
            if subject in (value.get("subject"), *value.get("aliases", ())):
                return known.value
    return None


async def mark_revoked(store: Store, name: str) -> None:
    now = format_instant(await store.log.now())
    await _update(store, name, lambda value: {"revoked_at": now} | value)


async def reinstate(store: Store, name: str) -> bool:
    """Whether they were revoked. What they lost stays lost, and their next sign-in binds the address anew."""
    return await is_revoked(store, name) and await store.records.delete(_PEOPLE, person(name))


async def _update(store: Store, name: str, change: Callable[[dict[str, Any]], dict[str, Any]]) -> None:
    while True:
        record = await store.records.get(_PEOPLE, person(name))
        before, revision = (record.value, record.revision) if record else (dict[str, Any](), 0)
        if (after := change(before)) == before or await store.records.put(
            _PEOPLE, person(name), after, revision
        ):
            return


def suggestion_for(name: str, among: Iterable[str]) -> str:
    close = get_close_matches(person(name)[:_LONGEST_NAME], sorted(set(among)), 3, 0.5)
    return f" Did you mean {' or '.join(close)}?" if close else ""


def _unknown_name(lead: str, name: str, among: Iterable[str]) -> Refusal:
    return Refusal(
        "INVALID_REQUEST",
        f"{lead} {shorten(name, 100)!r}, which is nobody known.{suggestion_for(name, among)} "
        "Name a group of the policy, or someone who has an approver key or may sign in.",
    )


def _is_exact(name: str) -> bool:
    return is_address(name) and not name.startswith("*@")


def is_name(name: str) -> bool:
    return 0 < len(name.strip()) <= _LONGEST_NAME and name.isprintable()
