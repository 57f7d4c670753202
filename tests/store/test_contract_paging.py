"""What every store promises of pages."""

import itertools
import json
import random
from dataclasses import replace
from datetime import timedelta

import pytest

from pausemesh.core import formats
from pausemesh.core.ports import Query, Search, SearchWord, Slice
from pausemesh.store import open_store
from support.writes import altered, paused, then


@pytest.fixture
async def five(log, clock):
    old = paused("b1", clock.now - timedelta(days=8), thread="t")
    recent = paused("b2", clock.now, owner="other")
    for write in (
        paused("a1", clock.now, thread="t"),
        paused("a2", clock.now, owner="other", expires_in=0),
        old,
        recent,
        paused("c1", clock.now, thread="a2"),
        then(recent),
        then(old),
    ):
        assert await log.commit([write])


@pytest.mark.usefixtures("five")
@pytest.mark.parametrize(
    ("filters", "expected"),
    [
        ({}, "c1 b2 b1 a2 a1"),
        ({"owner": "other"}, "b2 a2"),
        ({"thread": "t"}, "b1 a1"),
        ({"thread": "a2"}, "c1 a2"),
        ({"thread": "a1"}, ""),
        ({"prefix": "b"}, "b2 b1"),
        ({"ids": ["a1", "b2", "zz"]}, "b2 a1"),
        ({"prefix": "b1"}, "b1"),
        ({"prefix": "%"}, ""),
        ({"listed": True}, "c1 b2 a2 a1"),
        ({"slices": []}, ""),
        ({"slices": [Slice("pending")]}, "c1 a2 a1"),
        ({"slices": [Slice("pending", False)]}, "c1 a1"),
        ({"slices": [Slice("cancelled", False), Slice("pending", True)]}, "b2 b1 a2"),
        ({"slices": [Slice("pending"), Slice("pending", False)]}, "c1 a2 a1"),
        ({"slices": [Slice("pending")], "owner": "local", "thread": "t", "listed": True}, "a1"),
    ],
    ids=str,
)
async def test_pages_hold_what_matches_newest_first(log, filters, expected):
    expected, before = expected.split(), None
    for start in range(0, len(expected) + 1, 2):
        rows = (await log.page(Query(limit=2, before=before, **filters))).rows
        assert [row.state.id for row in rows] == expected[start : start + 2]
        before = rows[-1].number if rows else None


@pytest.mark.parametrize("listed", ["few", "newest", "oldest"])
async def test_a_large_store_pages_like_the_memory_store(log, clock, listed):
    """A store may pick its index by how many rows match, so these lie on both sides of a thousand."""
    chance = random.Random(1)
    writes = []
    for n in range(2600):
        recent = {"few": n % 50 == 0, "newest": n > 1300, "oldest": n < 1200}[listed]
        write = paused(
            f"{chance.choice('abz')}{n}",
            clock.now - timedelta(days=0 if recent else 30),
            owner="rare" if n % 40 == 0 else "local",
            expires_in=chance.choice([0, 60]),
            thread=chance.choice([None, "t", "t"]),
        )
        writes.append(altered(write, stage=chance.choice(["pending", "cancelled", "done"])))
    choices = {
        "owner": [None, "local", "rare"],
        "listed": [False, True],
        "slices": [None, [Slice("pending", False)], [Slice("done"), Slice("pending", True)]],
        "thread": [None, "t"],
        "prefix": [None, "z"],
    }
    async with open_store("memory:", clock=clock) as memory:
        numbers = []
        for each in (log, memory.log):
            assert await each.commit(writes)
            numbers.append([row.number for row in (await each.page(Query(limit=len(writes)))).rows])
        for chosen, depth in itertools.product(itertools.product(*choices.values()), [None, 380, 1290, 2590]):
            query = Query(limit=20, **dict(zip(choices, chosen, strict=True)))
            found, expected = [
                await each.page(replace(query, before=depth and places[depth]))
                for each, places in zip((log, memory.log), numbers, strict=True)
            ]
            assert [r.state.id for r in found.rows] == [r.state.id for r in expected.rows], (query, depth)


async def test_filters_that_exclude_each_other_give_an_empty_page_also_within_a_thread(agent):
    await agent.pause("Which?", thread="a")
    assert (await agent.list(status="pending", work="held", thread="a")).items == []


async def test_a_search_orders_by_deadline_or_by_age_and_takes_words_as_they_are(log, clock):
    asked = {
        "a": (30, 'Drop 100% of "Zürich"?'),
        "b": (10, "DROP a_b\\c?"),
        "c": (30, "Keep axb?"),
        "d": (0, "Drop"),
    }
    for id, (seconds, message) in asked.items():
        write = paused(id, clock.now, expires_in=seconds, thread="t" if id in "ac" else None)
        assert await log.commit([write._replace(state=replace(write.state, message=message))])

    async def found(overdue=False, **more):
        return await log.search(Search(**{"limit": 9, "slices": [Slice("pending", overdue)]} | more))

    async def ids(**more):
        return "".join(each.id for each in await found(**more))

    assert [await ids(), await ids(overdue=True), await ids(order="soonest")] == ["cba", "d", "bac"]
    for order, rest in (("newest", "a"), ("soonest", "c")):
        first = await found(order=order, limit=2)
        assert await ids(order=order, after=first[-1].place) == rest
    assert [(each.id, each.thread) for each in await found(thread="t")] == [("c", "t"), ("a", "t")]
    assert await ids(thread="b") == "b"
    for words, expected in {
        "drop": "ba",
        'drop "zürich"': "a",
        "a_b\\c": "b",
        "%": "a",
        "0%o|keep": "c",
    }.items():
        assert await ids(words=[SearchWord(word.split("|")) for word in words.split()]) == expected


@pytest.mark.parametrize("backwards", [False, True])
async def test_a_search_looks_in_what_was_asked_whatever_the_order_of_fields(
    log, clock, monkeypatch, backwards
):
    dump = formats.write
    if backwards:
        reordered = lambda *given: dict(reversed(json.loads(dump(*given)).items()))  # noqa: E731
        monkeypatch.setattr(formats, "write", lambda *given: json.dumps(reordered(*given)))
    action = {"name": "deploy", "arguments": {"to": "nul\0staging"}}
    assert await log.commit(
        [paused("a", clock.now, message="Ship?", action=action, thread="job", scope="repo")]
    )
    words = ["ship", "deploy", "staging", "job", "repo", "pending", "expires_at"]
    found = [
        word
        for word in words
        if await log.search(Search(limit=1, slices=[Slice("pending")], words=[SearchWord([word])]))
    ]
    assert found == words[:5]
