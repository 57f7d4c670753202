"""`approvals` above 1, at the command line and over REST, A2A and AG-UI."""

import pytest

from pausemesh.core import Caller, Continuations
from pausemesh.store import open_store
from support import ag_ui
from support.a2a import a2a_client, send
from support.cli import cli, cli_json
from support.http import bearer, serving
from support.rest import pause, refused, rest

DEPLOY = {"name": "deploy", "arguments": {"replicas": 2}}
YES = {"approved": True}


def names(view):
    return [each["name"] for each in view["approved_by"]]


async def test_command_line_can_only_deny(where):
    id = cli_json("pause", "Go?", "--kind", "approval", "--approvals", "2")["id"]
    async with open_store(where) as store:
        await Continuations(store, Caller("ana", "approver")).resume(id, YES)
    shown = cli("show", id).stdout
    assert "approvals    1 of 2\napproved by  ana via python" in shown
    assert "1 of 2" in cli("list").stdout
    _, asked, counted = cli("history", id).stdout.splitlines()
    assert "approvals: 2" in asked
    assert "Approved  ana" in counted
    said = cli("approve", id, exits=1, at_terminal=True, input="y\n").stderr
    assert "NOT_ALLOWED" in said
    assert "Approve?" not in said
    assert cli_json("deny", id)["approved"] is False


async def test_rest_counts_each_approver_once(store):
    async with rest(store) as api:
        _, path = await pause(api.bot, action=DEPLOY, approvals=2)
        edit = {"answer": YES | {"arguments": {}}}
        assert refused(await api.ops.post(f"{path}/resume", json=edit)) == (422, "INVALID_ANSWER")
        for first in (True, False):
            view = (await api.ops.post(f"{path}/resume", json={"answer": YES})).json()
            assert (view["status"], view["first"], names(view)) == ("pending", first, ["ops"])
        assert refused(await api.bot.post(f"{path}/claim")) == (409, "STILL_PENDING")
        for protocol in ("a2a", "ag-ui"):
            losses = (await api.bot.get(f"{path}/projections/{protocol}")).json()["losses"]
            assert [loss["field"] for loss in losses].count("approvals") == 1
        ana = bearer(await api.server.key("ana", "approver"))
        view = (await api.nobody.post(f"{path}/resume", json={"answer": YES}, headers=ana)).json()
        assert (view["work"], names(view)) == ("unclaimed", ["ops", "ana"])
        schemas = (await api.nobody.get("/openapi.json")).json()["components"]["schemas"]
        assert "how many people" in schemas["PauseRequest"]["properties"]["approvals"]["description"]
        assert {"approvals", "approved_by"} <= schemas["Continuation"]["properties"].keys()


@pytest.mark.parametrize(("approved", "end"), [(True, "COMPLETED"), (False, "REJECTED")])
async def test_an_a2a_task_needs_input_until_the_last_person_answers(store, approved, end):
    async with serving(store, doors=["a2a"]) as server:
        async with a2a_client(server.url, await server.key("bot", "agent")) as bot:
            id = (await send(bot, {"message": "Go?", "action": DEPLOY, "approvals": 2}))["id"]
        async with a2a_client(server.url, await server.key("ops", "approver")) as ops:
            for _ in range(2):
                status = (await send(ops, {"answer": YES}, taskId=id))["status"]
                data = status["message"]["parts"][1]["data"]
                assert (status["state"], names(data)) == ("TASK_STATE_INPUT_REQUIRED", ["ops"])
                assert "arguments" not in data["answer_schema"]["properties"]
        async with a2a_client(server.url, await server.key("ana", "approver")) as ana:
            task = await send(ana, {"answer": {"approved": approved}}, taskId=id)
            assert task["status"]["state"] == f"TASK_STATE_{end}"


async def test_ag_ui_interrupt_stays_open_until_the_last_approval(store, agent):
    id = (await agent.pause("Go?", action=DEPLOY, approvals=2, thread="t")).id
    async with serving(store, doors=["ag-ui"]) as server:
        ops, ana = [await server.key(name, "approver") for name in ("ops", "ana")]
        for key in (ops, ana):
            (interrupt,) = ag_ui.interrupts(await ag_ui.run(server.url, key, "t"))
            assert "editedArgs" not in interrupt["responseSchema"]["properties"]
        for first in (True, False):
            events = await ag_ui.run(server.url, ops, "t", ag_ui.resolved(id, YES))
            (interrupt,) = ag_ui.interrupts(events)
            assert names(interrupt["metadata"]["pausemesh"]) == ["ops"]
            assert events[-1]["result"]["continuations"][0]["first"] is first
        for key in (ana, ops):
            assert ag_ui.interrupts(await ag_ui.run(server.url, key, "t", ag_ui.resolved(id, YES))) == []
    assert [event.type for event in await agent.history(id)] == ["paused", "approved", "resumed"]
