"""The server's tools, as it lists them to us. A host may list them late, in part, or never."""

import math
import time
from collections.abc import Awaitable, Callable
from typing import Any, cast

import anyio

from .messages import Message, table

_LISTING_SECONDS = 20
# From 2026-07-28 a server tells of changes only if the host subscribes, and says how long a list lasts.
_KEPT_AT_LEAST_SECONDS = 5


class Tools:
    def __init__(self) -> None:
        self._listed: dict[str, Message] = {}
        self._fresh_until = -math.inf
        self._changes = 0

    def forget(self) -> None:
        self._fresh_until = -math.inf
        self._changes += 1

    def knows(self, name: str) -> bool:
        return name in self._listed and time.monotonic() < self._fresh_until

    def named(self, name: str) -> Message:
        """Empty if it is not listed."""
        return self._listed.get(name, {})

    def is_read_only(self, name: str) -> bool:
        return table(self.named(name), "annotations").get("readOnlyHint") is True

    async def refresh(self, list_page: Callable[[Message], Awaitable[Message]]) -> None:
        """A tool that cannot be listed in time has no hints, and so counts as one that writes."""
        listed: dict[str, Message] = {}
        lasts = 0.0
        with anyio.move_on_after(_LISTING_SECONDS):
            while True:
                changes = self._changes
                found = await _every_page(list_page)
                if changes == self._changes:
                    listed, lasts = found
                    break
        self._listed, self._fresh_until = listed, time.monotonic() + lasts


async def _every_page(list_page: Callable[[Message], Awaitable[Message]]) -> tuple[dict[str, Message], float]:
    """The tools by name, and for how many seconds that holds."""
    listed: dict[str, Message] = {}
    lasts, params, followed = math.inf, Message(), list[Any]()
    while True:
        page = table(await list_page(params), "result")
        tools: Any = page.get("tools")
        for tool in map(table, cast("list[Any]", tools) if isinstance(tools, list) else ()):
            if isinstance(name := tool.get("name"), str):
                listed[name] = tool if listed.get(name, tool) == tool else {}
        if isinstance(milliseconds := page.get("ttlMs"), int | float):
            lasts = min(lasts, max(milliseconds / 1000, _KEPT_AT_LEAST_SECONDS))
        # The empty string is a cursor like any other. A server that means "no more" by it repeats it.
        if (cursor := page.get("nextCursor")) is None or cursor in followed:
            return listed, lasts
        followed.append(cursor)
        params = {"cursor": cursor}
