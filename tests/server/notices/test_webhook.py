from datetime import timedelta
from email.utils import format_datetime

import anyio
import pytest

from pausemesh.adapters.notify.notice import Notice
from pausemesh.adapters.notify.people import wording
from pausemesh.cli.doctor import command
from pausemesh.core import Continuations, Refusal
from pausemesh.server import audit
from pausemesh.server.notices import Backlog, backlog, sending
from pausemesh.store import open_store
from support.cli import cli
from support.receivers import SECRET, until

ACTION = {"name": "deploy", "arguments": {}}


async def one_last_try(settings, service):
    async with sending(settings, service, seconds=0.9):
        pass


async def test_each_event_arrives_signed_with_the_view_as_it_then_was(hooked, receiver, agent, person):
    await agent.pause("Before there was a webhook?")
    await one_last_try(hooked, agent)
    asked = await agent.pause("Région?")
    owed = await agent.pause("Deploy?", action=ACTION)
    await person.resume(owed.id, answer={"approved": True})
    held = await agent.claim(owed.id)
    await agent.cancel(asked.id)
    async with sending(hooked, agent):
        pass
    bodies = [post.verified() for post in receiver.posts]
    assert [(b["type"], b["data"]["status"], b["data"].get("work")) for b in bodies] == [
        ("continuation.paused", "pending", None),
        ("continuation.paused", "pending", None),
        ("continuation.resumed", "resumed", "unclaimed"),
        ("continuation.claimed", "resumed", "held"),
        ("continuation.cancelled", "cancelled", None),
    ]
    view = {name: value for name, value in asked.to_json().items() if name not in ("token", "first", "next")}
    assert bodies[0]["data"].items() >= view.items()
    assert bodies[0]["timestamp"] == view["created_at"]
    assert bodies[0]["data"]["link"] == f"https://p.example.com/inbox/{asked.id}"
    assert "link" not in bodies[2]["data"]
    assert [post.id for post in receiver.posts[1:4]] == [f"{owed.id}_{n}" for n in (1, 2, 3)]
    assert not any(s.encode() in post.body for post in receiver.posts for s in (asked.token, held.claim))
    assert await backlog(hooked, agent) == [Backlog("webhook")]


async def test_a_failure_is_tried_again_under_the_same_id(hooked, receiver, agent, clock, caplog):
    receiver.reply = lambda post: 200 if receiver.posts else 503
    async with sending(hooked, agent):
        paused = await agent.pause("A private question?")
        await until(lambda: "not delivered" in caplog.text)
        clock.advance(seconds=1)
        await until(lambda: len(receiver.posts) == 2)
    assert [post.id for post in receiver.posts] == [f"{paused.id}_1"] * 2
    assert not any("private" in str(vars(r)) or "/hook" in str(vars(r)) for r in caplog.records)


async def test_a_redirect_is_not_followed(hooked, receiver, agent):
    receiver.reply = lambda post: 307
    async with sending(hooked, agent, seconds=0.9):
        paused = await agent.pause("Region?")
        await until(lambda: receiver.posts)
    assert {post.path for post in receiver.posts} == {"/hook"}
    (found,) = await backlog(hooked, agent)
    assert (found.waiting, found.oldest) == (1, paused.created_at)
    assert "307" in found.last_error


@pytest.mark.parametrize(("status", "tries", "hours"), [(422, 5, 0), (500, 12, 24), (401, 12, 24)])
async def test_undeliverable_notice_is_given_up(hooked, receiver, agent, clock, status, tries, hours):
    receiver.reply = lambda post: status if b"Poison" in post.body else 200
    await one_last_try(hooked, agent)
    poison, good = await agent.pause("Poison?"), await agent.pause("Good?")
    while len(receiver.posts) < tries - 1:
        await one_last_try(hooked, agent)
    assert (await backlog(hooked, agent))[0].waiting == 2
    clock.advance(hours=hours)
    async with sending(hooked, agent):
        pass
    assert [post.id for post in receiver.posts] == [f"{poison.id}_1"] * tries + [f"{good.id}_1"]
    error = f"notice {poison.id}_1 was given up: HTTP {status}"
    assert await backlog(hooked, agent) == [Backlog("webhook", 0, None, error, 1)]


async def test_two_senders_deliver_exactly_once_in_order(hooked, receiver, agent, where, clock):
    async with open_store(where, clock=clock) as second:
        other = Continuations(second)
        async with sending(hooked, agent), sending(hooked, other):
            ids = [(await each.pause("Region?")).id for each in [agent, other] * 10]
    assert [post.id for post in receiver.posts] == [f"{id}_1" for id in ids]


async def test_a_hanging_destination_holds_up_no_other(hooked, receiver, mailbox, agent):
    receiver.reply = lambda post: None
    settings = hooked.model_copy(update={"notify": (mailbox.address,)})
    async with sending(settings, agent, seconds=0.3):
        await agent.pause("One?")
        await agent.pause("Two?")
        await until(lambda: len(mailbox.mails) == 2 and receiver.posts)
    assert len(receiver.posts) == 1
    assert [each.waiting for each in await backlog(settings, agent)] == [2, 0]


async def test_a_sender_with_nothing_to_send_writes_nothing(hooked, agent, store):
    await one_last_try(hooked, agent)
    before = await store.records.scan("notices")
    async with sending(hooked, agent):
        await anyio.wait_all_tasks_blocked()
    assert await store.records.scan("notices") == before != []


async def test_last_try_is_made_after_a_refusal(hooked, receiver, agent):
    with pytest.raises(Refusal):  # noqa: PT012
        async with sending(hooked, agent):
            await agent.pause("One?")
            await agent.get("missing")
    assert [post.verified()["data"]["message"] for post in receiver.posts] == ["One?"]


async def test_last_try_is_made_after_a_cancellation(hooked, receiver, agent):
    with anyio.CancelScope() as scope:
        async with sending(hooked, agent):
            await agent.pause("Two?")
            scope.cancel()
            await anyio.sleep_forever()
    assert [post.verified()["data"]["message"] for post in receiver.posts] == ["Two?"]


@pytest.mark.parametrize(
    ("header", "minutes"), [("600", 10), ("date", 10), ("9" * 400, 24 * 60)], ids=range(3)
)
async def test_retry_after_is_obeyed_by_every_sender(hooked, receiver, agent, clock, header, minutes):
    date = format_datetime(clock.now + timedelta(minutes=minutes), usegmt=True)
    receiver.headers = {"retry-after": date if header == "date" else header}
    receiver.reply = lambda post: 200 if receiver.posts else 429
    async with sending(hooked, agent):
        await agent.pause("Region?")
    clock.advance(minutes=minutes - 1)
    await one_last_try(hooked, agent)
    assert len(receiver.posts) == 1
    assert (await backlog(hooked, agent))[0].not_before > clock.now
    clock.advance(minutes=1)
    await one_last_try(hooked, agent)
    assert await backlog(hooked, agent) == [Backlog("webhook")]


@pytest.mark.parametrize("header", ["soon", "-5", "Thu, 01 Jan 1970 00:00:00 GMT"])
async def test_a_senseless_retry_after_is_an_ordinary_failure(hooked, receiver, agent, header):
    receiver.headers, receiver.reply = {"retry-after": header}, lambda post: 503
    async with sending(hooked, agent, seconds=0.9):
        await agent.pause("Region?")
    (found,) = await backlog(hooked, agent)
    assert (found.last_error, found.not_before) == ("HTTP 503", None)


async def test_410_switches_it_off_until_doctor_switches_it_on(hooked, receiver, agent, clock, monkeypatch):
    monkeypatch.setattr(command, "CHECKS", [each for each in command.CHECKS if each[0] == "notices"])
    env = {"PAUSEMESH_WEBHOOK_URL": hooked.webhook_url, "PAUSEMESH_WEBHOOK_SECRET": SECRET}
    receiver.reply = lambda post: 200 if receiver.posts else 410
    async with sending(hooked, agent):
        one, two = await agent.pause("One?"), await agent.pause("Two?")
    clock.advance(hours=2)
    await one_last_try(hooked, agent)
    assert len(receiver.posts) == 1
    said = cli("doctor", exits=1, env=env).stdout
    assert "410" in said
    assert "pausemesh doctor --webhook-on" in said
    assert "410" not in cli("doctor", "--webhook-on", env=env).stdout
    async with sending(hooked, agent):
        pass
    assert [post.id for post in receiver.posts[1:]] == [f"{one.id}_1", f"{two.id}_1"]


async def test_credentials_are_masked_only_in_reports(hooked, receiver, agent, person):
    action = {"name": "shell", "arguments": {"command": "PGPASSWORD=hunter2 psql"}}
    await one_last_try(hooked, agent)
    id = (await agent.pause("Fetch https://ann:hunter2@db.example?", action=action)).id
    approved = await person.resume(id, {"approved": True, "arguments": action["arguments"]})
    held = await agent.claim(id)
    await agent.report(id, claim=held.claim, outcome="done", result={"password": "hunter2"})
    await one_last_try(hooked, agent)
    reported = [post.body for post in receiver.posts] + [line async for line in audit.lines(agent.store.log)][
        1:
    ]
    assert [(b"hunter2" in each, b"psql" in each) for each in reported] == [(False, True)] * 5
    assert "hunter2" not in wording(Notice("paused", held.created_at, held), None, mail=True)[1]
    assert approved.action == held.action == action
