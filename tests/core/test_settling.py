import pytest

from support.refusals import refused


@pytest.fixture
async def ids(agent):
    return [(await agent.pause("Region?")).id for _ in range(3)]


async def test_a_batch_settles_what_is_pending_and_shows_the_rest_as_it_stands(person, ids):
    await person.resume(ids[2], "us")
    settled = await person.settle(
        [
            ("resume", {"id": ids[0], "answer": "eu"}),
            ("cancel", {"id": ids[1]}),
            ("resume", {"id": ids[2], "answer": "eu"}),
        ]
    )
    expected = [("resumed", "eu"), ("cancelled", None), ("resumed", "us")]
    assert [each.first for each in settled] == [True, True, False]
    assert [(each.status, each.answer) for each in settled] == expected
    assert [(each.status, each.answer) for each in [await person.get(id) for id in ids]] == expected


async def test_one_refusal_settles_nothing_and_names_its_continuation(person, ids):
    good = ("resume", {"id": ids[0], "answer": "eu"})
    refusal = await refused("INVALID_ANSWER", person.settle([good, ("resume", {"id": ids[1], "answer": 1})]))
    assert refusal.continuation.id == ids[1]
    await refused("NOT_FOUND", person.settle([good, ("cancel", {"id": "missing"})]))
    await refused("INVALID_REQUEST", person.settle([good, ("cancel", {"id": ids[0]})]))
    assert {(await person.get(id)).status for id in ids} == {"pending"}


async def test_the_feed_gives_each_caller_its_own_events_once(agent, stranger, person, ids):
    await stranger.pause("Mine?")
    first, cursor = await agent.feed(None, 2)
    rest, _ = await agent.feed(cursor)
    assert [[entry.event.id for entry in part] for part in (first, rest)] == [ids[:2], ids[2:]]
    assert len((await person.feed(None))[0]) == 4
