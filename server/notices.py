"""Turns the settings into notice destinations, and runs a sender for each.

Each destination has a cursor in the store's feed, so any process can send what another left unsent. The
adapters are imported only when a destination is configured, to keep start-up fast.
"""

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
from .phone import link_of
from .settings import PREFIX, Settings, SettingsError

if TYPE_CHECKING:
    from ..adapters.notify.notice import Destination, Notice
    from ..adapters.notify.sender import NoticeSender
    from ..adapters.slack.channel import SlackChannel

_LAST_TRY_SECONDS = 5.0
_SHORT_LIFE_SECONDS = 0.5
_GIVEN_UP_SHOWN = timedelta(days=7)


@dataclass(frozen=True, slots=True)
class Backlog:
    """The notices that are waiting to be delivered to one destination."""

    destination: str
    """Its name, which contains no secret."""
    waiting: int = 0
    oldest: datetime | None = None
    """When the oldest waiting notice became due."""
    last_error: str | None = None
    """Why that notice failed. Otherwise, which notice was given up in the last 7 days, and why."""
    given_up: int = 0
    gone_at: datetime | None = None
    """When the receiver replied 410, which switched the destination off."""
    not_before: datetime | None = None
    """When the receiver's `Retry-After` ends."""


def tells_people(settings: Settings) -> bool:
    """Whether a new pause is sent to a webhook or an Apprise address."""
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
    """Send the notices of `service` and serve the phone during the block. Make a last attempt when it ends.

    Args:
        commands: Whether to also run `on_settled` and post to Slack.
        seconds: How long the last attempt may take.
    """
    senders = await _senders(settings, service, commands)
    async with _run_senders(senders, 0, seconds, new_tries=True), link_of(settings, service).running(service):
        yield


@asynccontextmanager
async def sending_in_passing(
    settings: Settings, service: Continuations, send_later: Callable[[float], None]
) -> AsyncGenerator[None]:
    """Send notices during a command, without making its result wait for a destination.

    Sending starts only if the command runs for more than a moment.

    Args:
        send_later: Called at the end if new events were committed. It is given the seconds that are left for
            a last `sending`, which the caller runs after printing its result.
    """
    phone = link_of(settings, service).running(service)
    if not (senders := await _senders(settings, service, False)):
        async with phone:
            yield
        return
    began_at = await service.store.log.end()
    moved, ended = False, anyio.current_time()
    try:
        async with _run_senders(senders, _SHORT_LIFE_SECONDS, _LAST_TRY_SECONDS, new_tries=False), phone:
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
    """The backlog in the store of `service` for each destination in `settings`. This writes nothing."""
    check(settings)
    return [await _backlog_of(destination, service) for destination in _destinations(settings, service)]


async def switch_on(settings: Settings, service: Continuations) -> None:
    """Resume sending to any webhook that replied with 410 or `Retry-After`."""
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
    """Give each destination its cursor in the feed before returning, so that no later event is missed."""
    if not (destinations := _destinations(settings, service)):
        return []
    from ..adapters.notify import cursor
    from ..adapters.notify.sender import NoticeSender

    store = service.store
    # An address with a cursor was checked before. Skipping it spares most commands the import of Apprise.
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
        # Shielded, so that a stopping process still makes its last attempt. `leave` limits the time.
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
        except Exception as error:  # Raised after the task group, which would wrap it.
            failure = error
        finally:
            for sender in senders:
                # A command that was started now would be killed half way.
                sender.leave(seconds, new_tries=new_tries and sender.destination.kind != "command")
            ending.set()
    if failure is not None:
        raise failure


def slack_channel(settings: Settings, service: Continuations) -> "SlackChannel | None":
    """The Slack channel in `settings`, where clicks go to `service`, or None if Slack is not set up."""
    if not (settings.slack_bot_token and settings.slack_app_token and settings.slack_channel):
        return None
    from ..adapters.slack.api import Api
    from ..adapters.slack.channel import SlackChannel

    api = Api(settings.slack_api_url, settings.slack_bot_token, settings.slack_app_token)
    return SlackChannel(
        api, service, settings.slack_channel, settings.public_url, settings.slack_show_actions
    )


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
            await cast("SlackChannel", channel()).deliver(notice)

        found.append(Destination("slack", "slack", settings.slack_channel, post))
    return found


def _command_environment(settings: Settings) -> dict[str, str]:
    """The environment for `on_settled`: ours, without settings or secrets.

    The home and a SQLite store's path are kept, so that a `pausemesh` command finds the same store.
    """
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
