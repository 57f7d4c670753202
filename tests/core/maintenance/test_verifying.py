from dataclasses import replace
from datetime import timedelta

import pytest

from pausemesh.core import Refusal
from pausemesh.core.maintenance import upkeep
from support.refusals import refused


async def verified(store):
    return {id: problem async for id, problem in upkeep.verify(store.log)}


@pytest.mark.parametrize("count", [0, 3, 4, 7])
async def test_a_walk_meets_each_continuation_once_across_pages(store, agent, monkeypatch, count):
    monkeypatch.setattr(upkeep, "_PAGE", 3)
    ids = [(await agent.pause("Region?")).id for _ in range(count)]
    assert [state.id async for state in upkeep.oldest_first(store.log)] == ids
    assert [state.id async for page in upkeep.pages(store.log) for state in page] == ids[::-1]
    assert await verified(store) == dict.fromkeys(ids)


@pytest.mark.parametrize(
    ("damage", "said"),
    [
        (lambda events: events[:-1], "differs"),
        (lambda events: [*events, replace(events[-1], version=4, type="lost")], "differs"),
        (lambda events: [], "broken"),
        (lambda events: events[1:], "broken"),
        (lambda events: [replace(events[0], by=None), *events[1:]], "broken"),
        (lambda events: [replace(events[0], version=2), *events[1:]], "broken"),
        (lambda events: [replace(events[0], type="resumed"), *events[1:]], "broken"),
        (lambda events: [*events[:2], replace(events[2], version=4)], "broken"),
        (lambda events: [*events[:2], replace(events[2], id="other")], "broken"),
        (lambda events: [*events[:2], replace(events[2], type="resumed")], "broken"),
        (lambda events: [*events[:2], replace(events[2], data={})], "lacks"),
    ],
)
async def test_a_damaged_log_is_named(store, held, monkeypatch, damage, said):
    events = damage(await store.log.events(held.id))

    async def damaged(id):
        return events

    monkeypatch.setattr(store.log, "events", damaged)
    assert said in (await verified(store))[held.id]


@pytest.mark.parametrize("change", ["answered", "removed"])
async def test_a_change_during_the_check_is_not_damage(store, agent, person, monkeypatch, change):
    id, events = (await agent.pause("Region?")).id, store.log.events

    async def change_first(id):
        await person.resume(id, "eu")
        if change == "removed":
            assert await store.log.remove(id, (await store.log.load(id)).revision)
        return await events(id)

    monkeypatch.setattr(store.log, "events", change_first)
    assert await verified(store) == {id: None}


async def test_a_whole_continuation_comes_with_its_marks(store, held):
    loaded, events = await upkeep.whole(store.log, held.id)
    assert ("claims" in loaded.marks, len(events)) == (True, 3)


async def test_retention_keeps_its_edge_and_passes_on_a_stores_refusal(store, agent, clock, monkeypatch):
    async def collected():
        return [id async for id in upkeep.collect(store.log, timedelta(days=1))]

    async def busy(*given):
        raise Refusal("BUSY", "Try again.")

    id = (await agent.pause("Region?", expires_in="1h")).id
    clock.advance(hours=25)
    await agent.sweep()
    assert await collected() == []
    clock.advance(seconds=1)
    with monkeypatch.context() as patched:
        patched.setattr(store.log, "remove", busy)
        await refused("BUSY", collected())
    assert await collected() == [id]


@pytest.mark.parametrize("late", [{7}, {4, 5, 6, 7}, {2, 3}])
async def test_rows_committed_late_push_nothing_out_of_a_walk(store, agent, monkeypatch, late):
    monkeypatch.setattr(upkeep, "_PAGE", 3)
    ids = [(await agent.pause("Region?")).id for _ in range(10)]
    hidden, page = {ids[n] for n in late}, store.log.page

    async def hiding_until_the_first_pass_ends(query):
        found = await page(replace(query, limit=10))
        rows = [row for row in found.rows if row.state.id not in hidden][: query.limit]
        if not rows:
            hidden.clear()
        return found._replace(rows=rows)

    monkeypatch.setattr(store.log, "page", hiding_until_the_first_pass_ends)
    met = [state.id async for state in upkeep.oldest_first(store.log)]
    # A row that was not there when the walk began may be met or not.
    assert met == [id for n, id in enumerate(ids) if n not in late or id in met]


async def test_an_unreadable_log_is_named_but_a_store_that_is_unavailable_ends_the_check(
    store, held, monkeypatch
):
    async def away(*given):
        raise Refusal("STORE_UNAVAILABLE", "It cannot be read.")

    monkeypatch.setattr(store.log, "events", away)
    assert "cannot be read" in (await verified(store))[held.id]
    monkeypatch.setattr(store.log, "load", away)
    await refused("STORE_UNAVAILABLE", verified(store))
