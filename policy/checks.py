"""For `policy check`: runs each rule's examples, and finds `allow` rules that a stricter rule overrides."""

import json
import re
from collections.abc import Iterator
from typing import Any, NamedTuple, cast

from . import builtin
from .judging import matching
from .matching import Matcher
from .parts import Subject, subject
from .rules import Policy, Rule
from .shell.line import program
from .words import like

_FORMS = 'give a shell line, a path, \'TOOL {"name": "value"}\', or a table of tool, arguments and read_only'

_SHELL = ("shell", "run")


class FailedExample(NamedTuple):
    rule: str
    key: str
    example: str
    why: str


def failures(policy: Policy, cwd: str) -> Iterator[FailedExample]:
    for rule in policy.rules:
        for key, examples in (("matches", rule.matches), ("misses", rule.misses)):
            for example in examples:
                shown = example if isinstance(example, str) else json.dumps(example, default=str)
                try:
                    call = _call(example, rule, cwd)
                except ValueError as error:
                    yield FailedExample(rule.name, key, shown, f"{error}.")
                    continue
                if (matched := bool(matching(policy, [rule], call, Matcher(call))[0])) != (key == "matches"):
                    doubts = f" The line is in doubt: {'; '.join(call.doubts)}." if call.doubts else ""
                    why = "the rule matches it." if matched else "the rule does not match it."
                    yield FailedExample(rule.name, key, shown, why + doubts)


def _call(example: Any, rule: Rule, cwd: str) -> Subject:
    table = _from_text(example.strip(), rule) if isinstance(example, str) else example
    if not isinstance(table, dict):
        raise ValueError(_FORMS)
    rest = dict(cast("dict[str, Any]", table))
    tool, arguments, read_only = (
        rest.pop("tool", None),
        rest.pop("arguments", {}),
        rest.pop("read_only", None),
    )
    if rest or not (
        isinstance(tool, str) and isinstance(arguments, dict) and isinstance(read_only, bool | None)
    ):
        raise ValueError(_FORMS)
    place: dict[str, Any] = {"cwd": cwd} if tool in ("shell", "run", "edit", "read") else {}
    return subject(tool, place | cast("dict[str, Any]", arguments), read_only)


def _from_text(text: str, rule: Rule) -> dict[str, Any]:
    tools, commands, paths = rule.matchers.tool, rule.matchers.command, rule.matchers.path
    if not commands and (called := re.fullmatch(r"(?s)(\S+)\s+(\{.*)", text)):
        try:
            return {"tool": called[1], "arguments": json.loads(called[2])}
        except ValueError as error:
            raise ValueError(f"its arguments are not JSON ({error})") from None
    if paths and not commands and ">" not in text and tools != ("shell",):
        return {"tool": "read" if "read" in tools else "edit", "arguments": {"path": text}}
    if commands or paths or "shell" in tools or " " in text:
        return {"tool": "shell", "arguments": {"command": text}}
    return {"tool": text}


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
