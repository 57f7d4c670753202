"""What an agent framework's adapter and `requires_approval` tell each other about a tool call."""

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
"""An attribute of each decorated function."""

# A model can do nothing about these. They end the run, which can be resumed once they are put right.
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
    """One execution of a tool. A gated function does not wait: the run is suspended, and replayed later."""

    conversation: str
    id: str
    turn: str | None
    """Tells it from earlier calls with the same id, which some providers reuse. None means the latest."""
    may_be_from_format_2: bool = False
    """Whether the run was resumed, and may have been suspended by a release that recorded no turn."""
    only_asks: bool = False
    """The function does not run. It raises `Ready` or `Withheld`."""
    suspends_midway: bool = True
    """False for a framework that can suspend only before a tool starts."""
    can_be_replayed: bool = True
    """False once a gated step has ended in a way that a replay cannot repeat. Later steps then wait."""
    steps: dict[str, Iterator[int]] = field(default_factory=dict[str, Iterator[int]])

    @property
    def name(self) -> str:
        return values.digest([self.conversation, self.id])[:32]

    def count(self, step: str) -> int:
        """How often this execution has already made the same gated call."""
        return next(self.steps.setdefault(step, itertools.count()))

    def suspends_for(self, refusal: "Withheld") -> str | None:
        """The id of the continuation that the run is to be suspended for. Without one, tell the model."""
        return refusal.waits_for if self.can_be_replayed else None


class WithdrawsQuestions(Protocol):
    """Ends a tool call's open questions, and its approvals that have not run. Returns all as they were."""

    def withdraw_now(self, tool_call: ToolCall, reason: str) -> list[Continuation]: ...

    async def withdraw(self, tool_call: ToolCall, reason: str) -> list[Continuation]: ...


CONNECTIONS = WeakSet[WithdrawsQuestions]()
"""Those of the decorated functions. A tool that is denied never runs, so it cannot say which it uses."""


async def withdraw(tool_call: ToolCall, reason: str) -> list[Continuation]:
    return [view for each in list(CONNECTIONS) for view in await each.withdraw(tool_call, reason)]


def withdraw_now(tool_call: ToolCall, reason: str) -> list[Continuation]:
    return [view for each in list(CONNECTIONS) for view in each.withdraw_now(tool_call, reason)]


def with_what_ran(ending: str, questions: list[Continuation]) -> str:
    """For the model, which would otherwise take it that the tool did nothing."""
    ran = {view.id: view.message.partition("\n")[0] for view in reversed(questions) if view.work == "done"}
    return f"{ending}\nThese earlier steps of the tool did run: {' '.join(ran.values())}" if ran else ending


class Ready(Exception):
    """A call that only asked has nothing to wait for."""


class Withheld(Refusal):
    """The gate's own refusal of a tool call. One that the tool's body raises is a plain `Refusal`."""

    @property
    def waits_for(self) -> str | None:
        """The continuation that is unanswered, or that another process is running. Else tell the model."""
        view = self.continuation
        if view is None or self.code not in ("STILL_PENDING", "ALREADY_CLAIMED"):
            return None
        return view.id if view.status == "pending" or view.work == "held" else None

    @property
    def as_ending(self) -> str:
        """For the model, when the run is not suspended. The question is then withdrawn."""
        return (
            "CANCELLED: Nobody answered in time, so it was not run."
            if self.code == "STILL_PENDING"
            else str(self)
        )


CURRENT: ContextVar[ToolCall | None] = ContextVar("pausemesh.tool_call", default=None)


@contextmanager
def running(call: ToolCall | None) -> Generator[None]:
    token = CURRENT.set(call)
    try:
        yield
    finally:
        CURRENT.reset(token)


def running_unasked() -> AbstractContextManager[None]:
    """Around a gated function that need not ask. The gated calls in its body wait, if they cannot suspend."""
    call = CURRENT.get()
    return running(None) if call and not call.suspends_midway else nullcontext()


def withheld(refusal: Refusal) -> Refusal:
    """A refusal of the gate's, marked as such if an adapter is there to take it."""
    if CURRENT.get() is None or refusal.code in _FAULTS:
        return refusal
    return Withheld(refusal.code, refusal.message, continuation=refusal.continuation, fields=refusal.fields)


@contextmanager
def needs_extra(name: str) -> Generator[None]:
    try:
        yield
    except ImportError as error:
        raise ImportError(f"This adapter needs an extra: install pausemesh[{name}]. ({error})") from error
