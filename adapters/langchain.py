"""LangChain: a tool under `requires_approval` interrupts the graph until a person has answered."""

from collections.abc import Awaitable, Callable
from typing import Any

from ..core import Continuation
from .frameworks import (
    DENIED_IN_THE_APP,
    TOOL_ENDED,
    ToolCall,
    Withheld,
    needs_extra,
    running,
    with_what_ran,
    withdraw,
    withdraw_now,
)

with needs_extra("langchain"):
    from langchain.agents.middleware import AgentMiddleware, AgentState, ToolCallRequest
    from langchain.messages import AIMessage, ToolMessage
    from langgraph.config import get_config
    from langgraph.types import Command, interrupt

__all__ = ["ApprovalMiddleware"]

_DENIED = "DENIED: It was denied in the application."
_Result = ToolMessage | Command[Any]


class ApprovalMiddleware(AgentMiddleware[AgentState[Any], Any]):
    """For `create_agent(…, middleware=[ApprovalMiddleware()], checkpointer=…)`, last in the list.

    An unanswered call interrupts with `{"pausemesh": the continuation's id}`. `agent.invoke(None, config)`
    carries on, and interrupts again for a call that is still unanswered.
    """

    def wrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], _Result]
    ) -> _Result:
        if _is_resumed_with_a_no() and _had_one_open(
            ended := withdraw_now(_tool_call(request), DENIED_IN_THE_APP)
        ):
            return _told(request, _DENIED, ended)
        while True:
            tool_call = _tool_call(request)
            try:
                with running(tool_call):
                    return handler(request)
            except Withheld as refusal:
                if not _interrupts(tool_call, refusal):
                    return _told(request, refusal.as_ending, withdraw_now(tool_call, TOOL_ENDED))

    async def awrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Awaitable[_Result]]
    ) -> _Result:
        if _is_resumed_with_a_no() and _had_one_open(
            ended := await withdraw(_tool_call(request), DENIED_IN_THE_APP)
        ):
            return _told(request, _DENIED, ended)
        while True:
            tool_call = _tool_call(request)
            try:
                with running(tool_call):
                    return await handler(request)
            except Withheld as refusal:
                if not _interrupts(tool_call, refusal):
                    return _told(request, refusal.as_ending, await withdraw(tool_call, TOOL_ENDED))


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


def _interrupts(tool_call: ToolCall, refusal: Withheld) -> bool:
    """It returns true after a `Command(resume=…)`. That approves nothing: the call is only tried again."""
    if id := tool_call.suspends_for(refusal):
        interrupt({"pausemesh": id})
    return id is not None


def _told(request: ToolCallRequest, ending: str, questions: list[Continuation]) -> ToolMessage:
    call = request.tool_call
    return ToolMessage(
        with_what_ran(ending, questions), name=call["name"], tool_call_id=call["id"], status="error"
    )


def _had_one_open(questions: list[Continuation]) -> bool:
    """Otherwise the no was meant for an interrupt of the tool's own."""
    return any(view.status == "pending" or view.work == "unclaimed" for view in questions)


def _is_resumed_with_a_no() -> bool:
    """`interrupt` would return the value only after the tool has been tried, and an approved call has run."""
    config = get_config().get("configurable", {})
    if (scratchpad := config.get("__pregel_scratchpad")) is None:
        return False
    by_id: Any = config.get("__pregel_resume_map") or {}
    latest = [value for value in scratchpad.resume[-1:] if value in by_id.values()]
    return any(map(_is_a_no, [scratchpad.get_null_resume(False), *latest]))


def _is_a_no(resumed_with: object) -> bool:
    match resumed_with:
        case False | {"approved": False} | {"type": "reject"} | {"decisions": [{"type": "reject"}]}:
            return True
        case _:
            return False
