"""A REST server on a loopback port, with a client for each kind of caller."""

import json
from contextlib import AsyncExitStack, asynccontextmanager
from types import SimpleNamespace

import anyio
import httpx

from support.http import serving

ALL = "/v1/continuations"


@asynccontextmanager
async def rest(store, **settings):
    async with serving(store, doors=["rest"], **settings) as server, AsyncExitStack() as stack:

        async def client(name=None, role=None):
            headers = {"authorization": f"Bearer {await server.key(name, role)}"} if name else {}
            made = httpx.AsyncClient(
                base_url=server.url, headers=headers, trust_env=False, verify=False, timeout=30
            )
            return await stack.enter_async_context(made)

        yield SimpleNamespace(
            server=server,
            bot=await client("bot", "agent"),
            other=await client("other", "agent"),
            ops=await client("ops", "approver"),
            nobody=await client(),
        )


async def pause(client, **request):
    """The view of a new pause, and its path."""
    response = await client.post(ALL, json={"message": "Which region?"} | request)
    assert response.status_code == 201, response.text
    return response.json(), response.headers["location"]


def refused(response):
    assert response.headers["content-type"] == "application/problem+json"
    body = response.json()
    assert body["status"] == response.status_code
    assert body["detail"]
    return response.status_code, body["code"]


async def next_event(lines):
    """The cursor and the data of the next event in a stream's lines."""
    frame = {}
    async for line in lines:
        if line:
            name, _, value = line.partition(": ")
            frame[name] = value
        elif "data" in frame:
            event = json.loads(frame["data"])
            assert frame["event"] == event["type"]
            return frame["id"], event
    raise AssertionError("the stream ended")


async def until_watching(store, count):
    with anyio.fail_after(30):
        while store.log.watching != count:
            await anyio.sleep(0.005)
