"""Our entry in a host's list of MCP servers, and the rules that let Claude Code call our tools.

The entry either starts a local server or connects to a team's server. Functions named `with_…` and
`without_…`, here and in the neighbouring modules, return the whole file's new data and write nothing.
"""

from pathlib import Path
from typing import Any

from ...adapters.client.sending import destination
from ...core import Refusal
from ...gate.json_data import Data, dict_at, list_at
from ...server.home import DEFAULT_HOME, PREFIX
from ...server.settings import Settings
from ..invocation import Misuse
from .config_file import ConfigError, ConfigFile
from .hosts import KEY_INPUT, HostApp, server_command

NAME = "pausemesh"

HOME, STORE = PREFIX + "HOME", PREFIX + "STORE"
# Hosts refuse an entry that mixes the two kinds.
_ONLY_LOCAL = ("type", "command", "args", "env", "env_vars", "envFile", "cwd", "required")


def find(host: HostApp, file: ConfigFile) -> Data | None:
    """Our entry, if the file has one. Raises `ConfigError` if it has the wrong shape."""
    for name in ("env", "headers"):
        file.object_at(host.section, NAME, name)
    return file.object_at(host.section).get(NAME)


def with_entry(host: HostApp, file: ConfigFile, entry: Data | None) -> Data:
    """Set our entry, or remove it if `entry` is None."""
    before = find(host, file)
    if entry is None and before is None:
        return file.data
    servers = file.object_at(host.section) | {NAME: entry}
    if entry is None:
        del servers[NAME]
    data = file.data | {host.section: servers}
    if uses_key_input(servers):
        if not any(map(_is_key_input, inputs := file.list_at("inputs"))):
            data["inputs"] = [*inputs, KEY_INPUT]
    elif uses_key_input(before or {}) and "inputs" in data:
        data["inputs"] = [each for each in file.list_at("inputs") if not _is_key_input(each)]
    return data


def uses_key_input(data: Data) -> bool:
    return f"${{input:{KEY_INPUT['id']}}}" in str(data)


def _is_key_input(value: Any) -> bool:
    return dict_at(value).get("id") == KEY_INPUT["id"]


def url_of(entry: Data) -> Any:
    """The entry's URL, or None if it starts a program. `httpUrl` is Gemini CLI's older name for it."""
    return entry.get("url", entry.get("httpUrl"))


def arguments_of(entry: Data) -> list[str]:
    return [str(each) for each in list_at(entry, "args")]


def store_argument(entry: Data) -> str | None:
    """The value of `--store` among the entry's arguments."""
    words = arguments_of(entry)
    for word, following in zip(words, [*words[1:], None], strict=False):
        if word.partition("=")[0] == "--store":
            return word.partition("=")[2] or following
    return None


def store_variables(settings: Settings, store: str | None) -> Data:
    """The variables that give a host's process the same home and store as this shell."""
    env: Data = {}
    if settings.home != Path(DEFAULT_HOME).expanduser():
        env[HOME] = str(settings.home)
    # Only a path is copied, because any other address may contain a password.
    if store and (file := Path(store).expanduser()).is_absolute():
        env[STORE] = str(file)
    return env


def local_entry(host: HostApp, env: Data) -> Data:
    command, *arguments = server_command()
    entry: Data = {"type": "stdio"} if host.names_transport else {}
    entry |= {"command": command, "args": arguments} | host.defaults | host.local_defaults
    return entry | ({"env": env} if env else {})


def mcp_endpoint(url: str, settings: Settings) -> str:
    """The server's MCP URL. `url` may be that already, or the server's base URL."""
    try:
        return destination(url, "", settings.allow_plain_http).url.removesuffix("/mcp") + "/mcp"
    except Refusal as refusal:
        raise Misuse(refusal.message) from None


def bridged_entry(url: str) -> Data:
    """An entry that reaches a URL through `mcp-remote`, for a host that only starts programs."""
    # On Windows, Claude Desktop splits an argument at a space.
    arguments = ["-y", "mcp-remote", url, "--header", "Authorization:${AUTHORIZATION}"]
    plain = ["--allow-http"] if url.lower().startswith("http:") else []
    return {"command": "npx", "args": [*arguments, *plain], "env": {"AUTHORIZATION": "Bearer YOUR-KEY"}}


def merged(host: HostApp, file: ConfigFile, ours: Data) -> Data:
    """Our new entry, together with whatever the user has added to the existing one."""
    before = find(host, file) or {}
    if "url" in ours:
        before = {name: value for name, value in before.items() if name not in (*_ONLY_LOCAL, "httpUrl")}
    elif url_of(before) is not None:
        raise ConfigError(
            f"{file.path} has an entry `{NAME}` that connects to a server by its URL "
            "(`pausemesh uninstall` removes it)"
        )
    theirs = {name: before[name] for name in host.defaults | host.local_defaults if name in before}
    entry = before | ours | theirs
    for name in ours.keys() & {"env", "headers"}:
        # Header names ignore case, so the user's `authorization` would be sent as well as ours.
        kept = {key: value for key, value in before.get(name, {}).items() if key != "authorization"}
        entry[name] = kept | ours[name]
    # Without this the host would switch to another store, and lose the questions that are waiting.
    if (store := store_argument(before)) and STORE not in ours.get("env", {}):
        entry["args"] = [*ours["args"], "--store", store]
    return entry


def to_paste(host: HostApp, entry: Data) -> str:
    data: Data = {host.section: {NAME: entry}}
    if uses_key_input(entry):
        data["inputs"] = [KEY_INPUT]
    return host.syntax.edited("", data).rstrip()


def permission_rules() -> dict[str, str]:
    """Claude Code's rule for each tool, except `restore`, which overwrites files, and `answer_card`."""
    from ...server.mcp.catalog import TOOLS

    return {tool.name: f"mcp__{NAME}__{tool.name}" for tool in TOOLS}


def with_permissions(file: ConfigFile, *, allow: bool) -> Data:
    """Add our rules to the allowed tools, or remove them."""
    before, ours = file.list_at("permissions", "allow"), list(permission_rules().values())
    if allow:
        after = [*before, *(rule for rule in ours if rule not in before)]
    else:
        after = [rule for rule in before if rule not in ours]
    if after == before:
        return file.data
    return file.data | {"permissions": file.object_at("permissions") | {"allow": after}}
