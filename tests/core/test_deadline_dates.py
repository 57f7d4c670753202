"""What a deadline causes is dated at the deadline, also in records that earlier releases stored."""

import csv
import io
from dataclasses import replace
from datetime import timedelta

import pytest

from pausemesh.core import lifecycle
from pausemesh.core.draft import deadline_event
from pausemesh.core.maintenance import upkeep
from pausemesh.core.ports import Write
from pausemesh.server import audit


@pytest.fixture(params=["expired", "stopped", "lost"])
async def overdue(request, agent, person, clock):
    """An id, and the deadline that passed with nothing running."""
    id = (await agent.pause("Go?", action={"name": "go"})).id
    if request.param != "expired":
        await person.resume(id, {"approved": True})
    if request.param == "lost":
        await agent.claim(id)
    clock.advance(days=30)
    return id, lifecycle.deadline((await agent.store.log.load(id)).state)


async def store_as_noticed_now(log, id):
    loaded = await log.load(id)
    event = replace(deadline_event(loaded.state, loaded.now), at=loaded.now)
    assert await log.commit([Write(lifecycle.apply(loaded.state, event), loaded.revision, [event], {})])


async def audit_rows(log, *days):
    period = audit.Period(*days)
    return list(
        csv.DictReader(io.StringIO(b"".join([x async for x in audit.lines(log, period=period)]).decode()))
    )


async def test_the_event_is_stored_with_its_deadline(agent, overdue):
    id, deadline = overdue
    await agent.get(id)
    assert (await agent.store.log.events(id))[-1].at == deadline


async def test_an_earlier_releases_event_is_shown_at_its_deadline(agent, overdue, clock):
    (id, deadline), log = overdue, agent.store.log
    await store_as_noticed_now(log, id)
    state = (await log.load(id)).state
    (tail,) = [part async for part in agent.history_parts(id, state.version - 1)]
    assert {(await agent.history(id))[-1].at, tail[0].at, lifecycle.changed_at(state)} == {deadline}
    assert (await log.events(id))[-1].at == clock.now
    assert [problem async for _, problem in upkeep.verify(log)] == [None]


@pytest.mark.parametrize("is_stored", [False, True])
async def test_the_audit_has_it_on_the_day_of_its_deadline(agent, overdue, clock, is_stored):
    (id, deadline), log = overdue, agent.store.log
    if is_stored:
        await store_as_noticed_now(log, id)
    (row,) = await audit_rows(log, deadline.date(), deadline.date())
    assert row["outcome"] in ("expired", "stopped", "lost")
    assert await audit_rows(log, clock.now.date()) == []


async def test_the_audit_of_a_period_has_what_was_asked_answered_or_finished_then(agent, person, clock):
    start, log = clock.now.date(), agent.store.log
    id = (await agent.pause("Go?", action={"name": "go"})).id
    clock.advance(days=2)
    await person.resume(id, {"approved": True})
    clock.advance(days=2)
    await agent.report(id, claim=(await agent.claim(id)).claim, outcome="done")
    days = [start + timedelta(days=n) for n in range(-1, 6)]
    assert [len(await audit_rows(log, day, day)) for day in days] == [0, 1, 0, 1, 0, 1, 0]


async def test_the_default_list_keeps_work_for_a_week_after_it_ended(agent, person, clock):
    id = (await person.resume((await agent.pause("Go?", action={"name": "go"})).id, {"approved": True})).id
    clock.advance(days=6)
    await agent.report(id, claim=(await agent.claim(id)).claim, outcome="failed")
    for days, listed in ((6, [id]), (2, [])):
        clock.advance(days=days)
        assert [each.id for each in (await agent.list()).items] == listed
