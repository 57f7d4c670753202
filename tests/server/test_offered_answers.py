"""A surface offers Approve only to a caller from whom `core` would take it."""

import httpx2
import pytest

from pausemesh.core import Caller, Continuations
from support import ag_ui
from support.cli import cli, cli_json
from support.http import serving
from support.inbox import sign_in

DEPLOY = {"name": "deploy", "arguments": {"replicas": 2}}


@pytest.mark.parametrize(("name", "offered"), [("ana", False), ("ops", True)])
async def test_the_inbox_offers_the_asker_no_verdict(store, name, offered):
    id = (await Continuations(store, Caller("ana")).pause("Go?", action=DEPLOY)).id
    async with serving(store, doors=["inbox"]) as server, httpx2.AsyncClient() as visitor:
        await sign_in(visitor, server, name)
        page = (await visitor.get(f"{server.url}/inbox/{id}")).text
    for button in ("approve", "approve-edited", "deny"):
        assert (f'value="{button}"' in page) is offered
    assert ("Nobody answers their own request" in page) is not offered


async def test_an_ag_ui_interrupt_tells_the_agent_why_it_cannot_answer(store):
    await Continuations(store, Caller("bot")).pause("Go?", action=DEPLOY, thread="t")
    async with serving(store, doors=["ag-ui"]) as server:
        keys = [await server.key("bot", "agent"), await server.key("ops", "approver")]
        (bot,), (ops,) = [ag_ui.interrupts(await ag_ui.run(server.url, key, "t")) for key in keys]
    assert "responseSchema" not in bot
    assert "Only a person" in bot["metadata"]["pausemesh"]["why_not"]
    assert set(ops["responseSchema"]["properties"]) == {"approved", "comment", "editedArgs"}
    assert "why_not" not in ops["metadata"]["pausemesh"]


async def test_a_server_without_keys_offers_only_a_denial_of_what_several_must_approve(store, agent):
    await agent.pause("Go?", action=DEPLOY, approvals=2, thread="t")
    async with serving(store, doors=["ag-ui"], no_auth=True) as server:
        (interrupt,) = ag_ui.interrupts(await ag_ui.run(server.url, "none", "t"))
    assert interrupt["responseSchema"]["properties"]["approved"] == {"type": "boolean", "const": False}


def test_the_prompt_offers_only_a_denial_of_what_several_must_approve():
    id = cli_json("pause", "Go?", "--kind", "approval", "--approvals", "2")["id"]
    assert "can only be denied" in cli("resume", id, at_terminal=True, input="y\n").stderr
    assert cli_json("show", id)["approved"] is False
