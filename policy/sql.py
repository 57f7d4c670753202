"""Finds the statements that destroy data, in SQL and in the MongoDB shell's JavaScript.

This is no parser. Strings and comments are blanked out, the rest is split into statements, and the start of
each is compared with a few patterns. What is in parentheses counts as a statement of its own, so the WHERE of
a subquery does not excuse the UPDATE around it.
"""

import re
from collections.abc import Iterator

_STRING = r"'[^']*'"
_STRING_WITH_ESCAPES = r"'(?:[^'\\]|\\.)*'"
_NOT_CODE = (
    r"""|"[^"]*"|`[^`]*`|\[[\w ]+\]|--[^\n]*|/\*(?!!).*?(?:\*/|\Z)"""
    r"|(?P<do>\bdo\s+)?(?P<tag>\$(?:[a-z_]\w*)?\$)(?P<body>.*?)(?P=tag)"
)
_NAME = r"[^\s,]+"
_NAMES = rf"{_NAME}(?: ?, ?{_NAME})*"
_KINDS = (
    "table|database|schema|view|index|sequence|type|domain|function|procedure|proc|trigger|extension|role"
    "|user|login|owned by|keyspace|tablespace|policy|rule|event|publication|subscription|server|warehouse"
    "|stage|stream|task|pipe|dictionary|catalog|model|macro|measurement|series|synonym|package|aggregate"
)
# Some clients need no semicolon, so a line that begins like this begins a statement.
_BOUNDARY = (
    r"(?m);|^[ \t]*(?:go[ \t\r]*$|\\.*|\.[a-z].*)|\\g\b"
    r"|^(?=[ \t]*(?:drop +(?:table|database|schema)|truncate +table|delete +from|update +\S+\s+set)\b)"
)
_PREAMBLE = (
    r"(?:(?:begin(?: tran\w*)?|else|explain analy[sz]e(?: verbose)?) )*"
    r"(?:(?:with|if|for)\b.{0,2000}? (?=(?:drop|truncate|delete|update) ))?"
)
_DESTROYS = (
    rf"(drop) (?:(?:materialized|foreign|external) )?(?:{_KINDS}) (?:concurrently )?(?:if exists )?{_NAMES}",
    rf"(truncate) (?:table )?(?:only |if exists )?{_NAMES}",
    rf"alter table .*?\b(drop) (?!default\b|not null\b|identity\b|expression\b)(?:column )?{_NAME}",
)
_NEEDS_WHERE = (
    rf"(delete) (?:\S+ ){{0,2}}?from (?:only )?{_NAME}",
    r"(update) (?:\S+ ){1,12}?set \S+ ?=.*",
)
_ENDING = r"(?: (?:cascade|restrict|purge|restart identity|returning .*))*$"
_HAS_CONDITION = r"\bwhere\b(?! (?:true|1|1 ?= ?1)(?: returning .*)?$)"
_JAVASCRIPT_TEXT = r"""(?s)'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"|//[^\n]*|/\*.*?(?:\*/|\Z)"""
_MONGO_DESTROYS = (
    r"\.\s*(drop)(?:Database|Indexes|Index|User|AllUsers|Role|AllRoles)?\s*\("
    r"|\.\s*(delete(?=Many)|remove|update(?=Many))(?:Many)?\s*\(\s*(?:\{\s*\}\s*[,)]|\))"
    r"|Command\s*\(\s*\{\s*(drop)"
)


def destructive_verbs(text: str, *, like_mysql: bool = False, may_be_prose: bool = False) -> Iterator[str]:
    """The verb of each statement that drops, truncates, or changes every row.

    `like_mysql` is for the dialects in which a backslash escapes a quote and `#` begins a comment. With
    `may_be_prose`, a statement counts only if it is SQL to its end, unlike "drop table support for now".
    """
    ending = _ENDING if may_be_prose else ""
    for statement in _statements(_code(text.lower(), like_mysql)):
        patterns = _DESTROYS if re.search(_HAS_CONDITION, statement) else _DESTROYS + _NEEDS_WHERE
        for pattern in patterns:
            if found := re.match(_PREAMBLE + pattern + ending, statement):
                yield found[1]
                break


def destructive_mongo_verbs(text: str) -> Iterator[str]:
    for found in re.finditer(_MONGO_DESTROYS, re.sub(_JAVASCRIPT_TEXT, "_", text)):
        yield found[1] or found[2] or found[3]


def _code(text: str, like_mysql: bool) -> str:
    """The text without its comments, and with `_` for each string and quoted name."""

    def blank(found: re.Match[str]) -> str:
        if found["do"]:  # Unlike the body of a function, this block runs at once.
            return f";{_code(found['body'], like_mysql)};"
        return " " if found[0].startswith(("--", "/*", "#")) else " _" if found[0][0] in '"`' else "_"

    strings = rf"{_STRING_WITH_ESCAPES}|#[^\n]*" if like_mysql else rf"\be{_STRING_WITH_ESCAPES}|{_STRING}"
    return re.sub(r"\.\s+_", "._", re.sub(f"(?s){strings}{_NOT_CODE}", blank, text))


def _statements(code: str) -> Iterator[str]:
    for statement in re.split(_BOUNDARY, code):
        open_groups: list[list[str]] = [[]]
        groups = list(open_groups)
        for piece in re.split(r"([()])", statement):
            if piece == "(":
                open_groups[-1].append(" _ ")
                open_groups.append([])
                groups.append(open_groups[-1])
            elif piece != ")":
                open_groups[-1].append(piece)
            elif len(open_groups) > 1:
                open_groups.pop()
        for group in groups:
            text = " ".join("".join(group).split())
            if any(verb in text for verb in ("drop ", "truncate ", "delete ", "update ")):
                yield text
