"""LangChain: a tool under `requires_approval` interrupts the graph until a person has answered."""

from collections.abc import Awaitable, Callable
from typing import Any

from .frameworks import ToolCall, Withheld, needs_extra, running

with needs_extra("langchain"):
    from langchain.agents.middleware import AgentMiddleware, AgentState, ToolCallRequest
    from langchain.messages import ToolMessage
    from langgraph.config import get_config
    from langgraph.types import Command, interrupt

__all__ = ["ApprovalMiddleware"]

_Result = ToolMessage | Command[Any]


class ApprovalMiddleware(AgentMiddleware[AgentState[Any], Any]):
    """For `create_agent(…, middleware=[ApprovalMiddleware()], checkpointer=…)`, last in the list.

    An unanswered call interrupts with `{"pausemesh": the continuation's id}`. `agent.invoke(None, config)`
    carries on, and interrupts again for a call that is still unanswered.
    """

    def wrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], _Result]
    ) -> _Result:
        while True:
            try:
                with running(_tool_call(request)):
                    return handler(request)
            except Withheld as refusal:
                if told := _interrupt_or_tell(request, refusal):
                    return told

    async def awrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Awaitable[_Result]]
    ) -> _Result:
        while True:
            try:
                with running(_tool_call(request)):
                    return await handler(request)
            except Withheld as refusal:
                if told := _interrupt_or_tell(request, refusal):
                    return told


def _tool_call(request: ToolCallRequest) -> ToolCall:
    thread = get_config().get("configurable", {}).get("thread_id", "")
    return ToolCall(str(thread), request.tool_call["id"] or "")


def _interrupt_or_tell(request: ToolCallRequest, refusal: Withheld) -> ToolMessage | None:
    if refusal.waits_for:
        # It returns after a `Command(resume=…)`, which is no approval: the call is only tried again.
        interrupt({"pausemesh": refusal.waits_for})
        return None
    call = request.tool_call
    return ToolMessage(str(refusal), name=call["name"], tool_call_id=call["id"], status="error")
