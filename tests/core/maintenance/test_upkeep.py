from datetime import timedelta

import pytest

from pausemesh.core.maintenance import upkeep
from support.refusals import refused

KEEP = timedelta(days=90)


@pytest.fixture(params=["memory", "sqlite", "postgres"])
def where(request, home):
    if request.param == "postgres":
        return request.getfixturevalue("postgres_url")
    return "memory:" if request.param == "memory" else str(home / "pausemesh.db")


async def collected(store, **options):
    return {id async for id in upkeep.collect(store.log, KEEP, **options)}


async def test_only_what_is_finished_old_and_unpinned_is_removed(store, agent, person, clock, action):
    async def approved():
        return (await person.resume((await agent.pause("Go?", action=action)).id, {"approved": True})).id

    pending = (await agent.pause("Open?", expires_in="365d")).id
    lost, closed = [(await agent.claim(await approved())).id for _ in range(2)]
    old, pinned = [(await agent.cancel((await agent.pause("No?")).id)).id for _ in range(2)]
    await person.pin(pinned)
    clock.advance(hours=1)
    await person.stop(closed)
    await agent.sweep()
    owed, held = await approved(), (await agent.claim(await approved())).id
    clock.advance(days=89)
    assert await collected(store) == set()
    clock.advance(days=2)
    assert await collected(store, dry_run=True) == await collected(store) == {old, closed}
    left = {state.id async for state in upkeep.oldest_first(store.log)}
    assert left == {pending, lost, pinned, owed, held}
    await person.pin(pinned, pinned=False)
    assert await collected(store) == {pinned}


async def test_a_pin_that_lands_just_before_the_delete_wins(store, agent, person, clock, monkeypatch):
    id = (await agent.cancel((await agent.pause("No?")).id)).id
    clock.advance(days=91)
    remove = store.log.remove

    async def pin_first(id, revision):
        await person.pin(id)
        return await remove(id, revision)

    monkeypatch.setattr(store.log, "remove", pin_first)
    assert await collected(store) == set()
    assert (await agent.get(id)).pinned


async def test_only_an_approver_pins_and_a_second_pin_adds_nothing(agent, person, types):
    paused = await agent.pause("Region?")
    await refused("NOT_ALLOWED", agent.pin(paused.id))
    assert [(await person.pin(paused.id)).first for _ in range(2)] == [True, False]
    assert (await agent.resume(paused.id, "eu", token=paused.token)).pinned
    assert await types(paused.id) == ["paused", "pinned", "resumed"]
