"""What a folder and a bucket both promise."""

from pathlib import Path

import anyio
import pytest

from pausemesh.core import Refusal
from pausemesh.core.ports import Query
from pausemesh.core.workspaces import StoredSnapshot
from support.pools import WEEK, blob, sha, shelved

A, B, C, D = map(blob, "abcd")


async def refusal(call):
    with pytest.raises(Refusal) as caught:
        await call
    return caught.value


async def test_blobs_round_trip(keeper):
    blobs = [A, b"", bytes(range(256)) * 10_000]
    assert await keeper.read(await keeper.put(*blobs)) == blobs


async def test_unchanged_content_is_stored_once(keeper, monkeypatch):
    first = await keeper.put(A, B)
    written, write = [], keeper.objects.write
    monkeypatch.setattr(keeper.objects, "write", lambda sources: (written.extend(sources), write(sources)))
    assert await keeper.put(A, B) == first
    assert written == []
    await keeper.put(A, B, C)
    assert [each for each in (A, B, C) if any(key.endswith(sha(each)) for key in written)] == [C]


async def test_a_capture_lists_nothing(keeper, monkeypatch):
    await keeper.pending(A)
    store = keeper.agent.store
    for owner, name in ((keeper.objects, "listing"), (store.log, "page"), (store.records, "scan")):
        monkeypatch.setattr(owner, name, None)
    assert await keeper.read(await keeper.pending(A, B)) == [A, B]
    assert (await store.records.get("pool", "ledger")).value["reserved"] == {}


async def test_content_that_does_not_match_its_digest_is_refused(keeper):
    contents = keeper.contents(A)
    Path(contents[sha(A)].file).write_bytes(B)
    assert (await refusal(keeper.pool.store(b"", contents))).code == "BUSY"
    assert not [key for key in await keeper.listing() if key.endswith(sha(A)) or "partial" in key]
    assert (await refusal(keeper.pool.store(b"", {"../x": contents[sha(A)]}))).code == "INVALID_REQUEST"


@pytest.mark.parametrize("fault", ["missing", "damaged"])
async def test_the_next_capture_repairs_a_bad_blob(keeper, fault, tmp_path):
    stored = await keeper.put(A)
    key = f"{stored.shelf}/blobs/{sha(A)}"
    keeper.objects.delete([key]) if fault == "missing" else keeper.objects.write({key: b"junk"})
    async with keeper.pool.open(stored) as opened:
        refused = await refusal(opened.fetch({sha(A): str(tmp_path / "out")}))
    assert (refused.code, fault in refused.message) == ("STORE_UNAVAILABLE", True)
    assert not (tmp_path / "out").exists()
    assert await keeper.read(await keeper.put(A)) == [A]


async def test_unsafe_fetches_are_refused(keeper, tmp_path):
    stored, _ = await keeper.put(A), await keeper.put(B)
    (mine := tmp_path / "mine").write_bytes(b"work")
    async with keeper.pool.open(stored) as opened:
        assert "not part" in (await refusal(opened.fetch({sha(B): str(tmp_path / "out")}))).message
        with pytest.raises(FileExistsError):
            await opened.fetch({sha(A): str(mine)})
    assert mine.read_bytes() == b"work"
    for bad in (StoredSnapshot("..", stored.digest), StoredSnapshot(stored.shelf, "../x")):
        assert "malformed" in (await refusal(keeper.read(bad))).message


async def test_gc_sweeps_only_its_own_prefix(keeper, connect, address, clock):
    other = await connect(address, store="memory:")
    theirs, ours = await other.put(A), await keeper.put(A)
    assert theirs.shelf != ours.shelf
    keeper.objects.write({(note := f"{ours.shelf}/blobs/notes.txt"): b"mine"})
    clock.advance(days=1)
    await keeper.pool.collect(WEEK)
    assert list(await keeper.listing()) == [note]
    assert await keeper.read(theirs) == [A]


async def test_gc_evicts_only_old_finished_unpinned_snapshots(keeper, clock):
    waiting, pinned, old = await keeper.pending(A), await keeper.finished(B), await keeper.finished(A, C)
    await keeper.person.pin(pinned.id)
    clock.advance(days=2)
    recent = await keeper.finished(D)
    clock.advance(days=6)
    before = await keeper.size()
    foreseen = await keeper.pool.collect(WEEK, dry_run=True)
    assert (await keeper.size(), await keeper.evicted(old)) == (before, [False])
    assert await keeper.pool.collect(WEEK) == foreseen == (1, before - await keeper.size())
    assert len(C) < foreseen.bytes < len(A + C)
    assert await keeper.evicted(waiting, pinned, old, recent) == [False, False, True, False]
    assert [await keeper.read(each) for each in (waiting, pinned, recent)] == [[A], [B], [D]]
    assert shelved(old).digest not in await keeper.pool._ledger.uses()
    assert await keeper.pool.collect(WEEK) == (0, 0)


async def test_a_shared_snapshot_stays_while_any_continuation_needs_it(keeper, clock):
    old, waiting = await keeper.finished(A), await keeper.pending(A)
    assert shelved(old) == shelved(waiting)
    clock.advance(days=8)
    assert await keeper.pool.collect(WEEK) == (1, 0)
    assert await keeper.read(waiting) == [A]
    await keeper.person.cancel(waiting.id)
    clock.advance(days=8)
    await keeper.pool.collect(WEEK)
    assert await keeper.listing() == {}


async def test_an_outcome_snapshot_is_evicted_with_the_first(keeper, clock):
    paused = await keeper.pending(A, action={"name": "ship", "arguments": {}})
    await keeper.person.resume(paused.id, {"approved": True})
    held = await keeper.agent.claim(paused.id)
    keeper.trees[paused.snapshot["workspace"]] = [B]
    outcome = (await keeper.agent.report(held.id, claim=held.claim, outcome="done")).outcome_snapshot
    clock.advance(days=1)
    assert await keeper.pool.collect(WEEK) == (0, 0)
    assert await keeper.read(StoredSnapshot(outcome["shelf"], outcome["digest"])) == [B]
    clock.advance(days=7)
    assert (await keeper.pool.collect(WEEK)).snapshots == 2
    assert await keeper.listing() == {}


async def test_past_the_quota_gc_evicts_the_least_recently_used(keeper, connect, address, clock):
    made = []
    for each in (A, B, C):
        made.append(await keeper.finished(each))
        clock.advance(minutes=1)
    await keeper.read(made[0])
    await (await connect(address, max_bytes=25_000)).pool.collect(WEEK)
    assert await keeper.evicted(*made) == [False, True, False]
    assert await keeper.size() <= 25_000


async def test_a_full_pool_evicts_only_what_it_must(connect, address, clock):
    keeper = await connect(address, max_bytes=35_000)
    waiting = await keeper.pending(A)
    frees_nothing, first = await keeper.finished(A), await keeper.finished(B)
    clock.advance(seconds=1)
    second = await keeper.finished(C)
    new = await keeper.pending(D)
    assert await keeper.evicted(waiting, frees_nothing, first, second) == [False, False, True, False]
    assert await keeper.read(new) == [D]
    assert await keeper.size() <= 35_000


async def test_a_pool_full_of_waiting_snapshots_refuses_more(connect, address):
    keeper = await connect(address, max_bytes=25_000)
    waiting = [await keeper.pending(A), await keeper.pending(B)]
    before = await keeper.listing()
    refused = await refusal(keeper.pending(C))
    assert (refused.code, "PAUSEMESH_MAX_POOL_BYTES" in refused.message) == ("TOO_LARGE", True)
    assert await keeper.listing() == before
    assert await keeper.evicted(*waiting) == [False, False]
    assert len((await keeper.agent.store.log.page(Query(limit=9))).rows) == 2
    assert await keeper.read(await keeper.pending(A)) == [A]


async def test_nothing_is_evicted_if_that_would_not_make_room(connect, address):
    keeper = await connect(address, max_bytes=25_000)
    _, done = await keeper.pending(A), await keeper.finished(B)
    assert "is full" in (await refusal(keeper.pending(C, D))).message
    assert "whole pool" in (await refusal(keeper.pending(B, C, D))).message
    assert await keeper.evicted(done) == [False]
    assert await keeper.read(done) == [B]


async def test_an_expired_pause_is_evicted_for_room(connect, address, clock):
    keeper = await connect(address, max_bytes=15_000)
    await keeper.pending(A, expires_in="1m")
    clock.advance(minutes=2)
    assert await keeper.read(await keeper.pending(B)) == [B]


async def test_racing_captures_stay_within_the_quota(connect, address):
    keepers = [await connect(address, max_bytes=25_000) for _ in range(4)]
    made = {}

    async def capture(keeper, data):
        try:
            made[data] = await keeper.pending(data)
        except Refusal as refused:
            made[data] = refused.code

    async with anyio.create_task_group() as group:
        for keeper, data in zip(keepers, (A, B, C, D), strict=True):
            group.start_soon(capture, keeper, data)
    stored = {data: each for data, each in made.items() if each != "TOO_LARGE"}
    assert 1 <= len(stored) <= 2
    assert [await keepers[0].read(each) for each in stored.values()] == [[data] for data in stored]
    assert await keepers[0].size() <= 25_000


async def test_gc_reclaims_what_a_crash_left(connect, address, clock):
    keeper = await connect(address, max_bytes=45_000)
    waiting = await keeper.pending(A)
    kept = await keeper.listing()
    shelf, _ = await keeper.put(B)  # Its pause was never committed.
    assert await keeper.pool._ledger.reserve("dead", 20_000, 45_000)
    keeper.objects.write({f"{shelf}/blobs/{sha(C)}": C, f"{shelf}/partial/{sha(D)}": D[:99]})
    assert await keeper.pool.collect(WEEK) == (0, 0)
    clock.advance(hours=2)
    await keeper.pool.collect(WEEK)
    assert await keeper.listing() == kept
    assert await keeper.read(waiting) == [A]
    assert await keeper.read(await keeper.pending(B, C, D)) == [B, C, D]


async def test_the_blobs_of_a_damaged_list_are_kept_for_its_repair(keeper, clock):
    waiting = await keeper.pending(A)
    key = "{}/snapshots/{}".format(*shelved(waiting))
    backup = b"".join(keeper.objects.read(key))
    keeper.objects.write({key: b"{}"})
    assert "damaged" in (await refusal(keeper.read(waiting))).message
    clock.advance(days=1)
    assert await keeper.pool.collect(WEEK) == (0, 0)
    keeper.objects.write({key: backup})
    assert await keeper.read(waiting) == [A]
