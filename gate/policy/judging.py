"""The decision on one call, with its reasons. It changes nothing, and asks the disk only where links lead."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from . import protection
from .matching import Matcher
from .parts import Subject, subject
from .rules import DECISIONS, Decision, Policy, Rule


class Verdict(NamedTuple):
    decision: Decision
    rules: tuple[Rule, ...] = ()
    """Those that matched and have this decision."""
    doubts: tuple[str, ...] = ()
    """Why a shell line cannot be read with certainty."""
    by_default: bool = False
    """Whether `default` gave this decision to some part of the call."""

    @property
    def reasons(self) -> list[str]:
        """A sentence for each, for a person or a model."""
        reasons = [
            f'Rule "{rule.name}"' + (f": {rule.message}" if rule.message else ".") for rule in self.rules
        ]
        if self.doubts:
            reasons.append(f"The line cannot be read with certainty: {'; '.join(self.doubts)}.")
        if self.by_default:
            reasons.append(
                f'No rule covers {"all of it" if self.rules else "it"}, and the default is "{self.decision}".'
            )
        return reasons


def judge(
    policies: Iterable[Policy],
    tool: str,
    arguments: Mapping[str, Any],
    *,
    read_only: bool | None = None,
    protected: Sequence[str] = (),
) -> Verdict:
    """For the hook and the guard: the strictest that any policy says of any part of the call.

    `read_only` is None unless the guard asks. `protected` are the PauseMesh home and the policy file.
    """
    call = subject(tool, arguments, read_only)
    matcher = Matcher(call)
    rules: list[Rule] = []
    defaults: set[Decision] = set()
    doubts: dict[str, None] = {}
    for policy in policies:
        trusted = call.line.strip() in policy.trusted_lines
        matched, all_covered = matching(policy, policy.rules, call, matcher)
        rules += [rule for rule in matched if rule not in rules]
        if policy.protect and not any(rule.name == "protect" and rule.decision == "deny" for rule in rules):
            doubted = bool(call.doubts) and not trusted
            rules += filter(None, [protection.violation(call, matcher, protected, doubted=doubted)])
        if not trusted:
            doubts |= dict.fromkeys([*call.doubts, *matcher.doubts(policy.rules)])
            defaults.update(() if all_covered else [policy.default])
    said: list[Decision] = ["ask" if doubts else "allow", *defaults, *(rule.decision for rule in rules)]
    decision = max(said, key=DECISIONS.index)
    deciding = tuple(rule for rule in rules if rule.decision == decision)
    return Verdict(decision, deciding, tuple(doubts), decision in defaults)


def restricting(policy: Policy, tool: str, arguments: Mapping[str, Any]) -> list[Rule]:
    """For the service: the `ask` and `deny` rules that match."""
    if not (rules := [rule for rule in policy.rules if rule.decision != "allow"]):
        return []
    call = subject(tool, arguments)
    return matching(policy, rules, call, Matcher(call))[0]


def matching(
    policy: Policy, rules: Iterable[Rule], call: Subject, matcher: Matcher
) -> tuple[list[Rule], bool]:
    """The rules that match, and whether they leave no part to the default."""
    doubted = call.doubts and call.line.strip() not in policy.trusted_lines
    matched: list[Rule] = []
    covered: set[int] = set()
    for rule in rules:
        parts = matcher.parts(rule)
        covered.update(parts)
        if parts or (doubted and rule.decision != "allow" and matcher.matches_text(rule)):
            matched.append(rule)
    return matched, len(covered) == len(call.parts)
