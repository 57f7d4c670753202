import asyncio
import socket

import httpx
import pytest

from pausemesh.core import Caller, Continuations
from pausemesh.core.identity import keys
from pausemesh.server.http.rest import stream
from support.rest import next_event, pause, refused, rest, until_watching


@pytest.fixture
async def api(store):
    async with rest(store, max_open_waits=2) as opened:
        yield opened


async def test_long_poll_returns_the_answer_or_current_state(api, store, person):
    view, path = await pause(api.bot)
    assert (await api.bot.get(f"{path}?wait=0.01")).json()["status"] == "pending"
    waiting = asyncio.create_task(api.bot.get(f"{path}?wait=5m"))
    await until_watching(store, 1)
    await person.resume(view["id"], "eu")
    assert (await waiting).json()["answer"] == "eu"
    assert (await api.bot.get(f"{path}?wait=300")).json()["answer"] == "eu"


async def test_too_many_waits_are_busy_until_their_clients_leave(api, store):
    _, path = await pause(api.bot)
    waits = [asyncio.create_task(api.bot.get(url)) for url in (f"{path}?wait=300", "/v1/events")]
    await until_watching(store, 2)
    for url in (f"{path}?wait=300", "/v1/events"):
        response = await api.bot.get(url)
        assert refused(response) in [(429, "BUSY"), (503, "BUSY")]
        assert int(response.headers["retry-after"]) > 0
    for wait in waits:
        wait.cancel()
    await asyncio.wait(waits)
    await until_watching(store, 0)
    assert (await api.bot.get(f"{path}?wait=0.01")).json()["status"] == "pending"


async def test_shutdown_ends_open_requests_cleanly(store):
    async with httpx.AsyncClient(trust_env=False, timeout=30) as client:
        async with rest(store) as api:
            _, path = await pause(api.bot)
            waits = [
                asyncio.create_task(client.get(api.server.url + url, headers=api.bot.headers))
                for url in (f"{path}?wait=300", "/v1/events")
            ]
            await until_watching(store, 2)
        polled, streamed = await asyncio.gather(*waits)
    assert polled.json()["status"] == "pending"
    assert streamed.text.endswith("}\n\n")


async def test_a_revoked_key_gets_nothing_more_from_its_wait_or_stream(api, store, person):
    view, path = await pause(api.bot)
    waits = [asyncio.create_task(api.bot.get(url)) for url in (f"{path}?wait=300", "/v1/events")]
    await until_watching(store, 2)
    await keys.revoke(store, "bot")
    await person.resume(view["id"], "private")
    polled, streamed = await asyncio.gather(*waits)
    assert refused(polled) == (401, "UNAUTHENTICATED")
    assert "private" not in streamed.text


async def test_an_idle_stream_pings_until_its_key_is_revoked(api, store, monkeypatch):
    monkeypatch.setattr(stream, "PING_SECONDS", 0.01)
    text = ""
    async with api.bot.stream("GET", "/v1/events") as response:
        assert response.headers["content-type"].startswith("text/event-stream")
        async for chunk in response.aiter_text():
            text += chunk
            if ": ping\n\n" in text and len(await keys.every(store)) == 3:
                await keys.revoke(store, "bot")
    assert ": ping\n\n" in text
    assert "\r" not in text


async def test_reconnecting_stream_sees_each_event_once(store):
    bot, other = (Continuations(store, Caller(name)) for name in ("bot", "other"))

    async def write():
        made = []
        for _ in range(40):
            await other.pause("Not for bot")
            made.append((await bot.pause("a\n\ndata: b\u2028c\x85")).id)
        return made

    async with rest(store) as api:
        writing = asyncio.create_task(write())
        seen, headers = [], {}
        for _ in range(8):
            async with api.bot.stream("GET", "/v1/events", headers=headers) as response:
                lines = response.aiter_lines()
                for _ in range(5):
                    headers["last-event-id"], event = await next_event(lines)
                    seen.append(event["id"])
        assert seen == await writing


async def test_a_stream_from_now_names_its_starting_point(api):
    await pause(api.bot)
    async with api.ops.stream("GET", "/v1/events?after=now") as response:
        lines = response.aiter_lines()
        assert await anext(lines) == ": ready"
        start = (await anext(lines)).removeprefix("id: ")
    view, _ = await pause(api.bot)
    async with api.ops.stream("GET", "/v1/events?after=now", headers={"last-event-id": start}) as response:
        assert (await next_event(response.aiter_lines()))[1]["id"] == view["id"]


async def test_bad_cursor_or_head_opens_no_stream(api, store):
    for cursor in ["x", "-1", "999"]:
        response = await api.bot.get("/v1/events", headers={"last-event-id": cursor})
        assert refused(response) == (400, "INVALID_REQUEST")
    assert (await api.bot.head("/v1/events")).status_code == 200
    await until_watching(store, 0)


async def test_dropped_slow_reader_can_resume(api, store, agent, monkeypatch):
    made = [(await agent.pause("Big", note="x" * 900_000)).id for _ in range(16)]
    small_window = httpx.AsyncHTTPTransport(socket_options=[(socket.SOL_SOCKET, socket.SO_RCVBUF, 65536)])
    with monkeypatch.context() as patch:
        patch.setattr("pausemesh.server.web.event_stream._STALL_SECONDS", 0.2)
        async with (
            httpx.AsyncClient(transport=small_window, headers=api.ops.headers, timeout=30) as slow,
            slow.stream("GET", f"{api.server.url}/v1/events") as response,
        ):
            await until_watching(store, 0)
            cursor, event = await next_event(response.aiter_lines())
    seen = [event["id"]]
    async with api.ops.stream("GET", "/v1/events", headers={"last-event-id": cursor}) as response:
        lines = response.aiter_lines()
        seen += [(await next_event(lines))[1]["id"] for _ in made[1:]]
    assert seen == made
