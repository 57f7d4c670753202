import json

import httpx
import pytest
from starlette.applications import Starlette
from starlette.routing import Mount

from pausemesh.core import Refusal
from support.http import serve_process, serving

JSON = {"Content-Type": "application/json"}
CARD = "/.well-known/agent-card.json"


@pytest.fixture
async def http(store):
    async with (
        serving(store, doors=["a2a"], no_auth=True, max_open_waits=1) as server,
        httpx.AsyncClient(base_url=server.url, headers={"A2A-Version": "1.0"}) as client,
    ):
        yield client


def rpc(method, **params):
    return {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}


def message(part, **fields):
    return {"messageId": "m1", "role": "ROLE_USER", "parts": [part], **fields}


def sending(part):
    return json.dumps(rpc("SendMessage", message=message(part)))


async def test_agent_card_is_public(store):
    async with serving(store, doors=["a2a"]) as server, httpx.AsyncClient(base_url=server.url) as http:
        response = await http.get(CARD)
        card = response.json()
        assert card["capabilities"] == {
            "streaming": True,
            "pushNotifications": False,
            "extendedAgentCard": False,
        }
        assert card["securitySchemes"]["key"]["httpAuthSecurityScheme"]["scheme"] == "Bearer"
        assert card["url"] == server.url + "/a2a"
        assert "max-age" in response.headers["cache-control"]
        assert (await http.get(CARD, headers={"If-None-Match": response.headers["etag"]})).status_code == 304
        assert (await http.post("/a2a", json=rpc("ListTasks"))).status_code == 401
        assert (await http.get("/a2a/rest/tasks")).status_code == 401


async def test_trailing_slash_is_optional(http):
    for end in ("", "/"):
        assert (await http.post("/a2a" + end, json=rpc("ListTasks"))).json()["result"]["tasks"] == []
        assert (await http.get("/a2a/rest/tasks" + end)).json()["tasks"] == []


async def test_http_json_answers_in_the_media_type_that_is_asked_for(http):
    for accept, given in (("*/*", "application/json"), ("application/a2a+json", "application/a2a+json")):
        assert (await http.get("/a2a/rest/tasks", headers={"Accept": accept})).headers[
            "content-type"
        ] == given


async def test_the_card_gives_the_public_url(store):
    async with (
        serving(store, doors=["a2a"], public_url="https://pause.example/mesh") as server,
        httpx.AsyncClient(base_url=server.url) as http,
    ):
        assert (await http.get(CARD)).json()["url"] == "https://pause.example/mesh/a2a"


async def test_a2a_works_under_a_path_prefix(store):
    async with serving(store, doors=["a2a"], no_auth=True) as server:
        outer = httpx.ASGITransport(Starlette(routes=[Mount("/mesh", server.app)]))
        async with httpx.AsyncClient(transport=outer, headers={"A2A-Version": "1.0"}) as http:
            card = (await http.get(f"{server.url}/mesh{CARD}")).json()
            over_rpc, over_rest = (each["url"] for each in card["supportedInterfaces"][:2])
            assert over_rpc == f"{server.url}/mesh/a2a"
            assert (await http.post(over_rpc, json=rpc("ListTasks"))).json()["result"]["tasks"] == []
            assert (await http.get(over_rest + "/tasks")).json()["tasks"] == []


@pytest.mark.parametrize(("path", "code"), [("/a2a", -32600), ("/a2a/rest/message:send", 413)])
async def test_a_streamed_body_past_the_limit_is_refused(http, path, code):
    async def body():
        for _ in range(20):
            yield b" " * 65536

    response = await http.post(path, content=body(), headers=JSON)
    assert (response.status_code, response.json()["error"]["code"]) == (413, code)


async def test_malformed_json_rpc_gets_a2a_error(http, agent):
    cases = [
        ("{", -32700),
        (b"\xff", -32700),
        ("[" * 100_000, -32700),
        ('{"jsonrpc": "2.0", "id": "\\ud800", "method": "ListTasks"}', -32700),
        ("[]", -32600),
        ("7", -32600),
        (json.dumps(rpc("Nothing")), -32601),
        (json.dumps(rpc("GetTask")), -32602),
        (json.dumps(rpc("SendMessage")), -32602),
        (json.dumps(rpc("ListTasks", status=99)), -32602),
        (json.dumps(rpc("GetExtendedAgentCard")), -32004),
        (json.dumps(rpc("ListTaskPushNotificationConfigs", taskId="x")), -32003),
        (sending({"raw": "aGk="}), -32005),
        (sending({"data": {"message": "?", "colour": "red"}}), -32602),
        (sending({"data": {"message": "?", "expires_in": 10**400}}), -32602),
        (sending({"data": json.loads("[" * 60 + "]" * 60)}), -32602),
        (sending({"text": "x" * 70_000}), -32602),
    ]
    for body, code in cases:
        assert (await http.post("/a2a", content=body, headers=JSON)).json()["error"]["code"] == code, body[
            :200
        ]
    as_text = await http.post("/a2a", content=sending({"text": "?"}), headers={"Content-Type": "text/plain"})
    assert as_text.json()["error"]["code"] == -32005
    future = await http.post("/a2a", json=rpc("ListTasks"), headers={"A2A-Version": "9.0"})
    assert future.json()["error"]["code"] == -32009
    assert not (await agent.list()).items


@pytest.mark.parametrize(("path", "version"), [("/a2a/rest", "1.0"), ("/a2a/rest/v1", "0.3")])
async def test_malformed_http_json_gets_a2a_error(http, path, version):
    http.headers["A2A-Version"] = version
    bodies = ("", "{", b"\xff", "[]", "7", "{}", '{"message": 7}', '{"message": {"role": 9}}', "[" * 100_000)
    for operation in ("send", "stream"):
        for body in bodies:
            response = await http.post(f"{path}/message:{operation}", content=body, headers=JSON)
            assert (response.status_code, response.json()["error"]["code"]) == (400, 400), (
                operation,
                body[:40],
            )
    assert (await http.post(f"{path}/message:send", data={"a": "b"})).status_code == 415
    assert (await http.get(f"{path}/tasks/x?historyLength=many")).status_code == 400
    assert (await http.get(f"{path}/tasks/x")).json()["error"]["details"][0]["reason"] == "TASK_NOT_FOUND"
    assert (await http.get(f"{path}/nothing")).json()["error"]["code"] == 404


async def test_subscription_over_the_limit_is_busy(http, agent):
    id = (await agent.pause("?")).id
    with agent.watch(id):
        response = await http.post(f"/a2a/rest/tasks/{id}:subscribe")
        error = (await http.post("/a2a", json=rpc("SubscribeToTask", id=id))).json()["error"]
    assert (response.status_code, response.json()["error"]["status"]) == (429, "RESOURCE_EXHAUSTED")
    assert error["data"][0]["metadata"]["code"] == "BUSY"


@pytest.mark.parametrize(
    ("failure", "status"), [(Refusal("STORE_UNAVAILABLE", "/private/db"), 503), (OSError("/private/db"), 500)]
)
async def test_a_failing_store_tells_the_client_no_internals(http, store, monkeypatch, failure, status):
    async def load(*_):
        raise failure

    monkeypatch.setattr(store.log, "load", load)
    over_rpc, over_rest = (
        await http.post("/a2a", json=rpc("GetTask", id="x")),
        await http.get("/a2a/rest/tasks/x"),
    )
    assert (over_rpc.json()["error"]["code"], over_rest.status_code) == (-32603, status)
    assert "private" not in over_rpc.text + over_rest.text


def test_shutdown_ends_a_subscription_cleanly(home):
    with (
        serve_process(home, "--no-auth") as server,
        httpx.Client(base_url=server.url, headers={"A2A-Version": "1.0"}, timeout=60) as http,
    ):
        task = http.post("/a2a/rest/message:send", json={"message": message({"text": "?"})}).json()["task"]
        with http.stream("POST", f"/a2a/rest/tasks/{task['id']}:subscribe") as response:
            lines = response.iter_lines()
            assert "TASK_STATE_INPUT_REQUIRED" in next(lines)
            server.process.terminate()
            assert not [line for line in lines if line.startswith("data:")]
        server.process.wait(60)
