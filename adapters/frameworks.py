"""How an agent framework's adapter tells `requires_approval` which tool call is running."""

from collections.abc import Generator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class ToolCall:
    """Under one, a gated function does not wait: the framework suspends, and replays the call later."""

    conversation: str
    id: str


CURRENT: ContextVar[ToolCall | None] = ContextVar("pausemesh.tool_call", default=None)


@contextmanager
def running(call: ToolCall | None) -> Generator[None]:
    token = CURRENT.set(call)
    try:
        yield
    finally:
        CURRENT.reset(token)
