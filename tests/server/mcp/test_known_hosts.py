"""Hosts that cut a form, as the table has them. tests/hosts checks the table against the real ones."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from rich.cells import cell_len

from pausemesh.adapters.mcp.elicitation import client_name
from pausemesh.adapters.mcp.forms import message_for
from pausemesh.adapters.mcp.hosts import Screen, Size
from pausemesh.core import Caller, Continuation, Continuations
from pausemesh.core.model import Snapshot
from pausemesh.core.values import assemble
from pausemesh.server.mcp.app import build_server
from pausemesh.server.settings import Settings
from support.mcp import MODERN, Person, call, connect
from support.mcp_wire import PROMPTS, TASKS, host_of

CLAUDE, CODEX = "claude-code", "codex-mcp-client"
SHORT = {"message": "Drop it?", "action": {"name": "sql", "arguments": {"query": "DROP TABLE customers"}}}
LONG = {"message": "Run it?", "action": {"name": "sql", "arguments": {"query": "SELECT 1; " * 200}}}
APPROVE = {"decision": "approve"}


@given(
    st.dictionaries(st.text(max_size=5), st.text('ab 漢\n"\u202e', max_size=60), max_size=3),
    st.text(min_size=1),
)
def test_offered_form_shows_the_whole_action(arguments, question):
    view = assemble(Continuation, {"message": question, "action": {"name": "run", "arguments": arguments}})
    message = message_for(view, Size(54, 4))
    if message is None:
        assert len(json.dumps(arguments)) > 54
        return
    lines = message.split("\n")
    assert len(lines) <= 4
    assert max(map(cell_len, lines)) <= 54
    shown = "".join(lines).removeprefix("Action: run").replace("<U+202E>", "\u202e").lstrip()
    assert not arguments or len(json.JSONDecoder().raw_decode(shown)[0]) == len(arguments)
    assert not arguments or [*json.JSONDecoder().raw_decode(shown)[0].values()] == [*arguments.values()]


@pytest.mark.parametrize("name", [CLAUDE, CODEX, "any other"])
async def test_action_that_would_be_cut_gets_no_form(server, name):
    person = Person(*[APPROVE] * 3)
    async with connect(server, person=person, name=name) as client:
        asked = [SHORT, LONG, {"message": "Agree? " * 200, "kind": "approval"}]
        approved = [(await call(client, "pause", **each)).get("approved", False) for each in asked]
    assert approved == [True, *[name == "any other"] * 2]
    assert person.forms[0].message.startswith('Action: sql {"query": "DROP TABLE customers"}\n')


async def test_a_form_cannot_approve_once_the_terminal_would_cut_it(store):
    size = [Size(200, 50)]
    server = await build_server(
        Continuations(store),
        lambda c: Caller("local", "host", client=client_name(c)),
        Settings(),
        screen_of=lambda host: Screen(host, size[0]),
    )

    async def shrink_and_approve():
        size[0] = Size(20, 50)
        return APPROVE

    async with connect(server, person=Person(shrink_and_approve), name=CLAUDE) as client:
        assert (await call(client, "pause", **SHORT))["status"] == "pending"


async def test_a_pause_with_a_workspace_gets_no_form(store):
    class Workspaces:
        async def capture(self, workspace, caller):
            return Snapshot(workspace=workspace, files=1, bytes=1, gaps=[])

    service, person = Continuations(store, workspaces=Workspaces()), Person()
    id = (await service.pause(**SHORT, workspace="/project")).id
    async with connect(
        await build_server(service, lambda _: Caller("local", "host"), Settings()), person=person
    ) as client:
        assert f"pausemesh inbox {id}" in (await call(client, "resume", id=id))["next"]
    assert person.forms == []


@pytest.mark.parametrize("asked", [SHORT, {"message": "Region?", "choices": ["eu", "us"]}])
async def test_in_codex_the_preselected_option_decides_nothing(server, asked):
    async def press_enter():
        name, field = min(person.forms[0].requested_schema["properties"].items())
        return {name: field["enum"][0]}

    async with connect(server, person=(person := Person(press_enter)), name=CODEX) as client:
        assert (await call(client, "pause", **asked))["status"] == "pending"


async def test_in_codex_a_comment_is_kept(server):
    async with connect(server, person=Person({"decision": "deny", "remark": "No."}), name=CODEX) as client:
        assert (await call(client, "pause", **SHORT))["answer"] == {"approved": False, "comment": "No."}


@pytest.mark.parametrize("first", [{"approved": False}, {"approved": True, "arguments": {"query": "x"}}])
async def test_late_answer_is_reported_to_person_and_model(server, approver, first):
    async def too_late():
        await approver.resume((await approver.list()).items[0].id, first)
        return APPROVE

    async with connect(server, person=(person := Person(too_late, "decline")), name=CLAUDE) as client:
        view = await call(client, "pause", **SHORT)
    assert "too late" in person.forms[1].message
    assert "by ops" in person.forms[1].message
    assert (view["answer"], "did not count" in view["next"]) == (first, True)


async def test_claude_code_runs_only_wait_as_a_task(server, approver):
    async with host_of(server, MODERN, TASKS | PROMPTS, CLAUDE) as host:
        form = await host.ask("tools/call", name="pause", arguments=SHORT)
        reply = {"requestState": form["requestState"], "inputResponses": {"answer": {"action": "decline"}}}
        view = (await host.ask("tools/call", name="pause", arguments=SHORT, **reply))["structuredContent"]
        assert "declined" in view["next"]
        read = await host.ask("tools/call", name="wait", arguments={"id": view["id"], "seconds": 0})
        task = await host.ask("tools/call", name="wait", arguments={"id": view["id"]})
        assert (read["resultType"], task["resultType"]) == ("complete", "task")
        await host.ask("tasks/cancel", taskId=task["taskId"])
        await approver.resume(view["id"], {"approved": True})
        ended = await host.ask("tasks/get", taskId=task["taskId"])
    assert (ended["taskId"], ended["result"]["structuredContent"]["approved"]) == (task["taskId"], True)
