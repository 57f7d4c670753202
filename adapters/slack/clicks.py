"""Receives clicks over Socket Mode.

A socket's URL serves for one connection. The SDK's client keeps trying the same URL after a failed handshake,
so this module makes the connections itself.
"""

import logging
from collections.abc import Awaitable, Callable

import aiohttp
import anyio
from anyio.abc import TaskGroup

from .api import TIMEOUT_SECONDS, Api, Data, Failed

logger = logging.getLogger("pausemesh.slack")

_PING_SECONDS = 5
_CLOSE_SECONDS = 1
_FIRST_BACK_OFF_SECONDS, _LONGEST_BACK_OFF_SECONDS = 1.0, 30.0


class ClickListener:
    def __init__(self, api: Api, on_click: Callable[[Data], Awaitable[None]]) -> None:
        self._api, self._on_click = api, on_click
        self._back_off = 0.0
        """Zero unless the last connection failed."""

    async def run(self) -> None:
        """Stay connected until cancelled. A click that is being handled outlives its connection."""
        async with anyio.create_task_group() as clicks:
            while True:
                not_before = anyio.current_time() + _FIRST_BACK_OFF_SECONDS
                try:
                    await self._connect(clicks)
                except Exception as error:  # Neither Slack nor a bug may end a server.
                    not_before = anyio.current_time() + self._note_failure(error)
                await anyio.sleep_until(not_before)

    def _note_failure(self, error: Exception) -> float:
        """Return the seconds to wait. An error's own text may quote the URL, which holds a ticket."""
        failed = error if isinstance(error, Failed) else Failed(f"the socket failed ({type(error).__name__})")
        if not self._back_off:
            logger.warning("clicks cannot be received", extra={"facts": {"reason": failed.reason}})
        self._back_off = min(2 * self._back_off or _FIRST_BACK_OFF_SECONDS, _LONGEST_BACK_OFF_SECONDS)
        return max(self._back_off, failed.wait.total_seconds() if failed.wait else 0)

    async def _connect(self, clicks: TaskGroup) -> None:
        """Fetch a new URL, and use it until the connection ends."""
        url = (await self._api.call("apps.connections.open", as_the_app=True))["url"]
        session, socket = aiohttp.ClientSession(), None
        try:
            with anyio.fail_after(TIMEOUT_SECONDS):
                socket = await session.ws_connect(url, heartbeat=_PING_SECONDS, proxy=self._api.proxy)
            if not await self._receive(socket, clicks):
                raise Failed("Slack closed the socket without a greeting")
        finally:
            with anyio.CancelScope(shield=True):
                with anyio.move_on_after(_CLOSE_SECONDS):
                    if socket is not None:
                        await socket.close()
                await session.close()

    async def _receive(self, socket: aiohttp.ClientWebSocketResponse, clicks: TaskGroup) -> bool:
        """Return whether Slack accepted the connection, which it says with `hello`."""
        was_greeted = False
        async for frame in socket:
            match frame.json() if frame.type is aiohttp.WSMsgType.TEXT else None:
                case {"type": "hello"}:
                    if self._back_off:
                        logger.warning("clicks are received again")
                    was_greeted, self._back_off = True, 0
                case {"type": "disconnect"}:
                    break
                case {"envelope_id": str(id)} as envelope:
                    # Slack waits only three seconds for the acknowledgement, and never sends a click again.
                    if envelope.get("type") == "interactive":
                        clicks.start_soon(self._handle, envelope.get("payload", {}))
                    await socket.send_json({"envelope_id": id})
                case _:
                    pass
        return was_greeted

    async def _handle(self, payload: Data) -> None:
        try:
            await self._on_click(payload)
        except Exception:
            logger.exception("a click failed")
