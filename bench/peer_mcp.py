"""PauseMesh as three tool calls over stdio to a real `pausemesh mcp`, from the SDK's client or a bare one."""

import asyncio
import itertools
import json
import os
import sys
from contextlib import asynccontextmanager

from peer_process import Pause

ARGUMENTS = ["-m", "pausemesh.server", "mcp"]


class Refused(Exception):
    def __init__(self, code):
        self.code = code


class Tools:
    def __init__(self, call):
        self.call = call

    async def use(self, name, **arguments):
        view = await self.call(name, arguments)
        if "error" in view:
            raise Refused(view["error"]["code"])
        return Pause(view["id"], view.get("token"), view.get("answer"))

    async def pause(self, question):
        return await self.use("pause", message=question, ask=False)

    async def resume(self, id, answer, token):
        return await self.use("resume", id=id, answer=answer, token=token)

    async def wait(self, id, seconds):
        return await self.use("wait", id=id, seconds=seconds)

    async def get(self, id):
        return await self.wait(id, 0)


@asynccontextmanager
async def sdk_client(environment):
    from mcp import Client, StdioServerParameters

    async with Client(
        StdioServerParameters(command=sys.executable, args=ARGUMENTS, env=environment)
    ) as client:

        async def call(name, arguments):
            return (await client.call_tool(name, arguments)).structured_content

        yield call


@asynccontextmanager
async def bare_client(environment):
    pipe = asyncio.subprocess.PIPE
    server = await asyncio.create_subprocess_exec(
        sys.executable, *ARGUMENTS, stdin=pipe, stdout=pipe, env=environment
    )
    ids, replies = itertools.count(1), {}

    def send(method, params, **id):
        server.stdin.write(
            json.dumps({"jsonrpc": "2.0", "method": method, "params": params, **id}).encode() + b"\n"
        )

    async def read():
        async for line in server.stdout:
            if "id" in (message := json.loads(line)):
                replies.pop(message["id"]).set_result(message)
        for reply in replies.values():
            reply.set_exception(EOFError("The server left before it answered. Its error is above."))

    async def request(method, params):
        id = next(ids)
        reply = replies[id] = asyncio.get_running_loop().create_future()
        send(method, params, id=id)
        return (await reply)["result"]

    async def call(name, arguments):
        return (await request("tools/call", {"name": name, "arguments": arguments}))["structuredContent"]

    reader = asyncio.create_task(read())
    try:
        client = {"name": "bench", "version": "1"}
        await request(
            "initialize", {"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": client}
        )
        send("notifications/initialized", {})
        yield call
    finally:
        server.stdin.close()
        await server.wait()
        await reader


@asynccontextmanager
async def start(folder, sdk):
    environment = os.environ | {"PAUSEMESH_HOME": str(folder), "PAUSEMESH_OPEN_BROWSER": "false"}
    async with (sdk_client if sdk else bare_client)(environment) as call:
        yield Tools(call)


def answerer(folder, **_):
    import peer_pausemesh

    return peer_pausemesh.answerer(folder)
