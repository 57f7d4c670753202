"""Claimed work while its command runs: the lease, steers, a stop, and a store that comes and goes."""

import signal
from collections.abc import Awaitable, Callable
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from typing import Any

import anyio

from ....core import Continuation, Operations, Refusal
from ....core.text import visible
from ..ui import terminal, wording
from .process import Job, signal_name
from .run_action import Command, Ending

_UNAVAILABLE = ("BUSY", "STORE_UNAVAILABLE")
_PATIENCE = 600.0
_LOOK_SECONDS = 1.0
_TICK_SECONDS = 0.05
_CANNOT_EXECUTE, _NOT_FOUND, _SIGNALLED = 126, 127, 128


def note(text: str) -> None:
    # Nobody reading our remarks is no reason to abandon a command.
    with suppress(OSError):
        terminal.tell(f"pausemesh: {visible(text, one_line=True)}")


async def patiently(call: Callable[[], Awaitable[Continuation]], signals: list[int]) -> Continuation:
    """Repeat a call while the store is unavailable, for ten minutes or until a signal."""
    heard, until = len(signals), None
    while True:
        try:
            return await call()
        except Refusal as refusal:
            if refusal.code not in _UNAVAILABLE or len(signals) > heard:
                raise
            if until is None:
                until = anyio.current_time() + _PATIENCE
                note(f"The store is unavailable, so this is being tried again. {refusal}")
            elif anyio.current_time() > until:
                raise
        await anyio.sleep(_LOOK_SECONDS)


class Hold:
    """One claim, from the start of its command to the end."""

    def __init__(
        self, operations: Operations, claimed: Continuation, lease: timedelta | None, signals: list[int]
    ) -> None:
        assert claimed.claim is not None
        assert claimed.lease_ends_at is not None
        self._operations = operations
        self._view = claimed
        self._claim = claimed.claim
        self._signals = signals
        self._seen = 0
        self._stop: str | None = None
        # The default lease is known only by its end on the store's clock, which may differ from ours.
        lease = lease or max(claimed.lease_ends_at - datetime.now(UTC), timedelta(seconds=1))
        self._renew_seconds = min(lease.total_seconds() / 3, 60)

    async def run(self, command: Command, grace: timedelta) -> Ending:
        if self._signals:
            why = f"Got {signal_name(self._signals[0])} before the command was started."
            return Ending("stopped", {"error": why})
        try:
            job = Job(command)
        except (OSError, UnicodeError) as error:
            code = _NOT_FOUND if isinstance(error, FileNotFoundError) else _CANNOT_EXECUTE
            return Ending("failed", {"exit_code": code, "error": f"It could not be started: {error}"})
        stopped = None
        try:
            async with anyio.create_task_group() as group:
                group.start_soon(self._keep)
                stopped = await self._supervise(job, grace)
                group.cancel_scope.cancel()
        except BaseException:
            job.kill()  # Nobody would be left to stop it.
            raise
        finally:
            job.close()
        code = job.poll()
        assert code is not None
        result: dict[str, Any] = {"exit_code": code}
        if code < 0:
            result = {"exit_code": _SIGNALLED - code, "signal": signal_name(-code)}
        if stopped:
            return Ending("stopped", result | {"reason": stopped})
        return Ending("failed" if code else "done", result)

    async def report(self, ending: Ending) -> Continuation:
        return await patiently(
            lambda: self._operations.report(
                self._view.id, claim=self._claim, outcome=ending.outcome, result=ending.result
            ),
            self._signals,
        )

    async def _supervise(self, job: Job, grace: timedelta) -> str | None:
        """Returns once the command has ended, with the reason if we ended it."""
        while job.poll() is None:
            if self._stop or self._signals:
                number = self._signals[0] if self._signals else signal.SIGTERM
                why = self._stop or f"Got {signal_name(number)}."
                await self._end(job, number, why, grace)
                return why
            await anyio.sleep(_TICK_SECONDS)
        return None

    async def _end(self, job: Job, number: int, why: str, grace: timedelta) -> None:
        heard, until = len(self._signals), anyio.current_time() + grace.total_seconds()
        job.ask_to_end(number)
        note(f"{why} Ending the command.")
        while not job.is_over():
            if len(self._signals) > heard or anyio.current_time() >= until:
                job.kill()
                note("Killed what was left of the command.")
                break
            await anyio.sleep(_TICK_SECONDS)
        while job.poll() is None:  # noqa: ASYNC110
            await anyio.sleep(_TICK_SECONDS)

    async def _keep(self) -> None:
        """A report adds an event and a read does not, so it reads often, and reports when due or on news."""
        due, trouble = anyio.current_time() + self._renew_seconds, None
        while True:
            await anyio.sleep(min(_LOOK_SECONDS, self._renew_seconds))
            try:
                if anyio.current_time() >= due or await self._has_news():
                    due = anyio.current_time() + self._renew_seconds
                    await self._renew()
                trouble = None
            except Refusal as refusal:
                if refusal.code == "STALE_CLAIM":
                    self._stop = self._stop or "Another worker has taken it over."
                    return
                if refusal.code in _UNAVAILABLE:
                    due = 0
                if refusal.continuation is not None and refusal.continuation.stop_requested:
                    self._stop = self._stop or "A person stopped it."
                if trouble != refusal.code:
                    note(f"The lease could not be renewed. The command goes on. {refusal}")
                trouble = refusal.code

    async def _has_news(self) -> bool:
        return (await self._operations.get(self._view.id)).version != self._view.version

    async def _renew(self) -> None:
        self._view = view = await self._operations.report(
            self._view.id, claim=self._claim, outcome="progress", seen=self._seen
        )
        for steer in view.steers or ():
            note(f"Steer from {wording.actor(steer['by'])}: {steer['text']}")
            self._seen = steer["number"]
        if view.instruction == "stop" and self._stop is None:
            held_too_long = "It has run for as long as PAUSEMESH_MAX_HOLD allows."
            self._stop = "A person stopped it." if view.stop_requested else held_too_long
