"""Slack, through its real SDK, against a stand-in."""

import asyncio
import json
import socket
from contextlib import asynccontextmanager

import anyio
import pytest

from pausemesh.cli.doctor import command, team
from pausemesh.core import Caller, Continuations
from pausemesh.core.identity import revoking
from pausemesh.policy.file import PolicyFile
from pausemesh.store import open_store
from support import slack as stand_in
from support.cli import cli_json
from support.http import serving
from support.slack import buttons, texts, until, words

POLICY = """
[groups]
oncall = ["ann@example.com", "bob@example.com", "guest@example.com",
    "robot@example.com", "outsider@example.com"]
leads = ["cat@example.com"]

[[rule]]
name = "payments"
decision = "ask"
tool = "pay"
via = ["inbox"]
"""
DEPLOY = {"name": "shell", "arguments": {"command": "deploy <!channel> *now*"}}


@pytest.fixture
async def slack():
    async with stand_in.slack() as running:
        yield running


@pytest.fixture
async def agent(home):
    (home / "policy.toml").write_text(POLICY, encoding="utf-8")
    async with open_store(home / "pausemesh.db") as store:
        yield Continuations(store, policy=PolicyFile(home / "policy.toml"))


@pytest.fixture
def server(agent, slack):
    @asynccontextmanager
    async def serve(**more):
        settings = slack.settings | {"slack_show_actions": True, "public_url": "https://pause.example.com"}
        async with serving(agent, doors=[], **settings | more):
            yield

    return serve


async def test_slack_message_follows_a_pause_to_its_end(agent, slack, server):
    async with server():
        slack.busy = 1
        pause = await agent.pause("<@U1> *Ship* it?", action=DEPLOY, to=["ann@example.com"])
        message = await slack.message(pause.id)
        assert all(
            part in words(message) for part in ("<@U1> *Ship* it?", "deploy <!channel> *now*", "by ann@")
        )
        assert {type for type, _ in texts(message["blocks"])} == {"plain_text", "text", "link"}
        assert (message["text"], message["unfurl_links"]) == ("PauseMesh: Approval needed", False)
        assert '"user_id": "ann"' in json.dumps(message)

        for user in ("guest", "robot", "outsider"):
            await slack.click(message, "Deny", user)
            assert "full member" in await slack.told(user)
        await slack.click(message, "Deny", "intern")
        assert "neither the policy nor the keys" in await slack.told("intern")
        await slack.click(message, "Approve", "bob")
        assert "do not count" in await slack.told("bob")

        await slack.click(message, "Approve", "ann", " Watch the graphs. ")
        assert buttons(await slack.message(pause.id, "Approved by ann@example.com")) == {}
        held = await agent.claim(pause.id)
        await agent.report(held.id, claim=held.claim, outcome="done", result="private")
        assert "private" not in words(await slack.message(pause.id, "The work is done."))
    assert held.answer == {"approved": True, "comment": "Watch the graphs."}
    assert (held.answered_by["via"], (await agent.history(pause.id))[1].data["vouched_by"]) == (
        "slack",
        "slack",
    )
    assert len(slack.messages) == 1


async def test_slack_records_one_answer_despite_faults(agent, slack, server):
    async with server():
        race, twice, dropped, restarted = [await agent.pause("Go?", action=DEPLOY) for _ in range(4)]
        message = await slack.message(race.id)
        await asyncio.gather(slack.click(message, "Approve", "ann"), slack.click(message, "Deny", "bob"))
        loser = "bob" if (await agent.wait(race.id, seconds=60)).approved else "ann"
        assert "no longer waiting" in await slack.told(loser)

        message = await slack.message(twice.id)
        await asyncio.gather(*(slack.click(message, "Approve", "ann") for _ in range(2)))
        assert "Approved by ann@example.com" in await slack.told("ann")

        await slack.drop()
        await slack.click(await slack.message(dropped.id), "Approve", "bob")
        await agent.wait(dropped.id, seconds=60)
        message = await slack.message(restarted.id)
    await until(lambda: not slack.sockets)
    async with server():
        await slack.click(message, "Deny", "bob", "Not now")
        await slack.message(restarted.id, "Comment: Not now")
    assert [(await agent.get(each.id)).version for each in (race, twice, dropped, restarted)] == [2] * 4
    assert len(slack.messages) == 4


@pytest.mark.parametrize(
    ("asked", "settings", "said"),
    [
        ({"action": DEPLOY}, {"slack_show_actions": False}, "arguments are not shown"),
        ({"action": {"name": "sql", "arguments": {"sql": "x" * 3000}}}, {}, "too long"),
        ({"message": "&" * 60_000, "kind": "approval"}, {}, "too long"),
        ({"action": {"name": "pay"}}, {}, "not allow it to be approved in Slack"),
    ],
    ids=range(4),
)
async def test_action_not_shown_in_slack_cannot_be_approved_there(
    agent, slack, server, asked, settings, said
):
    async with server(**settings):
        pause = await agent.pause(**{"message": "Go?"} | asked)
        message = await slack.message(pause.id, said)
        assert (list(buttons(message)), "deploy <" in words(message)) == (["Deny"], False)
        assert f"https://pause.example.com/inbox/{pause.id}" in json.dumps(message)
        forged = json.loads(json.dumps(message).replace('"deny"', '"approve"'))
        await slack.click(forged, "Deny", "ann")
        assert said in await slack.told("ann")
    assert (await agent.get(pause.id)).status == "pending"


async def test_choices_are_buttons_until_answered(agent, slack, server):
    async with server():
        region, free = await agent.pause("Region?", choices=["eu", "us"]), await agent.pause("Name?")
        await slack.click(await slack.message(region.id), "us", "ann")
        await slack.message(region.id, "The answer: us.")
        assert buttons(await slack.message(free.id)) == {}
        await agent.acting_as(Caller("ops", "approver")).resume(free.id, "a secret")
        assert "a secret" not in words(await slack.message(free.id, "Answered by ops."))


async def test_escalation_admits_only_current_approvers(agent, slack, server):
    async with server():
        demand = {"to": ["ann@example.com", "bob@example.com"], "escalate": {"after": 2, "to": ["leads"]}}
        pause = await agent.pause("Go?", action=DEPLOY, approvals=2, **demand)
        message = await slack.message(pause.id)
        for _ in range(2):
            await slack.click(message, "Approve", "ann")
        assert "counted already" in await slack.told("ann")
        await revoking.revoke(agent, "bob@example.com")
        await slack.click(message, "Approve", "bob")
        assert "revoked" in await slack.told("bob")
        (call,) = await until(lambda: [each for each in slack.messages.values() if "thread_ts" in each])
        assert [each.get("user_id") for each in call["blocks"][0]["elements"][0]["elements"]] == [
            None,
            "cat",
            None,
        ]
        await slack.click(message, "Approve", "cat")
        await slack.message(pause.id, "Approved by ann@example.com, cat@example.com.")


async def test_hanging_slack_blocks_nothing(agent, server):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        async with server(slack_api_url=f"http://127.0.0.1:{silent.getsockname()[1]}"):
            pause = await agent.pause("Which?")
            assert (await agent.resume(pause.id, "eu", token=pause.token)).answer == "eu"


@pytest.mark.parametrize(
    ("wrong", "said"),
    [
        ({}, "has both tokens"),
        ({"slack_bot_token": "xoxb-old"}, "invalid_auth to auth.test"),
        ({"slack_app_token": "xapp-old"}, "invalid_auth to apps.connections.open"),
        ({"slack_app_token": "xoxb-test"}, "begins with xapp-"),
    ],
)
async def test_doctor_checks_slack_without_posting(slack, wrong, said, monkeypatch):
    monkeypatch.setattr(command, "CHECKS", [command.CHECKS[0], ("slack", team.check_slack)])
    env = {f"PAUSEMESH_{name.upper()}": value for name, value in (slack.settings | wrong).items()}
    assert said in str(await anyio.to_thread.run_sync(lambda: cli_json("doctor", env=env, exits=bool(wrong))))
    assert slack.messages == {}


async def test_masked_action_cannot_be_approved_in_slack(agent, slack, server):
    async with server():
        action = {"name": "shell", "arguments": {"command": "PGPASSWORD=hunter2 psql"}}
        message = await slack.message((await agent.pause("Migrate?", action=action)).id)
    assert ("hunter2" in json.dumps(message), "psql" in words(message)) == (False, True)
    assert list(buttons(message)) == ["Deny"]


async def test_a_choice_can_be_declined_with_a_comment(agent, slack, server):
    async with server():
        pause = await agent.pause("Region?", choices=["eu", "us"])
        await slack.click(await slack.message(pause.id), "None of these", "ann", "Use ap.")
        assert (await agent.wait(pause.id, 30)).reason == "Use ap."
