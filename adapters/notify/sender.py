"""Sends one destination its notices, in order, taking turns with other processes by a lease."""

import logging
import math
from contextlib import aclosing, suppress
from dataclasses import replace
from datetime import datetime, timedelta

import anyio
import anyio.lowlevel

from ...core import Event, Refusal, formats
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
# Records wake nobody, so another sender's lease and the store's clock are looked at this often.
_LOOK_AT_LEASE = 0.2
_LOOK_AT_CLOCK = 1.0
_LONGEST_NAP = 60.0
# The reminders of a burst fall due as far apart as its pauses came.
_REMIND_EARLY = timedelta(seconds=10)


class NoticeSender:
    def __init__(self, store: Store, destination: Destination, remind_before: timedelta) -> None:
        self.destination = destination
        self._store = store
        self._remind_before = remind_before
        self._napping = anyio.CancelScope()
        self._trying = anyio.CancelScope()
        self._cut_off = math.inf
        self._leaving = False
        self._until = -math.inf
        self._hurry = False
        self._passed: tuple[str, str] | None = None
        """Between these two cursors there is nothing to tell. Kept here, so that idling writes nothing."""
        self._history = PastStates(store.log)
        self._lull = bursts.BurstDelay(store.log)
        self._revision = 0

    def leave(self, seconds: float, *, new_tries: bool) -> None:
        """Have `run` return within this time, and sooner if there is nothing that it could try.

        The first new try does not wait for the back-off, since no other process may come after this one.
        """
        self._trying.deadline = self._cut_off = anyio.current_time() + seconds
        self._leaving, self._hurry = True, new_tries
        self._until = self._cut_off if new_tries else -math.inf
        self._napping.cancel()

    async def run(self) -> None:
        failing = False
        with self._store.log.watch(None) as watch:
            while not self._leaving or anyio.current_time() < self._until:
                was_leaving = self._leaving
                try:
                    owed_in, nap = await self._step()
                    failing = False
                except (
                    Exception
                ) as error:  # The store is unavailable, or a fault of ours. Neither may end a server.
                    if not failing:
                        facts = {"code": error.code} if isinstance(error, Refusal) else {}
                        self._warn("notices cannot be read", error, **facts)
                    owed_in, nap, failing = math.inf, _LOOK_AT_CLOCK, True
                if was_leaving and anyio.current_time() + owed_in >= self._until:
                    return
                if nap > 0 and was_leaving == self._leaving:
                    with anyio.CancelScope() as self._napping:
                        await watch.changed(nap)
                await anyio.lowlevel.checkpoint()

    async def _step(self) -> tuple[float, float]:
        """Make one try, if one is due. Gives the seconds until the next try, and until the next look."""
        position, self._revision = await enrol(self._store, self.destination)
        if position.gone_at is not None:
            return math.inf, _LOOK_AT_CLOCK
        entry, far = await self._next_entry(position)
        now = await self._store.log.now()
        if far is not None:
            # An import leaves a long silent stretch, which no later process should have to read again.
            if not _is_ahead(position.lease_ends_at, now, _LEASE):
                await self._write(replace(position, cursor=far))
            return 0, 0
        remind = position.remind_at is not None and position.remind_at <= now
        if entry is None and not remind:
            return math.inf, _LONGEST_NAP if position.remind_at is None else _LOOK_AT_CLOCK
        if _is_ahead(position.lease_ends_at, now, _LEASE):
            return _LOOK_AT_LEASE, _LOOK_AT_LEASE
        if position.not_before and _is_ahead(position.not_before, now, LONGEST_WAIT):
            return (position.not_before - now).total_seconds(), _LOOK_AT_CLOCK
        if (
            position.trouble
            and not self._hurry
            and _is_ahead(position.trouble.retry_at, now, timedelta(minutes=1))
        ):
            seconds = (position.trouble.retry_at - now).total_seconds()
            return seconds, min(seconds, _LOOK_AT_CLOCK)
        gathers = self.destination.kind == "people" and not (self._leaving or remind)
        if gathers and entry is not None and not self._lull.is_over_for(entry):
            with anyio.CancelScope() as self._napping:
                await self._lull.wait(entry)
            return 0, 0
        position = replace(position, not_before=None)
        if await self._write(replace(position, lease_ends_at=now + _LEASE)):
            self._hurry = False
            after = replace(position, lease_ends_at=None)
            try:
                # A reminder that is due goes first, unless that would break off the count of another's tries.
                stuck = position.trouble is not None and not position.trouble.delivery_id.endswith(
                    "_reminder"
                )
                if entry is None or (remind and not stuck):
                    after = await self._remind(after)
                else:
                    try:
                        after = await self._tell(after, entry)
                    except formats.Newer:
                        after = replace(after, cursor=entry.cursor, trouble=None)
            finally:
                await self._write(after)
        return 0, 0

    async def _next_entry(self, position: Position) -> tuple[FeedEntry | None, str | None]:
        """The next entry to act on; or else, if a whole page had none, the cursor after that page."""
        log = self._store.log
        cursor = self._passed[1] if self._passed and self._passed[0] == position.cursor else position.cursor
        limit = 1
        while True:
            entries, end = await log.feed(cursor, limit)
            for entry in entries:
                if await self._acts_on(entry.event):
                    return entry, None
                self._passed = position.cursor, entry.cursor
            if end == cursor:
                return None, None
            if len(entries) == _PAGE:
                return None, end
            cursor, limit = end, min(limit * 4, _PAGE)
            await anyio.lowlevel.checkpoint()

    async def _acts_on(self, event: Event) -> bool:
        """An imported pause is not told again, but is still owed its reminder."""
        kind = self.destination.kind
        test = concerns if kind == "people" and event.type == "paused" else is_told
        try:
            return await test(kind, event, self._store.log)
        except formats.Newer:
            return False

    async def _notice_of(self, entry: FeedEntry) -> Notice | None:
        if (state := await self._history.state_after(entry)) is None:
            return None
        return Notice(
            entry.event.type,
            entry.event.at,
            show(state, await votes(self._store.log, state), needs=needs_of(state)),
        )

    async def _tell(self, position: Position, entry: FeedEntry) -> Position:
        if self.destination.kind == "people":
            return await self._tell_people(position, entry)
        if (notice := await self._notice_of(entry)) is None:
            return replace(position, cursor=entry.cursor, trouble=None)
        position = await self._try(position, notice)
        return position if position.trouble else replace(position, cursor=entry.cursor)

    async def _tell_people(self, position: Position, first: FeedEntry) -> Position:
        """Of all that waits, if that is a burst. The cursor passes it only once the notice is done with."""
        log, gathering = self._store.log, bursts.BurstCounter()
        owed: list[reminders.DueReminder] = []
        # For each notice, the cursor after it and how many reminders are owed up to there.
        stops: list[tuple[str, int]] = []
        cursor, deadline = first.cursor, anyio.current_time() + _RENEW_SECONDS
        async with aclosing(bursts.entries_from(log, first)) as entries:
            async for entry in entries:
                cursor = entry.cursor
                with suppress(formats.Newer):
                    if await self._acts_on(entry.event) and (notice := await self._notice_of(entry)):
                        if notice.type == "paused":
                            owed.append(reminders.of(notice.view, self._remind_before))
                        if not await export.is_imported(log, entry.event):
                            gathering.add(notice)
                            stops.append((cursor, len(owed)))
                if max(len(gathering), len(owed)) >= bursts.MOST or anyio.current_time() > deadline:
                    break
                await anyio.lowlevel.checkpoint()
        count = len(owed)
        if gathering:
            position, all_told = await self._try_gathered(position, gathering)
            if position.trouble is not None:
                return position
            if not all_told:
                cursor, count = stops[0]
        with anyio.CancelScope(shield=True):
            if at := await reminders.plan(self._store, self.destination, owed[:count]):
                position = replace(position, remind_at=min(at, position.remind_at or at))
        return replace(position, cursor=cursor, trouble=None)

    async def _remind(self, position: Position) -> Position:
        now, gathering = await self._store.log.now(), bursts.BurstCounter()
        deadline = anyio.current_time() + _RENEW_SECONDS
        planned = await reminders.planned(self._store, self.destination)
        told: list[str] = []
        needless: list[str] = []
        for reminder in planned[: bursts.MOST]:
            if reminder.at > (now + _REMIND_EARLY if gathering else now):
                break
            if notice := await reminders.notice_of(self._store, reminder):
                gathering.add(notice)
                told.append(reminder.id)
            else:
                needless.append(reminder.id)
            if anyio.current_time() > deadline:
                break
            await anyio.lowlevel.checkpoint()
        if gathering:
            position, all_told = await self._try_gathered(position, gathering)
            if position.trouble is not None:
                return position
            needless += told if all_told else told[:1]
        with anyio.CancelScope(shield=True):
            await reminders.forget(self._store, self.destination, needless)
        done = set(needless)
        return replace(
            position, remind_at=next((r.at for r in planned if r.id not in done), None), trouble=None
        )

    async def _try_gathered(
        self, position: Position, gathering: bursts.BurstCounter
    ) -> tuple[Position, bool]:
        """And whether it was for them all. Only the first is ever given up: the rest have waited less."""
        notice = gathering.notice()
        after = await self._try(position, notice)
        return after, notice.burst is not None and after.given_up == position.given_up

    async def _try(self, position: Position, notice: Notice) -> Position:
        """The position after one try. It has no `trouble` if the notice is done with: sent, or given up."""
        id = notice.delivery_id
        error: Undelivered | None = Undelivered("no reply before its sender had to stop")
        async with anyio.create_task_group() as group:
            self._trying = group.cancel_scope
            self._trying.deadline = self._cut_off
            group.start_soon(self._keep_lease, position, group.cancel_scope)
            try:
                await self.destination.deliver(notice)
                error = None
            except Undelivered as undelivered:
                error = undelivered
            except Exception as fault:  # Its text may quote the address.
                error = Undelivered(f"sending failed ({type(fault).__name__})")
            group.cancel_scope.cancel()
        return await self._after(position, id, error)

    async def _after(self, position: Position, id: str, error: Undelivered | None) -> Position:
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
        if not trouble.is_final(self.destination.kind, now):
            self._warn("a notice was not delivered", delivery_id=id, tries=trouble.tries, reason=error.reason)
            return replace(position, trouble=trouble)
        self._warn("a notice was given up", delivery_id=id, tries=trouble.tries, reason=error.reason)
        count = position.given_up.count + 1 if position.given_up else 1
        return replace(position, trouble=None, given_up=DroppedNotices(count, id, now, error.reason))

    async def _keep_lease(self, position: Position, trying: anyio.CancelScope) -> None:
        while True:
            await anyio.sleep(_RENEW_SECONDS)
            try:
                if not await self._write(
                    replace(position, lease_ends_at=await self._store.log.now() + _LEASE)
                ):
                    trying.cancel()
            except Refusal:
                continue  # While the store is unavailable, nobody else can take the lease either.

    async def _write(self, position: Position) -> bool:
        """False if another process has written since, and so holds the turn."""
        written = False
        with anyio.CancelScope(shield=True):
            if written := await write(self._store, self.destination, position, self._revision):
                self._revision += 1
        return written

    def _warn(self, message: str, error: Exception | None = None, **facts: object) -> None:
        logger.warning(
            message, exc_info=error, extra={"facts": {"destination": self.destination.name, **facts}}
        )


def _is_ahead(time: datetime | None, now: datetime, at_most: timedelta) -> bool:
    """A time further ahead than it could have been set is not waited for: the clock was put back."""
    return time is not None and now < time <= now + 2 * at_most
