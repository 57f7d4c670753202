"""A gated call: what identifies it, and what it gets, by what became of the last one like it."""

import math
import time
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from functools import cached_property
from typing import Any, NamedTuple

from ..core import Action, Claimed, Continuation, Refusal, values
from ..core.policy import OUTDATED
from .worker import Worker

_DENIAL_STANDS = timedelta(minutes=10)
_ANSWER_KEEPS = timedelta(days=1)
_MOST_STEPS = 100
_QUESTION = ("kind", "choices", "schema", "url")


class ToolStep(NamedTuple):
    """A gated call's place in a framework's tool call, which is the same each time that is replayed."""

    tool_call: str
    turn: str
    repeat: int
    """How many calls like this one came before it in the same tool call."""
    may_be_from_format_2: bool


@dataclass(frozen=True, kw_only=True)
class GatedCall:
    """With a key, a call is known by that key. Without one, by what is shown and by where it came from."""

    message: str
    origin: Mapping[str, str]
    """Which gate asks, and from where. Without a key, an approval serves only a call of the same origin."""
    scope: str | None = None
    action: Action | None = None
    key: str | None = None
    unscoped_key: str | None = None
    """What the key would be if the function had no scope."""
    step: ToolStep | None = None
    remark: str | None = None
    """Shown after the message. It may change on a retry, so it is no part of what identifies the call."""
    question: Any = None
    """Identifies the call in place of the message, where that alone would not do."""
    adopts: bool = True
    """Whether it may carry on a question of format 2, which does not say where it came from."""
    fields: Mapping[str, Any] = field(default_factory=dict[str, Any])
    """Other arguments of `pause`."""

    @property
    def runs_once(self) -> bool:
        """Whether a repeat gets the first one's result. Otherwise it is a new question."""
        return self.key is not None or self.step is not None

    @cached_property
    def request(self) -> dict[str, Any]:
        """The arguments of `pause`."""
        fields, step = self.fields, self.step
        asked = [fields.get(name) for name in _QUESTION]
        shown = values.digest([self.question or self.message, self.scope, self.action, *asked])
        origin = {**self.origin, **({"tool_call": step.tool_call, "turn": step.turn} if step else {})}
        if step and self.key is not None:
            origin["shared"] = "by its key"
        gate: dict[str, Any] = {"origin": origin, "fingerprint": shown}
        message = "\n\n".join(filter(None, [self.message, self.remark]))
        request = {"message": message, "scope": self.scope, "action": self.action, **fields, "gate": gate}
        if self.key is not None:
            if self.unscoped_key is not None:
                gate["related"] = [_name_of_key(self.unscoped_key)]
            return request | {"call": _name_of_key(self.key)}
        if step is not None:
            if step.may_be_from_format_2 and not step.repeat:
                gate["formerly"] = _name_of_key(values.digest([self.scope, self.action, step.tool_call]))
            return request | {"call": values.digest([shown, origin, step.repeat])}
        thread = None if self.action else fields.get("thread")
        formerly = values.digest([self.scope, self.action or [self.message, *asked, thread]])
        gate |= {"formerly": formerly} if self.adopts else {"related": [formerly]}
        return request | {
            "call": values.digest([shown, origin, thread, str(fields.get("workspace"))]),
            "claim_within": fields.get("claim_within") or _ANSWER_KEEPS,
        }

    def asked(self, view: Continuation) -> bool:
        """Whether the question is this very tool call's. It then gets its ending, and asks no other."""
        if (step := self.step) is None or self.key is None:
            return step is not None
        if view.origin is None:
            return step.may_be_from_format_2 and (view.metadata or {}).get("tool_call") == step.tool_call
        return _is_from(view, step.tool_call, step.turn)


@dataclass(frozen=True, slots=True)
class Gate:
    worker: Worker
    reach: Callable[[Continuation, bool], Awaitable[None]]
    """Tells the person of a pending pause. It is also told whether this caller will wait."""
    now: Callable[[], datetime] = lambda: datetime.now(UTC)

    async def admit(self, call: GatedCall, wait: float | None = None, **claim: Any) -> Claimed | Continuation:
        """The claim, if the call is this caller's to run. Otherwise, under a key, the run that is done.

        Any other ending is a `Refusal`: with no answer in `wait` seconds, STILL_PENDING.
        """
        deadline = deadline_after(wait)
        view = await self.settled(call, deadline)
        while True:
            if call.runs_once:
                if view.work == "held":
                    view = await self.worker.wait(view, deadline, "ended")
                if view.work == "done":
                    return view
            try:
                return await self.claim(view, **claim)
            except Refusal as refusal:
                if view.work == "unclaimed" and is_outdated(refusal):
                    view = await self.settled(call, deadline)
                    continue
                if not call.runs_once or not (ahead := await self._run_ahead(refusal.continuation)):
                    raise
                ahead = await self.worker.wait(ahead, deadline, "ended")
                if ahead.work == "done":
                    return ahead
                if ahead.work == "held":
                    raise

    async def check(self, call: GatedCall) -> None:
        """Ask, and claim nothing. Raises a `Refusal` while the call has no answer, or is being run."""
        view = await self.settled(call, deadline_after(0))
        if view.status == "pending":
            raise _still_pending(view)
        if view.work == "held":
            raise Refusal("ALREADY_CLAIMED", f"{view.id} is being run.", continuation=view)

    async def answer(self, call: GatedCall, wait: float | None = None) -> Any:
        """The answer to a question. Without a key it is used up, so that the next call asks again."""
        deadline = deadline_after(wait)
        while True:
            view = await self.settled(call, deadline)
            if (
                call.key is not None
                and view.status == "resumed"
                and view.approved is not False
                and not view.work
            ):
                return view.answer
            try:
                claimed = await self.claim(view)
            except Refusal as refusal:
                if view.work == "unclaimed" and is_outdated(refusal):
                    continue
                # Those who joined a question share its answer. An approval without a key serves one.
                if refusal.code != "ALREADY_CLAIMED" or (view.approved and call.key is None):
                    raise
            else:
                await self.worker.operations.report(view.id, claim=claimed.claim, outcome="done")
            return view.answer

    async def settled(self, call: GatedCall, deadline: float) -> Continuation:
        """Join the call's question or ask one, and wait for it. It is still pending if the time ran out."""
        operations = self.worker.operations
        view = await operations.perform("pause", call.request)
        if not view.first and self._asks_again(call, view):
            view = await operations.perform("pause", call.request | {"follows": view.id})
        return await self.wait(view, deadline)

    async def wait(self, view: Continuation, deadline: float) -> Continuation:
        """Tell the person of a pending question, and wait for their answer until `deadline_after` says."""
        if view.status == "pending":
            await self.reach(view, time.monotonic() < deadline)
        return await self.worker.wait(view, deadline)

    def _asks_again(self, call: GatedCall, last: Continuation) -> bool:
        if last.status == "pending" or last.work in ("unclaimed", "held"):
            return False
        if last.reason == OUTDATED:
            return True
        if call.asked(last):
            return False
        if last.answered_at is not None and last.work is None:
            lasts = _DENIAL_STANDS if last.approved is False else _ANSWER_KEEPS
            return call.key is None and self.now() - last.answered_at >= lasts
        return call.key is None or last.work != "done"

    async def claim(self, view: Continuation, **more: Any) -> Claimed:
        """`core` words every ending but these two, in which a person or a model needs more."""
        if view.status == "pending":
            raise _still_pending(view)
        if view.approved is False:
            by = f" by {view.answered_by['name']}" if view.answered_by else ""
            comment = view.answer.get("comment")
            raise Refusal(
                "DENIED", f"It was denied{by}{f': {comment}' if comment else '.'}", continuation=view
            )
        return await self.worker.claim(view, **more)

    async def latest_turn(self, tool_call: str) -> str:
        """The turn in which a tool call with this name last asked. Empty if none has."""
        return _latest_turn(await self._questions_of(tool_call, _MOST_STEPS), tool_call)

    async def withdraw(self, tool_call: str, turn: str | None, reason: str) -> list[Continuation]:
        """End a tool call's open questions, and its approvals that have not run. None is its latest turn.

        Returns all of its questions, as they were before.
        """
        operations, views = self.worker.operations, await self._questions_of(tool_call, _MOST_STEPS)
        turn = _latest_turn(views, tool_call) if turn is None else turn
        # A question with a key may have been asked by another tool call, which this one joined.
        views = [
            view
            for view in views
            if _is_from(view, tool_call, turn)
            or (_is_unspent(view) and (not view.origin or "shared" in view.origin))
        ]
        for view in views:
            while _is_unspent(view):
                end = operations.cancel if view.status == "pending" else operations.stop
                try:
                    view = await end(view.id, reason=reason, if_version=view.version)
                except Refusal as refusal:
                    if refusal.continuation is None or refusal.continuation.version == view.version:
                        raise
                    view = refusal.continuation
        return views

    async def _questions_of(self, tool_call: str, limit: int) -> list[Continuation]:
        query = {"status": "all", "tool_call": tool_call, "limit": limit}
        return (await self.worker.operations.perform("list", query)).items

    async def _run_ahead(self, view: Continuation | None) -> Continuation | None:
        """The run that took this one's place: another caller's, or a lost one that has come back."""
        if view is None or view.status == "pending" or view.approved is False:
            return None
        earlier = [] if view.attempt else [await self.worker.operations.get(id) for id in view.follows or ()]
        return next((each for each in (view, *earlier) if each.work in ("held", "done")), None)


def is_outdated(refusal: Refusal) -> bool:
    """Whether a claim found that more is now required. The question was ended, and is to be asked again."""
    return refusal.continuation is not None and refusal.continuation.reason == OUTDATED


def _name_of_key(key: str) -> str:
    return values.digest(["key", key])


def _is_from(view: Continuation, tool_call: str, turn: str) -> bool:
    origin = view.origin or {}
    return (origin.get("tool_call"), origin.get("turn")) == (tool_call, turn)


def _latest_turn(views: list[Continuation], tool_call: str) -> str:
    origins = (view.origin or {} for view in views)
    return next((each["turn"] for each in origins if each.get("tool_call") == tool_call), "")


def _is_unspent(view: Continuation) -> bool:
    return view.status == "pending" or view.work == "unclaimed"


def _still_pending(view: Continuation) -> Refusal:
    advice = f"{view.id} has no answer yet, so nothing was done. The same call later carries on."
    return Refusal("STILL_PENDING", advice, continuation=view)


def deadline_after(wait: float | None) -> float:
    return math.inf if wait is None else time.monotonic() + wait
