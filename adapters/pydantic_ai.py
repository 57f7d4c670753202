"""Pydantic AI: a tool under `requires_approval` suspends the run until a person has answered."""

from dataclasses import dataclass
from typing import Any

from .frameworks import ToolCall, Withheld, needs_extra, running

with needs_extra("pydantic-ai"):
    from pydantic_ai import ApprovalRequired, DeferredToolRequests, DeferredToolResults, RunContext
    from pydantic_ai.capabilities import AbstractCapability, ValidatedToolArgs, WrapToolExecuteHandler
    from pydantic_ai.exceptions import ToolFailed
    from pydantic_ai.messages import ToolCallPart
    from pydantic_ai.tools import ToolDefinition

__all__ = ["Approvals", "results"]


@dataclass
class Approvals(AbstractCapability[Any]):
    """For `Agent(…, capabilities=[Approvals()], output_type=[…, DeferredToolRequests])`.

    A run with an unanswered call ends in `DeferredToolRequests`. Its `metadata` has the continuation's id,
    under the tool call's id and then "pausemesh".
    """

    async def wrap_tool_execute(
        self,
        ctx: RunContext[Any],
        *,
        call: ToolCallPart,
        tool_def: ToolDefinition,
        args: ValidatedToolArgs,
        handler: WrapToolExecuteHandler,
    ) -> Any:
        try:
            with running(ToolCall(ctx.conversation_id or "", call.tool_call_id)):
                return await handler(args)
        except Withheld as refusal:
            if refusal.waits_for:
                raise ApprovalRequired({"pausemesh": refusal.waits_for}) from None
            raise ToolFailed(str(refusal)) from None


def results(requests: DeferredToolRequests) -> DeferredToolResults:
    """The `deferred_tool_results` that carry a run on. A call that is still unanswered suspends it again.

    Args:
        requests: The suspended run's output. Add your own results for calls that PauseMesh did not defer.
    """
    ids = (call.tool_call_id for call in requests.approvals)
    ours = [id for id in ids if "pausemesh" in requests.metadata.get(id, {})]
    return requests.build_results(approvals=dict.fromkeys(ours, True))
