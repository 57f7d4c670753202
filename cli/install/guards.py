"""Wraps another server's entry so that the host starts the guard in front of it, and unwraps it again."""

import os
from collections.abc import Iterator, Sequence
from contextlib import suppress

from ...gate.json_data import Data, dict_at
from ...server.home import PREFIX
from ...server.settings import Settings
from . import config_file
from .config_file import ConfigError, ConfigFile
from .entries import NAME, arguments_of, store_variables, url_of
from .hosts import HOSTS, HostApp, server_command

_PINNED = tuple(PREFIX + name for name in ("HOME", "STORE", "URL", "POLICY"))
"""The settings that may be written into an entry. None of them is a secret."""

# Headers move into variables. A host expands references such as ${TOKEN} in `env` as it did in `headers`.
_HEADER_VARIABLE = "GUARD_HEADER_"
_SIGN_IN_KEYS = (
    *("oauth", "oauth_resource", "auth", "authProviderType", "scopes"),
    *("headersHelper", "http_headers_helper"),
)
_ONLY_REMOTE = ("url", "httpUrl", "headers", "http_headers", "env_http_headers", "bearer_token_env_var")

Place = tuple[str, ...]


def guard_arguments(entry: Data) -> tuple[list[tuple[str, str]], list[str]] | None:
    """The guard's flags with their values, and the server's command. None if the entry has no guard."""
    given = arguments_of(entry)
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


def _wrapped(host: HostApp, name: str, entry: Data, program: list[str], pinned: Data) -> Data:
    """`program` starts `pausemesh`. An error's message completes a sentence about the entry."""
    env, passed = dict_at(entry, "env"), list[str]()
    if found := guard_arguments(entry):
        flags, command = found
        arguments = [word for flag in flags for word in flag if word] + (["--", *command] if command else [])
        return _with_command(entry, program, arguments, env | pinned)
    if isinstance(url := url_of(entry), str) and "command" not in entry:
        if entry.get("type", "http") not in ("http", "streamable-http", "streamableHttp"):
            raise ConfigError("uses another transport than stdio or Streamable HTTP")
        if entry.keys() & _SIGN_IN_KEYS:
            raise ConfigError(
                "signs in through the host, which the guard cannot do. Give it a token in a header"
            )
        arguments = ["--url", url]
        for number, (header, value) in enumerate(dict_at(entry, _headers_key(host)).items(), 1):
            env = env | {f"{_HEADER_VARIABLE}{number}": value}
            arguments += ["--header-env", f"{header}={_HEADER_VARIABLE}{number}"]
        for header, variable in dict_at(entry, "env_http_headers").items():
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
    if passed := [*passed, *_browser_variables(host)]:
        entry = entry | {"env_vars": [*entry.get("env_vars", []), *passed]}
    return _with_command(entry, program, ["--name", name, *arguments], pinned | env)


def _with_command(entry: Data, program: list[str], arguments: list[str], env: Data) -> Data:
    started = entry | {"command": program[0], "args": [*program[1:], "guard", *arguments]}
    return started | ({"env": env} if env else {})


def unwrapped(host: HostApp, entry: Data) -> Data:
    """An entry that is equivalent to the one before wrapping. Only a backup has its exact spelling."""
    if (found := guard_arguments(entry)) is None:
        return entry
    flags, command = found
    env = {name: value for name, value in dict_at(entry, "env").items() if name not in _PINNED}
    rest = {key: value for key, value in entry.items() if key not in ("command", "args", "env", "env_vars")}
    if command:
        passed, ours = list(entry.get("env_vars", [])), _browser_variables(host)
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
            rest[_headers_key(host)] = dict_at(rest, _headers_key(host)) | {header: env[variable]}
        elif flag == "--header-env" and host is HOSTS["codex"]:
            rest["env_http_headers"] = dict_at(rest, "env_http_headers") | {header: variable}
        elif flag == "--bearer-env" and host is HOSTS["codex"]:
            rest["bearer_token_env_var"] = value
        elif flag in ("--header-env", "--bearer-env"):
            return entry  # This was written by hand, and the host's file has no other way to express it.
    is_typed = "type" in rest or host is HOSTS["gemini"]
    return rest | ({"type": "http"} if is_typed else {})


def _headers_key(host: HostApp) -> str:
    return "http_headers" if host is HOSTS["codex"] else "headers"


def _browser_variables(host: HostApp) -> list[str]:
    return host.local_defaults.get("env_vars", [])


def servers(host: HostApp, data: Data) -> Iterator[tuple[Place, Data]]:
    """Each entry with its path of keys in the file. Claude Code keeps each project's servers there too."""
    sections: list[Place] = [(host.section,)]
    if host is HOSTS["claude-code"]:
        sections += [("projects", project, host.section) for project in dict_at(data, "projects")]
    for section in sections:
        for name in dict_at(data, *section):
            if entry := dict_at(data, *section, name):
                yield (*section, name), entry


def with_guards(host: HostApp, file: ConfigFile, names: Sequence[str], pinned: Data) -> Data:
    """Wrap every entry with one of these names, since a project's entry would replace the user's."""
    data, found = file.data, [each for each in servers(host, file.data) if each[0][-1] != NAME]
    for name in names:
        if not (named := [(place, entry) for place, entry in found if place[-1] == name]):
            known = ", ".join(sorted({place[-1] for place, _ in found})) or "none"
            raise ConfigError(f"{file.path} has no server `{name}` to guard (it has: {known})")
        for place, entry in named:
            try:
                data = _put(data, place, _wrapped(host, name, entry, server_command()[:-1], pinned))
            except ConfigError as error:
                raise ConfigError(f"`{name}` in {file.path} {error}") from None
    return data


def without_guards(host: HostApp, file: ConfigFile, data: Data) -> Data:
    """Unwrap each guarded entry. It is restored from a backup, unless the user has changed it since."""
    for place, entry in list(servers(host, data)):
        if (plain := unwrapped(host, entry)) != entry:
            data = _put(data, place, next(_originals(host, file, place, plain), plain))
    return data


def _originals(host: HostApp, file: ConfigFile, place: Place, plain: Data) -> Iterator[Data]:
    for backup in config_file.read_backups(file):
        with suppress(ConfigError):
            old = dict_at(backup.data, *place)
            again = _wrapped(host, place[-1], old, ["pausemesh"], {})
            if guard_arguments(old) is None and unwrapped(host, again) == plain:
                yield old


def pinned_settings(settings: Settings, store: str | None) -> Data:
    """The settings of this shell that decide where a gate asks, and by which rules.

    They are written into the host's config, because a host passes on few of its own variables.
    """
    pinned = store_variables(settings, store)
    for name, value in ((PREFIX + "URL", settings.url), (PREFIX + "POLICY", settings.policy)):
        if value and os.environ.get(name):
            pinned[name] = str(value)
    return pinned


def only_entries(host: HostApp, data: Data, names: Sequence[str]) -> Data:
    """The entries with these names, without the rest of the file."""
    kept: Data = {}
    for place, entry in servers(host, data):
        kept = _put(kept, place, entry) if place[-1] in names else kept
    return kept


def _put(data: Data, place: Place, entry: Data) -> Data:
    return data | {place[0]: _put(dict_at(data, *place[:1]), place[1:], entry)} if place else entry
