"""The command that adds PauseMesh to a host."""

import json
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import click

from ...core.text import visible
from ..settings import DEFAULT_HOME, PREFIX, Settings
from . import host_config, invocation, terminal
from .host_config import NAME, Config, ConfigError
from .hosts import HOSTS, Host, server_command
from .output import print_json

_HOME, _STORE = PREFIX + "HOME", PREFIX + "STORE"


@click.command("install")
@click.argument("name", metavar="HOST", type=click.Choice(list(HOSTS), case_sensitive=False))
@click.option("--print", "only_print", is_flag=True, help="Print the entry, and change nothing.")
@click.option("--config", type=click.Path(path_type=Path), help="The host's config file, if it is elsewhere.")
@click.pass_context
def install(context: click.Context, name: str, only_print: bool, config: Path | None) -> None:
    """Add PauseMesh to Claude Desktop, Claude Code, Cursor or VS Code.

    HOST is claude-desktop, claude-code, cursor or vscode. The rest of its config is kept, and a backup too.
    """
    host, settings = HOSTS[name], invocation.settings()
    try:
        path = config.expanduser().absolute() if config else host.config(sys.platform)
    except RuntimeError:
        raise click.UsageError("No home directory is known for `~`. Give --config a whole path.") from None
    # A store that config.toml names is not pinned in the entry: the server reads that file itself.
    store = context.meta.get("pausemesh.store") or os.environ.get(_STORE)
    ours = _entry(host, settings, store)
    for caveat in _caveats(ours, settings, store):
        terminal.tell(visible(caveat, one_line=True))
    to_paste = json.dumps({host.section: {NAME: ours}}, indent=2)
    if only_print:
        terminal.tell(visible(f"This belongs in {path}:", one_line=True))
        terminal.say(to_paste)
        return
    try:
        found = host_config.read(path, host.section)
        entry = _merged(found, ours)
        changed = entry != found.entry
        backup = host_config.write(found, entry) if changed else None
    except ConfigError as error:
        terminal.say(to_paste)
        raise invocation.Failure(
            f"{error}, so it was left as it is. Paste the entry above into it."
        ) from None
    if invocation.wants_json():
        print_json({"host": name, "path": str(path), "changed": changed, "backup": backup and str(backup)})
    elif changed:
        terminal.say(visible(f"{'Added' if found.entry is None else 'Updated'} PauseMesh in {path}"))
        if backup:
            terminal.say(visible(f"The file as it was: {backup}"))
        terminal.say(host.then)
    else:
        terminal.say(visible(f"PauseMesh is already in {path}. Nothing was changed."))


def _entry(host: Host, settings: Settings, store: str | None) -> dict[str, Any]:
    command, *arguments = server_command()
    entry: dict[str, Any] = {"type": "stdio"} if host.names_transport else {}
    entry |= {"command": command, "args": arguments}
    env: dict[str, str] = {}
    if settings.home != Path(DEFAULT_HOME).expanduser():
        env[_HOME] = str(settings.home)
    # Only a path: any other address may hold a password.
    if store and (file := Path(store).expanduser()).is_absolute():
        env[_STORE] = str(file)
    return entry | ({"env": env} if env else {})


def _merged(found: Config, ours: dict[str, Any]) -> dict[str, Any]:
    before = found.entry or {}
    if "url" in before:
        raise ConfigError(f"{found.path} has an entry `{NAME}` that connects to a server by its URL")
    entry = before | ours
    if "env" in ours:
        entry["env"] = before.get("env", {}) | ours["env"]
    # Without it the host would move to another store, and lose sight of what is pending.
    if (store := host_config.store_argument(before)) and _STORE not in ours.get("env", {}):
        entry["args"] = [*ours["args"], "--store", store]
    return entry


def _caveats(entry: dict[str, Any], settings: Settings, store: str | None) -> Iterator[str]:
    variables = {PREFIX + name.upper() for name in Settings.model_fields} - {_STORE}
    given = {name for name in variables if os.environ.get(name)} | ({_STORE} if store else set[str]())
    if left := sorted(given - {_HOME, *entry.get("env", {})}):
        yield (
            f"Not copied into the entry: {', '.join(left)}. "
            f"For the host's server to have a setting, put it in {settings.home / 'config.toml'}."
        )
    if "archive-v0" in Path(entry["command"]).parts:
        yield "This copy lives in uv's cache, which may be cleared. Use `uv tool install`, and install again."
