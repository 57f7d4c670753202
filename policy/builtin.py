"""The built-in rules, which apply beside any policy, and what it takes for a user's `allow` to lift one.

An `allow` lifts a built-in rule only if it names what that rule asks about. So someone who allows `git push`
has not allowed a force-push, and someone who allows `git push --force-with-lease` has not allowed `--mirror`.
"""

import os
import re
from collections.abc import Iterator, Sequence
from functools import cache

from .matching import Matcher
from .parsing import from_text
from .parts import Subject
from .rules import Policy, Rule
from .shell.line import Word, program
from .words import arguments, like

SOURCE = "the built-in rules"
NO_FILE = Policy(SOURCE)
"""The policy of someone who has written none."""
# `rm FILE…`, and `git push REMOTE BRANCH…`. Other programs' further words are seldom a list of targets.
_WORDS_BEFORE_TARGETS = {"rm": 1, "shred": 1, "git": 3}


def packaged_text(name: str) -> str:
    with open(os.path.join(os.path.dirname(__file__), name), encoding="utf-8") as file:
        return file.read()


@cache
def every_rule() -> tuple[Rule, ...]:
    return from_text(packaged_text("builtin.toml"), SOURCE).rules


def in_force(policy: Policy) -> list[Rule]:
    return [rule for rule in every_rule() if policy.builtin and rule.name not in policy.disabled]


def copies_in(policy: Policy) -> list[str]:
    """The names of built-in rules that the policy repeats, as the file that `policy init` once wrote does."""
    ours = {(rule.name, rule.message) for rule in every_rule()}
    return [rule.name for rule in policy.rules if (rule.name, rule.message) in ours]


def is_lifted(rule: Rule, part: int, policy: Policy, call: Subject, matcher: Matcher) -> bool:
    """Whether the policy's `allow` rules name every reason for which a built-in rule matches this part."""
    allows = [each for each in policy.rules if each.decision == "allow"]
    if not rule.matchers.command:
        return any(part in matcher.parts(each) and names_tools(each, call.tool) for each in allows)
    given = [word.text for word in call.parts[part].words]
    named = [
        words
        for each in allows
        for words in _words_for(each, part, call, matcher)
        if each.matchers.operands or not _has_other_targets(words, given)
    ]
    return all(
        any(names_command(words, reason) for words in named) for reason in matcher.commands(rule, part)
    )


def names_tools(allow: Rule, tool: str | None = None) -> bool:
    """Whether it names a server or a tool, and not just every tool."""
    globs = [glob for glob in allow.matchers.tool if tool is None or like(tool, glob)]
    return allow.matchers.read_only is False or any(map(_names_something, globs))


def names_command(allowed: Sequence[str], asked_about: Sequence[str]) -> bool:
    """Both are a rule's words for the same program."""
    given = [word for word in allowed[1:] if _names_something(word)]
    literal = arguments([Word(word) for word in given])
    return bool(allowed) and (
        all(literal.has(word) or any(like(word, glob) for glob in given) for word in asked_about[1:])
        and (len(asked_about) > 1 or _names_something(allowed[0]))
    )


def _has_other_targets(allowed: Sequence[str], given: Sequence[str]) -> bool:
    """Someone who allows `rm -rf out` has named what may go, and has not allowed `rm -rf out ~`."""
    named, further = (
        [word for word in words if not word.startswith("-")] for words in (allowed, given[len(allowed) :])
    )
    before_targets = _WORDS_BEFORE_TARGETS.get(program(given[0]))
    return before_targets is not None and len(named) > before_targets and bool(further)


def _words_for(allow: Rule, part: int, call: Subject, matcher: Matcher) -> Iterator[Sequence[str]]:
    """What it says of this part's command, also by way of a wrapper: `npx prisma migrate reset`."""
    words = call.parts[part].words
    for index in matcher.parts(allow):
        outer = call.parts[index].words
        if outer[-len(words) :] == words:
            yield from (each[len(outer) - len(words) :] for each in matcher.commands(allow, index))


def _names_something(glob: str) -> bool:
    return bool(re.search(r"[^\s*?/-]", re.sub(r"\[.*\]", "", glob)))
