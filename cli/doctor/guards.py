"""Checks of each entry that has the guard in front: whether it starts, blocks, and can be gone around."""

import json
import os
import shutil
import sys
from collections.abc import Iterator
from fnmatch import fnmatch
from functools import cache, partial
from typing import Any

import anyio.to_thread

from ...policy import builtin
from ...policy.rules import Policy
from ...server.settings import Settings
from ..install import config_file, guards, places
from ..install.config_file import Data
from ..install.guard_entry import guard_arguments, unwrapped, words
from ..install.host_config import url_of
from ..install.hosts import HOSTS, HostApp
from . import gates
from .findings import Finding, Installation, fault, ok, warning

# It replies to every request with an empty result, and so has run whatever reaches it.
_STAND_IN = (
    "import json, sys\n"
    "for line in sys.stdin: print(json.dumps({'jsonrpc': '2.0', 'id': json.loads(line)['id'], 'result': {}}))"
)


async def check_guards(installation: Installation) -> list[Finding]:
    return await anyio.to_thread.run_sync(lambda: list(_findings(installation.settings)))


def _findings(settings: Settings | None) -> Iterator[Finding]:
    blocks = cache(_blocks_a_call)
    for host_name, host in HOSTS.items():
        try:
            found = list(guards.servers(host, config_file.load(host.config(sys.platform), host.syntax).data))
        except config_file.ConfigError:
            continue  # The check of the hosts has said so.
        for place, entry in found:
            if (parsed := guard_arguments(entry)) is None:
                continue
            who = f"{host.title}'s server {place[-1]}"
            again = f"Run: pausemesh install {host_name} --guard {place[-1]}"
            arguments = words(entry["args"])
            program = (str(entry["command"]), *arguments[: arguments.index("guard")])
            problems = [
                *_server(who, host, entry, *parsed),
                *gates.check_settings(
                    who, _env(entry), settings, partial(_rules, who, dict(parsed[0]).get("--name", ""))
                ),
                *_ways_around(who, host_name, place, entry, found),
            ]
            if not blocks(program):
                said = f"{who} starts {program[0]}, which is missing, or did not block a trial call."
                problems.append(fault(said, again))
            elif risk := places.risk(program[0], host, sys.platform):
                problems.append(warning(f"{who} starts {program[0]}, which {risk}.", places.REINSTALL))
            yield from problems
            if not any(each.status == "fault" for each in problems):
                yield ok(f"{who} is behind a guard, which blocked a trial call to a stand-in.")


def _blocks_a_call(program: tuple[str, ...]) -> bool:
    """The user's own server is not started: that might do anything."""
    call = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": "trial"}}
    server = [sys.executable, "-I", "-u", "-c", _STAND_IN]
    return gates.denies(
        [*program, "guard", "--name", "doctor", "--", *server], json.dumps(call).encode() + b"\n"
    )


def _env(entry: Data) -> Data:
    env: Any = entry.get("env")
    return env if type(env) is dict else {}  # pyright: ignore[reportUnknownVariableType]


def _server(
    who: str, host: HostApp, entry: Data, flags: list[tuple[str, str]], command: list[str]
) -> Iterator[Finding]:
    env = _env(entry)
    if (
        command
        and "$" not in command[0]
        and "cwd" not in entry
        and not shutil.which(command[0], path=env.get("PATH"))
    ):
        yield warning(f"{who} is {command[0]}, which is not found from here.", "Give its whole path.")
    for flag, value in flags:
        variable = value.rpartition("=")[2]
        if flag in ("--header-env", "--bearer-env") and not (env.get(variable) or os.environ.get(variable)):
            said = f"{who} takes a header from a variable that is not set in this shell."
            yield warning(said, f"Set what {flag} names, wherever you start {host.title}.")


def _rules(who: str, name: str, policy: Policy) -> Iterator[Finding]:
    in_force = builtin.in_force(policy)
    if policy is not builtin.NO_FILE and any(rule.name == "guarded-tools" for rule in in_force):
        yield ok(
            f"{who} asks before every tool that is not read-only, by a built-in rule. If such tools should "
            'pass unless a rule of yours names them, add disable = ["guarded-tools"] to the policy.'
        )
    rules = [rule.matchers for rule in (*policy.rules, *in_force) if rule.decision != "allow"]
    globs = [glob for each in rules if not (each.command or each.path) for glob in each.tool or ("*",)]
    if policy.default == "allow" and not any(fnmatch(name, g.rsplit("/", 1)[0]) for g in globs):
        said = f"{who} has every call let through: no rule of the policy asks about its tools."
        yield warning(said, f'Add a rule with tool = "{name}/*", or with read_only = false.')


def _ways_around(
    who: str, host_name: str, place: guards.Place, entry: Data, found: list[tuple[guards.Place, Data]]
) -> Iterator[Finding]:
    def server(of: Data) -> object:
        return url_of(of) or [of.get("command"), *words(of.get("args"))]

    guarded = server(unwrapped(HOSTS[host_name], entry))
    for other, theirs in found:
        if guard_arguments(theirs) is None and (other[-1] == place[-1] or server(theirs) == guarded):
            said = f"{who} can also be reached with no guard, through the entry {'.'.join(other)}."
            yield fault(said, f"Run: pausemesh install {host_name} --guard {other[-1]}")
