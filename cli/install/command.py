"""The commands that add PauseMesh to a host, and remove it again."""

import os
import sys
from collections.abc import Callable
from datetime import timedelta
from pathlib import Path

import click

from ...core.text import visible
from ...core.times import format_duration
from ...gate.json_data import Data
from ...server.home import KEY_VARIABLE, read_config
from ...server.settings import PREFIX, Settings, load_settings
from .. import invocation, options
from ..invocation import CommandFailed, Misuse, store_flag
from ..ui import terminal
from ..ui.output import print_json
from . import config_file, entries, guards, hooks, hosts
from .config_file import JSON, ConfigError, ConfigFile, Syntax
from .entries import HOME, STORE
from .hosts import HOSTS, HostApp, server_command

_host = click.argument("name", metavar="HOST", type=click.Choice(list(HOSTS), case_sensitive=False))
_config = click.option(
    "--config", type=click.Path(path_type=Path), help="The host's config file, if it is elsewhere."
)


@click.command("install")
@_host
@click.option("--url", metavar="URL", help="Connect to a team's server, instead of starting one.")
@click.option("--hook", is_flag=True, help="Apply the policy to every tool call of a coding agent.")
@click.option("--wait", type=options.duration, help="With --hook: how long a held call waits. Default: 30m.")
@click.option(
    "--guard", multiple=True, metavar="SERVER", help="Apply the policy to one of the host's MCP servers."
)
@click.option("--print", "only_print", is_flag=True, help="Print the entry, and change nothing.")
@_config
def install(
    name: str,
    url: str | None,
    hook: bool,
    wait: timedelta | None,
    guard: tuple[str, ...],
    only_print: bool,
    config: Path | None,
) -> None:
    """Add PauseMesh to an MCP host.

    HOST is claude-desktop, claude-code, codex, cursor, gemini or vscode. The rest of its config is kept, and
    a backup is made. In Claude Code, this also allows every PauseMesh tool except restore.
    """
    host = HOSTS[name]
    path = _path(host, config)
    if wait is not None and not hook:
        raise Misuse("--wait is for the hook. Add --hook.")
    if wait is not None and wait > hooks.LONGEST_WAIT:
        raise Misuse(f"Hosts cannot wait that long. Give --wait up to {format_duration(hooks.LONGEST_WAIT)}.")
    if hook or guard:
        _install_gates(
            name, path, hook, None if wait is None else format_duration(wait), guard, url, only_print
        )
        return
    ours = _local_entry(host) if url is None else _remote_entry(host, url, path)
    if only_print:
        _tell(f"This belongs in {path}:")
        terminal.say(entries.to_paste(host, ours))
        if host.permissions:
            rules = ", ".join(entries.permission_rules().values())
            _tell(f"These belong under permissions.allow in {host.permissions(path)}: {rules}")
        return
    try:
        file = config_file.load(path, host.syntax)
        wanted = entries.with_entry(host, file, entries.merged(host, file, ours))
        verb = "Added" if entries.find(host, file) is None else "Updated"
        report = {"host": name} | _write(file, wanted, f"{verb} PauseMesh in {path}")
    except ConfigError as error:
        terminal.say(entries.to_paste(host, ours))
        raise CommandFailed(f"{error}, so it was left as it is. Paste the entry above into it.") from None
    if host.permissions:
        report["permissions"] = _allow_tools(host.permissions(path), path)
        report["changed"] |= report["permissions"]["changed"]
    if not report["changed"]:
        _say(f"PauseMesh is already in {path}. Nothing was changed.")
    if url is not None:
        _say("Get a key from the server's operator, who makes it with: pausemesh key add NAME --role host")
        if entries.uses_key_input(ours):
            _say(f"{host.title} asks for the key once, and keeps it.")
        else:
            report["key_variable"] = KEY_VARIABLE
            _say(f"Set the variable {KEY_VARIABLE} to that key, wherever you start {host.title}.")
    if report["changed"]:
        _say(host.next_step)
    if invocation.wants_json():
        print_json(report)


@click.command("uninstall")
@_host
@_config
def uninstall(name: str, config: Path | None) -> None:
    """Remove PauseMesh from an MCP host.

    HOST is as for install. The rest of its config is kept, and so is your store.
    """
    host = HOSTS[name]
    path = _path(host, config)
    try:
        file = config_file.load(path, host.syntax)
        rest = guards.without_guards(host, file, entries.with_entry(host, file, None))
        # Each file is written only once, so that its backup is the file as the user had it.
        hooks_at = name in hooks.SETTINGS and hooks.SETTINGS[name].file(path)
        rest = hooks.without_hook(name, file, rest) if hooks_at == path else rest
        report = {"host": name} | _remove("PauseMesh", file, rest)
        if host.permissions:
            file = config_file.load(host.permissions(path), JSON)
            rest = hooks.without_hook(name, file, entries.with_permissions(file, allow=False))
            report["permissions"] = _remove("PauseMesh", file, rest)
            report["changed"] |= report["permissions"]["changed"]
        elif hooks_at and hooks_at != path:
            file = config_file.load(hooks_at, JSON)
            report["hook"] = _remove("the hook", file, hooks.without_hook(name, file, file.data))
            report["changed"] |= report["hook"]["changed"]
    except ConfigError as error:
        raise CommandFailed(
            f"{error}, so it was left as it is. Fix that, or remove the pausemesh entries by hand."
        ) from None
    if report["changed"]:
        _say(f"Start {host.title} again. Your pauses are kept.")
    else:
        _say(f"PauseMesh is not in {path}. Nothing was changed.")
    if invocation.wants_json():
        print_json(report)


def _path(host: HostApp, config: Path | None) -> Path:
    try:
        return config.expanduser().absolute() if config else host.config(sys.platform)
    except RuntimeError:
        raise click.UsageError(
            "No home directory is known for `~`. Give --config an absolute path."
        ) from None


def _local_entry(host: HostApp) -> Data:
    if not store_flag() and load_settings().url:
        refusal = invocation.needs_a_store("install").message
        raise Misuse(f"{refusal} To connect {host.title} to that server, give --url.")
    settings = invocation.settings()
    # A store that is named in config.toml is not copied into the entry, as the server reads that file itself.
    store = store_flag() or os.environ.get(STORE)
    env = entries.store_variables(settings, store)
    variables = {PREFIX + name.upper() for name in Settings.model_fields}
    given = {name for name in variables if (store if name == STORE else os.environ.get(name))}
    if left_out := sorted(given - {HOME, *env}):
        _tell(
            f"Not copied into the entry: {', '.join(left_out)}. "
            f"To give the host's server a setting, put it in {settings.home / 'config.toml'}."
        )
    _warn_of_location(host)
    return entries.local_entry(host, env)


def _remote_entry(host: HostApp, url: str, path: Path) -> Data:
    if store_flag():
        raise Misuse("A team's server has its own store. Give --url or --store, not both.")
    endpoint = entries.mcp_endpoint(url, load_settings())
    if host.remote is not None:
        return {"url": endpoint} | host.remote | host.defaults
    terminal.say(entries.to_paste(host, entries.bridged_entry(endpoint)))
    raise CommandFailed(
        f"{host.title} takes neither a URL nor a reference to a key in its file, so nothing was changed. "
        f"To connect it through npm's mcp-remote, paste the entry above into {path}, and fill in your key."
    )


def _warn_of_location(host: HostApp) -> None:
    if risk := hosts.location_risk(server_command()[0], host, sys.platform):
        _tell(f"This copy {risk}. {hosts.REINSTALL_ADVICE}")


def _install_gates(
    name: str,
    path: Path,
    hook: bool,
    wait: str | None,
    servers: tuple[str, ...],
    url: str | None,
    only_print: bool,
) -> None:
    if url is not None:
        raise Misuse(
            "A hook or guard finds a team's server by `url` in config.toml. Set that, and leave out --url."
        )
    host, settings = HOSTS[name], invocation.settings(allow_server=True)
    if hook and name not in hooks.SETTINGS:
        raise Misuse(f"--hook is for {', '.join(hooks.SETTINGS)}. In {host.title}, use --guard SERVER.")
    store = store_flag() or os.environ.get(STORE)
    pinned = guards.pinned_settings(settings, store)
    report: Data = {"host": name}
    if servers:
        report |= {"guarded": servers} | _add_gate(
            f"the guard for {', '.join(servers)}",
            path,
            host.syntax,
            lambda file: guards.with_guards(host, file, servers, pinned),
            (lambda wanted: guards.only_entries(host, wanted, servers)) if only_print else None,
        )
    if hook:
        at = hooks.SETTINGS[name].file(path)

        def with_hook(file: ConfigFile) -> Data:
            return hooks.with_hook(name, file, server_command()[:-1], pinned, sys.platform, wait)

        hook_alone = with_hook(ConfigFile(at, JSON, None, {}))
        syntax = host.syntax if at == path else JSON
        report["hook"] = _add_gate(
            "the hook", at, syntax, with_hook, (lambda _: hook_alone) if only_print else None
        )
        report["changed"] = report.get("changed") or report["hook"]["changed"]
    if hook and name == "gemini":
        warning = "Gemini CLI loads no hook in a folder that it does not trust, so no call is judged there."
        _tell(f"{warning} {hooks.GEMINI_TRUST_ADVICE}")
    config = settings.home / "config.toml"
    if settings.url and not read_config(str(config)).get("api_key"):
        _tell(f"People are asked at {settings.url}. Put an agent's key for it in {config}, as `api_key`.")
    if store and not settings.url and STORE not in pinned:
        _tell(f"The store's address is not copied into the entry. Put it in {config}, as `store`.")
    _warn_of_location(host)
    if report["changed"]:
        _say(hooks.SETTINGS[name].next_step if hook else host.next_step)
        if not (settings.policy or (settings.home / "policy.toml").exists()):
            _say("The built-in rules apply. To read them: pausemesh policy show")
    if invocation.wants_json() and not only_print:
        print_json(report)


def _add_gate(
    what: str,
    path: Path,
    syntax: Syntax,
    change: Callable[[ConfigFile], Data],
    part_to_print: Callable[[Data], Data] | None,
) -> Data:
    """Apply `change` to the file. If `part_to_print` is given, only print that part of the result."""
    try:
        file = config_file.load(path, syntax)
        wanted = change(file)
        if part_to_print:
            _tell(f"This belongs in {path}:")
            terminal.say(syntax.edited("", part_to_print(wanted)).rstrip())
            return {"changed": False}
        if wanted == file.data:
            _say(f"{path} already has {what}. Nothing was changed.")
        return _write(file, wanted, f"Put {what} in {path}")
    except ConfigError as error:
        raise CommandFailed(f"{error}. Nothing in it was changed.") from None


def _allow_tools(path: Path, config: Path) -> Data:
    rules = entries.permission_rules()
    try:
        file = config_file.load(path, JSON)
        report = _write(
            file, entries.with_permissions(file, allow=True), f"Allowed {', '.join(rules)} in {path}"
        )
    except ConfigError as error:
        terminal.say(JSON.edited("", {"permissions": {"allow": list(rules.values())}}).rstrip())
        raise CommandFailed(
            f"PauseMesh is in {config}. But {error}, so it was left as it is. "
            "Paste the rules above into it, or the host will ask you before each call."
        ) from None
    if report["changed"]:
        _say("An approval now takes one prompt. restore is not allowed, because it overwrites files.")
    return report | {"allowed": list(rules.values())}


def _remove(what: str, file: ConfigFile, rest: Data) -> Data:
    return _write(file, rest, f"Removed {what} from {file.path}", config_file.revert)


def _write(
    file: ConfigFile,
    data: Data,
    message: str,
    save: Callable[[ConfigFile, Data], Path | None] = config_file.save,
) -> Data:
    """Save the file and print `message`, if `data` changes it. Returns the report for `--json`."""
    changed = data != file.data
    backup = save(file, data) if changed else None
    if changed:
        _say(message)
    if backup:
        _say(f"The previous file is kept as {backup}")
    return {"path": str(file.path), "changed": changed, "backup": backup and str(backup)}


def _say(text: str) -> None:
    if not invocation.wants_json():
        terminal.say(visible(text))


def _tell(text: str) -> None:
    terminal.tell(visible(text, one_line=True))
