"""For `policy check`: runs each rule's examples, and finds `allow` rules that a stricter rule overrides."""

import json
import re
from collections.abc import Iterator
from typing import Any, NamedTuple, cast

from . import builtin
from .judging import matching_rules
from .matching import Matcher
from .parts import LOCAL_TOOLS, SHELL_TOOLS, ParsedCall, parse_call
from .rules import Policy, Rule
from .shell.line import program_name
from .subcommands import WILDCARDS
from .words import matches_glob

_EXAMPLE_FORMS = (
    'give a shell line, a path, \'TOOL {"name": "value"}\', or a table of tool, arguments and read_only'
)


class FailedExample(NamedTuple):
    rule: str
    key: str
    example: str
    why: str


def failed_examples(policy: Policy, cwd: str) -> Iterator[FailedExample]:
    for rule in policy.rules:
        for key, examples in (("matches", rule.matches), ("misses", rule.misses)):
            for example in examples:
                shown = example if isinstance(example, str) else json.dumps(example, default=str)
                try:
                    call = _example_call(example, rule, cwd)
                except ValueError as error:
                    yield FailedExample(rule.name, key, shown, f"{error}.")
                    continue
                if (matched := bool(matching_rules(policy, [rule], Matcher(call))[0])) != (key == "matches"):
                    doubts = (
                        f" The line cannot be read with certainty: {'; '.join(call.doubts)}."
                        if call.doubts
                        else ""
                    )
                    why = "the rule matches it." if matched else "the rule does not match it."
                    yield FailedExample(rule.name, key, shown, why + doubts)


def _example_call(example: Any, rule: Rule, cwd: str) -> ParsedCall:
    table = _example_from_text(example.strip(), rule) if isinstance(example, str) else example
    rest = dict(cast("dict[str, Any]", table)) if isinstance(table, dict) else {}
    tool, arguments, hint = rest.pop("tool", None), rest.pop("arguments", {}), rest.pop("read_only", None)
    if rest or not (isinstance(tool, str) and isinstance(arguments, dict) and isinstance(hint, bool | None)):
        raise ValueError(_EXAMPLE_FORMS)
    place: dict[str, Any] = {"cwd": cwd} if tool in LOCAL_TOOLS else {}
    return parse_call(tool, place | cast("dict[str, Any]", arguments), hint)


def _example_from_text(text: str, rule: Rule) -> dict[str, Any]:
    """Work out from the rule's matchers whether the text is a tool call, a path or a shell line."""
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
        return cls(allow.name, by.name, by.decision, any(by is each for each in builtin.all_rules()))

    def __str__(self) -> str:
        if self.is_builtin:
            return (
                f'Rule "{self.allow}" does not lift the built-in rule "{self.by}", since it does not name '
                f'what that asks about. Name it, or add disable = ["{self.by}"].'
            )
        return f'Rule "{self.allow}" is overridden where rule "{self.by}" says {self.decision}.'


def find_overrides(policy: Policy) -> Iterator[Override]:
    """Compare the text of the rules with each other. This finds the obvious overlaps, but not every one."""
    stricter = [rule for rule in policy.rules if rule.decision != "allow"]
    for allow in (rule for rule in policy.rules if rule.decision == "allow"):
        yield from (Override.of(allow, rule) for rule in stricter if _overlap(allow, rule))
        for rule in builtin.enabled_rules(policy):
            # What a detector will find cannot be told from the text of a rule.
            if (
                any(each not in (None, ()) for each in rule.matchers)
                and _overlap(allow, rule)
                and not _lifts(allow, rule)
            ):
                yield Override.of(allow, rule)


def _lifts(allow: Rule, rule: Rule) -> bool:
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
    if not any(_globs_overlap(one, other) for one in _tool_globs(allow) for other in _tool_globs(rule)):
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


def _tool_globs(rule: Rule) -> tuple[str, ...]:
    matchers = rule.matchers
    if matchers.tool:
        return matchers.tool
    if matchers.read_only is not None:
        return ("*/*",)
    return SHELL_TOOLS if matchers.command else LOCAL_TOOLS if matchers.path else ("*",)


def _commands_overlap(allowed: tuple[str, ...], asked: tuple[str, ...]) -> bool:
    """Whether both name the same program, and the words of one are all among the words of the other."""
    return _globs_overlap(program_name(allowed[0]), program_name(asked[0])) and (
        builtin.names_command(allowed, asked)
        or all(
            any(_globs_overlap(word, other) for other in asked[1:] if other not in WILDCARDS)
            for word in allowed[1:]
        )
    )


def _globs_overlap(one: str, other: str) -> bool:
    return matches_glob(one, other) or matches_glob(other, one)
