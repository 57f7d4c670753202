"""The built-in rules, which apply beside any policy, and what it takes for a user's `allow` to lift one.

An `allow` lifts a built-in rule only if it names what that rule asks about. So someone who allows `git push`
has not allowed a force-push, and someone who allows `git push --force-with-lease` has not allowed `--mirror`.
"""

import os
import re
from collections.abc import Iterator, Sequence
from functools import cache

from .matching import Matcher
from .parsing import parse_policy
from .parts import ParsedCall
from .rules import LOSS_RULES, Policy, Rule
from .shell.line import Word, program_name
from .words import argument_words, matches_glob

SOURCE = "the built-in rules"
NO_FILE = Policy(SOURCE)
"""The policy that applies when the user has no policy file."""
# How many words come before the list of targets, as in `rm FILE…` and `git push REMOTE BRANCH…`. Other
# programs are left out, because their remaining words are seldom a list of targets.
_WORDS_BEFORE_TARGETS = {"rm": 1, "shred": 1, "git": 3}


def read_packaged_file(name: str) -> str:
    with open(os.path.join(os.path.dirname(__file__), name), encoding="utf-8") as file:
        return file.read()


@cache
def all_rules() -> tuple[Rule, ...]:
    return (*parse_policy(read_packaged_file("builtin.toml"), SOURCE).rules, *LOSS_RULES.values())


def enabled_rules(policy: Policy) -> list[Rule]:
    return [rule for rule in all_rules() if is_enabled(rule, policy)]


def rules_to_match(policy: Policy, call: ParsedCall) -> list[Rule]:
    """The enabled rules that could match this call by its words."""
    return [rule for rule in enabled_rules(policy) if rule.name not in LOSS_RULES]


def is_enabled(rule: Rule, policy: Policy) -> bool:
    return policy.builtin and rule.name not in policy.disabled


def copied_rule_names(policy: Policy) -> list[str]:
    """The built-in rules that the policy repeats. Earlier releases of `policy init` wrote such copies."""
    ours = {(rule.name, rule.message) for rule in all_rules()}
    return [rule.name for rule in policy.rules if (rule.name, rule.message) in ours]


def is_lifted(rule: Rule, part: int, policy: Policy, matcher: Matcher) -> bool:
    """Whether the policy's `allow` rules name every reason for which a built-in rule matches this part."""
    allows = [each for each in policy.rules if each.decision == "allow"]
    if not rule.matchers.command:
        return any(part in matcher.parts(each) and names_tools(each, matcher.call.tool) for each in allows)
    return is_allowed_by_name(matcher.commands(rule, part), part, policy, matcher)


def is_allowed_by_name(
    asked_about: Sequence[Sequence[str]], part: int, policy: Policy, matcher: Matcher
) -> bool:
    """Whether, for each of these commands, an `allow` rule that matches the part has all of its words."""
    allows = [each for each in policy.rules if each.decision == "allow"]
    given = [word.text for word in matcher.call.parts[part].words]
    named = [
        words
        for each in allows
        for words in _allowed_words(each, part, matcher)
        if each.matchers.operands or not _has_other_targets(words, given)
    ]
    return all(any(names_command(words, reason) for words in named) for reason in asked_about)


def names_tools(allow: Rule, tool: str | None = None) -> bool:
    """Whether an `allow` rule names a particular server or tool, rather than matching every tool."""
    globs = [glob for glob in allow.matchers.tool if tool is None or matches_glob(tool, glob)]
    return allow.matchers.read_only is False or any(map(_is_specific, globs))


def names_command(allowed: Sequence[str], asked_about: Sequence[str]) -> bool:
    """Whether an `allow` rule's command has every word of a built-in rule's command for the same program."""
    given = [word for word in allowed[1:] if _is_specific(word)]
    literal = argument_words([Word(word) for word in given])
    return bool(allowed) and (
        all(literal.has(word) or any(matches_glob(word, glob) for glob in given) for word in asked_about[1:])
        and (len(asked_about) > 1 or _is_specific(allowed[0]))
    )


def _has_other_targets(allowed: Sequence[str], given: Sequence[str]) -> bool:
    """Whether the command has extra targets. Allowing `rm -rf out` does not allow `rm -rf out ~`."""
    named, further = (
        [word for word in words if not word.startswith("-")] for words in (allowed, given[len(allowed) :])
    )
    before_targets = _WORDS_BEFORE_TARGETS.get(program_name(given[0]))
    return before_targets is not None and len(named) > before_targets and bool(further)


def _allowed_words(allow: Rule, part: int, matcher: Matcher) -> Iterator[Sequence[str]]:
    """The rule's words for this part, also behind a wrapper, as in `npx prisma migrate reset`."""
    words = matcher.call.parts[part].words
    for index in matcher.parts(allow):
        outer = matcher.call.parts[index].words
        if outer[-len(words) :] == words:
            yield from (each[len(outer) - len(words) :] for each in matcher.commands(allow, index))


def _is_specific(glob: str) -> bool:
    return bool(re.search(r"[^\s*?/-]", re.sub(r"\[.*\]", "", glob)))
