"""A search for the latest endings, where the rows are spread over several of SQLite's blocks."""

import random
import sqlite3
from contextlib import closing

import pytest

from pausemesh.core import lifecycle, listing
from pausemesh.core.ports import Search
from support.writes import paused


@pytest.fixture
def where(home):
    return str(home / "pausemesh.db")


@pytest.mark.parametrize("waiting", [0, 2100])
async def test_an_old_question_that_ended_late_comes_first(agent, person, where, clock, waiting):
    assert await agent.store.log.commit(
        [paused(f"w{n}", clock.now, expires_in=10**6) for n in range(waiting + 1)]
    )
    ids = []
    for number in range(24):
        ids.append((await agent.pause("Go?", action={"name": "go"})).id)
        if number % 6 == 5:
            with closing(sqlite3.connect(where)) as file, file:
                file.execute("UPDATE sqlite_sequence SET seq = seq + 5000 WHERE name = 'heads'")
    for id in ids[::3]:
        await agent.claim((await person.resume(id, {"approved": True})).id)
    ended = random.Random(1).sample(ids, len(ids))
    for id in ended:
        clock.advance(hours=1)
        await (person.stop(id) if id in ids[::3] else agent.cancel(id))
    slices = listing.slices(set(lifecycle.SHOWN_AS) - lifecycle.UNFINISHED)
    found, after = [], None
    while page := await agent.store.log.search(Search(limit=3, slices=slices, order="ended", after=after)):
        found, after = found + [each.id for each in page], page[-1].place
    assert found == ended[::-1]
