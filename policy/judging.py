"""Decides whether one call is allowed, must be asked about, or is denied.

A call is first split into parts (`parts.py`): each command of a shell line, and each file that it names.
Every rule is then matched against every part (`matching.py`). Five things contribute a decision, and the
strictest wins, whatever the order of the rules:

- each of the user's rules that matches a part, and the policy's `default` if some part matches none;
- each built-in rule that matches a part, unless an `allow` rule lifts it there (`builtin.py`);
- the built-in rules that judge by what would be lost (`losses.py`), which can be lifted likewise;
- `protect`, which denies an agent the means to approve its own calls (`protection.py`);
- any doubt about what a shell line will run, which makes the decision at least "ask".

Judging changes nothing. It reads the disk to follow links, list folders and ask git what is uncommitted.
"""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from ..adapters.workspace.checkpoints.limits import CheckpointLimits
from . import builtin, protection
from .matching import Matcher
from .parts import ParsedCall, add_searched_files, parse_call
from .read_only import is_read_only
from .rules import DECISIONS, LOSS_RULES, Decision, Policy, Rule

if TYPE_CHECKING:
    from ..core.model import LossEntry
    from .losses import LossCheck

Inspect = Callable[[ParsedCall], "LossCheck | None"]
_DEFAULT_LIMITS = CheckpointLimits()


class Verdict(NamedTuple):
    decision: Decision
    rules: tuple[Rule, ...] = ()
    """The rules that matched and have this decision."""
    doubts: tuple[str, ...] = ()
    """Why a shell line cannot be read with certainty."""
    by_default: bool = False
    """Whether `default` gave this decision to some part of the call."""
    overridden: tuple[tuple[Rule, Rule], ...] = ()
    """Each `allow` rule that was overridden, with the stricter rule that matched the same part."""
    searches: bool = False
    """Whether a rule matched a file that the call would search without naming it."""
    check: "LossCheck | None" = None
    """What the call would lose, if it may change this machine's files."""

    @property
    def reasons(self) -> list[str]:
        """The reasons for the decision, as sentences for a person or a model."""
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

    def losses(self, action: Mapping[str, Any]) -> "list[LossEntry]":
        """What the call would destroy, for its question. Of an MCP tool, only an overwrite is recognised."""
        from . import loss_list

        if self.check:
            return loss_list.listed(self.check)
        overwrite = loss_list.overwrite_by_tool(action["arguments"]) if "/" in action["name"] else None
        return [overwrite] if overwrite else []

    def close(self) -> None:
        """Remove any temporary files that judging has made. A process that ends normally need not."""
        if self.check:
            self.check.survey.close()


def inspect_disk(
    call: ParsedCall, directory: str | None = None, limits: CheckpointLimits = _DEFAULT_LIMITS
) -> "LossCheck | None":
    """`directory` is where the agent works. It decides which project the call belongs to."""
    if is_read_only(call):
        return None
    from .losses import LossCheck

    return LossCheck(call, directory or str(call.arguments.get("cwd") or os.getcwd()), limits)


def judge(
    policies: Sequence[Policy],
    tool: str,
    arguments: Mapping[str, Any],
    *,
    read_only: bool | None = None,
    protected: Sequence[str] = (),
    host_name: str | None = None,
    inspect: Inspect = inspect_disk,
) -> Verdict:
    """Return the strictest decision that any of the policies gives to any part of the call.

    Each policy is judged separately, together with the built-in rules that it leaves enabled. `read_only` is
    the tool's hint, which only the guard knows. `protected` holds the paths of the PauseMesh home and the
    policy file. `host_name` is the host's own name for the tool, if rules may match that too.
    """
    call = _add_searched_files(parse_call(tool, arguments, read_only)._replace(host_name=host_name), policies)
    check = inspect(call)
    matcher = Matcher(check.call if check else call)
    rules: list[Rule] = []
    overridden: list[tuple[Rule, Rule]] = []
    defaults: set[Decision] = set()
    doubts: dict[str, None] = {}
    for policy in policies:
        trusted = call.line.strip() in policy.trusted_lines
        matched, all_covered = matching_rules(policy, policy.rules, matcher)
        stricter = [(rule, matcher.parts(rule)) for rule in matched if rule.decision != "allow"]
        stricter += _builtin_matches(policy, matcher)
        stricter += _loss_matches(policy, matcher, check) if check and policy.builtin else ()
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
            rules += filter(None, [protection.find_violation(matcher, protected, doubted=doubted)])
        if not trusted:
            doubts |= dict.fromkeys([*call.doubts, *matcher.doubts(policy.rules)])
            defaults.update(() if all_covered else [policy.default])
    decisions: list[Decision] = ["ask" if doubts else "allow", *defaults, *(rule.decision for rule in rules)]
    decision = max(decisions, key=DECISIONS.index)
    deciding = tuple(rule for rule in rules if rule.decision == decision)
    searches = call.searches and decision != "allow"
    return Verdict(
        decision, deciding, tuple(doubts), decision in defaults, tuple(overridden), searches, check
    )


def _builtin_matches(policy: Policy, matcher: Matcher) -> Iterator[tuple[Rule, list[int]]]:
    """Each built-in rule that matches, with the parts for which no `allow` rule lifts it."""
    for rule in matching_rules(policy, builtin.rules_to_match(policy, matcher.call), matcher)[0]:
        parts = matcher.parts(rule)
        left = [part for part in parts if not builtin.is_lifted(rule, part, policy, matcher)]
        if left or not parts:
            yield rule, left


def _loss_matches(policy: Policy, matcher: Matcher, check: "LossCheck") -> Iterator[tuple[Rule, list[int]]]:
    by_command: dict[object, list[int]] = {}
    for index, part in enumerate(matcher.call.parts):
        by_command.setdefault(part.command, []).append(index)
    for effect in check.asked():
        rule, parts = LOSS_RULES[effect.rule], by_command.get(effect.command, [])
        if builtin.is_enabled(rule, policy) and not any(
            builtin.is_loss_allowed(effect, part, policy, matcher) for part in parts
        ):
            yield rule, parts


def _add_searched_files(call: ParsedCall, policies: Sequence[Policy]) -> ParsedCall:
    if call.tool != "read":
        return call
    about_files = [
        rule for each in policies for rule in each.rules if rule.decision != "allow" and rule.matchers.path
    ]
    globs = [
        glob
        for rule in about_files
        if Matcher(call).matches_whole_call(rule.matchers, loose=True)
        for glob in rule.matchers.path
    ]
    return add_searched_files(call, globs) if globs else call


def restricting_rules(policy: Policy, tool: str, arguments: Mapping[str, Any]) -> list[Rule]:
    """The `ask` and `deny` rules that match. The service applies these to every pause that has an action."""
    if not (rules := [rule for rule in policy.rules if rule.decision != "allow"]):
        return []
    call = parse_call(tool, arguments)
    return matching_rules(policy, rules, Matcher(call))[0]


def matching_rules(policy: Policy, rules: Iterable[Rule], matcher: Matcher) -> tuple[list[Rule], bool]:
    """The rules that match the call, and whether together they cover every part of it."""
    call = matcher.call
    doubted = call.doubts and call.line.strip() not in policy.trusted_lines
    matched: list[Rule] = []
    covered: set[int] = set()
    for rule in rules:
        parts = matcher.parts(rule)
        covered.update(parts)
        if parts or (doubted and rule.decision != "allow" and matcher.matches_text(rule)):
            matched.append(rule)
    return matched, all(index in covered or part.is_in_script for index, part in enumerate(call.parts))
