"""`install --guard`, and its undoing: finding a server in a host's file, and what its guard must be told."""

import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, cast

from ...server.home import DEFAULT_HOME, PREFIX, read_config
from ...server.settings import Settings
from . import config_file, places
from .config_file import ConfigError, ConfigFile, Data
from .guard_entry import guard_arguments, unwrapped, wrapped
from .host_config import NAME
from .hosts import HOSTS, HostApp, server_command

Place = tuple[str, ...]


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
    if risk := places.risk(server_command()[0], host, sys.platform):
        yield f"This copy {risk}. {places.REINSTALL}"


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
