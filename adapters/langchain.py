"""LangChain: a tool under `requires_approval` interrupts the graph until a person has answered."""

from collections.abc import Awaitable, Callable
from typing import Any

from ..core import Continuation
from . import frameworks
from .apps import is_open
from .frameworks import DENIED_IN_THE_APP, TOOL_ENDED, GateRefusal, Suspended, ToolCall

with frameworks.needs_extra("langchain"):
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
        if frameworks.is_within_a_task():
            return handler(request)
        if _is_resumed_with_denial():
            questions = frameworks.withdraw_now(_tool_call(request), DENIED_IN_THE_APP)
            if _any_was_open(questions):
                return _error_message(request, _DENIED, questions)
        while True:
            tool_call = _tool_call(request)
            try:
                with frameworks.running(tool_call):
                    return handler(request)
            except Suspended as suspended:
                _interrupt(suspended)
            except GateRefusal as refusal:
                questions = frameworks.withdraw_now(tool_call, TOOL_ENDED)
                return _error_message(request, refusal.message_for_model, questions)

    async def awrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Awaitable[_Result]]
    ) -> _Result:
        if frameworks.is_within_a_task():
            return await handler(request)
        if _is_resumed_with_denial():
            questions = await frameworks.withdraw(_tool_call(request), DENIED_IN_THE_APP)
            if _any_was_open(questions):
                return _error_message(request, _DENIED, questions)
        while True:
            tool_call = _tool_call(request)
            try:
                with frameworks.running(tool_call):
                    return await handler(request)
            except Suspended as suspended:
                _interrupt(suspended)
            except GateRefusal as refusal:
                questions = await frameworks.withdraw(tool_call, TOOL_ENDED)
                return _error_message(request, refusal.message_for_model, questions)


def _tool_call(request: ToolCallRequest) -> ToolCall:
    """The turn is the id of the model's message. The graph assigns one if the provider does not."""
    config = get_config().get("configurable", {})
    messages: list[Any] = request.state["messages"]
    turn = next((each.id for each in reversed(messages) if isinstance(each, AIMessage)), None)
    return ToolCall(
        str(config.get("thread_id", "")),
        request.tool_call["id"] or "",
        turn or "",
        may_be_from_format_2=bool(config.get("__pregel_resuming")),
    )


def _interrupt(suspended: Suspended) -> None:
    """Returns only after `Command(resume=…)`. That approves nothing: the call is just tried again."""
    interrupt({"pausemesh": suspended.view.id})


def _error_message(request: ToolCallRequest, message: str, questions: list[Continuation]) -> ToolMessage:
    call, text = request.tool_call, frameworks.with_finished_steps(message, questions)
    return ToolMessage(text, name=call["name"], tool_call_id=call["id"], status="error")


def _any_was_open(questions: list[Continuation]) -> bool:
    """If none was, the denial was meant for an interrupt that the tool raised itself."""
    return any(map(is_open, questions))


def _is_resumed_with_denial() -> bool:
    """Peek at the resume value. `interrupt` would return it too late, after an approved call had run."""
    config = get_config().get("configurable", {})
    if (scratchpad := config.get("__pregel_scratchpad")) is None:
        return False
    by_id: Any = config.get("__pregel_resume_map") or {}
    latest = [value for value in scratchpad.resume[-1:] if value in by_id.values()]
    return any(map(_is_denial, [scratchpad.get_null_resume(False), *latest]))


def _is_denial(resumed_with: object) -> bool:
    match resumed_with:
        case False | {"approved": False} | {"type": "reject"} | {"decisions": [{"type": "reject"}]}:
            return True
        case _:
            return False
