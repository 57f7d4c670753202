"""People: one name across keys, sign-ins and Slack. Who is known, who may come in, and who is revoked."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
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
from .authority import Caller, approver_through
from .demands import Roster, in_force, is_address, person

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
    record = await store.records.get(_PEOPLE, person(name)) if is_name(name) else None
    return record is not None and "revoked_at" in record.value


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


def roster_for(
    state: State, policy: PolicySource | None, team: Team, revoked: Collection[str] = ()
) -> Roster:
    return Roster(groups_of(policy) if _names_anyone(state) else {}, team.by_address, revoked)


def _names_anyone(state: State) -> bool:
    return any("to" in each for each in state.demands) if state.demands else False


async def revoked_among(store: Store, state: State, caller: Caller) -> list[str]:
    """Those who are revoked, of the caller and the people who have approved so far."""
    names = {person(by["name"]) for by in state.approved_by or ()}
    if caller.role == "approver" and caller.verified:
        names.add(person(caller.name))
    return [name for name in names if await is_revoked(store, name)] if names else []


async def require_possible(store: Store, state: State, policy: PolicySource | None, team: Team) -> None:
    """Refuse a demand that names a stranger, or that nobody can meet, as far as that can be known."""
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
            if not (name in groups or name in known.people or name in known.groups or may_sign_in):
                raise _unknown_name(f"{whose} names", given, [*groups, *known.people, *known.groups])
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


async def signed_on(store: Store, address: str, subject: str, groups: Sequence[str]) -> None:
    """Binds the address to the provider's subject, the first time. Raises unless this is its holder."""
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
        return value | {"subject": subject, "groups": sorted({person(each) for each in groups})}

    await _update(store, address, bound)
    known = await store.records.get(_SUBJECTS, hash_of(subject))
    if known is None or known.value != person(address):
        await store.records.put(_SUBJECTS, hash_of(subject), person(address), known.revision if known else 0)


async def address_of(store: Store, subject: str) -> str | None:
    """The address that this account of the provider signed in with. Many access tokens carry none."""
    known = await store.records.get(_SUBJECTS, hash_of(subject))
    record = known and await store.records.get(_PEOPLE, known.value)
    return record.key if record and record.value.get("subject") == subject else None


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
