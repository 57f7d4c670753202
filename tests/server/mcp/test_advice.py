"""What the model is told."""

import json

import pytest

from pausemesh.core import Caller, Continuations
from support.http import serving
from support.mcp import MODERN, REVISIONS, Person, call, connect, refusal
from support.mcp_http import connect_http

DEPLOY = {"message": "Deploy?", "action": {"name": "deploy", "arguments": {"replicas": 9}}}


@pytest.fixture
async def client(server):
    async with connect(server) as client:
        yield client


async def test_next_mentions_edits_until_the_claim(client, approver):
    id = (await call(client, "pause", **DEPLOY))["id"]
    await approver.resume(id, {"approved": True, "comment": "After six.", "arguments": {"replicas": 2}})
    for tool in ("wait", "claim"):
        told = (await call(client, tool, id=id))["next"]
        assert "edited the arguments" in told
        assert "answer.comment" in told


async def test_a_denial_points_to_its_reason(client, approver):
    id = (await call(client, "pause", **DEPLOY))["id"]
    await approver.resume(id, {"approved": False, "comment": "Not on a Friday."})
    assert "reason is in `answer.comment`" in (await call(client, "wait", id=id))["next"]


@pytest.mark.parametrize("pinned", [False, True])
async def test_first_approvers_comment_reaches_the_model(client, store, pinned):
    id = (await call(client, "pause", **DEPLOY, approvals=2))["id"]
    ann, bob = (Continuations(store, Caller(name, "approver")) for name in ("ann", "bob"))
    await ann.pin(id, pinned=pinned)
    await ann.resume(id, {"approved": True, "comment": "Only after the backup."})
    await bob.resume(id, {"approved": True})
    views = [await call(client, "wait", id=id), *(await call(client, "list", full=True))["items"]]
    views += [(await refusal(client, "cancel", "ALREADY_RESUMED", id=id))["continuation"]]
    for view in [*views, await call(client, "claim", id=id)]:
        assert [(each["by"]["name"], each["text"]) for each in view["comments"]] == [
            ("ann", "Only after the backup.")
        ]
        assert "`comments`" in view["next"]


async def test_only_an_input_without_a_secret_may_be_asked_in_the_chat(client):
    secret = {"message": "PIN?", "schema": {"type": "string", "format": "password"}}
    views = [await call(client, "pause", **asked) for asked in ({"message": "Region?"}, secret, DEPLOY)]
    assert ["in the chat" in view["next"] for view in views] == [True, False, False]


async def test_over_http_next_has_the_link(store):
    async with serving(store) as server:
        key = await server.key("bot", "agent")
        async with connect_http(server.url, key, MODERN) as client:
            view = await call(client, "pause", **DEPLOY)
            again = await call(client, "wait", id=view["id"], seconds=0)
    assert all(each["next"].endswith(f"{server.url}/inbox/{view['id']}") for each in (view, again))


async def test_the_same_pause_again_points_to_the_first(server, client):
    first = await call(client, "pause", **DEPLOY)
    for other in ({"message": "Deploy now?"}, {"thread": "t"}, {"action": {"name": "deploy"}}):
        assert "same_as" not in await call(client, "pause", **DEPLOY | other)
    async with connect(server, person=Person({"decision": "approve"})) as with_forms:
        answered = await call(with_forms, "pause", **DEPLOY)
    for again in (answered, await call(client, "pause", **DEPLOY)):
        assert again["same_as"] == first["id"]
        assert first["id"] in again["next"]
    assert "same_as" not in first


async def test_a_gates_question_is_not_listed_shown_or_claimed(client, agent, approver):
    own = await agent.pause("Region?")
    for number in range(30):
        gated = await agent.perform("pause", DEPLOY | {"call": str(number)})
    await approver.resume(gated.id, {"approved": True})
    assert [row["id"] for row in (await call(client, "list", limit=1))["items"]] == [own.id]
    for tool in ("wait", "resume", "claim", "cancel"):
        await refusal(client, tool, "NOT_FOUND", id=gated.id)
    assert [each.name for each in (await client.list_resources()).resources] == [own.id]
    assert (await agent.claim(gated.id)).work == "held"


async def test_enum_and_boolean_arguments_ignore_case(client):
    paused = await call(client, "pause", message="Go?", kind="Approval", ask="False")
    assert (paused["kind"], len((await call(client, "list", status="PENDING"))["items"])) == ("approval", 1)


async def test_an_unknown_status_is_refused_with_the_allowed_ones(client):
    said = (await refusal(client, "list", "INVALID_REQUEST", status="open"))["error"]["message"]
    assert said == "`status`: input should be 'pending', 'resumed', 'cancelled', 'expired' or 'all'."


async def test_the_rows_of_a_list_are_short(client):
    for _ in range(19):
        await call(client, "pause", **DEPLOY, ask=False)
    short, full = [json.dumps(await call(client, "list", full=full)) for full in (False, True)]
    assert len(short) < len(full) / 3
    assert json.loads(short)["items"][0]["action"] == DEPLOY["action"]


async def test_lost_claim_refusal_says_what_to_do(client, approver):
    id = (await call(client, "pause", **DEPLOY))["id"]
    await approver.resume(id, {"approved": True})
    await call(client, "claim", id=id)
    for told in (
        await refusal(client, "claim", "ALREADY_CLAIMED", id=id),
        await refusal(client, "report", "INVALID_REQUEST", id=id, outcome="done"),
        await refusal(client, "report", "STALE_CLAIM", id=id, outcome="done", claim="lost"),
    ):
        assert "check whether the work took effect" in told["continuation"]["next"]


@pytest.mark.parametrize("revision", REVISIONS)
async def test_declined_choice_passes_its_comment_to_the_model(server, revision):
    person = Person({"answer": "eu", "instead": "Use ap."}, {"instead": "Use ap."})
    async with connect(server, revision, person=person) as client:
        view = await call(client, "pause", message="Region?", choices=["eu", "us"])
    assert "not both" in person.forms[1].message
    assert (view["status"], view["reason"], "`reason`" in view["next"]) == ("cancelled", "Use ap.", True)
