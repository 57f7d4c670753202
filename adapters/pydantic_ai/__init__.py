"""Pydantic AI: a tool under `requires_approval` suspends the run until a person has answered."""

from typing import TYPE_CHECKING, Any

from ..apps import Approver
from .approvals import Approvals, results

if TYPE_CHECKING:
    from pydantic_ai.agent import AbstractAgent
    from starlette.requests import Request
    from starlette.responses import Response

__all__ = ["Approvals", "ag_ui_response", "results"]


async def ag_ui_response(
    request: "Request",
    agent: "AbstractAgent[Any, Any]",
    approver: "Approver[Request] | None" = None,
    **options: Any,
) -> "Response":
    """Use it in place of `AGUIAdapter.dispatch_request`. A gated tool then ends the run with an interrupt.

    Args:
        request: The client's request.
        agent: Your agent. It needs no `Approvals` of its own.
        approver: A plain or async function of the request. It returns the name of the person who sent it,
            only if they may approve. By default nobody can approve in the app.
        **options: Any other argument of `dispatch_request`.
    """
    from .ag_ui import ApprovalAdapter  # It needs a second extra.

    return await ApprovalAdapter.dispatch_request(request, agent=agent, approver=approver, **options)
