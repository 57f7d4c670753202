"""A host that speaks raw JSON-RPC, since the SDK's client has no tasks and hides what is on the wire."""

import itertools
import math
from contextlib import asynccontextmanager

import anyio
import mcp_types as types
from mcp.client._memory import InMemoryTransport
from mcp.shared.message import SessionMessage

from support.mcp import MODERN

TASKS = {"extensions": {"io.modelcontextprotocol/tasks": {}}}
PROMPTS = {"elicitation": {"form": {}, "url": {}}}
RELATED = "io.modelcontextprotocol/related-task"


class Host:
    def __init__(self, reader, writer, revision, capabilities, name="test"):
        self.reader, self.writer, self.revision, self.capabilities = reader, writer, revision, capabilities
        self.name = name
        self.ids = itertools.count(1)
        self.unread = []

    async def send(self, **message):
        parsed = types.jsonrpc_message_adapter.validate_python({"jsonrpc": "2.0", **message})
        await self.writer.send(SessionMessage(parsed))

    async def begin(self, method, **params):
        if self.revision == MODERN:
            params["_meta"] = {
                "io.modelcontextprotocol/protocolVersion": MODERN,
                "io.modelcontextprotocol/clientCapabilities": self.capabilities,
                "io.modelcontextprotocol/clientInfo": {"name": self.name, "version": "1"},
            }
        id = next(self.ids)
        await self.send(id=id, method=method, params=params)
        return id

    async def next(self, method=None, id=None):
        """The next message with this method, or the reply to this request."""
        with anyio.fail_after(20):
            index = 0
            while True:
                if index == len(self.unread):
                    received = await self.reader.receive()
                    self.unread.append(received.message.model_dump(by_alias=True, exclude_unset=True))
                message = self.unread[index]
                if message.get("method") == method and id in (None, message.get("id")):
                    return self.unread.pop(index)
                index += 1

    async def ask(self, method, **params):
        reply = await self.next(id=await self.begin(method, **params))
        assert "result" in reply, reply
        return reply["result"]

    async def error(self, method, **params):
        return (await self.next(id=await self.begin(method, **params)))["error"]

    async def pause_as_task(self, **arguments):
        if self.revision == MODERN:
            return await self.ask("tools/call", name="pause", arguments=arguments)
        return (await self.ask("tools/call", name="pause", arguments=arguments, task={}))["task"]


@asynccontextmanager
async def host_of(server, revision, capabilities, name="test"):
    async with InMemoryTransport(server) as (reader, writer), anyio.create_task_group() as group:
        # The transport holds no backlog, so someone must always be reading.
        into, backlog = anyio.create_memory_object_stream(math.inf)

        async def drain():
            async for message in reader:
                into.send_nowait(message)

        with into, backlog:
            group.start_soon(drain)
            host = Host(backlog, writer, revision, capabilities, name)
            if revision == MODERN:
                host.offered = (await host.ask("server/discover"))["capabilities"]
            else:
                hello = {"protocolVersion": revision, "clientInfo": {"name": name, "version": "1"}}
                host.offered = (await host.ask("initialize", capabilities=capabilities, **hello))[
                    "capabilities"
                ]
                await host.send(method="notifications/initialized")
            yield host
            group.cancel_scope.cancel()
