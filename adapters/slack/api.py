"""Slack's Web API, through the SDK."""

import re
from datetime import timedelta
from typing import Any, cast
from urllib.parse import urlsplit

import aiohttp
from slack_sdk.errors import SlackApiError
from slack_sdk.web.async_client import AsyncWebClient

from ...core.credentials import is_loopback
from ..notify.notice import LONGEST_WAIT, Undelivered

Data = dict[str, Any]

TIMEOUT_SECONDS = 10
# These errors mean that Slack is working, but does not accept this message.
_REFUSALS = (
    "invalid_blocks",
    "invalid_blocks_format",
    "msg_too_long",
    "msg_blocks_too_long",
    "update_failed",
)
# These are about Slack or our token. They pass or are put right, and later messages would fail as well.
_NOT_ABOUT_THE_MESSAGE = (
    *(
        "ratelimited",
        "rate_limited",
        "internal_error",
        "fatal_error",
        "service_unavailable",
        "request_timeout",
    ),
    *("external_channel_migrating", "team_added_to_org", "org_login_required"),
    *("invalid_auth", "not_authed", "token_expired", "token_revoked", "account_inactive"),
    *("missing_scope", "not_allowed_token_type", "accesslimited"),
)


class Failed(Undelivered):
    code = ""
    """Slack's error code, such as `users_not_found`. Empty if Slack gave none."""


class Api:
    def __init__(self, url: str, bot_token: str, app_token: str) -> None:
        self._app_token = app_token
        self._web = AsyncWebClient(bot_token, f"{url.rstrip('/')}/", TIMEOUT_SECONDS, retry_handlers=[])
        if is_loopback(urlsplit(url).hostname or ""):
            self._web.proxy = None
        self.proxy = self._web.proxy

    async def call(self, method: str, *, as_the_app: bool = False, **given: Any) -> Data:
        """Return Slack's reply, with the token's `scopes` added. Raises `Failed`."""
        # Only the methods that write take JSON.
        request: Data = {"json": given} if method.startswith("chat.") else {"params": given}
        if as_the_app:
            request["params"] = {"token": self._app_token}
        try:
            reply: Any = await cast("Any", self._web).api_call(method, **request)
        except SlackApiError as error:
            raise _failure(method, cast("Any", error).response) from None
        except (aiohttp.ClientError, TimeoutError) as error:
            raise Failed(f"Slack could not be reached ({type(error).__name__})") from None
        return dict(reply.data, scopes=_header(reply, "x-oauth-scopes").replace(",", " ").split())

    async def follow_up(self, method: str, **given: Any) -> None:
        """Edit or reply to a message that was posted. Raises `Failed`, which is `final` if that cannot work.

        A new message waits until its channel is put right. An old one may be in a channel that is gone.
        """
        try:
            await self.call(method, **given)
        except Failed as failed:
            may_pass = failed.wait or failed.code in ("", "update_failed", *_NOT_ABOUT_THE_MESSAGE)
            failed.final = not may_pass
            raise


def _header(reply: Any, name: str) -> str:
    return next((value for key, value in reply.headers.items() if key.lower() == name), "")


def _failure(method: str, reply: Any) -> Failed:
    """If Slack's reply is not JSON, `reply` is aiohttp's response and has no `data`."""
    data: Any = getattr(reply, "data", None)
    said = str(cast("Data", data).get("error")) if isinstance(data, dict) else ""
    code = said if re.fullmatch(r"[a-z_]{1,60}", said) else ""
    after = _header(reply, "retry-after")
    wait = min(timedelta(seconds=int(after)), LONGEST_WAIT) if re.fullmatch(r"[0-9]{1,6}", after) else None
    failed = Failed(f"Slack replied {code or 'an error'} to {method}", refused=code in _REFUSALS, wait=wait)
    failed.code = code
    return failed
