"""/mcp, with the Python SDK's client as the host, and by hand where a client would not go."""

import json
import signal
import sys
from contextlib import aclosing, asynccontextmanager, suppress

import anyio
import httpx2
import pytest
from mcp import MCPError

from pausemesh.core.identity import keys
from pausemesh.server.mcp.catalog import TOOLS
from support.docs import example, run_python
from support.http import bearer, serve_process, serving
from support.mcp import MODERN, OLDER, REVISIONS, Person, accept, body, call, refusal
from support.mcp_http import connect_http

pytestmark = pytest.mark.slow

DEPLOY = {"name": "deploy", "arguments": {"replicas": 2}}
APPROVE = {"decision": "approve"}
HEADERS = {"Accept": "application/json, text/event-stream", "Content-Type": "application/json"}
PING = {"jsonrpc": "2.0", "id": 2, "method": "ping"}
MODERN_META = {
    "io.modelcontextprotocol/protocolVersion": MODERN,
    "io.modelcontextprotocol/clientCapabilities": {},
}

every_revision = pytest.mark.parametrize("revision", REVISIONS)
posix_only = pytest.mark.skipif(sys.platform == "win32", reason="Windows has no SIGTERM to catch")


@pytest.fixture
async def server(store):
    async with serving(store) as running:
        yield running


def by_hand(url, key=None):
    return httpx2.AsyncClient(base_url=url, headers=HEADERS | (bearer(key) if key else {}), timeout=30)


@asynccontextmanager
async def session(url, key=None, capabilities=None):
    """Plain HTTP, within a session of 2025-11-25."""
    async with by_hand(url, key) as http:
        client = {"name": "by-hand", "version": "1"}
        params = {"protocolVersion": OLDER[1], "capabilities": capabilities or {}, "clientInfo": client}
        opened = await http.post("/mcp", json=PING | {"method": "initialize", "params": params})
        http.headers["Mcp-Session-Id"] = opened.headers["Mcp-Session-Id"]
        http.headers["Mcp-Protocol-Version"] = OLDER[1]
        await http.post("/mcp", json={"jsonrpc": "2.0", "method": "notifications/initialized"})
        yield http


def tool_call(name, **arguments):
    return PING | {"method": "tools/call", "params": {"name": name, "arguments": arguments}}


async def messages(response):
    async for line in response.aiter_lines():
        if line.startswith("data: {"):
            yield json.loads(line.removeprefix("data: "))


@every_revision
async def test_a_form_on_a_host_key_is_the_persons_answer(server, revision):
    key = await server.key("desk", "host")
    async with connect_http(server.url, key, revision, person=Person(APPROVE)) as client:
        assert [tool.name for tool in (await client.list_tools()).tools] == [tool.name for tool in TOOLS]
        view = await call(client, "pause", message="Deploy?", action=DEPLOY)
        claimed = await call(client, "claim", id=view["id"], action=DEPLOY)
        done = await call(client, "report", id=view["id"], claim=claimed["claim"], outcome="done")
    assert view["requested_by"] == {"name": "desk", "client": "test-host"}
    assert view["answered_by"] == {"name": "desk", "via": "mcp-form", "client": "test-host"}
    assert done["work"] == "done"


@every_revision
async def test_agent_key_cannot_approve_by_form(server, revision):
    eager = Person(APPROVE, APPROVE)
    async with connect_http(server.url, await server.key("bot", "agent"), revision, person=eager) as client:
        view = await call(client, "pause", message="Deploy?", action=DEPLOY)
        await refusal(client, "resume", "NOT_ALLOWED", id=view["id"], answer={"approved": True})
        assert (await call(client, "resume", id=view["id"]))["status"] == "pending"
    assert {prompt.mode for prompt in eager.forms} == (set() if revision == "2025-06-18" else {"url"})


@every_revision
async def test_model_with_an_approver_key_cannot_approve(server, agent, revision):
    view, eager = await agent.pause("Deploy?", action=DEPLOY), Person(APPROVE)
    key = await server.key("ops", "approver")
    async with connect_http(server.url, key, revision, person=eager) as client:
        await refusal(client, "resume", "NOT_ALLOWED", id=view.id, answer={"approved": True})
        assert (await call(client, "resume", id=view.id))["status"] == "pending"
    assert {prompt.mode for prompt in eager.forms} == (set() if revision == "2025-06-18" else {"url"})


@every_revision
async def test_without_authentication_a_form_approves_but_a_tool_call_does_not(store, revision):
    async with (
        serving(store, no_auth=True) as server,
        connect_http(server.url, None, revision, person=Person(APPROVE)) as client,
    ):
        view = await call(client, "pause", message="Deploy?", action=DEPLOY, ask=False)
        await refusal(client, "resume", "NOT_ALLOWED", id=view["id"], answer={"approved": True})
        assert (await call(client, "resume", id=view["id"]))["answered_by"]["name"] == "local"


@every_revision
async def test_owners_are_kept_apart(server, revision):
    async with (
        connect_http(server.url, await server.key("one", "host"), revision) as one,
        connect_http(server.url, await server.key("two", "host"), revision) as two,
    ):
        view = await call(one, "pause", message="Region?")
        await refusal(two, "wait", "NOT_FOUND", id=view["id"], seconds=0)
        assert (await call(two, "list"))["items"] == []
        with pytest.raises(MCPError, match="no continuation"):
            await two.read_resource(f"pausemesh://continuations/{view['id']}")


@every_revision
async def test_an_answer_from_elsewhere_ends_a_call_whose_form_was_open(server, person, revision):
    async def too_late():
        await person.resume((await person.list()).items[0].id, answer={"approved": False})
        return APPROVE

    key = await server.key("desk", "host")
    async with connect_http(server.url, key, revision, person=Person(too_late)) as client:
        view = await call(client, "pause", message="Deploy?", action=DEPLOY)
    assert (view["approved"], view["answered_by"]["name"]) == (False, "ops")


async def test_form_receipt_works_for_its_key_on_any_server(server, store):
    key, arguments = await server.key("desk", "host"), {"message": "Deploy?", "action": DEPLOY}
    async with connect_http(server.url, key, person=Person()) as client:
        asked = await client.session.call_tool("pause", arguments, allow_input_required=True)
    reply = {"request_state": asked.request_state, "input_responses": {"answer": accept(APPROVE)}}
    async with connect_http(server.url, await server.key("other", "host"), person=Person()) as client:
        with pytest.raises(MCPError, match="requestState"):
            await client.session.call_tool("pause", arguments, **reply)
    async with serving(store) as second, connect_http(second.url, key, person=Person()) as client:
        assert body(await client.session.call_tool("pause", arguments, **reply))["approved"] is True


@pytest.mark.parametrize("method", ["POST", "GET", "DELETE"])
async def test_a_session_does_not_exist_for_another_name(server, method):
    async with session(server.url, await server.key("desk", "host")) as http:
        other = bearer(await server.key("other", "host"))
        assert (await http.request(method, "/mcp", json=PING, headers=other)).status_code == 404
        assert (await http.post("/mcp", json=PING)).status_code == 200


async def test_session_survives_only_key_rotation(server, store):
    async with session(server.url, await server.key("desk", "host")) as http:
        rotated = bearer(await server.key("desk", "host"))
        assert (await http.post("/mcp", json=PING)).status_code == 401
        assert (await http.post("/mcp", json=PING, headers=rotated)).status_code == 200
        await keys.revoke(store, "desk")
        assert (await http.post("/mcp", json=PING, headers=rotated)).status_code == 401
        demoted = bearer(await server.key("desk", "agent"))
        assert (await http.post("/mcp", json=PING, headers=demoted)).status_code == 404


@pytest.mark.parametrize("revision", [OLDER[1], MODERN])
@pytest.mark.parametrize(
    ("sent", "status"),
    [
        ({"content": b"{"}, 400),
        ({"content": b"\xff\xfe"}, 400),
        ({"content": b"[" * 5000}, 400),
        ({"json": [PING]}, 400),
        ({"json": PING, "headers": {"Content-Type": "text/plain"}}, 415),
        ({"json": PING, "headers": {"Accept": "text/html"}}, 406),
        ({"json": PING, "headers": {"Authorization": "Bearer wrong"}}, 401),
        ({"json": PING, "headers": {"Origin": "https://elsewhere.example"}}, 403),
        ({"json": PING, "method": "PUT"}, 405),
        ({"content": b" " * 2**21}, 413),
    ],
)
async def test_bad_input_gets_a_json_rpc_error(server, revision, sent, status):
    async with session(server.url, await server.key("bot", "agent")) as http:
        http.headers["Mcp-Protocol-Version"] = revision
        response = await http.request(**{"method": "POST", "url": "/mcp"} | sent)
    assert response.status_code == status
    assert response.json()["jsonrpc"] == "2.0"
    assert response.json()["error"]["message"]


async def test_a_trailing_slash_is_not_redirected(server):
    async with session(server.url, await server.key("bot", "agent")) as http:
        assert (await http.post("/mcp/", json=PING)).status_code == 200


@posix_only
async def test_sigterm_ends_open_requests_cleanly(home):
    with serve_process(home, "--no-auth") as server:
        async with (
            session(server.url, capabilities={"elicitation": {}}) as http,
            by_hand(server.url) as modern,
        ):
            async with connect_http(server.url) as client:
                id = (await call(client, "pause", message="Region?"))["id"]
            method = "subscriptions/listen"
            modern.headers.update({"Mcp-Protocol-Version": MODERN, "Mcp-Method": method})
            wanted = {"resourceSubscriptions": [f"pausemesh://continuations/{id}"]}
            listen = PING | {"method": method, "params": {"notifications": wanted, "_meta": MODERN_META}}
            async with (
                http.stream("GET", "/mcp") as notices,
                http.stream("POST", "/mcp", json=tool_call("wait", id=id)) as waiting,
                http.stream("POST", "/mcp", json=tool_call("resume", id=id) | {"id": 3}) as asking,
                modern.stream("POST", "/mcp", json=listen) as listening,
            ):
                asked = messages(asking)
                assert (await anext(asked))["method"] == "elicitation/create"
                server.process.send_signal(signal.SIGTERM)
                # A stream that was cut off, and not ended, would raise here.
                with anyio.fail_after(20):
                    waited = [message async for message in messages(waiting)]
                    ended = [message async for message in asked]
                    listened = [message async for message in messages(listening)]
                    await notices.aread()
        server.process.wait(20)
    assert waited[-1]["result"]["structuredContent"]["status"] == "pending"
    assert "Every pause is kept" in ended[-1]["error"]["message"]
    assert listened[-1]["result"]["_meta"]["io.modelcontextprotocol/subscriptionId"] == PING["id"]


async def test_the_example_in_the_docs_runs(server):
    code = example("reference/mcp.md", "Over HTTP", url=server.url)
    await run_python(code, KEY=await server.key("desk", "host"))


async def test_session_stream_carries_notifications(store, person):
    async with (
        serving(store, url_hosts=("login.example.com",)) as server,
        session(server.url, await server.key("desk", "host"), {"elicitation": {"url": {}}}) as http,
        http.stream("GET", "/mcp") as notices,
    ):
        pause = tool_call("pause", message="Sign in", url="https://login.example.com/start")
        async with http.stream("POST", "/mcp", json=pause) as asking:
            replies = messages(asking)
            prompt = await anext(replies)
            await http.post(
                "/mcp", json={"jsonrpc": "2.0", "id": prompt["id"], "result": {"action": "accept"}}
            )
            view = [reply async for reply in replies][-1]["result"]["structuredContent"]
        assert view["status"] == "pending"
        uri = f"pausemesh://continuations/{view['id']}"
        await http.post(
            "/mcp", json=PING | {"id": 3, "method": "resources/subscribe", "params": {"uri": uri}}
        )
        await person.resume(view["id"], answer={})
        async with aclosing(messages(notices)) as stream:
            told = {
                notice["method"]: notice["params"] for notice in [await anext(stream), await anext(stream)]
            }
    assert told["notifications/resources/updated"]["uri"] == uri
    assert told["notifications/elicitation/complete"]["elicitationId"] == prompt["params"]["elicitationId"]


async def test_a_task_outlives_its_session(server, person):
    key, pause = await server.key("bot", "agent"), tool_call("pause", message="Region?")
    pause["params"]["task"] = {}
    async with session(server.url, key) as http:
        (created,) = [reply async for reply in messages(await http.post("/mcp", json=pause))]
        await http.delete("/mcp")
    id = created["result"]["task"]["taskId"]
    await person.resume(id, answer="eu")
    async with session(server.url, key) as http:
        response = await http.post("/mcp", json=PING | {"method": "tasks/result", "params": {"taskId": id}})
        (ended,) = [reply async for reply in messages(response)]
    assert ended["result"]["structuredContent"]["answer"] == "eu"


async def test_a_wait_whose_key_was_revoked_never_learns_the_answer(server, store, person):
    heard = []
    async with session(server.url, await server.key("bot", "agent")) as http:
        await http.post("/mcp", json=tool_call("pause", message="Region?"))
        id = (await person.list()).items[0].id
        async with http.stream("POST", "/mcp", json=tool_call("wait", id=id) | {"id": 3}) as waiting:
            await keys.revoke(store, "bot")
            await person.resume(id, answer="eu")
            with suppress(httpx2.RemoteProtocolError):
                async for message in messages(waiting):
                    heard.append(message)
    assert [message for message in heard if "result" in message] == []
