"""The destinations that the settings name, and their senders for as long as a process lives."""

import os
from collections.abc import AsyncGenerator, Callable, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import cache, partial
from typing import TYPE_CHECKING, cast

import anyio
import anyio.lowlevel

from ..core import Continuations, Refusal
from .settings import PREFIX, Settings, SettingsError

if TYPE_CHECKING:
    from ..adapters.notify.notice import Destination, Notice
    from ..adapters.notify.sender import NoticeSender
    from ..adapters.slack.channel import Channel

_LAST_TRY_SECONDS = 5.0
_SHORT_LIFE_SECONDS = 0.5
_GIVEN_UP_SHOWN = timedelta(days=7)


@dataclass(frozen=True, slots=True)
class Backlog:
    destination: str
    """A name without secrets."""
    waiting: int = 0
    oldest: datetime | None = None
    """When the first notice that waits fell due."""
    last_error: str | None = None
    """Why that one failed; or else which notice was given up in the last 7 days, and why."""
    given_up: int = 0
    gone_at: datetime | None = None
    """When the receiver replied 410, which switched it off."""
    not_before: datetime | None = None
    """The end of the wait that the receiver asked for."""


def tells_people(settings: Settings) -> bool:
    """Whether a new pause is sent anywhere."""
    return bool(settings.webhook_url or settings.notify)


def check(settings: Settings) -> None:
    """Raise `SettingsError` for an address that Apprise cannot use. It imports Apprise, if one is set."""
    for number, address in enumerate(settings.notify, 1):
        from ..adapters.notify.people import scheme_of, service_for

        if scheme_of(address) is None or service_for(address) is None:
            raise SettingsError(
                f"{PREFIX}NOTIFY: Apprise cannot use address {number}. "
                "Check its form, and try it with `apprise -vv -b test ADDRESS`."
            )


@asynccontextmanager
async def sending(
    settings: Settings, service: Continuations, *, commands: bool = False, seconds: float = _LAST_TRY_SECONDS
) -> AsyncGenerator[None]:
    """Send while this lives, and for up to `seconds` as it ends. `commands` adds `on_settled` and Slack."""
    async with _run_senders(await _senders(settings, service, commands), 0, seconds, new_tries=True):
        yield


@asynccontextmanager
async def sending_in_passing(
    settings: Settings, service: Continuations, send_later: Callable[[float], None]
) -> AsyncGenerator[None]:
    """For a command, whose result must not wait for a destination.

    It sends only if the command lives on. If events came meanwhile, `owe` is given the seconds that are
    left for a last `sending`, to be done once the result is out.
    """
    if not (senders := await _senders(settings, service, False)):
        yield
        return
    began_at = await service.store.log.end()
    moved, ended = False, anyio.current_time()
    try:
        async with _run_senders(senders, _SHORT_LIFE_SECONDS, _LAST_TRY_SECONDS, new_tries=False):
            try:
                yield
            finally:
                ended = anyio.current_time()
                with anyio.move_on_after(1, shield=True), suppress(Refusal):
                    moved = await service.store.log.end() != began_at
    finally:
        if moved:
            send_later(_LAST_TRY_SECONDS - (anyio.current_time() - ended))


async def backlog(settings: Settings, service: Continuations) -> list[Backlog]:
    """One for each destination that is set. It writes nothing."""
    check(settings)
    return [await _backlog_of(destination, service) for destination in _destinations(settings, service)]


async def switch_on(settings: Settings, service: Continuations) -> None:
    """Let a webhook that replied 410 or `Retry-After` be sent what waits for it."""
    from ..adapters.notify import cursor

    for destination in _destinations(settings, service):
        await cursor.switch_on(service.store, destination)


async def _backlog_of(destination: "Destination", service: Continuations) -> Backlog:
    from ..adapters.notify import cursor, reminders
    from ..adapters.notify.notice import is_told

    store = service.store
    if (found := await cursor.read(store, destination)) is None:
        return Backlog(destination.name)
    position, now = found[0], await store.log.now()
    planned = await reminders.planned(store, destination)
    due = [each.at for each in planned if each.at <= now and await reminders.notice_of(store, each)]
    after = position.cursor
    while (page := await store.log.feed(after, 500))[1] != after:
        entries, after = page
        due += [e.event.at for e in entries if await is_told(destination.kind, e.event, store.log)]
        await anyio.lowlevel.checkpoint()
    error, last = position.trouble.error if position.trouble and due else None, position.given_up
    if error is None and last is not None and now - last.at < _GIVEN_UP_SHOWN:
        error = f"notice {last.delivery_id} was given up: {last.error}"
    not_before = position.not_before if position.not_before and position.not_before > now else None
    oldest, given_up = min(due, default=None), last.count if last else 0
    return Backlog(destination.name, len(due), oldest, error, given_up, position.gone_at, not_before)


async def _senders(settings: Settings, service: Continuations, commands: bool) -> list["NoticeSender"]:
    """Each destination has its position in the feed by the time this returns, so no later event is missed."""
    if not (destinations := _destinations(settings, service)):
        return []
    from ..adapters.notify import cursor
    from ..adapters.notify.sender import NoticeSender

    store = service.store
    # An address that has a record was checked before, which spares most commands the import of Apprise.
    if any([each.kind == "people" and not await cursor.read(store, each) for each in destinations]):
        check(settings)
    for each in destinations:
        await cursor.enrol(store, each)
    return [
        NoticeSender(store, d, settings.remind_before)
        for d in destinations
        if commands or d.kind not in ("command", "slack")
    ]


@asynccontextmanager
async def _run_senders(
    senders: Sequence["NoticeSender"], delay: float, seconds: float, *, new_tries: bool
) -> AsyncGenerator[None]:
    if not senders:
        yield
        return
    ending = anyio.Event()

    async def run(sender: "NoticeSender") -> None:
        # Shielded, so that a process which is told to stop still makes its last try. `leave` bounds it.
        with anyio.CancelScope(shield=True):
            with anyio.move_on_after(delay):
                await ending.wait()
            await sender.run()

    failure: Exception | None = None
    async with anyio.create_task_group() as group:
        for sender in senders:
            group.start_soon(run, sender)
        try:
            yield
        except Exception as error:  # Raised outside of the group, which would wrap it.
            failure = error
        finally:
            for sender in senders:
                # A command that was started now would be killed half way.
                sender.leave(seconds, new_tries=new_tries and sender.destination.kind != "command")
            ending.set()
    if failure is not None:
        raise failure


def slack_channel(settings: Settings, service: Continuations) -> "Channel | None":
    if not (settings.slack_bot_token and settings.slack_app_token and settings.slack_channel):
        return None
    from ..adapters.slack.api import Api
    from ..adapters.slack.channel import Channel

    api = Api(settings.slack_api_url, settings.slack_bot_token, settings.slack_app_token)
    return Channel(api, service, settings.slack_channel, settings.public_url, settings.slack_show_actions)


def _destinations(settings: Settings, service: Continuations) -> list["Destination"]:
    if not (tells_people(settings) or settings.on_settled or settings.slack_channel):
        return []
    from ..adapters.notify.command import run_command
    from ..adapters.notify.notice import Destination
    from ..adapters.notify.people import People, scheme_of
    from ..adapters.notify.webhook import Webhook

    found: list[Destination] = []
    if settings.webhook_url and settings.webhook_secret:
        webhook = Webhook(settings.webhook_url, settings.webhook_secret, settings.public_url)
        found.append(Destination("webhook", "webhook", settings.webhook_url, webhook.deliver))
    for number, address in enumerate(settings.notify, 1):
        if address not in settings.notify[: number - 1]:
            name = f"notify {number} ({scheme_of(address)})"
            found.append(Destination("people", name, address, People(address, settings.public_url).deliver))
    if settings.on_settled:
        run = partial(
            run_command, settings.on_settled, _command_environment(settings), settings.on_settled_timeout
        )
        found.append(Destination("command", "on_settled", "\0".join(settings.on_settled), run))
    if settings.slack_channel:
        # Only `serve` posts, so no other process pays for importing the SDK.
        channel = cache(partial(slack_channel, settings, service))

        async def post(notice: "Notice") -> None:
            await cast("Channel", channel()).deliver(notice)

        found.append(Destination("slack", "slack", settings.slack_channel, post))
    return found


def _command_environment(settings: Settings) -> dict[str, str]:
    """Ours without any setting or secret, but with what a `pausemesh` command needs to find the same file."""
    is_file = "://" not in settings.store_address
    secrets = {settings.webhook_url, settings.webhook_secret, settings.api_key, *settings.notify}
    secrets |= {settings.oidc_client_secret, settings.slack_bot_token, settings.slack_app_token}
    if not is_file:
        secrets.add(settings.store_address)
    kept = {
        name: value
        for name, value in os.environ.items()
        if not name.upper().startswith(PREFIX) and name.upper() != "PGPASSWORD" and value not in secrets
    }
    kept[PREFIX + "HOME"] = str(settings.home)
    if settings.store and is_file:
        kept[PREFIX + "STORE"] = settings.store
    return kept
