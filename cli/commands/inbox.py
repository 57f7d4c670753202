"""The commands `inbox` and `sign-in`."""

import errno
import io
import json
import sys
from contextlib import AsyncExitStack, suppress
from urllib.parse import urlsplit

import anyio
import click

from ...core import Continuations, Refusal, Store
from ...core.credentials import is_loopback, is_secure
from ...core.identity import sign_ins
from ...core.text import visible
from ...server import notices
from ...server.inbox import browser, discovery
from ...server.inbox.local import LocalInbox, one_time_link
from ...server.local_user import person
from ...server.settings import Settings
from ...server.wiring import keep_sweeping, open_service
from .. import invocation
from ..connection import command_settings, run_on_store
from ..ui import terminal, wording
from ..ui.output import print_result
from ..ui.tables import print_list

_NOT_FOR_A_PHONE = (
    "This link works only on this computer, so a phone cannot open it. To answer from a phone, run:\n"
    "pausemesh phone"
)


@click.command("inbox")
@click.argument("id", required=False)
@click.option("--print", "printing", is_flag=True, help="Show the link and a QR code, and open no browser.")
@click.option(
    "--port",
    type=click.IntRange(0, 65535),
    default=0,
    help="The port to serve on. Default: the one used last time, or a free one.",
)
def inbox(id: str | None, printing: bool, port: int) -> None:
    """Open the inbox in your browser, with a one-time sign-in.

    If no server is running on this store, this serves the inbox on loopback until Ctrl-C.
    """
    anyio.run(_open_inbox, _settings(), id, printing or invocation.wants_json(), port)


async def _open_inbox(settings: Settings, id: str | None, printing: bool, port: int) -> None:
    async with open_service(settings) as service:
        path = f"/{await service.acting_as(person()).resolve(id)}" if id else ""
        found = await discovery.find(service.store, settings.public_url, settings.allow_plain_http)
        if settings.public_url and not (settings.allow_plain_http or is_secure(settings.public_url)):
            terminal.tell(f"The link is a local one. {sign_ins.NOT_OVER_PLAIN_HTTP}")
        elif settings.public_url not in (None, found):
            terminal.tell(
                f"No server of this store answers at {settings.public_url}, so the link is a local one. "
                "Start `pausemesh serve` with the same PAUSEMESH_PUBLIC_URL."
            )
        if found:
            await _give_link(settings, service, found, path, printing, started=False)
            return
        from ...server.http.serve import told_to_stop

        async with AsyncExitStack() as stack:
            stopping = stack.enter_context(told_to_stop())
            local = await stack.enter_async_context(LocalInbox(settings, service))
            url = await _start_server(local, service.store, port)
            await stack.enter_async_context(discovery.listed(service.store, url))
            await stack.enter_async_context(notices.sending(settings, service))
            await _give_link(settings, service, url, path, printing, started=True)
            terminal.tell(f"Serving the inbox at {url}/inbox until you press Ctrl-C.")
            async with anyio.create_task_group() as group:
                group.start_soon(keep_sweeping, service)
                await stopping.wait()
                group.cancel_scope.cancel()


async def _start_server(local: LocalInbox, store: Store, port: int) -> str:
    """Reuse the last port if it is free, so that tabs which are still open work again."""
    if not port and (last := await store.records.get("inbox", "port")):
        with suppress(OSError):
            return await local.start(last.value)
    try:
        url = await local.start(port)
    except OSError as error:
        cause = "it is in use" if error.errno == errno.EADDRINUSE else error.strerror
        raise invocation.CommandFailed(
            f"Cannot listen on port {port}: {cause}. Choose another with --port."
        ) from None
    last = await store.records.get("inbox", "port")
    await store.records.put("inbox", "port", urlsplit(url).port, last.revision if last else 0)
    return url


async def _give_link(
    settings: Settings, service: Continuations, url: str, path: str, printing: bool, *, started: bool
) -> None:
    link = await one_time_link(service.store, url, path)
    if not printing:
        if browser.can_open(settings) and await browser.open_url(link):
            terminal.say(f"Opened {url}/inbox{path} in your browser.")
            return
        terminal.tell("No browser was opened. Open this link yourself.")
    if invocation.wants_json():
        terminal.say(json.dumps({"url": f"{url}/inbox{path}", "link": link, "started": started}))
        return
    terminal.say(link)
    if printing:
        terminal.say(qr_code(link))
    minutes = sign_ins.LINK_LASTS.total_seconds() / 60
    terminal.tell(f"The link works once, within {minutes:.0f} minutes. Whoever uses it can approve as you.")
    if printing and is_loopback(urlsplit(url).hostname or ""):
        terminal.tell(_NOT_FOR_A_PHONE)


def qr_code(link: str) -> str:
    import segno

    code, drawn = segno.make(link, error="l", micro=False), io.StringIO()
    if not str(getattr(sys.stdout, "encoding", "")).lower().startswith("utf"):
        return "\n".join(
            "".join("  " if dark else "##" for dark in row) for row in code.matrix_iter(border=2)
        )
    code.terminal(drawn, border=2, compact=True)
    # The blocks are the light modules, so on a light terminal the code needs colours of its own.
    return "\n".join(
        click.style(line, fg="bright_white", bg="black") for line in drawn.getvalue().splitlines()
    )


@click.group("sign-in")
def sign_in() -> None:
    """List and revoke sign-ins to the inbox."""


@invocation.shared_options
@sign_in.command("list")
def list_sign_ins() -> None:
    """List the browsers that are signed in."""
    found = run_on_store(_settings(), lambda service: sign_ins.every(service.store))
    columns = {
        "ID": [each.id for each in found],
        "WITH": ["key" if each.with_key else each.vouched_by or "link" for each in found],
        "SINCE": [wording.local_time(each.created_at) for each in found],
        "UNTIL": [wording.local_time(each.expires_at) for each in found],
        "NAME": [each.name for each in found],
    }
    if_empty = "Nobody is signed in. Sign in with: pausemesh inbox"
    print_list([each.to_json() for each in found], columns, if_empty)


@invocation.shared_options
@sign_in.command("revoke")
@click.argument("which", metavar="ID_OR_NAME")
def revoke(which: str) -> None:
    """End one sign-in, or all of one person's, at once."""
    if not (count := run_on_store(_settings(), lambda service: sign_ins.revoke(service.store, which))):
        raise Refusal("NOT_FOUND", "No sign-in has this id or name. See `pausemesh sign-in list`.")
    print_result(
        {"revoked": count}, f"Revoked {wording.plural(count, 'sign-in')}: {visible(which, one_line=True)}"
    )


def _settings() -> Settings:
    settings = command_settings()
    if settings.store_address == "memory:":
        raise invocation.Misuse("A memory: store belongs to one process, so this one is empty. Use a file.")
    return settings
