import pytest

from support.refusals import refused


async def ids(who, **filters):
    return [view.id for view in (await who.list(**filters)).items]


async def test_list_finds_each_chats_pause_with_its_note_and_answer(agent, person):
    for chat in "ab":
        p = await agent.pause("Which?", thread=chat, note=f"note {chat}")
        await person.resume(p.id, f"answer {chat}")
    assert [(v.note, v.answer, v.token) for v in (await agent.list(thread="a")).items] == [
        ("note a", "answer a", None)
    ]


async def test_the_id_stands_for_a_thread_left_out(agent):
    p, _ = await agent.pause("Which?"), await agent.pause("Other?")
    assert p.thread == p.id
    assert await ids(agent, thread=p.id) == [p.id]


async def test_overdue_rows_are_filtered_as_moved_and_only_the_page_is_committed(agent, store, clock):
    old, new = [(await agent.pause("Which?", expires_in=1)).id for _ in range(2)]
    clock.advance(seconds=1)
    assert await ids(agent, status="pending") == []
    page = await agent.list(status="expired", limit=1)
    assert [(v.id, v.status) for v in page.items] == [(new, "expired")]
    assert [len(await store.log.events(id)) for id in (old, new)] == [1, 2]
    last = await agent.list(status="expired", limit=1, cursor=page.cursor)
    assert ([v.id for v in last.items], last.cursor) == ([old], None)


async def test_an_overdue_claim_window_is_filtered_as_stopped(agent, owed, clock):
    clock.advance(days=7)
    assert (await ids(agent, work="unclaimed"), await ids(agent, work="stopped")) == ([], [owed])


async def test_the_default_list_drops_the_old_but_never_the_lost(agent, held, clock):
    p = await agent.pause("Which?", expires_in=1)
    clock.advance(days=8)
    assert await ids(agent, work="held") == []
    assert [(v.id, v.work) for v in (await agent.list()).items] == [(held.id, "lost")]
    assert await ids(agent, status="all") == [p.id, held.id]


async def test_long_fields_are_cut_short_and_named(agent):
    await agent.pause("x" * 5000)
    (view,) = (await agent.list()).items
    assert (len(view.message), view.truncated) == (500, ["message"])
    assert len((await agent.list(full=True)).items[0].message) == 5000


@pytest.mark.parametrize(
    "bad", [{"limit": 0}, {"limit": 501}, {"cursor": "x"}, {"status": "x"}, {"work": "x"}], ids=str
)
async def test_a_wrong_filter_is_named(agent, bad):
    assert next(iter(bad)) in (await refused("INVALID_REQUEST", agent.list(**bad))).message


async def test_lost_work_that_was_stopped_stays_out_of_the_list_when_the_clock_steps_back(
    person, held, clock
):
    clock.advance(minutes=11)
    await person.stop(held.id)
    clock.advance(days=-30)
    assert (await person.list()).items == []
