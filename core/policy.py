"""What the operator's policy does to a pause that has an action. An asker can add to it, and lift nothing."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from datetime import datetime, timedelta
from typing import Any, Protocol

from .arguments import Pause, whole_action
from .errors import Refusal
from .identity import demands
from .limits import Limits
from .model import Action, State

OUTDATED = "Withdrawn: more is now required to approve it than when it was asked."
"""The reason on record. A gate that meets it asks again."""


class MatchedRule(Protocol):
    @property
    def name(self) -> str: ...
    @property
    def decision(self) -> str: ...
    @property
    def message(self) -> str | None: ...
    @property
    def expires_in(self) -> timedelta | None: ...
    @property
    def claim_within(self) -> timedelta | None: ...
    @property
    def demand(self) -> Mapping[str, Any]:
        """A `Demand`."""
        ...


class PolicySource(Protocol):
    """Where the rules come from. Each method raises NOT_ALLOWED while the policy cannot be read."""

    def rules_for(self, action: Action) -> Sequence[MatchedRule]:
        """The `ask` and `deny` rules that match."""
        ...

    def groups(self) -> Mapping[str, Sequence[str]]: ...

    def named(self) -> Collection[str]:
        """Every person and group that a rule names."""
        ...

    def published(self) -> dict[str, Any] | None:
        """The rules, for a hook or a guard on another machine. None if the operator has written none."""
        ...


def rules_for(policy: PolicySource | None, request: Pause) -> Sequence[MatchedRule]:
    if policy is None or request.action is None:
        return ()
    return _allowed(policy, whole_action(request.action), "Do not run it, and tell the user.")


def applied(request: Pause, rules: Sequence[MatchedRule], now: datetime, limits: Limits) -> Pause:
    """The request with each rule's demand, and with the shortest of the times."""
    if not rules:
        return request
    demanded: list[Any] = [*(request.demands or ()), *(rule.demand for rule in rules)]
    within = [time for each in (request, *rules) if (time := each.claim_within) is not None]
    request = replace(request, demands=demanded, claim_within=min(within, default=None))
    if lasts := [rule.expires_in for rule in rules if rule.expires_in]:
        longest = min(*lasts, limits.max_expiry)
        if request.expires_at is not None:
            return replace(request, expires_at=min(request.expires_at, now + longest))
        asked = longest if request.expires_in is None else request.expires_in
        return replace(request, expires_in=min(asked, longest))
    return request


def demands_more(request: Pause, state: State, now: datetime) -> bool:
    """Whether a repeat of a call, with today's rules applied, requires more than its question did."""
    wanted: list[Mapping[str, Any]] = [*demands.of(request), {"approvals": request.approvals or 1}]
    if request.workspace is not None and state.snapshot is None:
        return True
    return not demands.are_met_by(state, wanted) or _is_too_old(state, request.claim_within, now)


def is_outdated(policy: PolicySource | None, state: State, now: datetime) -> bool:
    """Whether today's rules require more of an approval than it was given under. Raises if they deny it."""
    if policy is None or state.action is None:
        return False
    rules = _allowed(policy, state.action, "Do not run it, and tell the user.")
    return not demands.are_met_by(state, [rule.demand for rule in rules]) or any(
        _is_too_old(state, rule.claim_within, now) for rule in rules
    )


def _is_too_old(state: State, claim_within: timedelta | None, now: datetime) -> bool:
    answered = state.settled_at
    return state.stage == "unclaimed" and bool(claim_within and answered and answered + claim_within < now)


def check_edit(policy: PolicySource | None, state: State, arguments: dict[str, Any]) -> None:
    """An approver may not turn the action into one that they could not have approved."""
    if policy is None or state.action is None:
        return
    way_out = "The pause is still open: answer it as it was asked, or with another edit."
    for rule in _allowed(policy, Action(name=state.action["name"], arguments=arguments), way_out):
        if not demands.are_met_by(state, [rule.demand]):
            raise Refusal(
                "NOT_ALLOWED",
                f'This edit falls under the rule "{rule.name}", which demands other approvals. {way_out}',
            )


def _allowed(policy: PolicySource, action: Action, way_out: str) -> Sequence[MatchedRule]:
    rules = policy.rules_for(action)
    for rule in rules:
        if rule.decision == "deny":
            why = f" {rule.message}" if rule.message else ""
            raise Refusal("NOT_ALLOWED", f'The policy denies this, by the rule "{rule.name}".{why} {way_out}')
    return rules
