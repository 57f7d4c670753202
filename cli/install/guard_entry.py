"""Another server's entry with the guard in front of it, and the same entry without."""

from typing import Any, cast

from ...server.home import PREFIX
from .config_file import ConfigError, Data
from .host_config import url_of
from .hosts import HOSTS, HostApp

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
