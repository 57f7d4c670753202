"""What every worker does: wait for the answer, claim, renew the lease, and retry while the store is down."""

import math
import secrets
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Any, TypeVar

import anyio

from ..core import Claimed, Continuation, Operations, Outcome, Refusal, waiters
from ..core.model import Until

T = TypeVar("T")

_UNAVAILABLE = ("BUSY", "STORE_UNAVAILABLE")
_LONGEST_WAIT = 60.0
_POLL_SECONDS = 1.0


@dataclass(frozen=True, slots=True)
class Worker:
    """It awaits only `operations` and `sleep`. If those block instead, it needs no event loop."""

    operations: Operations
    note: Callable[[str], None]
    """Prints a line for whoever is at the terminal."""
    sleep: Callable[[float], Awaitable[None]] = anyio.sleep
    signals: Callable[[], int] = lambda: 0
    """Returns how many signals the process has received. A new one ends any retrying."""
    patience: float = 600.0
    tells_of_waiting: bool = False
    """Whether it keeps the store informed that an agent is waiting, so that people are shown that."""

    async def retrying(self, call: Callable[[], Awaitable[T]], deadline: float = math.inf) -> T:
        """Repeat a call that is safe to repeat, while the store is unavailable."""
        signals_before, until = self.signals(), None
        while True:
            try:
                return await call()
            except Refusal as refusal:
                if refusal.code not in _UNAVAILABLE or self.signals() > signals_before:
                    raise
                if until is None:
                    until = min(time.monotonic() + self.patience, deadline)
                    self.note(f"The store is unavailable, so this is being tried again. {refusal}")
                elif time.monotonic() > until:
                    raise
            await self.sleep(_POLL_SECONDS)

    async def wait(self, view: Continuation, deadline: float, until: Until | None = None) -> Continuation:
        """Wait for the answer, or for the work too if `until` is "ended". `deadline` is monotonic time."""

        async def once() -> Continuation:
            longest = _LONGEST_WAIT
            if self.tells_of_waiting and view.status == "pending":
                longest = waiters.INTERVAL.total_seconds()
                await self.operations.perform("waiting", {"id": view.id, "seconds": seconds_until(deadline)})
            return await self.operations.wait(view.id, min(seconds_until(deadline), longest), until=until)

        while time.monotonic() < deadline and (
            view.status == "pending" or (until == "ended" and view.work in ("unclaimed", "held"))
        ):
            view = await self.retrying(once, deadline)
        return view

    async def claim(self, view: Continuation, **more: Any) -> Claimed:
        # The key makes it safe to retry a claim whose reply was lost, since nothing has run yet.
        key = more.pop("idempotency_key", None) or secrets.token_hex(16)
        return await self.retrying(lambda: self.operations.claim(view.id, idempotency_key=key, **more))


def seconds_until(deadline: float) -> float:
    return max(min(deadline - time.monotonic(), 1e9), 0)


class Lease:
    """One claim, from the start of its work to the report."""

    def __init__(self, worker: Worker, claimed: Claimed, length: timedelta | None = None) -> None:
        self._worker = worker
        self._view: Continuation = claimed
        self._claim = claimed.claim
        self._seen = 0
        self._last_error: str | None = None
        self._is_ours = True
        self.stop: str | None = None
        """Why the work should stop, or None while it may continue."""
        self.on_renewed: Callable[[], None] = lambda: None
        # The store's clock may differ from ours, so a default lease is measured by the store's, if possible.
        now = claimed.heard_at or datetime.now(UTC)
        length = length or max((claimed.lease_ends_at or now) - now, timedelta(seconds=1))
        self.seconds = length.total_seconds()
        self._renew_seconds = min(self.seconds / 3, 60)
        self._due = time.monotonic() + self._renew_seconds
        self.interval = min(_POLL_SECONDS, self._renew_seconds)
        """The seconds between calls of `renew_if_due`."""

    async def keep(self, on_stop: Callable[[], object] = lambda: None) -> None:
        """Renew the lease until cancelled, and call `on_stop` when the work is first told to stop."""
        while True:
            await self._worker.sleep(self.interval)
            stopped = self.stop
            await self.renew_if_due()
            if self.stop and not stopped:
                on_stop()

    async def renew_if_due(self) -> None:
        """Each report adds an event, so poll with reads, and report only when due or after a change."""
        if not self._is_ours:
            return
        try:
            if time.monotonic() >= self._due or await self._has_changed():
                self._due = time.monotonic() + self._renew_seconds
                await self._renew()
            self._last_error = None
        except Refusal as refusal:
            if refusal.code == "STALE_CLAIM":
                self._is_ours, self.stop = False, self.stop or "Another worker has taken it over."
            if not self._is_ours:
                return
            if refusal.code in _UNAVAILABLE:
                self._due = 0
            if refusal.continuation is not None and refusal.continuation.stop_requested:
                self.stop = self.stop or "A person stopped it."
            if self._last_error != refusal.code:
                self._worker.note(f"The lease could not be renewed. The work goes on. {refusal}")
            self._last_error = refusal.code

    async def report(self, outcome: Outcome, result: Any = None) -> Continuation:
        self._is_ours = False
        operations, id = self._worker.operations, self._view.id
        return await self._worker.retrying(
            lambda: operations.report(id, claim=self._claim, outcome=outcome, result=result)
        )

    async def _has_changed(self) -> bool:
        return (await self._worker.operations.get(self._view.id)).version != self._view.version

    async def _renew(self) -> None:
        self._view = view = await self._worker.operations.report(
            self._view.id, claim=self._claim, outcome="progress", seen=self._seen
        )
        self.on_renewed()
        for steer in view.steers or ():
            self._worker.note(f"Note from {steer['by']['name']}: {steer['text']}")
            self._seen = steer["number"]
        if view.instruction == "stop" and self.stop is None:
            ran_too_long = "It has run for as long as PAUSEMESH_MAX_HOLD allows."
            self.stop = "A person stopped it." if view.stop_requested else ran_too_long
