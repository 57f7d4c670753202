"""An approval outlives the host that asked for it."""

import pytest

from support.real_hosts import ClaudeCode, Codex, Gemini
from support.scripted_model import DEADLINE, json_in

NOTE = "The rows are archived. Drop the table next."


@pytest.mark.parametrize("kind", [ClaudeCode, Codex, Gemini], ids=lambda kind: kind.name)
def test_a_killed_host_carries_on_after_an_approval_at_the_command_line(host, action):
    with host.headless() as (model, process):
        paused = json_in(model.use("pause", message="Drop the old table?", action=action, note=NOTE))
        assert paused["status"] == "pending"
        assert process.poll() is None
    assert process.returncode < 0

    host.pausemesh("approve", paused["id"], "--yes")

    with host.headless() as (model, process):
        (found,) = json_in(model.use("list"))["items"]
        assert (found["id"], found["approved"], found["note"]) == (paused["id"], True, NOTE)
        claimed = json_in(model.use("claim", id=found["id"]))
        assert claimed["action"] == action
        assert "ALREADY_CLAIMED" in model.use("claim", id=found["id"])
        model.use("report", id=found["id"], claim=claimed["claim"], outcome="done", result="Dropped.")
        model.say("The table is gone.")
        assert process.wait(DEADLINE) == 0

    assert host.pausemesh("show", paused["id"])["work"] == "done"
