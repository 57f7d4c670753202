"""From the text of `policy.toml` to a policy. What could be misread is refused, with its line."""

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

_TOP = ("default", "protect", "builtin", "disable", "trusted_lines", "groups", "rule")
_MATCHERS = Matchers._fields
_DEMANDS = ("to", "approvals", "escalate", "self_approval", "via")
_SURFACES = ("inbox", "slack", "cli", "rest", "python", "mcp-form", "mcp-app", "a2a", "ag-ui")
_ONLY_ASK = ("expires_in", "claim_within", *_DEMANDS)
_OF_A_RULE = ("name", "decision", *_MATCHERS, "unless", "message", *_ONLY_ASK, "matches", "misses")
_MOST_ALTERNATIVES = 1000
_HOST_NAMES = {
    "shell": ("bash", "run_shell_command"),
    "edit": ("write", "multiedit", "notebookedit", "apply_patch", "write_file", "replace"),
    "read": ("read_file",),
    "fetch": ("webfetch", "web_fetch"),
}


class _Wrong(Exception):
    def __init__(self, why: str, *keys: str | int) -> None:
        self.why, self.keys = why, keys


def from_text(text: str, source: str) -> Policy:
    try:
        document = tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        why, line = (
            re.subn(r" \(at (line \d+|end of document).*", "", str(error))[0],
            _syntax_line(error, text),
        )
        hint = " Use straight quotes." if re.search("[\u2018\u2019\u201c\u201d]", _line(text, line)) else ""
        raise PolicyError(f"{source}, line {line}: this is not valid TOML ({why}).{hint}") from None
    try:
        return _policy(document, source)
    except _Wrong as wrong:
        raise PolicyError(f"{source}, line {_line_of(text, wrong.keys)}: {wrong.why}") from None


def from_document(document: Mapping[str, Any], source: str) -> Policy:
    try:
        return _policy(document, source)
    except _Wrong as wrong:
        raise PolicyError(
            f"{source}: {wrong.why} It may be from a newer release: upgrade PauseMesh."
        ) from None


def _policy(document: Mapping[str, Any], source: str) -> Policy:
    _known(document, _TOP, "a policy")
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
        raise _Wrong(f"`{key}`: {error}.", key) from None
    except _Wrong as wrong:
        raise _Wrong(wrong.why, key, *wrong.keys) from None


def _known(table: Mapping[str, Any], keys: Collection[str], what: str) -> None:
    for key in table:
        if key in keys:
            continue
        from difflib import get_close_matches

        if key in _TOP:
            advice = "Move it to the top of the file, above every [table]."
        elif close := get_close_matches(key.lower().strip(), keys, 1):
            advice = f"Did you mean `{close[0]}`?"
        else:
            advice = f"There are: {', '.join(keys)}."
        raise _Wrong(f"`{key}` is no part of {what}. {advice}", key)


def _rules(given: Any) -> tuple[Rule, ...]:
    if not isinstance(given, list):
        raise ValueError("begin each rule with [[rule]], in double brackets")
    rules: dict[str, Rule] = {}
    for index, each in enumerate(cast("list[Any]", given)):
        try:
            rule = _rule(_table(each), f"rule {index + 1}")
            if rules.setdefault(rule.name, rule) is not rule:
                raise _Wrong(f'two rules are named "{rule.name}". Rename one.', "name")
        except _Wrong as wrong:
            raise _Wrong(wrong.why, index, *wrong.keys) from None
    return tuple(rules.values())


def _rule(table: Mapping[str, Any], unnamed: str) -> Rule:
    _known(table, _OF_A_RULE, "a rule")
    if "decision" not in table:
        raise _Wrong('this rule has no `decision`. Add decision = "ask", "allow" or "deny".')
    decision: Decision = _get(table, "decision", _decision, "ask")
    if decision != "ask" and (idle := next((key for key in _ONLY_ASK if key in table), None)):
        raise _Wrong(f'`{idle}` has no effect unless the decision is "ask". Change one of the two.', idle)
    if "escalate" in table and "to" not in table:
        raise _Wrong("`escalate` adds people to those of `to`. Add `to`, or remove it.", "escalate")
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
        _matchers(table, wide=decision != "allow"),
        _get(table, "unless", _unless, None),
        _get(table, "message", _text, None),
        _get(table, "expires_in", _duration, None),
        _get(table, "claim_within", _duration, None),
        {key: value for key, value in demands.items() if value is not None},
        _get(table, "matches", _several, ()),
        _get(table, "misses", _several, ()),
        {key: table[key] for key in (*_MATCHERS, "unless", *_ONLY_ASK) if key in table},
    )


def _builtin_names(given: Any) -> frozenset[str]:
    from .builtin import every_rule

    names, known = [name.lower() for name in _people(given, least=0)], [rule.name for rule in every_rule()]
    for name in names:
        if name == "protect":
            raise ValueError("`protect` is not among the built-in rules. It has a setting of its own")
        if name not in known:
            raise ValueError(f'no built-in rule is named "{name}". There are: {", ".join(known)}')
    return frozenset(names)


def _unless(given: Any) -> Matchers:
    _known(table := _table(given), _MATCHERS, "`unless`")
    return _matchers(table, wide=False)


def _matchers(table: Mapping[str, Any], *, wide: bool) -> Matchers:
    if table.keys().isdisjoint(_MATCHERS):
        raise _Wrong(f'this matches on nothing. Give {", ".join(_MATCHERS)}, or for every call tool = "*".')
    if "operands" in table and (wide or "command" not in table):
        raise _Wrong('`operands` narrows the `command` of an `unless`, or of an "allow" rule.', "operands")
    return Matchers(
        _get(table, "tool", lambda given: tuple(map(_tool, _texts(given))), ()),
        _get(table, "command", lambda given: tuple(map(_words, _spelled_out(given))), ()),
        _get(table, "path", lambda given: tuple(map(str.strip, _texts(given))), ()),
        _get(table, "when", partial(_when, wide=wide), ()),
        _get(table, "read_only", _boolean, None),
        _get(table, "operands", _spelled_out, ()),
    )


def _spelled_out(given: Any) -> tuple[str, ...]:
    """`git {push,pull}` is two."""
    done: list[str] = []
    ahead = list(reversed(_texts(given)))
    while ahead:
        if found := re.search(r"\{([^{},]*,[^{}]*)\}", text := ahead.pop()):
            before, after = text[: found.start()], text[found.end() :]
            ahead += [before + each.strip() + after for each in reversed(found[1].split(","))]
        else:
            done.append(_text(text).strip())
        if len(done) > _MOST_ALTERNATIVES:
            raise ValueError(
                f"this makes over {_MOST_ALTERNATIVES:,} alternatives. Use a glob, or several rules"
            )
    return tuple(done)


def _tool(given: str) -> str:
    name = given.strip()
    if name.startswith("mcp__"):
        raise ValueError("name an MCP tool as SERVER/TOOL")
    for ours, theirs in _HOST_NAMES.items():
        # In lower case these may well be a pause's action.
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


def _when(given: Any, *, wide: bool) -> tuple[Callable[[Any], bool], ...]:
    from .when import compiled

    if not (schemas := _several(given)):
        raise ValueError("the list is empty. Fill it, or remove it")
    return tuple(compiled(_table(each), wide=wide) for each in schemas)


def _groups(given: Any) -> dict[str, tuple[str, ...]]:
    table = _table(given)
    if misplaced := next((key for key in table if key in _TOP), None):
        raise _Wrong(f"`{misplaced}` would be a group here. Move it above [groups].", misplaced)
    return {name: tuple(_get(table, name, partial(_people, least=0), list[str]())) for name in table}


def _decision(given: Any) -> Decision:
    if (word := str(given).strip().lower()) not in DECISIONS:
        raise ValueError('give "allow", "ask" or "deny"')
    return word


def _people(given: Any, least: int = 1) -> list[str]:
    return [name for each in _texts(given, least) for part in each.split(",") if (name := part.strip())]


def _escalate(given: Any) -> dict[str, Any]:
    _known(table := _table(given), ("after", "to"), "`escalate`")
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
    if len(texts := tuple(map(_text, _several(given)))) < least:
        raise ValueError("the list is empty. Fill it, or remove it")
    return texts


def _several(given: Any) -> tuple[Any, ...]:
    return tuple(cast("list[Any]", given)) if isinstance(given, list) else (given,)


def _table(given: Any) -> dict[str, Any]:
    if not isinstance(given, dict):
        raise ValueError("give a table, as in { key = value }")
    return cast("dict[str, Any]", given)


def _line(text: str, number: int) -> str:
    return "".join(text.split("\n")[number - 1 : number])


def _syntax_line(error: Exception, text: str) -> int:
    found = re.search(r"\(at line (\d+)", str(error))
    return int(found[1]) if found else text.rstrip().count("\n") + 1


def _line_of(text: str, keys: tuple[str | int, ...]) -> int:
    """`tomllib` keeps no positions, so each key is looked for after the one that holds it."""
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
