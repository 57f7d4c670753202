"""Checks that `pausemesh mcp` works, and that each host's entry for it is right."""

import os
import shutil
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import anyio

from ...core.errors import innermost
from ...gate.json_data import Data
from ...server.home import DEFAULT_HOME, KEY_VARIABLE, PREFIX
from ...server.settings import Settings
from ..install import config_file, entries, hosts
from ..install.hosts import HOSTS, HostApp, server_command
from .findings import Finding, Installation, fault, ok, warning

_ROUND_TRIP_SECONDS = 60


async def check_round_trip(installation: Installation) -> list[Finding]:
    command = server_command()
    shown = " ".join(command)
    with (
        tempfile.TemporaryDirectory(prefix="pausemesh-doctor-", ignore_cleanup_errors=True) as home,
        tempfile.TemporaryFile("w+", encoding="utf-8", errors="replace") as log,
    ):
        try:
            with anyio.fail_after(_ROUND_TRIP_SECONDS):
                if await _round_trip(command, home, log):
                    return [ok(f"`{shown}` took a pause and its answer, on a temporary store.")]
            cause = "the answer did not come back"
        except TimeoutError:
            cause = f"no reply in {_ROUND_TRIP_SECONDS} seconds"
        except Exception as error:
            log.seek(0)
            said = log.read().strip().splitlines()
            cause = said[-1] if said else str(innermost(error))
    return [fault(f"`{shown}` failed: {cause}", "Reinstall PauseMesh, then run `pausemesh install` again.")]


async def _round_trip(command: list[str], home: str, log: Any) -> bool:
    from mcp import Client, StdioServerParameters
    from mcp.client.stdio import stdio_client

    # Like a host, the SDK passes on no PAUSEMESH_ variables. So the server sees only this home, and neither
    # the user's store nor their destinations for notices.
    env = {PREFIX + "HOME": home, PREFIX + "OPEN_BROWSER": "false"}
    server = StdioServerParameters(command=command[0], args=command[1:], env=env, cwd=home)
    async with Client(stdio_client(server, errlog=log)) as client:

        async def call(tool: str, **arguments: Any) -> Data:
            body: Any = (await client.call_tool(tool, arguments)).structured_content
            return body

        paused = await call("pause", message="Does it work?", ask=False)
        await call("resume", id=paused.get("id"), token=paused.get("token"), answer="It does")
        return (await call("wait", id=paused.get("id"), seconds=0)).get("answer") == "It does"


def check_entries(installation: Installation) -> list[Finding]:
    found = [each for name, host in HOSTS.items() for each in _check_entry(name, host, installation.settings)]
    return found or [ok(f"No host has an entry. Add one with: pausemesh install {'|'.join(HOSTS)}")]


def _check_entry(name: str, host: HostApp, settings: Settings | None) -> Iterator[Finding]:
    path, again = host.config(sys.platform), f"Run: pausemesh install {name}"
    try:
        entry = entries.find(host, config_file.load(path, host.syntax))
    except config_file.ConfigError as error:
        yield warning(
            f"{host.title} was not checked: {error}.",
            f"Compare it with: pausemesh install {name} --print",
        )
        return
    if entry is None:
        return
    if entries.url_of(entry) is None:
        yield from _check_local_entry(host, entry, settings, again)
    else:
        again += " --url URL"
        yield _check_remote_entry(host, entry, again)
    if host.permissions:
        yield from _check_permissions(host, host.permissions(path), again)


def _check_remote_entry(host: HostApp, entry: Data, again: str) -> Finding:
    """The findings quote neither the URL nor a header, because the user may have written a key into them."""
    if host.remote is None:
        return fault(f"{host.title} has an entry with a URL, which it does not read from its file.", again)
    if "pmk_" in str(entry):
        return warning(f"{host.title} has an API key written in its config file.", again)
    if KEY_VARIABLE in str(entry) and not os.environ.get(KEY_VARIABLE):
        return warning(
            f"{host.title} takes its key from {KEY_VARIABLE}, which is not set in this shell.",
            f"Set it wherever you start {host.title}.",
        )
    return ok(f"{host.title} connects to a server by its URL, which was not tried.")


def _check_permissions(host: HostApp, path: Path, again: str) -> Iterator[Finding]:
    try:
        allowed = config_file.load(path, config_file.JSON).list_at("permissions", "allow")
    except config_file.ConfigError as error:
        yield warning(f"{host.title}'s permissions were not checked: {error}.", "Fix that.")
        return
    if not any(str(rule).startswith(f"mcp__{entries.NAME}") for rule in allowed):
        yield warning(f"{host.title} asks before each call, so one approval takes several prompts.", again)


def _check_local_entry(
    host: HostApp, entry: Data, settings: Settings | None, again: str
) -> Iterator[Finding]:
    path, command = host.config(sys.platform), entry.get("command")
    if "mcp-remote" in str(entry.get("args")):
        yield ok(f"{host.title} connects to a server through mcp-remote, which was not tried.")
    elif not isinstance(command, str) or not command:
        yield fault(f"The entry in {path} has no command.", again)
    elif "${" in command:
        yield warning(f"{host.title} was not checked: its command has a variable that the host fills.", again)
    elif (program := shutil.which(command)) is None:
        yield fault(f"{host.title} starts {command}, which is missing or cannot be run.", again)
    elif interpreter := _missing_interpreter(Path(program)):
        yield fault(f"{host.title} starts {command}, whose Python {interpreter} is missing.", again)
    elif not Path(command).is_absolute():
        yield warning(f"{host.title} looks for {command} on its own PATH, which may not be yours.", again)
    elif settings and _uses_another_store(entry, settings):
        yield warning(
            f"{host.title} has another home or store than this shell, so you may not see its pauses here.",
            f"Give {PREFIX}HOME and {PREFIX}STORE the same values here and in {path}.",
        )
    else:
        yield ok(f"{host.title} starts {command}")
    if Path(str(command)).is_absolute() and (
        location_risk := hosts.location_risk(str(command), host, sys.platform)
    ):
        yield warning(f"{host.title} starts {command}, which {location_risk}.", hosts.REINSTALL_ADVICE)


def _missing_interpreter(script: Path) -> str | None:
    """A virtualenv that was moved, or whose Python was removed, keeps scripts that cannot start."""
    if not os.access(script, os.R_OK):
        return None
    with script.open("rb") as file:
        line = file.readline(4096)
    if not line.startswith(b"#!/") or b"python" not in line:
        return None
    whole = os.fsdecode(line[2:]).strip()
    return None if Path(whole).exists() or Path(whole.split()[0]).exists() else whole


def _uses_another_store(entry: Data, settings: Settings) -> bool:
    env: Data = entry.get("env", {})
    if store := entries.store_argument(entry) or env.get(PREFIX + "STORE"):
        return Path(str(store)).expanduser() != Path(settings.store_address).expanduser()
    home = Path(str(env.get(PREFIX + "HOME") or DEFAULT_HOME)).expanduser()
    return home != settings.home or bool(os.environ.get(PREFIX + "STORE"))
