"""Our entry in a host's list of MCP servers: a program to start here, or a team's server to connect to."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, cast

from ...adapters.client.sending import destination
from ...core import Refusal
from ...server.home import DEFAULT_HOME, PREFIX
from ...server.settings import Settings
from ..invocation import Misuse
from . import config_file
from .config_file import JSON, ConfigError, ConfigFile, Data, Syntax
from .hosts import KEY_INPUT, HostApp, server_command

NAME = "pausemesh"

HOME, STORE = PREFIX + "HOME", PREFIX + "STORE"
# Hosts refuse an entry that mixes the two kinds.
_ONLY_LOCAL = ("type", "command", "args", "env", "env_vars", "envFile", "cwd", "required")


@dataclass(frozen=True)
class Config:
    file: ConfigFile
    section: str
    entry: Data | None


def read(path: Path, section: str, syntax: Syntax = JSON) -> Config:
    file = config_file.load(path, syntax)
    for name in ("env", "headers"):
        file.object_at(section, NAME, name)
    return Config(file, section, file.object_at(section).get(NAME))


def with_entry(config: Config, entry: Data | None) -> Data:
    """All that the file is to hold. With no entry, ours is taken out."""
    file = config.file
    if entry is None and config.entry is None:
        return file.data
    servers = file.object_at(config.section) | {NAME: entry}
    if entry is None:
        del servers[NAME]
    data = file.data | {config.section: servers}
    if uses_key_input(servers):
        if not any(map(_is_key_input, inputs := file.list_at("inputs"))):
            data["inputs"] = [*inputs, KEY_INPUT]
    elif uses_key_input(config.entry or {}) and "inputs" in data:
        data["inputs"] = [each for each in file.list_at("inputs") if not _is_key_input(each)]
    return data


def write(config: Config, entry: Data) -> Path | None:
    """Returns the backup, if there was a file to back up."""
    return config_file.save(config.file, with_entry(config, entry))


def uses_key_input(data: Data) -> bool:
    return f"${{input:{KEY_INPUT['id']}}}" in str(data)


def _is_key_input(value: Any) -> bool:
    return isinstance(value, dict) and cast("Data", value).get("id") == KEY_INPUT["id"]


def url_of(entry: Data) -> Any:
    """None if the entry starts a program. `httpUrl` is Gemini CLI's older name for it."""
    return entry.get("url", entry.get("httpUrl"))


def store_argument(entry: dict[str, Any]) -> str | None:
    """The value of `--store` among the entry's arguments."""
    given: Any = entry.get("args")
    words = [str(word) for word in cast("list[Any]", given)] if isinstance(given, list) else []
    for word, following in zip(words, [*words[1:], None], strict=False):
        if word.partition("=")[0] == "--store":
            return word.partition("=")[2] or following
    return None


def local(host: HostApp, settings: Settings, store: str | None) -> Data:
    command, *arguments = server_command()
    entry: Data = {"type": "stdio"} if host.names_transport else {}
    entry |= {"command": command, "args": arguments} | host.defaults | host.local_defaults
    env: dict[str, str] = {}
    if settings.home != Path(DEFAULT_HOME).expanduser():
        env[HOME] = str(settings.home)
    # Only a path: any other address may hold a password.
    if store and (file := Path(store).expanduser()).is_absolute():
        env[STORE] = str(file)
    return entry | ({"env": env} if env else {})


def endpoint(url: str, settings: Settings) -> str:
    """The server's MCP address, from that or from the server's own."""
    try:
        return destination(url, "", settings.allow_plain_http).url.removesuffix("/mcp") + "/mcp"
    except Refusal as refusal:
        raise Misuse(refusal.message) from None


def remote(host: HostApp, url: str) -> Data | None:
    return None if host.remote is None else {"url": url} | host.remote | host.defaults


def bridged(url: str) -> Data:
    """For a host that only starts programs. The user fills in the key."""
    # On Windows, Claude Desktop splits an argument at a space.
    arguments = ["-y", "mcp-remote", url, "--header", "Authorization:${AUTHORIZATION}"]
    plain = ["--allow-http"] if url.lower().startswith("http:") else []
    return {"command": "npx", "args": [*arguments, *plain], "env": {"AUTHORIZATION": "Bearer YOUR-KEY"}}


def merged(host: HostApp, found: Config, ours: Data) -> Data:
    """Ours, with what the user has added to the entry that is there."""
    before = found.entry or {}
    if "url" in ours:
        before = {name: value for name, value in before.items() if name not in (*_ONLY_LOCAL, "httpUrl")}
    elif url_of(before) is not None:
        raise ConfigError(
            f"{found.file.path} has an entry `{NAME}` that connects to a server by its URL "
            "(`pausemesh uninstall` takes it out)"
        )
    theirs = {name: before[name] for name in host.defaults | host.local_defaults if name in before}
    entry = before | ours | theirs
    for name in ours.keys() & {"env", "headers"}:
        # A header's name has no case, and two spellings would both be sent.
        kept = {key: value for key, value in before.get(name, {}).items() if key != "authorization"}
        entry[name] = kept | ours[name]
    # Without it the host would move to another store, and lose sight of what is pending.
    if (store := store_argument(before)) and STORE not in ours.get("env", {}):
        entry["args"] = [*ours["args"], "--store", store]
    return entry


def to_paste(host: HostApp, entry: Data) -> str:
    data: Data = {host.section: {NAME: entry}}
    if uses_key_input(entry):
        data["inputs"] = [KEY_INPUT]
    return host.syntax.edited("", data).rstrip()
