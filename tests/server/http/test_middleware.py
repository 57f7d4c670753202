import json
import logging
from contextlib import asynccontextmanager
from typing import get_args
from unittest.mock import patch

import anyio
import httpx
import pytest
from anyio.streams.buffered import BufferedByteReceiveStream

from pausemesh.core import Code, Refusal
from pausemesh.core.identity import keys
from pausemesh.server.web import middleware
from pausemesh.server.web.failed_sign_ins import FailedSignIns
from pausemesh.server.web.problems import STATUS
from support.http import bearer, serving

LIST = "/v1/continuations"
GUARDED = [LIST, "/v1/events", "/mcp", "/a2a", "/a2a/", "/a2a/rest/message:send", "/ag-ui"]
PROBES = ["/healthz", "/readyz"]
OPEN = [*PROBES, "/openapi.json", "/.well-known/agent-card.json"]


@asynccontextmanager
async def visiting(store, doors=("rest",), **options):
    async with (
        serving(store, doors=doors, **options) as server,
        httpx.AsyncClient(base_url=server.url, trust_env=False, timeout=30) as client,
    ):
        yield server, client


def code_of(response):
    """Read as each protocol's client would."""
    body, path = response.json(), response.url.path
    if path.startswith("/a2a/rest"):
        assert body["error"]["code"] == response.status_code
        return body["error"]["details"][0]["reason"]
    if path.startswith(("/a2a", "/mcp")):
        assert (body["jsonrpc"], body["id"], body["error"]["code"]) == ("2.0", None, -32600)
        data = body["error"]["data"]
        return data["code"] if path == "/mcp" else data[0]["reason"]
    if path == "/ag-ui":
        assert body["type"] == "RUN_ERROR"
    else:
        assert response.headers["content-type"] == "application/problem+json"
        assert body["status"] == response.status_code
    return body["code"]


@asynccontextmanager
async def half_sent(server, *headers, body=b""):
    head = "\r\n".join(
        [f"POST {LIST} HTTP/1.1", "Host: localhost", "Content-Type: application/json", *headers]
    )
    async with await anyio.connect_tcp("127.0.0.1", httpx.URL(server.url).port) as stream:
        await stream.send(head.encode() + b"\r\n\r\n" + body)
        yield stream


async def status_line(stream):
    with anyio.fail_after(30):
        return await BufferedByteReceiveStream(stream).receive_until(b"\r\n", 200)


async def until_waiting(store):
    with anyio.fail_after(30):
        while not store.log.watching:
            await anyio.sleep(0.005)


def test_every_code_has_a_status():
    assert set(STATUS) == set(get_args(Code))


async def test_only_public_paths_need_no_key(store):
    async with visiting(store, None) as (_, client):
        assert [(await client.get(path)).status_code for path in OPEN] == [200] * 4
        for path in GUARDED:
            for headers in ({}, bearer("pmk_wrong"), {"Authorization": "Basic YTpi"}):
                response = await client.post(path, json={}, headers=headers)
                assert (response.status_code, code_of(response)) == (401, "UNAUTHENTICATED")
                assert response.headers["www-authenticate"].startswith("Bearer")


async def test_host_and_origin_are_checked_on_every_path(store):
    async with visiting(store, None, no_auth=True) as (_, client):
        for path in [*GUARDED, *OPEN, "/nowhere"]:
            for headers in ({"Host": "other.test"}, {"Origin": "https://other.test"}, {"Origin": "null"}):
                if path in PROBES and "Host" in headers:
                    continue
                response = await client.get(path, headers=headers)
                assert (response.status_code, code_of(response)) == (403, "NOT_ALLOWED")


async def test_only_allowed_hosts_are_served(store):
    settings = {"allowed_hosts": "Pause.test, *.inside.test", "public_url": "https://public.test/pm/"}
    expected = {
        **dict.fromkeys(["localhost:1", "[::1]:8", "pause.test:81", "a.inside.test", "PUBLIC.test."], 200),
        **dict.fromkeys(["localhost.other.test", "xinside.test", "inside.test", "xpause.test"], 403),
        **dict.fromkeys(["localhost@other.test", "localhost:80/x", ""], 400),
    }
    async with visiting(store, **settings) as (_, client):
        got = {
            host: (await client.get("/openapi.json", headers={"Host": host})).status_code for host in expected
        }
    assert got == expected


@pytest.mark.parametrize("is_ready", [True, False])
async def test_probes_give_any_host_the_same_reply(store, is_ready):
    async with visiting(store, (), ready=lambda: is_ready, public_url="https://public.test") as (_, client):
        for path, status in zip(PROBES, (200, 200 if is_ready else 503), strict=True):
            own = await client.get(path)
            for host in ("10.1.2.3:8787", "pausemesh-0.default.svc", "[fd00::1]:80", ""):
                other = await client.get(path, headers={"Host": host})
                assert (other.status_code, other.content) == (status, own.content)
                assert other.headers.keys() == own.headers.keys()
                assert "public.test" not in other.text


async def test_a_probe_needs_no_host_header(store):
    async with serving(store, doors=()) as server:
        url = httpx.URL(server.url)
        async with await anyio.connect_tcp(url.host, url.port) as stream:
            await stream.send(b"GET /healthz HTTP/1.0\r\n\r\n")
            assert await BufferedByteReceiveStream(stream).receive_until(b"\r\n", 100) == b"HTTP/1.1 200 OK"


async def test_paths_beside_the_probes_still_check_the_host(store):
    async with visiting(store, ()) as (_, client):
        for path in ("/.well-known/oauth-protected-resource/mcp", "/healthz/", "/readyz/x"):
            assert (await client.get(path, headers={"Host": "other.test"})).status_code == 403


async def test_a_failing_readiness_check_is_logged_once_and_so_is_its_end(store, caplog):
    faults = [OSError(), OSError()]

    def ready():
        if faults:
            raise faults.pop()

    async with visiting(store, (), ready=ready) as (_, client):
        assert [(await client.get("/readyz")).status_code for _ in range(4)] == [503, 503, 200, 200]
    assert caplog.messages == ["the readiness check failed", "the readiness check passes again"]


async def test_cors_is_off_unless_origins_are_listed(store):
    async with visiting(store) as (server, client):
        own = await client.get("/healthz", headers={"Origin": server.url})
        assert own.status_code == 200
        assert "access-control-allow-origin" not in own.headers
        assert (await client.get("/healthz", headers={"Origin": "http://127.0.0.1:1"})).status_code == 403


async def test_listed_origin_gets_cors_headers(store):
    origin = {"Origin": "https://app.test"}
    asks = {"Access-Control-Request-Method": "POST", "Access-Control-Request-Headers": "authorization"}
    async with visiting(store, cors_origins="https://App.test:443/") as (_, client):
        preflight = await client.options(LIST, headers=origin | asks)
        assert preflight.is_success
        assert preflight.headers["access-control-allow-headers"] == "authorization"
        assert "access-control-allow-credentials" not in preflight.headers
        refused = await client.get(LIST, headers=origin)
        assert (refused.status_code, refused.headers["access-control-allow-origin"]) == (
            401,
            origin["Origin"],
        )
        assert (await client.options(LIST, headers={"Origin": "http://app.test"} | asks)).status_code == 403


async def test_a_token_without_a_key_opens_only_its_own_resume(store, agent):
    mine, other = await agent.pause("Which?"), await agent.pause("And this?")
    body = {"answer": "eu", "token": mine.token}
    async with visiting(store) as (_, client):
        assert (await client.get(f"{LIST}/{mine.id}")).status_code == 401
        assert (await client.post(f"{LIST}/{mine.id}/cancel", json=body)).status_code == 401
        assert code_of(await client.post(f"{LIST}/{other.id}/resume", json=body)) == "TOKEN_INVALID"
        resume = f"{LIST}/{mine.id}/resume"
        assert (await client.post(resume, json={"answer": "eu"})).status_code in (401, 403)
        assert (await client.post(resume, json=body, headers=bearer("pmk_wrong"))).status_code == 401
        assert (await client.post(resume, json=body)).json()["answered_by"]["via"] == "token"


async def test_only_an_approver_sees_other_owners(store):
    async with visiting(store) as (server, client):
        one, two = [bearer(await server.key(name, "agent")) for name in ("one", "two")]
        id = (await client.post(LIST, json={"message": "Which?"}, headers=one)).json()["id"]
        ops = bearer(await server.key("ops", "approver"))
        seen = [await client.get(f"{LIST}/{id}", headers=who) for who in (one, two, ops)]
    assert [each.status_code for each in seen] == [200, 404, 200]
    assert seen[0].headers["cache-control"] == "no-store"


async def test_a_rotated_or_revoked_key_stops_at_once(store):
    async with visiting(store) as (server, client):
        old = bearer(await server.key("bot", "agent"))
        assert (await client.get(LIST, headers=old)).status_code == 200
        new = bearer(await server.key("bot", "agent"))
        assert [(await client.get(LIST, headers=each)).status_code for each in (old, new)] == [401, 200]
        await keys.revoke(store, "bot")
        assert (await client.get(LIST, headers=new)).status_code == 401


async def test_a_wait_that_outlives_its_key_is_not_told_the_answer(store, agent):
    paused = await agent.pause("Which?")

    async def revoke_then_answer():
        await until_waiting(store)
        await keys.revoke(store, "reader")
        await agent.resume(paused.id, "eu", token=paused.token)

    async with visiting(store) as (server, client), anyio.create_task_group() as group:
        key = bearer(await server.key("reader", "approver"))
        group.start_soon(revoke_then_answer)
        response = await client.get(f"{LIST}/{paused.id}?wait=20", headers=key)
    assert (response.status_code, code_of(response)) == (401, "UNAUTHENTICATED")


async def test_a_stream_that_outlives_its_key_ends_before_the_next_event(store, agent):
    async with visiting(store) as (server, client):
        key = bearer(await server.key("reader", "approver"))
        async with client.stream("GET", "/v1/events", headers=key) as stream:
            await until_waiting(store)
            await keys.revoke(store, "reader")
            paused = await agent.pause("Which?")
            with anyio.fail_after(30):
                assert paused.id.encode() not in await stream.aread()
    assert store.log.watching == 0


async def test_too_many_failed_sign_ins_get_429_but_a_good_key_gets_in(store):
    async with visiting(store, max_failed_sign_ins=2) as (server, client):
        tries = [await client.get(LIST, headers={"Authorization": b"Bearer \xff"}) for _ in range(3)]
        assert [each.status_code for each in tries] == [401, 401, 429]
        assert code_of(tries[2]) == "BUSY"
        assert 0 < int(tries[2].headers["retry-after"]) <= 60
        assert (await client.get(LIST, headers=bearer(await server.key("bot", "agent")))).status_code == 200


def test_failed_sign_ins_are_counted_by_source():
    now = 0
    failed = FailedSignIns(1, lambda: now)
    assert [failed.add(each) for each in ("2001:db8::1", "2001:db8::2", "192.0.2.1")] == [None, 60, None]
    now = 60
    assert failed.add("2001:db8::1") is None
    for number in range(12_000):
        failed.add(f"10.0.{number // 256}.{number % 256}")
    assert len(failed) == 10_000


async def test_a_large_body_gets_each_protocols_own_error(store):
    async def chunks():
        for _ in range(64):
            yield b" " * 65_536

    async with visiting(store, None, no_auth=True) as (_, client):
        for path in GUARDED:
            for content in (b" " * 2**22, chunks()):
                response = await client.post(path, content=content)
                assert (response.status_code, code_of(response)) == (413, "TOO_LARGE")


@pytest.mark.parametrize(
    ("header", "body"),
    [("Content-Length: 101", b""), ("Transfer-Encoding: chunked", (b"40\r\n" + b" " * 64 + b"\r\n") * 2)],
)
async def test_a_large_body_is_refused_before_it_has_ended(store, header, body):
    async with (
        serving(store, True, doors=["rest"], max_request_bytes=100) as server,
        half_sent(server, header, body=body) as stream,
    ):
        assert b" 413 " in await status_line(stream)


async def test_a_body_of_exactly_the_limit_is_taken(store):
    content, json_type = b'{"message": "Which?"}'.ljust(1000), {"Content-Type": "application/json"}
    async with visiting(store, no_auth=True, max_request_bytes=1000) as (_, client):
        assert (await client.post(LIST, content=content, headers=json_type)).status_code == 201


async def test_stalled_body_times_out(store, monkeypatch):
    monkeypatch.setattr(middleware, "_ARRIVAL_SECONDS", 0.05)
    async with (
        serving(store, True, doors=["rest"]) as server,
        half_sent(server, "Content-Length: 9", body=b"{") as stream,
    ):
        assert b" 408 " in await status_line(stream)


async def test_an_unknown_path_or_method_is_a_problem(store):
    async with visiting(store, ()) as (_, client):
        assert code_of(await client.get("/nowhere%0A")) == "NOT_FOUND"
        wrong = await client.post("/healthz")
        assert (wrong.status_code, code_of(wrong)) == (405, "INVALID_REQUEST")
        assert "GET" in wrong.headers["allow"]


@pytest.mark.parametrize(
    ("fault", "status"), [(Refusal("STORE_UNAVAILABLE", "/srv/hidden.db"), 503), (KeyError("hidden"), 500)]
)
async def test_authentication_fault_fails_closed(store, caplog, fault, status):
    async with visiting(store) as (server, client):
        key = bearer(await server.key("bot", "agent"))
        with patch.object(type(store.records), "get", side_effect=fault):
            response = await client.get(LIST, headers=key)
    assert response.status_code == json.loads(response.text)["status"] == status
    assert "hidden" not in response.text
    assert any(record.levelno == logging.ERROR for record in caplog.records) == (status == 500)
