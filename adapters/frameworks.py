"""What an agent framework's adapter and `requires_approval` tell each other about a tool call."""

from collections.abc import Generator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass

from ..core import Refusal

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


@dataclass(frozen=True, slots=True)
class ToolCall:
    """Under one, a gated function does not wait: the framework suspends, and replays the call later."""

    conversation: str
    id: str
    only_asks: bool = False
    """The function does not run. It raises `Ready` or `Withheld`."""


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


CURRENT: ContextVar[ToolCall | None] = ContextVar("pausemesh.tool_call", default=None)


@contextmanager
def running(call: ToolCall | None) -> Generator[None]:
    token = CURRENT.set(call)
    try:
        yield
    finally:
        CURRENT.reset(token)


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
