"""One tool call: who makes it, and the shape of what goes back."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import anyio
import mcp_types as types
from mcp.server import ServerRequestContext

from ...core import Caller, Continuation, Continuations, Refusal
from ...core.operations import ViewOperation

Context = ServerRequestContext[Any, Any]
Outcome = types.CallToolResult | types.InputRequiredResult


@dataclass(frozen=True)
class Call:
    context: Context
    caller: Caller
    service: Continuations
    """Acts as `caller`."""
    arguments: Mapping[str, Any]


async def change(
    service: Continuations, operation: ViewOperation, arguments: Mapping[str, Any]
) -> Continuation:
    """Runs to its end even if the host cuts the call off, so that an answer once given is not dropped."""
    with anyio.CancelScope(shield=True):
        return await service.perform(operation, arguments)
    raise AssertionError("nothing cancels a shielded scope")


def result(content: dict[str, Any], *, is_error: bool = False) -> types.CallToolResult:
    # Some hosts show the model only the text, and some only the structure.
    text = json.dumps(content, ensure_ascii=False, separators=(",", ":"))
    return types.CallToolResult(
        content=[types.TextContent(type="text", text=text)], structured_content=content, is_error=is_error
    )


def shown(view: Continuation, lead: str | None = None) -> types.CallToolResult:
    """The view as a result. `lead` goes before its `next`, to say how asking the person went."""
    content = view.to_json()
    if lead and view.status == "pending":
        content["next"] = f"{lead} {content['next']}"
    return result(content)


def refused(refusal: Refusal) -> types.CallToolResult:
    return result(refusal.to_json(), is_error=True)
