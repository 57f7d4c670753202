import json
import subprocess
import sys

import pytest

from pausemesh.adapters import ag_ui
from pausemesh.core import Refusal
from support.ag_ui import cancelled, resolved, validated

MINE = ag_ui.Binding("my-thread", "my-run")
DEPLOY = {"name": "deploy", "arguments": {"replicas": 2}}


def only_interrupt(projection):
    (interrupt,) = validated(projection.payload)["outcome"]["interrupts"]
    return interrupt


def lost(projection):
    return {loss.field for loss in projection.losses}


@pytest.mark.parametrize(
    ("asked", "reason", "properties"),
    [
        ({"choices": ["eu", "us"]}, "input_required", set()),
        ({"kind": "approval"}, "confirmation", {"approved", "comment"}),
        ({"action": DEPLOY}, "tool_call", {"approved", "comment", "editedArgs"}),
    ],
)
async def test_each_kind_maps_to_an_interrupt(agent, asked, reason, properties):
    view = await agent.pause("Go?", **asked)
    projection = ag_ui.project(view, MINE)
    interrupt = only_interrupt(projection)
    assert (projection.payload["threadId"], projection.payload["runId"]) == ("my-thread", "my-run")
    assert (interrupt["id"], interrupt["reason"], interrupt["message"]) == (view.id, reason, "Go?")
    assert set(interrupt["responseSchema"].get("properties", {})) == properties
    assert ("toolCallId" in interrupt) == (reason == "tool_call")


async def test_the_deadline_is_only_in_metadata(agent):
    view = await agent.pause("Go?", thread="t")
    projection = ag_ui.project(view, ag_ui.our_binding(view))
    interrupt = only_interrupt(projection)
    assert projection.payload["threadId"] == "t"
    assert "expiresAt" not in interrupt
    assert interrupt["metadata"]["pausemesh"]["expires_at"] == view.to_json()["expires_at"]
    assert "expires_at" in lost(projection)


async def test_no_token_or_claim_is_projected(agent):
    paused = await agent.pause("Go?")
    await agent.resume(paused.id, "yes", token=paused.token)
    held = await agent.claim(paused.id)
    assert paused.token not in json.dumps(ag_ui.project(paused, MINE).to_json())
    assert held.claim not in json.dumps(ag_ui.project(held, MINE).to_json())
    assert lost(ag_ui.project(held, MINE)) == {"claim", "work"}


async def test_a_url_is_shown_only_if_its_host_is_listed(agent):
    view = await agent.pause("Sign in", url="https://login.example.com/start")
    shown, hidden = ag_ui.project(view, MINE, ["login.example.com"]), ag_ui.project(view, MINE)
    assert only_interrupt(shown)["metadata"]["pausemesh"]["url"] == view.url
    assert view.url not in json.dumps(hidden.payload)
    assert lost(hidden) - lost(shown) == {"url"}


async def test_a_settled_continuation_is_a_result(agent, person):
    view = await agent.pause("Go?", action={"name": "pay", "arguments": {"cents": [2**53]}})
    projection = ag_ui.project(await person.resume(view.id, {"approved": False}), MINE)
    assert validated(projection.payload)["outcome"] == {"type": "success"}
    assert projection.payload["result"]["continuations"][0]["approved"] is False
    assert lost(projection) == {"status", "action"}


async def test_a_batch_with_custom_ids_is_applied(agent, person):
    views = [await agent.pause("Deploy?", action=DEPLOY), await agent.pause("Why?")]
    receipt = ag_ui.InterruptReceipt.from_json(ag_ui.receipt_for(views, MINE, "ops").to_json())
    entries = [cancelled(views[1].id), resolved(views[0].id, {"approved": True, "editedArgs": {"n": 1}})]
    changes = ag_ui.check_batch(receipt, entries, views, ag_ui.Binding("my-thread", "next-run"), "ops")
    withdrawn, approved = await person.settle(changes)
    assert (withdrawn.status, approved.action["arguments"]) == ("cancelled", {"n": 1})


@pytest.mark.parametrize("wrong", ["caller", "thread", "missing", "unknown", "doubled", "status", "receipt"])
async def test_a_batch_that_does_not_match_its_receipt_is_refused(agent, wrong):
    views = [await agent.pause("One?"), await agent.pause("Two?")]
    one, two = (cancelled(view.id) for view in views)
    entries = {
        "missing": [one],
        "unknown": [one, two, cancelled("other")],
        "doubled": [one, two, two],
        "status": [one, two | {"status": "skipped"}],
    }.get(wrong, [one, two])
    receipt = None if wrong == "receipt" else ag_ui.receipt_for(views, MINE, "ops")
    binding = ag_ui.Binding("other", "my-run") if wrong == "thread" else MINE
    with pytest.raises(Refusal, match="INVALID_REQUEST"):
        ag_ui.check_batch(receipt, entries, views, binding, "other" if wrong == "caller" else "ops")


async def test_an_idempotency_key_depends_only_on_the_content(agent):
    view = await agent.pause("Go?", kind="approval")
    receipt = ag_ui.receipt_for([view], MINE, "ops")

    def key(run_id, payload):
        binding = ag_ui.Binding("my-thread", run_id)
        ((_, given),) = ag_ui.check_batch(receipt, [resolved(view.id, payload)], [view], binding, "ops")
        return given["idempotency_key"]

    assert key("a", {"approved": True, "comment": "ok"}) == key("b", {"comment": "ok", "approved": True})
    assert key("a", {"approved": True}) != key("a", {"approved": False})


def test_the_adapter_needs_no_extra():
    code = "import sys; sys.modules['ag_ui'] = None; import pausemesh.adapters.ag_ui"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
