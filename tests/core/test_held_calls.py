"""What `core` knows of a tool call that a gate holds: who still waits, earlier denials, and remembering."""

from datetime import timedelta

import pytest

from pausemesh.core import Refusal
from pausemesh.core.remembering import OFFERED, offer
from pausemesh.library.call import GatedCall

YES = {"approved": True}
ENV = {"kind": "file", "name": ".env", "saved": False}
MINE, THEIRS = ({"kind": "commit", "name": "x", "commit": id, "own": id == "a"} for id in "ab")


def call(command="rm .env", *, tool="shell", scope="/app", rules=("delete",), losses=(ENV,), **origin):
    return GatedCall(
        message="May it?",
        scope=scope,
        action={"name": tool, "arguments": {"command": command}},
        origin={"gate": "hook", **OFFERED, **origin},
        losses=losses,
        adopts=False,
        fields={"demands": [{"rule": each} if isinstance(each, str) else each for each in rules]},
    ).request


async def remembered(agent, person, asked):
    view = await agent.perform("pause", asked)
    return await person.resume(view.id, YES, remember="8h")


async def test_the_view_says_until_when_the_agent_waits(agent, clock):
    asked = call()
    view = await agent.perform("pause", asked | {"gate": asked["gate"] | {"waits": "30m"}})
    assert (view.agent_waits_until, view.agent_has_left) == (view.created_at + timedelta(minutes=30), None)
    clock.advance(seconds=20)
    await agent.perform("waiting", {"id": view.id, "seconds": 1780})
    clock.advance(seconds=20)
    assert (await agent.get(view.id)).agent_waits_until == view.agent_waits_until


async def test_an_agent_that_falls_silent_has_left(agent, clock):
    view = await agent.perform("pause", call())
    await agent.perform("waiting", {"id": view.id, "seconds": "30m"})
    clock.advance(seconds=31)
    assert (await agent.get(view.id)).agent_has_left


async def test_a_question_mentions_a_recent_denial_under_the_same_rule(agent, person, clock):
    denied = await agent.perform("pause", call("git push --force", rules=["force-push"]))
    await person.resume(denied.id, {"approved": False})
    assert denied.id in (await agent.perform("pause", call("git push -f", rules=["force-push"]))).message
    assert denied.id not in (await agent.perform("pause", call())).message
    clock.advance(days=2)
    assert denied.id not in (await agent.perform("pause", call("git push +x", rules=["force-push"]))).message


@pytest.mark.parametrize(
    ("other", "passes"),
    [
        (call(conversation="another"), True),
        (call(losses=[]), True),
        (call("rm .env.local"), False),
        (call(scope="/other"), False),
        (call(losses=[ENV, {"kind": "file", "name": "notes", "saved": True}]), False),
        (call(rules=["delete", "mine"]), False),
        (call(rules=[{"rule": "delete", "to": ["ann"]}]), False),
        (call(gate="guard"), False),
        (call(environment="production"), False),
    ],
)
async def test_a_remembered_approval_covers_only_the_same_call(agent, person, other, passes):
    await remembered(agent, person, call())
    assert bool(await agent.remembered(other)) == passes


async def test_a_remembered_force_push_removes_nobody_elses_commits(agent, person):
    await remembered(agent, person, call("git push -f", losses=[]))
    assert await agent.remembered(call("git push -f", losses=[MINE]))
    assert not await agent.remembered(call("git push -f", losses=[MINE, THEIRS]))


async def test_a_remembered_tool_takes_other_arguments_that_trigger_no_further_rule(agent, person):
    view = await remembered(agent, person, call("5", tool="billing/refund", losses=[]))
    assert "any arguments" in offer(view)
    assert await agent.remembered(call("7", tool="billing/refund", losses=[]))
    assert not await agent.remembered(
        call("9000", tool="billing/refund", losses=[], rules=["delete", "large"])
    )
    assert not await agent.remembered(call("5", tool="billing/charge", losses=[]))


async def test_a_remembered_approval_ends_on_time(agent, person, clock):
    await remembered(agent, person, call())
    clock.advance(hours=7, minutes=59)
    assert await agent.remembered(call())
    clock.advance(minutes=1)
    assert not await agent.remembered()


@pytest.mark.parametrize("end", ["forget", "stop"])
async def test_a_person_can_end_a_remembered_approval(agent, person, end):
    view = await remembered(agent, person, call())
    assert (await getattr(person, end)(view.id)).remembered_until is None
    assert not await agent.remembered()


@pytest.mark.parametrize(
    ("asked", "answer", "lasts"),
    [
        (call(), YES, "31d"),
        (call(), {"approved": False}, "8h"),
        (call(), YES | {"arguments": {"command": "ls"}}, "8h"),
        (call(remember="no"), YES, "8h"),
        (call(losses=[THEIRS]), YES, "8h"),
        (call(losses=[{"kind": "other", "name": "whatever is in $X"}]), YES, "8h"),
        (call(rules=[{"rule": "delete", "via": ["python"]}]), YES, "8h"),
    ],
)
async def test_what_cannot_be_remembered_leaves_the_question_open(agent, person, asked, answer, lasts):
    view = await agent.perform("pause", asked)
    with pytest.raises(Refusal, match="still open"):
        await person.resume(view.id, answer, remember=lasts)
    assert ((await agent.get(view.id)).status, await agent.remembered()) == ("pending", [])
