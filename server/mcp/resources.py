"""Continuations and their histories, as resources."""

import re

import mcp_types as types
from mcp import MCPError
from mcp_types.version import MODERN_PROTOCOL_VERSIONS

from ...core import Continuations, Refusal
from ...core.model import encode_events
from ...core.text import visible
from .calls import protocol_error

_BASE = "pausemesh://continuations/"
_URI = re.compile(re.escape(_BASE) + r"([^/?]+)(/history(\?after=[0-9]{1,9})?)?")
_HISTORY_BYTES = 4 * 1024 * 1024
_JSON = "application/json"
_NOT_FOUND_BEFORE_2026 = -32002

TEMPLATES = (
    types.ResourceTemplate(
        name="continuation",
        uri_template=_BASE + "{id}",
        description="A question, its answer and the state of the work on it.",
        mime_type=_JSON,
    ),
    types.ResourceTemplate(
        name="history",
        uri_template=_BASE + "{id}/history",
        description="Everything that happened to a continuation, oldest first.",
        mime_type=_JSON,
    ),
)


async def list_resources(service: Continuations, cursor: str | None) -> types.ListResourcesResult:
    try:
        page = await service.list(cursor=cursor)
    except Refusal as refusal:
        raise protocol_error(refusal) from None
    resources = [
        types.Resource(
            uri=_BASE + view.id,
            name=view.id,
            title=visible(" ".join(view.message.split())[:80]),
            description=f"{view.kind}, {view.status}",
            mime_type=_JSON,
        )
        for view in page.items
    ]
    return types.ListResourcesResult(resources=resources, next_cursor=page.cursor)


async def read_resource(service: Continuations, uri: str, revision: str) -> types.ReadResourceResult:
    try:
        id = id_in(uri)
        if uri != _BASE + id:
            text = await _history(service, id, int(uri.partition("?after=")[2] or 0))
        else:
            text = (await service.get(id)).encode().decode("utf-8")
    except Refusal as refusal:
        raise resource_error(refusal, revision) from None
    return types.ReadResourceResult(
        contents=[types.TextResourceContents(uri=uri, mime_type=_JSON, text=text)]
    )


async def _history(service: Continuations, id: str, after: int) -> str:
    """A resource must fit in one message, so a very long history ends with the URI of its next part."""
    parts: list[bytes] = []
    more = ""
    async for part in service.history_parts(id, after):
        if sum(map(len, parts)) >= _HISTORY_BYTES:
            more = f',"next":"{_BASE}{id}/history?after={part[0].version - 1}"'
            break
        parts.append(encode_events(part))
    return f'{{"events":[{b",".join(parts).decode("utf-8")}]{more}}}'


def id_in(uri: str) -> str:
    if (match := _URI.fullmatch(uri)) is None:
        raise Refusal("NOT_FOUND", f"No such resource. Use {_BASE}ID, or that with /history.")
    return match[1]


def resource_error(refusal: Refusal, revision: str) -> MCPError:
    if refusal.code == "NOT_FOUND" and revision not in MODERN_PROTOCOL_VERSIONS:
        return MCPError(_NOT_FOUND_BEFORE_2026, refusal.message, {"code": refusal.code})
    return protocol_error(refusal)
