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
from pausemesh.core.identity.people import Team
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
grid = ["roamer@example.com", "neighbour@example.com", "contractor@example.com",
    "gridbot@example.com", "partner@example.com"]
responders = ["okta-sre"]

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
        yield Continuations(
            store, policy=PolicyFile(home / "policy.toml"), team=Team(["okta-sre"], slack=True)
        )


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


def logged(caplog):
    return [record.getMessage() for record in caplog.records]


@pytest.mark.parametrize("error", ["channel_not_found", "is_inactive", "edit_window_closed", "a_new_error"])
async def test_an_update_that_cannot_work_does_not_hold_up_later_messages(
    agent, slack, server, caplog, error
):
    async with server():
        first = await agent.pause("First?")
        await slack.message(first.id)
        slack.errors["chat.update"] = error
        await agent.cancel(first.id)
        await slack.message((await agent.pause("Second?")).id)
    assert (slack.calls["chat.update"], logged(caplog)) == (1, ["a notice was given up"])


@pytest.mark.parametrize("error", ["internal_error", "token_revoked"])
async def test_an_update_is_tried_again_after_a_fault_that_can_pass(agent, slack, server, error):
    async with server():
        pause = await agent.pause("First?")
        await slack.message(pause.id)
        slack.errors["chat.update"] = error
        await agent.cancel(pause.id)
        await until(lambda: slack.calls["chat.update"])
        slack.errors.clear()
        assert "Cancelled." in words(await slack.message(pause.id, "Cancelled"))


async def test_a_new_message_waits_until_its_channel_is_put_right(agent, slack, server):
    slack.errors["chat.postMessage"] = "channel_not_found"
    async with server():
        pause = await agent.pause("First?")
        await until(lambda: slack.calls["chat.postMessage"])
        slack.errors.clear()
        assert "First?" in words(await slack.message(pause.id))


ESCALATING = {"action": DEPLOY, "to": ["ann@example.com"], "escalate": {"after": 2, "to": ["leads"]}}


async def test_a_refused_reply_does_not_hold_up_later_messages(agent, slack, server, caplog):
    slack.errors["reply"] = "restricted_action_thread_locked"
    async with server():
        await agent.pause("Go?", **ESCALATING)
        await until(lambda: "a notice was given up" in logged(caplog))
        await slack.message((await agent.pause("Second?")).id)
    assert slack.calls["chat.postMessage"] == 3


async def test_an_escalation_is_announced_although_its_message_cannot_be_edited(agent, slack, server):
    slack.errors["chat.update"] = "edit_window_closed"
    async with server():
        await agent.pause("Go?", **ESCALATING)
        (reply,) = await until(lambda: [each for each in slack.messages.values() if "thread_ts" in each])
    assert '"user_id": "cat"' in json.dumps(reply)


async def test_a_failed_handshake_is_followed_by_a_new_url(agent, slack, server, caplog):
    slack.failing_handshakes = 2
    async with server():
        pause = await agent.pause("Go?", action=DEPLOY)
        await slack.click(await slack.message(pause.id), "Approve", "ann")
        assert (await agent.wait(pause.id, 30)).approved
    assert slack.calls["apps.connections.open"] == 3
    assert logged(caplog) == ["clicks cannot be received", "clicks are received again"]
    assert "ticket" not in str([vars(record) for record in caplog.records])


async def test_clicks_arrive_after_slack_asks_for_a_new_connection(agent, slack, server, caplog):
    async with server():
        pause = await agent.pause("Go?", action=DEPLOY)
        await slack.refresh()
        await slack.click(await slack.message(pause.id), "Approve", "ann")
        assert (await agent.wait(pause.id, 30)).approved
    assert logged(caplog) == []


@pytest.mark.parametrize(
    ("asked", "button", "other"),
    [
        ({"action": DEPLOY}, "Approve", "Deny"),
        ({"action": DEPLOY}, "Deny", "Approve"),
        ({"choices": ["eu", "us"]}, "eu", "us"),
        ({"choices": ["eu", "us"]}, "None of these", "eu"),
    ],
)
async def test_only_a_repeat_of_ones_own_answer_is_told_that_it_counted(
    agent, slack, server, asked, button, other
):
    async with server():
        message = await slack.message((await agent.pause("Go?", **asked)).id)
        await asyncio.gather(*(slack.click(message, button, "ann") for _ in range(2)))
        assert (await slack.told("ann")).startswith("Your answer is counted already")
        for label, user in ((other, "ann"), (button, "bob")):
            await slack.click(message, label, user)
            assert (await slack.told(user)).startswith("Your click did not count")


@pytest.mark.parametrize("group", ["okta-sre", "responders"])
async def test_a_providers_group_gets_a_link_instead_of_approve(agent, slack, server, group):
    async with server():
        pause = await agent.pause("Go?", action=DEPLOY, to=[group])
        message = await slack.message(pause.id, "whom Slack cannot identify")
    assert list(buttons(message)) == ["Deny"]
    assert f"https://pause.example.com/inbox/{pause.id}" in json.dumps(message)


async def test_approve_goes_once_only_a_providers_group_is_left(agent, slack, server):
    async with server():
        pause = await agent.pause("Go?", action=DEPLOY, to=["ann@example.com", "okta-sre"], approvals=2)
        message = await slack.message(pause.id)
        await slack.click(message, "Approve", "bob")
        assert "must answer in the inbox" in await slack.told("bob")
        await slack.click(message, "Approve", "ann")
        assert list(buttons(await slack.message(pause.id, "Approved so far"))) == ["Deny"]
        await slack.click(message, "Approve", "ann")
        assert "counted already" in await slack.told("ann")


@pytest.mark.parametrize("user", ["roamer", "neighbour"])
async def test_a_member_counts_once_the_workspace_is_in_their_organisation(agent, slack, server, user):
    async with server():
        pause = await agent.pause("Go?", action=DEPLOY, to=["grid"])
        message = await slack.message(pause.id)
        await slack.click(message, "Approve", user)
        assert "full member" in await slack.told(user)
        slack.organisation = "E1"
        await slack.click(message, "Approve", user)
        assert (await agent.wait(pause.id, 30)).answered_by["name"] == f"{user}@example.com"


async def test_an_organisations_guests_bots_and_partners_are_refused(agent, slack, server):
    slack.organisation = "E1"
    async with server():
        pause = await agent.pause("Go?", action=DEPLOY)
        for user in ("contractor", "gridbot", "partner", "outsider"):
            await slack.click(await slack.message(pause.id), "Approve", user)
            assert "full member" in await slack.told(user)
    assert (await agent.get(pause.id)).status == "pending"
