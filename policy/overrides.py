"""For `policy check`: the `allow` rules that a stricter rule overrides, in whole or in part."""

from collections.abc import Iterator
from typing import NamedTuple

from . import builtin
from .rules import Policy, Rule
from .shell.line import program
from .words import like

_SHELL = ("shell", "run")


class Override(NamedTuple):
    allow: str
    by: str
    decision: str
    is_builtin: bool

    @classmethod
    def of(cls, allow: Rule, by: Rule) -> "Override":
        return cls(allow.name, by.name, by.decision, any(by is each for each in builtin.every_rule()))

    def __str__(self) -> str:
        if self.is_builtin:
            return (
                f'Rule "{self.allow}" does not lift the built-in rule "{self.by}", since it does not name '
                f'what that asks about. Name it, or add disable = ["{self.by}"].'
            )
        return f'Rule "{self.allow}" is overridden where rule "{self.by}" says {self.decision}.'


def overrides(policy: Policy) -> Iterator[Override]:
    """Judged by the rules' own words, so it finds those that are plain to see."""
    stricter = [rule for rule in policy.rules if rule.decision != "allow"]
    for allow in (rule for rule in policy.rules if rule.decision == "allow"):
        yield from (Override.of(allow, rule) for rule in stricter if _overlap(allow, rule))
        for rule in builtin.in_force(policy):
            if _overlap(allow, rule) and not _names(allow, rule):
                yield Override.of(allow, rule)


def _names(allow: Rule, rule: Rule) -> bool:
    if not rule.matchers.command:
        return builtin.names_tools(allow)
    return bool(allow.matchers.command) and all(
        any(
            builtin.names_command(words, asked)
            for asked in rule.matchers.command
            if _commands_overlap(words, asked)
        )
        for words in allow.matchers.command
        if any(_commands_overlap(words, asked) for asked in rule.matchers.command)
    )


def _overlap(allow: Rule, rule: Rule) -> bool:
    ours, theirs = allow.matchers, rule.matchers
    if None not in (ours.read_only, theirs.read_only) and ours.read_only != theirs.read_only:
        return False
    if not any(_globs_overlap(one, other) for one in _tools(allow) for other in _tools(rule)):
        return False
    if bool(ours.path) != bool(theirs.path) and (ours.command or theirs.command):
        return False
    if ours.path and theirs.path:
        return any(
            _globs_overlap(a.rstrip("/*") + "*", b.rstrip("/*") + "*") for a in ours.path for b in theirs.path
        )
    if ours.command and theirs.command:
        return any(_commands_overlap(one, other) for one in ours.command for other in theirs.command)
    return True


def _tools(rule: Rule) -> tuple[str, ...]:
    matchers = rule.matchers
    if matchers.tool:
        return matchers.tool
    if matchers.read_only is not None:
        return ("*/*",)
    return _SHELL if matchers.command else ("edit", "read", *_SHELL) if matchers.path else ("*",)


def _commands_overlap(allowed: tuple[str, ...], asked: tuple[str, ...]) -> bool:
    """The same program, and one of the two has only words that the other has too."""
    return _globs_overlap(program(allowed[0]), program(asked[0])) and (
        builtin.names_command(allowed, asked)
        or all(any(_globs_overlap(word, other) for other in asked[1:]) for word in allowed[1:])
    )


def _globs_overlap(one: str, other: str) -> bool:
    return like(one, other) or like(other, one)
