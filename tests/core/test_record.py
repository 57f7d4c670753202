"""What the log and the view say of each move: who made it, when, and why."""

from datetime import timedelta

import pytest

from pausemesh.core import Caller, lifecycle

AGENT = {"name": "local", "via": "python"}
PERSON = {"name": "ops", "via": "python"}


async def test_the_log_says_who_made_each_move_and_in_which_attempt(agent, person, held, clock):
    id = held.id
    await person.steer(id, "Slowly")
    await agent.report(id, claim=held.claim, outcome="progress", result=1)
    clock.advance(minutes=11)
    second = await agent.claim(id, takeover=True)
    await person.stop(id, attempt=2, reason="Wrong folder")
    clock.advance(minutes=11)
    await person.stop(id, attempt=2, reason="Still wrong")
    await agent.report(id, claim=second.claim, outcome="stopped")
    await person.pin(id)
    named = ("attempt", "takeover", "reason")
    assert [
        (event.type, event.by, {name: event.data[name] for name in named if name in event.data})
        for event in await person.history(id)
    ] == [
        ("paused", AGENT, {}),
        ("resumed", PERSON, {}),
        ("claimed", AGENT, {"attempt": 1}),
        ("steered", PERSON, {"attempt": 1}),
        ("progressed", AGENT, {}),
        ("lost", None, {}),
        ("claimed", AGENT, {"attempt": 2, "takeover": True}),
        ("stop_requested", PERSON, {"attempt": 2, "reason": "Wrong folder"}),
        ("lost", None, {}),
        ("abandoned", PERSON, {"attempt": 2, "reason": "Still wrong"}),
        ("stopped", AGENT, {}),
        ("pinned", PERSON, {}),
    ]


async def test_a_cancellation_names_its_caller_client_and_time(store, agent, clock):
    id = (await agent.pause("Region?")).id
    clock.advance(hours=1)
    await agent.acting_as(Caller(via="rest", client="editor")).cancel(id, reason="Not needed")
    assert (await agent.history(id))[-1].by == {"name": "local", "via": "rest", "client": "editor"}
    state = (await store.log.load(id)).state
    assert (state.settled_at, state.reason) == (clock.now, "Not needed")


async def test_a_pause_shows_what_it_was_given_and_when_it_was_answered(agent, person, clock):
    paused = await agent.pause("Region?", metadata={"run": 1})
    clock.advance(hours=1)
    answered = await person.resume(paused.id, "eu")
    assert (answered.metadata, answered.answered_at) == ({"run": 1}, clock.now)
    assert (paused.token[:4], (await agent.claim(paused.id)).claim[:4]) == ("pmt_", "pmc_")


async def test_each_of_several_approvals_keeps_its_comment(agent, person, action):
    id = (await agent.pause("Go?", action=action, approvals=2)).id
    answer = {"approved": True, "comment": "Checked"}
    await person.resume(id, answer)
    assert (await agent.history(id))[-1].data == {"answer": answer}


async def test_a_steer_is_shown_to_its_sender_with_its_author_and_time(person, held):
    steers = (await person.steer(held.id, "Slowly")).steers
    at = (await person.history(held.id))[-1].to_json()["at"]
    assert steers == [{"number": 1, "text": "Slowly", "by": PERSON, "at": at}]


async def test_a_result_stands_until_replaced_but_not_into_another_attempt(agent, held, clock):
    await agent.report(held.id, claim=held.claim, outcome="progress", result="half")
    assert (await agent.report(held.id, claim=held.claim, outcome="progress")).result == "half"
    clock.advance(minutes=11)
    assert (await agent.claim(held.id, takeover=True)).result is None


async def test_the_reason_for_a_stop_outlives_later_moves(agent, person, held, clock):
    await person.stop(held.id, reason="Wrong folder")
    clock.advance(minutes=11)
    assert (await person.stop(held.id)).reason == "Wrong folder"
    assert (await agent.report(held.id, claim=held.claim, outcome="stopped")).reason == "Wrong folder"


@pytest.mark.parametrize("end", ["cancelled", "expired"])
async def test_it_finished_when_it_ended_however_late_that_is_noticed(store, agent, person, clock, end):
    id = (await agent.pause("Region?", expires_in="2h")).id
    ended = clock.now + timedelta(hours=1 if end == "cancelled" else 2)
    clock.advance(hours=1)
    if end == "cancelled":
        await agent.cancel(id)
    clock.advance(days=1)
    await person.pin(id)
    assert lifecycle.finished_at((await store.log.load(id)).state) == ended
