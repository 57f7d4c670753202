"""A user's own server against a team's, with a key that vouches for people."""

import csv
import io
import json

import pytest

import pausemesh
from support.a2a import a2a_client, send
from support.ag_ui import official_client, resolved
from support.apps import ANN, Shop
from support.cli import cli, cli_json, cli_refusal
from support.http import serve_process
from support.mcp import Person
from support.mcp_http import connect_http
from support.refusals import refusing

pytestmark = pytest.mark.slow

YES = {"approved": True}


@pytest.fixture(scope="module")
def team(tmp_path_factory):
    folder = tmp_path_factory.mktemp("team")
    env = {"PAUSEMESH_HOME": str(folder)}
    key = cli_json("key", "add", "webapp", "--role", "agent", "--vouches-for", "*@example.com", env=env)[
        "key"
    ]
    app = {"PAUSEMESH_HOME": str(tmp_path_factory.mktemp("app")), "PAUSEMESH_API_KEY": key}
    with serve_process(folder) as server, Shop(folder, PAUSEMESH_URL=server.url, **app) as shop:
        shop.server, shop.key = server, key
        yield shop.start()


async def over_mcp(shop, user, order):
    async with connect_http(shop.url, user, person=Person({"decision": "approve"})) as client:
        return (await client.call_tool("refund", {"order": order, "amount": 40})).model_dump()


async def over_ag_ui(shop, user, order):
    with official_client(f"{shop.url}/ag-ui") as run:
        (interrupt,) = run(user, say=json.dumps([["refund", {"order": order, "amount": 40}]])).pending
        return vars(run(user, resolved(interrupt["id"], YES)))


async def over_a2a(shop, user, order):
    async with a2a_client(shop.url, user) as client:
        return await send(client, {"answer": YES}, taskId=(await send(client, f"task {order} 40"))["id"])


PROTOCOLS = {"mcp-form": over_mcp, "ag-ui": over_ag_ui, "a2a": over_a2a}


@pytest.mark.parametrize("via", PROTOCOLS)
async def test_the_audit_names_the_person_and_the_key(team, order, via):
    assert "Refunded 40" in json.dumps(await PROTOCOLS[via](team.forget(), ANN, order))
    audit = cli("export", "--audit", env={"PAUSEMESH_HOME": str(team.folder)}).stdout
    (row,) = [row for row in csv.DictReader(io.StringIO(audit)) if row["id"] == team.question.id]
    assert (row["answered_by"], row["answered_via"], row["vouched_by"]) == (
        f"{ANN} (webapp)",
        via,
        "key webapp",
    )
    assert (team.ran, row["outcome"]) == ([[order, 40]], "done")


@pytest.mark.parametrize("via", PROTOCOLS)
async def test_a_person_outside_the_keys_pattern_is_refused(team, order, via):
    told = json.dumps(await PROTOCOLS[via](team.forget(), "eve@partner.test", order))
    assert "may not answer for 'eve@partner.test'" in told
    assert (team.ran, team.question.status) == ([], "pending")


def answer_as(mesh, id, name=ANN, **more):
    return mesh.perform("resume", {"id": id, "answer": YES, "person": {"name": name, **more}})


def test_a_key_answers_only_its_own_questions_and_only_if_it_vouches(team):
    with (
        pausemesh.connect(url=team.server.url, api_key=team.key) as app,
        pausemesh.connect(url=team.server.url, api_key=team.server.key("bot", "agent")) as bot,
    ):
        id = bot.pause("Deploy?", action={"name": "deploy"}).id
        with refusing("NOT_FOUND"):
            answer_as(app, id)
        with refusing("NOT_ALLOWED"):
            answer_as(bot, id)
        assert bot.get(id).status == "pending"


@pytest.mark.parametrize(
    "name", ["ann@example.com.evil.test", "ann@evil-example.com", "*@example.com", "ann"]
)
def test_a_name_that_only_resembles_the_pattern_is_refused(team, name):
    with pausemesh.connect(url=team.server.url, api_key=team.key) as app, refusing("NOT_ALLOWED"):
        answer_as(app, app.pause("Deploy?", action={"name": "deploy"}).id, name)


def test_a_key_cannot_pass_for_the_inbox_or_for_a_revoked_person(team):
    cli("key", "revoke", "gone@example.com", env={"PAUSEMESH_HOME": str(team.folder)})
    with pausemesh.connect(url=team.server.url, api_key=team.key) as app:
        id = app.pause("Deploy?", action={"name": "deploy"}).id
        with refusing("INVALID_REQUEST"):
            answer_as(app, id, via="inbox")
        with refusing("NOT_ALLOWED"):
            answer_as(app, id, "Gone@example.com")


async def test_a_model_cannot_vouch_even_with_such_a_key(team):
    async with connect_http(team.server.url, team.key) as client:
        paused = await client.call_tool("pause", {"message": "Deploy?", "action": {"name": "deploy"}})
        given = {"id": paused.structured_content["id"], "answer": YES, "person": {"name": ANN}}
        assert (await client.call_tool("resume", given)).is_error
    assert team.inbox.get(given["id"]).status == "pending"


def test_a_rotated_key_still_vouches():
    cli("key", "add", "app", "--role", "agent", "--vouches-for", "*@example.com, bo")
    assert cli_json("key", "add", "app", "--role", "agent")["vouches_for"] == ["*@example.com", "bo"]
    assert "app (vouching for *@example.com and bo)" in cli("key", "list").stdout


@pytest.mark.parametrize(
    ("role", "pattern"), [("approver", "*"), ("agent", "a*"), ("agent", "*@"), ("agent", "")]
)
def test_a_pattern_that_cannot_work_is_refused(role, pattern):
    assert cli_refusal("key", "add", "app", "--role", role, "--vouches-for", pattern) == "INVALID_REQUEST"
