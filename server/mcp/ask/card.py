"""Asks the person on an MCP Apps card, which is `card.html` shown in the chat.

The card loads the question with the tool `load_card`, and answers with `answer_card`. Some hosts show those
tools to the model too. So an answer also needs a signed receipt, which travels only in a result's `_meta`,
where the model never sees it.
"""

import hmac
import json
import secrets
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, cast

import mcp_types as types

from ....adapters.mcp.cards import Card, answer_on, card_for, display_of, problems_on
from ....adapters.mcp.elicitation import uses_rounds
from ....core import Continuation, Refusal, Via
from ....core.fields import NONE_OF_THESE, is_a_choice
from ...sealing import sealing_key
from ..calls import McpCall, Outcome, perform_shielded, refusal_result, view_result

APPS_EXTENSION = "io.modelcontextprotocol/ui"
CARD_META = "pausemesh/card"
CARD_URI = "ui://pausemesh/card.html"

_VIA = "mcp-app"
_MIME_TYPE = "text/html;profile=mcp-app"
# card.html searches the result's text for part of this sentence, to learn that it should offer its buttons.
_SHOWN = "The question is on a card in this chat, for the user to answer there."
_PAGE_META = {"ui": {"prefersBorder": True}}

CARD_RESOURCE = types.Resource(
    uri=CARD_URI, name="card", title="PauseMesh card", mime_type=_MIME_TYPE, _meta=_PAGE_META
)


def _card_tool(name: str, title: str, does: str, *, read_only: bool, **kinds: str) -> types.Tool:
    return types.Tool(
        name=name,
        title=title,
        description=f"Only for PauseMesh's card: {does}.",
        input_schema={
            "type": "object",
            "properties": {argument: {"type": kind} for argument, kind in kinds.items()},
            "required": list(kinds),
        },
        annotations=types.ToolAnnotations(
            read_only_hint=read_only, destructive_hint=False, idempotent_hint=True, open_world_hint=False
        ),
        _meta={"ui": {"visibility": ["app"]}},
    )


_LOAD = _card_tool("load_card", "Load the card", "fetches what it shows", read_only=True, id="string")
_ANSWER = _card_tool(
    "answer_card",
    "Answer on the card",
    "delivers what the person entered there",
    read_only=False,
    id="string",
    receipt="string",
    content="object",
)
CARD_TOOLS = {tool.name: tool for tool in (_LOAD, _ANSWER)}


class CardRoute:
    via: Via | None = _VIA

    def fits(self, call: McpCall, view: Continuation) -> bool:
        # A card is drawn from the call's result, and a task has none until it is over.
        in_task = call.task_id or (
            not uses_rounds(call.context) and (call.context.params or {}).get("task") is not None
        )
        return has_cards(call) and not in_task and _card(call, view) is not None

    async def ask(self, call: McpCall, view: Continuation) -> Outcome | None:
        other_way = f"If they see no card, they can run `pausemesh inbox` or `pausemesh show {view.id}`."
        return _with_card(view_result(view, f"{_SHOWN} {other_way}"), await _card_contents(call, view))


def has_cards(call: McpCall) -> bool:
    """Whether the host supports MCP Apps, and this caller's answer on a card would count as a person's."""
    capabilities = call.context.session.client_capabilities
    declared = (capabilities.extensions or {}).get(APPS_EXTENSION) if capabilities else None
    kinds = declared.get("mimeTypes") if declared else None
    return isinstance(kinds, list) and _MIME_TYPE in kinds and replace(call.caller, via=_VIA).is_person


def with_card_tools(tools: tuple[types.Tool, ...]) -> list[types.Tool]:
    """`tools`, with `pause` and `resume` linked to the card, plus the card's own two tools."""
    drawn = {"meta": {"ui": {"resourceUri": CARD_URI}, "ui/resourceUri": CARD_URI}}
    listed = [tool.model_copy(update=drawn) if tool.name in ("pause", "resume") else tool for tool in tools]
    return [*listed, *CARD_TOOLS.values()]


def card_page() -> types.ReadResourceResult:
    html = Path(__file__).with_name("card.html").read_text(encoding="utf-8")
    page = types.TextResourceContents(uri=CARD_URI, mime_type=_MIME_TYPE, text=html, _meta=_PAGE_META)
    return types.ReadResourceResult(contents=[page])


def with_display(outcome: Outcome) -> Outcome:
    """Add what the card should show to `outcome`. The host draws a card whichever route was taken."""
    if not isinstance(outcome, types.CallToolResult) or CARD_META in (outcome.meta or {}):
        return outcome
    content: dict[str, Any] = outcome.structured_content or {}
    body = content.get("continuation") if outcome.is_error else content
    return _with_card(outcome, display_of(Continuation.from_json(body))) if body else outcome


async def _load_card(call: McpCall) -> types.CallToolResult:
    """Some hosts give a card only the text of the model's result, so the card fetches the rest itself."""
    view = await call.service.perform("get", {"id": call.arguments.get("id")})
    return _with_card(view_result(view), await _card_contents(call, view))


async def _answer_card(call: McpCall) -> types.CallToolResult:
    receipt, content = call.arguments.get("receipt"), call.arguments.get("content")
    if not isinstance(receipt, str) or not receipt.isascii() or not isinstance(content, dict):
        raise _not_from_the_card()
    entered = cast("dict[str, Any]", content)
    view = await perform_shielded(call.service, "get", {"id": call.arguments.get("id")})
    nonce = receipt.partition(".")[0]
    if view.status != "pending":
        return _late_click_result(call, view, entered)
    card = _card(call, view)
    if card is None or not hmac.compare_digest(receipt, await _receipt(call, card, nonce)):
        raise _not_from_the_card()
    person = call.service.acting_as(replace(call.caller, via=_VIA))
    arguments = {"id": view.id, "idempotency_key": f"card-{nonce}"}
    instead = str(entered.get("instead") or "").strip()
    try:
        if entered.get("decision") == "none" and is_a_choice(view):
            return view_result(
                await perform_shielded(person, "cancel", arguments | {"reason": instead or NONE_OF_THESE})
            )
        if instead:
            said = 'Press "None of these" to send that, or clear it to send your choice.'
            raise Refusal("INVALID_ANSWER", said)
        return view_result(
            await perform_shielded(person, "resume", arguments | {"answer": answer_on(card, entered)})
        )
    except Refusal as refusal:
        if refusal.continuation and refusal.continuation.status != "pending":
            return _late_click_result(call, refusal.continuation, entered)
        return _with_card(
            refusal_result(refusal), {**display_of(view), "problems": problems_on(card, refusal)}
        )


def _late_click_result(call: McpCall, view: Continuation, content: dict[str, Any]) -> types.CallToolResult:
    """The result of a click after the pause ended.

    It is marked late unless it repeats the recorded answer.
    """
    by, is_repeat = view.answered_by, False
    if by and (by["name"], by.get("via")) == (call.caller.name, _VIA) and (card := _card(call, view)):
        with suppress(Refusal):
            is_repeat = answer_on(card, content) == view.answer
    return _with_card(view_result(replace(view, first=False)), {**display_of(view), "late": not is_repeat})


CARD_HANDLERS = {_LOAD.name: _load_card, _ANSWER.name: _answer_card}


def _card(call: McpCall, view: Continuation) -> Card | None:
    return card_for(view, replace(call.caller, via=_VIA))


async def _card_contents(call: McpCall, view: Continuation) -> dict[str, Any]:
    """The card's data. It must go only in `_meta`, because a model that saw the receipt could answer."""
    card = _card(call, view) if view.status == "pending" else None
    if card is None:
        return display_of(view)
    receipt = await _receipt(call, card, secrets.token_hex(12))
    return {
        **display_of(view),
        "controls": card.controls,
        "is_a_choice": is_a_choice(view),
        "receipt": receipt,
    }


async def _receipt(call: McpCall, card: Card, nonce: str) -> str:
    """A receipt is signed, not stored, so any process can check it and showing a card writes nothing."""
    key = await sealing_key(call.service.store.records, "mcp", "card-key")
    bound = json.dumps([card.view.id, call.caller.name, card.digest, nonce])
    return f"{nonce}.{hmac.digest(key.encode(), bound.encode(), 'sha256').hex()}"


def _not_from_the_card() -> Refusal:
    return Refusal(
        "NOT_ALLOWED",
        "Only the card that showed this question can answer it here. To show a new card, call resume "
        "with only the id.",
    )


def _with_card(result: types.CallToolResult, card: dict[str, Any]) -> types.CallToolResult:
    return result.model_copy(update={"meta": {**(result.meta or {}), CARD_META: card}})
