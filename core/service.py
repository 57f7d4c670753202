"""The service: every change runs through one loop of load, decide, append, and on a conflict again."""

from __future__ import annotations

import builtins
import copy
import time
from collections.abc import AsyncIterator, Callable, Collection, Generator, Iterable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, contextmanager, nullcontext, suppress
from dataclasses import replace
from datetime import datetime
from functools import partial
from typing import Any, Literal, Self, TypeVar

from . import arguments, asking, calls, decisions, escalation, formats, lifecycle, listing, policy
from .decisions import Step
from .draft import Draft, NeedsWorkspace
from .errors import Refusal, Unwritable
from .identity import answering, authority, demands, people
from .identity.authority import Caller
from .limits import Limits
from .model import Event, Need, Snapshot, State, Via
from .operations import ID, OPERATIONS, Operations, operation_named
from .policy import PolicySource
from .ports import PART, FeedEntry, Row, Store, Watch
from .quotas import Quotas
from .snapshots import note_refusal, require, snapshot_of
from .turns import Turn
from .view import Continuation, Page, show, votes
from .workspaces import Drift, Workspaces

# Timers stand still while a machine sleeps, and deadlines do not.
_LONGEST_NAP = 60.0
# The end of a run that this one follows wakes only those who watch that one.
_NAP_IF_FOLLOWING = 2.0

T = TypeVar("T")
AsksVia = Callable[[Continuation], Via | None]


def _is_overdue(state: State, now: datetime) -> bool:
    return any(at and at <= now for at in (lifecycle.deadline(state), *demands.escalations(state).values()))


def _has_schema(question: State | arguments.Pause) -> bool:
    """A caller's own can take long, to compile and to apply, so that is done aside."""
    return question.schema is not None or question.arguments_schema is not None


def _may_take_long(request: arguments.Arguments | None, state: State) -> bool:
    """To decide it applies a schema, or compares a value with a stored one by their digests."""
    if isinstance(request, arguments.Claim):
        return request.action is not None
    if isinstance(request, arguments.Report):
        return state.stage not in lifecycle.UNFINISHED
    return isinstance(request, arguments.Resume) and _has_schema(state)


class Continuations(Operations):
    """The operations on one store, as one caller: the agent `local` unless another is given."""

    def __init__(
        self,
        store: Store,
        caller: Caller | None = None,
        *,
        limits: Limits | None = None,
        workspaces: Workspaces | None = None,
        policy: PolicySource | None = None,
    ) -> None:
        self.store = store
        self.caller = caller or Caller()
        self.limits = limits or Limits()
        self.workspaces = workspaces
        self.policy = policy
        self.team = people.Team()
        self.inbox_url: str | None = None
        """Where people reach the inbox, for `next`. Without it, `next` names the command that opens one."""
        self.quotas: Quotas | None = None
        """The limits for each key, on a server that has keys."""
        self._asks_via: AsksVia | None = None
        self._unsweepable: set[str] = set()
        """From a newer release, and so due for as long as this process runs."""

    def acting_as(self, caller: Caller, *, asks_via: AsksVia | None = None) -> Self:
        """The same service for another caller. `asks_via` gives each new pause its `asked_via`."""
        other = copy.copy(self)
        other.caller = caller
        other._asks_via = asks_via
        return other

    async def settle(
        self, batch: Sequence[tuple[Literal["resume", "cancel"], Mapping[str, Any]]]
    ) -> builtins.list[Continuation]:
        """Answer or cancel several in one commit, or none of them.

        One that is no longer pending does not fail the rest: it comes back as it stands, with `first` false.
        """
        turn = Turn(self.store.log.give_way)
        steps = [await self._step(turn, operation, given, if_pending=True) for operation, given in batch]
        if len({step.id for step in steps}) < len(steps):
            raise Refusal("INVALID_REQUEST", "The batch names one continuation twice. Name each once.")
        async with self._in_turn(batch, len(steps)):
            drafts = await self._change(steps)
        return [await self._show(draft.state, **draft.extra) for draft in drafts]

    async def feed(self, after: str | None, limit: int = 100) -> tuple[builtins.list[FeedEntry], str]:
        """The events that this caller may read after a cursor (None: from the start), and the next cursor.

        The feed has been read to its end when the cursor no longer moves.
        """
        async with self.quotas.turn(self.caller.name) if self.quotas else nullcontext():
            return await self.store.log.feed(after, limit, self._only_owner)

    async def history_parts(self, id: str, after: int = 0) -> AsyncIterator[builtins.list[Event]]:
        """The history past a version, a part at a time: a whole one may be larger than memory."""
        request, _ = arguments.parse(arguments.Get, {"id": id}, self.limits)
        last = (await self._change([Step(request.id)]))[0].state.version
        async for part in self.store.log.event_parts(id, last, after):
            after = part[-1].version
            yield part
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
            await self.store.log.give_way()

    async def evict(self, id: str) -> bool:
        """Give up its snapshots, if in that very commit it is finished and not pinned."""
        return bool((await self._one(Step(id, decisions.EVICT, arguments.Get(id=id)))).first)

    async def strike_revoked(self, id: str) -> bool:
        """Take off a pending approval the votes of people who are revoked. Returns whether there were any."""
        anyone = self.acting_as(Caller(role="approver"))
        (draft,) = await anyone._change([Step(id, decisions.STRIKE, arguments.Get(id=id))])
        return any(event.type == "revoked" for event in draft.events)

    async def aside(self, work: Callable[[], T]) -> T:
        """Do long work in Python without holding the event loop."""
        async with self.quotas.thread(self.caller.name) if self.quotas else nullcontext():
            return await self.store.log.aside(work)

    def needs(self, state: State) -> builtins.list[Need]:
        """What a pending pause still lacks, and whether this caller counts for it."""
        return (
            demands.needs(state, self.caller, self._roster(state)) if state.approvals or state.demands else []
        )

    def members(self, names: Iterable[str]) -> set[str]:
        """The people, and the provider's groups, that these names stand for now."""
        return demands.Roster(self._groups()).members(names)

    def permission(self, state: State) -> answering.Permission:
        """What this caller may do about a pending pause that it sees."""
        return answering.with_needs(self.caller, state, self.needs(state))

    async def current(self, state: State, now: datetime) -> State:
        """A state from a page, once the deadline or escalation that has passed is committed."""
        return (await self._change([Step(state.id)]))[0].state if _is_overdue(state, now) else state

    async def sweep(self) -> int:
        """Commit every deadline that has passed, whoever the owner. Returns how many were due."""
        anyone = self.acting_as(Caller(role="approver"))
        count = 0
        passed = self._unsweepable
        while due := [id for id in await self.store.log.due(100 + len(passed)) if id not in passed]:
            due = await self._one_part(due)
            moved = await anyone._pass_deadlines(due)
            passed.update(id for id in due if id not in moved)
            count += len(moved)
        for noted in await escalation.due(self.store.records, await self.store.log.now()):
            try:
                await anyone._pass_deadlines([noted.value])
            except Refusal as refusal:
                if refusal.code != "NOT_FOUND":
                    raise
            await escalation.forget(self.store.records, noted)
        return count

    async def _one_part(self, ids: Sequence[str]) -> builtins.list[str]:
        """The first of them, as many as one commit can encode quickly."""
        weight = 0
        for count, id in enumerate(ids, 1):
            with suppress(formats.Newer):
                if state := (await self.store.log.load(id)).state:
                    weight += listing.weight(show(state))
            if weight >= PART:
                return [*ids[:count]]
        return [*ids]

    async def _pass_deadlines(self, ids: Sequence[str]) -> dict[str, State]:
        """Each as it is now, but for those that only a newer release can move."""
        try:
            return {draft.state.id: draft.state for draft in await self._change([Step(id) for id in ids])}
        except formats.Newer:
            if len(ids) == 1:
                return {}
        return {id: state for id in ids for state in (await self._pass_deadlines([id])).values()}

    @contextmanager
    def watch(self, id: str | None = None) -> Generator[Watch]:
        """Be told when one continuation, or any that it may read, may have changed. It is an open wait."""
        log, quotas, name = self.store.log, self.quotas, self.caller.name
        full = log.watching >= self.limits.max_open_waits
        if full and not (quotas and quotas.has_reserve(name, log.watching)):
            message = "This process has as many open waits as it may. Try again shortly."
            raise Refusal("BUSY", message, retry_after=1)
        counted = quotas.waiting(name, on_feed=id is None) if quotas else nullcontext()
        with counted, log.watch(id, self._only_owner) as watch:
            yield watch

    def _in_turn(self, request: object, changes: int = 1) -> AbstractAsyncContextManager[None]:
        return self.quotas.changing(self.caller.name, request, changes) if self.quotas else nullcontext()

    async def _perform(self, operation: str, given: Mapping[str, Any]) -> Any:
        turn = Turn(self.store.log.give_way)
        if operation in decisions.RULES:
            step = await self._step(turn, operation, given)
            async with self._in_turn(given):
                await turn.end_if_long()
                return await self._one(step)
        shape = operation_named(operation).arguments
        request, sent = await turn.after(arguments.parse, shape, given, self.limits)
        if isinstance(request, arguments.Pause):
            async with self._in_turn(given):
                await turn.end_if_long()
                return await self._pause(request, sent)
        return await getattr(self, f"_{operation}")(request)

    async def _step(
        self, turn: Turn, operation: str, given: Mapping[str, Any], *, if_pending: bool = False
    ) -> Step:
        request, sent = await turn.after(arguments.parse, OPERATIONS[operation].arguments, given, self.limits)
        key = await turn.after(decisions.key_of, operation, self.caller, sent)
        return Step(request.id, decisions.RULES[operation], request, key, if_pending)

    async def _change(self, steps: Sequence[Step]) -> builtins.list[Draft]:
        """Carry out all of the steps in one commit, or none. A conflict means that someone else got on."""
        observed: dict[int, Any] = {}
        while True:
            turn = Turn(self.store.log.give_way)
            looks: builtins.list[Callable[[], Draft]] = []
            drafts: builtins.list[Draft] = []
            for step in steps:
                looks.append(await self._load(step))
                drafts.append(looks[-1]())
                await turn.end_if_long()
            for step, draft in zip(steps, drafts, strict=True):
                if isinstance(step.request, arguments.Resume) or step.rule is decisions.STRIKE:
                    draft.roster = await self._roster_for(draft.state)
            index = 0
            try:
                try:
                    for index, (step, draft) in enumerate(zip(steps, drafts, strict=True)):
                        draft.observed, draft.policy = observed.get(index), self.policy
                        if _may_take_long(step.request, draft.state):
                            await self.aside(partial(decisions.decide, step, draft))
                        elif step.rule is not None:
                            await turn.after(decisions.decide, step, draft)
                except NeedsWorkspace as need:
                    observed[index] = await need.look(self.workspaces)
                    continue
            except Refusal as refusal:
                drafts = [look() for look in looks]
                if not await self._commit(drafts):
                    continue
                if refusal.code == "WORKSPACE_CHANGED":
                    await note_refusal(self.store.records, drafts[index].state, drafts[index].now)
                refusal.continuation = await self._show(drafts[index].state)
                raise
            if await self._commit(drafts):
                return drafts

    async def _load(self, step: Step) -> Callable[[], Draft]:
        """What makes a fresh draft of the continuation as it is now."""
        if not ID.fullmatch(step.id):
            raise authority.unknown(self.caller)
        loaded = await self.store.log.load(step.id, step.marks)
        followed = await self._followed(loaded.state.follows) if loaded.state and loaded.state.follows else ()
        return partial(decisions.load_for_caller, step, loaded, self.caller, self.limits, followed)

    async def _commit(self, drafts: Sequence[Draft]) -> bool:
        writes = [draft.write() for draft in drafts if draft.events or draft.marks]
        return not writes or await self.store.log.commit(writes)

    def _roster(self, state: State, revoked: Collection[str] = ()) -> demands.Roster:
        names_people = any("to" in each for each in state.demands or ())
        return demands.Roster(self._groups() if names_people else {}, self.team.by_address, revoked)

    def _groups(self) -> Mapping[str, Sequence[str]] | None:
        try:
            groups = self.policy.groups() if self.policy else dict[str, Sequence[str]]()
        except Refusal:
            return None
        return {demands.person(name): members for name, members in groups.items()}

    async def _roster_for(self, state: State) -> demands.Roster:
        """Revocations are read after the state, so one that comes later changes the state's revision."""
        names = {demands.person(by["name"]) for by in state.approved_by or ()}
        if self.caller.role == "approver" and self.caller.verified:
            names.add(demands.person(self.caller.name))
        return self._roster(state, [name for name in names if await people.is_revoked(self.store, name)])

    async def _followed(self, ids: Sequence[str]) -> builtins.list[State]:
        found: builtins.list[State] = []
        for id in ids:
            if (earlier := await self.store.log.load(id)).state is not None:
                draft = Draft(earlier.state, earlier, self.caller, self.limits)
                draft.pass_deadline()
                found.append(draft.state)
        return found

    async def _get(self, request: arguments.Get) -> Continuation:
        return await self._show(await self._read(request.id))

    async def _read(self, id: str) -> State:
        """A deadline that cannot be committed has not passed yet: no reply may rest on it."""
        try:
            return (await self._change([Step(id)]))[0].state
        except Unwritable:
            state = (await self.store.log.load(id)).state
            if state is None or not authority.sees(self.caller, state):
                raise
            return state

    async def _one(self, step: Step) -> Continuation:
        (draft,) = await self._change([step])
        if draft.refusal is not None:
            draft.refusal.continuation = await self._show(draft.state)
            raise draft.refusal
        return await self._show(draft.state, **draft.extra)

    async def _show(self, state: State, **extra: Any) -> Continuation:
        if needs := self.needs(state):
            extra["needs"] = needs
        return show(state, await votes(self.store.log, state), self.inbox_url, self.caller.directory, **extra)

    async def _pause(self, request: arguments.Pause, sent: Mapping[str, Any]) -> Continuation:
        authority.require_agent(self.caller, "pause")
        log = self.store.log
        turn = Turn(log.give_way)
        key = await turn.after(decisions.key_of, "pause", self.caller, sent)
        snapshot: Snapshot | None = None
        while True:
            if key is not None and (id := await log.find(key.mark)):
                return await self._one(Step(id, decisions.PAUSE_AGAIN, request, key))
            now = await log.now()
            applied = policy.applied(request, policy.rules_for(self.policy, request), now, self.limits)
            try:
                next = await self._series().next_for(applied)
            except calls.Conflict as conflict:
                conflict.continuation = await self._show(conflict.state)
                raise
            if next.existing is not None:
                if await self._commit(next.changed):
                    return await self._show(next.existing, first=False)
                continue
            ask = partial(
                asking.pause,
                applied,
                now,
                self.caller,
                self.limits,
                snapshot=snapshot,
                follows=next.follows,
                remark=next.remark,
            )
            draft = await self.aside(ask) if _has_schema(request) else ask()
            await self._check_who_approves(draft.state)
            if request.workspace is not None and snapshot is None:
                snapshot = await require(self.workspaces).capture(request.workspace, self.caller)
                continue
            if self._asks_via is not None and (via := self._asks_via(await self._show(draft.state))):
                draft = await self.aside(partial(ask, via)) if _has_schema(request) else ask(via)
            if key is not None:
                key.record(draft)
            draft.marks |= next.marks
            await turn.end_if_long()
            await escalation.note(self.store.records, draft.state)
            async with self.quotas.room_for(draft.state, log) if self.quotas else nullcontext():
                committed = await self._commit([*next.changed, draft])
            if committed:
                return await self._show(draft.state, first=True, **draft.extra)

    def _series(self) -> calls.Series:
        async def load(id: str, marks: tuple[str, ...]) -> Draft:
            return (await self._load(Step(id, also=marks)))()

        return calls.Series(self.store.log, self.caller.name, load)

    async def _check_who_approves(self, state: State) -> None:
        if any("to" in each for each in state.demands or ()):
            known = await people.known(self.store, self.policy, self.team)
            people.require_possible(state, self._roster(state), known, self.team)

    async def _wait(self, request: arguments.Wait) -> Continuation:
        steps, stages = [Step(request.id)], lifecycle.WAITS_THROUGH[request.until]
        left = float("inf") if request.seconds is None else request.seconds.total_seconds()
        until = time.monotonic() + left
        (draft,) = await self._change(steps)
        if draft.state.stage in stages and left > 0:
            with self.watch(request.id) as watch:
                while True:
                    (draft,) = await self._change(steps)
                    left = until - time.monotonic()
                    if draft.state.stage not in stages or left <= 0:
                        break
                    moves_in = ((lifecycle.deadline(draft.state) or draft.now) - draft.now).total_seconds()
                    nap = _NAP_IF_FOLLOWING if draft.state.follows else _LONGEST_NAP
                    del draft  # A long question need not stay in memory for each of thousands of waits.
                    await watch.changed(min(left, moves_in, nap))
        return await self._show(draft.state)

    async def _list(self, request: arguments.List) -> Page:
        query = listing.query(request, self._only_owner, self.limits)
        if request.tool_call is not None:
            query = replace(query, ids=await self._series().of_tool_call(request.tool_call, query.limit))
        if request.for_me:
            return await listing.page_for_me(self.store.log, query, request, self._if_for_me)
        sees = partial(authority.sees, self.caller)
        return await listing.page(self.store.log, query, request, self._listed, sees)

    async def _if_for_me(self, listed: State, now: datetime) -> Continuation | None:
        if not authority.sees(self.caller, listed):
            return None
        state = await self.current(listed, now)
        if state.stage == "pending" and self.permission(state).waits_for_caller:
            return await self._show(state)
        return None

    async def _listed(self, rows: Sequence[Row], now: datetime) -> builtins.list[Continuation]:
        states = {row.state.id: row.state for row in rows}
        overdue = [id for id, state in states.items() if _is_overdue(state, now)]
        try:
            moved = await self._pass_deadlines(overdue)
        except Unwritable:
            moved = states
        views: builtins.list[Continuation] = []
        for id, state in states.items():
            if id in moved or id not in overdue:
                with suppress(formats.Newer):
                    views.append(await self._show(moved.get(id, state)))
        return views

    async def _diff(self, request: arguments.DiffWorkspace) -> Drift:
        (draft,) = await self._change([Step(request.id)])
        before, workspaces = snapshot_of(draft.state), require(self.workspaces)
        if request.outcome:
            return await workspaces.between(before, snapshot_of(draft.state, outcome=True))
        return await workspaces.drift(before, request.workspace, self.caller, patches=True)

    async def _restore(self, request: arguments.Restore) -> Continuation:
        (draft,) = await self._change([Step(request.id)])
        snapshot = snapshot_of(draft.state, outcome=request.outcome)
        restored = await require(self.workspaces).restore(
            snapshot, request.into, self.caller, home=request.home
        )
        return await self._show(draft.state, restored=restored.to_json())

    async def _history(self, request: arguments.Get) -> builtins.list[Event]:
        await self._read(request.id)
        return await self.store.log.events(request.id)

    @property
    def _only_owner(self) -> str | None:
        return authority.only_owner(self.caller)
