"""The capability that suspends a run for a gated tool, and the results that continue it."""

from dataclasses import dataclass
from typing import Any

from .. import frameworks
from ..for_models import approval_notes
from ..frameworks import DENIED_IN_THE_APP, TOOL_ENDED, GateRefusal, Suspended, ToolCall

with frameworks.needs_extra("pydantic-ai"):
    from pydantic_ai import (
        Agent,
        ApprovalRequired,
        DeferredToolRequests,
        DeferredToolResults,
        RunContext,
        ToolDenied,
    )
    from pydantic_ai.capabilities import (
        AbstractCapability,
        AgentNode,
        ValidatedToolArgs,
        WrapToolExecuteHandler,
    )
    from pydantic_ai.exceptions import ToolFailed
    from pydantic_ai.messages import ModelResponse, ToolCallPart, ToolReturn, ToolReturnPart
    from pydantic_ai.tools import ToolDefinition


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
        if frameworks.is_within_a_task():
            return await handler(args)
        tool_call = _tool_call(ctx, call.tool_call_id)
        try:
            with frameworks.running(tool_call):
                result = await handler(args)
        except Suspended as suspended:
            raise ApprovalRequired({"pausemesh": suspended.view.id}) from None
        except GateRefusal as refusal:
            questions = await frameworks.withdraw(tool_call, TOOL_ENDED)
            raise ToolFailed(frameworks.with_finished_steps(refusal.message_for_model, questions)) from None
        # In an app, the client's history keeps the arguments as they were before an edit.
        notes = "\n".join(filter(None, map(approval_notes, tool_call.started))) if tool_call.client else ""
        return ToolReturn[Any](result, content=notes) if notes and type(result) is not ToolReturn else result

    async def before_node_run(self, ctx: RunContext[Any], *, node: "AgentNode[Any]") -> "AgentNode[Any]":
        """Withdraw the questions of calls that the application denied, which never reach their tool."""
        if Agent.is_call_tools_node(node):
            for id, result in (node.tool_call_results or {}).items():
                if isinstance(result, ToolDenied):
                    await frameworks.withdraw(_tool_call(ctx, id), DENIED_IN_THE_APP)
        elif Agent.is_model_request_node(node):
            # A handler for deferred calls can also deny one, without suspending the run.
            for part in node.request.parts:
                if isinstance(part, ToolReturnPart) and part.outcome == "denied":
                    await frameworks.withdraw(_tool_call(ctx, part.tool_call_id), DENIED_IN_THE_APP)
        return node


def _tool_call(ctx: RunContext[Any], id: str) -> ToolCall:
    """The turn is the time of the model's response. It is unknown in a history that a UI has sent back."""
    response = next((each for each in reversed(ctx.messages) if isinstance(each, ModelResponse)), None)
    run_id = response and response.run_id
    turn = f"{run_id} {response.timestamp.timestamp()}" if response and run_id else None
    return ToolCall(ctx.conversation_id or "", id, turn, may_be_from_format_2=run_id != ctx.run_id)


def results(requests: DeferredToolRequests) -> DeferredToolResults:
    """Return the `deferred_tool_results` that continue a run. An unanswered call suspends it again.

    Args:
        requests: The suspended run's output. Add your own results for calls that PauseMesh did not defer.
    """
    ids = (call.tool_call_id for call in requests.approvals)
    ours = [id for id in ids if "pausemesh" in requests.metadata.get(id, {})]
    return requests.build_results(approvals=dict.fromkeys(ours, True))
