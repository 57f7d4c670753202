"""The service: the operations on one store, as one caller.

`_perform` checks a request's arguments and applies the key's quotas. An operation on a stored continuation
then becomes a `Step` for the commit loop in `changes`. A new pause has nothing to load, so `_pause` has its
own loop, whose conflict is another caller storing the same key or gated call first.
"""

from __future__ import annotations

import builtins
import copy
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Generator, Iterable, Mapping, Sequence
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import replace
from datetime import datetime
from functools import partial
from typing import Any, Literal, Self, TypeVar

from . import (
    arguments,
    asking,
    calls,
    changes,
    deadlines,
    decisions,
    formats,
    lifecycle,
    listing,
    policy,
    remembering,
    waiters,
)
from .decisions import IdempotencyKey, Step
from .draft import Draft
from .errors import Refusal, Unwritable
from .identity import answering, authority, demands, people
from .identity.authority import Caller
from .limits import Limits
from .model import Event, Need, Snapshot, State, Via
from .operations import Operations, operation_named
from .policy import PolicySource
from .ports import FeedEntry, Row, Store, Watch
from .quotas import Quotas
from .scheduling import LARGE, Scheduler
from .snapshots import require, snapshot_of
from .view import Continuation, Page, counts_votes, show, votes
from .workspaces import Drift, Workspaces

# Timers stand still while a machine sleeps, and deadlines do not.
_LONGEST_SLEEP = 60.0
# When an earlier run of the same call ends, only those who watch that run are woken.
_SLEEP_IF_FOLLOWING = 2.0
_ANYONE = Caller(role="approver")

T = TypeVar("T")
AsksVia = Callable[[Continuation], Via | None]


class Continuations(Operations):
    """The operations on one store, as one caller.

    Args:
        store: From `open_store`.
        caller: Who makes the calls. By default the agent `local`.
        limits: The bounds on requests and on times.
        workspaces: Keeps snapshots. Without it, a pause cannot name a `workspace`.
        policy: The operator's rules, such as a `PolicyFile`.
        team: Who may sign in, on a team's server.
        inbox_url: Where people reach the inbox. Without it, `next` names the command that opens one.
        scheduler: How long work shares the event loop.
    """

    def __init__(
        self,
        store: Store,
        caller: Caller | None = None,
        *,
        limits: Limits | None = None,
        workspaces: Workspaces | None = None,
        policy: PolicySource | None = None,
        team: people.Team | None = None,
        inbox_url: str | None = None,
        scheduler: Scheduler | None = None,
    ) -> None:
        self.store = store
        self.caller = caller or Caller()
        self.limits = limits or Limits()
        self.workspaces = workspaces
        self.policy = policy
        self.team = team or people.Team()
        self.inbox_url = inbox_url
        self._scheduler = scheduler or Scheduler()
        self._quotas: Quotas | None = None
        self._asks_via: AsksVia | None = None
        self._unsweepable: set[str] = set()

    def acting_as(
        self, caller: Caller, *, asks_via: AsksVia | None = None, inbox_url: str | None = None
    ) -> Self:
        """The same service for another caller. `asks_via` gives each new pause its `asked_via`."""
        other = copy.copy(self)
        other.caller, other._asks_via, other.inbox_url = caller, asks_via, inbox_url or self.inbox_url
        return other

    def shared_by(self, team: people.Team, quotas: Quotas | None) -> Self:
        """The same service for a server, where each API key has its quotas."""
        other = copy.copy(self)
        other.team, other._quotas = team, quotas
        return other

    async def settle(
        self, batch: Sequence[tuple[Literal["resume", "cancel"], Mapping[str, Any]]]
    ) -> builtins.list[Continuation]:
        """Answer or cancel several in one commit, or none of them.

        One that is no longer pending does not fail the rest: it comes back as it stands, with `first` false.
        """
        steps: builtins.list[Step] = []
        total = 0
        for operation, given in batch:
            request, key, size = await self._parse(operation, given)
            if getattr(request, "remember", None) is not None:
                raise Refusal("INVALID_REQUEST", "A batch is not remembered. Send `remember` with `resume`.")
            if getattr(request, "person", None):
                raise Refusal(
                    "INVALID_REQUEST", "A batch is the caller's own. Send a `person` with `resume`."
                )
            steps.append(Step(request.id, decisions.DECIDERS[operation], request, key, if_pending=True))
            total += size
        if len({step.id for step in steps}) < len(steps):
            raise Refusal("INVALID_REQUEST", "The batch names one continuation twice. Name each once.")
        async with (
            self._quotas.changing(self.caller.name, total, len(steps)) if self._quotas else nullcontext()
        ):
            drafts = await changes.apply(self, steps)
        return [await self.show(draft.state, **draft.extra) for draft in drafts]

    async def feed(self, after: str | None, limit: int = 100) -> tuple[builtins.list[FeedEntry], str]:
        """The events that this caller may read after a cursor (None: from the start), and the next cursor.

        The feed has been read to its end when the cursor no longer moves.
        """
        async with self._quotas.reading_feed(self.caller.name) if self._quotas else nullcontext():
            return await self.store.log.feed(after, limit, authority.only_owner(self.caller))

    async def history_parts(self, id: str, after: int = 0) -> AsyncIterator[builtins.list[Event]]:
        """The history past a version, a part at a time, since a whole one may be larger than memory."""
        state = (await changes.read(self, id)).state
        last, dates = state.version, lifecycle.DeadlineDates(state)
        async for part in self.store.log.event_parts(id, last, after):
            if after and dates.lacks_lease(part):
                async for earlier in self.store.log.event_parts(id, after):
                    dates.correct(earlier)
            after = part[-1].version
            yield dates.correct(part)
        if after < last:
            raise authority.unknown(self.caller)

    async def newest_pending(self, thread: str | None, count: int | None = 20) -> AsyncIterator[Continuation]:
        """Whole views, across as many pages as their size takes. With no `count`, all of them."""
        most, after = self.limits.max_page_items, None
        while count != 0:
            limit = most if count is None else min(count, most)
            page = await self.list(status="pending", thread=thread, cursor=after, limit=limit, full=True)
            for view in page.items:
                if view.status == "pending":
                    yield view
            if (after := page.cursor) is None:
                return
            count = None if count is None else count - len(page.items)
            await self._scheduler.yield_to_loop()

    async def evict(self, id: str) -> bool:
        """Give up its snapshots, if in that very commit it is finished and not pinned."""
        return bool((await self._change(Step(id, decisions.EVICT, arguments.Get(id=id)))).first)

    async def strike_revoked(self, id: str) -> bool:
        """Remove the votes of revoked people from a pending approval. Returns whether there were any."""
        (draft,) = await changes.apply(
            self.acting_as(_ANYONE), [Step(id, decisions.STRIKE, arguments.Get(id=id))]
        )
        return any(event.type == "revoked" for event in draft.events)

    async def remembered(self, call: Mapping[str, Any] | None = None) -> builtins.list[Continuation]:
        """The remembered approvals that are in force. With a gate's `pause`, those that cover it."""
        found: builtins.list[Continuation] = []
        for id in await remembering.noted(self.store.records):
            try:
                draft = await changes.read(self, id)
            except Refusal as refusal:
                if refusal.code in ("NOT_FOUND", "UNSUPPORTED_VERSION"):
                    continue
                raise
            state = draft.state
            if remembering.is_in_force(state, draft.now) and (
                call is None or remembering.covers(state, call)
            ):
                found.append(await self.show(state))
        return found

    async def forget(self, id: str) -> Continuation:
        """End a remembered approval. `first` says whether it was still in force."""
        return await self._change(Step(id, decisions.FORGET, arguments.Get(id=id)))

    async def sweep(self) -> int:
        """Commit every deadline that has passed, whoever the owner. Returns how many were due."""
        return await deadlines.sweep(self.acting_as(_ANYONE), self._unsweepable)

    async def run_in_thread(self, work: Callable[[], T]) -> T:
        """Do long work in Python without holding the event loop."""
        async with self._quotas.thread(self.caller.name) if self._quotas else nullcontext():
            return await self._scheduler.run_in_thread(work)

    async def show(self, state: State, **extra: Any) -> Continuation:
        """The view that this caller gets. `extra` belongs to one result only, such as `first` or `token`."""
        events: Sequence[Event] = ()
        if state.approvals or state.demands:
            extra["needs"] = self.needs(state) or None
            events = await votes(self.store.log, state) if counts_votes(state) else ()
        if state.stage == "pending" and state.is_a_tool_call:
            extra |= await waiters.shown(self.store.records, state)
            longest = self.limits.claim_window.total_seconds()
            extra["approval_lasts_seconds"] = min(state.claim_within_seconds or longest, longest)
        return show(state, events, self.inbox_url, self.caller.directory, **extra)

    def needs(self, state: State) -> builtins.list[Need]:
        """What a pending pause still lacks, and whether this caller counts for it."""
        return demands.needs(state, self.caller, people.roster_for(state, self.policy, self.team))

    def members(self, names: Iterable[str]) -> set[str]:
        """The people, and the provider's groups, that these names stand for now."""
        return demands.Roster(people.groups_of(self.policy)).members(names)

    def permission(self, state: State) -> answering.Permission:
        """What this caller may do about a pending pause that it sees."""
        return answering.with_needs(self.caller, state, self.needs(state))

    async def relies_on_groups(self, id: str | None) -> bool:
        """Whether this caller needs their groups at the provider to be let in, or to answer that pause."""
        if not people.admits(self.team.sign_on or (), self.caller.name):
            return True
        if id is None or (state := await self._read(id)).stage != "pending":
            return False
        return demands.counts_by_groups(state, self.caller, people.roster_for(state, self.policy, self.team))

    async def current(self, state: State, now: datetime) -> State:
        """A state from a page, once the deadline or escalation that has passed is committed."""
        return (await changes.read(self, state.id)).state if deadlines.is_overdue(state, now) else state

    @contextmanager
    def watch(self, id: str | None = None) -> Generator[Watch]:
        """Be told when one continuation, or any that this caller reads, may have changed."""
        log, quotas, name = self.store.log, self._quotas, self.caller.name
        is_full = log.watching >= self.limits.max_open_waits
        if is_full and not (quotas and quotas.has_reserve(name, log.watching)):
            message = "This process has as many open waits as it may. Try again shortly."
            raise Refusal("BUSY", message, retry_after=1)
        counted = quotas.waiting(name, on_feed=id is None) if quotas else nullcontext()
        with counted, log.watch(id, authority.only_owner(self.caller)) as watch:
            yield watch

    async def _perform(self, operation: str, given: Mapping[str, Any]) -> Any:
        request, key, size = await self._parse(operation, given)
        if operation == "resume" and request.remember is not None:
            await remembering.note(
                self.store.records, (await self._read(request.id)).id, await self.store.log.now()
            )
        if operation != "pause" and operation not in decisions.DECIDERS:
            return await getattr(self, f"_{operation}")(request)
        if self._quotas is None:
            return await self._start(operation, request, key)
        async with self._quotas.changing(self.caller.name, size):
            return await self._start(operation, request, key)

    def _start(self, operation: str, request: Any, key: IdempotencyKey | None) -> Awaitable[Continuation]:
        if operation == "pause":
            return self._pause(request, key)
        step = Step(request.id, decisions.DECIDERS[operation], request, key)
        if operation == "resume" and request.person is not None:
            return self.acting_as(people.vouched_for(self.caller, request.person))._change(step)
        return self._change(step)

    async def _parse(
        self, operation: str, given: Mapping[str, Any]
    ) -> tuple[Any, IdempotencyKey | None, int]:
        """The checked arguments, their key and their size. A large request yields after each pass."""
        if (described := operation_named(operation)).changes:
            authority.require_writer(self.caller)
        request, sent, size, weight = arguments.parse(described.arguments, given, self.limits)
        if weight >= LARGE:
            await self._scheduler.yield_to_loop()
        key = decisions.key_of(operation, self.caller, sent)
        if weight >= LARGE:
            await self._scheduler.yield_to_loop()
        return request, key, size

    async def _change(self, step: Step) -> Continuation:
        (draft,) = await changes.apply(self, [step])
        if draft.refusal is not None:
            draft.refusal.continuation = await self.show(draft.state)
            raise draft.refusal
        return await self.show(draft.state, **draft.extra)

    async def _pause(self, request: arguments.Pause, key: IdempotencyKey | None) -> Continuation:
        authority.require_agent(self.caller, "pause")
        log, snapshot = self.store.log, None
        while True:
            if key is not None and (id := await log.find(key.mark)):
                return await self._change(Step(id, decisions.PAUSE_AGAIN, request, key))
            now = await log.now()
            applied = policy.applied(request, policy.rules_for(self.policy, request), now, self.limits)
            next = calls.ALONE if request.call is None else await self._next_in_series(applied)
            if next.existing is not None:
                if await changes.commit(self, next.changed):
                    return await self.show(next.existing, first=False)
                continue
            draft = await self._draft(applied, now, snapshot, next)
            if request.workspace is not None and snapshot is None:
                snapshot = await require(self.workspaces).capture(request.workspace, self.caller)
                continue
            if key is not None:
                key.record(draft)
            if request.gate and (waits := request.gate.get("waits")):
                await waiters.note(self.store.records, draft.state, now, waits)
            if await self._store_new(draft, next.changed):
                return await self.show(draft.state, first=True, **draft.extra)

    async def _next_in_series(self, request: arguments.Pause) -> calls.Next:
        try:
            return await self._series().next_for(request)
        except calls.Conflict as conflict:
            conflict.continuation = await self.show(conflict.state)
            raise

    def _series(self) -> calls.Series:
        return calls.Series(
            self.store.log, self.caller.name, lambda id, marks: changes.load(self, Step(id, also=marks))
        )

    async def _draft(
        self, request: arguments.Pause, now: datetime, snapshot: Snapshot | None, next: calls.Next
    ) -> Draft:
        if request.schema is not None or request.arguments_schema is not None:
            await self.run_in_thread(partial(asking.check_question, request))  # It compiles the schemas.
        else:
            asking.check_question(request)
        ask = partial(
            asking.pause, request, now, self.caller, self.limits, snapshot, next.follows, next.remark
        )
        draft = ask()
        if draft.state.demands:
            await people.require_possible(self.store, draft.state, self.caller, self.policy, self.team)
        if self._asks_via is not None and (via := self._asks_via(await self.show(draft.state))):
            draft = ask(via)
        draft.marks |= next.marks
        return draft

    async def _store_new(self, draft: Draft, earlier: Sequence[Draft]) -> bool:
        if draft.state.demands:
            await deadlines.note_escalations(self.store.records, draft.state)
        if self._quotas is None:
            return await changes.commit(self, [*earlier, draft])
        async with self._quotas.room_for(draft.state, self.store.log):
            return await changes.commit(self, [*earlier, draft])

    async def _get(self, request: arguments.Get) -> Continuation:
        return await self.show(await self._read(request.id))

    async def _waiting(self, request: arguments.StillWaiting) -> Continuation:
        draft = await changes.read(self, request.id)
        if not authority.owns(self.caller, draft.state.requested_by):
            raise Refusal("NOT_ALLOWED", "Only the gate that asked can say that its agent is waiting.")
        await waiters.note(self.store.records, draft.state, draft.now, request.seconds)
        return await self.show(draft.state)

    async def _history(self, request: arguments.Get) -> builtins.list[Event]:
        dates = lifecycle.DeadlineDates(await self._read(request.id))
        return dates.correct(await self.store.log.events(request.id))

    async def _read(self, id: str) -> State:
        """On a full disk, a deadline that cannot be committed has not passed yet."""
        try:
            return (await changes.read(self, id)).state
        except Unwritable:
            state = (await self.store.log.load(id)).state
            if state is None or not authority.sees(self.caller, state):
                raise
            return state

    async def _wait(self, request: arguments.Wait) -> Continuation:
        stages = lifecycle.WAITS_THROUGH[request.until]
        left = float("inf") if request.seconds is None else request.seconds.total_seconds()
        until = time.monotonic() + left
        draft = await changes.read(self, request.id)
        if draft.state.stage in stages and left > 0:
            with self.watch(request.id) as watch:
                while True:
                    draft = await changes.read(self, request.id)
                    left = until - time.monotonic()
                    if draft.state.stage not in stages or left <= 0:
                        break
                    moves_in = ((lifecycle.deadline(draft.state) or draft.now) - draft.now).total_seconds()
                    longest = _SLEEP_IF_FOLLOWING if draft.state.follows else _LONGEST_SLEEP
                    del draft  # A long question need not stay in memory for each of thousands of waits.
                    await watch.changed(min(left, moves_in, longest))
        return await self.show(draft.state)

    async def _list(self, request: arguments.List) -> Page:
        log, query = self.store.log, listing.query(request, authority.only_owner(self.caller), self.limits)
        if request.tool_call is not None:
            query = replace(query, ids=await self._series().of_tool_call(request.tool_call, query.limit))
        if request.for_me:
            return await listing.page_for_me(log, query, request, self._show_if_mine)
        return await listing.page(log, query, request, self._show_rows, partial(authority.sees, self.caller))

    async def _show_if_mine(self, listed: State, now: datetime) -> Continuation | None:
        if not authority.sees(self.caller, listed):
            return None
        state = await self.current(listed, now)
        if state.stage == "pending" and self.permission(state).waits_for_caller:
            return await self.show(state)
        return None

    async def _show_rows(self, rows: Sequence[Row], now: datetime) -> builtins.list[Continuation]:
        states = {row.state.id: row.state for row in rows}
        overdue = [id for id, state in states.items() if deadlines.is_overdue(state, now)]
        try:
            moved = await deadlines.commit_overdue(self, overdue)
        except Unwritable:
            moved = states
        views: builtins.list[Continuation] = []
        for id, state in states.items():
            if id in moved or id not in overdue:
                with suppress(formats.Newer):
                    views.append(await self.show(moved.get(id, state)))
        return views

    async def _diff(self, request: arguments.DiffWorkspace) -> Drift:
        state = (await changes.read(self, request.id)).state
        before, workspaces = snapshot_of(state), require(self.workspaces)
        if request.outcome:
            return await workspaces.between(before, snapshot_of(state, outcome=True))
        return await workspaces.drift(before, request.workspace, self.caller, patches=True)

    async def _restore(self, request: arguments.Restore) -> Continuation:
        state = (await changes.read(self, request.id)).state
        snapshot, workspaces = snapshot_of(state, outcome=request.outcome), require(self.workspaces)
        restored = await workspaces.restore(snapshot, request.into, self.caller, home=request.home)
        return await self.show(state, restored=restored.to_json())
