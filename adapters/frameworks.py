"""The state that an adapter shares with `requires_approval` during a tool call.

On its own, a gated function waits for its answer. An agent framework or a protocol can instead suspend the
run and replay the tool call later. So the adapter runs each tool inside `running(ToolCall(…))`, and the
decorator finds that `ToolCall` in `CURRENT`. It then asks without waiting. It raises `Suspended` if there is
no answer yet, and `GateRefusal` if the function will not run. The adapter catches both.

A tool may call several gated functions, which are its steps. On a replay, a step that is done returns its
stored result, so nothing runs twice.
"""

import itertools
from collections.abc import AsyncGenerator, Generator, Iterator
from contextlib import AbstractContextManager, asynccontextmanager, contextmanager, nullcontext
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Protocol
from weakref import WeakSet

import anyio

from ..core import Continuation, Operations, Refusal, values
from ..core.errors import innermost
from ..core.scheduling import run_blocking
from .apps import CLIENT, AppClient, Channel, is_open, withdraw_question

DENIED_IN_THE_APP = "Withdrawn: the tool call was denied in the application."
TOOL_ENDED = "Withdrawn: its tool call has ended, so nothing would run it."

GATED = "_requires_approval"
"""The attribute that holds the `GatedFunction` of a function that has `requires_approval`."""

_MAX_STEPS = 100
_POLL_SECONDS = 0.02
_WORKSPACE_CHANGED = "Files have changed since it was approved, so it was not run."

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
    id: str | None
    """None in a protocol whose retry has a new id. The call is then identified as it is outside a tool."""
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
    continues: str | None = None
    """For a call without an `id`: the question for which it was suspended."""
    spans_agent_runs: bool = False
    """Whether the gated tools of an agent that runs inside it are steps of this call."""
    client: AppClient | None = field(default_factory=CLIENT.get)
    steps: dict[str, Iterator[int]] = field(default_factory=dict[str, Iterator[int]])
    started: list[Continuation] = field(default_factory=list[Continuation])
    """The approvals whose function this execution has started."""
    ran_without_approval: bool = False
    """Whether it has started a gated function whose `when` was false."""
    unfinished: list[None] = field(default_factory=list[None])
    """One entry for each async gated call that is being admitted or is running. They may be on any thread."""
    has_failed: bool = False
    """Whether the last function that it started ended without returning."""
    stopped_by: "Suspended | GateRefusal | None" = None
    """What the gate last raised, in case the tool has caught it."""

    @property
    def name(self) -> str:
        return values.digest([self.conversation, self.id, *([self.client.id] if self.client else ())])[:32]

    def count(self, step: str) -> int:
        """Count a gated call, and return how many equal calls came before it in this execution."""
        return next(self.steps.setdefault(step, itertools.count()))


class GatedFunction(Protocol):
    wait: float | None

    def channel(self, *, blocking: bool = False) -> Channel | None: ...


FUNCTIONS = WeakSet[GatedFunction]()
"""All decorated functions. A denied tool never runs, so we cannot tell whose connection it would use."""


def gated_function_of(function: object, adapter: str) -> GatedFunction:
    if (gated := getattr(function, GATED, None)) is None:
        raise TypeError(f"`{adapter}` takes a function that is decorated with `requires_approval`.")
    return gated


async def questions_of(tool_call: ToolCall, *, blocking: bool = False) -> list[tuple[Channel, Continuation]]:
    """Everything that a tool call has asked or joined in any turn, newest first."""
    channels = {each.channel(blocking=blocking) for each in list(FUNCTIONS)}
    return [
        (channel, view)
        for channel in channels
        if channel is not None
        for view in await _questions_on(channel.operations, tool_call)
    ]


async def latest_turn(operations: Operations, tool_call: ToolCall) -> str:
    """Return the turn in which a tool call with this name last asked, or "" if none has."""
    return _latest_turn(await _questions_on(operations, tool_call), tool_call)


async def withdraw(tool_call: ToolCall, reason: str, *, blocking: bool = False) -> list[Continuation]:
    """Cancel a tool call's open questions, and stop its approvals that have not run.

    Returns all of the call's questions as they were before.
    """
    found = await questions_of(tool_call, blocking=blocking)
    turn = _latest_turn([view for _, view in found], tool_call) if tool_call.turn is None else tool_call.turn
    views: list[Continuation] = []
    for channel, view in found:
        # A question with a key may have been asked by another tool call, which this one joined.
        is_joined = is_open(view) and (not view.origin or "shared" in view.origin)
        if is_joined or is_from(view, tool_call.name, turn):
            await withdraw_question(channel.operations, view, tool_call.client, reason)
            views.append(view)
    return views


def withdraw_now(tool_call: ToolCall, reason: str) -> list[Continuation]:
    """The same, without an event loop."""
    return run_blocking(withdraw(tool_call, reason, blocking=True))


def is_from(view: Continuation, tool_call: str, turn: str) -> bool:
    origin = view.origin or {}
    return (origin.get("tool_call"), origin.get("turn")) == (tool_call, turn)


async def _questions_on(operations: Operations, tool_call: ToolCall) -> list[Continuation]:
    query = {"status": "all", "tool_call": tool_call.name, "limit": _MAX_STEPS}
    return (await operations.perform("list", query)).items


def _latest_turn(views: list[Continuation], tool_call: ToolCall) -> str:
    origins, name = (view.origin or {} for view in views), tool_call.name
    return next((each["turn"] for each in origins if each.get("tool_call") == name), "")


def with_finished_steps(message: str, questions: list[Continuation]) -> str:
    """Add the steps that did run, since the model would otherwise assume that the tool did nothing."""
    ran = {view.id: view.message.partition("\n")[0] for view in reversed(questions) if view.work == "done"}
    return f"{message}\nThese earlier steps of the tool did run: {' '.join(ran.values())}" if ran else message


class NothingToWaitFor(Exception):
    """Ends a call that `only_asks`, when it has its answer or needs none."""


class Suspended(BaseException):
    """A call has no answer yet, or is running in another process. Its adapter should suspend the run.

    It is no `Exception`, so that a tool's own `except Exception` does not take it for a failure.
    """

    def __init__(self, refusal: Refusal, view: Continuation) -> None:
        self.refusal, self.view = refusal, view


class GateRefusal(Refusal):
    """The gate refused to run a tool call. An error from the tool's own body is a plain `Refusal`."""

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
    except BaseExceptionGroup as group:
        if group.split((Suspended, GateRefusal))[1] is not None:
            raise
        raise innermost(group.subgroup(Suspended) or group) from None  # The tool used a task group.
    finally:
        CURRENT.reset(token)


def is_within_a_task() -> bool:
    """Whether an enclosing adapter, and not the agent's framework, is to suspend for a gated tool."""
    return bool((outer := CURRENT.get()) and outer.spans_agent_runs)


def running_without_approval() -> AbstractContextManager[None]:
    """Wraps a gated function that need not ask. If the run cannot suspend midway, calls in its body wait."""
    if call := CURRENT.get():
        call.ran_without_approval = True
    return running(None) if call and not call.suspends_midway else nullcontext()


@asynccontextmanager
async def suspending_last() -> AsyncGenerator[None]:
    """Wraps an async gated call. It suspends only once the gated calls that run beside it have ended.

    Otherwise a task group would cancel an approved function halfway, because its sibling has no answer yet.
    """
    unfinished = call.unfinished if (call := CURRENT.get()) else []
    unfinished.append(None)
    try:
        try:
            yield
        finally:
            unfinished.pop()
    except Suspended:
        while unfinished:  # noqa: ASYNC110 - An event would belong to one loop.
            await anyio.sleep(_POLL_SECONDS)
        raise


def as_gate_refusal(refusal: Refusal) -> BaseException:
    """Mark a refusal as the gate's, if an adapter is there to catch it and the model can act on it."""
    if (call := CURRENT.get()) is None or refusal.code in _FAULTS:
        return refusal
    view = refusal.continuation
    may_wait = call.can_be_replayed and refusal.code in ("STILL_PENDING", "ALREADY_CLAIMED")
    if may_wait and view is not None and (view.status == "pending" or view.work == "held"):
        call.stopped_by = Suspended(refusal, view)
    else:
        # That refusal names the server's files, which an app's client must not see.
        message = (
            _WORKSPACE_CHANGED if call.client and refusal.code == "WORKSPACE_CHANGED" else refusal.message
        )
        call.stopped_by = GateRefusal(refusal.code, message, continuation=view, fields=refusal.fields)
    return call.stopped_by


@contextmanager
def needs_extra(name: str) -> Generator[None]:
    try:
        yield
    except ImportError as error:
        raise ImportError(f"This adapter needs an extra: install pausemesh[{name}]. ({error})") from error
