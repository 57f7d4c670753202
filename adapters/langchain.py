"""LangChain: a tool under `requires_approval` interrupts the graph until a person has answered."""

from collections.abc import Awaitable, Callable
from typing import Any, NamedTuple

from .frameworks import (
    DENIED_IN_THE_APP,
    TOOL_ENDED,
    ToolCall,
    Withheld,
    needs_extra,
    running,
    withdraw,
    withdraw_now,
)

with needs_extra("langchain"):
    from langchain.agents.middleware import AgentMiddleware, AgentState, ToolCallRequest
    from langchain.messages import AIMessage, ToolMessage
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
            tool_call = _tool_call(request)
            try:
                with running(tool_call):
                    return handler(request)
            except Withheld as refusal:
                if ending := _interrupt_or_end(request, tool_call, refusal):
                    withdraw_now(tool_call, ending.reason)
                    return ending.told

    async def awrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Awaitable[_Result]]
    ) -> _Result:
        while True:
            tool_call = _tool_call(request)
            try:
                with running(tool_call):
                    return await handler(request)
            except Withheld as refusal:
                if ending := _interrupt_or_end(request, tool_call, refusal):
                    await withdraw(tool_call, ending.reason)
                    return ending.told


class _Ending(NamedTuple):
    told: ToolMessage
    reason: str


def _tool_call(request: ToolCallRequest) -> ToolCall:
    """The turn is the id of the model's message, which the graph gives it if the provider does not."""
    config = get_config().get("configurable", {})
    messages: list[Any] = request.state["messages"]
    turn = next((each.id for each in reversed(messages) if isinstance(each, AIMessage)), None)
    return ToolCall(
        str(config.get("thread_id", "")),
        request.tool_call["id"] or "",
        turn or "",
        may_be_from_format_2=bool(config.get("__pregel_resuming")),
    )


def _interrupt_or_end(request: ToolCallRequest, tool_call: ToolCall, refusal: Withheld) -> _Ending | None:
    text, reason = refusal.as_ending, TOOL_ENDED
    if id := tool_call.suspends_for(refusal):
        # It returns after a `Command(resume=…)`. That approves nothing: the call is only tried again.
        if not _is_a_no(interrupt({"pausemesh": id})):
            return None
        text, reason = "DENIED: It was denied in the application.", DENIED_IN_THE_APP
    call = request.tool_call
    return _Ending(ToolMessage(text, name=call["name"], tool_call_id=call["id"], status="error"), reason)


def _is_a_no(resumed_with: object) -> bool:
    match resumed_with:
        case False | {"approved": False} | {"type": "reject"} | {"decisions": [{"type": "reject"}]}:
            return True
        case _:
            return False
