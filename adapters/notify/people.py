"""Delivers a notice to a person as short plain text, through Apprise: Slack, mail, ntfy and others.

Services look for markup even in plain text, each in its own dialect, and few have a way to escape it. So a
character that could be markup is replaced by one that looks like it.
"""

import asyncio
import logging
import re
import threading
import warnings
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any

import anyio

from ...core.identity.demands import in_words
from ...core.masking import masked
from ...core.text import shorten, visible
from .notice import TITLES, Burst, Notice, Undelivered, link_to

# Some services take the full-width at and number signs for the real ones.
_MARKUP = str.maketrans(
    "<>[]|@\uff20#\uff03*~`\\",
    "\u2039\u203a\uff3b\uff3d\u00a6\ufe6b\ufe6b\u266f\u266f\u2217\u223c\u02cb\u29f5",
)
_MARKUP_IN_PLACE = (
    (re.compile(r"(?<![^\W_])_|_(?![^\W_])"), "\u02cd"),  # Emphasis, but not snake_case.
    (re.compile(r"&(?=\w+;)"), "\uff06"),  # An entity.
    (re.compile(r"\$(?=\$)"), "\uff04"),  # A formula.
    (re.compile(r"\((?=(?:met|rol|chn|emj|ins|spl|font)\))"), "\uff08"),  # KOOK's tags.
    (re.compile(r"(?<![\w/])/(?=\w+(?![\w/]))|(?<=\b[ur])/"), "\u2215"),  # A bot's command; Reddit's names.
)
_LINKS = (
    (re.compile(r"(?<!\d):(?=\S)|:(?=[^\s\d])"), "\ua789"),  # A scheme or an emoji, but not a time.
    (re.compile(r"(?<=\S)\.(?=[^\W\d_]{2})|(?<=[a-zA-Z0-9])[\u3002\uff0e\uff61](?=[a-zA-Z]{2})"), "\u2024"),
    (re.compile(r"(?<=\d)\.(?=\d{1,3}\.\d{1,3}\.\d)"), "\u2024"),  # An IP address.
)
_TIMEOUT_SECONDS = 60
_LOADING = threading.Lock()
_SCHEME = re.compile(r"[A-Za-z][A-Za-z0-9]{0,31}(?=://)")
_EVENT_TITLES = {"lost": "Work was lost", "reminder": "Expires soon", "escalated": "Escalated"}
_BURST_HEADINGS = {
    "paused": "Waiting for a person",
    "escalated": "Escalated to more people",
    "reminder": "Expiring soon",
    "lost": "Lost work, which may or may not have happened",
}


def inert(text: str) -> str:
    """Replace every character that a service could turn into markup, a mention or a link."""
    for pattern, look_alike in (*_MARKUP_IN_PLACE, *_LINKS):
        text = pattern.sub(look_alike, text)
    return text.translate(_MARKUP)


def split_addresses(given: object) -> object:
    """An address may contain commas, so a comma separates only where a new address begins."""
    if isinstance(given, str):
        return [word for word in re.split(r",?\s+|,(?=[A-Za-z0-9]+://)|,$", given) if word]
    return given


def scheme_of(address: str) -> str | None:
    return match[0].lower() if (match := _SCHEME.match(address)) else None


def service_for(address: str) -> Any | None:
    """Apprise's service for this address, or None if it has none."""
    import apprise

    library: Any = apprise
    logging.getLogger("apprise").propagate = False  # Its log quotes addresses and messages.
    with _LOADING, warnings.catch_warnings():
        # Its plugins import deprecated modules. Where warnings are errors, that would fail every address.
        warnings.simplefilter("ignore", DeprecationWarning)
        # With a timeout, Apprise would send from a thread pool, which delays the process's exit.
        asset = library.AppriseAsset(service_timeout=0)
        return library.Apprise.instantiate(address, asset=asset, suppress_exceptions=True)


def wording(notice: Notice, public_url: str | None, *, mail: bool = False) -> tuple[str, str]:
    """Return the title and the body. The title becomes a header, so it has nothing that a caller wrote."""

    def plain(text: str, length: int) -> str:
        # Keep it on one line, so that it cannot pose as one of our own lines, such as the link.
        text = shorten(visible(re.sub(r"[ \t\r\n]+", " ", masked(text)[: length * 2]), one_line=True), length)
        return text if mail else inert(text)

    if notice.burst is not None:
        return _burst_wording(notice.burst, public_url, plain)
    view = notice.view
    title = _EVENT_TITLES.get(notice.type, TITLES[view.kind])
    lines = [f"Question: {plain(view.message, 500)}"]
    if view.action is not None:
        lines.append(f"Action: {plain(view.action['name'], 100)}")
    if view.scope:
        lines.append(f"Scope: {plain(view.scope, 100)}")
    lines.append(f"Asked by: {plain(view.requested_by['name'], 100)}")
    if view.demands and view.needs:
        lines.append(f"Needs: {plain(in_words(view.needs), 300)}")
    if notice.type == "lost":
        lines.append("Its worker stopped reporting, so the work may or may not have happened.")
    else:
        lines.append(f"Expires: {view.expires_at:%Y-%m-%d %H:%M} UTC")
    lines.append(link_to(view.id, public_url) or f"To see it, run: pausemesh show {view.id}")
    return f"PauseMesh: {title}", "\n".join(lines)


def _burst_wording(burst: Burst, public_url: str | None, plain: Callable[[str, int], str]) -> tuple[str, str]:
    # The link comes first, since some services cut a long text.
    lines = [f"{public_url}/inbox" if public_url else "To see them, run: pausemesh list"]
    for type, count in burst.counts.items():
        lines.append(f"{_BURST_HEADINGS[type]}: {count:,}")
        views = [each.view for each in burst.shown if each.type == type]
        for view in views:
            scope = f" (scope: {plain(view.scope, 40)})" if view.scope else ""
            lines.append(f"Asked by {plain(view.requested_by['name'], 40)}{scope}: {plain(view.message, 80)}")
        if count > len(views):
            lines.append(f"And {count - len(views):,} more.")
    what = "expire soon" if "reminder" in burst.counts else "need attention"
    return f"PauseMesh: {sum(burst.counts.values()):,} pauses {what}", "\n".join(lines)


class People:
    def __init__(self, address: str, public_url: str | None) -> None:
        self._address = address
        self._public_url = public_url
        self._service: Any = None

    async def deliver(self, notice: Notice) -> None:
        with anyio.move_on_after(_TIMEOUT_SECONDS):
            if not await _run_in_daemon_thread(lambda: self._send(notice)):
                raise Undelivered("Apprise could not send it: try the address with `apprise -vv -b test`")
            return
        raise Undelivered(f"no reply within {_TIMEOUT_SECONDS} s")

    def _send(self, notice: Notice) -> bool:
        import apprise

        library: Any = apprise
        if self._service is None:
            self._service = service_for(self._address)
        if self._service is None:
            return False
        mail = type(self._service).__name__ == "NotifyEmail"
        title, body = wording(notice, self._public_url, mail=mail)
        level = "info" if notice.type == "paused" else "warning"
        sender = library.Apprise(self._service, asset=self._service.asset)
        return bool(sender.notify(body=body, title=title, notify_type=level, body_format="text"))


async def _run_in_daemon_thread(send: Callable[[], bool]) -> bool:
    """A pool's thread that hung on a dead server would keep the process from exiting."""
    outcome: Future[bool] = Future()

    def run() -> None:
        if outcome.set_running_or_notify_cancel():
            try:
                outcome.set_result(send())
            except Exception as error:
                outcome.set_exception(error)

    threading.Thread(target=run, name="pausemesh-notify", daemon=True).start()
    return await asyncio.wrap_future(outcome)
