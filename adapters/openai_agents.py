"""The OpenAI Agents SDK: a tool under `requires_approval` interrupts the run until a person has answered."""

import inspect
import json
import secrets
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, TypeVar

from .frameworks import DENIED_IN_THE_APP, GATED, Ready, ToolCall, Withheld, needs_extra, running, withdraw

with needs_extra("openai-agents"):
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

_KEPT_AS = "pausemesh.conversations"


def _conversations(context: RunContextWrapper[Any]) -> dict[str, str] | None:
    """For each of our tool calls, a random name that stands for its conversation, since the SDK has none.

    They are kept among the run's approval records, the one part of its saved state that takes additions.
    None if this run has made no such call, or was suspended by a release that kept no names.
    """
    record = context._approvals.get(_KEPT_AS)  # pyright: ignore[reportPrivateUsage]
    return record and record.rejection_messages


def _tool_call(
    context: RunContextWrapper[Any], id: str, *, is_new: bool, only_asks: bool = False
) -> ToolCall:
    names = context._approvals.setdefault(_KEPT_AS, _ApprovalRecord()).rejection_messages  # pyright: ignore[reportPrivateUsage]
    name = names.setdefault(id, secrets.token_hex(16) if is_new else "")
    return ToolCall(name, id, "", may_be_from_format_2=not name, only_asks=only_asks, suspends_midway=False)


@dataclass(frozen=True)
class _Waits:
    """A tool's `needs_approval`. The SDK can interrupt only before a tool runs, so this asks and stops."""

    name: str
    invoke: Callable[[ToolContext[Any], str], Awaitable[Any]]

    async def __call__(self, context: RunContextWrapper[Any], arguments: dict[str, Any], id: str) -> bool:
        return await self.check(context, json.dumps(arguments), id, is_new=True)

    async def check(self, context: RunContextWrapper[Any], arguments: str, id: str, *, is_new: bool) -> bool:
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
            with suppress(Ready, ModelBehaviorError), running(tool_call):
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
    invoke, enabled = tool.on_invoke_tool, tool.is_enabled

    async def on_invoke(context: ToolContext[Any], arguments: str) -> Any:
        # After `always_approve`, this is the first that we see of a call.
        tool_call = _tool_call(context, context.tool_call_id, is_new=_conversations(context) is not None)
        try:
            with running(tool_call):
                return await invoke(context, arguments)
        except Withheld as refusal:
            return str(refusal)
        except Exception as error:
            if failure_error_function is None:
                raise
            told = failure_error_function(context, error)
            return await told if inspect.isawaitable(told) else told

    async def is_enabled(context: RunContextWrapper[Any], agent: AgentBase[Any]) -> bool:
        """Asked before each turn. Nothing else of a tool's is called after `state.reject`."""
        names = _conversations(context) or {}
        for id in [id for id in names if context.is_tool_approved(tool.qualified_name, id) is False]:
            await withdraw(_tool_call(context, id, is_new=False), DENIED_IN_THE_APP)
            names.pop(id, None)
        answer = enabled if isinstance(enabled, bool) else enabled(context, agent)
        return await answer if inspect.isawaitable(answer) else answer

    tool.on_invoke_tool, tool.needs_approval = on_invoke, _Waits(tool.name, invoke)
    tool.is_enabled = is_enabled
    return tool


async def resume(state: S) -> S:
    """Release the calls that have an ending, for `Runner.run(agent, await resume(state))`.

    Args:
        state: The interrupted run's. Unanswered calls, and those of other tools, stay interrupted.
    """
    context = state._context  # pyright: ignore[reportPrivateUsage]
    for item in state.get_interruptions():
        id, arguments = item.call_id or "", item.arguments or ""
        for tool in item.agent.tools:
            if (
                isinstance(tool, FunctionTool)
                and isinstance(tool.needs_approval, _Waits)
                and tool.qualified_name == item.qualified_name
                and context is not None
            ):
                if context.is_tool_approved(tool.qualified_name, id) is False:
                    await withdraw(_tool_call(context, id, is_new=False), DENIED_IN_THE_APP)
                elif not await tool.needs_approval.check(context, arguments, id, is_new=False):
                    state.approve(item)
    return state
