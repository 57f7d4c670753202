"""Runs each tool call as an operation of the service, and adds advice for the model to its result."""

from collections.abc import Awaitable, Callable
from dataclasses import replace
from typing import Any, cast

import mcp_types as types
from mcp import MCPError

from ...adapters.mcp.arguments import admit
from ...adapters.mcp.elicitation import uses_rounds, wait_until_settled
from ...core import Caller, Continuation, Page, Refusal
from ...core.fields import asks_for_secret
from ...core.operations import ViewOperation
from ...core.text import shorten
from ...core.times import parse_duration
from ...core.values import encode
from ..turns import Turn
from .ask.card import CARD_HANDLERS, CARD_TOOLS, has_cards, with_display
from .ask.prompting import take_reply
from .ask.routes import ask_the_person, via_for
from .calls import McpCall, Outcome, json_result, perform_shielded, refusal_result, view_result
from .catalog import LONGEST_WAIT, SHORT_WAIT, tools_for
from .tasks import ask_in_task, runs_as_task, waits_as_task

_QUESTION = ("kind", "message", "choices", "schema", "action", "approvals", "demands", "url", "scope")
_IN_THE_CHAT = (
    "You may ask the user this in the chat, and pass on their own answer: "
    "call resume with id, token and answer. If they want something else, call cancel with their words."
)
_WAKES = "wait with only the id goes on in the background, and wakes you when it is answered."

_LONGEST = 200
_ALWAYS = ("id", "status", "work", "approved")
_IF_SHORT = ("message", "action", "note", "answer", "comments", "reason")
_NEXT = (
    "Before you act on a row, call wait with its id and seconds 0, for the whole record and its `next`. "
    "A row with a `scope` was asked from elsewhere. Leave it, unless the user says otherwise."
)

_READ_BY_THE_CARD = ("pause", "resume", "wait", *CARD_TOOLS)


async def call_tool(call: McpCall, params: types.CallToolRequestParams) -> Outcome:
    """Run the tool that `params` names. A refusal is returned as an error result."""
    cards = has_cards(call)
    tools = {tool.name: tool for tool in tools_for(call.settings)}
    tool = (tools | CARD_TOOLS if cards else tools).get(params.name)
    if tool is None:
        names = ", ".join(tools)
        raise MCPError(types.INVALID_PARAMS, f"No such tool. The tools are: {names}.")
    outcome = await _perform(call, tool, params)
    return with_display(outcome) if cards and params.name in _READ_BY_THE_CARD else outcome


async def _perform(call: McpCall, tool: types.Tool, params: types.CallToolRequestParams) -> Outcome:
    if params.name != "pause" and not uses_rounds(call.context) and runs_as_task(call):
        raise MCPError(types.METHOD_NOT_FOUND, "Only pause runs as a task. Call this tool without `task`.")
    try:
        admitted = admit(tool.name, tool.input_schema, params.arguments or {})
    except Refusal as refusal:
        return refusal_result(refusal)
    call, turn = replace(call, arguments=admitted.arguments), Turn()
    try:
        if params.request_state is not None or params.input_responses:
            outcome = await take_reply(call, params)
        elif handler := _HANDLERS.get(params.name):
            outcome = await handler(call)
        else:
            outcome = view_result(
                await perform_shielded(call.service, cast("ViewOperation", params.name), call.arguments)
            )
    except Refusal as refusal:
        outcome = refusal_result(refusal)
    if not isinstance(outcome, types.CallToolResult):
        return outcome
    await turn.yield_if_slow()
    content: dict[str, Any] = outcome.structured_content
    more: dict[str, Any] = {"ignored": admitted.ignored} if admitted.ignored else {}
    if params.name in ("pause", "resume") and not outcome.is_error:
        more |= await _advice(call, content, is_new=params.name == "pause")
    if not more:
        return outcome
    again = await turn.after(json_result, content | more, is_error=outcome.is_error)
    return again.model_copy(update={"meta": outcome.meta})


async def _pause(call: McpCall) -> Outcome:
    request = dict(call.arguments)
    ask = request.pop("ask", True)
    if ask not in (True, False):
        raise Refusal("INVALID_REQUEST", "ask must be true or false.")
    if not ask:
        return view_result(await perform_shielded(call.service, "pause", request))
    service = call.service.acting_as(call.caller, asks_via=lambda view: via_for(call, view))
    view = await perform_shielded(service, "pause", request)
    if view.status != "pending":
        return view_result(view)
    return await (ask_in_task if runs_as_task(call) else ask_the_person)(call, view)


async def _resume(call: McpCall) -> Outcome:
    if "answer" in call.arguments:
        return view_result(await perform_shielded(call.service, "resume", call.arguments))
    view = await call.service.perform("get", {"id": call.arguments.get("id")})
    if str(call.arguments.get("if_version", view.version)) != str(view.version):
        raise Refusal(
            "STALE_VERSION",
            f"It is at version {view.version} now. Look at it, and decide again.",
            continuation=view,
        )
    if view.status == "pending":
        return await ask_the_person(call, view)
    if view.status == "resumed":
        return view_result(replace(view, first=False))
    raise Refusal("CANCELLED" if view.status == "cancelled" else "EXPIRED", view.next, continuation=view)


async def _wait(call: McpCall) -> Outcome:
    if call.host.waits_without_limit and "seconds" not in call.arguments:
        await wait_until_settled(
            call.context, call.service, (await call.service.perform("get", call.arguments)).id, retry=False
        )
    usual = LONGEST_WAIT if call.host.patient else SHORT_WAIT
    try:
        seconds = min(parse_duration(call.arguments.get("seconds", usual)).total_seconds(), LONGEST_WAIT)
    except ValueError:
        raise Refusal("INVALID_REQUEST", f"seconds must be a number from 0 to {LONGEST_WAIT}.") from None
    if runs_as_task(call):
        seconds = 0  # The task does the waiting.
    return view_result(await call.service.perform("wait", {**call.arguments, "seconds": seconds}))


async def _list(call: McpCall) -> Outcome:
    page = await call.service.perform("list", call.arguments)
    return json_result(
        page.to_json() if call.arguments.get("full") is True else _short_page(page, call.caller)
    )


async def _report(call: McpCall) -> Outcome:
    if "claim" not in call.arguments and "id" in call.arguments:
        view = await call.service.perform("get", {"id": call.arguments["id"]})
        said = "`claim` is required. If you no longer have it, do what the continuation's `next` says."
        raise Refusal("INVALID_REQUEST", said, continuation=view)
    return view_result(await perform_shielded(call.service, "report", call.arguments))


_HANDLERS: dict[str, Callable[[McpCall], Awaitable[Outcome]]] = {
    "pause": _pause,
    "resume": _resume,
    "wait": _wait,
    "list": _list,
    "report": _report,
    **CARD_HANDLERS,
}


async def _advice(call: McpCall, content: dict[str, Any], *, is_new: bool) -> dict[str, Any]:
    """The fields to put into a result of `pause` or `resume`."""
    said: list[str] = []
    more: dict[str, Any] = {}
    if is_new and content.get("first") and (duplicate := await _waiting_duplicate(call, content)):
        more["same_as"] = duplicate
        said.append(
            f"The same question was already waiting as {duplicate}. Unless you mean both, cancel one."
        )
    if content["status"] == "pending":
        if "token" in content and not asks_for_secret(content.get("schema")):
            said.append(_IN_THE_CHAT)
        if waits_as_task(call) or call.host.waits_without_limit:
            said.append(_WAKES)
    return more | {"next": " ".join([*said, content["next"]])} if said else more


async def _waiting_duplicate(call: McpCall, content: dict[str, Any]) -> str | None:
    """The id of another waiting pause that asks the same question, if there is one.

    A model that lost a result asks again, and two approvals of one action would run it twice.
    """
    if "idempotency_key" in call.arguments:
        return None
    directory = content.get("snapshot", {}).get("workspace")
    try:
        duplicates = [
            each.id
            async for each in call.service.newest_pending(call.arguments.get("thread"))
            if each.id != content["id"]
            and all(getattr(each, name) == content.get(name) for name in _QUESTION)
            and ("thread" in call.arguments or each.thread == each.id)
            and (each.snapshot and each.snapshot["workspace"]) == directory
        ]
    except Refusal:
        return None  # The pause is recorded, and its result matters more.
    return duplicates[-1] if duplicates else None


def _short_page(page: Page, caller: Caller) -> dict[str, Any]:
    body = Page([], page.cursor, page.left_out).to_json()
    rows = [_short_row(view, caller) for view in page.items]
    return body | {"items": rows, "next": _NEXT} if rows else body


def _short_row(view: Continuation, caller: Caller) -> dict[str, Any]:
    """A short row for `list`.

    Long text is cut, and any other long value is left out, because part of an action would mislead.
    """
    row: dict[str, Any] = {name: value for name in _ALWAYS if (value := getattr(view, name)) is not None}
    truncated = [name for name in view.truncated or () if name in _IF_SHORT]
    for name in _IF_SHORT:
        if (value := getattr(view, name)) is None or (
            name == "answer" and value == {"approved": view.approved}
        ):
            continue
        is_text = isinstance(value, str)
        if len(value if is_text else encode(value)) <= _LONGEST:
            row[name] = value
            continue
        if is_text:
            row[name] = shorten(value, _LONGEST)
        truncated.append(name)
    if view.thread != view.id:
        row["thread"] = view.thread
    if view.scope not in (None, caller.directory):
        row["scope"] = view.scope
    row["created_at"] = f"{view.created_at:%Y-%m-%dT%H:%MZ}"
    return row | {"truncated": list(dict.fromkeys(truncated))} if truncated else row
