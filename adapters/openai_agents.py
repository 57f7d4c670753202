"""The OpenAI Agents SDK: a tool under `requires_approval` interrupts the run until a person has answered."""

import inspect
import json
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, TypeVar

from .frameworks import GATED, Ready, ToolCall, Withheld, needs_extra, running

with needs_extra("openai-agents"):
    from agents import (
        FunctionTool,
        ModelBehaviorError,
        RunContextWrapper,
        RunState,
        default_tool_error_function,
        function_tool,
    )
    from agents.tool import ToolErrorFunction
    from agents.tool_context import ToolContext

__all__ = ["approval_tool", "resume"]

S = TypeVar("S", bound=RunState[Any, Any])

# The SDK gives a tool no id of its conversation.
_CONVERSATION = ""


@dataclass(frozen=True)
class _Waits:
    """A tool's `needs_approval`. The SDK can interrupt only before a tool runs, so this asks and stops."""

    name: str
    invoke: Callable[[ToolContext[Any], str], Awaitable[Any]]

    async def __call__(self, context: RunContextWrapper[Any], arguments: dict[str, Any], id: str) -> bool:
        return await self.check(context, json.dumps(arguments), id)

    async def check(self, context: RunContextWrapper[Any], arguments: str, id: str) -> bool:
        own = ToolContext(
            context.context,
            context.usage,
            self.name,
            id,
            arguments,
            turn_input=context.turn_input,
            tool_input=context.tool_input,
        )
        try:
            # Arguments that do not fit are reported to the model when the tool is invoked.
            with suppress(Ready, ModelBehaviorError), running(ToolCall(_CONVERSATION, id, only_asks=True)):
                await self.invoke(own, arguments)
        except Withheld as refusal:
            return refusal.waits_for is not None
        return False


def approval_tool(
    function: Callable[..., Any],
    *,
    failure_error_function: ToolErrorFunction | None = default_tool_error_function,
    **options: Any,
) -> FunctionTool:
    """Use it in place of `function_tool`. An unanswered call is among the result's `interruptions`.

    Args:
        function: A function under `requires_approval`.
        failure_error_function: Words an exception of the function's for the model. With None, it is raised.
        **options: The others of `function_tool`, but for `needs_approval`.
    """
    if not hasattr(function, GATED):
        raise TypeError("`approval_tool` takes a function that is decorated with `requires_approval`.")
    if "needs_approval" in options:
        raise TypeError("`needs_approval` is not taken here. Give `when` to `requires_approval`.")
    tool = function_tool(function, failure_error_function=None, **options)
    invoke = tool.on_invoke_tool

    async def on_invoke(context: ToolContext[Any], arguments: str) -> Any:
        try:
            with running(ToolCall(_CONVERSATION, context.tool_call_id)):
                return await invoke(context, arguments)
        except Withheld as refusal:
            return str(refusal)
        except Exception as error:
            if failure_error_function is None:
                raise
            told = failure_error_function(context, error)
            return await told if inspect.isawaitable(told) else told

    tool.on_invoke_tool, tool.needs_approval = on_invoke, _Waits(tool.name, invoke)
    return tool


async def resume(state: S) -> S:
    """Release the calls that have an ending, for `Runner.run(agent, await resume(state))`.

    Args:
        state: The interrupted run's. Unanswered calls, and those of other tools, stay interrupted.
    """
    context = state._context  # pyright: ignore[reportPrivateUsage]
    for item in state.get_interruptions():
        for tool in item.agent.tools:
            if (
                isinstance(tool, FunctionTool)
                and isinstance(tool.needs_approval, _Waits)
                and tool.qualified_name == item.qualified_name
                and context is not None
                and not await tool.needs_approval.check(context, item.arguments or "", item.call_id or "")
            ):
                state.approve(item)
    return state
