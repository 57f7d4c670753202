"""`gc` beside a capture or a restore. Each has its own connection, and is stopped at the worst moment."""

import anyio
import pytest

from pausemesh.core import Refusal
from pausemesh.store.pool import cleaning
from pausemesh.store.pool.ledger import Ledger
from support.pools import WEEK, blob, sha, shelved

A, B = map(blob, "ab")


@pytest.fixture(params=["sqlite", "postgres"])
def where(request, where):
    return request.getfixturevalue("postgres_url") if request.param == "postgres" else where


@pytest.fixture
async def old(keeper, clock):
    finished = await keeper.finished(A)
    clock.advance(days=8)
    return finished


@pytest.fixture
async def gc(connect, address):
    return await connect(address)


@pytest.fixture
def before(monkeypatch):
    """Run something just before the next call of an async function."""

    def before(owner, name, meanwhile):
        original = getattr(owner, name)

        async def late(*args, **options):
            monkeypatch.setattr(owner, name, original)
            await meanwhile()
            return await original(*args, **options)

        monkeypatch.setattr(owner, name, late)

    return before


async def test_a_blob_deleted_during_a_capture_is_written_again(keeper, gc, old, before):
    async def sweep():
        await gc.pool.collect(WEEK)
        assert not [key for key in await gc.listing() if key.endswith(sha(A))]

    before(keeper.pool._ledger, "note_capture", sweep)
    assert await keeper.read(await keeper.pending(A, B)) == [A, B]


@pytest.mark.parametrize("blobs", [[A], [A, B]], ids=["the same snapshot", "one blob in common"])
async def test_gc_spares_a_blob_captured_after_its_survey(keeper, gc, old, before, clock, blobs):
    made = []

    async def capture():
        made.append(await keeper.pending(*blobs))
        clock.advance(hours=2)

    before(Ledger, "take_turn", capture)
    await gc.pool.collect(WEEK)
    assert await keeper.evicted(old) == [True]
    assert await keeper.read(made[0]) == blobs


async def test_a_capture_waits_for_a_running_deletion(keeper, gc, old, before, monkeypatch):
    found, deleting, noted = anyio.Event(), anyio.Event(), anyio.Event()
    ledger, delete = keeper.pool._ledger, gc.objects.delete

    async def until_gc_deletes():
        found.set()
        await deleting.wait()
        before(ledger, "wait_until_no_turn", tell_gc)

    async def tell_gc():
        noted.set()

    def delete_late(keys):
        anyio.from_thread.run_sync(deleting.set)
        anyio.from_thread.run(noted.wait)
        delete(keys)

    async def sweep():
        await found.wait()
        assert (await gc.pool.collect(WEEK)).bytes > len(A)

    before(ledger, "note_capture", until_gc_deletes)
    monkeypatch.setattr(gc.objects, "delete", delete_late)
    async with anyio.create_task_group() as group:
        group.start_soon(sweep)
        paused = await keeper.pending(A)
    assert await keeper.read(paused) == [A]


async def test_a_snapshot_is_safe_until_its_commit(keeper, gc, old):
    async def another_finishes_and_gc_runs():
        await gc.finished(A)
        await gc.pool.collect(-WEEK)

    keeper.before_commit = another_finishes_and_gc_runs
    assert await keeper.read(await keeper.pending(A)) == [A]


async def test_an_open_snapshot_is_not_evicted(keeper, gc, old):
    async with keeper.pool.open(shelved(old)) as opened:
        assert await gc.pool.collect(WEEK) == (0, 0)
        assert await keeper.fetch(opened) == [A]
    assert (await gc.pool.collect(WEEK)).snapshots == 1


async def test_a_restore_that_opens_as_gc_evicts_can_finish(keeper, gc, old, before):
    opening, opened = keeper.pool.open(shelved(old)), []

    async def start():
        opened.append(await opening.__aenter__())

    before(Ledger, "take_turn", start)
    assert await gc.pool.collect(WEEK) == (1, 0)
    assert await keeper.fetch(opened[0]) == [A]
    await opening.__aexit__(None, None, None)
    await gc.pool.collect(WEEK)
    assert await gc.listing() == {}


async def test_a_late_pin_saves_the_snapshot(keeper, gc, old, before):
    before(cleaning, "_evict", lambda: keeper.person.pin(old.id))
    assert await gc.pool.collect(WEEK) == (0, 0)
    assert await keeper.read(old) == [A]


async def test_a_gc_that_failed_halfway_is_finished_by_the_next(keeper, gc, old, clock, monkeypatch):
    delete = gc.objects.delete

    def fail(keys):
        delete(keys[:1])
        raise Refusal("STORE_UNAVAILABLE", "Away.")

    monkeypatch.setattr(gc.objects, "delete", fail)
    with pytest.raises(Refusal):
        await gc.pool.collect(WEEK)
    clock.advance(seconds=61)
    paused = await keeper.pending(B)
    assert (await keeper.pool.collect(WEEK)).bytes > len(A)
    assert await keeper.read(paused) == [B]


async def test_a_sweep_of_many_turns_ends_empty(keeper, clock, monkeypatch):
    monkeypatch.setattr(cleaning, "_KEYS_A_TURN", 3)
    await keeper.finished(*map(blob, "abcde"))
    clock.advance(days=8)
    size = await keeper.size()
    assert await keeper.pool.collect(WEEK) == (1, size)
    assert (await keeper.listing(), (await keeper.pool._ledger.find()).used) == ({}, 0)
