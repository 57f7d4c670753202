"""The tools and resources, in every revision, with the SDK's client as the host."""

import json

import anyio
import jsonschema_rs
import pytest
from mcp import MCPError

from pausemesh.core import Caller, Continuations
from support.mcp import REVISIONS, call, connect, refusal

DELETE = {"name": "delete", "arguments": {"path": "build"}}


@pytest.fixture(params=REVISIONS)
async def client(request, server):
    async with connect(server, request.param) as client:
        yield client


@pytest.fixture
async def approved(client, approver):
    view = await call(client, "pause", message="Delete?", action=DELETE)
    await approver.perform("resume", {"id": view["id"], "answer": {"approved": True}})
    return view["id"]


async def test_tool_schemas_stay_simple(client):
    tools = (await client.list_tools()).tools
    assert [tool.name for tool in tools] == ["pause", "resume", "cancel", "wait", "list", "claim", "report"]
    read = json.dumps(
        [{"name": t.name, "description": t.description, "inputSchema": t.input_schema} for t in tools]
    )
    assert len(read.encode()) < 6800
    assert not [keyword for keyword in ("$ref", "anyOf", "oneOf") if keyword in read]
    assert [tool.name for tool in tools if tool.annotations.read_only_hint] == ["wait", "list"]
    assert all(name in client.instructions for name in ("pause", "wait", "claim", "report", "list"))
    assert len(client.instructions) < 2000


async def test_every_output_schema_admits_a_refusal(client, approved):
    refusals = [
        await refusal(client, "cancel", "ALREADY_RESUMED", id=approved),
        await refusal(client, "wait", "NOT_FOUND", id="a" * 20),
    ]
    for tool in (await client.list_tools()).tools:
        assert all(jsonschema_rs.is_valid(tool.output_schema, content) for content in refusals)


async def test_a_pause_sent_again_with_its_key_gives_a_token_that_works(client):
    lost = await call(client, "pause", message="Region?", idempotency_key="k")
    again = await call(client, "pause", message="Region?", idempotency_key="k")
    assert (again["id"], lost["first"], again["first"]) == (lost["id"], True, False)
    assert (await call(client, "resume", id=again["id"], answer="eu", token=again["token"]))["first"] is True


@pytest.mark.parametrize("more", [{}, {"answer": "eu", "token": "t"}])
async def test_resuming_an_id_that_never_existed_creates_nothing(client, more):
    await refusal(client, "resume", "NOT_FOUND", id="a" * 20, **more)
    assert (await call(client, "list", status="all"))["items"] == []


async def test_an_agent_cannot_approve_its_own_request(client):
    view = await call(client, "pause", message="Delete?", action=DELETE)
    assert "token" not in view
    await refusal(client, "resume", "NOT_ALLOWED", id=view["id"], answer={"approved": True})
    await refusal(client, "pause", "INVALID_REQUEST", message="Delete?", kind="input", action=DELETE)
    assert [item["status"] for item in (await call(client, "list"))["items"]] == ["pending"]


@pytest.mark.parametrize(
    ("tool", "extra"),
    [
        ("claim", {"takeover": True}),
        ("claim", {"idempotency_key": "k"}),
        ("claim", {"accept_drift": True}),
        ("resume", {"via": "mcp-form"}),
        ("pause", {"asked_via": "cli"}),
    ],
)
async def test_a_model_cannot_pass_what_is_not_listed(client, approved, tool, extra):
    usual = {"message": "Why?"} if tool == "pause" else {"id": approved}
    content = await refusal(client, tool, "INVALID_REQUEST", **usual, **extra)
    assert next(iter(extra)) in content["error"]["message"]
    assert [item["work"] for item in (await call(client, "list"))["items"]] == ["unclaimed"]


async def test_bad_arguments_change_nothing(client):
    for tool, code, arguments in [
        ("pause", "INVALID_REQUEST", {}),
        ("pause", "INVALID_REQUEST", {"message": "x", "ask": "perhaps"}),
        ("pause", "INVALID_REQUEST", {"message": "x", "schema": {"type": "nonsense"}}),
        ("pause", "TOO_LARGE", {"message": "x" * 70_000}),
        ("resume", "INVALID_REQUEST", {}),
        ("wait", "INVALID_REQUEST", {"id": "a", "seconds": "soon"}),
        ("wait", "INVALID_REQUEST", {"id": "a", "seconds": "nan"}),
        ("wait", "INVALID_REQUEST", {"id": "a", "seconds": -1}),
        ("list", "INVALID_REQUEST", {"status": "open"}),
    ]:
        await refusal(client, tool, code, **arguments)
    with pytest.raises(MCPError, match="No such tool"):
        await client.call_tool("steer", {})
    assert (await call(client, "list", status="all"))["items"] == []


async def test_stringified_action_with_null_arguments_is_accepted(client):
    view = await call(client, "pause", message="Delete?", action=json.dumps(DELETE), note=None, choices=None)
    assert view["action"] == DELETE


async def test_answer_is_decoded_only_where_its_schema_needs_it(client):
    for schema, sent, answer in [
        ({"type": "object"}, '{"a": 1}', {"a": 1}),
        ({"type": "string"}, "123", "123"),
        ({"type": "null"}, None, None),
    ]:
        view = await call(client, "pause", message="What?", schema=json.dumps(schema))
        assert (await call(client, "resume", id=view["id"], token=view["token"], answer=sent))[
            "answer"
        ] == answer


async def test_an_answer_that_came_first_is_returned_at_once(client, approved):
    with anyio.fail_after(10):
        assert (await call(client, "wait", id=approved))["approved"] is True


async def test_a_deadline_that_passed_unwatched_is_seen_by_the_next_reader(client, clock):
    view = await call(client, "pause", message="Region?", expires_in="90s")
    clock.advance(seconds=91)
    assert (await call(client, "wait", id=view["id"], seconds=0))["status"] == "expired"
    await refusal(client, "resume", "EXPIRED", id=view["id"], answer="eu", token=view["token"])
    await refusal(client, "resume", "EXPIRED", id=view["id"])


async def test_wait_never_outlasts_45_seconds(client, monkeypatch):
    view = await call(client, "pause", message="Region?")
    perform, asked = Continuations.perform, []

    def without_the_wait(self, operation, arguments):
        asked.append(arguments["seconds"])
        return perform(self, operation, {**arguments, "seconds": 0.01})

    monkeypatch.setattr(Continuations, "perform", without_the_wait)
    for more in ({}, {"seconds": 600}, {"seconds": "600"}, {"seconds": 2}):
        assert (await call(client, "wait", id=view["id"], **more))["status"] == "pending"
    assert asked == [4, 45, 45, 2]


async def test_list_finds_pauses_from_other_chats(client):
    views = {
        chat: await call(client, "pause", message="Region?", thread=chat, note=f"for {chat}") for chat in "ab"
    }
    for chat, view in views.items():
        await call(client, "resume", id=view["id"], token=view["token"], answer=chat * 2)
    for chat in views:
        [item] = (await call(client, "list", thread=chat))["items"]
        assert (item["id"], item["note"], item["answer"]) == (views[chat]["id"], f"for {chat}", chat * 2)
    page = await call(client, "list", limit=1)
    rest = await call(client, "list", cursor=page["cursor"])
    assert [item["thread"] for item in page["items"] + rest["items"]] == ["b", "a"]


async def test_claim_steer_report_flow(client, approved, approver):
    await refusal(
        client, "claim", "ACTION_CHANGED", id=approved, action={**DELETE, "arguments": {"path": "src"}}
    )
    held = await call(client, "claim", id=approved, action=json.dumps(DELETE), lease="5m")
    await refusal(client, "claim", "ALREADY_CLAIMED", id=approved)
    await approver.steer(approved, text="Keep the logs.", attempt=1)
    proof = {"id": approved, "claim": held["claim"]}
    assert (await call(client, "report", **proof, outcome="progress"))["instruction"] == "steer"
    assert (await call(client, "report", **proof, outcome="done", result=[1], seen=1))["work"] == "done"


async def test_lost_work_is_not_handed_to_a_model_again(client, approved, clock):
    await call(client, "claim", id=approved)
    clock.advance(seconds=601)
    assert (await refusal(client, "claim", "OUTCOME_UNKNOWN", id=approved))["continuation"]["work"] == "lost"


async def test_continuations_and_histories_are_resources(client, approved, server_for):
    [resource] = (await client.list_resources()).resources
    templates = (await client.list_resource_templates()).resource_templates
    uris = [template.uri_template.format(id=approved) for template in templates]
    view, history = [json.loads((await client.read_resource(uri)).contents[0].text) for uri in uris]
    assert (resource.uri, view["approved"], len(history["events"])) == (uris[0], True, 2)
    async with connect(await server_for(Caller("other", "host")), client.protocol_version) as stranger:
        assert (await stranger.list_resources()).resources == []
        for uri in [*uris, "pausemesh://elsewhere"]:
            with pytest.raises(MCPError) as caught:
                await stranger.read_resource(uri)
            assert caught.value.error.data == {"code": "NOT_FOUND"}


async def test_the_text_of_a_fault_never_reaches_the_host(client, monkeypatch):
    def fail(*args):
        raise RuntimeError("sesame")

    monkeypatch.setattr(Continuations, "perform", fail)
    with pytest.raises(MCPError, match="failed unexpectedly"):
        await client.call_tool("list", {})
