"""Parses `policy.toml`. Anything that could be misread is refused, with the number of its line.

Each small function below reads one kind of value, and raises `ValueError` with advice if it is wrong. `_get`
adds the key to the error, and the path of keys is finally turned into a line number.
"""

import re
import shlex
import tomllib
from collections.abc import Callable, Collection, Mapping
from datetime import timedelta
from functools import partial
from typing import Any, TypeVar, cast

from ..core.times import parse_duration
from .rules import DECISIONS, Decision, Matchers, Policy, PolicyError, Rule

T = TypeVar("T")

_POLICY_KEYS = ("default", "protect", "builtin", "disable", "trusted_lines", "groups", "rule")
_MATCHERS = Matchers._fields
_DEMANDS = ("to", "approvals", "escalate", "self_approval", "via")
_SURFACES = ("inbox", "slack", "cli", "rest", "python", "mcp-form", "mcp-app", "a2a", "ag-ui")
_ASK_ONLY_KEYS = ("expires_in", "claim_within", *_DEMANDS)
_RULE_KEYS = ("name", "decision", *_MATCHERS, "unless", "message", *_ASK_ONLY_KEYS, "matches", "misses")
_MAX_ALTERNATIVES = 1000
_HOST_TOOL_NAMES = {
    "shell": ("bash", "run_shell_command"),
    "edit": ("write", "multiedit", "notebookedit", "apply_patch", "write_file", "replace"),
    "read": ("read_file",),
    "fetch": ("webfetch", "web_fetch"),
}


class _InvalidPolicy(Exception):
    def __init__(self, why: str, *keys: str | int) -> None:
        self.why, self.keys = why, keys


def parse_policy(text: str, source: str) -> Policy:
    try:
        document = tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        why = re.sub(r" \(at (line \d+|end of document).*", "", str(error))
        found = re.search(r"\(at line (\d+)", str(error))
        line = int(found[1]) if found else text.rstrip().count("\n") + 1
        source_line = "".join(text.split("\n")[line - 1 : line])
        hint = " Use straight quotes." if re.search("[\u2018\u2019\u201c\u201d]", source_line) else ""
        raise PolicyError(f"{source}, line {line}: this is not valid TOML ({why}).{hint}") from None
    try:
        return _policy(document, source)
    except _InvalidPolicy as invalid:
        raise PolicyError(f"{source}, line {_line_of(text, invalid.keys)}: {invalid.why}") from None


def policy_from_document(document: Mapping[str, Any], source: str) -> Policy:
    try:
        return _policy(document, source)
    except _InvalidPolicy as invalid:
        raise PolicyError(
            f"{source}: {invalid.why} It may be from a newer release: upgrade PauseMesh."
        ) from None


def _policy(document: Mapping[str, Any], source: str) -> Policy:
    _check_keys(document, _POLICY_KEYS, "a policy")
    rules = _get(document, "rule", _rules, ())
    return Policy(
        source,
        rules,
        _get(document, "default", _decision, "allow"),
        _get(document, "protect", _boolean, True),
        _get(document, "builtin", _boolean, True),
        _get(document, "disable", _builtin_names, frozenset[str]()),
        frozenset(line.strip() for line in _get(document, "trusted_lines", partial(_texts, least=0), ())),
        _get(document, "groups", _groups, {}),
        document,
    )


def _get(table: Mapping[str, Any], key: str, read: Callable[[Any], T], default: T) -> T:
    try:
        return read(table[key]) if key in table else default
    except ValueError as error:
        raise _InvalidPolicy(f"`{key}`: {error}.", key) from None
    except _InvalidPolicy as invalid:
        raise _InvalidPolicy(invalid.why, key, *invalid.keys) from None


def _check_keys(table: Mapping[str, Any], keys: Collection[str], what: str) -> None:
    for key in table:
        if key in keys:
            continue
        from difflib import get_close_matches

        if key in _POLICY_KEYS:
            advice = "Move it to the top of the file, above every [table]."
        elif close := get_close_matches(key.lower().strip(), keys, 1):
            advice = f"Did you mean `{close[0]}`?"
        else:
            advice = f"Choose from: {', '.join(keys)}."
        raise _InvalidPolicy(f"`{key}` is not part of {what}. {advice}", key)


def _rules(given: Any) -> tuple[Rule, ...]:
    if not isinstance(given, list):
        raise ValueError("begin each rule with [[rule]], in double brackets")
    rules: dict[str, Rule] = {}
    for index, each in enumerate(cast("list[Any]", given)):
        try:
            rule = _rule(_table(each), f"rule {index + 1}")
            if rules.setdefault(rule.name, rule) is not rule:
                raise _InvalidPolicy(f'two rules are named "{rule.name}". Rename one.', "name")
        except _InvalidPolicy as invalid:
            raise _InvalidPolicy(invalid.why, index, *invalid.keys) from None
    return tuple(rules.values())


def _rule(table: Mapping[str, Any], unnamed: str) -> Rule:
    _check_keys(table, _RULE_KEYS, "a rule")
    if "decision" not in table:
        raise _InvalidPolicy('this rule has no `decision`. Add decision = "ask", "allow" or "deny".')
    decision: Decision = _get(table, "decision", _decision, "ask")
    if decision != "ask" and (unused := next((key for key in _ASK_ONLY_KEYS if key in table), None)):
        raise _InvalidPolicy(
            f'`{unused}` has no effect unless the decision is "ask". Change one of the two.', unused
        )
    if "escalate" in table and "to" not in table:
        raise _InvalidPolicy("`escalate` adds people to those in `to`. Add `to`, or remove it.", "escalate")
    demands = {
        "to": _get(table, "to", _people, None),
        "approvals": _get(table, "approvals", _approvals, None),
        "escalate": _get(table, "escalate", _escalate, None),
        "self_approval": None if _get(table, "self_approval", _boolean, True) else False,
        "via": _get(table, "via", _via, None),
    }
    return Rule(
        _get(table, "name", _name, unnamed),
        decision,
        _matchers(table, loose=decision != "allow"),
        _get(table, "unless", _unless, None),
        _get(table, "message", _text, None),
        _get(table, "expires_in", _duration, None),
        _get(table, "claim_within", _duration, None),
        {key: value for key, value in demands.items() if value is not None},
        _get(table, "matches", _as_tuple, ()),
        _get(table, "misses", _as_tuple, ()),
        {key: table[key] for key in (*_MATCHERS, "unless", *_ASK_ONLY_KEYS) if key in table},
    )


def _builtin_names(given: Any) -> frozenset[str]:
    from .builtin import all_rules

    names, known = [name.lower() for name in _people(given, least=0)], [rule.name for rule in all_rules()]
    for name in names:
        if name == "protect":
            raise ValueError("`protect` is not among the built-in rules. It has a setting of its own")
        if name not in known:
            raise ValueError(f'no built-in rule is named "{name}". Choose from: {", ".join(known)}')
    return frozenset(names)


def _unless(given: Any) -> Matchers:
    _check_keys(table := _table(given), _MATCHERS, "`unless`")
    return _matchers(table, loose=False)


def _matchers(table: Mapping[str, Any], *, loose: bool) -> Matchers:
    if table.keys().isdisjoint(_MATCHERS):
        raise _InvalidPolicy(
            f'this matches on nothing. Give {", ".join(_MATCHERS)}, or for every call tool = "*".'
        )
    if "operands" in table and (loose or "command" not in table):
        raise _InvalidPolicy(
            '`operands` narrows the `command` of an `unless`, or of an "allow" rule.', "operands"
        )
    return Matchers(
        _get(table, "tool", lambda given: tuple(map(_tool, _texts(given))), ()),
        _get(table, "command", lambda given: tuple(map(_words, _expand_braces(given))), ()),
        _get(table, "path", lambda given: tuple(map(str.strip, _texts(given))), ()),
        _get(table, "when", partial(_when, loose=loose), ()),
        _get(table, "read_only", _boolean, None),
        _get(table, "operands", _expand_braces, ()),
    )


def _expand_braces(given: Any) -> tuple[str, ...]:
    """Expand `git {push,pull}` into `git push` and `git pull`."""
    done: list[str] = []
    remaining = list(reversed(_texts(given)))
    while remaining:
        if found := re.search(r"\{([^{},]*,[^{}]*)\}", text := remaining.pop()):
            before, after = text[: found.start()], text[found.end() :]
            remaining += [before + each.strip() + after for each in reversed(found[1].split(","))]
        else:
            done.append(_text(text).strip())
        if len(done) > _MAX_ALTERNATIVES:
            raise ValueError(
                f"this makes over {_MAX_ALTERNATIVES:,} alternatives. Use a glob, or several rules"
            )
    return tuple(done)


def _tool(given: str) -> str:
    name = given.strip()
    if name.startswith("mcp__"):
        raise ValueError("name an MCP tool as SERVER/TOOL")
    for ours, theirs in _HOST_TOOL_NAMES.items():
        # A lower-case name is left alone, because it may be the name of a pause's action.
        if name != name.lower() and name.lower() in (ours, *theirs):
            raise ValueError(f'on every host, {name} is called "{ours}". Write that')
    return name


def _words(given: str) -> tuple[str, ...]:
    lexer = shlex.shlex(given, posix=True)
    lexer.whitespace_split, lexer.commenters, lexer.escape = True, "", ""
    try:
        words = tuple(lexer)
    except ValueError:
        raise ValueError("a quote is not closed") from None
    if not {"&&", "||", "|", ";", "&", ">", ">>"}.isdisjoint(words) or words[0].endswith(","):
        raise ValueError('give the words of one command, and several as a list: ["rm -r", "git push"]')
    return words


def _when(given: Any, *, loose: bool) -> tuple[Callable[[Any], bool], ...]:
    from .when import compile_when

    if not (schemas := _as_tuple(given)):
        raise ValueError("the list is empty. Fill it, or remove it")
    return tuple(compile_when(_table(each), loose=loose) for each in schemas)


def _groups(given: Any) -> dict[str, tuple[str, ...]]:
    table = _table(given)
    if misplaced := next((key for key in table if key in _POLICY_KEYS), None):
        raise _InvalidPolicy(f"`{misplaced}` would be a group here. Move it above [groups].", misplaced)
    return {name: tuple(_get(table, name, partial(_people, least=0), list[str]())) for name in table}


def _decision(given: Any) -> Decision:
    if (word := str(given).strip().lower()) not in DECISIONS:
        raise ValueError('give "allow", "ask" or "deny"')
    return word


def _people(given: Any, least: int = 1) -> list[str]:
    return [name for each in _texts(given, least) for part in each.split(",") if (name := part.strip())]


def _escalate(given: Any) -> dict[str, Any]:
    _check_keys(table := _table(given), ("after", "to"), "`escalate`")
    if len(table) < 2:
        raise ValueError('give both, as in { after = "15m", to = ["leads"] }')
    return {
        "after": _get(table, "after", _duration, timedelta()).total_seconds(),
        "to": _get(table, "to", _people, None),
    }


def _via(given: Any) -> list[str]:
    if not set(surfaces := [each.lower() for each in _people(given)]).issubset(_SURFACES):
        raise ValueError(f"give some of {', '.join(_SURFACES)}")
    return surfaces


def _approvals(given: Any) -> int | None:
    if not re.fullmatch("[1-9][0-9]?|100", str(given).strip()):
        raise ValueError("give a whole number from 1 to 100")
    return int(given) if int(given) > 1 else None


def _duration(given: Any) -> timedelta:
    if not (duration := parse_duration(given)):
        raise ValueError("it must be above zero")
    return duration


def _boolean(given: Any) -> bool:
    if not isinstance(given, bool):
        raise ValueError("give true or false, without quotes")
    return given


def _name(given: Any) -> str:
    if len(name := _text(given).strip()) > 100 or not name.isprintable():
        raise ValueError("give one line of up to 100 characters")
    return name


def _text(given: Any) -> str:
    if not isinstance(given, str) or not given.strip():
        raise ValueError("give text in quotes, and not an empty one")
    return given


def _texts(given: Any, least: int = 1) -> tuple[str, ...]:
    if len(texts := tuple(map(_text, _as_tuple(given)))) < least:
        raise ValueError("the list is empty. Fill it, or remove it")
    return texts


def _as_tuple(given: Any) -> tuple[Any, ...]:
    return tuple(cast("list[Any]", given)) if isinstance(given, list) else (given,)


def _table(given: Any) -> dict[str, Any]:
    if not isinstance(given, dict):
        raise ValueError("give a table, as in { key = value }")
    return cast("dict[str, Any]", given)


def _line_of(text: str, keys: tuple[str | int, ...]) -> int:
    """Find the line of a nested key. `tomllib` keeps no positions, so each key is sought after its parent."""
    at = 0
    for key in keys:
        if isinstance(key, int):
            headers = list(re.finditer(r"(?m)^[ \t]*\[\[[ \t]*rule[ \t]*\]\]", text))
            at = headers[key].start() if key < len(headers) else at
        elif found := re.compile(rf"(?m)^[^#\n]*?(?<![\w-]){re.escape(key)}[\"']?[ \t]*[=.\]]").search(
            text, text.rfind("\n", 0, at) + 1
        ):
            at = found.start()
    return text.count("\n", 0, at) + 1
