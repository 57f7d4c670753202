"""Refusals, instructions and deadlines at the stages and bounds that the everyday path does not reach."""

from datetime import timedelta

import anyio
import pytest

from pausemesh.core import Caller, Continuations, Limits, answers
from support.refusals import refused

TEXT = {"type": "string"}


@pytest.mark.parametrize(
    ("question", "schema"),
    [
        ({}, TEXT),
        ({"choices": ["eu"]}, TEXT | {"enum": ["eu"]}),
        ({"schema": {"type": "integer"}}, {"type": "integer"}),
        ({"url": "https://example.com/"}, {"type": "object"}),
    ],
)
async def test_each_question_gives_the_schema_of_its_answer(agent, question, schema):
    assert answers.answer_schema(await agent.pause("Which?", **question)) == schema


@pytest.mark.parametrize(
    ("answer", "field"),
    [
        ({"approved": "yes"}, "/approved"),
        ('{"approved": "yes"}', "/approved"),
        ({"approved": True, "comment": 1}, "/comment"),
        ({"approved": True, "arguments": []}, "/arguments"),
        ([], ""),
    ],
)
async def test_a_bad_approval_points_at_the_part_that_is_wrong(agent, person, action, answer, field):
    id = (await agent.pause("Go?", action=action)).id
    assert list((await refused("INVALID_ANSWER", person.resume(id, answer))).fields) == [field]


async def test_an_expiry_is_given_one_way_and_may_be_the_longest(agent, clock):
    latest = clock.now + timedelta(days=365)
    await refused("INVALID_REQUEST", agent.pause("Region?", expires_in="1h", expires_at=latest))
    await refused("INVALID_REQUEST", agent.pause("Region?", expires_at=clock.now))
    assert (await agent.pause("Region?", expires_at=latest)).expires_at == latest


async def test_a_lease_may_be_as_long_as_the_hold(agent, owed, clock):
    assert (await agent.claim(owed, lease="2h")).lease_ends_at == clock.now + timedelta(hours=2)


async def test_a_claim_is_repeated_at_most_32_times(agent, owed):
    assert len({(await agent.claim(owed, idempotency_key="k")).claim for _ in range(32)}) == 32
    await refused("ALREADY_CLAIMED", agent.claim(owed, idempotency_key="k"))


@pytest.mark.parametrize(
    ("outcome", "code"), [("done", "ALREADY_CLAIMED"), ("failed", "ALREADY_CLAIMED"), ("stopped", "STOPPED")]
)
async def test_finished_work_takes_no_other_report_steer_or_stop(agent, person, held, outcome, code):
    ended = await agent.report(held.id, claim=held.claim, outcome=outcome)
    assert (await agent.report(held.id, claim=held.claim, outcome=outcome)).first is False
    await refused(code, agent.report(held.id, claim=held.claim, outcome="progress"))
    await refused(code, person.steer(held.id, "Faster"))
    await refused(code, person.stop(held.id))
    assert (await agent.get(held.id)).version == ended.version


async def test_a_cancelled_pause_cannot_be_steered_or_stopped(agent, person):
    id = (await agent.cancel((await agent.pause("Region?")).id)).id
    await refused("CANCELLED", person.steer(id, "Faster"))
    await refused("CANCELLED", person.stop(id))


async def test_a_plain_answer_can_be_stopped_before_it_is_claimed(agent, person):
    id = (await person.resume((await agent.pause("Region?")).id, "eu")).id
    assert (await person.stop(id, reason="Moved")).reason == "Moved"
    assert (await person.history(id))[-1].by["name"] == "ops"
    await refused("STOPPED", agent.claim(id))


async def test_a_steer_reaches_only_the_attempt_that_it_names(agent, person, held, clock):
    await person.steer(held.id, "For the first")
    clock.advance(minutes=11)
    await agent.claim(held.id, takeover=True)
    await refused("STALE_CLAIM", person.steer(held.id, "Late", attempt=1))
    assert [each["text"] for each in (await person.steer(held.id, "Now", attempt=2)).steers] == ["Now"]


async def test_the_steers_of_one_attempt_are_bounded(store, person, held):
    tight = Continuations(store, person.caller, limits=Limits(max_request_bytes=300))
    await tight.steer(held.id, "x" * 150)
    await refused("TOO_LARGE", tight.steer(held.id, "x" * 150))


async def test_next_tells_the_holder_what_to_do(agent, person, held):
    async def told():
        return (await agent.report(held.id, claim=held.claim, outcome="progress")).next

    assert held.next.startswith("Run this action once")
    assert (await told()).startswith("Carry on")
    await person.stop(held.id)
    assert (await told()).startswith("Stop the work")


@pytest.mark.parametrize("closed", [False, True])
async def test_a_holder_past_the_hold_is_told_to_stop(agent, person, held, clock, closed):
    clock.advance(hours=2)
    if closed:
        await person.stop(held.id)
    late = await agent.report(held.id, claim=held.claim, outcome="progress")
    assert (late.work, late.instruction) == ("lost", "stop")
    assert late.next.startswith("Stop the work")


async def test_the_default_list_keeps_owed_work_for_its_whole_claim_window(
    store, agent, person, clock, action
):
    patient = Continuations(store, person.caller, limits=Limits(claim_window=timedelta(days=30)))
    owed, done, lost = [
        (await patient.resume((await agent.pause("Go?", action=action)).id, {"approved": True})).id
        for _ in range(3)
    ]
    await agent.report(done, claim=(await agent.claim(done)).claim, outcome="done")
    await agent.claim(lost)
    clock.advance(days=8)
    await agent.sweep()
    assert [view.id for view in (await agent.list(limit=500)).items] == [lost, owed]
    assert [view.id for view in (await agent.list(status="all", work="done")).items] == [done]


async def test_a_wait_ends_at_the_expiry_with_nobody_to_wake_it(agent, clock):
    id = (await agent.pause("Region?", expires_in=0.05)).id

    async def let_time_pass():
        await anyio.wait_all_tasks_blocked()
        clock.advance(seconds=1)

    with anyio.fail_after(10):
        async with anyio.create_task_group() as group:
            group.start_soon(let_time_pass)
            assert (await agent.wait(id)).status == "expired"


async def test_an_unknown_operation_is_refused(agent):
    await refused("INVALID_REQUEST", agent.perform("approve", {}))


async def test_a_prefix_resolves_only_to_the_id_that_begins_with_it(agent):
    ids = [(await agent.pause("Region?")).id for _ in range(2)]
    assert [await agent.resolve(id[:12]) for id in ids] == ids
    await refused("NOT_FOUND", agent.resolve("u"))


async def test_a_denial_opens_no_claim_window(agent, person, action):
    id = (await person.resume((await agent.pause("Go?", action=action)).id, {"approved": False})).id
    assert (await agent.history(id))[-1].data == {"answer": {"approved": False}}


async def test_an_unverified_approver_counts_alone_but_not_among_several(agent):
    unverified = agent.acting_as(Caller("ops", "approver", "cli", verified=False))
    one, two = [await agent.pause("Go?", action={"name": "deploy"}, approvals=n) for n in (1, 2)]
    assert (one.approvals, one.action) == (None, {"name": "deploy", "arguments": {}})
    assert (await unverified.resume(one.id, {"approved": True})).approved
    await refused("NOT_ALLOWED", unverified.resume(two.id, {"approved": True}))


async def test_a_claim_repeated_after_a_stop_and_silence_is_told_that_it_stopped(agent, person, owed, clock):
    await agent.claim(owed, idempotency_key="k")
    await person.stop(owed)
    clock.advance(minutes=11)
    await refused("STOPPED", agent.claim(owed, idempotency_key="k"))


async def test_a_sweep_counts_every_batch_and_settles_each_at_its_expiry(store, agent, clock):
    paused = [await agent.pause("Region?", expires_in=1) for _ in range(101)]
    clock.advance(hours=1)
    assert await agent.sweep() == 101
    assert (await store.log.load(paused[0].id)).state.settled_at == paused[0].expires_at


async def test_a_keyed_change_that_changed_nothing_does_not_undo_a_later_one(agent, person):
    id = (await agent.pause("Which?")).id
    assert not (await person.pin(id, pinned=False, idempotency_key="u1")).first
    await person.pin(id)
    assert (await person.pin(id, pinned=False, idempotency_key="u1")).pinned
