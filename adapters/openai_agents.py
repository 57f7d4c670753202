"""The OpenAI Agents SDK: a tool under `requires_approval` interrupts the run until a person has answered."""

import inspect
import json
import secrets
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, TypeVar

from . import frameworks
from .frameworks import DENIED_IN_THE_APP, GateRefusal, NothingToWaitFor, Suspended, ToolCall

with frameworks.needs_extra("openai-agents"):
    from agents import (
        AgentBase,
        FunctionTool,
        ModelBehaviorError,
        RunContextWrapper,
        RunState,
        default_tool_error_function,
        function_tool,
    )
    from agents.run_context import _ApprovalRecord  # pyright: ignore[reportPrivateUsage]
    from agents.tool import ToolErrorFunction
    from agents.tool_context import ToolContext

__all__ = ["approval_tool", "resume"]

S = TypeVar("S", bound=RunState[Any, Any])

_RECORD_NAME = "pausemesh.conversations"


def _conversations(context: RunContextWrapper[Any]) -> dict[str, str] | None:
    """Return a random conversation name for each of our tool calls, since the SDK has no such name.

    The names are kept among the run's approval records, the only part of its saved state that we can add to.
    Returns None if the run has made no such call, or was suspended by a release that kept no names.
    """
    record = context._approvals.get(_RECORD_NAME)  # pyright: ignore[reportPrivateUsage]
    return record and record.rejection_messages


def _tool_call(
    context: RunContextWrapper[Any], id: str, *, is_new: bool, only_asks: bool = False
) -> ToolCall:
    names = context._approvals.setdefault(_RECORD_NAME, _ApprovalRecord()).rejection_messages  # pyright: ignore[reportPrivateUsage]
    name = names.setdefault(id, secrets.token_hex(16) if is_new else "")
    return ToolCall(name, id, "", may_be_from_format_2=not name, only_asks=only_asks, suspends_midway=False)


@dataclass(frozen=True)
class _NeedsApproval:
    """A tool's `needs_approval`. The SDK can interrupt only before a tool runs, so this only asks."""

    name: str
    invoke: Callable[[ToolContext[Any], str], Awaitable[Any]]

    async def __call__(self, context: RunContextWrapper[Any], arguments: dict[str, Any], id: str) -> bool:
        if frameworks.is_within_a_task():
            return False
        return await self.must_wait(context, json.dumps(arguments), id, is_new=True)

    async def must_wait(
        self, context: RunContextWrapper[Any], arguments: str, id: str, *, is_new: bool
    ) -> bool:
        own = ToolContext(
            context.context,
            context.usage,
            self.name,
            id,
            arguments,
            turn_input=context.turn_input,
            tool_input=context.tool_input,
        )
        tool_call = _tool_call(context, id, is_new=is_new, only_asks=True)
        try:
            # Arguments that do not fit are reported to the model when the tool is invoked.
            with suppress(NothingToWaitFor, GateRefusal, ModelBehaviorError), frameworks.running(tool_call):
                await self.invoke(own, arguments)
        except Suspended:
            return True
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
        failure_error_function: Turns an exception into a message for the model. With None, it is raised.
        **options: Any other argument of `function_tool`, except `needs_approval`.
    """
    frameworks.gated_function_of(function, "approval_tool")
    if "needs_approval" in options:
        raise TypeError("`needs_approval` is not taken here. Give `when` to `requires_approval`.")
    tool = function_tool(function, failure_error_function=None, **options)
    invoke, enabled = tool.on_invoke_tool, tool.is_enabled

    async def on_invoke(context: ToolContext[Any], arguments: str) -> Any:
        if frameworks.is_within_a_task():
            return await invoke(context, arguments)
        # After `always_approve`, this is the first that we see of a call.
        tool_call = _tool_call(context, context.tool_call_id, is_new=_conversations(context) is not None)
        try:
            with frameworks.running(tool_call):
                return await invoke(context, arguments)
        except Suspended as suspended:  # The SDK cannot interrupt a tool that has started.
            return str(suspended.refusal)
        except GateRefusal as refusal:
            return str(refusal)
        except Exception as error:
            if failure_error_function is None:
                raise
            message = failure_error_function(context, error)
            return await message if inspect.isawaitable(message) else message

    async def is_enabled(context: RunContextWrapper[Any], agent: AgentBase[Any]) -> bool:
        """The SDK calls this before each turn. No other hook of a tool runs after `state.reject`."""
        names = _conversations(context) or {}
        for id in [id for id in names if context.is_tool_approved(tool.qualified_name, id) is False]:
            await frameworks.withdraw(_tool_call(context, id, is_new=False), DENIED_IN_THE_APP)
            names.pop(id, None)
        answer = enabled if isinstance(enabled, bool) else enabled(context, agent)
        return await answer if inspect.isawaitable(answer) else answer

    tool.on_invoke_tool, tool.needs_approval = on_invoke, _NeedsApproval(tool.name, invoke)
    tool.is_enabled = is_enabled
    return tool


async def resume(state: S) -> S:
    """Release the calls that are no longer waiting, for `Runner.run(agent, await resume(state))`.

    Args:
        state: The interrupted run's state. Unanswered calls, and those of other tools, stay interrupted.
    """
    context = state._context  # pyright: ignore[reportPrivateUsage]
    for item in state.get_interruptions():
        id, arguments = item.call_id or "", item.arguments or ""
        for tool in item.agent.tools:
            if (
                isinstance(tool, FunctionTool)
                and isinstance(tool.needs_approval, _NeedsApproval)
                and tool.qualified_name == item.qualified_name
                and context is not None
            ):
                if context.is_tool_approved(tool.qualified_name, id) is False:
                    await frameworks.withdraw(_tool_call(context, id, is_new=False), DENIED_IN_THE_APP)
                elif not await tool.needs_approval.must_wait(context, arguments, id, is_new=False):
                    state.approve(item)
    return state
