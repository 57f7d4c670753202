"""Adds an approver's edit and comments to a tool's result, where the host's model will see them."""

from typing import Any, cast

from ...adapters.mcp.hosts import host_named
from .messages import Message, table

_MEMBER = "pausemesh"
_URI = "pausemesh://approval"


def add_to_reply(reply: Message, told: str, tool: Message, client: str | None) -> None:
    """`reply` has a tool's `result` or an `error`, and is changed in place. `tool` is that tool's listing."""
    if isinstance(text := table(reply, "error").get("message"), str):
        reply["error"]["message"] = f"{text}\n{told}"
    result = table(reply, "result")
    if not result or not isinstance(content := result.setdefault("content", []), list):
        return
    blocks = cast("list[Any]", content)
    blocks.append({"type": "text", "text": told})
    # Some hosts show the model no text of a result that has structured content. Others refuse a result that
    # does not fit the tool's output schema.
    if (structured := result.get("structuredContent")) is None:
        return
    has_room = host_named(client).shows_only_structured or _takes_another_member(tool)
    if has_room and isinstance(structured, dict) and _MEMBER not in structured:
        structured[_MEMBER] = told
    else:
        blocks.append({"type": "resource", "resource": {"uri": _URI, "mimeType": "text/plain", "text": told}})


def _takes_another_member(tool: Message) -> bool:
    """Only where that is certain."""
    schema = table(tool, "outputSchema")
    harmless = {"type", "properties", "required", "title", "description", "$schema", "$defs", "definitions"}
    rest = {name: value for name, value in schema.items() if name not in harmless}
    is_open = rest in ({}, {"additionalProperties": True}, {"additionalProperties": {}})
    return bool(tool) and is_open and _MEMBER not in table(schema, "properties")
