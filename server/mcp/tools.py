"""Each tool call, translated into an operation of the service."""

from collections.abc import Awaitable, Callable
from dataclasses import replace
from typing import Any, cast

import mcp_types as types
from mcp import MCPError

from ...adapters.mcp.arguments import admit
from ...core import Refusal
from ...core.operations import ViewOperation
from ...core.times import parse_duration
from ..turns import turn
from .advice import advice
from .ask.card import CARD_HANDLERS, CARD_TOOLS, has_cards, with_display
from .ask.prompting import in_rounds, until_settled
from .ask.routes import ask_the_person, take_reply, via_for
from .calls import McpCall, Outcome, change, refused, result, shown
from .catalog import LONGEST_WAIT, SHORT_WAIT, tools_for
from .rows import short_page
from .tasks import ask_in_task, runs_as_task

_READ_BY_THE_CARD = ("pause", "resume", "wait", *CARD_TOOLS)


async def call_tool(call: McpCall, params: types.CallToolRequestParams) -> Outcome:
    cards = has_cards(call)
    tools = {tool.name: tool for tool in tools_for(call.settings)}
    tool = (tools | CARD_TOOLS if cards else tools).get(params.name)
    if tool is None:
        names = ", ".join(tools)
        raise MCPError(types.INVALID_PARAMS, f"No such tool. The tools are: {names}.")
    outcome = await _perform(call, tool, params)
    return with_display(outcome) if cards and params.name in _READ_BY_THE_CARD else outcome


async def _perform(call: McpCall, tool: types.Tool, params: types.CallToolRequestParams) -> Outcome:
    if params.name != "pause" and not in_rounds(call) and runs_as_task(call):
        raise MCPError(types.METHOD_NOT_FOUND, "Only pause runs as a task. Call this tool without `task`.")
    try:
        admitted = admit(tool.name, tool.input_schema, params.arguments or {})
    except Refusal as refusal:
        return refused(refusal)
    call, ours = replace(call, arguments=admitted.arguments), turn()
    try:
        if params.request_state is not None or params.input_responses:
            outcome = await take_reply(call, params)
        elif handler := _HANDLERS.get(params.name):
            outcome = await handler(call)
        else:
            outcome = shown(await change(call.service, cast("ViewOperation", params.name), call.arguments))
    except Refusal as refusal:
        outcome = refused(refusal)
    if not isinstance(outcome, types.CallToolResult):
        return outcome
    await ours.end_if_long()
    content: dict[str, Any] = outcome.structured_content
    more: dict[str, Any] = {"ignored": admitted.ignored} if admitted.ignored else {}
    if params.name in ("pause", "resume") and not outcome.is_error:
        more |= await advice(call, content, is_new=params.name == "pause")
    if not more:
        return outcome
    again = await ours.after(result, content | more, is_error=outcome.is_error)
    return again.model_copy(update={"meta": outcome.meta})


async def _pause(call: McpCall) -> Outcome:
    request = dict(call.arguments)
    ask = request.pop("ask", True)
    if ask not in (True, False):
        raise Refusal("INVALID_REQUEST", "ask must be true or false.")
    if not ask:
        return shown(await change(call.service, "pause", request))
    service = call.service.acting_as(call.caller, asks_via=lambda view: via_for(call, view))
    view = await change(service, "pause", request)
    if view.status != "pending":
        return shown(view)
    return await (ask_in_task if runs_as_task(call) else ask_the_person)(call, view)


async def _resume(call: McpCall) -> Outcome:
    if "answer" in call.arguments:
        return shown(await change(call.service, "resume", call.arguments))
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
        return shown(replace(view, first=False))
    raise Refusal("CANCELLED" if view.status == "cancelled" else "EXPIRED", view.next, continuation=view)


async def _wait(call: McpCall) -> Outcome:
    if call.host.waits_without_limit and "seconds" not in call.arguments:
        await until_settled(call, (await call.service.perform("get", call.arguments)).id, patient=False)
    usual = LONGEST_WAIT if call.host.patient else SHORT_WAIT
    try:
        seconds = min(parse_duration(call.arguments.get("seconds", usual)).total_seconds(), LONGEST_WAIT)
    except ValueError:
        raise Refusal("INVALID_REQUEST", f"seconds must be a number from 0 to {LONGEST_WAIT}.") from None
    if runs_as_task(call):
        seconds = 0  # The task does the waiting.
    return shown(await call.service.perform("wait", {**call.arguments, "seconds": seconds}))


async def _list(call: McpCall) -> Outcome:
    page = await call.service.perform("list", call.arguments)
    return result(page.to_json() if call.arguments.get("full") is True else short_page(page, call.caller))


async def _report(call: McpCall) -> Outcome:
    if "claim" not in call.arguments and "id" in call.arguments:
        view = await call.service.perform("get", {"id": call.arguments["id"]})
        said = "`claim` is required. If you no longer have it, do what the continuation's `next` says."
        raise Refusal("INVALID_REQUEST", said, continuation=view)
    return shown(await change(call.service, "report", call.arguments))


_HANDLERS: dict[str, Callable[[McpCall], Awaitable[Outcome]]] = {
    "pause": _pause,
    "resume": _resume,
    "wait": _wait,
    "list": _list,
    "report": _report,
    **CARD_HANDLERS,
}
