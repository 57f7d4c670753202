"""A gated call: an action that runs only after a person approves it, and only once for each approval.

Every call has a name, which `GatedCall.request` derives from its key, or else from what the person is shown
and where the call came from. `core/calls.py` keeps all the questions with one name in a series, so pausing
under a name returns the latest of them, if there is one. That is how a retry, a restarted process or a second
caller finds the same question.

`Gate` looks at that question. It joins one that is still open, and `_asks_again` decides whether one that has
ended still applies or needs a new question after it. The gate then waits for the answer and claims the work.
Only one caller can win the claim. The table in docs/reference/repeated-calls.md lists what each caller gets.
"""

import math
import time
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from functools import cached_property
from typing import Any, NamedTuple

from ..adapters.frameworks import is_from
from ..core import Action, Claimed, Continuation, Refusal, values
from ..core.earlier_runs import ended_by_restore
from ..core.policy import OUTDATED
from .worker import Worker, seconds_until

_DENIAL_LIFETIME = timedelta(minutes=10)
_ANSWER_LIFETIME = timedelta(days=1)
_QUESTION_FIELDS = ("kind", "choices", "schema", "url")


class ToolStep(NamedTuple):
    """A gated call's position within a framework's tool call. It is the same on every replay."""

    tool_call: str
    turn: str
    repeat: int
    """How many calls like this one came before it in the same tool call."""
    may_be_from_format_2: bool


@dataclass(frozen=True, kw_only=True)
class GatedCall:
    """A call is identified by its key. Without one, it is identified by what is shown and by its origin."""

    message: str
    origin: Mapping[str, str]
    """Which gate asks, and from where. Without a key, an approval is valid only for the same origin."""
    scope: str | None = None
    action: Action | None = None
    key: str | None = None
    unscoped_key: str | None = None
    """What the key would be if the function had no scope."""
    step: ToolStep | None = None
    continues: str | None = None
    """The id of the question for which this call was suspended, if it has no `step` to find that by."""
    losses: Sequence[Mapping[str, Any]] = ()
    """What the call would destroy. To have them identify it, put them into `question` too."""
    remark: str | None = None
    """Shown after the message. It may change on a retry, so it does not identify the call."""
    question: Any = None
    """If given, identifies the call in place of the message."""
    adopts: bool = True
    """Whether it may take over a question stored in format 2, which has no origin."""
    fields: Mapping[str, Any] = field(default_factory=dict[str, Any])
    """Other arguments of `pause`."""

    @property
    def runs_once(self) -> bool:
        """Whether a repeat gets the first call's result. Otherwise a repeat is a new question."""
        return self.key is not None or self.step is not None

    @cached_property
    def request(self) -> dict[str, Any]:
        """The arguments of `pause`. The digests are stored, so what goes into them must not change."""
        fields, step = self.fields, self.step
        asked = [fields.get(name) for name in _QUESTION_FIELDS]
        shown = values.digest([self.question or self.message, self.scope, self.action, *asked])
        origin = {**self.origin, **({"tool_call": step.tool_call, "turn": step.turn} if step else {})}
        if step and self.key is not None:
            origin["shared"] = "by its key"
        gate: dict[str, Any] = {"origin": origin, "fingerprint": shown}
        if self.losses:
            gate["losses"] = list(self.losses)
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
            "claim_within": fields.get("claim_within") or _ANSWER_LIFETIME,
        }

    def owns(self, view: Continuation) -> bool:
        """Whether this same tool call asked the question. If so, it accepts the outcome and asks no more."""
        if view.id == self.continues:
            return True
        if (step := self.step) is None or self.key is None:
            return step is not None
        if view.origin is None:
            return step.may_be_from_format_2 and (view.metadata or {}).get("tool_call") == step.tool_call
        return is_from(view, step.tool_call, step.turn)


@dataclass(frozen=True, slots=True)
class Gate:
    worker: Worker
    reach: Callable[[Continuation, bool], Awaitable[None]]
    """Tells the person about a waiting question. Its second argument says whether this caller will wait."""
    now: Callable[[], datetime] = lambda: datetime.now(UTC)
    on_question: Callable[[str], None] = lambda id: None
    """Is given the id of each question that a call asks or joins, also of one that is answered already."""

    async def admit(self, call: GatedCall, wait: float | None = None, **claim: Any) -> Claimed | Continuation:
        """Return the claim if this caller should run the call, or else the finished run that it shares.

        Any other outcome raises `Refusal`: STILL_PENDING if there is no answer within `wait` seconds. `claim`
        has more arguments for `Operations.claim`.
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
                if not call.runs_once or not (competing := await self._competing_run(refusal.continuation)):
                    raise
                competing = await self.worker.wait(competing, deadline, "ended")
                if competing.work == "done":
                    return competing
                if competing.work == "held":
                    raise

    async def require_answer(self, call: GatedCall) -> None:
        """Ask without claiming. Raises `Refusal` if the call is still waiting, or is running elsewhere."""
        view = await self.settled(call, deadline_after(0))
        if view.status == "pending":
            raise _still_pending(view)
        if view.work == "held":
            raise Refusal("ALREADY_CLAIMED", f"{view.id} is already running.", continuation=view)

    async def answer(self, call: GatedCall, wait: float | None = None) -> Any:
        """Ask a question and return its answer. Without a key, the next call asks again."""
        deadline = deadline_after(wait)
        while True:
            view = await self.settled(call, deadline)
            is_answered = view.status == "resumed" and view.approved is not False
            if call.key is not None and is_answered and not view.work:
                return view.answer
            try:
                claimed = await self.claim(view)
            except Refusal as refusal:
                if view.work == "unclaimed" and is_outdated(refusal):
                    continue
                # Callers who joined a question share its answer, but only one gets an unkeyed approval.
                if refusal.code != "ALREADY_CLAIMED" or (view.approved and call.key is None):
                    raise
            else:
                await self.worker.operations.report(view.id, claim=claimed.claim, outcome="done")
            return view.answer

    async def settled(self, call: GatedCall, deadline: float) -> Continuation:
        """Join the call's question or ask a new one, and wait. Returns it still pending if time runs out."""
        return await self.wait(await self.ask(call, deadline), deadline)

    async def ask(self, call: GatedCall, deadline: float) -> Continuation:
        operations = self.worker.operations
        request = call.request
        if self.worker.tells_of_waiting:
            request = request | {"gate": request["gate"] | {"waits": seconds_until(deadline)}}
        view = await operations.perform("pause", request)
        if not view.first and self._asks_again(call, view):
            view = await operations.perform("pause", request | {"follows": view.id})
        return view

    async def wait(self, view: Continuation, deadline: float) -> Continuation:
        """Tell the person about the question, and wait for an answer. `deadline` is from `deadline_after`."""
        self.on_question(view.id)
        if view.status == "pending":
            await self.reach(view, time.monotonic() < deadline)
        return await self.worker.wait(view, deadline)

    def _asks_again(self, call: GatedCall, last: Continuation) -> bool:
        if last.status == "pending" or last.work in ("unclaimed", "held"):
            return False
        if last.reason == OUTDATED or ended_by_restore(last):
            return True
        if call.owns(last):
            return False
        if last.answered_at is not None and last.work is None:
            lifetime = _DENIAL_LIFETIME if last.approved is False else _ANSWER_LIFETIME
            return call.key is None and self.now() - last.answered_at >= lifetime
        return call.key is None or last.work != "done"

    async def claim(self, view: Continuation, **more: Any) -> Claimed:
        """Claim the work. These two refusals say more than `core`'s would, for a person or a model."""
        if view.status == "pending":
            raise _still_pending(view)
        if view.approved is False:
            by = f" by {view.answered_by['name']}" if view.answered_by else ""
            comment = view.answer.get("comment")
            raise Refusal(
                "DENIED", f"It was denied{by}{f': {comment}' if comment else '.'}", continuation=view
            )
        return await self.worker.claim(view, **more)

    async def _competing_run(self, view: Continuation | None) -> Continuation | None:
        """Find the run that blocked our claim: another caller's, or a lost one that has come back."""
        if view is None or view.status == "pending" or view.approved is False:
            return None
        earlier = [] if view.attempt else [await self.worker.operations.get(id) for id in view.follows or ()]
        return next((each for each in (view, *earlier) if each.work in ("held", "done")), None)


def is_outdated(refusal: Refusal) -> bool:
    """Whether a claim was refused because the policy now requires more. The call should then ask again."""
    return refusal.continuation is not None and refusal.continuation.reason == OUTDATED


def _name_of_key(key: str) -> str:
    return values.digest(["key", key])


def _still_pending(view: Continuation) -> Refusal:
    advice = f"{view.id} has no answer yet, so nothing was done. The same call later carries on."
    return Refusal("STILL_PENDING", advice, continuation=view)


def deadline_after(wait: float | None) -> float:
    return math.inf if wait is None else time.monotonic() + wait
