"""`install --guard` and its undoing: another server's entry with the guard in front of it, and without."""

import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, cast

from ...server.home import DEFAULT_HOME, PREFIX, read_config
from ...server.settings import Settings
from . import config_file, hosts
from .config_file import ConfigError, ConfigFile, Data
from .entries import NAME, url_of
from .hosts import HOSTS, HostApp, server_command

PINNED = tuple(PREFIX + name for name in ("HOME", "STORE", "URL", "POLICY"))
"""The settings that an entry may carry. None of them is a secret."""

# A host fills in its own references, such as ${TOKEN}, in `env` as it did in `headers`.
_HEADER_VARIABLE = "GUARD_HEADER_"
_SIGNS_IN = (
    "oauth",
    "auth",
    "authProviderType",
    "scopes",
    "oauth_resource",
    "headersHelper",
    "http_headers_helper",
)
_ONLY_REMOTE = ("url", "httpUrl", "headers", "http_headers", "env_http_headers", "bearer_token_env_var")

Place = tuple[str, ...]


def words(value: Any) -> list[str]:
    return [str(each) for each in cast("list[Any]", value)] if isinstance(value, list) else []


def _table(value: Any) -> Data:
    return cast("Data", value) if isinstance(value, dict) else {}


def guard_arguments(entry: Data) -> tuple[list[tuple[str, str]], list[str]] | None:
    """The guard's flags with their values, and the server's command. None if the entry has no guard."""
    given = words(entry.get("args"))
    if given[:2] == ["-m", "pausemesh.server"]:
        given = given[2:]
    elif "pausemesh" not in str(entry.get("command")).replace("\\", "/").rpartition("/")[2]:
        return None
    if given[:1] != ["guard"]:
        return None
    flags: list[tuple[str, str]] = []
    rest = given[1:]
    while rest and rest[0].startswith("-") and (word := rest.pop(0)) != "--":
        flag, is_joined, value = word.partition("=")
        flags.append((flag, value if is_joined or flag == "--json" or not rest else rest.pop(0)))
    return flags, rest


def wrapped(host: HostApp, name: str, entry: Data, program: list[str], pinned: Data) -> Data:
    """`program` starts `pausemesh`. The error completes a sentence that begins with the entry's name."""
    env, passed = _table(entry.get("env")), list[str]()
    if found := guard_arguments(entry):
        flags, command = found
        arguments = [word for flag in flags for word in flag if word] + (["--", *command] if command else [])
        return _started(entry, program, arguments, env | pinned)
    if isinstance(url := url_of(entry), str) and "command" not in entry:
        if entry.get("type", "http") not in ("http", "streamable-http", "streamableHttp"):
            raise ConfigError("uses another transport than stdio or Streamable HTTP")
        if entry.keys() & _SIGNS_IN:
            raise ConfigError(
                "signs in through the host, which the guard cannot do. Give it a token in a header"
            )
        arguments = ["--url", url]
        for number, (header, value) in enumerate(_table(entry.get(_headers_key(host))).items(), 1):
            env = env | {f"{_HEADER_VARIABLE}{number}": value}
            arguments += ["--header-env", f"{header}={_HEADER_VARIABLE}{number}"]
        for header, variable in _table(entry.get("env_http_headers")).items():
            arguments += ["--header-env", f"{header}={variable}"]
            passed.append(variable)
        if variable := entry.get("bearer_token_env_var"):
            arguments += ["--bearer-env", variable]
            passed.append(variable)
        entry = {key: value for key, value in entry.items() if key not in _ONLY_REMOTE}
        if "type" in entry:
            entry["type"] = "stdio"
    elif isinstance(entry.get("command"), str) and isinstance(entry.get("args", []), list):
        arguments = ["--", entry["command"], *entry.get("args", [])]
    else:
        raise ConfigError("has neither a command with its list of arguments nor a URL")
    if passed := [*passed, *_for_the_browser(host)]:
        entry = entry | {"env_vars": [*entry.get("env_vars", []), *passed]}
    return _started(entry, program, ["--name", name, *arguments], pinned | env)


def _started(entry: Data, program: list[str], arguments: list[str], env: Data) -> Data:
    started = entry | {"command": program[0], "args": [*program[1:], "guard", *arguments]}
    return started | ({"env": env} if env else {})


def unwrapped(host: HostApp, entry: Data) -> Data:
    """It means what the entry did before. Only a backup knows how that was spelt."""
    if (found := guard_arguments(entry)) is None:
        return entry
    flags, command = found
    env = {name: value for name, value in _table(entry.get("env")).items() if name not in PINNED}
    rest = {key: value for key, value in entry.items() if key not in ("command", "args", "env", "env_vars")}
    if command:
        passed, ours = list(entry.get("env_vars", [])), _for_the_browser(host)
        for at in reversed(range(len(passed))):
            if ours and passed[at : at + len(ours)] == ours:
                del passed[at : at + len(ours)]
                break
        parts = {"command": command[0], "args": command[1:], "env": env, "env_vars": passed}
        return rest | {key: value for key, value in parts.items() if value}
    for flag, value in flags:
        header, _, variable = value.partition("=")
        if flag == "--url":
            rest["url"] = value
        elif flag == "--header-env" and variable in env:
            rest[_headers_key(host)] = _table(rest.get(_headers_key(host))) | {header: env[variable]}
        elif flag == "--header-env" and host is HOSTS["codex"]:
            rest["env_http_headers"] = _table(rest.get("env_http_headers")) | {header: variable}
        elif flag == "--bearer-env" and host is HOSTS["codex"]:
            rest["bearer_token_env_var"] = value
        elif flag in ("--header-env", "--bearer-env"):
            return entry  # Written by hand, and the host's file has no other way to say it.
    is_typed = "type" in rest or host is HOSTS["gemini"]
    return rest | ({"type": "http"} if is_typed else {})


def _headers_key(host: HostApp) -> str:
    return "http_headers" if host is HOSTS["codex"] else "headers"


def _for_the_browser(host: HostApp) -> list[str]:
    return words(host.local_defaults.get("env_vars"))


def servers(host: HostApp, data: Data) -> Iterator[tuple[Place, Data]]:
    """Each entry, by its keys in the file. Claude Code also keeps each project's own there."""
    sections: list[Place] = [(host.section,)]
    if host is HOSTS["claude-code"]:
        sections += [("projects", project, host.section) for project in _at(data, ("projects",))]
    for section in sections:
        yield from (
            ((*section, name), entry) for name in _at(data, section) if (entry := _at(data, (*section, name)))
        )


def with_guards(host: HostApp, file: ConfigFile, names: Sequence[str], pinned: Data) -> Data:
    """All that the file is to hold. A project's entry replaces the user's, so all of a name count."""
    data, found = file.data, [each for each in servers(host, file.data) if each[0][-1] != NAME]
    for name in names:
        if not (named := [(place, entry) for place, entry in found if place[-1] == name]):
            known = ", ".join(sorted({place[-1] for place, _ in found})) or "none"
            raise ConfigError(f"{file.path} has no server `{name}` to guard (it has: {known})")
        for place, entry in named:
            try:
                data = _put(data, place, wrapped(host, name, entry, server_command()[:-1], pinned))
            except ConfigError as error:
                raise ConfigError(f"`{name}` in {file.path} {error}") from None
    return data


def without_guards(host: HostApp, file: ConfigFile, data: Data) -> Data:
    """`data`, with each guarded entry as a backup spells it, unless the user has changed it since."""
    for place, entry in list(servers(host, data)):
        if (plain := unwrapped(host, entry)) != entry:
            data = _put(data, place, next(_originals(host, file, place, plain), plain))
    return data


def _originals(host: HostApp, file: ConfigFile, place: Place, plain: Data) -> Iterator[Data]:
    for backup in config_file.backups(file):
        with suppress(ConfigError):
            old = _at(backup.data, place)
            again = wrapped(host, place[-1], old, ["pausemesh"], {})
            if guard_arguments(old) is None and unwrapped(host, again) == plain:
                yield old


def pinned_settings(settings: Settings, store: str | None) -> Data:
    """Those of this shell that decide where a guard asks, and by which rules. A host passes few on."""
    pinned: Data = {}
    if settings.home != Path(DEFAULT_HOME).expanduser():
        pinned["HOME"] = str(settings.home)
    # Only a path: any other address may hold a password.
    if store and (file := Path(store).expanduser()).is_absolute():
        pinned["STORE"] = str(file)
    for name, value in (("URL", settings.url), ("POLICY", settings.policy)):
        if value and os.environ.get(PREFIX + name):
            pinned[name] = str(value)
    return {PREFIX + name: value for name, value in pinned.items()}


def caveats(host: HostApp, settings: Settings, store: str | None, pinned: Data) -> Iterator[str]:
    config = settings.home / "config.toml"
    if settings.url and not read_config(str(config)).get("api_key"):
        yield f"People are asked at {settings.url}. Put an agent's key for it in {config}, as `api_key`."
    if store and not settings.url and PREFIX + "STORE" not in pinned:
        yield f"The store's address is not copied into the entry. Put it in {config}, as `store`."
    if risk := hosts.risk(server_command()[0], host, sys.platform):
        yield f"This copy {risk}. {hosts.REINSTALL}"


def only(host: HostApp, data: Data, names: Sequence[str]) -> Data:
    """The entries of these names, and nothing else of the file."""
    kept: Data = {}
    for place, entry in servers(host, data):
        kept = _put(kept, place, entry) if place[-1] in names else kept
    return kept


def _at(data: Any, place: Place) -> Data:
    for name in place:
        data = cast("Data", data).get(name) if isinstance(data, dict) else None
    return cast("Data", data) if isinstance(data, dict) else {}


def _put(data: Data, place: Place, entry: Data) -> Data:
    return data | {place[0]: _put(_at(data, place[:1]), place[1:], entry)} if place else entry
