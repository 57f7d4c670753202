"""Who is offered the card, and what its tool takes."""

import json

import pytest

from pausemesh.core import Caller
from pausemesh.server.mcp.app import build_server
from pausemesh.server.settings import load_settings
from pausemesh.server.wiring import open_service
from support import repos
from support.mcp import MODERN, REVISIONS
from support.mcp_wire import TASKS, host_of

APPS = {"extensions": {"io.modelcontextprotocol/ui": {"mimeTypes": ["text/html;profile=mcp-app"]}}}
CARD, URI = "pausemesh/card", "ui://pausemesh/card.html"
DEPLOY = {"message": "Deploy?", "action": {"name": "deploy", "arguments": {}}}
APPROVE = {"decision": "approve"}


async def tool(host, name, **arguments):
    return await host.ask("tools/call", name=name, arguments=arguments)


async def shown(host, **request):
    card = (await tool(host, "pause", **request))["_meta"][CARD]
    return {"id": card["id"], "receipt": card["receipt"]}


@pytest.mark.parametrize("revision", REVISIONS)
async def test_receipt_from_meta_works_in_another_process(server, server_for, revision):
    async with host_of(server, revision, APPS) as host:
        tools = {each["name"]: each for each in (await host.ask("tools/list"))["tools"]}
        assert URI in [each["uri"] for each in (await host.ask("resources/list"))["resources"]]
        result = await tool(host, "pause", **DEPLOY)
        card = result.pop("_meta")[CARD]
        assert "receipt" not in json.dumps([result, await tool(host, "wait", id=card["id"], seconds=0)])
    assert card["receipt"] not in json.dumps(result)
    assert tools["answer_card"]["_meta"]["ui"]["visibility"] == ["app"]
    assert result["structuredContent"]["asked_via"] == "mcp-app"
    sent = {"id": card["id"], "receipt": card["receipt"]}
    async with host_of(await server_for(Caller("local", "host")), revision, APPS) as host:
        once = (await tool(host, "answer_card", **sent, content=APPROVE))["structuredContent"]
        late = (await tool(host, "answer_card", **sent, content={"decision": "deny"}))["structuredContent"]
    assert (once["approved"], once["first"], once["answered_by"]["via"]) == (True, True, "mcp-app")
    assert late == {**once, "first": False}


@pytest.mark.parametrize(("role", "capabilities"), [("host", {}), ("agent", APPS)])
async def test_cards_need_the_apps_capability(server, server_for, role, capabilities):
    async with host_of(server, MODERN, APPS) as host:
        sent = await shown(host, **DEPLOY) | {"content": APPROVE}
    async with host_of(await server_for(Caller("local", role)), MODERN, capabilities) as host:
        seen = [
            await host.ask("tools/list"),
            await host.ask("resources/list"),
            await tool(host, "pause", **DEPLOY),
        ]
        assert not [word for word in ("answer_card", "load_card", "ui://", CARD) if word in json.dumps(seen)]
        assert (await host.error("resources/read", uri=URI))["data"]["code"] == "NOT_FOUND"
        for name in ("answer_card", "load_card"):
            assert "No such tool" in (await host.error("tools/call", name=name, arguments=sent))["message"]


async def test_a_receipt_answers_only_its_own_question_as_shown(server, server_for, approver, monkeypatch):
    async def code(host, **sent):
        result = await tool(host, "answer_card", **{"content": APPROVE} | sent)
        return result["structuredContent"]["error"]["code"]

    async with host_of(server, MODERN, APPS) as host:
        one, other = await shown(host, **DEPLOY), await shown(host, **DEPLOY)
        for receipt in (None, "", "é", 7, other["receipt"], one["receipt"][:-1]):
            assert await code(host, id=one["id"], receipt=receipt) == "NOT_ALLOWED"
        assert await code(host, **one, content={}) == "INVALID_ANSWER"
    # Without authentication every name sees every pause, so only the receipt tells them apart.
    async with host_of(await server_for(Caller("other", "unchecked")), MODERN, APPS) as host:
        assert await code(host, **one) == "NOT_ALLOWED"
    monkeypatch.setattr("pausemesh.adapters.mcp.cards.visible", lambda text, **_: text.upper())
    async with host_of(server, MODERN, APPS) as host:
        assert await code(host, **one) == "NOT_ALLOWED"
    assert {view.status for view in (await approver.list()).items} == {"pending"}


@pytest.mark.parametrize(
    "request_",
    [
        {**DEPLOY, "approvals": 2},
        {**DEPLOY, "ask": False},
        {"message": "Sign in", "url": "https://login.example.com/"},
        {"message": "Key?", "schema": {"properties": {"key": {"type": "string", "format": "password"}}}},
    ],
)
async def test_no_receipt_is_issued_for_what_a_card_may_not_ask(server, request_):
    async with host_of(server, MODERN, APPS) as host:
        result = await tool(host, "pause", **request_)
        loaded = await tool(host, "load_card", id=result["structuredContent"]["id"])
    assert ("receipt" in loaded["_meta"][CARD]) == ("ask" in request_)  # `resume` may yet ask that one.
    assert "receipt" not in result["_meta"][CARD]
    assert "asked_via" not in result["structuredContent"]


async def test_card_is_never_delayed_by_a_task(server, approver):
    async with host_of(server, MODERN, {"extensions": APPS["extensions"] | TASKS["extensions"]}) as host:
        assert (await approver.get((await shown(host, **DEPLOY))["id"])).asked_via == "mcp-app"
    async with host_of(server, "2025-11-25", APPS) as host:
        assert (await approver.get((await host.pause_as_task(**DEPLOY))["taskId"])).asked_via is None


@pytest.mark.parametrize("revision", REVISIONS)
async def test_a_model_that_is_shown_the_cards_tools_still_cannot_answer(server, approver, revision):
    async with host_of(server, revision, APPS) as host:
        view = json.loads((await tool(host, "pause", **DEPLOY))["content"][0]["text"])
        assert f"pausemesh show {view['id']}" in view["next"]
        loaded = await tool(host, "load_card", id=view["id"])
        receipt = loaded.pop("_meta")[CARD]["receipt"]
        assert not [part for part in receipt.split(".") if part in json.dumps(loaded)]
        assert (await tool(host, "answer_card", id=view["id"], content=APPROVE))["isError"]
        assert (await approver.get(view["id"])).status == "pending"
        await tool(host, "answer_card", id=view["id"], receipt=receipt, content=APPROVE)
        assert "receipt" not in (await tool(host, "load_card", id=view["id"]))["_meta"][CARD]
    assert (await approver.get(view["id"])).approved


async def test_a_card_loads_nothing_of_another_owner(server, server_for):
    async with host_of(server, MODERN, APPS) as host:
        id = (await shown(host, **DEPLOY))["id"]
    async with host_of(await server_for(Caller("other", "host")), MODERN, APPS) as host:
        result = await tool(host, "load_card", id=id)
    assert result["structuredContent"]["error"]["code"] == "NOT_FOUND"
    assert CARD not in result.get("_meta", {})


async def test_a_question_about_a_workspace_goes_to_the_inbox(tmp_path):
    repo = repos.repository(tmp_path / "work", {"app.py": "replicas = 2\n"})
    settings = load_settings(workspace_roots=[repo])
    async with open_service(settings) as service:
        server = await build_server(service, lambda _: Caller("local", "host"), settings)
        async with host_of(server, MODERN, APPS) as host:
            view = (await tool(host, "pause", **DEPLOY, workspace=str(repo)))["structuredContent"]
            card = (await tool(host, "load_card", id=view["id"]))["_meta"][CARD]
    assert view.get("asked_via") != "mcp-app"
    assert "receipt" not in card
    assert "files" in card["stands"]


async def test_a_choice_can_be_declined_with_a_comment(server):
    async with host_of(server, MODERN, APPS) as host:
        sent = await shown(host, message="Region?", choices=["eu", "us"])
        both = await tool(host, "answer_card", **sent, content={"0": "eu", "instead": "Use ap."})
        declined = await tool(host, "answer_card", **sent, content={"decision": "none", "instead": "Use ap."})
    assert (both["isError"], declined["structuredContent"]["reason"]) == (True, "Use ap.")
