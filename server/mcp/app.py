"""The MCP server, which stdio and HTTP share.

`build_server` registers handlers on the SDK's low-level server. Each handler wraps its request in an
`McpCall`, whose service acts as the caller. `catalog.py` describes the tools and `tools.py` runs them, `ask/`
shows a question to the person, and `resources.py`, `subscriptions.py` and `tasks.py` serve the rest of the
protocol.

Three revisions are served: 2025-06-18, 2025-11-25 and 2026-07-28. Every pause, and every key that signs a
receipt, is in the store, so another process can take over at any point.
"""

import logging
import sys
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from importlib.metadata import version
from typing import Any

import mcp_types as types
from mcp import MCPError
from mcp.server import CallNext, HandlerResult, Server
from mcp.server.request_state import RequestStateBoundary, RequestStateSecurity
from pydantic import ValidationError

from ...adapters.mcp.hosts import HostTraits, Screen, host_named
from ...core import Caller, Continuations
from ..sealing import sealing_key
from ..settings import Settings
from ..turns import Turn
from .ask.card import APPS_EXTENSION, CARD_RESOURCE, CARD_URI, card_page, has_cards, with_card_tools
from .calls import Context, Inbox, McpCall
from .catalog import INSTRUCTIONS, INSTRUCTIONS_BESIDE_THE_HOOK, tools_for
from .resources import TEMPLATES, list_resources, read_resource
from .subscriptions import serve_subscriptions
from .tasks import serve_tasks
from .tools import call_tool

logger = logging.getLogger("pausemesh.mcp")

_NAME = "pausemesh"
# The pause's deadline decides whether a reply is in time, so the SDK must never expire a receipt first.
_RECEIPT_SECONDS = 100 * 365 * 86400


async def build_server(
    service: Continuations,
    caller_of: Callable[[Context], Caller],
    settings: Settings,
    inbox_of: Callable[[Context], Inbox] | None = None,
    screen_of: Callable[[HostTraits], Screen] = Screen,
    has_hook: Callable[[str], bool] | None = None,
) -> Server:
    """Build an MCP server for `service`.

    Args:
        caller_of: Says who made a request. On stdio that is always the host, and over HTTP the key's holder.
        inbox_of: Gives the inbox that the person behind a request can reach. Without it, none is offered.
        screen_of: Says how much of a form a host can show at this moment.
        has_hook: Says whether the named host runs our hook. Only a server on the host's machine can know.
    """
    tools = tools_for(settings)

    def acting(context: Context) -> Continuations:
        # Whatever its key, a request counts as the model's. `via` is set only once a person has answered.
        inbox_url = inbox_of(context).url if inbox_of else None
        return service.acting_as(replace(caller_of(context), via=None), inbox_url=inbox_url)

    def call_of(context: Context) -> McpCall:
        acts = acting(context)
        measure = partial(screen_of, host_named(acts.caller.client))
        return McpCall(context, acts, settings, measure, inbox_of(context) if inbox_of else None)

    async def on_list_tools(context: Context, params: object) -> types.ListToolsResult:
        return types.ListToolsResult(
            tools=with_card_tools(tools) if has_cards(call_of(context)) else list(tools)
        )

    async def on_call_tool(context: Context, params: types.CallToolRequestParams) -> Any:
        """Dump the result here, because the SDK would dump and validate it without yielding in between."""
        outcome = await call_tool(call_of(context), params)
        return await Turn().after(outcome.model_dump, by_alias=True, mode="json", exclude_none=True)

    async def on_list_templates(context: Context, params: object) -> types.ListResourceTemplatesResult:
        return types.ListResourceTemplatesResult(resource_templates=list(TEMPLATES))

    async def on_list_resources(
        context: Context, params: types.PaginatedRequestParams | None
    ) -> types.ListResourcesResult:
        cursor = params.cursor if params else None
        listed = await list_resources(acting(context), cursor)
        if cursor is None and has_cards(call_of(context)):
            listed.resources.insert(0, CARD_RESOURCE)
        return listed

    async def on_read(context: Context, params: types.ReadResourceRequestParams) -> types.ReadResourceResult:
        if params.uri == CARD_URI and has_cards(call_of(context)):
            return card_page()
        return await read_resource(acting(context), params.uri, context.protocol_version)

    server = Server(
        _NAME,
        title="PauseMesh",
        version=version(_NAME),
        instructions=INSTRUCTIONS,
        on_list_tools=on_list_tools,
        on_call_tool=on_call_tool,
        on_list_resource_templates=on_list_templates,
        on_list_resources=on_list_resources,
        on_read_resource=on_read,
    )
    security = RequestStateSecurity(
        keys=[await sealing_key(service.store.records, "mcp", "request-state-key")],
        ttl=_RECEIPT_SECONDS,
        bind_principal=lambda context: caller_of(context).name,
    )
    server.middleware += [_contain_faults, RequestStateBoundary(security, default_audience=_NAME)]
    if has_hook is not None:
        server.middleware.append(partial(_instruct_for_host, has_hook))
    server.extensions[APPS_EXTENSION] = {}
    serve_tasks(server, call_of)
    serve_subscriptions(server, call_of)
    return server


def drop_unused_spans(server: Server) -> None:
    """Stop the SDK from creating a span for every request, unless a global provider would record it.

    Use this only in PauseMesh's own process, where no provider can be set later.
    """
    trace = sys.modules.get("opentelemetry.trace")  # The SDK depends on it, and our base install does not.
    if trace and isinstance(trace.get_tracer_provider(), trace.ProxyTracerProvider):
        server.middleware[:] = [m for m in server.middleware if type(m).__name__ != "OpenTelemetryMiddleware"]


async def _instruct_for_host(
    has_hook: Callable[[str], bool], ctx: Context, call_next: CallNext
) -> HandlerResult:
    """The SDK has one text for all hosts, and a host's name arrives only with its request for that text."""
    result = await call_next(ctx)
    if ctx.method not in ("initialize", "server/discover") or not isinstance(result, dict):
        return result
    match ctx.params:
        case {"clientInfo": {"name": str(name)}} | {
            "_meta": {"io.modelcontextprotocol/clientInfo": {"name": str(name)}}
        }:
            if (host := host_named(name).hook) and has_hook(host):
                return result | {"instructions": INSTRUCTIONS_BESIDE_THE_HOOK}
            return result
        case _:
            return result


async def _contain_faults(ctx: Context, call_next: CallNext) -> HandlerResult:
    """Replace an unexpected exception, whose text could contain anything and would be sent to the host."""
    try:
        began = Turn()
        result = await call_next(ctx)
        await began.yield_if_slow()  # The SDK has just walked the result, and the transport is about to.
        return result
    except (MCPError, ValidationError):
        raise
    except Exception:
        logger.exception("an MCP request failed", extra={"facts": {"method": ctx.method[:60]}})
        raise MCPError(types.INTERNAL_ERROR, "PauseMesh failed unexpectedly. Its log says where.") from None
