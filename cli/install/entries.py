"""What our entry says: a program to start here, or a team's server to connect to."""

from pathlib import Path

from ...adapters.client.destination import destination
from ...core import Refusal
from ...server.home import DEFAULT_HOME, PREFIX
from ...server.settings import Settings
from ..invocation import Misuse
from . import host_config
from .config_file import ConfigError, Data
from .host_config import NAME, Config
from .hosts import HostApp, server_command

HOME, STORE = PREFIX + "HOME", PREFIX + "STORE"
# Hosts refuse an entry that mixes the two kinds.
_ONLY_LOCAL = ("type", "command", "args", "env", "env_vars", "envFile", "cwd", "required")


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
    elif host_config.url_of(before) is not None:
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
    if (store := host_config.store_argument(before)) and STORE not in ours.get("env", {}):
        entry["args"] = [*ours["args"], "--store", store]
    return entry


def to_paste(host: HostApp, entry: Data) -> str:
    data: Data = {host.section: {NAME: entry}}
    if host_config.uses_key_input(entry):
        data["inputs"] = [host_config.KEY_INPUT]
    return host.syntax.edited("", data).rstrip()
