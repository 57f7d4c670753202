"""Sends questions to the phone, applies its taps, and updates each notification when its question is settled.

Every process on a paired store runs a courier, and any of them may die. They share the work through the
ledger, with compare-and-swap:

- A question has a posting from the moment it is due until its notification shows the outcome. A process takes
  a short lease on the posting to publish, so only one does. If it dies, the next one publishes again under
  the same name, which replaces the notification.
- While any question is on the phone, one process has the listener's lease and keeps the only subscription.
  It always reads the reply topic from the start, so it also gets the taps that were made while nobody
  listened. Reading a tap twice does no harm, because a question takes only one answer.
"""

import hmac
import logging
import re
from collections.abc import Awaitable, Callable
from contextlib import aclosing, suppress
from dataclasses import replace
from datetime import timedelta

import anyio

from ...core import Continuation, Continuations, Refusal, formats
from ...core.errors import is_outage
from ...core.model import State
from ...core.ports import Query, Slice
from . import ntfy
from .held_back import is_held_back
from .ledger import PhoneLedger, Posting, Traffic
from .notification import PhoneNotification
from .ntfy import NtfyFailed
from .pairing import Pairing

logger = logging.getLogger("pausemesh.phone")

_TICK_SECONDS = 0.5
_SHORTEST_TICK_SECONDS = 0.02
_RENEW_SECONDS = 3.0
_LEASE_SECONDS = ntfy.REQUEST_SECONDS + 5
_LONGEST_BACK_OFF_SECONDS = 16.0
_MINUTE = 60.0
_KEPT_AFTER_EXPIRY = timedelta(days=1)
_MOST_RECENT = 100
_MOST_UNANSWERED_A_MINUTE = 10
"""A flood of questions would otherwise use up the requests that ntfy allows, and leave none for the taps."""
_LARGE_BYTES = 20_000
_TAP = re.compile(r"([0-9A-Za-z_-]{1,64}) [0-9a-f]{32}")


class PhoneCourier:
    """The work of one process for one pairing.

    Args:
        service: Acts as the person who has the phone.
        after: How long a question is open before it is sent.
        own: The questions that this process asked or waits for, each with whether its caller has left. It is
            shared with the caller, and the courier removes those that need nothing more.
        is_current: Whether the pairing is still in force.
    """

    def __init__(
        self,
        service: Continuations,
        pairing: Pairing,
        after: timedelta,
        own: dict[str, bool],
        is_current: Callable[[], bool],
    ) -> None:
        self.pairing = pairing
        self._service, self._store = service, service.store
        self._after, self._own, self._is_current = after.total_seconds(), own, is_current
        self._ledger = PhoneLedger(service.store, pairing.name)
        self._posting = anyio.Lock()
        self._has_published = anyio.Event()
        self._due_at: dict[str, float] = {}
        self._listed: tuple[str, float] = ("", 0)
        """Where the feed ended when the waiting questions were last listed, and when that was."""

    async def run(self) -> None:
        """Work until cancelled, or until the pairing ends."""
        async with anyio.create_task_group() as group:
            group.start_soon(self._keep_trying, self._listen_if_needed, "listen")
            await self._keep_trying(self._keep_posting, "publish")
            group.cancel_scope.cancel()

    async def catch_up(self, id: str, seconds: float) -> bool:
        """Apply the taps that nobody has read yet. Returns whether the question is no longer waiting.

        An answer from anywhere else ends it at once.
        """
        posting, ledger = await self._ledger.posting(id), self._ledger
        if (
            not (posting and posting.tried_at)
            or await ledger.has_listener()
            or await ledger.is_paused("listen")
        ):
            return False
        async with anyio.create_task_group() as group:

            async def read() -> None:
                await self._attempt(lambda: self._read_taps(follow=False), "listen")
                group.cancel_scope.cancel()

            group.start_soon(read)
            await self._service.wait(id, seconds)
            group.cancel_scope.cancel()
        return await self._waiting(id) is None

    async def send_own(self, seconds: float) -> None:
        """Send this process's questions now, since it is about to exit."""
        for id in list(self._own):
            await self._mark_due(id)
        own = [each.id for each in await self._to_do() if each.id in self._own]
        if unsent := [id for id in own if await self._waiting(id)]:
            with anyio.move_on_after(seconds):
                await self._attempt(lambda: self._post(unsent), "publish")

    async def leaves_work(self) -> bool:
        """Whether one of our questions is unsent, or a question that was just settled still has buttons."""
        now = await self._ledger.now()
        for posting in await self._to_do():
            state = await self._state(posting.id)
            if posting.leased_until > now or state is None:
                continue
            if state.stage == "pending":
                if posting.id in self._own and not await is_held_back(self._store, posting.id):
                    return True
            elif posting.tried_at and now - (state.settled_at or state.updated_at).timestamp() < _MINUTE:
                return True
        return False

    async def finish(self) -> None:
        """Publish until nothing is left to send or update."""
        while self._is_current():
            await self._keep_trying(self._post, "publish", once=True)
            if not await self._to_do():
                return
            await anyio.sleep(_TICK_SECONDS)

    async def _keep_trying(
        self, work: Callable[[], Awaitable[None]], traffic: Traffic, *, once: bool = False
    ) -> None:
        back_off = 0.0
        while self._is_current():
            began = anyio.current_time()
            has_worked = await self._attempt(work, traffic, is_quiet=back_off > 0)
            if has_worked and once:
                return
            if has_worked or anyio.current_time() - began > _MINUTE:
                back_off = 0
            if not has_worked:
                back_off = min(2 * back_off or 1, _LONGEST_BACK_OFF_SECONDS)
                await anyio.sleep(back_off)

    async def _attempt(
        self, work: Callable[[], Awaitable[None]], traffic: Traffic, *, is_quiet: bool = False
    ) -> bool:
        try:
            await work()
        except Exception as error:  # Neither an outage nor a bug may fail the caller.
            if isinstance(error, NtfyFailed) and error.is_rate_limited:
                with suppress(Refusal):
                    await self._ledger.pause(traffic)
            if not is_quiet and not is_outage(error):
                reason = str(error) if isinstance(error, NtfyFailed) else type(error).__name__
                facts = {"traffic": traffic, "reason": reason}
                logger.warning("the phone could not be reached", extra={"facts": facts})
            return False
        return True

    async def _keep_posting(self) -> None:
        with self._store.log.watch(None) as watch:
            while self._is_current():
                await self._mark_all_due()
                await self._post()
                await anyio.sleep(_SHORTEST_TICK_SECONDS)
                await watch.changed(_TICK_SECONDS)

    async def _mark_all_due(self) -> None:
        """Find the due questions: our own, and the latest that any process asked since the pairing."""
        log, now = self._store.log, await self._ledger.now()
        if (
            anyio.current_time() - self._listed[1] >= _TICK_SECONDS
            and (end := await log.end()) != self._listed[0]
        ):
            self._listed = end, anyio.current_time()
            page = await log.page(Query(limit=_MOST_RECENT, slices=[Slice("pending", overdue=False)]))
            asked_at = {row.state.id: row.state.created_at.timestamp() for row in reversed(page.rows)}
            self._due_at |= {id: at + self._after for id, at in asked_at.items() if at >= self.pairing.since}
        for id, has_left in list(self._own.items()):
            if has_left:
                self._due_at[id] = now
            elif id not in self._due_at:
                state = await self._waiting(id)
                self._due_at[id] = state.created_at.timestamp() + self._after if state else now
        for id in [id for id, at in self._due_at.items() if at <= now]:
            if not await self._mark_due(id):
                self._own.pop(id, None)
            del self._due_at[id]

    async def _mark_due(self, id: str) -> bool:
        """Give the question a posting. Returns whether it has yet to be sent."""
        if posting := await self._ledger.posting(id):
            return not posting.is_sent
        if (state := await self._waiting(id)) is None or await is_held_back(self._store, id):
            return False
        await self._ledger.save(Posting(id, (state.expires_at + _KEPT_AFTER_EXPIRY).timestamp()))
        return True

    async def _to_do(self) -> list[Posting]:
        postings = await self._ledger.postings()
        return [each for each in postings if not each.is_sent or not await self._waiting(each.id)]

    async def _post(self, only: list[str] | None = None) -> None:
        """Publish what is due, the questions before the outcomes."""
        async with self._posting:
            to_do = [each for each in await self._to_do() if only is None or each.id in only]
            has_room = True
            for posting in sorted(to_do, key=lambda each: (each.is_sent, each.keep_until)):
                now = await self._ledger.now()
                if now < posting.leased_until <= now + 2 * _LEASE_SECONDS:
                    continue
                is_waiting = await self._waiting(posting.id) is not None
                if not posting.tried_at and (not is_waiting or await is_held_back(self._store, posting.id)):
                    await self._ledger.remove(posting)
                    continue
                if await self._ledger.is_paused("publish") or not self._is_current():
                    return
                if (
                    is_waiting
                    and not posting.tried_at
                    and not (has_room := has_room and await self._has_room(now))
                ):
                    continue
                await self._publish(posting, now)

    async def _has_room(self, now: float) -> bool:
        recent = [each for each in await self._ledger.postings() if 0 <= now - each.tried_at < _MINUTE]
        return len(recent) < _MOST_UNANSWERED_A_MINUTE

    async def _publish(self, posting: Posting, now: float) -> None:
        if (view := await self._view(posting.id)) is None:
            await self._ledger.remove(posting)
            return
        notification = PhoneNotification(self.pairing, self._service.caller, view)
        is_large = len(view.encode()) > _LARGE_BYTES
        message = (
            await self._service.run_in_thread(notification.to_json) if is_large else notification.to_json()
        )
        leased = await self._ledger.save(
            replace(posting, tried_at=posting.tried_at or now, leased_until=now + _LEASE_SECONDS)
        )
        if leased is None:
            return
        after: Posting | None = replace(leased, leased_until=0)
        try:
            await ntfy.publish(self.pairing.server, message)
            after = replace(leased, leased_until=0, is_sent=True) if view.status == "pending" else None
        except NtfyFailed as failed:
            if not failed.may_have_arrived:
                after = replace(leased, leased_until=0, tried_at=posting.tried_at)
            raise
        finally:
            await (self._ledger.save(after) if after else self._ledger.remove(leased))
        self._has_published.set()

    async def _listen_if_needed(self) -> None:
        self._has_published = anyio.Event()
        if await self._ledger.is_paused("listen") or not await self._should_listen():
            with anyio.move_on_after(_TICK_SECONDS):
                await self._has_published.wait()
            return
        failure: Exception | None = None
        try:
            async with anyio.create_task_group() as group:

                async def renew() -> None:
                    with suppress(Refusal):
                        await anyio.sleep(_RENEW_SECONDS)
                        while await self._should_listen():  # noqa: ASYNC110
                            await anyio.sleep(_RENEW_SECONDS)
                    group.cancel_scope.cancel()

                group.start_soon(renew)
                try:
                    await self._read_taps(follow=True)
                    failure = NtfyFailed("it closed the subscription")
                except Exception as error:  # Raised after the task group, which would wrap it.
                    failure = error
                group.cancel_scope.cancel()
        finally:
            # After a failure the lease runs out by itself, so that the others do not all try at once.
            if failure is None:
                with suppress(Refusal):
                    await self._ledger.release_listeners_lease()
        if failure is not None:
            raise failure

    async def _should_listen(self) -> bool:
        for posting in await self._ledger.postings():
            if posting.tried_at and await self._waiting(posting.id):
                return await self._ledger.hold_listeners_lease()
        return False

    async def _read_taps(self, *, follow: bool) -> None:
        async with aclosing(
            ntfy.messages(self.pairing.server, self.pairing.reply_topic, follow=follow)
        ) as taps:
            async for tap in taps:
                await self._apply(tap)

    async def _apply(self, tap: str) -> None:
        """A tap counts only if one of the buttons that the question would get now posts exactly this."""
        found = _TAP.fullmatch(tap)
        if not found or not await self._waiting(found[1]) or not (view := await self._view(found[1])):
            return
        notification = PhoneNotification(self.pairing, self._service.caller, view)
        for button in notification.buttons:
            if hmac.compare_digest(notification.tap_of(button), tap) and self._is_current():
                try:
                    await self._service.resume(view.id, button.answer)
                except Refusal as refusal:
                    # The taps are then read again from the start, so that no later one overtakes this one.
                    if refusal.code in ("BUSY", "STORE_UNAVAILABLE"):
                        raise
                    logger.info("a tap did not count", extra={"facts": {"id": view.id, "code": refusal.code}})
                return

    async def _view(self, id: str) -> Continuation | None:
        try:
            return await self._service.get(id)
        except Refusal as refusal:
            if refusal.code in ("NOT_FOUND", "UNSUPPORTED_VERSION"):
                return None
            raise

    async def _state(self, id: str) -> State | None:
        with suppress(formats.Newer):
            return (await self._store.log.load(id)).state
        return None

    async def _waiting(self, id: str) -> State | None:
        """Its state, if it can still be answered."""
        state = await self._state(id)
        is_open = state and state.stage == "pending" and await self._store.log.now() < state.expires_at
        return state if is_open else None
