"""Checks of each entry that has the guard in front: whether it starts, blocks, and can be gone around."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from fnmatch import fnmatch
from functools import cache
from pathlib import Path
from typing import Any

import anyio.to_thread

from ....gate.policy.file import starter
from ....gate.policy.rules import PolicyError
from ...home import DEFAULT_HOME, PREFIX, SettingsError, read_config
from ...policies import policy_file
from ...settings import Settings
from ..install import config_file, guards, places
from ..install.config_file import Data
from ..install.guard_entry import guard_arguments, unwrapped, words
from ..install.host_config import url_of
from ..install.hosts import HOSTS, Host
from .findings import Finding, Installation, fault, ok, warning

_TRIAL_SECONDS = 60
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
                *_policy(who, entry, dict(parsed[0]).get("--name", ""), settings),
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
    env = {name: value for name, value in os.environ.items() if not name.upper().startswith(PREFIX)}
    with tempfile.TemporaryDirectory(prefix="pausemesh-doctor-", ignore_cleanup_errors=True) as home:
        Path(home, "policy.toml").write_text('default = "deny"', encoding="utf-8")
        try:
            done = subprocess.run(
                [*program, "guard", "--name", "doctor", "--", sys.executable, "-I", "-u", "-c", _STAND_IN],
                input=json.dumps(call).encode() + b"\n",
                capture_output=True,
                env=env | {PREFIX + "HOME": home},
                timeout=_TRIAL_SECONDS,
            )
        except (OSError, ValueError, subprocess.TimeoutExpired):
            return False
    return b"the policy denies it" in done.stdout


def _env(entry: Data) -> Data:
    env: Any = entry.get("env")
    return env if type(env) is dict else {}  # pyright: ignore[reportUnknownVariableType]


def _server(
    who: str, host: Host, entry: Data, flags: list[tuple[str, str]], command: list[str]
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


def _policy(who: str, entry: Data, name: str, settings: Settings | None) -> Iterator[Finding]:
    env = _env(entry)
    home = Path(os.path.expanduser(env.get(PREFIX + "HOME") or DEFAULT_HOME))  # noqa: PTH111 - it never raises
    try:
        written = read_config(str(home / "config.toml"))
        given, url = (env.get(PREFIX + each.upper()) or written.get(each) for each in ("policy", "url"))
        policy = policy_file(home, given and os.path.expanduser(given)).read() or starter()  # noqa: PTH111
    except (PolicyError, SettingsError) as error:
        yield fault(f"{who} has every call blocked. {error}", "Put that right.")
        return
    if settings and (home != settings.home or bool(url) != bool(settings.url)):
        said = f"{who} has another home or server than this shell, so you may not see its pauses here."
        yield warning(said, f"Give {PREFIX}HOME and {PREFIX}URL the same values here and in its entry.")
    if url and not (written.get("api_key") or env.get(PREFIX + "API_KEY")):
        yield warning(
            f"{who} has no key unless the host passes one on.", f"Put `api_key` in {home / 'config.toml'}."
        )
    rules = [rule.matchers for rule in policy.rules if rule.decision != "allow"]
    globs = [glob for each in rules if not (each.command or each.path) for glob in each.tool or ("*",)]
    if not url and policy.default == "allow" and not any(fnmatch(name, g.rsplit("/", 1)[0]) for g in globs):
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
