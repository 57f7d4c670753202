"""The commands that add PauseMesh to a host, and take it out again."""

import os
import sys
from collections.abc import Callable, Iterator
from pathlib import Path

import click

from ...core.text import visible
from ...server.settings import PREFIX, Settings, load_settings
from .. import invocation
from ..invocation import CommandFailed, Misuse
from ..ui import terminal
from ..ui.output import print_json
from . import config_file, entries, guards, hooks, hosts
from .config_file import JSON, ConfigError, Data
from .entries import HOME, STORE
from .hosts import HOSTS, KEY_VARIABLE, HostApp, server_command

_host = click.argument("name", metavar="HOST", type=click.Choice(list(HOSTS), case_sensitive=False))
_config = click.option(
    "--config", type=click.Path(path_type=Path), help="The host's config file, if it is elsewhere."
)


@click.command("install")
@_host
@click.option("--url", metavar="URL", help="Connect to a team's server, and start none here.")
@click.option("--hook", is_flag=True, help="Apply the policy to every tool call of a coding agent.")
@click.option(
    "--guard", multiple=True, metavar="SERVER", help="Put the guard before a server that the host has."
)
@click.option("--print", "only_print", is_flag=True, help="Print the entry, and change nothing.")
@_config
def install(
    name: str, url: str | None, hook: bool, guard: tuple[str, ...], only_print: bool, config: Path | None
) -> None:
    """Add PauseMesh to an MCP host.

    HOST is claude-desktop, claude-code, codex, cursor, gemini or vscode. The rest of its config is kept, and
    a backup too. In Claude Code it also allows our tools, except restore.
    """
    host = HOSTS[name]
    path = _path(host, config)
    if hook or guard:
        _install_gates(name, path, hook, guard, url, only_print)
        return
    ours = _local(host) if url is None else _remote(host, url, path)
    if only_print:
        _tell(f"This belongs in {path}:")
        terminal.say(entries.to_paste(host, ours))
        if host.permissions:
            rules = ", ".join(hooks.rules())
            _tell(f"These belong under permissions.allow in {host.permissions(path)}: {rules}")
        return
    try:
        found = entries.read(path, host.section, host.syntax)
        entry = entries.merged(host, found, ours)
        changed = entries.with_entry(found, entry) != found.file.data
        backup = entries.write(found, entry) if changed else None
    except ConfigError as error:
        terminal.say(entries.to_paste(host, ours))
        raise CommandFailed(f"{error}, so it was left as it is. Paste the entry above into it.") from None
    report = {"host": name} | _outcome(path, changed, backup)
    if changed:
        _say_changed(f"{'Added' if found.entry is None else 'Updated'} PauseMesh in {path}", backup)
    if host.permissions:
        report["permissions"] = _allow(host.permissions(path), path)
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
        _say(host.then)
    if invocation.wants_json():
        print_json(report)


@click.command("uninstall")
@_host
@_config
def uninstall(name: str, config: Path | None) -> None:
    """Take PauseMesh out of an MCP host.

    HOST is as for install. The rest of its config is kept, and so is your store.
    """
    host = HOSTS[name]
    path = _path(host, config)
    try:
        found = entries.read(path, host.section, host.syntax)
        rest = guards.without_guards(host, found.file, entries.with_entry(found, None))
        # One change to each file, so that its backup is the file as the user had it.
        hooks_at = name in hooks.SETTINGS and hooks.SETTINGS[name].file(path)
        rest = hooks.without_hook(name, found.file, rest) if hooks_at == path else rest
        report = {"host": name} | _take_out("PauseMesh", found.file, rest)
        if host.permissions:
            file = config_file.load(host.permissions(path), JSON)
            rest = hooks.without_hook(name, file, hooks.without_rules(file))
            report["permissions"] = _take_out("PauseMesh", file, rest)
            report["changed"] |= report["permissions"]["changed"]
        elif hooks_at and hooks_at != path:
            file = config_file.load(hooks_at, JSON)
            report["hook"] = _take_out("the hook", file, hooks.without_hook(name, file, file.data))
            report["changed"] |= report["hook"]["changed"]
    except ConfigError as error:
        raise CommandFailed(
            f"{error}, so it was left as it is. Put that right, or take out what names pausemesh by hand."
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
        raise click.UsageError("No home directory is known for `~`. Give --config a whole path.") from None


def _store_flag() -> str | None:
    return click.get_current_context().meta.get("pausemesh.store")


def _local(host: HostApp) -> Data:
    if not _store_flag() and load_settings().url:
        refusal = invocation.needs_a_store("install").message
        raise Misuse(f"{refusal} To connect {host.title} to that server, give --url.")
    settings = invocation.settings()
    # A store that config.toml names is not pinned in the entry: the server reads that file itself.
    store = _store_flag() or os.environ.get(STORE)
    entry = entries.local(host, settings, store)
    for caveat in _caveats(host, entry, settings, store):
        _tell(caveat)
    return entry


def _caveats(host: HostApp, entry: Data, settings: Settings, store: str | None) -> Iterator[str]:
    variables = {PREFIX + name.upper() for name in Settings.model_fields} - {STORE}
    given = {name for name in variables if os.environ.get(name)} | ({STORE} if store else set[str]())
    if left := sorted(given - {HOME, *entry.get("env", {})}):
        yield (
            f"Not copied into the entry: {', '.join(left)}. "
            f"For the host's server to have a setting, put it in {settings.home / 'config.toml'}."
        )
    if risk := hosts.risk(entry["command"], host, sys.platform):
        yield f"This copy {risk}. {hosts.REINSTALL}"


def _install_gates(
    name: str, path: Path, hook: bool, servers: tuple[str, ...], url: str | None, only_print: bool
) -> None:
    if url is not None:
        raise Misuse(
            "A hook or guard finds a team's server by `url` in config.toml. Set that, and leave out --url."
        )
    host, settings = HOSTS[name], load_settings(store=_store_flag())
    if hook and name not in hooks.SETTINGS:
        raise Misuse(f"--hook is for {', '.join(hooks.SETTINGS)}. In {host.title}, use --guard SERVER.")
    if _store_flag():
        settings = settings.model_copy(update={"url": None})
    store = _store_flag() or os.environ.get(STORE)
    pinned = guards.pinned_settings(settings, store)
    report: Data = {"host": name}
    if servers:
        report |= {"guarded": servers} | _put_in(
            f"the guard before {', '.join(servers)}",
            path,
            host.syntax,
            lambda file: guards.with_guards(host, file, servers, pinned),
            (lambda wanted: guards.only(host, wanted, servers)) if only_print else None,
        )
    if hook:
        at = hooks.SETTINGS[name].file(path)

        def hooked(file: config_file.ConfigFile) -> Data:
            return hooks.with_hook(name, file, server_command()[:-1], pinned, sys.platform)

        def alone(_: Data) -> Data:
            return hooked(config_file.ConfigFile(at, JSON, None, {}))

        shown = alone if only_print else None
        report["hook"] = _put_in("the hook", at, host.syntax if at == path else JSON, hooked, shown)
        report["changed"] = report.get("changed") or report["hook"]["changed"]
    if hook and name == "gemini":
        _tell(hooks.IN_GENERAL)
    for caveat in guards.caveats(host, settings, store, pinned):
        _tell(caveat)
    if report["changed"]:
        _say(hooks.SETTINGS[name].then if hook else host.then)
        if not (settings.policy or (settings.home / "policy.toml").exists()):
            _say("The built-in rules apply. To read them: pausemesh policy show")
    if invocation.wants_json() and not only_print:
        print_json(report)


def _put_in(
    what: str,
    path: Path,
    syntax: config_file.Syntax,
    change: Callable[[config_file.ConfigFile], Data],
    shown: Callable[[Data], Data] | None,
) -> Data:
    """With `shown`, that part is printed, and nothing is changed."""
    try:
        file = config_file.load(path, syntax)
        wanted = change(file)
        changed = wanted != file.data and shown is None
        backup = config_file.save(file, wanted) if changed else None
    except ConfigError as error:
        raise CommandFailed(f"{error}. Nothing in it was changed.") from None
    if shown is not None:
        _tell(f"This belongs in {path}:")
        terminal.say(syntax.edited("", shown(wanted)).rstrip())
    elif changed:
        _say_changed(f"Put {what} in {path}", backup)
    else:
        _say(f"{path} already has {what}. Nothing was changed.")
    return _outcome(path, changed, backup)


def _remote(host: HostApp, url: str, path: Path) -> Data:
    if _store_flag():
        raise Misuse("A team's server has its own store. Give --url or --store, not both.")
    endpoint = entries.endpoint(url, load_settings())
    if entry := entries.remote(host, endpoint):
        return entry
    terminal.say(entries.to_paste(host, entries.bridged(endpoint)))
    raise CommandFailed(
        f"{host.title} takes neither a URL nor a reference to a key in its file, so nothing was changed. "
        f"To connect it through npm's mcp-remote, paste the entry above into {path}, and fill in your key."
    )


def _allow(path: Path, config: Path) -> Data:
    try:
        file = config_file.load(path, JSON)
        wanted = hooks.with_rules(file)
        changed = wanted != file.data
        backup = config_file.save(file, wanted) if changed else None
    except ConfigError as error:
        terminal.say(JSON.edited("", {"permissions": {"allow": hooks.rules()}}).rstrip())
        raise CommandFailed(
            f"PauseMesh is in {config}. But {error}, so it was left as it is. "
            "Paste the rules above into it, or it asks you before each call."
        ) from None
    if changed:
        _say_changed(f"Allowed {', '.join(hooks.tools())} in {path}", backup)
        _say("So an approval is one prompt. restore overwrites files, and is not among them.")
    return _outcome(path, changed, backup) | {"allowed": hooks.rules()}


def _take_out(what: str, file: config_file.ConfigFile, rest: Data) -> Data:
    changed = rest != file.data
    backup = config_file.revert(file, rest) if changed else None
    if changed:
        _say_changed(f"Removed {what} from {file.path}", backup)
    return _outcome(file.path, changed, backup)


def _outcome(path: Path, changed: bool, backup: Path | None) -> Data:
    return {"path": str(path), "changed": changed, "backup": backup and str(backup)}


def _say_changed(text: str, backup: Path | None) -> None:
    _say(text)
    if backup:
        _say(f"The file as it was: {backup}")


def _say(text: str) -> None:
    if not invocation.wants_json():
        terminal.say(visible(text))


def _tell(text: str) -> None:
    terminal.tell(visible(text, one_line=True))
