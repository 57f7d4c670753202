"""The command that checks an installation. To extend it, write a check and add it to `CHECKS`."""

from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress

import anyio
import click

from ...core import Refusal
from ...core.errors import innermost
from ...core.text import visible
from ...server.logs import configure_logs
from ...server.settings import SettingsError, find_home
from .. import invocation
from ..ui import terminal
from ..ui.output import print_json
from ..ui.wording import plural
from . import gates, hosts, phone, settings, store, team
from .findings import Finding, Installation, fault

Check = Callable[[Installation], Iterable[Finding] | Awaitable[Iterable[Finding]]]

CHECKS: list[tuple[str, Check]] = [
    ("settings", settings.check_settings),
    ("home", settings.check_home),
    ("store", store.check_store),
    ("stdio", hosts.check_round_trip),
    ("hosts", hosts.check_entries),
    ("hook", gates.check_hooks),
    ("guard", gates.check_guards),
    ("notices", store.check_notices),
    ("phone", phone.check_phone),
    ("oidc", team.check_provider),
    ("slack", team.check_slack),
    ("git", store.check_git),
    ("pool", store.check_pool),
]
# With a team's server, there is no local store to check.
_WITH_A_SERVER: list[tuple[str, Check]] = [
    *CHECKS[:2],
    ("server", team.check_server),
    ("hosts", hosts.check_entries),
    ("hook", gates.check_hooks),
    ("guard", gates.check_guards),
    ("phone", phone.check_phone),
]

_COLOURS = {"ok": "green", "skipped": None, "warning": "yellow", "fault": "red"}


@click.command("doctor")
@click.option("--verify", is_flag=True, help="Also check that each pause's state matches its history.")
@click.option("--webhook-on", is_flag=True, help="First switch on a webhook that replied 410 or Retry-After.")
def doctor(verify: bool, webhook_on: bool) -> None:
    """Check this installation, and say what to do about each fault."""
    configure_logs("error")
    installation = _installation()
    found: list[tuple[str, Finding]] = []
    checks = [*CHECKS, ("logs", store.check_logs)] if verify else CHECKS
    if webhook_on:
        checks = [("notices", store.switch_on_webhook), *checks]
    if installation.settings is not None and installation.settings.url:
        if verify or webhook_on:
            raise invocation.needs_a_store("doctor --verify" if verify else "doctor --webhook-on")
        checks = _WITH_A_SERVER
    for name, check in checks:
        for finding in _run(check, installation):
            found.append((name, finding))
            if not invocation.wants_json():
                _print(name, finding)
    faults = sum(finding.status == "fault" for _, finding in found)
    if invocation.wants_json():
        listed = [{"check": name} | {k: v for k, v in vars(each).items() if v} for name, each in found]
        print_json({"ok": not faults, "checks": listed})
    else:
        terminal.say(f"\n{plural(faults, 'fault') if faults else 'No faults'}.")
    if faults:
        raise click.exceptions.Exit(1)


def _installation() -> Installation:
    try:
        loaded = invocation.settings()
    except SettingsError as error:
        home = None
        with suppress(SettingsError):
            home = find_home()
        return Installation(home, None, str(error))
    return Installation(loaded.home, loaded, None)


def _run(check: Check, installation: Installation) -> list[Finding]:
    """One check that breaks must not hide what the others find."""
    try:
        found = check(installation)
        return list(anyio.run(lambda: found) if isinstance(found, Awaitable) else found)
    except Exception as error:
        cause = innermost(error)
        # The text of any other error might contain a secret.
        said = str(cause) if isinstance(cause, Refusal | OSError | SettingsError) else type(cause).__name__
        return [fault(f"The check could not finish: {said}", "Fix that, and run doctor again.")]


def _print(name: str, finding: Finding) -> None:
    width = max(len(each) for each, _ in CHECKS)
    status = click.style(f"{finding.status:7}", fg=_COLOURS[finding.status])
    terminal.say(f"{status}  {name:{width}}  {visible(finding.message, one_line=True)}")
    if finding.fix:
        terminal.say(" " * (width + 11) + visible(finding.fix, one_line=True))
