"""The command `phone`."""

import secrets
from contextlib import aclosing, suppress
from urllib.parse import urlsplit

import anyio
import click

from ...adapters.phone import ntfy
from ...adapters.phone.notification import posting
from ...adapters.phone.pairing import Pairing, UnreadablePairing, new_pairing, read_pairing, save_pairing
from ...core.credentials import is_loopback, is_secure
from ...core.times import format_duration
from ...server.addresses import base_url
from ...server.phone import pairing_file
from ...server.settings import Settings
from .. import invocation
from ..connection import command_settings
from ..install import config_file
from ..ui import terminal
from ..ui.output import print_json, print_result
from .inbox import qr_code

_PUBLIC_SERVER = "https://ntfy.sh"
_TEST_SECONDS = 300
_WHAT_LEAVES = """\
A question that is still open after {after} will be sent to {server}: its text, its action with the
arguments, its directory, and what it would destroy. Recognised credentials are masked. Whoever runs
that server, or learns the topic, can read those questions and answer them."""
_RELAY = """\
Claude Code's own permission prompts, questions and plans can go to the phone too. Their text then
also leaves this machine."""


@click.command("phone")
@click.option(
    "--server", metavar="URL", help=f"The ntfy server. Default: the paired one, or {_PUBLIC_SERVER}"
)
@click.option("--off", is_flag=True, help="End the pairing. The buttons that were sent stop working.")
def phone(server: str | None, off: bool) -> None:
    """Pair a phone, to answer questions with one tap.

    It needs the ntfy app, and no account or open port. If a phone is paired already, this shows the same
    topic again.
    """
    settings = command_settings(allow_server=off)
    if off:
        if server is not None:
            raise invocation.Misuse("Give --server or --off, not both.")
        _unpair(settings)
        return
    pairing = _pairing_for(settings, server)
    is_attended = terminal.is_interactive() and not invocation.wants_json()
    after = format_duration(settings.phone_after)
    terminal.tell(_WHAT_LEAVES.format(after=after, server=pairing.server))
    test_tap = f"test {secrets.token_hex(8)}"
    try:
        anyio.run(_send_test, pairing, test_tap)
    except ntfy.NtfyFailed as failed:
        raise invocation.CommandFailed(
            f"Nothing was changed, because {pairing.server} took no test notification: {failed}."
        ) from None
    save_pairing(pairing_file(settings), pairing)
    if invocation.wants_json():
        print_json({"url": pairing.url})
        return
    if not settings.relay_prompts:
        _offer_relay(settings, is_attended)
    _show_topic(pairing)
    if is_attended:
        terminal.tell('Then tap "It works" in the test notification. To skip that, press Ctrl-C.')
        has_tapped = False
        with suppress(KeyboardInterrupt):
            has_tapped = anyio.run(_wait_for_tap, pairing, test_tap)
        terminal.say(
            "Your phone is paired." if has_tapped else "The pairing is saved, but no tap has arrived."
        )


def _unpair(settings: Settings) -> None:
    was_paired = (file := pairing_file(settings)).exists()
    file.unlink(missing_ok=True)
    print_result({"unpaired": was_paired}, "The phone is unpaired." if was_paired else "No phone is paired.")


def _pairing_for(settings: Settings, server: str | None) -> Pairing:
    try:
        server = server if server is None else base_url(server)
    except ValueError as error:
        raise invocation.Misuse(f"--server: {error}.") from None
    if server and not (is_secure(server) or settings.allow_plain_http):
        raise invocation.Misuse("--server: give an https:// address, or set allow_plain_http.")
    try:
        paired = read_pairing(pairing_file(settings))
    except UnreadablePairing as error:
        if server is None:  # It may have named a private server, so the public one is no safe default.
            raise invocation.CommandFailed(f"{error} Give --server to pair again.") from None
        paired = None
    return paired if paired and server in (None, paired.server) else new_pairing(server or _PUBLIC_SERVER)


async def _send_test(pairing: Pairing, tap: str) -> None:
    message = {
        "topic": pairing.topic,
        "sequence_id": "test",
        "title": "PauseMesh: Test",
        "message": "Questions that wait for you will arrive here.",
        "actions": [posting(pairing, "It works", tap) | {"clear": True}],
    }
    await ntfy.publish(pairing.server, message)


async def _wait_for_tap(pairing: Pairing, tap: str) -> bool:
    with anyio.move_on_after(_TEST_SECONDS), suppress(ntfy.NtfyFailed):
        async with aclosing(ntfy.messages(pairing.server, pairing.reply_topic, follow=True)) as taps:
            async for each in taps:
                if each == tap:
                    return True
    return False


def _offer_relay(settings: Settings, is_attended: bool) -> None:
    path = settings.home / "config.toml"
    by_hand = f"To switch that on, set relay_prompts = true in {path}."
    terminal.tell(f"\n{_RELAY}")
    if not is_attended:
        terminal.tell(by_hand)
    elif terminal.confirm("Send those too?"):
        try:
            file = config_file.load(path, config_file.TOML)
            config_file.save(file, file.data | {"relay_prompts": True})
        except config_file.ConfigError as error:
            terminal.tell(f"{error}. {by_hand}")
        else:
            terminal.tell(f"Set relay_prompts = true in {path}.")


def _show_topic(pairing: Pairing) -> None:
    terminal.tell("\nInstall the ntfy app on your phone, and subscribe to this topic. Keep it secret.")
    terminal.say(qr_code(pairing.url))
    terminal.say(pairing.url)
    if is_loopback(urlsplit(pairing.server).hostname or ""):
        terminal.tell("This address works only on this computer, so a phone cannot reach it.")
