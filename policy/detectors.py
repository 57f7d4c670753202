"""What a built-in rule can find in a call that the words of a command cannot describe.

A rule names one of these in `detect`. They run for every call, so each first makes a cheap test of the
program or the tool, and only then imports the module that does the work.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple

from .parts import CallPart, ParsedCall
from .rules import Detect, RiskyText
from .subcommands import Invocation

# Each client, with the subcommands that take SQL if it also does other things.
_SQL_CLIENTS: dict[str, tuple[str, ...]] = {
    **dict.fromkeys(("psql", "pgcli", "mysql", "mariadb", "mycli", "mysqlsh", "sqlite3", "sqlite"), ()),
    **dict.fromkeys(("litecli", "duckdb", "sqlcmd", "mssql-cli", "invoke-sqlcmd", "sqlplus", "usql"), ()),
    **dict.fromkeys(("clickhouse-client", "snowsql", "cqlsh", "ysqlsh", "ycqlsh", "vsql", "isql", "db2"), ()),
    **dict.fromkeys(("trino", "presto", "beeline", "hive", "spark-sql", "impala-shell", "crash"), ()),
    **dict.fromkeys(("mongosh", "mongo", "influx", "sqlite-utils", "redis-cli", "valkey-cli"), ()),
    **dict.fromkeys(("cockroach", "snow", "dolt", "surreal"), ("sql",)),
    **dict.fromkeys(("turso", "pscale"), ("shell",)),
    **dict.fromkeys(("bq", "supabase", "wp"), ("query",)),
    **dict.fromkeys(("wrangler", "prisma"), ("execute",)),
    **dict.fromkeys(("manage.py", "django-admin"), ("dbshell",)),
    **dict.fromkeys(("fly", "flyctl", "railway"), ("connect",)),
    "clickhouse": ("client",),
    "heroku": ("pg:psql", "psql"),
    "rails": ("db", "dbconsole"),
    "aws": ("execute-statement", "start-query-execution"),
    "gcloud": ("execute-sql", "connect"),
}
_PRINTS_FILES = {
    *("cat", "head", "tail", "less", "more", "bat", "batcat", "nl", "tac", "strings", "xxd", "od", "hexdump"),
    *("base64", "cut", "sort", "get-content", "gc", "type", "grep", "egrep", "rg", "sed", "awk"),
}
_MAY_NAME_A_KEY = ("id_", ".ssh", "key", ".pem", ".ppk", ".p8")
_READING_VERBS = {"list", "get", "describe", "search", "find", "show", "preview", "check", "can", "undo"}
_DESTROYING_WORD = r"(?:bulk|batch)?(delete(?!d)|destroy(?!e)|drop(?=$|table|database|db|collection|index))"


def name_words(name: str) -> list[str]:
    """Split `deleteFile`, `DELETE_FILE` or `delete-file` into lower-case words."""
    return [word.lower() for word in re.findall("[A-Z]+(?![a-z])|[A-Z]?[a-z]+", name)]


def _find_sql(call: ParsedCall, part: CallPart, started: list[Invocation]) -> Iterator[RiskyText]:
    if "/" in call.tool and call.arguments:
        from .databases import risky_arguments

        yield from risky_arguments(name_words(call.tool), call.arguments)
    for each in started:
        needs = _SQL_CLIENTS.get(each.program)
        if needs is not None and (not needs or any(word.text in needs for word in each.arguments)):
            from .databases import risky_input

            yield from () if each.changes_nothing else risky_input(call, part.command, each.program)


def _find_tool_name(call: ParsedCall, part: CallPart, started: list[Invocation]) -> Iterator[RiskyText]:
    name = call.tool.partition("/")[2]
    if not any(verb in name.lower() for verb in ("delete", "drop", "destroy")):
        return
    words = name_words(name)
    for at, word in enumerate(words):
        if not (found := re.match(_DESTROYING_WORD, word)):
            continue
        only_reads = not _READING_VERBS.isdisjoint(words[:1]) and {"and", "or"}.isdisjoint(words[:at])
        is_gesture = word == "drop" and not {"drag", "down", "shadow", "zone", "browser"}.isdisjoint(words)
        if not only_reads and not is_gesture:
            yield RiskyText(call.tool, found[1])


def _find_private_key(call: ParsedCall, part: CallPart, started: list[Invocation]) -> Iterator[RiskyText]:
    if call.tool == "read" and part.file:
        names = [*part.file.written, *part.file.real]
    elif started and started[0].program in _PRINTS_FILES:
        command = part.command
        names = [each.text for each in (*command.arguments, *command.input_files)]
        names += [target.text for route in command.routes for target, _ in route]
        names.append(str(call.arguments.get("cwd")))
    else:
        return
    if any(hint in name.lower() for name in names for hint in _MAY_NAME_A_KEY):
        from .private_keys import printed_keys

        yield from printed_keys(call, part)


class Detector(NamedTuple):
    family: str
    """The file that holds its rule."""
    find: Detect


DETECTORS = {
    "destructive SQL": Detector("databases", _find_sql),
    "a tool named delete, drop or destroy": Detector("tools", _find_tool_name),
    "a private key that is printed": Detector("secrets", _find_private_key),
}
