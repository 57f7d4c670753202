"""Follows which questions wait for the person. It has a thread of its own, so keys never wait for it."""

import os
from collections.abc import Generator
from contextlib import contextmanager
from pathlib import Path

import anyio
from anyio.from_thread import start_blocking_portal

from ...core import Continuation, Operations, Refusal
from ...core.errors import innermost
from ...core.text import visible
from ...server import wiring
from ...server.local_user import person
from ...server.notices import sending
from ...server.settings import Settings
from ..connection import waiting_for_caller
from ..ui import terminal

_POLL_SECONDS = 1.0
_LEAST_SECONDS = 0.05


class LiveQueue:
    def __init__(self, settings: Settings) -> None:
        self.waiting: list[Continuation] | None = None
        """Oldest first, in brief. None until it has been read, and out of date while there is a fault."""
        self._settings = settings
        self._file: Path | None = None
        self._fault: BaseException | None = None
        self._has_told_of_fault = False

    def has(self, id: str) -> bool:
        return any(each.id == id for each in self.waiting or ())

    def report_faults(self) -> None:
        """Say when the store goes away and when it is back. Raise a fault that waiting will not mend."""
        fault = self._fault
        if fault is not None and not self._may_pass(fault):
            raise fault
        if (fault is not None) != self._has_told_of_fault:
            self._has_told_of_fault = fault is not None
            news = f"Not connected, and trying again. {fault}" if fault else "Connected again."
            terminal.tell("\n" + visible(news, one_line=True))

    def require_store(self) -> None:
        """Opening a store whose file has been moved away would put an empty one in its place."""
        if self._file is not None and not self._file.exists():
            raise Refusal("STORE_UNAVAILABLE", f"{self._file} is missing.")

    async def follow(self) -> None:
        while True:
            try:
                await (self._follow_server() if self._settings.url else self._follow_store())
            except Exception as error:
                self._fault = innermost(error)
            await anyio.sleep(_POLL_SECONDS)

    def _may_pass(self, fault: BaseException) -> bool:
        """A fault before the first reading is more likely a wrong setting than an outage."""
        is_outage = isinstance(fault, OSError) or (
            isinstance(fault, Refusal) and fault.code != "UNAUTHENTICATED"
        )
        return is_outage and self.waiting is not None

    async def _follow_server(self) -> None:
        async with wiring.client_of(self._settings, retry=False) as client:
            while True:
                await self._read(client)
                await anyio.sleep(_POLL_SECONDS)

    async def _follow_store(self) -> None:
        self.require_store()
        async with wiring.open_service(self._settings) as service, sending(self._settings, service):
            self._file = _file_of(self._settings)
            acting = service.acting_as(person())
            with acting.watch() as watch:
                while True:
                    await self._read(acting)
                    await anyio.sleep(_LEAST_SECONDS)
                    await watch.changed(_POLL_SECONDS)

    async def _read(self, operations: Operations) -> None:
        self.waiting = (await waiting_for_caller(operations))[::-1]
        self._fault = None


def _file_of(settings: Settings) -> Path | None:
    """None for a store that is not a file."""
    file = Path(settings.store_address).expanduser()
    return file if os.path.isfile(file) else None  # noqa: PTH113 - Path raises for a URL that is too long


@contextmanager
def follow_queue(settings: Settings) -> Generator[LiveQueue]:
    queue = LiveQueue(settings)
    with start_blocking_portal() as portal:
        following = portal.start_task_soon(queue.follow)
        try:
            yield queue
        finally:
            following.cancel()
