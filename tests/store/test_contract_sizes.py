"""Pages, logs and the feed come a part at a time from every store, and nothing falls between two parts."""

from pausemesh.core.ports import PART, Query
from support.refusals import refused

LONG = "é" * (PART // 3)


async def every_page(service, **given):
    pages = [await service.list(**given)]
    while pages[-1].cursor:
        pages.append(await service.list(**given, cursor=pages[-1].cursor))
    return [[view.id for view in page.items] for page in pages]


async def test_a_page_of_long_rows_ends_early_and_its_cursor_leads_to_the_rest(agent):
    ids = [(await agent.pause("Q", note=LONG * (n % 3), thread="t")).id for n in range(14)][::-1]
    for given in ({}, {"status": "pending"}, {"thread": "t"}):
        pages = await every_page(agent, full=True, **given)
        assert len(pages) > 1
        assert [id for page in pages for id in page] == ids
        assert await every_page(agent, **given) == [ids]
        assert await every_page(agent, limit=7, **given) == [ids[:7], ids[7:]]
    assert [view.id async for view in agent.newest_pending("t", 13)] == ids[:13]


async def test_a_store_cuts_a_page_only_where_it_is_asked_to_and_says_so(agent, log):
    for _ in range(7):
        await agent.pause("Q", note=LONG)
    whole, cut = await log.page(Query(limit=9)), await log.page(Query(limit=9, max_size=PART))
    assert (len(whole.rows), whole.cut) == (7, False)
    assert (len(cut.rows), cut.cut) == (3, True)


async def test_many_small_values_fill_a_page_sooner_than_their_bytes(agent):
    for _ in range(4):
        await agent.pause("Q", metadata={"a": [0] * 40_000})
    assert [len(page) for page in await every_page(agent, full=True)] == [2, 2]


async def test_a_long_history_and_its_feed_are_whole_across_parts(agent, person, log):
    id = (await agent.pause("Q", action={"name": "run"})).id
    await person.resume(id, {"approved": True})
    claim = (await agent.claim(id)).claim
    for _ in range(8):
        await agent.report(id, claim=claim, outcome="progress", result=LONG)
    parts = [part async for part in agent.history_parts(id)]
    events = [event for part in parts for event in part]
    assert len(parts) > 2
    assert [event.version for event in events] == list(range(1, 12))
    assert await agent.history(id) == events
    assert [event async for part in agent.history_parts(id, 9) for event in part] == events[9:]
    fed, cursor = [], None
    while (page := await log.feed(cursor, 100))[1] != cursor:
        assert len(page[0]) < len(events)
        fed, cursor = fed + [entry.event for entry in page[0]], page[1]
    assert fed == events
    await refused("NOT_FOUND", anext(agent.history_parts("0" * len(id))))


async def test_a_sweep_passes_long_rows_a_few_at_a_time(agent, log, clock, monkeypatch):
    for _ in range(7):
        await agent.pause("Q", note=LONG, expires_in=60)
    clock.advance(minutes=2)
    commit, sizes = log.commit, []
    monkeypatch.setattr(log, "commit", lambda writes: sizes.append(len(writes)) or commit(writes))
    assert await agent.sweep() == 7
    assert max(sizes) == 2
