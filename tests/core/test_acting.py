from datetime import timedelta

import pytest

from pausemesh.core import Continuations, Limits, Refusal
from support.refusals import race, refused


def report(agent, held, outcome="progress", **more):
    return agent.report(held.id, claim=held.claim, outcome=outcome, **more)


async def test_owed_work_is_listed_and_one_of_many_workers_gets_it(agent, owed, action):
    assert [(v.id, v.work) for v in (await agent.list()).items] == [(owed, "unclaimed")]
    results = await race(agent.claim(owed) for _ in range(10))
    (won,) = [r for r in results if not isinstance(r, Refusal)]
    assert (won.work, won.attempt, won.action, won.may_have_acted) == ("held", 1, action, None)
    assert {r.code for r in results if r is not won} == {"ALREADY_CLAIMED"}


async def test_only_an_answer_that_is_no_denial_can_be_claimed(agent, person, action, clock):
    denied, cancelled, expired = [await agent.pause("Delete?", action=action) for _ in range(3)]
    plain = await agent.pause("Which?")
    await refused("STILL_PENDING", agent.claim(denied.id))
    await person.resume(denied.id, {"approved": False})
    await person.resume(plain.id, "eu")
    await person.cancel(cancelled.id)
    clock.advance(days=7)
    for code, p in {"DENIED": denied, "CANCELLED": cancelled, "EXPIRED": expired}.items():
        await refused(code, agent.claim(p.id, takeover=True))
    assert (await agent.claim(plain.id)).work == "held"


async def test_only_the_action_in_force_can_be_claimed(agent, person, action):
    p = await agent.pause("Delete?", action=action)
    edited = {"name": "delete", "arguments": {"path": "tmp", "force": 1}}
    await person.resume(p.id, {"approved": True, "arguments": edited["arguments"]})
    for other in (
        action,
        edited | {"name": "move"},
        {"name": "delete"},
        edited | {"arguments": {"path": "tmp", "force": True}},
    ):
        await refused("ACTION_CHANGED", agent.claim(p.id, action=other))
    assert (await agent.claim(p.id, action=edited)).action == edited
    paused, resumed, _ = await agent.history(p.id)
    assert (paused.data["action"], resumed.data["answer"]["arguments"]) == (action, edited["arguments"])


@pytest.mark.parametrize("by", ["a person", "time"])
async def test_unclaimed_work_is_stopped_with_a_reason(agent, person, owed, clock, by):
    if by == "time":
        clock.advance(days=7)
    else:
        await person.stop(owed)
    view = (await refused("STOPPED", agent.claim(owed))).continuation
    assert view.work == "stopped"
    assert view.reason


@pytest.mark.parametrize("late", [0, 11])
@pytest.mark.parametrize(
    ("outcome", "work", "code"),
    [
        ("progress", "held", "ALREADY_CLAIMED"),
        ("done", "done", "ALREADY_CLAIMED"),
        ("failed", "failed", "ALREADY_CLAIMED"),
        ("stopped", "stopped", "STOPPED"),
    ],
)
async def test_the_holders_report_counts_however_late(agent, held, clock, late, outcome, work, code):
    clock.advance(minutes=late)
    view = await report(agent, held, outcome, result={"n": 1})
    assert (view.work, view.result, view.first) == (work, {"n": 1}, True)
    await refused(code, agent.claim(held.id, takeover=True))


async def test_a_final_report_can_be_repeated_but_not_changed(agent, held):
    first = await report(agent, held, "done", result=1)
    again = await report(agent, held, "done", result=1)
    assert (again.first, again.version, again.instruction) == (False, first.version, "continue")
    for outcome, result in (("done", 2), ("failed", 1), ("progress", 1)):
        await refused("ALREADY_CLAIMED", report(agent, held, outcome, result=result))


async def test_lost_work_needs_a_takeover_which_fences_the_old_holder(agent, person, held, clock):
    await person.steer(held.id, "For the first holder")
    clock.advance(minutes=10)
    assert (await refused("OUTCOME_UNKNOWN", agent.claim(held.id))).continuation.work == "lost"
    taken = await agent.claim(held.id, takeover=True)
    assert (taken.attempt, taken.may_have_acted) == (2, True)
    await refused("STALE_CLAIM", report(agent, held, "done"))
    for attempt in (1, None):
        await refused("STALE_CLAIM", person.stop(held.id, attempt=attempt))
        await refused("STALE_CLAIM", person.steer(held.id, "Late", attempt=attempt))
    view = await report(agent, taken)
    assert (view.instruction, view.steers) == ("continue", [])


async def test_two_workers_under_one_key_are_told_apart(agent, owed):
    both = await race(agent.claim(owed, idempotency_key="k") for _ in range(2))
    assert {(v.first, v.may_have_acted) for v in both} == {(True, None), (False, True)}
    assert [(await report(agent, v)).work for v in both] == ["held", "held"]


async def test_a_claim_repeats_only_while_its_attempt_is_held_and_not_stopped(agent, person, owed, clock):
    await agent.claim(owed, idempotency_key="a")
    clock.advance(minutes=10)
    await refused("OUTCOME_UNKNOWN", agent.claim(owed, idempotency_key="a"))
    await agent.claim(owed, takeover=True, idempotency_key="b")
    await refused("STALE_CLAIM", agent.claim(owed, idempotency_key="a"))
    await person.stop(owed, attempt=2)
    await refused("STOPPED", agent.claim(owed, takeover=True, idempotency_key="b"))


async def test_work_told_to_stop_stays_held_and_is_never_taken_over(agent, person, held, clock):
    assert (await person.stop(held.id, attempt=1)).work == "held"
    assert (await report(agent, held)).instruction == "stop"
    clock.advance(minutes=10)
    await refused("STOPPED", agent.claim(held.id, takeover=True))


async def test_stopped_lost_work_stays_lost_but_leaves_the_default_list(agent, person, held, clock):
    clock.advance(minutes=10)
    assert (await person.stop(held.id, attempt=1)).work == "lost"
    assert (await agent.list()).items == []
    assert [v.id for v in (await agent.list(work="lost")).items] == [held.id]
    await refused("STOPPED", agent.claim(held.id, takeover=True))
    assert (await report(agent, held, "done")).work == "done"


async def test_polling_and_retries_do_not_renew_a_lease(agent, owed, clock):
    held = await agent.claim(owed, lease="5s", idempotency_key="k")
    await report(agent, held, idempotency_key="r")
    for _ in range(5):
        assert (await agent.wait(owed, 0)).work == "held"
        await agent.list()
        await agent.claim(owed, lease="5s", idempotency_key="k")
        await report(agent, held, idempotency_key="r")
        clock.advance(seconds=1)
    assert (await agent.get(owed)).work == "lost"


async def test_progress_renews_the_lease_for_two_hours_in_all(agent, held, clock):
    cap = clock.now + timedelta(hours=2)
    for _ in range(14):
        clock.advance(minutes=8)
        view = await report(agent, held)
        assert (view.instruction, view.lease_ends_at) == (
            "continue",
            min(cap, clock.now + timedelta(minutes=10)),
        )
    clock.advance(minutes=8)
    view = await report(agent, held)
    assert (view.instruction, view.work) == ("stop", "lost")


@pytest.mark.parametrize("lease", [0, -1, "121m", "soon", True])
async def test_a_lease_out_of_range_is_refused(agent, owed, lease):
    await refused("INVALID_REQUEST", agent.claim(owed, lease=lease))


async def test_every_report_brings_the_steers_not_yet_seen(agent, person, held):
    await report(agent, held, idempotency_key="k")
    for text in ("One", "Two", "Two"):
        await person.steer(held.id, text, attempt=1, idempotency_key=text)
    repeat = await report(agent, held, idempotency_key="k")
    assert (repeat.first, repeat.instruction, [s["text"] for s in repeat.steers]) == (
        False,
        "steer",
        ["One", "Two"],
    )
    assert [s["number"] for s in (await report(agent, held, seen=1)).steers] == [2]
    assert (await report(agent, held, seen=2)).instruction == "continue"


async def test_every_change_is_fenced_by_if_version(agent, person, held):
    id = held.id
    for call in (agent.claim, agent.cancel, person.stop, person.resume):
        await refused("STALE_VERSION", call(id, if_version=1))
    await refused("STALE_VERSION", person.steer(id, "Go", if_version=0))
    await refused("STALE_VERSION", report(agent, held, "done", if_version=4))
    assert (await report(agent, held, "done", if_version=3)).version == 4


async def test_a_full_log_still_takes_a_final_report(store, person, held):
    tight = Continuations(store, limits=Limits(max_log_events=4))
    await report(tight, held)
    await refused("TOO_LARGE", report(tight, held))
    assert (await report(tight, held, "done")).work == "done"
