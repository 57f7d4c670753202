"""Who must approve: what a pause demands, whose approval serves which demand, and what is still missing.

A demand is what one rule, or the asker, requires: how many approvals, from whom, and through which surface.
Each approval is stored with the demands that it served. The pause is approved when no demand lacks any.
"""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import Any, Protocol

from ..arguments import DemandGiven, Pause
from ..model import Demand, Need, State
from ..times import format_instant, to_millisecond
from .authority import Caller

_OF_THE_ASKER = ("to", "escalate", "self_approval")
_AS_LEFT_OUT = (("approvals", 1), ("self_approval", True))


@dataclass(frozen=True, slots=True)
class Roster:
    """What is known of people at this moment."""

    groups: Mapping[str, Sequence[str]] | None = field(default_factory=dict[str, Sequence[str]])
    """The policy's groups, by `person(name)`. None while the policy cannot be read: all are then empty."""
    by_address: bool = False
    """Whether people also come by sign-on or Slack. A key with no address could then count someone twice."""
    revoked: Collection[str] = ()
    provider_groups: Mapping[str, Sequence[str]] = field(default_factory=dict[str, Sequence[str]])
    """The newest that are known of each earlier approver who has signed on."""
    shut_out: Collection[str] = ()
    """Earlier approvers who were let into the inbox by a group that they have since left."""
    doubts_caller: bool = False
    """The caller counts only by their groups at the provider, and those have not been checked lately."""

    def members(self, names: Iterable[str]) -> set[str]:
        """Expand the policy's groups, which may be nested, into people and the provider's groups."""
        found: set[str] = set()
        opened: set[str] = set()
        ahead = [(person(name), "") for name in names]
        while ahead and self.groups is not None:
            name, holder = ahead.pop()
            if name not in self.groups or name == holder:
                found.add(name)
            elif name not in opened:
                opened.add(name)
                ahead += [(person(member), name) for member in self.groups[name]]
        return found


NOBODY = Roster()


def person(name: str) -> str:
    """The spelling by which names are compared. `lower()` would let the Kelvin sign pass for a k."""
    if name.isascii():
        return name.strip().lower()
    return "".join(c.lower() if c.lower().upper() == c else c for c in name.strip())


def is_address(name: str) -> bool:
    return "@" in name


def of(request: Pause) -> list[Demand]:
    """The asker's and the rules' demands, as they are stored. `approvals` alone is not stored as a demand."""
    demands: list[Demand] = []
    if not request.demands and vars(request).keys().isdisjoint(_OF_THE_ASKER):
        return demands
    for each in map(_stored, request.demands or ()):
        if each not in demands:
            demands.append(each)
    given: Any = {
        name: value for name in (*_OF_THE_ASKER, "approvals") if (value := getattr(request, name)) is not None
    }
    own = _stored(given)
    return [own, *demands] if own and (demands or own.keys() & _OF_THE_ASKER) else demands


def _stored(given: DemandGiven | Demand) -> Demand:
    demand: dict[str, Any] = {
        name: value for name, value in given.items() if (name, value) not in _AS_LEFT_OUT
    }
    if (escalate := demand.get("escalate")) and isinstance(after := escalate["after"], timedelta):
        demand["escalate"] = escalate | {"after": after.total_seconds()}
    return Demand(**demand)


def restricts(demand: Mapping[str, Any]) -> bool:
    """Whether a demand limits who may approve. A rule that only asks does not."""
    return bool(demand.keys() - {"rule"})


def names_people(demand: Mapping[str, Any]) -> bool:
    """Whether it depends on who approves, so that only a verified name counts."""
    return bool(demand.keys() - {"rule", "via"})


def in_force(state: State) -> dict[int, Demand]:
    """The demands that limit who may approve, by their index in `demands`."""
    if state.demands is None:
        return {0: Demand(approvals=state.approvals)} if state.approvals else {}
    return {index: demand for index, demand in enumerate(state.demands) if restricts(demand)}


class HasDemands(Protocol):
    """A state or a view."""

    @property
    def demands(self) -> list[Demand] | None: ...
    @property
    def approvals(self) -> int | None: ...


def are_met_by(question: HasDemands, wanted: Iterable[Mapping[str, Any]]) -> bool:
    """Whether any approval that settles the question would also meet each of these demands."""
    made: list[Mapping[str, Any]] = [*(question.demands or ()), {"approvals": question.approvals or 1}]
    return all(any(_is_at_least(each, demand) for each in made) for demand in wanted)


def _is_at_least(made: Mapping[str, Any], wanted: Mapping[str, Any]) -> bool:
    """Whether one demand is as strict as another. Renaming a rule makes no difference."""
    if made.get("approvals", 1) < wanted.get("approvals", 1):
        return False
    if wanted.get("self_approval") is False and made.get("self_approval") is not False:
        return False
    if "via" in wanted and not ("via" in made and set(made["via"]) <= set(wanted["via"])):
        return False
    if "to" not in wanted:
        return True
    counting = set(map(person, wanted["to"]))
    if "to" not in made or not counting.issuperset(map(person, made["to"])):
        return False
    if "escalate" not in made:
        return True
    if "escalate" in wanted and wanted["escalate"]["after"] <= made["escalate"]["after"]:
        counting.update(map(person, wanted["escalate"]["to"]))
    return counting.issuperset(map(person, made["escalate"]["to"]))


def missing(state: State) -> dict[int, int]:
    """For each demand that is not met: how many more approvals it needs."""
    left = {
        index: each.get("approvals", 1) - len(_counted(state, index))
        for index, each in in_force(state).items()
    }
    return {index: count for index, count in left.items() if count > 0}


def served(state: State, caller: Caller, roster: Roster) -> list[int]:
    """The demands that this caller's approval would newly count for, met or not."""
    return [
        index
        for index, demand in in_force(state).items()
        if _would_count(state, index, demand, caller, roster)
        and caller.via in demand.get("via", [caller.via])
    ]


def needs(state: State, caller: Caller, roster: Roster) -> list[Need]:
    if state.stage != "pending" or not (state.approvals or state.demands):
        return []
    found: list[Need] = []
    demands = in_force(state)
    for index, count in missing(state).items():
        demand, need = demands[index], Need(approvals=count)
        if "rule" in demand:
            need["rule"] = demand["rule"]
        if "to" in demand:
            need["to"] = _called_on(state, index, demand)
        if "escalate" in demand and index not in (state.escalated or ()):
            need["then"] = {
                "at": format_instant(_escalates_at(state, demand)),
                "to": demand["escalate"]["to"],
            }
        if demand.get("self_approval") is False and state.acts_for:
            need["but_not"] = state.acts_for
        if "via" in demand:
            need["via"] = demand["via"]
        if _would_count(state, index, demand, caller, roster):
            need["you"] = True
        found.append(need)
    return found


def needs_of(state: State) -> list[Need] | None:
    """What is still needed, for a notice that goes to nobody in particular."""
    return needs(state, Caller(), NOBODY) or None


def in_words(needs: Sequence[Need]) -> str:
    """Such as "1 approval by oncall, and 2 approvals, not by ann". It holds the asker's text."""
    return "; ".join(map(_in_words, needs))


def _in_words(need: Need) -> str:
    words = f"{need['approvals']} approval{'s' * (need['approvals'] > 1)}"
    if "to" in need:
        words += f" by {' or '.join(need['to'])}"
    if "but_not" in need:
        words += f", not by {need['but_not']}"
    if "via" in need:
        words += f", via {' or '.join(need['via'])}"
    if "then" in need:
        at = datetime.fromisoformat(need["then"]["at"])
        words += f" (from {at:%Y-%m-%d %H:%M} UTC also by {' or '.join(need['then']['to'])})"
    return words


def escalations(state: State) -> dict[int, datetime]:
    """When each demand that has yet to escalate does so, if it is still unmet."""
    if state.stage != "pending" or not state.demands:
        return {}
    waiting = (index for index in missing(state) if index not in (state.escalated or ()))
    return {i: _escalates_at(state, state.demands[i]) for i in waiting if "escalate" in state.demands[i]}


def _escalates_at(state: State, demand: Demand) -> datetime:
    assert "escalate" in demand
    return to_millisecond(state.created_at + timedelta(seconds=demand["escalate"]["after"]))


def _called_on(state: State, index: int, demand: Demand) -> list[str]:
    added = demand["escalate"]["to"] if "escalate" in demand and index in (state.escalated or ()) else ()
    return list(dict.fromkeys([*demand.get("to", ()), *added]))


def _counted(state: State, index: int) -> list[str]:
    approvers = state.approved_by or []
    serves = state.serves or [[0]] * len(approvers)
    return [person(by["name"]) for by, its in zip(approvers, serves, strict=True) if index in its]


def _would_count(state: State, index: int, demand: Demand, caller: Caller, roster: Roster) -> bool:
    """Whether this caller's approval would count for a demand, on a surface that the demand allows."""
    name = person(caller.name)
    if name in _counted(state, index):
        return False
    if not names_people(demand):
        return caller.role not in ("agent", "auditor")
    if caller.role != "approver" or not caller.verified or name in roster.revoked:
        return False
    if state.kind == "approval" and caller.name == state.owner:
        return False
    not_self = demand.get("self_approval") is False
    if not_self and name in map(person, (state.acts_for or "", (state.origin or {}).get("client", ""))):
        return False
    # Earlier releases let an asker act for "ann" where she signs on as ann@example.com.
    if not_self and roster.by_address and name.partition("@")[0] == person(state.acts_for or ""):
        return False
    if roster.by_address and caller.vouched_by and not is_address(name) and (not_self or state.approvals):
        return False
    return _is_called_on(state, index, demand, name, caller.groups, roster)


def _is_called_on(
    state: State, index: int, demand: Demand, name: str, groups: Iterable[str], roster: Roster
) -> bool:
    if "to" not in demand:
        return True
    # Whoever can name a group at the provider must not pass for a person by it.
    called = {name, *(person(group) for group in groups if not is_address(group))}
    return not called.isdisjoint(roster.members(_called_on(state, index, demand)))


def counts_by_groups(state: State, caller: Caller, roster: Roster) -> bool:
    """Whether some demand takes this caller's answer only because of their groups at the provider."""
    name = person(caller.name)
    return any(
        _is_called_on(state, index, demand, name, caller.groups, roster)
        and not _is_called_on(state, index, demand, name, (), roster)
        for index, demand in in_force(state).items()
    )


def lapsed_votes(state: State, roster: Roster) -> list[str]:
    """The earlier approvers who are no longer among those for whom their approval was counted."""
    if roster.groups is None or not state.approved_by:
        return []
    demands, lapsed = in_force(state), dict[str, None]()
    for by, serves in zip(
        state.approved_by, state.serves or [list[int]()] * len(state.approved_by), strict=True
    ):
        name = person(by["name"])
        groups = roster.provider_groups.get(name, ())
        if (by.get("via") == "inbox" and name in roster.shut_out) or not all(
            _is_called_on(state, index, demands[index], name, groups, roster) for index in serves
        ):
            lapsed[by["name"]] = None
    return list(lapsed)
