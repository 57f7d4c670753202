"""A program with a global tracer provider, which embeds the server. It prints the server's spans."""

import json
from contextlib import suppress

import anyio
from a2a.utils.errors import A2AError
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from pausemesh.core import Caller
from pausemesh.server.mcp.app import build_server
from pausemesh.server.settings import load_settings
from pausemesh.server.wiring import open_service
from support.a2a import a2a_client, send
from support.http import serving
from support.mcp import MODERN
from support.mcp_http import connect_http
from support.mcp_wire import PROMPTS, TASKS, host_of

QUESTION = {"message": "private?", "choices": ["private-a", "private-b"]}


async def over_mcp(server, key):
    async with connect_http(server.url, key) as client:
        paused = (await client.call_tool("pause", QUESTION | {"ask": False})).structured_content
        for answer in ("private-c", "private-a", "private-b"):
            await client.call_tool("resume", {"id": paused["id"], "token": paused["token"], "answer": answer})
    return paused["token"]


async def over_mcp_tasks(service, settings):
    server = await build_server(service, lambda _: Caller("local", "host"), settings)
    async with host_of(server, MODERN, TASKS | PROMPTS) as host:
        id = (await host.pause_as_task(**QUESTION))["taskId"]
        (name,) = (await host.ask("tasks/get", taskId=id))["inputRequests"]
        for content in ({"answer": "private-c"}, {"private": 1}, "private"):
            replies = {name: {"action": "accept", "content": content}}
            await host.next(id=await host.begin("tasks/update", taskId=id, inputResponses=replies))
        await host.next(id=await host.begin("tasks/cancel", taskId=id))


async def over_a2a(server, key):
    async with a2a_client(server.url, key) as client:
        assert await send(client, "private?")
    for binding in ("JSONRPC", "HTTP+JSON"):
        for version in ("1.0", "0.3"):
            with suppress(ValueError):  # The card need not offer every pair.
                async with a2a_client(server.url, key, binding, version) as client:
                    with suppress(A2AError):
                        await send(client, QUESTION | {"private": 1})
                    id = (await send(client, QUESTION))["id"]
                    for answer in ("private-c", "private-a", "private-b"):
                        with suppress(A2AError):
                            await send(client, answer, taskId=id)


async def main():
    exporter, provider = InMemorySpanExporter(), TracerProvider()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    trace.set_tracer_provider(provider)
    settings = load_settings()
    async with open_service(settings) as service, serving(service, doors=["mcp", "a2a"]) as server:
        key = await server.key("bot", "agent")
        token = await over_mcp(server, key)
        await over_mcp_tasks(service, settings)
        await over_a2a(server, key)
    served = [span for span in exporter.get_finished_spans() if span.kind != trace.SpanKind.CLIENT]
    print(
        json.dumps([["private", key, token], [(s.instrumentation_scope.name, s.to_json()) for s in served]])
    )


if __name__ == "__main__":
    anyio.run(main)
