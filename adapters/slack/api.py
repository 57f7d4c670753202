"""Slack's Web API and its socket, through the SDK."""

import re
from collections.abc import Awaitable, Callable
from datetime import timedelta
from typing import Any, cast
from urllib.parse import urlsplit

import aiohttp
import anyio
from slack_sdk.errors import SlackApiError
from slack_sdk.socket_mode.aiohttp import SocketModeClient
from slack_sdk.socket_mode.async_client import AsyncBaseSocketModeClient
from slack_sdk.socket_mode.request import SocketModeRequest
from slack_sdk.web.async_client import AsyncWebClient

from ...core.credentials import is_loopback
from ..notify.notice import LONGEST_WAIT, Undelivered

Data = dict[str, Any]

_TIMEOUT_SECONDS = 10
_PING_SECONDS = 2
# These errors mean that Slack is working, but will never accept this message.
_REFUSALS = ("invalid_blocks", "msg_too_long", "msg_blocks_too_long", "cant_update_message")


class Failed(Undelivered):
    code = ""
    """Slack's error code, such as `users_not_found`."""


class Api:
    def __init__(self, url: str, bot_token: str, app_token: str) -> None:
        self._app_token, self._is_local = app_token, is_loopback(urlsplit(url).hostname or "")
        self._web = AsyncWebClient(bot_token, f"{url.rstrip('/')}/", _TIMEOUT_SECONDS, retry_handlers=[])
        if self._is_local:
            self._web.proxy = None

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

    async def listen(self, on_click: Callable[[Data], Awaitable[None]]) -> None:
        """Receive clicks until cancelled. The SDK reconnects by itself."""

        async def on_request(client: AsyncBaseSocketModeClient, request: SocketModeRequest) -> None:
            # Acknowledge first: Slack waits only three seconds, and never sends a click again.
            await client.send_socket_mode_response({"envelope_id": request.envelope_id})
            if request.type == "interactive":
                await on_click(cast("Any", request).payload)

        socket = SocketModeClient(self._app_token, web_client=self._web, ping_interval=_PING_SECONDS)
        socket.socket_mode_request_listeners.append(on_request)
        if self._is_local:
            socket.proxy = None
        try:
            await socket.connect()
            await anyio.sleep_forever()
        finally:
            with anyio.move_on_after(2, shield=True):
                await socket.close()


def _header(reply: Any, name: str) -> str:
    return next((value for key, value in reply.headers.items() if key.lower() == name), "")


def _failure(method: str, reply: Any) -> Failed:
    """If Slack's reply is not JSON, `reply` is aiohttp's response and has no `data`."""
    data: Any = getattr(reply, "data", None)
    said = str(cast("Data", data).get("error")) if isinstance(data, dict) else ""
    code = said if re.fullmatch(r"[a-z_]{1,60}", said) else "an error"
    after = _header(reply, "retry-after")
    wait = min(timedelta(seconds=int(after)), LONGEST_WAIT) if re.fullmatch(r"[0-9]{1,6}", after) else None
    failed = Failed(f"Slack replied {code} to {method}", refused=code in _REFUSALS, wait=wait)
    failed.code = code
    return failed
