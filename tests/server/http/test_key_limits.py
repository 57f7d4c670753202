"""The limits for each key, as each protocol shows them."""

import asyncio
import time

import httpx
import pytest

from pausemesh.adapters.client import Client
from pausemesh.core import Caller, Continuations
from pausemesh.server.http.rest import stream
from support.http import bearer, serving
from support.mcp import body
from support.mcp_http import connect_http
from support.refusals import refused as raises
from support.rest import ALL, next_event, pause, refused, rest, until_watching

HEAVY = {"message": "?", "note": "x" * 500_000}
ASKED = {"message": {"messageId": "m", "role": "ROLE_USER", "parts": [{"text": "Which?"}]}}


@pytest.mark.parametrize(
    ("limit", "status", "code"),
    [("max_key_pending", 413, "TOO_LARGE"), ("max_key_changes_per_second", 429, "BUSY")],
)
async def test_a_key_at_a_limit_is_refused_on_every_surface(store, limit, status, code):
    async with serving(store, **{limit: 1}) as server:
        key, other = await server.key("bot", "agent"), await server.key("other", "agent")
        headers = bearer(key) | {"a2a-version": "1.0"}
        async with httpx.AsyncClient(base_url=server.url, headers=headers, timeout=30) as http:
            view, _ = await pause(http, **HEAVY, thread="t")
            call = {"jsonrpc": "2.0", "id": 1, "method": "SendMessage", "params": ASKED}
            replies = [
                await http.post(ALL, json={"message": "?"}),
                await http.post("/a2a/rest/message:send", json=ASKED),
                await http.post("/a2a", json=call),
            ]
            assert [each.status_code for each in replies] == [status, status, 200]
            if code == "BUSY":  # AG-UI makes no pauses.
                run = {"threadId": "t", "runId": "1", "messages": []}
                await http.post("/ag-ui", json=run)
                resume = [{"interruptId": view["id"], "status": "cancelled"}]
                replies.append(await http.post("/ag-ui", json=run | {"runId": "2", "resume": resume}))
            for each in replies:
                assert code in each.text
                assert int(each.headers["retry-after"]) > 0
            assert (await http.post(ALL, json={"message": "?"}, headers=bearer(other))).status_code == 201
        async with connect_http(server.url, key) as host:
            assert (
                body(await host.call_tool("pause", {"message": "?", "ask": False}))["error"]["code"] == code
            )
        async with Client(server.url, key, retry_for=1) as client:
            assert (await raises(code, client.pause("?"))).retry_after > 0
    assert len((await Continuations(store, Caller("bot")).list()).items) == 1


async def test_client_obeys_retry_after(store, monkeypatch):
    monkeypatch.setattr("pausemesh.core.quotas._LONGEST_HOLD", 0)
    async with serving(store, doors=["rest"], max_key_changes_per_second=10) as server:
        told = []
        key = await server.key("bot", "agent")
        async with Client(server.url, key, on_retry=lambda r: told.append((r, time.monotonic()))) as client:
            await client.pause(**HEAVY)
            assert (await client.pause("?")).first
    ((refusal, at),) = told
    assert time.monotonic() - at >= refusal.retry_after >= 1


async def test_one_key_cannot_use_up_all_waits(store, person):
    async with rest(store, max_open_waits=1) as api, api.bot.stream("GET", "/v1/events"):
        assert refused(await api.bot.get("/v1/events")) == (429, "BUSY")
        view, path = await pause(api.other)
        waiting = asyncio.create_task(api.other.get(f"{path}?wait=5m"))
        await until_watching(store, 2)
        await person.resume(view["id"], "eu")
        assert (await waiting).json()["answer"] == "eu"


async def test_stream_skipping_other_owners_misses_nothing(store, monkeypatch):
    monkeypatch.setattr(stream, "PING_SECONDS", 0.002)
    async with rest(store) as api, api.bot.stream("GET", "/v1/events") as response:
        lines, ids = response.aiter_lines(), []
        for _ in range(15):
            await pause(api.other)
            ids.append((await pause(api.bot))[0]["id"])
        assert [(await next_event(lines))[1]["id"] for _ in ids] == ids
