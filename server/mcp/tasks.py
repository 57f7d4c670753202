"""MCP tasks, both as 2025-11-25 defines them and as the extension of 2026-07-28.

A task is a continuation, and has the same id. The only extra state is the receipt of the task's open prompt,
which is kept in the store so that any process can accept the reply.
"""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import anyio
import mcp_types as types
from mcp import MCPError
from mcp.server import CallNext, HandlerResult, Server
from mcp_types.version import MODERN_PROTOCOL_VERSIONS

from ...adapters.mcp import (
    Binding,
    FormReceipt,
    Prompt,
    UrlPrompt,
    authorization_url,
    request_for,
    task_for,
    task_result,
)
from ...adapters.mcp.elicitation import ask_within_call, uses_rounds, wait_until_settled
from ...adapters.mcp.tasks import REVISION_WITH_TASKS, TASKS_EXTENSION
from ...core import Continuation, Refusal
from .ask.card import CARD_META
from .ask.prompting import (
    MOST_SHOWINGS,
    deliver_reply,
    offer_url,
)
from .ask.routes import ask_the_person, prompt_for_host, why_not_shown
from .calls import Context, McpCall, Outcome, perform_shielded, protocol_error, view_result

Json = dict[str, Any]

_NAMESPACE = "mcp-task"
_CAPABILITY: Json = {"list": {}, "cancel": {}, "requests": {"tools": {"call": {}}}}
_FOR_THE_MODEL = "io.modelcontextprotocol/model-immediate-response"
_MISSING_CAPABILITY = -32021
_WAIT_PREFIX = "wait-"
"""Starts the id of a task that only waits. Cancelling such a task does not cancel the pause."""


@dataclass(frozen=True)
class _OpenPrompt:
    prompt: Prompt
    receipt: FormReceipt
    revision: int
    """The revision of the receipt's record, for compare-and-swap."""


class _Params(types.RequestParams):
    task_id: str


class _Update(_Params):
    input_responses: dict[str, Json]


def serve_tasks(server: Server, call_of: Callable[[Context], McpCall]) -> None:
    """Add the task methods to `server`. `call_of` turns a request's context into its call."""

    def add(method: str, shape: type[Any], handle: Callable[[McpCall, Any], Awaitable[Json]]) -> None:
        async def handler(context: Context, params: Any) -> Json:
            _check_method_exists(context)
            try:
                return await handle(call_of(context), params)
            except Refusal as refusal:
                raise protocol_error(refusal) from None

        server.add_request_handler(method, shape, handler)

    add("tasks/get", _Params, _get)
    add("tasks/cancel", _Params, _cancel)
    add("tasks/result", _Params, _result)
    add("tasks/list", types.PaginatedRequestParams, _list)
    add("tasks/update", _Update, _update)
    server.extensions[TASKS_EXTENSION] = {}
    server.middleware.append(partial(_add_task_fields, call_of))


def runs_as_task(call: McpCall) -> bool:
    """Whether this tool call returns a task. In 2025-11-25 the host decides, and in 2026-07-28 the server."""
    params = call.context.params or {}
    if call.context.protocol_version == REVISION_WITH_TASKS:
        return params.get("task") is not None
    arguments: Mapping[str, Any] = params.get("arguments") or {}
    if waits_as_task(call):
        return params.get("name") == "wait" and arguments.get("seconds") not in (0, "0")
    return (
        _has_extension(call.context)
        and params.get("name") == "pause"
        and arguments.get("ask") not in (False, "false")
        and params.get("requestState") is None
    )


def waits_as_task(call: McpCall) -> bool:
    """Whether `wait` runs as a task instead of `pause`, so that a form's answer is the result of `pause`."""
    return call.host.tasks_run_aside and _has_extension(call.context)


async def ask_in_task(call: McpCall, view: Continuation) -> Outcome:
    """Give the task a prompt unless it has one open. If the host can show none, ask in another way."""
    in_task = replace(call, task_id=view.id)
    record = await call.service.store.records.get(_NAMESPACE, view.id)
    if await _open_prompt(in_task, view) or await _issue_prompt(
        in_task, view, record.revision if record else 0
    ):
        return view_result(view)
    return await ask_the_person(call, view, prompts=False)


async def view_of_task(call: McpCall, task_id: str) -> Continuation:
    return await call.service.get(task_id.removeprefix(_WAIT_PREFIX))


async def describe_task(call: McpCall, view: Continuation, task_id: str | None = None) -> Json:
    """`view` as a task, with its open prompt. `task_id` is by default the continuation's id."""
    call = replace(call, task_id=task_id or view.id)
    requests = cancelled_at = None
    if call.task_id == view.id and (opened := await _open_prompt(call, view)):
        key = opened.receipt.nonce
        requests = {key: request_for(opened.prompt, call.binding, key)}
    if view.status == "cancelled":
        cancelled_at = (await call.service.history(view.id))[-1].at
    task = task_for(view, call.binding, requests, cancelled_at=cancelled_at)
    if task["status"] == "working" and view.kind == "authorization":
        task["statusMessage"] = _waiting_at_url(call, view)
    return task


def require_extension(context: Context) -> None:
    if not _has_extension(context):
        raise MCPError(
            _MISSING_CAPABILITY,
            f"Declare the extension {TASKS_EXTENSION} among the client's capabilities.",
            {"requiredCapabilities": {"extensions": {TASKS_EXTENSION: {}}}},
        )


def _waiting_at_url(call: McpCall, view: Continuation) -> str:
    """The model sees no `next` while a task runs, so the status message has to carry the link."""
    url = authorization_url(view, call.settings.url_hosts)
    return f"Waiting for the person to finish at {url}" if url else why_not_shown(call, view)


def _has_extension(context: Context) -> bool:
    capabilities = context.session.client_capabilities
    declared = capabilities.extensions if capabilities else None
    return context.protocol_version in MODERN_PROTOCOL_VERSIONS and TASKS_EXTENSION in (declared or {})


def _check_method_exists(context: Context) -> None:
    method, revision = context.method, context.protocol_version
    if revision in MODERN_PROTOCOL_VERSIONS and method not in ("tasks/result", "tasks/list"):
        require_extension(context)
    elif revision != REVISION_WITH_TASKS or method == "tasks/update":
        raise MCPError(types.METHOD_NOT_FOUND, f"MCP {revision} has no {method}.")


async def _add_task_fields(
    call_of: Callable[[Context], McpCall], ctx: Context, call_next: CallNext
) -> HandlerResult:
    """Add the task fields to a result after the SDK has serialised it, because the SDK would drop them."""
    wire = await call_next(ctx)
    if not isinstance(wire, dict):
        return wire
    if ctx.method == "initialize" and wire["protocolVersion"] == REVISION_WITH_TASKS:
        wire["capabilities"]["tasks"] = _CAPABILITY
    elif ctx.method == "tools/list" and ctx.protocol_version == REVISION_WITH_TASKS:
        for tool in wire["tools"]:
            if tool["name"] == "pause":
                tool["execution"] = {"taskSupport": "optional"}
    elif ctx.method == "tools/call" and runs_as_task(call := call_of(ctx)):
        return _as_task(wire, ctx.protocol_version, _WAIT_PREFIX if waits_as_task(call) else "")
    return wire


def _as_task(result: Json, revision: str, prefix: str) -> Json:
    """Convert a tool result into the task that the call started."""
    content = result["structuredContent"]
    if revision in MODERN_PROTOCOL_VERSIONS:
        # A card that can be answered must be shown now, not after a task has ended.
        if content.get("status") != "pending" or "receipt" in result.get("_meta", {}).get(CARD_META, {}):
            return result
        task = task_for(Continuation.from_json(content), Binding(revision, prefix + content["id"]))
        return {**task, "resultType": "task", "_meta": result.get("_meta", {})}
    if result.get("isError"):
        # Nothing was recorded, so there is no task that could fail.
        raise protocol_error(Refusal(content["error"]["code"], content["error"]["message"]))
    binding = Binding(revision, content["id"])
    meta = {**binding.related["_meta"], _FOR_THE_MODEL: result["content"][0]["text"]}
    return {"task": task_for(Continuation.from_json(content), binding), "_meta": meta}


async def _get(call: McpCall, params: _Params) -> Json:
    return await describe_task(call, await view_of_task(call, params.task_id), params.task_id)


async def _list(call: McpCall, params: types.PaginatedRequestParams) -> Json:
    page = await call.service.list(status="all", cursor=params.cursor, full=True)
    more = {"nextCursor": page.cursor} if page.cursor else {}
    return {"tasks": [await describe_task(call, view) for view in page.items], **more}


async def _cancel(call: McpCall, params: _Params) -> Json:
    if uses_rounds(call.context) and params.task_id.startswith(_WAIT_PREFIX):
        await view_of_task(call, params.task_id)
        return {}
    try:
        view = await perform_shielded(call.service, "cancel", {"id": params.task_id})
    except Refusal as refusal:
        # In the extension, a cancel is only acknowledged, even if it comes too late.
        if uses_rounds(call.context) and refusal.code in ("ALREADY_RESUMED", "CANCELLED", "EXPIRED"):
            return {}
        raise
    return {} if uses_rounds(call.context) else await describe_task(call, view)


async def _result(call: McpCall, params: _Params) -> Json:
    call = replace(call, task_id=params.task_id)
    await _show_prompts(call, params.task_id)
    await wait_until_settled(call.context, call.service, params.task_id, retry=False)
    return task_result(await call.service.get(params.task_id), call.binding)


async def _update(call: McpCall, params: _Update) -> Json:
    call = replace(call, task_id=params.task_id)
    view = await view_of_task(call, params.task_id)
    opened = await _open_prompt(call, view)
    if opened and (reply := params.input_responses.get(opened.receipt.nonce)) is not None:
        await _close_prompt(call, view, opened, types.ElicitResult.model_validate(reply))
    return {}


async def _open_prompt(call: McpCall, view: Continuation) -> _OpenPrompt | None:
    """The open prompt, if it is this caller's and this host would show exactly what was issued."""
    if view.status != "pending":
        return None
    record = await call.service.store.records.get(_NAMESPACE, view.id)
    if record is None or (receipt := FormReceipt.decode(record.value)) is None:
        return None
    prompt = await prompt_for_host(call, view, receipt.problem)
    if prompt is None or (receipt.caller, receipt.digest) != (call.caller.name, prompt.digest):
        return None
    return _OpenPrompt(prompt, receipt, record.revision)


async def _issue_prompt(
    call: McpCall, view: Continuation, revision: int, showing: int = 1, problem: str | None = None
) -> bool:
    prompt = await prompt_for_host(call, view, problem)
    if prompt is None:
        return False
    receipt = call.receipt(prompt, replace(view, token=None), showing, problem)
    # If another process wins this write, its receipt works just as well.
    await call.service.store.records.put(_NAMESPACE, view.id, receipt.encode(), revision, view.expires_at)
    return True


async def _close_prompt(
    call: McpCall, view: Continuation, opened: _OpenPrompt, reply: types.ElicitResult | None
) -> None:
    """Deliver the reply. An invalid answer opens the form again, with the reason."""
    receipt = opened.receipt
    with anyio.CancelScope(shield=True):
        problem = (await deliver_reply(call, receipt, reply)).problem
        if problem and receipt.showing < MOST_SHOWINGS:
            await _issue_prompt(call, view, opened.revision, receipt.showing + 1, problem)
        else:
            # The record is emptied, not deleted, so that a later receipt cannot reuse this one's revision.
            await call.service.store.records.put(_NAMESPACE, view.id, "", opened.revision, view.expires_at)


async def _show_prompts(call: McpCall, id: str) -> None:
    """Show the task's prompts during `tasks/result`, which is how 2025-11-25 delivers them."""
    while opened := await _open_prompt(call, view := await call.service.get(id)):
        if isinstance(opened.prompt, UrlPrompt):
            reply = await offer_url(call, opened.prompt, opened.receipt)
        else:
            reply = await ask_within_call(
                call.context, call.service, opened.prompt, opened.receipt, call.binding
            )
        if reply is None:
            return  # There was no reply, so it stays open for the next `tasks/result`.
        await _close_prompt(call, view, opened, reply)
