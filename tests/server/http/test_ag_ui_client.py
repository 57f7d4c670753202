"""The official `@ag-ui/client`, and the examples of the docs."""

import json
import os

import anyio
import pytest

from support.ag_ui import cancelled, resolved
from support.docs import example
from support.http import serving
from support.node import FOLDER, node_script

pytestmark = pytest.mark.slow

DEPLOY = {"name": "deploy", "arguments": {"replicas": 2}}


async def output(command, cwd=None, **env):
    done = await anyio.run_process(command, cwd=cwd, env=os.environ | env, check=False)
    # The client warns here of whatever it had to strip from an event.
    assert (done.returncode, done.stderr.decode("utf-8")) == (0, "")
    return done.stdout.decode("utf-8")


async def test_official_client_completes_an_interrupt(store, agent):
    deploy = (await agent.pause("Deploy?", action=DEPLOY, thread="t")).id
    limit = (await agent.pause("Limit?", schema={"type": ["integer", "null"]}, thread="t")).id
    sign_in = (await agent.pause("Sign in", url="https://login.example.com/", thread="t")).id
    edit = resolved(deploy, {"approved": True, "editedArgs": {"replicas": 1}})
    batch = [edit, resolved(limit, None), resolved(sign_in, {})]
    runs = [
        {"runId": "old"},
        {"reload": True},
        {"resume": [edit, resolved(limit, "many"), resolved(sign_in, {})]},
        {"resume": batch},
        {"resume": batch, "runId": "old"},
        {"resume": [cancelled(sign_in)]},
    ]
    async with serving(store, doors=["ag-ui"]) as server:
        command = node_script("ag_ui.mjs", f"{server.url}/ag-ui", "t", json.dumps(runs))
        seen = json.loads(await output(command, KEY=await server.key("ops", "approver")))
    shown, reloaded, refused, answered, repeated, finished = seen

    assert [each["id"] for each in shown["pending"]] == [deploy, limit, sign_in]
    assert reloaded == shown
    assert (refused["error"], refused["pending"]) == ("INVALID_ANSWER", shown["pending"])
    assert [each["id"] for each in answered["pending"]] == [sign_in]
    assert (repeated["error"], repeated["messages"]) == (None, answered["messages"])
    assert (finished["pending"], finished["state"]) == ([], {"pausemesh": {"pending": []}})
    call, result = finished["messages"]
    assert json.loads(call["toolCalls"][0]["function"]["arguments"]) == DEPLOY["arguments"]
    assert json.loads(result["content"]) == {"status": "resumed", "approved": True, "work": "unclaimed"}
    assert (await agent.get(deploy)).action["arguments"] == {"replicas": 1}
    assert (await agent.get(limit)).to_json()["answer"] is None
    assert [len(await agent.history(id)) for id in (deploy, limit, sign_in)] == [2, 2, 2]


async def test_the_javascript_example_of_the_docs_approves_with_an_edit(store, agent):
    view = await agent.pause("Deploy billing?", action=DEPLOY, thread="release-42")
    node = node_script("ag_ui.mjs")[0]
    async with serving(store, doors=["ag-ui"]) as server:
        code = example("reference/ag-ui.md", "Example", "js", url=server.url)
        key = await server.key("ops", "approver")
        printed = await output([node, "--input-type=module", "-e", code], FOLDER, KEY=key)
    assert printed.splitlines() == ["tool_call Deploy billing?", "resumed { replicas: 1 }"]
    assert (await agent.get(view.id)).approved
