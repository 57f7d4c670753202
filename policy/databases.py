"""Finds the SQL that a call sends to a database, in a client's arguments and input or in an MCP call."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, cast

from ..adapters.workspace.checkpoints.places import is_temporary
from ..adapters.workspace.checkpoints.survey import project_of
from .detectors import name_words
from .parts import ParsedCall
from .places import paths_named, working_directory
from .rules import RiskyText
from .shell.line import Command, Token, program_name

_VERBS = ("drop", "truncate", "delete", "update", "remove")
_LIKE_MYSQL = (
    "mysql",
    "mariadb",
    "mycli",
    "mysqlsh",
    "clickhouse",
    "clickhouse-client",
    "bq",
    "pscale",
    "wp",
)
_OPENS_A_FILE = ("sqlite3", "sqlite", "duckdb")
_TAKES_A_VALUE = ("c", "s", "f", "cmd", "init", "separator", "newline", "nullvalue", "vfs")
_IN_MEMORY_OR_TEMPORARY = r"$|(?:file:)?:memory:|file:.*mode=memory|(?:\$\(mktemp\b|\$\{?TMPDIR\b)(?!.*\.\.)"

_SQL_KEYS = {"sql", "ddl", "dml", "cql", "stmt"}
_QUERY_KEYS = {"query", "queries", "statement", "statements", "command", "commands", "script", "q"}
_DATABASE_WORDS = {
    *("sql", "db", "database", "postgres", "postgresql", "pg", "mysql", "mariadb", "sqlite", "duckdb"),
    *("mssql", "clickhouse", "bigquery", "snowflake", "supabase", "neon", "mongo", "mongodb"),
}
_RUNS_NOTHING = {"search", "grep", "docs", "explain", "validate", "lint", "format", "parse", "translate"}


def risky_input(call: ParsedCall, command: Command, client: str) -> Iterator[RiskyText]:
    """The destructive statements that a database's command-line client is given."""
    if client in ("redis-cli", "valkey-cli"):  # A command among its arguments is matched as a subcommand.
        flushes = (text for text in _input_of(command) if re.search(r"(?im)^ *flush(?:all|db)\b", text))
        yield from (RiskyText(text, "flush") for text in flushes)
        return
    arguments = [*(each.text for each in command.arguments), *command.possible_words]
    texts = [text for text in dict.fromkeys([*arguments, *_input_of(command)]) if _has_a_verb(text)]
    if not texts or (client in _OPENS_A_FILE and _is_throwaway(call, command)):
        return
    from . import sql

    for text in texts:
        # The SQL may be attached to its option, or come from `"$(cat <<EOF …)"`.
        code = re.sub(r"^(?:--\w[\w-]*=|-[A-Za-z]*?[ceqQ](?=\S))?(?:\$\(cat <<.*\n)?", "", text)
        if client in ("mongo", "mongosh"):
            verbs = sql.destructive_mongo_verbs(code)
        else:
            verbs = sql.destructive_verbs(code, like_mysql=client in _LIKE_MYSQL)
        yield from (RiskyText(text, verb) for verb in verbs)


def risky_arguments(tool_words: Sequence[str], arguments: Mapping[str, Any]) -> Iterator[RiskyText]:
    """The destructive statements in those arguments of an MCP tool whose names suggest SQL."""
    if not _RUNS_NOTHING.isdisjoint(tool_words):
        return
    is_database = not _DATABASE_WORDS.isdisjoint(tool_words)
    for key, text in _strings_by_key(arguments):
        key_words = name_words(key)
        is_sql = not _SQL_KEYS.isdisjoint(key_words)
        may_be_sql = not _QUERY_KEYS.isdisjoint(key_words) or (is_database and key in ("input", "code"))
        if (is_sql or may_be_sql) and _has_a_verb(text):
            from . import sql

            verbs = [*sql.destructive_verbs(text, may_be_prose=not (is_sql or is_database))]
            if "mongo" in tool_words or "mongodb" in tool_words:
                verbs += sql.destructive_mongo_verbs(text)
            yield from (RiskyText(text, verb) for verb in verbs)


def _has_a_verb(text: str) -> bool:
    return any(map(text.lower().__contains__, _VERBS))


def _strings_by_key(arguments: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    remaining: list[tuple[str, Any]] = list(arguments.items())
    while remaining:
        key, value = remaining.pop()
        if isinstance(value, str):
            yield key, value
        elif isinstance(value, dict):
            remaining += cast("dict[str, Any]", value).items()
        elif isinstance(value, list):
            remaining += [(key, each) for each in cast("list[Any]", value)]


def _input_of(command: Command) -> Iterator[str]:
    """The text that the line itself puts on the command's standard input."""
    source: Command | None = command
    while source:
        yield source.input
        if source.words and program_name(source.words[0].text) in ("echo", "printf"):
            texts = [each.text for each in source.arguments if not re.fullmatch("-[neE]+", each.text)]
            for text in (*texts, " ".join(texts)):
                yield text.replace("\\n", "\n")
        source = source.fed_by


def _is_throwaway(call: ParsedCall, command: Command) -> bool:
    """Whether SQLite or DuckDB works only on a database in memory or in a temporary folder."""
    if re.search(r"(?i)\battach\b|\.open\b", call.line):
        return False
    file = _database_file(command.arguments)
    if file is None or re.match(_IN_MEMORY_OR_TEMPORARY, file.text):
        return True
    paths = [os.path.realpath(path) for path in paths_named(call, command, file)]
    project = project_of(working_directory(call))
    return bool(paths) and all(is_temporary(path, project) for path in paths)


def _database_file(arguments: Sequence[Token]) -> Token | None:
    is_value = False
    for each in arguments:
        if not is_value and not each.text.startswith("-"):
            return each
        is_value = not is_value and each.text.lstrip("-") in _TAKES_A_VALUE
    return None
