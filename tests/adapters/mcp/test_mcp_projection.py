import json
from dataclasses import replace

import pytest
from mcp_types.methods import parse_server_request

from pausemesh.adapters.mcp import Binding, check_reply, our_binding, project, prompt_for, receipt_for
from pausemesh.core import Refusal

pytestmark = pytest.mark.anyio

OLD = "2025-11-25"


def lost(projection):
    return {loss.field for loss in projection.losses}


async def test_a_projection_uses_the_given_task_id(agent):
    view = await agent.pause("Region?", choices=["eu", "us"], note="Then deploy")
    theirs = project(view, Binding(OLD, "job-7"))
    request = theirs.payload["request"]
    parse_server_request(request["method"], OLD, request["params"])
    assert request["params"]["_meta"] == {"io.modelcontextprotocol/related-task": {"taskId": "job-7"}}
    assert (theirs.payload["task"]["taskId"], lost(theirs)) == ("job-7", {"thread", "note", "expires_at"})
    ours = project(view, our_binding(view)).payload
    assert (ours["task"]["taskId"], list(ours["task"]["inputRequests"].values())) == (
        view.id,
        [ours["request"]],
    )
    plain = project(view, Binding(OLD, None))
    assert (set(plain.payload), lost(plain)) == ({"request", "result"}, set())
    assert view.token not in json.dumps([theirs.to_json(), ours, plain.to_json()])


async def test_losses_are_listed(agent, person):
    nested = await agent.pause("Plan?", schema={"type": "object", "properties": {"a": {"type": "object"}}})
    assert lost(project(nested, Binding("2025-06-18", "job-7"))) == {"schema", "task_id"}
    link = await agent.pause("Sign in", url="https://example.com/")
    assert lost(project(link, Binding(OLD, None))) == {"url", "answer"}
    assert project(link, Binding(OLD, None), url_hosts=["example.com"]).payload["request"]["params"]["url"]
    denied = await person.resume((await agent.pause("Go?", kind="approval")).id, {"approved": False})
    assert lost(project(denied, our_binding(denied))) == {"approved"}


@pytest.mark.parametrize("binding", [Binding("2030-01-01", None), Binding(OLD, "")])
async def test_a_bad_binding_is_refused(agent, binding):
    with pytest.raises(Refusal, match="INVALID_REQUEST"):
        project(await agent.pause("Name?"), binding)


async def test_a_reply_must_match_its_receipt(agent):
    view, binding = await agent.pause("Name?"), Binding(OLD, "job-7")
    receipt = receipt_for(prompt_for(view, OLD), view, "local", task_id="job-7")
    reply = {"action": "accept", "content": {"answer": "x"}}
    assert check_reply(receipt, view, "local", binding, reply).value == "x"
    assert check_reply(receipt, view, "other", binding, reply) is None
    assert check_reply(receipt, view, "local", Binding(OLD, "job-8"), reply) is None
    assert check_reply(receipt, replace(view, message="Age?"), "local", binding, reply) is None
    assert check_reply(receipt, view, "local", binding, {"action": "accept", "content": "x"}) is None
