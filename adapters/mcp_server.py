"""The MCP SDK's `MCPServer`: a tool under `requires_approval` asks in the host's own form.

The tool calls the function, which suspends because it has no answer. The tool then shows a form, or waits a
while for an answer from elsewhere, and calls the function again. A model's retry has a new request id, so the
call is identified by its arguments and its client, as it is outside a server.
"""

import functools
import inspect
import logging
from collections.abc import Awaitable, Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import anyio
import anyio.to_thread
import mcp_types as types
from mcp.server.auth.middleware.auth_context import get_access_token
from mcp.server.auth.provider import principal_components
from mcp.server.mcpserver import Context, MCPServer
from mcp.server.mcpserver.resolve import find_resolved_parameters
from mcp.server.mcpserver.utilities.context_injection import find_context_parameter
from mcp.server.mcpserver.utilities.func_metadata import func_metadata

from ..core import Caller, Continuation, Refusal
from ..core.display.summaries import outcome_sentence
from . import apps, frameworks
from .apps import AppClient, Approver, Channel
from .for_models import approval_notes, refusal_message
from .frameworks import GateRefusal, Suspended, ToolCall
from .mcp import Binding, FormReceipt, check_reply, elicitation, form_for, receipt_for
from .mcp.forms import answer_from
from .mcp.hosts import Screen, host_named
from .mcp.local_host import LocalHost
from .mcp.notes import add_to_result

__all__ = ["add_approval_tool"]

logger = logging.getLogger("pausemesh.mcp_server")

ToolContext = Context[Any, Any]

# Several hosts give up on a tool call after a minute.
_LONGEST_WAIT = 45.0
_CONTEXT = "pausemesh_context"


def add_approval_tool(
    server: MCPServer[Any],
    function: Callable[..., Any],
    approver: Approver[ToolContext] | None = None,
    **options: Any,
) -> None:
    """Use it in place of `server.add_tool`, for a function that has `requires_approval`.

    Args:
        server: Your server.
        function: The gated function.
        approver: A plain or async function of the `Context`. It returns the name of the person behind the
            request, only if they may approve. By default that is the host's user over stdio, and nobody
            over HTTP.
        **options: Any other argument of `add_tool`.
    """
    gated = frameworks.gated_function_of(function, "add_approval_tool")
    own_context = find_context_parameter(function)
    signature = inspect.signature(function, eval_str=True)
    resolved = find_resolved_parameters(function)
    output = func_metadata(
        function,
        skip_names=[*resolved, *filter(None, [own_context])],
        structured_output=options.get("structured_output"),
    )
    # The SDK passes aliases to a tool that takes `**arguments`.
    fields = output.arg_model.model_fields
    names = {field.alias: name for name, field in fields.items() if name in signature.parameters}

    @functools.wraps(function)
    async def tool(**arguments: Any) -> Any:
        context: ToolContext = arguments[own_context] if own_context else arguments.pop(_CONTEXT)
        arguments = {names.get(name, name): value for name, value in arguments.items()}

        async def call() -> Any:
            if inspect.iscoroutinefunction(function):
                return await function(**arguments)
            result = await anyio.to_thread.run_sync(functools.partial(function, **arguments))
            # A plain decorator on top of an async function hides that it is async.
            return await result if inspect.iscoroutine(result) else result

        request = _ToolRequest(context, gated, approver, has_resolvers=bool(resolved))
        result = await request.run(call)
        if request.notes and isinstance(result := output.convert_result(result), types.CallToolResult):
            body = result.model_dump(by_alias=True, mode="json", exclude_none=True)
            listing = {"outputSchema": output.output_schema}
            add_to_result(body, "\n".join(request.notes), listing, request.host)
            return types.CallToolResult.model_validate(body)
        return result

    parameters = list(signature.parameters.values())
    if own_context is None:
        added = inspect.Parameter(_CONTEXT, inspect.Parameter.KEYWORD_ONLY, annotation=Context)
        parameters = sorted([*parameters, added], key=lambda each: each.kind)
    # The SDK looks for the context in both places.
    vars(tool)["__signature__"] = signature.replace(parameters=parameters)
    tool.__annotations__ = function.__annotations__ | ({} if own_context else {_CONTEXT: Context})
    server.add_tool(tool, **options)


class _ToolRequest:
    """One `tools/call` request. From 2026-07-28, the reply to a form comes in a second one."""

    def __init__(
        self,
        context: ToolContext,
        gated: frameworks.GatedFunction,
        approver: Approver[ToolContext] | None,
        *,
        has_resolvers: bool,
    ) -> None:
        self._context, self._request = context, context.request_context
        self._gated, self._approver, self._has_resolvers = gated, approver, has_resolvers
        self._binding = Binding(self._request.protocol_version)
        self._is_stdio = self._request.request is None
        self._client = _client_of(self._request)
        self.host = elicitation.client_name(self._request)
        self.notes: list[str] = []
        """What the model is told besides the function's result."""

    @functools.cached_property
    def _channel(self) -> Channel:
        if (channel := self._gated.channel()) is None:
            raise Refusal("INVALID_REQUEST", "The function's `mesh` is not open.")
        return channel

    async def run(self, call: Callable[[], Awaitable[Any]]) -> Any:
        tool_call = self._tool_call(None)
        try:
            receipt = FormReceipt.decode(self._context.request_state or "")
            if receipt is not None and receipt.caller == self._client.id:
                reply = elicitation.reply_in(self._context.input_responses)
                if (result := await self._take_reply(receipt, reply)) is not None:
                    return result
                tool_call = self._tool_call(receipt.id)
            while True:
                try:
                    with apps.serving(self._client), frameworks.running(tool_call):
                        result = await call()
                except Suspended as suspended:
                    if (result := await self._ask(suspended.view)) is not None:
                        return result
                    tool_call = self._tool_call(suspended.view.id)
                else:
                    self.notes += filter(None, map(approval_notes, tool_call.started))
                    return result
        except GateRefusal as refusal:
            return _error(refusal.message if tool_call.started else refusal_message(refusal))
        except Refusal as refusal:
            if tool_call.started or tool_call.ran_without_approval:
                raise
            logger.exception("a tool's question could not be asked")
            # The message may name the server's files, which only the user of a local host should see.
            return _error(f"Not run: nobody could be asked. {refusal if self._is_stdio else refusal.code}")

    def _tool_call(self, continues: str | None) -> ToolCall:
        return ToolCall("", None, "", suspends_midway=False, continues=continues, client=self._client)

    async def _ask(self, view: Continuation) -> types.CallToolResult | types.InputRequiredResult | None:
        """Return the request's result, or None if there is now an outcome to act on."""
        screen = self._screen()
        has_forms = elicitation.modes_of(self._request, screen.host).forms and self._forms_count()
        if self._has_resolvers and elicitation.uses_rounds(self._request):
            has_forms = False  # The SDK reserves the rounds of such a tool for its resolvers.
        form = form_for(self._shown(view), self._binding.revision, screen=screen) if has_forms else None
        if form is None or view.status != "pending":
            return await self._wait(view)
        receipt = receipt_for(form, view, self._client.id)
        if elicitation.uses_rounds(self._request):
            return elicitation.first_round(form, receipt, self._binding)
        operations = self._channel.operations
        reply = await elicitation.ask_within_call(self._request, operations, form, receipt, self._binding)
        return await self._take_reply(receipt, reply)

    async def _take_reply(
        self, receipt: FormReceipt, reply: types.ElicitResult | None
    ) -> types.CallToolResult | None:
        view = await self._channel.operations.get(receipt.id)
        shown, answer = self._shown(view), None
        if reply is not None and view.status == "pending":
            answer = check_reply(
                receipt, shown, self._client.id, self._binding, reply.model_dump(), self._screen()
            )
        elif reply is not None and (form := form_for(shown, self._binding.revision)):
            # An edit has changed the form. The reply can approve nothing now, but it can still withdraw.
            answer = answer_from(form, reply.action, reply.content)
        if answer is None:
            if view.status != "pending":
                elsewhere = "It was answered elsewhere. " if view.status == "resumed" else ""
                self.notes.append(elsewhere + outcome_sentence(view))
                return None
            # Hosts also cancel forms unseen, and then the person may still answer elsewhere.
            return (
                self._still_waiting(view) if reply and reply.action == "decline" else await self._wait(view)
            )
        taken = await apps.take_reply(self._channel, view, self._client, await self._person(), answer.value)
        self.notes += filter(None, [taken.remark])
        if taken.is_withdrawn:
            return _error("Not run: the user withdrew the request. Do not try to do the same in another way.")
        return self._still_waiting(taken.view) if taken.view.status == "pending" else None

    async def _wait(self, view: Continuation) -> types.CallToolResult | None:
        """Wait for an answer from elsewhere, or for the end of another caller's run."""
        operations, wait = self._channel.operations, self._gated.wait
        seconds = _LONGEST_WAIT if wait is None else min(wait, _LONGEST_WAIT)
        if view.work == "held":
            if (await operations.wait(view.id, seconds, until="ended")).work != "held":
                return None
            return _error(f"It is already running ({view.id}). Repeat exactly the same call later.")
        if self._is_stdio:
            await self._channel.reach(view, True)
        with anyio.move_on_after(seconds):
            where = self._channel.where_to_answer(view, True, not self._is_stdio)
            await self._context.report_progress(0, message=where)
            await elicitation.wait_until_settled(self._request, operations, view.id)
        view = await operations.get(view.id)
        return self._still_waiting(view) if view.status == "pending" else None

    def _still_waiting(self, view: Continuation) -> types.CallToolResult:
        refusal = Refusal("STILL_PENDING", "", continuation=view if self._is_stdio else apps.for_client(view))
        where = self._channel.where_to_answer(view, False, not self._is_stdio)
        return _error(f"{refusal_message(refusal)}\n{where}")

    async def _person(self) -> Caller | None:
        if self._approver is None and self._is_stdio:
            return Caller(role="host", via="mcp-form", client=self.host)
        return await apps.person_of(self._approver, self._context, "mcp-form")

    def _forms_count(self) -> bool:
        """A team's server takes no answer from a host's user, whose name is not known."""
        return self._approver is not None or not self._is_stdio or self._channel.is_local

    def _shown(self, view: Continuation) -> Continuation:
        """If the app names the person, then `core` decides whether they count, once they have replied."""
        return view if self._approver is None else replace(view, needs=None, approvals=None)

    def _screen(self) -> Screen:
        host = host_named(self.host)
        return LocalHost().screen(host) if self._is_stdio else Screen(host)


def _client_of(context: elicitation.Context) -> AppClient:
    """The most specific identity that a retry of the call would have too."""
    host, request = elicitation.client_name(context), context.request
    if request is None:
        return AppClient.of("stdio", host, str(Path.cwd()))
    if token := get_access_token():
        return AppClient.of("token", *principal_components(token), name=token.subject or token.client_id)
    if user := AppClient.of_user(request.scope):
        return user
    if (credentials := request.headers.get("authorization", "")).lower().startswith("bearer "):
        return AppClient.of("bearer", credentials)  # The app checks it in some way of its own.
    if session := request.headers.get("mcp-session-id"):
        return AppClient.of("session", session)
    return AppClient.of("anonymous", host, request.client and request.client.host)


def _error(text: str) -> types.CallToolResult:
    return types.CallToolResult(content=[types.TextContent(type="text", text=text)], is_error=True)
