"""Each tool call, translated into an operation of the service."""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import replace
from typing import Any, cast

import mcp_types as types
from mcp import MCPError

from ...core import Refusal
from ...core.operations import ViewOperation
from .calls import Call, Outcome, change, refused, result, shown
from .card_route import CARD_HANDLERS, CARD_TOOLS, has_cards, with_display
from .catalog import LONGEST_WAIT, tools_for
from .routes import ask_the_person, take_reply, via_for
from .tasks import ask_in_task, runs_as_task

_READ_BY_THE_CARD = ("pause", "resume", "wait", *CARD_TOOLS)


async def call_tool(call: Call, params: types.CallToolRequestParams) -> Outcome:
    cards = has_cards(call)
    tools = {tool.name: tool for tool in tools_for(call.settings)}
    tool = (tools | CARD_TOOLS if cards else tools).get(params.name)
    if tool is None:
        names = ", ".join(tools)
        raise MCPError(types.INVALID_PARAMS, f"No such tool. The tools are: {names}.")
    outcome = await _perform(call, tool, params)
    return with_display(outcome) if cards and params.name in _READ_BY_THE_CARD else outcome


async def _perform(call: Call, tool: types.Tool, params: types.CallToolRequestParams) -> Outcome:
    if params.name != "pause" and runs_as_task(call.context):
        raise MCPError(types.METHOD_NOT_FOUND, "Only pause runs as a task. Call this tool without `task`.")
    try:
        call = replace(call, arguments=_admitted(tool, params.arguments or {}))
        if params.request_state is not None or params.input_responses:
            return await take_reply(call, params)
        if handler := _HANDLERS.get(params.name):
            return await handler(call)
        return shown(await change(call.service, cast("ViewOperation", params.name), call.arguments))
    except Refusal as refusal:
        return refused(refusal)


def _admitted(tool: types.Tool, arguments: Mapping[str, Any]) -> dict[str, Any]:
    """The service takes more, such as a takeover, but a model does not get to lift its own guards."""
    known = tool.input_schema["properties"]
    for name in arguments:
        if name == "workspace" and name not in known and tool.name in ("pause", "claim"):
            raise Refusal(
                "INVALID_REQUEST",
                "Workspaces are off. Leave out `workspace`, or ask the user to set `workspace_roots`.",
            )
        if name not in known:
            raise Refusal(
                "INVALID_REQUEST", f"{tool.name} has no argument {name[:60]!r}. It takes: {', '.join(known)}."
            )
    # Some hosts send null for whatever the model left out. Only an argument of any type can mean it.
    return {
        name: value for name, value in arguments.items() if value is not None or "type" not in known[name]
    }


async def _pause(call: Call) -> Outcome:
    request = dict(call.arguments)
    ask = request.pop("ask", True)
    if ask not in (True, False, "true", "false"):
        raise Refusal("INVALID_REQUEST", "ask must be true or false.")
    if ask in (False, "false"):
        return shown(await change(call.service, "pause", request))
    service = call.service.acting_as(call.caller, asks_via=lambda view: via_for(call, view))
    view = await change(service, "pause", request)
    if view.status != "pending":
        return shown(view)
    return await (ask_in_task if runs_as_task(call.context) else ask_the_person)(call, view)


async def _resume(call: Call) -> Outcome:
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


async def _wait(call: Call) -> Outcome:
    seconds = call.arguments.get("seconds", LONGEST_WAIT)
    try:
        seconds = min(float(seconds), LONGEST_WAIT)
    except (TypeError, ValueError, OverflowError):
        raise Refusal("INVALID_REQUEST", f"seconds must be a number from 0 to {LONGEST_WAIT}.") from None
    return shown(await call.service.perform("wait", {**call.arguments, "seconds": seconds}))


async def _list(call: Call) -> Outcome:
    return result((await call.service.perform("list", call.arguments)).to_json())


_HANDLERS: dict[str, Callable[[Call], Awaitable[Outcome]]] = {
    "pause": _pause,
    "resume": _resume,
    "wait": _wait,
    "list": _list,
    **CARD_HANDLERS,
}
