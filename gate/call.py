"""A gated call: what happens when one arrives, by what became of the last one like it."""

import math
import time
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from typing import Any

from ..core import Action, Claimed, Continuation, Refusal, values
from .worker import Worker

NOT_RUN = "not_run"
"""In the result of a failure that came before the work began: why."""
UNREPORTED = "unreported"
"""In the result of a run that was closed because its host never said how it ended."""

_DENIAL_STANDS = timedelta(minutes=10)
_ANSWER_KEEPS = timedelta(days=1)
_EARLIER = "\n\nEarlier: "
_ORIGIN = "tool_call"


@dataclass(frozen=True, kw_only=True)
class Call:
    message: str
    scope: str | None = None
    action: Action | None = None
    key: str | None = None
    """Without one, a call is known by its content, since the ids that hosts give calls change on a retry."""
    origin: str | None = None
    """Names a caller that may come back. It then gets the ending of its own question, and asks no other."""
    fields: Mapping[str, Any] = field(default_factory=dict[str, Any])
    """Other arguments of `pause`."""

    def request(self) -> dict[str, Any]:
        request: dict[str, Any] = {
            "message": self.message,
            "scope": self.scope,
            "action": self.action,
            **self.fields,
        }
        if self.origin is not None:
            request["metadata"] = dict[str, Any](request.get("metadata") or {}) | {_ORIGIN: self.origin}
        if self.key is not None:
            return request | {"call": values.digest(["key", self.key])}
        question = [request.get(name) for name in ("message", "kind", "choices", "schema", "url", "thread")]
        request["call"] = values.digest([self.scope, self.action or question])
        return request | {"claim_within": request.get("claim_within") or _ANSWER_KEEPS}


@dataclass(frozen=True, slots=True)
class Gate:
    worker: Worker
    reach: Callable[[Continuation, bool], Awaitable[None]]
    """Tells the person of a pending pause. It is also told whether this caller will wait."""
    now: Callable[[], datetime] = lambda: datetime.now(UTC)

    async def admit(self, call: Call, wait: float | None = None, **claim: Any) -> Claimed | Continuation:
        """The claim, if the call is this caller's to run. Otherwise, under a key, the run that is done.

        Any other ending is a `Refusal`: with no answer in `wait` seconds, STILL_PENDING.
        """
        deadline = _deadline(wait)
        view = await self.settled(call, deadline)
        while True:
            if call.key is not None:
                if view.work == "held":
                    view = await self.worker.wait(view, deadline, "ended")
                if view.work == "done":
                    return view
            try:
                return await self.claim(view, **claim)
            except Refusal as refusal:
                if call.key is None or not (ahead := await self._run_ahead(refusal.continuation)):
                    raise
                ahead = await self.worker.wait(ahead, deadline, "ended")
                if ahead.work == "done":
                    return ahead
                if ahead.work == "held":
                    raise

    async def check(self, call: Call) -> None:
        """Ask, and claim nothing. Raises a `Refusal` while the call has no answer, or is being run."""
        view = await self.settled(call, _deadline(0))
        if view.status == "pending":
            raise _still_pending(view)
        if view.work == "held":
            raise Refusal("ALREADY_CLAIMED", f"{view.id} is being run.", continuation=view)

    async def answer(self, call: Call, wait: float | None = None) -> Any:
        """The answer to a question. Without a key it is used up, so that the next call asks again."""
        view = await self.settled(call, _deadline(wait))
        if call.key is not None and view.status == "resumed" and view.approved is not False and not view.work:
            return view.answer
        try:
            claimed = await self.claim(view)
        except Refusal as refusal:
            # Those who joined a question share its answer. An approval without a key serves one.
            if refusal.code != "ALREADY_CLAIMED" or (view.approved and call.key is None):
                raise
        else:
            await self.worker.operations.report(view.id, claim=claimed.claim, outcome="done")
        return view.answer

    async def settled(self, call: Call, deadline: float) -> Continuation:
        """Join the call's question or ask one, and wait for it. It is still pending if the time ran out."""
        operations, request = self.worker.operations, call.request()
        view = await operations.perform("pause", request)
        if not view.first and self._asks_again(call, view):
            if call.action is not None and (earlier := _earlier(view)):
                request["message"] += _EARLIER + earlier
            view = await operations.perform("pause", request | {"follows": view.id})
        if view.status == "pending":
            await self.reach(view, time.monotonic() < deadline)
        return await self.worker.wait(view, deadline)

    def _asks_again(self, call: Call, last: Continuation) -> bool:
        if last.status == "pending" or last.work in ("unclaimed", "held"):
            return False
        if call.origin is not None and (last.metadata or {}).get(_ORIGIN) == call.origin:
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

    async def _run_ahead(self, view: Continuation | None) -> Continuation | None:
        """The run that took this one's place: another caller's, or a lost one that has come back."""
        if view is None or view.status == "pending" or view.approved is False:
            return None
        earlier = [] if view.attempt else [await self.worker.operations.get(id) for id in view.follows or ()]
        return next((each for each in (view, *earlier) if each.work in ("held", "done")), None)


def _still_pending(view: Continuation) -> Refusal:
    advice = f"{view.id} has no answer yet, so nothing was done. The same call later carries on."
    return Refusal("STILL_PENDING", advice, continuation=view)


def _deadline(wait: float | None) -> float:
    return math.inf if wait is None else time.monotonic() + wait


def _earlier(last: Continuation) -> str:
    """What the person should know of the last one before they approve another."""
    before = last.message.partition(_EARLIER)[2]
    if last.ended_at is None:
        return before
    at = f"{last.ended_at:%Y-%m-%d %H:%M} UTC"
    match last.work, last.result:
        case "done", _:
            return f"this last ran at {at}."
        case _, {"not_run": str(why)}:
            return f"the last approval was not used, because {why} {before}".rstrip()
        case _, {"unreported": True}:
            return "the host never said how the last run ended. It may have run, or still be running."
        case "failed", _:
            return f"the last run failed at {at}. It may have run, in whole or in part."
        case "stopped", _:
            return f"the last run was stopped at {at}. It may have run, in whole or in part."
        case _:
            return f"the last run was lost by {at}: its worker went silent. It may have run."
