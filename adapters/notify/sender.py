"""Sends one destination its notices, in order and at least once.

There is no queue. The store keeps a `Position` for each destination, with a cursor into the event feed, and
the cursor moves past an event only when its notice has been sent or given up. So a process can die at any
moment, and the next one carries on from the cursor.

Several processes may run a sender. Before a try, each takes a short lease by writing the position with
compare-and-swap, and renews the lease until the try ends. Failures and back-off are stored in the position
too, so all processes obey them. People also get reminders, and get a burst as one summary.
"""

import logging
import math
from contextlib import aclosing, suppress
from dataclasses import replace
from datetime import datetime, timedelta

import anyio
import anyio.lowlevel

from ...core import Event, Refusal, formats
from ...core.errors import innermost, is_outage
from ...core.identity.demands import needs_of
from ...core.maintenance import export
from ...core.ports import FeedEntry, Store
from ...core.view import show, votes
from . import bursts, reminders
from .cursor import DroppedNotices, Position, enrol, one_more_failure, write
from .notice import LONGEST_WAIT, Destination, Notice, PastStates, Undelivered, concerns, is_told

logger = logging.getLogger("pausemesh.notices")

_LEASE = timedelta(seconds=10)
_RENEW_SECONDS = 3.0
_PAGE = 500
# A change to a record wakes no waiter, so another sender's lease and the store's clock are polled.
_LEASE_POLL_SECONDS = 0.2
_CLOCK_POLL_SECONDS = 1.0
_IDLE_SECONDS = 60.0
# A burst's reminders fall due moments apart. Some are sent this much early, to go in one summary.
_REMIND_EARLY = timedelta(seconds=10)


class NoticeSender:
    def __init__(self, store: Store, destination: Destination, remind_before: timedelta) -> None:
        self.destination = destination
        self._store = store
        self._remind_before = remind_before
        self._sleeping = anyio.CancelScope()
        self._trying = anyio.CancelScope()
        self._try_deadline = math.inf
        self._leaving = False
        self._run_until = -math.inf
        self._skip_back_off = False
        self._skipped: tuple[str, str] | None = None
        """Two cursors with nothing to send between them. Kept in memory, so idling writes nothing."""
        self._past_states = PastStates(store.log)
        self._burst_delay = bursts.BurstDelay(store.log)
        self._revision = 0

    def leave(self, seconds: float, *, new_tries: bool) -> None:
        """Make `run` return within `seconds`, or sooner if it has nothing to try.

        With `new_tries`, the next try ignores the back-off, since no other process may come after this one.
        """
        self._trying.deadline = self._try_deadline = anyio.current_time() + seconds
        self._leaving, self._skip_back_off = True, new_tries
        self._run_until = self._try_deadline if new_tries else -math.inf
        self._sleeping.cancel()

    async def run(self) -> None:
        failing = False
        with self._store.log.watch(None) as watch:
            while not self._leaving or anyio.current_time() < self._run_until:
                was_leaving = self._leaving
                try:
                    next_try_in, sleep_for = await self._step()
                    if failing:
                        self._warn("notices can be read again")
                    failing = False
                except Exception as error:  # Neither an outage of the store nor a bug may end a server.
                    if not failing and not is_outage(error):
                        failing = True
                        if isinstance(refusal := innermost(error), Refusal):
                            self._warn("notices cannot be read", code=refusal.code)
                        else:
                            self._warn("notices cannot be read", error)
                    next_try_in, sleep_for = math.inf, _CLOCK_POLL_SECONDS
                if was_leaving and anyio.current_time() + next_try_in >= self._run_until:
                    return
                if sleep_for > 0 and was_leaving == self._leaving:
                    with anyio.CancelScope() as self._sleeping:
                        await watch.changed(sleep_for)
                await anyio.lowlevel.checkpoint()

    async def _step(self) -> tuple[float, float]:
        """Make one try if one is due. Returns the seconds until the next try, and how long to sleep."""
        position, self._revision = await enrol(self._store, self.destination)
        if position.gone_at is not None:
            return math.inf, _CLOCK_POLL_SECONDS
        entry, skip_to = await self._next_entry(position)
        now = await self._store.log.now()
        if skip_to is not None:
            # An import leaves many events with nothing to send. Save later processes from reading them.
            if not _seconds_until(position.lease_ends_at, now, _LEASE):
                await self._write(replace(position, cursor=skip_to))
            return 0, 0
        remind = position.remind_at is not None and position.remind_at <= now
        if entry is None and not remind:
            return math.inf, _IDLE_SECONDS if position.remind_at is None else _CLOCK_POLL_SECONDS
        if _seconds_until(position.lease_ends_at, now, _LEASE):
            return _LEASE_POLL_SECONDS, _LEASE_POLL_SECONDS
        if seconds := _seconds_until(position.not_before, now, LONGEST_WAIT):
            return seconds, _CLOCK_POLL_SECONDS
        retry_at = position.trouble.retry_at if position.trouble and not self._skip_back_off else None
        if seconds := _seconds_until(retry_at, now, timedelta(minutes=1)):
            return seconds, min(seconds, _CLOCK_POLL_SECONDS)
        waits_for_bursts = self.destination.kind == "people" and not (self._leaving or remind)
        if waits_for_bursts and entry is not None and not self._burst_delay.has_waited_for(entry):
            with anyio.CancelScope() as self._sleeping:
                await self._burst_delay.wait(entry)
            return 0, 0
        position = replace(position, not_before=None)
        if await self._write(replace(position, lease_ends_at=now + _LEASE)):
            self._skip_back_off = False
            after = replace(position, lease_ends_at=None)
            try:
                # A due reminder goes first, unless that would reset the count of another notice's failures.
                is_retrying = position.trouble and not position.trouble.delivery_id.endswith("_reminder")
                if entry is None or (remind and not is_retrying):
                    after = await self._send_reminders(after)
                else:
                    after = await self._send_entry(after, entry)
            finally:
                await self._write(after)
        return 0, 0

    async def _next_entry(self, position: Position) -> tuple[FeedEntry | None, str | None]:
        """Return the next entry to act on. If a full page has none, return the cursor after it instead."""
        log = self._store.log
        skipped = self._skipped
        cursor = skipped[1] if skipped and skipped[0] == position.cursor else position.cursor
        limit = 1
        while True:
            entries, end = await log.feed(cursor, limit)
            for entry in entries:
                if await self._acts_on(entry.event):
                    return entry, None
                self._skipped = position.cursor, entry.cursor
            if end == cursor:
                return None, None
            if len(entries) == _PAGE:
                return None, end
            cursor, limit = end, min(limit * 4, _PAGE)
            await anyio.lowlevel.checkpoint()

    async def _acts_on(self, event: Event) -> bool:
        """An imported pause is not announced again, but it still needs its reminder."""
        kind = self.destination.kind
        test = concerns if kind == "people" and event.type == "paused" else is_told
        try:
            return await test(kind, event, self._store.log)
        except formats.Newer:
            return False

    async def _notice_of(self, entry: FeedEntry) -> Notice | None:
        if (state := await self._past_states.state_after(entry)) is None:
            return None
        view = show(state, await votes(self._store.log, state), needs=needs_of(state))
        return Notice(entry.event.type, entry.event.at, view)

    async def _send_entry(self, position: Position, entry: FeedEntry) -> Position:
        """Skips the entry if its continuation has been removed, or a newer release has changed it."""
        with suppress(formats.Newer):
            if self.destination.kind == "people":
                return await self._send_to_people(position, entry)
            if notice := await self._notice_of(entry):
                position = await self._try(position, notice)
                if position.trouble:
                    return position
        return replace(position, cursor=entry.cursor, trouble=None)

    async def _send_to_people(self, position: Position, first: FeedEntry) -> Position:
        """Send one summary if a burst is waiting, or else the first notice. Then plan the reminders."""
        log, burst = self._store.log, bursts.BurstCounter()
        to_plan: list[reminders.Reminder] = []
        # For each notice: the cursor after it, and how many reminders to plan up to there.
        stops: list[tuple[str, int]] = []
        cursor, deadline = first.cursor, anyio.current_time() + _RENEW_SECONDS
        async with aclosing(bursts.entries_from(log, first)) as entries:
            async for entry in entries:
                cursor = entry.cursor
                with suppress(formats.Newer):
                    if await self._acts_on(entry.event) and (notice := await self._notice_of(entry)):
                        if notice.type == "paused":
                            to_plan.append(reminders.reminder_for(notice.view, self._remind_before))
                        if not await export.is_imported(log, entry.event):
                            burst.add(notice)
                            stops.append((cursor, len(to_plan)))
                if max(len(burst), len(to_plan)) >= bursts.MAX_NOTICES or anyio.current_time() > deadline:
                    break
                await anyio.lowlevel.checkpoint()
        count = len(to_plan)
        if burst:
            position, covered_all = await self._try_burst(position, burst)
            if position.trouble is not None:
                return position
            if not covered_all:
                cursor, count = stops[0]
        with anyio.CancelScope(shield=True):
            if at := await reminders.plan(self._store, self.destination, to_plan[:count]):
                position = replace(position, remind_at=min(at, position.remind_at or at))
        return replace(position, cursor=cursor, trouble=None)

    async def _send_reminders(self, position: Position) -> Position:
        now, burst = await self._store.log.now(), bursts.BurstCounter()
        deadline = anyio.current_time() + _RENEW_SECONDS
        planned = await reminders.planned(self._store, self.destination)
        reminded: list[str] = []
        finished: list[str] = []
        for reminder in planned[: bursts.MAX_NOTICES]:
            if reminder.at > (now + _REMIND_EARLY if burst else now):
                break
            if notice := await reminders.notice_of(self._store, reminder):
                burst.add(notice)
                reminded.append(reminder.id)
            else:
                finished.append(reminder.id)
            if anyio.current_time() > deadline:
                break
            await anyio.lowlevel.checkpoint()
        if burst:
            position, covered_all = await self._try_burst(position, burst)
            if position.trouble is not None:
                return position
            finished += reminded if covered_all else reminded[:1]
        with anyio.CancelScope(shield=True):
            await reminders.forget(self._store, self.destination, finished)
        done = set(finished)
        next_at = next((each.at for each in planned if each.id not in done), None)
        return replace(position, remind_at=next_at, trouble=None)

    async def _try_burst(self, position: Position, burst: bursts.BurstCounter) -> tuple[Position, bool]:
        """Return the new position, and whether the try dealt with every notice in the burst.

        If a summary is given up, only its first notice is dropped, since the others have not waited as long.
        """
        notice = burst.notice()
        after = await self._try(position, notice)
        return after, notice.burst is not None and after.given_up == position.given_up

    async def _try(self, position: Position, notice: Notice) -> Position:
        """Try to deliver once. The position that it returns has `trouble` if the notice must be retried."""
        id = notice.delivery_id
        error: Undelivered | None = Undelivered("no reply before its sender had to stop")
        async with anyio.create_task_group() as group:
            self._trying = group.cancel_scope
            self._trying.deadline = self._try_deadline
            group.start_soon(self._renew_lease, position, group.cancel_scope)
            try:
                await self.destination.deliver(notice)
                error = None
            except Undelivered as undelivered:
                error = undelivered
            except Exception as fault:  # Its text may quote the address.
                error = Undelivered(f"sending failed ({type(fault).__name__})")
            group.cancel_scope.cancel()
        return await self._record_result(position, id, error)

    async def _record_result(self, position: Position, id: str, error: Undelivered | None) -> Position:
        if error is None:
            return replace(position, trouble=None)
        now = await self._store.log.now()
        trouble = one_more_failure(position.trouble, id, error, now)
        if error.gone:
            self._warn(
                "the receiver replied 410, so it is switched off: see `pausemesh doctor`", delivery_id=id
            )
            return replace(position, trouble=trouble, gone_at=now)
        if error.wait is not None:
            position = replace(position, not_before=now + error.wait)
        if not (error.final or trouble.is_final(self.destination.kind, now)):
            self._warn("a notice was not delivered", delivery_id=id, tries=trouble.tries, reason=error.reason)
            return replace(position, trouble=trouble)
        self._warn("a notice was given up", delivery_id=id, tries=trouble.tries, reason=error.reason)
        count = position.given_up.count + 1 if position.given_up else 1
        return replace(position, trouble=None, given_up=DroppedNotices(count, id, now, error.reason))

    async def _renew_lease(self, position: Position, trying: anyio.CancelScope) -> None:
        while True:
            await anyio.sleep(_RENEW_SECONDS)
            try:
                now = await self._store.log.now()
                if not await self._write(replace(position, lease_ends_at=now + _LEASE)):
                    trying.cancel()
            except Refusal:
                continue  # While the store is unavailable, nobody else can take the lease either.

    async def _write(self, position: Position) -> bool:
        """Return False if another process has written the position since, and so has the lease."""
        written = False
        with anyio.CancelScope(shield=True):
            if written := await write(self._store, self.destination, position, self._revision):
                self._revision += 1
        return written

    def _warn(self, message: str, error: Exception | None = None, **facts: object) -> None:
        facts = {"destination": self.destination.name, **facts}
        logger.warning(message, exc_info=error, extra={"facts": facts})


def _seconds_until(time: datetime | None, now: datetime, longest: timedelta) -> float:
    """0 if it has passed, or is so far past the `longest` delay that the clock must have been set back."""
    return (time - now).total_seconds() if time is not None and now < time <= now + 2 * longest else 0
