"""Delivers a notice as an HTTP request, signed as in the Standard Webhooks specification."""

import hmac
import time
from base64 import b64decode, b64encode
from datetime import UTC, datetime, timedelta
from email.utils import parsedate_to_datetime
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

import anyio
import anyio.to_thread

from ...core.display.summaries import reported
from ...core.times import format_instant
from ...core.values import encode
from .notice import LONGEST_WAIT, Notice, Undelivered, link_to

if TYPE_CHECKING:
    from httpx2 import AsyncClient

_TIMEOUT_SECONDS = 10
# These statuses point to a problem with the receiver or our settings, not with this one notice.
_NOT_REFUSALS = frozenset({401, 403, 404, 405, 407, 408, 421, 425, 429})


def checked_url(given: str) -> str:
    try:
        parts = urlsplit(given)
        host = (parts.hostname or "").encode("idna")
        usable = parts.scheme in ("http", "https") and bool(host) and parts.port != 0
    except ValueError:
        usable = False
    if not usable or " " in given or not given.isprintable():
        raise ValueError("give an http:// or https:// address")
    return given


def signing_key(secret: str) -> bytes:
    text = secret.removeprefix("whsec_").rstrip("=")
    try:
        if key := b64decode(text + "=" * (-len(text) % 4), validate=True):
            return key
    except ValueError:
        pass
    raise ValueError("give `whsec_` and then base64, such as the output of `openssl rand -base64 32`")


class Webhook:
    def __init__(self, url: str, secret: str, public_url: str | None) -> None:
        self._url = url
        self._key = signing_key(secret)
        self._public_url = public_url
        self._client: AsyncClient | None = None

    async def deliver(self, notice: Notice) -> None:
        if self._client is None:
            # Importing the client and loading certificates would block the event loop noticeably.
            self._client = await anyio.to_thread.run_sync(_new_client)
        from httpx2 import HTTPError

        body = await anyio.to_thread.run_sync(self._body, notice)
        headers = self._headers(notice.delivery_id, body)
        try:
            with anyio.fail_after(_TIMEOUT_SECONDS):
                # Streamed, so that the reply's body is never read, however long it is.
                async with self._client.stream("POST", self._url, content=body, headers=headers) as reply:
                    status, wait = reply.status_code, _parse_retry_after(reply.headers.get("retry-after", ""))
        except TimeoutError:
            raise Undelivered(f"no reply within {_TIMEOUT_SECONDS} s") from None
        except HTTPError as error:
            raise Undelivered(f"the receiver could not be reached ({type(error).__name__})") from None
        if status == 410:
            raise Undelivered("HTTP 410", gone=True)
        if 300 <= status < 400:
            raise Undelivered(
                f"HTTP {status}: redirects are not followed, so set the final address", wait=wait
            )
        if not 200 <= status < 300:
            refused = status < 500 and status not in _NOT_REFUSALS
            raise Undelivered(f"HTTP {status}", refused=refused, wait=wait)

    def _body(self, notice: Notice) -> bytes:
        data = reported(notice.view).to_json()
        if notice.type == "paused" and (link := link_to(notice.view.id, self._public_url)):
            data["link"] = link
        return encode(
            {"type": f"continuation.{notice.type}", "timestamp": format_instant(notice.at), "data": data}
        )

    def _headers(self, id: str, body: bytes) -> dict[str, str]:
        # The receiver checks this against its own clock, so it is the time of the try, not of the event.
        now = str(int(time.time()))
        signature = hmac.digest(self._key, f"{id}.{now}.".encode("ascii") + body, "sha256")
        return {
            "content-type": "application/json",
            "user-agent": "PauseMesh",
            "webhook-id": id,
            "webhook-timestamp": now,
            "webhook-signature": "v1," + b64encode(signature).decode("ascii"),
        }


def _parse_retry_after(retry_after: str) -> timedelta | None:
    """The header has seconds or a date. Returns None if it has neither, or the time has passed."""
    try:
        if retry_after.isdecimal():
            seconds = float(retry_after)
        else:
            at = parsedate_to_datetime(retry_after)
            seconds = (at.replace(tzinfo=at.tzinfo or UTC) - datetime.now(UTC)).total_seconds()
    except (ValueError, OverflowError):
        return None
    return timedelta(seconds=min(seconds, LONGEST_WAIT.total_seconds())) if seconds > 0 else None


def _new_client() -> "AsyncClient":
    from httpx2 import AsyncClient, Limits

    # It keeps no connection between notices, so there is nothing to close.
    return AsyncClient(follow_redirects=False, timeout=None, limits=Limits(max_keepalive_connections=0))
