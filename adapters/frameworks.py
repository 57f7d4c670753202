"""The state that an agent framework's adapter shares with `requires_approval` during a tool call.

Outside a framework, a gated function waits for its answer. A framework can instead suspend the run and replay
the tool call later. So the adapter runs each tool inside `running(ToolCall(…))`, and the decorator finds that
`ToolCall` in `CURRENT`. It then asks without waiting, and raises `GateRefusal` if the function cannot run.
The adapter catches that, and either suspends the run or tells the model why the tool did not run.

A tool may call several gated functions, which are its steps. On a replay, a step that is done returns its
stored result, so nothing runs twice.
"""

import itertools
from collections.abc import Generator, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Protocol
from weakref import WeakSet

from ..core import Continuation, Refusal, values

DENIED_IN_THE_APP = "Withdrawn: the tool call was denied in the application."
TOOL_ENDED = "Withdrawn: its tool call has ended, so nothing would run it."

GATED = "_requires_approval"
"""The attribute that marks a function as decorated with `requires_approval`."""

# A model cannot fix these errors. They end the run, which can be continued once they are fixed.
_FAULTS = (
    "BUSY",
    "INVALID_REQUEST",
    "NOT_ALLOWED",
    "STORE_UNAVAILABLE",
    "UNAUTHENTICATED",
    "UNSUPPORTED_VERSION",
)


@dataclass(slots=True)
class ToolCall:
    """One execution of a tool. A replay is a new `ToolCall` with the same conversation, id and turn."""

    conversation: str
    id: str
    turn: str | None
    """Some providers reuse ids, so the model's turn is needed too. None means the latest turn."""
    may_be_from_format_2: bool = False
    """Whether this continues a run that may have been suspended by a release that recorded no turn."""
    only_asks: bool = False
    """Ask, but do not run the function. The call raises `NothingToWaitFor` or `GateRefusal`."""
    suspends_midway: bool = True
    """False for a framework that can suspend only before a tool starts."""
    can_be_replayed: bool = True
    """False once a step has run without a stored result. Later steps then wait instead of suspending."""
    steps: dict[str, Iterator[int]] = field(default_factory=dict[str, Iterator[int]])

    @property
    def name(self) -> str:
        return values.digest([self.conversation, self.id])[:32]

    def count(self, step: str) -> int:
        """Count a gated call, and return how many equal calls came before it in this execution."""
        return next(self.steps.setdefault(step, itertools.count()))

    def suspends_for(self, refusal: "GateRefusal") -> str | None:
        """Return the id of the continuation to suspend the run for, or None if the model should be told."""
        return refusal.waits_for if self.can_be_replayed else None


class WithdrawsQuestions(Protocol):
    """Cancels a tool call's open questions and unused approvals. Returns its questions as they were."""

    def withdraw_now(self, tool_call: ToolCall, reason: str) -> list[Continuation]: ...

    async def withdraw(self, tool_call: ToolCall, reason: str) -> list[Continuation]: ...


CONNECTIONS = WeakSet[WithdrawsQuestions]()
"""The connections of all decorated functions. A denied tool never runs, so we cannot tell which it uses."""


async def withdraw(tool_call: ToolCall, reason: str) -> list[Continuation]:
    return [view for each in list(CONNECTIONS) for view in await each.withdraw(tool_call, reason)]


def withdraw_now(tool_call: ToolCall, reason: str) -> list[Continuation]:
    return [view for each in list(CONNECTIONS) for view in each.withdraw_now(tool_call, reason)]


def with_finished_steps(message: str, questions: list[Continuation]) -> str:
    """Add the steps that did run, since the model would otherwise assume that the tool did nothing."""
    ran = {view.id: view.message.partition("\n")[0] for view in reversed(questions) if view.work == "done"}
    return f"{message}\nThese earlier steps of the tool did run: {' '.join(ran.values())}" if ran else message


class NothingToWaitFor(Exception):
    """Ends a call that `only_asks`, when it has its answer or needs none."""


class GateRefusal(Refusal):
    """The gate refused to run a tool call. An error from the tool's own body is a plain `Refusal`."""

    @property
    def waits_for(self) -> str | None:
        """The id of the continuation, if it is waiting for an answer or running in another process."""
        view = self.continuation
        if view is None or self.code not in ("STILL_PENDING", "ALREADY_CLAIMED"):
            return None
        return view.id if view.status == "pending" or view.work == "held" else None

    @property
    def message_for_model(self) -> str:
        """Used when the run is not suspended. An open question is then withdrawn, hence CANCELLED."""
        if self.code == "STILL_PENDING":
            return "CANCELLED: Nobody answered in time, so it was not run."
        return str(self)


CURRENT: ContextVar[ToolCall | None] = ContextVar("pausemesh.tool_call", default=None)


@contextmanager
def running(call: ToolCall | None) -> Generator[None]:
    token = CURRENT.set(call)
    try:
        yield
    finally:
        CURRENT.reset(token)


def running_without_approval() -> AbstractContextManager[None]:
    """Wraps a gated function that need not ask. If the run cannot suspend midway, calls in its body wait."""
    call = CURRENT.get()
    return running(None) if call and not call.suspends_midway else nullcontext()


def as_gate_refusal(refusal: Refusal) -> Refusal:
    """Mark a refusal as the gate's, if an adapter is there to catch it and the model can act on it."""
    if CURRENT.get() is None or refusal.code in _FAULTS:
        return refusal
    return GateRefusal(
        refusal.code, refusal.message, continuation=refusal.continuation, fields=refusal.fields
    )


@contextmanager
def needs_extra(name: str) -> Generator[None]:
    try:
        yield
    except ImportError as error:
        raise ImportError(f"This adapter needs an extra: install pausemesh[{name}]. ({error})") from error
