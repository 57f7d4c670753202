"""Asking through an MCP Apps card, which answers with a tool and a receipt that the model never sees."""

import hmac
import json
import secrets
from dataclasses import replace
from pathlib import Path
from typing import Any, cast

import mcp_types as types

from ...adapters.mcp.cards import Card, answer_on, card_for, display_of, problems_on
from ...core import Continuation, Refusal, Via
from ..sealing import sealing_key
from .calls import Call, Outcome, change, refused, shown
from .prompting import in_rounds

APPS_EXTENSION = "io.modelcontextprotocol/ui"
CARD_META = "pausemesh/card"
CARD_URI = "ui://pausemesh/card.html"

_VIA = "mcp-app"
_MIME_TYPE = "text/html;profile=mcp-app"
_SHOWN = "The question is on a card in this chat, for the user to answer there."
_PAGE_META = {"ui": {"prefersBorder": True}}

CARD_RESOURCE = types.Resource(
    uri=CARD_URI, name="card", title="PauseMesh card", mime_type=_MIME_TYPE, _meta=_PAGE_META
)
CARD_TOOL = types.Tool(
    name="answer_card",
    title="Answer on the card",
    description="Only for PauseMesh's card: delivers what the person entered there.",
    input_schema={
        "type": "object",
        "properties": {
            "id": {"type": "string"},
            "receipt": {"type": "string"},
            "content": {"type": "object"},
        },
        "required": ["id", "receipt", "content"],
        "additionalProperties": False,
    },
    annotations=types.ToolAnnotations(destructive_hint=False, idempotent_hint=True, open_world_hint=False),
    _meta={"ui": {"visibility": ["app"]}},
)


class CardRoute:
    via: Via | None = _VIA

    def fits(self, call: Call, view: Continuation) -> bool:
        # A card is drawn from the call's result, and a task has none until it is over.
        in_task = call.task_id or (
            not in_rounds(call) and (call.context.params or {}).get("task") is not None
        )
        return has_cards(call) and not in_task and card_for(view) is not None

    async def ask(self, call: Call, view: Continuation) -> Outcome | None:
        if (card := card_for(view)) is None:
            return None
        receipt = await _receipt(call, card, secrets.token_hex(12))
        return _with(shown(view, _SHOWN), {**display_of(view), "controls": card.controls, "receipt": receipt})


def has_cards(call: Call) -> bool:
    """Whether the host declares Apps, and what it sends from a card counts as a person's answer."""
    capabilities = call.context.session.client_capabilities
    declared = (capabilities.extensions or {}).get(APPS_EXTENSION) if capabilities else None
    kinds = declared.get("mimeTypes") if declared else None
    return isinstance(kinds, list) and _MIME_TYPE in kinds and replace(call.caller, via=_VIA).is_person


def with_card_tools(tools: tuple[types.Tool, ...]) -> list[types.Tool]:
    drawn = {"meta": {"ui": {"resourceUri": CARD_URI}, "ui/resourceUri": CARD_URI}}
    return [*(t.model_copy(update=drawn) if t.name in ("pause", "resume") else t for t in tools), CARD_TOOL]


def card_page() -> types.ReadResourceResult:
    html = Path(__file__).with_name("card.html").read_text(encoding="utf-8")
    page = types.TextResourceContents(uri=CARD_URI, mime_type=_MIME_TYPE, text=html, _meta=_PAGE_META)
    return types.ReadResourceResult(contents=[page])


def with_display(outcome: Outcome) -> Outcome:
    """The host draws a card whichever route was taken, so each result says what that card is to show."""
    if not isinstance(outcome, types.CallToolResult) or CARD_META in (outcome.meta or {}):
        return outcome
    content: dict[str, Any] = outcome.structured_content or {}
    body = content.get("continuation") if outcome.is_error else content
    return _with(outcome, display_of(Continuation.from_json(body))) if body else outcome


async def take_card(call: Call) -> types.CallToolResult:
    receipt, content = call.arguments.get("receipt"), call.arguments.get("content")
    if not isinstance(receipt, str) or not receipt.isascii() or not isinstance(content, dict):
        raise _not_from_the_card()
    view = await change(call.service, "get", {"id": call.arguments.get("id")})
    if view.status != "pending":
        return shown(replace(view, first=False))
    card, nonce = card_for(view), receipt.partition(".")[0]
    if card is None or not hmac.compare_digest(receipt, await _receipt(call, card, nonce)):
        raise _not_from_the_card()
    try:
        answer = answer_on(card, cast("dict[str, Any]", content))
        arguments = {"id": view.id, "answer": answer, "idempotency_key": f"card-{nonce}"}
        return shown(
            await change(call.service.acting_as(replace(call.caller, via=_VIA)), "resume", arguments)
        )
    except Refusal as refusal:
        if refusal.continuation and refusal.continuation.status != "pending":
            return shown(replace(refusal.continuation, first=False))
        return _with(refused(refusal), {**display_of(view), "problems": problems_on(card, refusal)})


async def _receipt(call: Call, card: Card, nonce: str) -> str:
    """Signed rather than stored, so that any process can take the answer and showing writes nothing."""
    key = await sealing_key(call.service.store.records, "mcp", "card-key")
    bound = json.dumps([card.view.id, call.caller.name, card.digest, nonce])
    return f"{nonce}.{hmac.digest(key.encode(), bound.encode(), 'sha256').hex()}"


def _not_from_the_card() -> Refusal:
    return Refusal(
        "NOT_ALLOWED",
        "Only the card that showed this question can answer it here. To show a new card, call resume "
        "with only the id.",
    )


def _with(result: types.CallToolResult, card: dict[str, Any]) -> types.CallToolResult:
    return result.model_copy(update={"meta": {**(result.meta or {}), CARD_META: card}})
