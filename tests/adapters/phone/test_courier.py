"""Couriers on one store with a fake clock, and a real ntfy server."""

from contextlib import aclosing, asynccontextmanager
from dataclasses import replace
from datetime import timedelta

import anyio
import anyio.to_thread
import pytest

from pausemesh.adapters.phone import hold_back
from pausemesh.adapters.phone import ntfy as requests
from pausemesh.adapters.phone.courier import PhoneCourier
from pausemesh.adapters.phone.ledger import PhoneLedger
from pausemesh.adapters.phone.pairing import new_pairing
from pausemesh.core import Caller
from pausemesh.core.identity import keys
from support.ntfy import Phone, button
from support.scripted_model import DEADLINE

DEPLOY = {"name": "deploy", "arguments": {}}
in_thread = anyio.to_thread.run_sync


@pytest.fixture
def pairing(ntfy, clock):
    return replace(new_pairing(ntfy.url), since=int(clock.now.timestamp()))


@pytest.fixture
def phone(ntfy, pairing):
    return Phone(ntfy, pairing.url)


@pytest.fixture
def courier(agent, pairing):
    def new(*own):
        service = agent.acting_as(Caller("ann", "approver", "phone", verified=False))
        return PhoneCourier(service, pairing, timedelta(seconds=20), dict.fromkeys(own, False), lambda: True)

    return new


@pytest.fixture
def sent(agent, courier, phone):
    async def send(**fields):
        id = (await agent.pause("Deploy?", **fields or {"action": DEPLOY})).id
        await courier(id).send_own(DEADLINE)
        return id, phone.question(id)

    return send


@asynccontextmanager
async def running(*couriers):
    async with anyio.create_task_group() as group:
        for each in couriers:
            group.start_soon(each.run)
        yield
        group.cancel_scope.cancel()


async def test_only_a_question_that_has_waited_long_enough_is_sent(agent, courier, phone, clock):
    old = await agent.pause("Old?")
    clock.advance(seconds=19)
    await agent.pause("New?")
    clock.advance(seconds=1)
    async with running(each := courier()):
        await in_thread(phone.question)
        await each.finish()
    assert [each["sequence_id"] for each in phone.received()] == [old.id]


async def test_a_question_from_before_the_pairing_is_sent_only_if_someone_waits(agent, courier, phone, clock):
    clock.advance(hours=-1)
    _, awaited = await agent.pause("Forgotten?"), await agent.pause("Awaited?")
    clock.advance(hours=1)
    async with running(each := courier(awaited.id)):
        await in_thread(phone.question)
        await each.finish()
    assert [each["message"].split("\n")[0] for each in phone.received()] == ["Awaited?"]


async def test_many_couriers_send_a_question_once(agent, courier, phone):
    id = (await agent.pause("Deploy?", action=DEPLOY)).id
    async with anyio.create_task_group() as group:
        for _ in range(10):
            group.start_soon(courier(id).send_own, DEADLINE)
    assert len(phone.received()) == 1


async def test_many_couriers_share_one_subscription(agent, courier, phone, sent, ntfy, caplog):
    ntfy.stop()
    ntfy.start(subscriptions=1)
    id, notification = await sent()
    phone.tap(notification, "Approve")
    other, _ = await sent()
    async with running(*(courier() for _ in range(10))):
        assert (await agent.wait(id, DEADLINE)).approved
    assert (await agent.get(other)).status == "pending"
    assert caplog.messages == []


async def test_a_question_that_is_held_back_is_not_sent(agent, store, courier, phone):
    id = (await agent.pause("Deploy?", action=DEPLOY)).id
    await hold_back(store, id)
    await (leaving := courier(id)).send_own(DEADLINE)
    assert (phone.received(), await leaving.leaves_work()) == ([], False)


async def test_a_flood_is_sent_ten_a_minute(agent, courier, phone, clock):
    ids = [(await agent.pause(f"Question {number}?")).id for number in range(15)]
    await courier(*ids).send_own(DEADLINE)
    assert len(phone.received()) == 10
    clock.advance(minutes=1)
    await courier().finish()
    assert len(phone.received()) == 15


async def test_a_tap_chooses_its_answer(agent, courier, phone, sent):
    id, notification = await sent(choices=["eu", "us"])
    phone.tap(notification, "us")
    assert await courier().catch_up(id, DEADLINE)
    view = await agent.get(id)
    assert (view.answer, view.answered_by) == ("us", {"name": "ann", "via": "phone"})


async def test_the_first_of_several_taps_wins(agent, courier, phone, sent):
    id, notification = await sent()
    for label in ("Deny", "Approve", "Deny", "Approve"):
        phone.tap(notification, label)
    await courier().catch_up(id, DEADLINE)
    assert [each.type for each in await agent.history(id)] == ["paused", "resumed"]
    assert (await agent.get(id)).approved is False


async def test_a_forged_tap_changes_nothing(agent, courier, phone, sent):
    (id, notification), (_, other) = await sent(), await sent()
    secret, others = (button(each, "Approve")["body"].split()[1] for each in (notification, other))
    forged = [id, f"{id} {'0' * 32}", f"{id} {others}", f"{id[:8]} {secret}", f"{id} {'é' * 32}", "{" * 4000]
    for body in forged:
        phone.tap(notification, "Approve", body)
    assert not await courier().catch_up(id, DEADLINE)
    assert len((await agent.list(status="pending")).items) == 2


async def test_even_a_well_signed_tap_does_not_count_for_a_named_approver(
    store, courier, phone, sent, pairing
):
    await keys.add(store, "ann", "approver")
    id, notification = await sent(action=DEPLOY, to=["ann"])
    phone.tap(notification, "Deny", f"{id} {pairing.sign('tap', id, {'approved': True})}")
    assert not await courier().catch_up(id, DEADLINE)


async def test_a_tap_that_is_read_after_the_expiry_changes_nothing(agent, courier, phone, sent, clock):
    id, notification = await sent(action=DEPLOY, expires_in="1m")
    phone.tap(notification, "Approve")
    clock.advance(minutes=2)
    marker, marked = await sent()
    phone.tap(marked, "Deny")
    assert await courier().catch_up(marker, DEADLINE)
    assert (await agent.get(id)).status == "expired"


async def test_an_answer_from_elsewhere_replaces_the_notification(person, courier, phone, sent):
    id, _ = await sent()
    await person.resume(id, {"approved": False})
    await courier().finish()
    outcome = phone.outcome(id)
    assert (outcome["title"], outcome.get("actions")) == ("PauseMesh: Denied", None)
    assert "Denied by ops." in outcome["message"]


async def test_a_question_that_was_settled_during_an_outage_is_never_sent(agent, courier, phone, ntfy):
    ntfy.stop()
    id = (await agent.pause("Deploy?", action=DEPLOY)).id
    await courier(id).send_own(DEADLINE)
    await agent.cancel(id)
    ntfy.start()
    await courier().finish()
    assert phone.received() == []


async def test_after_a_429_every_courier_waits(agent, store, courier, phone, ntfy, pairing, clock):
    ntfy.stop()
    ntfy.start(requests=1)
    ntfy.http.post(f"{ntfy.url}/other", content="uses up the limit")
    id = (await agent.pause("Deploy?", action=DEPLOY)).id
    await courier(id).send_own(DEADLINE)
    ntfy.stop()
    ntfy.start()
    await courier(id).send_own(DEADLINE)
    assert phone.received() == []
    clock.advance(seconds=10)
    await courier(id).send_own(DEADLINE)
    assert (await PhoneLedger(store, pairing.name).posting(id)).is_sent


async def test_a_subscription_that_is_left_is_closed(ntfy):
    ntfy.stop()
    ntfy.start(subscriptions=1)
    ntfy.http.post(f"{ntfy.url}/topic", content="kept")
    opened = 0
    with anyio.fail_after(DEADLINE):
        while opened < 2:
            try:
                async with aclosing(requests.messages(ntfy.url, "topic", follow=True)) as messages:
                    opened += await anext(messages) == "kept"
            except requests.NtfyFailed:  # The server has yet to notice that the last one was closed.
                await anyio.sleep(0.05)
    assert opened == 2
