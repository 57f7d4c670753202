"""The built-in rules, which apply beside any policy, and what it takes for a user's `allow` to lift one.

An `allow` lifts a built-in rule only if it names what that rule asks about. So someone who allows `git push`
has not allowed a force-push, and someone who allows `git push --force-with-lease` has not allowed `--mirror`.
"""

import os
import re
from collections.abc import Iterator, Sequence
from functools import cache
from typing import TYPE_CHECKING

from . import families
from .detectors import DETECTORS
from .matching import Matcher
from .parts import ParsedCall
from .rules import LOSS_RULES, Policy, RiskyText, Rule
from .shell.line import MAX_LINE_LENGTH, Word, program_name
from .subcommands import WILDCARDS, invocations
from .words import Mentions, argument_words, matches_glob

if TYPE_CHECKING:
    from .effects.effect import Effect

SOURCE = "the built-in rules"
NO_FILE = Policy(SOURCE)
"""The policy that applies when the user has no policy file."""
# How many words come before the list of targets, as in `rm FILE…` and `git push REMOTE BRANCH…`. Other
# programs are left out, because their remaining words are seldom a list of targets.
_WORDS_BEFORE_TARGETS = {"rm": 1, "shred": 1, "git": 3}

# The starter policy's messages for the rules whose messages have changed since.
_EARLIER_MESSAGES = {
    ("delete", "It deletes a folder and all that is in it."),
    ("delete-in-bulk", "It deletes files that it does not name."),
    ("discard-work", "It throws away work that was never committed."),
}


def read_packaged_file(name: str) -> str:
    with open(os.path.join(os.path.dirname(__file__), name), encoding="utf-8") as file:
        return file.read()


@cache
def all_rules() -> tuple[Rule, ...]:
    return (*(rule for each in families.FAMILIES for rule in families.rules_of(each)), *LOSS_RULES.values())


def enabled_rules(policy: Policy) -> list[Rule]:
    return [rule for rule in all_rules() if is_enabled(rule, policy)]


def rules_to_match(policy: Policy, call: ParsedCall) -> list[Rule]:
    """The enabled rules that could match this call by its words. No other family's file is parsed."""
    if not policy.builtin:
        return []
    needed = _families_for(call)
    rules = (rule for each in families.FAMILIES if each in needed for rule in families.rules_of(each))
    return [rule for rule in rules if is_enabled(rule, policy)]


def _families_for(call: ParsedCall) -> set[str]:
    needed = {"tools"} if call.read_only is False else set[str]()
    programs: set[str] = set()
    for part in call.parts:
        started = list(invocations(part.command))
        programs.update(each.program for each in started)
        needed.update(each.family for each in DETECTORS.values() if any(each.find(call, part, started)))
    if call.doubts:
        # Such a line is asked about anyway, so the start of a very long one is enough to give reasons.
        mentions = Mentions(call.line[:MAX_LINE_LENGTH]) if call.mentions.too_long else call.mentions
        programs.update(mentions.programs.all)
    return needed.union(each for each in families.FAMILIES if programs and families.names_any(each, programs))


def is_enabled(rule: Rule, policy: Policy) -> bool:
    return policy.builtin and rule.name not in policy.disabled


def copied_rule_names(policy: Policy) -> list[str]:
    """The built-in rules that the policy repeats. Earlier releases of `policy init` wrote such copies."""
    ours = {(rule.name, rule.message) for rule in all_rules()} | _EARLIER_MESSAGES
    return [rule.name for rule in policy.rules if (rule.name, rule.message) in ours]


def is_lifted(rule: Rule, part: int, policy: Policy, matcher: Matcher) -> bool:
    """Whether the policy's `allow` rules name every reason for which a built-in rule matches this part."""
    allows = [each for each in policy.rules if each.decision == "allow"]
    if rule.matchers.read_only is not None:
        return any(part in matcher.parts(each) and names_tools(each, matcher.call.tool) for each in allows)
    commands = matcher.commands(rule, part)
    return (not commands or is_allowed_by_name(commands, part, policy, matcher)) and all(
        any(_names_text(each, risky, part, matcher) for each in allows)
        for risky in matcher.risky_texts(rule, part)
    )


def is_loss_allowed(effect: "Effect", part: int, policy: Policy, matcher: Matcher) -> bool:
    """Whether an `allow` rule names the command that destroys it, or the file. `src/**` names no file."""
    words, file, *_ = matcher.call.parts[part]
    if words and effect.words and is_allowed_by_name([effect.words], part, policy, matcher):
        return True
    return bool(file and effect.path in file.real) and any(
        each.decision == "allow"
        and part in matcher.parts(each)
        and any(_is_specific(glob.rpartition("/")[2]) for glob in each.matchers.path)
        for each in policy.rules
    )


def _names_text(allow: Rule, risky: RiskyText, part: int, matcher: Matcher) -> bool:
    """Whether the `allow` rule names this text. It may match the part, its wrapper or what is piped in."""
    parts = matcher.call.parts
    ours = parts[part]
    related = [
        index
        for index in matcher.parts(allow)
        if index == part
        or parts[index].command == ours.command.fed_by
        or (ours.words and parts[index].words[-len(ours.words) :] == ours.words)
    ]
    matchers = allow.matchers
    words = [word for index in related for each in matcher.commands(allow, index) for word in each[1:]]
    names = [
        *(word for word in words if matches_glob(risky.text, word)),
        *(glob.partition("/")[2] for glob in matchers.tool if matches_glob(risky.text, glob)),
        *matchers.path,
        *matchers.operands,
        str(allow.as_written.get("when", "")),
    ]
    return bool(related) and any(re.search(risky.named_by, name, re.IGNORECASE) for name in names)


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
    given += [word.lower() for word in given if not word.startswith("-")]
    literal = argument_words([Word(word) for word in given])
    if needed := [word for word in asked_about[1:] if word not in WILDCARDS]:
        return all(literal.has(word) or any(matches_glob(word, glob) for glob in given) for word in needed)
    programs = [program_name(word) for word in allowed if _is_specific(word)]
    return any(matches_glob(each, asked_about[0]) or matches_glob(asked_about[0], each) for each in programs)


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
