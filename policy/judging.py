"""The decision on one call, with its reasons. It changes nothing, and asks the disk only for names."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from . import builtin, protection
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
    overridden: tuple[tuple[Rule, Rule], ...] = ()
    """Each `allow` rule that matched in vain, with the stricter rule that matched the same part."""
    searches: bool = False
    """Whether a rule matched a file that the call would search, and does not name."""

    @property
    def reasons(self) -> list[str]:
        """A sentence for each, for a person or a model."""
        reasons = [
            f'Rule "{rule.name}"' + (f": {rule.message}" if rule.message else ".") for rule in self.rules
        ]
        if self.searches:
            reasons.append("It would search files that the rule covers. A narrower folder or glob may pass.")
        if self.doubts:
            reasons.append(f"The line cannot be read with certainty: {'; '.join(self.doubts)}.")
        if self.by_default:
            reasons.append(
                f'No rule covers {"all of it" if self.rules else "it"}, and the default is "{self.decision}".'
            )
        return reasons


def judge(
    policies: Sequence[Policy],
    tool: str,
    arguments: Mapping[str, Any],
    *,
    read_only: bool | None = None,
    protected: Sequence[str] = (),
    host_name: str | None = None,
) -> Verdict:
    """For the hook and the guard: the strictest that any policy says of any part of the call.

    Each policy is judged by itself, together with the built-in rules that it leaves in force. `read_only` is
    None unless the guard asks. `protected` are the PauseMesh home and the policy file.
    """
    call = _with_searches(subject(tool, arguments, read_only)._replace(host_name=host_name), policies)
    matcher = Matcher(call)
    rules: list[Rule] = []
    overridden: list[tuple[Rule, Rule]] = []
    defaults: set[Decision] = set()
    doubts: dict[str, None] = {}
    for policy in policies:
        trusted = call.line.strip() in policy.trusted_lines
        matched, all_covered = matching(policy, policy.rules, call, matcher)
        stricter = [(rule, matcher.parts(rule)) for rule in matched if rule.decision != "allow"]
        stricter += _builtin_matches(policy, call, matcher)
        for rule in (*matched, *(rule for rule, _ in stricter)):
            if rule not in rules:
                rules.append(rule)
        overridden += [
            (allow, rule)
            for allow in matched
            for rule, parts in stricter
            if allow.decision == "allow" and not set(parts).isdisjoint(matcher.parts(allow))
        ]
        if policy.protect and not any(rule.name == "protect" and rule.decision == "deny" for rule in rules):
            doubted = bool(call.doubts) and not trusted
            rules += filter(None, [protection.violation(call, matcher, protected, doubted=doubted)])
        if not trusted:
            doubts |= dict.fromkeys([*call.doubts, *matcher.doubts(policy.rules)])
            defaults.update(() if all_covered else [policy.default])
    said: list[Decision] = ["ask" if doubts else "allow", *defaults, *(rule.decision for rule in rules)]
    decision = max(said, key=DECISIONS.index)
    deciding = tuple(rule for rule in rules if rule.decision == decision)
    searches = call.searches and decision != "allow"
    return Verdict(decision, deciding, tuple(doubts), decision in defaults, tuple(overridden), searches)


def _builtin_matches(policy: Policy, call: Subject, matcher: Matcher) -> Iterator[tuple[Rule, list[int]]]:
    """Each with the parts for which it is not lifted. `default` still applies to those."""
    for rule in matching(policy, builtin.in_force(policy), call, matcher)[0]:
        parts = matcher.parts(rule)
        left = [part for part in parts if not builtin.is_lifted(rule, part, policy, call, matcher)]
        if left or not parts:
            yield rule, left


def _with_searches(call: Subject, policies: Sequence[Policy]) -> Subject:
    if call.tool != "read":
        return call
    about_files = [
        rule for each in policies for rule in each.rules if rule.decision != "allow" and rule.matchers.path
    ]
    globs = [
        glob
        for rule in about_files
        if Matcher(call).call_fits(rule.matchers, wide=True)
        for glob in rule.matchers.path
    ]
    if not globs:
        return call
    from .parts import with_files_searched

    return with_files_searched(call, globs)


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
