"""What every store promises of loads, commits, removal, the feed and watches."""

import asyncio
from datetime import timedelta

import anyio
import pytest

from pausemesh.core import Refusal
from pausemesh.core.ports import Query
from support.writes import altered, marking, paused, then

AWKWARD = "a\x00b '\"; --%_\\ \u2028 \U0001f600"


async def drain(log, after=None, limit=100, owner=None):
    entries = []
    while True:
        found, cursor = await log.feed(after, limit, owner)
        assert len(found) <= limit
        entries += found
        if cursor == after:
            return entries
        after = cursor


def named(entries):
    return [(entry.event.id, entry.event.version) for entry in entries]


async def test_a_new_store_is_sound_and_empty(store, log, clock):
    await store.check()
    assert await log.load("a", None) == (None, 0, {}, clock.now)
    assert await log.find("pause:k") is None
    assert await log.events("a") == []
    assert list(await log.due(5)) == []
    assert await drain(log) == []
    assert not await log.remove("a", 0)


async def test_the_store_tells_its_clock_to_the_millisecond(log, clock):
    began = clock.now
    clock.advance(microseconds=1400)
    expected = began + timedelta(milliseconds=1)
    assert await log.now() == (await log.load("a")).now == (await log.page(Query(limit=1))).now == expected


async def test_what_is_committed_is_read_back(log, clock):
    first = paused("a", clock.now, metadata={"none": None, "big": 2**70, "half": 0.5})
    second = then(first, "resumed", answer=None)
    assert await log.commit([first])
    assert await log.load("a") == (first.state, 1, {}, clock.now)
    assert await log.commit([second])
    assert await log.load("a") == (second.state, 2, {}, clock.now)
    assert await log.events("a") == [*first.events, *second.events]


async def test_text_stays_as_it_was_given(log, clock):
    marks = {f"pause:{AWKWARD}": AWKWARD, "pause:a": "other"}
    write = paused("a", clock.now, message=AWKWARD, thread=AWKWARD, metadata={AWKWARD: AWKWARD}, marks=marks)
    assert await log.commit([write, paused("b", clock.now, thread="a\x00c")])
    for names in (None, list(marks)):
        assert await log.load("a", names) == (write.state, 1, marks, clock.now)
    assert await log.events("a") == write.events
    assert await log.find(f"pause:{AWKWARD}") == "a"
    assert await log.find("pause:a\x00c") is None
    assert [row.state for row in (await log.page(Query(limit=5, thread=AWKWARD))).rows] == [write.state]


async def test_the_store_shares_no_object_with_its_callers(log, clock):
    write = paused("a", clock.now, metadata={"n": [1]})
    await log.commit([write])
    write.state.metadata["n"].append(2)
    (await log.load("a")).state.metadata["n"].append(3)
    assert (await log.load("a")).state.metadata == {"n": [1]}


async def test_a_write_that_lost_is_never_what_a_load_gives(log, clock):
    write = paused("a", clock.now)
    won, lost = (then(write, "resumed", answer=answer) for answer in ("eu", "us"))
    assert [await log.commit([each]) for each in (write, won, lost)] == [True, True, False]
    assert [(await log.load("a")).state.answer for _ in range(2)] == ["eu", "eu"]


@pytest.mark.parametrize("count", range(6))
async def test_a_load_brings_only_the_named_marks(log, clock, count):
    marks = {f"m{n}": f"v{n}" for n in range(6)}
    await log.commit([paused("a", clock.now, marks=marks), paused("b", clock.now, marks={"absent": "b's"})])
    names = list(marks)[:count]
    assert (await log.load("a", names)).marks == {name: marks[name] for name in names}
    assert (await log.load("a", [*names, "absent"])).marks == {name: marks[name] for name in names}


async def test_a_write_with_no_event_raises_the_revision_and_replaces_marks_by_name(log, clock):
    write = paused("a", clock.now, marks={"x": "1", "y": "1"})
    await log.commit([write])
    end = await log.end()
    assert await log.commit([marking(write, {"y": "2", "z": "2"})])
    assert await log.load("a", None) == (write.state, 2, {"x": "1", "y": "2", "z": "2"}, clock.now)
    assert await drain(log, end) == []
    assert not await log.commit([then(write)])


async def test_only_the_present_revision_commits(log, clock):
    write = paused("a", clock.now)
    assert not await log.commit([then(write)])
    assert await log.commit([write])
    assert not await log.commit([write])
    assert not await log.commit([then(write)._replace(revision=2)])
    assert named(await drain(log)) == [("a", 1)]


@pytest.mark.parametrize("place", range(3))
@pytest.mark.parametrize("fault", ["revision", "mark"])
async def test_a_commit_of_several_is_all_or_nothing(log, clock, place, fault):
    a, b = paused("a", clock.now, marks={"pause:taken": ""}), paused("b", clock.now)
    await log.commit([a, b])
    end = await log.end()
    good = [then(a, marks={"m": "1"}), paused("c", clock.now, marks={"pause:free": ""})]
    bad = then(b)._replace(revision=7) if fault == "revision" else then(b, marks={"pause:taken": ""})
    assert not await log.commit([*good[:place], bad, *good[place:]])
    assert await log.load("a", None) == (a.state, 1, {"pause:taken": ""}, clock.now)
    assert (await log.load("c")).state is None
    assert await log.find("pause:free") is None
    assert await drain(log, end) == []
    assert await log.commit([*good, then(b)])
    assert named(await drain(log, end)) == [("a", 2), ("c", 1), ("b", 2)]


async def test_a_commit_that_names_a_continuation_twice_is_refused_alone(log, clock):
    twice, other = await asyncio.gather(
        log.commit([paused("a", clock.now)] * 2), log.commit([paused("b", clock.now)]), return_exceptions=True
    )
    assert other is True
    assert twice.code == "INVALID_REQUEST"
    assert named(await drain(log)) == [("b", 1)]


async def test_a_unique_mark_has_one_holder(log, clock):
    a, b = (paused(id, clock.now, marks={"pause:k": id}) for id in "ab")
    assert not await log.commit([a, b])
    assert await asyncio.gather(log.commit([a]), log.commit([b])) in ([True, False], [False, True])
    holder = a if await log.find("pause:k") == "a" else b
    assert await log.commit([marking(holder, {"pause:k": "again"})])
    assert await log.find("pause:k") == holder.state.id


async def test_other_marks_may_repeat(log, clock):
    assert await log.commit([paused(id, clock.now, marks={"token": id, "PAUSE:k": id}) for id in "ab"])
    assert (await log.load("b", ["token"])).marks == {"token": "b"}


async def test_callers_who_commit_at_once_each_get_their_own_outcome(log, clock):
    contested = paused("x", clock.now)
    await log.commit([contested])
    racing = [[paused(f"r{n}", clock.now), then(contested, reason=str(n))] for n in range(20)]
    apart = [[paused(f"a{n}", clock.now)] for n in range(300)]
    results = await asyncio.gather(*map(log.commit, racing + apart))
    assert sum(results[:20]) == 1
    assert all(results[20:])
    assert (await log.load("x")).state.reason == str(results.index(True))
    assert [(await log.load(f"r{n}")).state is not None for n in range(20)] == results[:20]
    assert len(await drain(log)) == 303


@pytest.mark.parametrize("turns", range(1, 5))
async def test_a_cancelled_caller_tears_nothing_and_fails_nobody(log, clock, turns):
    leaving = asyncio.create_task(log.commit([paused("a", clock.now), paused("b", clock.now)]))
    staying = asyncio.create_task(log.commit([paused("c", clock.now)]))
    for _ in range(turns):
        await asyncio.sleep(0)
    leaving.cancel()
    assert await staying
    await asyncio.wait([leaving])
    assert await log.commit([paused("d", clock.now)])
    assert sorted(id for id, _ in named(await drain(log))) in (list("abcd"), list("cd"))


async def finished(log, write):
    assert await log.commit([write])
    assert await log.commit([then(write)])


async def test_remove_takes_a_whole_continuation_at_its_revision(log, clock):
    write = paused("a", clock.now, marks={"pause:k": "", "token": "t"})
    await finished(log, write)
    assert not await log.remove("a", 1)
    assert await log.remove("a", 2)
    assert await log.load("a", None) == (None, 0, {}, clock.now)
    assert await log.events("a") == await drain(log) == []
    assert await log.find("pause:k") is None
    assert await log.commit([paused("b", clock.now, marks={"pause:k": ""})])
    assert (await log.load("b", None)).marks == {"pause:k": ""}


@pytest.mark.parametrize("stage", ["pending", "unclaimed", "held", "lost"])
async def test_what_is_unfinished_is_not_removed_and_fails_no_other_caller(log, clock, stage):
    await log.commit([altered(paused("a", clock.now), stage=stage)])
    assert await asyncio.gather(log.remove("a", 1), log.commit([paused("b", clock.now)])) == [False, True]
    assert (await log.load("a")).state.stage == stage


async def test_positions_and_numbers_are_never_reused(log, clock):
    await finished(log, paused("a", clock.now))
    old, end = await drain(log), await log.end()
    (before,) = (await log.page(Query(limit=1))).rows
    await log.remove("a", 2)
    await log.commit([paused("b", clock.now)])
    for cursor in (end, *(entry.cursor for entry in old)):
        (entry,) = await drain(log, cursor)
        assert entry.event.id == "b"
        assert entry.cursor != cursor
    assert (await log.page(Query(limit=1))).rows[0].number > before.number


@pytest.mark.parametrize("limit", [1, 2, 100])
async def test_the_feed_goes_on_from_any_cursor_with_no_gap_or_repeat(log, clock, limit):
    start = await log.end()
    a, b = paused("a", clock.now, owner="one"), paused("b", clock.now, owner="two")
    for write in (a, b, then(b), then(a)):
        await log.commit([write])
    entries = await drain(log, start, limit)
    assert named(entries) == [("a", 1), ("b", 1), ("b", 2), ("a", 2)]
    for index, entry in enumerate(entries):
        assert await drain(log, entry.cursor, limit) == entries[index + 1 :]
    assert named(await drain(log, None, limit, "one")) == [("a", 1), ("a", 2)]
    assert await drain(log, None, limit, "nobody") == await drain(log, await log.end()) == []


@pytest.mark.parametrize("cursor", ["", "nonsense", "-1", "9" * 17, "9" * 40, "\x00", "0\n"])
async def test_a_cursor_from_elsewhere_is_refused(log, cursor):
    with pytest.raises(Refusal, match="INVALID_REQUEST"):
        await log.feed(cursor, 10)


async def test_due_names_what_has_reached_its_deadline(log, clock):
    soon = clock.now + timedelta(seconds=60)
    await finished(log, paused("settled", clock.now))
    await log.commit(
        [
            paused("pending", clock.now),
            paused("later", clock.now, expires_in=61),
            altered(paused("owed", clock.now, expires_in=1), stage="unclaimed", claim_by=soon),
            altered(paused("held", clock.now, expires_in=1), stage="held", lease_ends_at=soon),
        ]
    )
    clock.advance(milliseconds=59_999)
    assert list(await log.due(10)) == []
    clock.advance(milliseconds=1)
    assert sorted(await log.due(10)) == ["held", "owed", "pending"]
    assert len(await log.due(2)) == 2


async def quieten(watch):
    """A watch may wake for nothing, but not for ever."""
    with anyio.fail_after(10):
        while await watch.changed(0.01):
            pass


@pytest.mark.parametrize("id", ["a", None])
async def test_a_watch_misses_no_change_whether_or_not_it_is_asleep(log, clock, id):
    write = paused("a", clock.now)
    with log.watch(id) as watch, log.watch(id) as other:
        await quieten(watch)
        await quieten(other)
        await log.commit([write])
        assert await watch.changed(10)
        assert await other.changed(10)
        await quieten(watch)
        with anyio.fail_after(10):
            assert await asyncio.gather(watch.changed(None), log.commit([then(write)])) == [True, True]


async def test_watches_are_counted_until_they_close_even_by_cancellation(log):
    with log.watch("a"):
        with anyio.move_on_after(0.01), log.watch("a") as watch, log.watch(None):
            assert log.watching == 3
            while True:
                await watch.changed(None)
        assert log.watching == 1
    assert log.watching == 0


async def test_the_last_unique_mark_with_a_prefix_is_found(log, clock):
    marks = {"b": "pause:c:a:02", "a": "pause:c:a:01", "c": "pause:c:ab:09", "d": "pause:c:_%:01"}
    writes = {id: paused(id, clock.now, marks={name: "", "other:1": ""}) for id, name in marks.items()}
    assert await log.find_last("pause:c:a:") is None
    assert await log.commit(list(writes.values()))
    assert await log.find_last("pause:c:a:") == ("b", "pause:c:a:02")
    assert await log.find_last("pause:c:_%:") == ("d", "pause:c:_%:01")
    for prefix in ("pause:c:A:", "pause:c:b:", "pause:c:__:", "other:"):
        assert await log.find_last(prefix) is None
    assert await log.commit([then(writes["b"])])
    assert await log.remove("b", 2)
    assert await log.find_last("pause:c:a:") == ("a", "pause:c:a:01")


async def test_events_are_read_up_to_a_version(log, clock):
    second = then(first := paused("a", clock.now), "pinned")
    writes = [first, second, then(second)]
    for write in (*writes, paused("b", clock.now)):
        assert await log.commit([write])
    for until in range(5):
        assert await log.events("a", until) == [write.events[0] for write in writes[:until]]
    assert await log.events("absent", 2) == []


@pytest.mark.parametrize("value", ["\ud800", object()], ids=["text", "object"])
async def test_what_is_not_json_is_not_written(log, clock, value):
    with pytest.raises(Refusal, match="INVALID_REQUEST"):
        await log.commit([paused("good", clock.now), paused("bad", clock.now, metadata={"n": value})])
    assert await drain(log) == []
