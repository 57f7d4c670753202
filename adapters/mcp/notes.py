"""Adds an approver's edit and comment to a tool's result, in a place where the host's model will see them."""

from typing import Any, cast

from .hosts import host_named

_MEMBER = "pausemesh"
_URI = "pausemesh://approval"
_HARMLESS = {"type", "properties", "required", "title", "description", "$schema", "$defs", "definitions"}


def add_to_result(result: dict[str, Any], notes: str, tool: dict[str, Any], client: str | None) -> None:
    """Change `result` in place. `tool` is the tool's listing, and `client` the host's name."""
    if not isinstance(content := result.setdefault("content", []), list):
        return
    blocks = cast("list[Any]", content)
    blocks.append({"type": "text", "text": notes})
    # If a result has structured content, some hosts show the model none of its text. Others refuse a result
    # that does not fit the tool's output schema.
    if (structured := result.get("structuredContent")) is None:
        return
    has_room = host_named(client).shows_only_structured or _allows_extra_member(tool)
    if has_room and isinstance(structured, dict) and _MEMBER not in structured:
        structured[_MEMBER] = notes
    else:
        blocks.append(
            {"type": "resource", "resource": {"uri": _URI, "mimeType": "text/plain", "text": notes}}
        )


def _allows_extra_member(tool: dict[str, Any]) -> bool:
    """Whether the tool's output schema certainly allows one more member."""
    schema = _object(tool.get("outputSchema"))
    rest = {name: value for name, value in schema.items() if name not in _HARMLESS}
    is_open = rest in ({}, {"additionalProperties": True}, {"additionalProperties": {}})
    return bool(tool) and is_open and _MEMBER not in _object(schema.get("properties"))


def _object(value: object) -> dict[str, Any]:
    return cast("dict[str, Any]", value) if isinstance(value, dict) else {}
