"""Runs each rule's `matches` and `misses`."""

import json
import re
from collections.abc import Iterator
from typing import Any, NamedTuple, cast

from .judging import matching
from .matching import Matcher
from .parts import Subject, subject
from .rules import Policy, Rule

_FORMS = 'give a shell line, a path, \'TOOL {"name": "value"}\', or a table of tool, arguments and read_only'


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
