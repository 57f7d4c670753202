"""The built-in rules as data, in one TOML file for each family of programs.

A rule has a `name`, a `message`, and the examples `matches` and `misses`. Its decision is always "ask". It
matches by `command` (see `subcommands.py`), by `detect` (see `detectors.py`), or by `read_only`. The commands
in `unless` are exempt from it.

The hook is a new process for every call, and has no time to parse every file. So each file begins with a
comment that lists the programs in its commands, up to the first blank line. Only that comment is read until
a call names one of them. A test checks that the lists are complete.
"""

import os
import re
import tomllib
from collections.abc import Iterable, Mapping
from functools import cache
from itertools import product, takewhile
from typing import Any

from ..detectors import DETECTORS
from ..rules import Matchers, Rule

FAMILIES = (
    *("tools", "git", "code-hosts", "databases", "migrations", "clouds", "hosting", "clusters"),
    *("containers", "releases", "secrets", "system", "http", "undo"),
)


@cache
def rules_of(family: str) -> tuple[Rule, ...]:
    with open(_path(family), "rb") as file:
        return tuple(map(_rule, tomllib.load(file)["rule"]))


@cache
def programs_of(family: str) -> frozenset[str]:
    """The programs that the file's first comment lists. A name may end with `*`."""
    with open(_path(family), "rb") as file:
        comment = b"".join(takewhile(bytes.strip, file)).decode()
    return frozenset(comment.partition(":")[2].replace("#", "").split())


def names_any(family: str, programs: set[str]) -> bool:
    return not programs.isdisjoint(programs_of(family)) or any(
        each.startswith(_prefixes(family)) for each in programs
    )


@cache
def _prefixes(family: str) -> tuple[str, ...]:
    return tuple(name[:-1] for name in programs_of(family) if name[-1] == "*")


def _path(family: str) -> str:
    return os.path.join(os.path.dirname(__file__), f"{family}.toml")


def _rule(table: Mapping[str, Any]) -> Rule:
    return Rule(
        table["name"],
        "ask",
        Matchers(command=_commands(table.get("command", ())), read_only=table.get("read_only")),
        Matchers(command=_commands(table["unless"])) if "unless" in table else None,
        table["message"],
        matches=tuple(table["matches"]),
        misses=tuple(table["misses"]),
        as_written={key: table[key] for key in ("command", "unless", "detect", "read_only") if key in table},
        by_subcommand=True,
        detect=DETECTORS[table["detect"]].find if "detect" in table else None,
    )


def _commands(written: Iterable[str]) -> tuple[tuple[str, ...], ...]:
    """Expand the braces and split the words. These files need neither quotes nor nested braces."""
    return tuple(
        tuple("".join(pieces).split())
        for each in written
        for pieces in product(*(piece.split(",") for piece in re.split("[{}]", each)))
    )
