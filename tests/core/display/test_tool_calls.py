"""What is said of a held tool call, and what can be done about one."""

import json
from datetime import timedelta

import pytest

from pausemesh.adapters.slack.blocks import SlackMessage
from pausemesh.core import Continuations, Limits, Refusal
from pausemesh.core.display.tool_calls import agent_sentences, title
from support.held_calls import YES, held, running

REPEATS = "until the agent repeats the call in that conversation, within 1 day of the approval."


@pytest.mark.parametrize(
    ("name", "arguments", "expected"),
    [
        ("shell", {"command": "rm -r\n a\x1b[2J", "cwd": "/app"}, "rm -r a<U+001B>[2J"),
        ("edit", {"paths": ["/app/.env"], "content": "A=1"}, "edit /app/.env"),
        ("billing/refund", {"amount": 5}, "billing/refund amount: 5"),
    ],
)
async def test_the_title_is_the_command_or_the_path(agent, name, arguments, expected):
    assert title(await held(agent, action={"name": name, "arguments": arguments})) == expected


async def test_a_question_that_someone_worded_keeps_its_message_as_the_title(agent):
    assert title(await agent.pause("Go?", action={"name": "shell", "arguments": {"command": "ls"}})) is None


async def test_once_the_agent_has_left_it_says_what_an_approval_does(agent, clock):
    view = await held(agent)
    assert agent_sentences(view) is None
    clock.advance(minutes=1)
    said = agent_sentences(await agent.get(view.id))
    assert said == f"The agent has stopped waiting. An approval runs nothing {REPEATS}"


async def test_the_time_to_repeat_follows_the_stores_limit(store):
    agent = Continuations(store, limits=Limits(claim_window=timedelta(hours=2)))
    assert "within 2 hours" in agent_sentences(await held(agent, waits=None))


@pytest.mark.parametrize("waits", ["30m", None])
async def test_a_dialogs_approval_is_not_said_to_serve_a_repeat(agent, waits):
    said = agent_sentences(await held(agent, waits=waits, dialog="toolu_1"))
    assert "Claude Code's own dialog" in said
    assert said.endswith("An approval serves only that one call, and no repeat of it.")


async def test_slack_says_what_an_approval_does_without_the_command(agent):
    text = json.dumps(SlackMessage(await held(agent), False, None).blocks())
    assert REPEATS in text
    assert "git push" not in text


@pytest.mark.parametrize(("operation", "more"), [("stop", {}), ("steer", {"text": "Slowly"})])
async def test_a_hooks_running_call_cannot_be_reached(agent, person, operation, more):
    view = await running(agent, person)
    with pytest.raises(Refusal, match="interrupt Claude Code"):
        await person.perform(operation, {"id": view.id, **more})
    assert (await person.get(view.id)).version == view.version


async def test_a_guards_running_call_can_be_stopped(agent, person):
    assert (await person.stop((await running(agent, person, gate="guard")).id)).stop_requested


async def test_a_hooks_call_can_be_stopped_before_it_starts(agent, person):
    view = await person.resume((await held(agent)).id, YES)
    assert (await person.stop(view.id)).work == "stopped"


async def test_a_hooks_lost_call_can_be_closed(agent, person, clock):
    view = await running(agent, person)
    clock.advance(minutes=2)
    await person.stop(view.id)
    assert (await person.history(view.id))[-1].type == "abandoned"


@pytest.mark.parametrize("gate", ["decorator", "run"])
async def test_a_gate_that_renews_its_lease_is_lost_after_a_minute_of_silence(agent, person, clock, gate):
    view = await person.resume((await held(agent, gate=gate)).id, YES)
    await agent.claim(view.id)
    clock.advance(seconds=59)
    assert (await agent.get(view.id)).work == "held"
    clock.advance(seconds=2)
    assert (await agent.get(view.id)).work == "lost"
