"""Several stores on one database: commits, the feed, wakes, poolers and borrowed pools."""

import asyncio
import json
import random
import subprocess
from dataclasses import replace
from datetime import timedelta

import anyio
import asyncpg
import pytest

from pausemesh.core import Continuations, Refusal
from pausemesh.core.ports import Query, Slice
from pausemesh.store import open_store
from pausemesh.store.postgres import following, migrate, open_postgres, paging
from pausemesh.store.postgres.database import SQL
from support.postgres import program
from support.writes import marking, paused, then

LISTENERS = "FROM pg_stat_activity WHERE datname = current_database() AND query LIKE '%max(posit' || 'ion)%'"


async def quieten(watch):
    assert await watch.changed(10)
    while await watch.changed(0.05):
        pass


async def test_the_feed_includes_a_transaction_that_commits_late(store, admin, clock):
    log, slow = store.log, paused("slow", clock.now)
    head = ["slow", "1", "local", None, "pending", None, "0", "{}", "1", "0"]
    with log.watch(None) as watch:
        async with admin.transaction():
            event = ["1", json.dumps(slow.events[0].to_json())]
            await admin.execute(SQL["commit"], ["slow"], ["1"], head, event, [])
            assert await log.commit([paused("quick", clock.now)])
            (entry,), cursor = await log.feed(None, 10)
            assert (entry.event.id, cursor) == ("quick", await log.end())
            await quieten(watch)
        assert await watch.changed(10)
    assert [entry.event for entry in (await log.feed(cursor, 10))[0]] == slow.events


async def test_concurrent_replicas_lose_no_commit(store, where, clock):
    chance, won, read = random.Random(1), [], []

    async def write(log):
        for round in range(25):
            ids = chance.sample([f"r{round}n{n}" for n in range(12)], 3)
            writes = [paused(id, clock.now, marks={f"pause:{id[::-1]}": ""}) for id in ids]
            if await log.commit(writes):
                won.extend(ids)

    async with open_store(where) as second, open_store(where) as third:
        writing = asyncio.gather(*(write(each.log) for each in (store, second, third) * 3))
        cursor, last = None, False
        while not last:
            last = writing.done()
            entries, cursor = await store.log.feed(cursor, 1000)
            read += [entry.event.id for entry in entries]
        await writing
    assert sorted(read) == sorted(won) == sorted(set(won))
    assert len(won) >= 75


async def test_one_bad_commit_does_not_fail_its_batch(store, clock):
    long = paused("a", clock.now, thread=random.Random(1).randbytes(9000).hex())
    bad, good = await asyncio.gather(
        store.log.commit([long]), store.log.commit([paused("b", clock.now)]), return_exceptions=True
    )
    assert (bad.code, good) == ("TOO_LARGE", True)


async def test_only_cursors_from_before_a_backup_survive_its_restore(store, where, cluster, clock):
    await store.log.commit([paused("a", clock.now), paused("b", clock.now)])
    (a, b), _ = await store.log.feed(None, 10)
    dump = subprocess.run([program("pg_dump"), where], capture_output=True, check=True).stdout
    await store.log.commit([paused("gone", clock.now)])
    later, copy = await store.log.end(), cluster.new_database()
    subprocess.run([program("psql"), "-Xq", copy], input=dump, capture_output=True, check=True)
    async with open_store(copy) as restored:
        assert await restored.log.feed(a.cursor, 10) == ([b], b.cursor)
        for id in "cd":
            with pytest.raises(Refusal, match="cursor"):
                await restored.log.feed(later, 10)
            await restored.log.commit([paused(id, clock.now)])
        assert [entry.event.id for entry in (await restored.log.feed(b.cursor, 10))[0]] == ["c", "d"]


async def test_listen_wakes_waiters_across_a_reconnect(store, where, admin, clock, monkeypatch):
    for name, seconds in {"_POLL_SECONDS": 600, "_POLL_ALONE_SECONDS": 600, "_RETRY_SECONDS": 0}.items():
        monkeypatch.setattr(following, name, seconds)
    async with open_store(where) as other:
        for id in "ab":
            with store.log.watch(id) as watch, store.log.watch("unrelated") as unrelated:
                if id == "a":
                    await quieten(unrelated)
                else:
                    assert await admin.fetch(f"SELECT pg_terminate_backend(pid, 5000) {LISTENERS}")
                    with anyio.fail_after(10):
                        while not await admin.fetch(f"SELECT {LISTENERS} AND state = 'idle'"):
                            await anyio.sleep(0.01)
                await quieten(watch)
                await other.log.commit([paused(id, clock.now)])
                assert await watch.changed(10)
                assert id == "b" or not await unrelated.changed(0)


async def test_everything_works_behind_a_transaction_pooler(cluster, where):
    async def cycle(asker, answerer, n):
        pause = await asker.pause("Which?", idempotency_key=str(n))
        waiting = asyncio.create_task(asker.wait(pause.id, 20))
        await asker.list()
        await answerer.resume(pause.id, f"\x00{n}", token=pause.token)
        assert await asker.store.records.put("n", str(n), n)
        return (await waiting).answer

    with cluster.pooler() as pooled:
        url = pooled(where)
        assert await migrate(url) == []
        pool = asyncpg.create_pool(url, min_size=0, statement_cache_size=0)
        async with pool, open_store(url) as own, open_postgres(pool) as borrowing:
            pair = Continuations(own), Continuations(borrowing)
            answers = await asyncio.gather(*(cycle(pair[n % 2], pair[1 - n % 2], n) for n in range(20)))
            assert answers == [f"\x00{n}" for n in range(20)]
            with own.log.watch(None) as watch:
                while await watch.changed(0.3):  # Longer than the poll, which may be running already.
                    pass
                await pair[1].pause("More?")
                assert await watch.changed(10)


@pytest.mark.parametrize("size", [1, 4])
async def test_commits_are_durable_without_changing_a_borrowed_pool(where, admin, clock, size):
    await admin.execute("""
        CREATE TABLE seen (setting text);
        CREATE FUNCTION see() RETURNS trigger LANGUAGE plpgsql AS
            $$ BEGIN INSERT INTO public.seen VALUES (current_setting('synchronous_commit'));
            RETURN NULL; END $$;
        CREATE CONSTRAINT TRIGGER see AFTER INSERT OR UPDATE OR DELETE ON pausemesh.heads
            INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION see();
        CREATE CONSTRAINT TRIGGER see AFTER INSERT ON pausemesh.records
            INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION see();
    """)

    async def no_reset(_):
        pass

    settings = {"synchronous_commit": "off", "default_transaction_isolation": "serializable"}
    pool = asyncpg.create_pool(where, min_size=size, max_size=size, server_settings=settings, reset=no_reset)
    async with pool:
        async with open_postgres(pool, clock) as store:
            with store.log.watch(None) as watch:
                await quieten(watch)
                a = paused("a", clock.now)
                assert await store.log.commit([a])
            assert await store.log.commit([marking(a, {})._replace(state=then(a).state)])
            assert await store.log.remove("a", 2)
            assert sum(await asyncio.gather(*(store.records.put("n", "k", n) for n in range(5)))) == 1
        assert pool.get_idle_size() == size
        for connection in [await pool.acquire() for _ in range(size)]:
            assert await connection.fetchval("SHOW synchronous_commit") == "off"
            assert not await connection.fetch("SELECT pg_listening_channels()")
            await pool.release(connection)
    assert await admin.fetchval("SELECT array_agg(setting) FROM seen") == ["on"] * 4


async def test_the_time_comes_from_the_database(where, admin):
    async with open_store(where) as store:
        await admin.execute(
            "CREATE OR REPLACE FUNCTION pausemesh.now(given bigint) RETURNS bigint "
            "LANGUAGE sql AS 'SELECT 4102444800000'"
        )
        pause = await Continuations(store).pause("Which?", expires_in=60)
        times = {
            pause.created_at,
            (await store.log.load("a")).now,
            (await store.log.page(Query(limit=1))).now,
        }
        assert [time.year for time in times] == [2100]
        assert pause.expires_at - pause.created_at == timedelta(seconds=60)


def rows_read(plan):
    own = (plan["Actual Rows"] + plan.get("Rows Removed by Filter", 0)) * plan["Actual Loops"]
    return (own if "Relation Name" in plan else 0) + sum(map(rows_read, plan.get("Plans", ())))


async def test_a_page_of_a_large_store_reads_few_rows(admin):
    await admin.execute("""
        INSERT INTO pausemesh.heads (id, revision, owner, thread, stage, listed_until, state)
        SELECT md5(n::text), 1, CASE WHEN n < 9 THEN 'rare' ELSE 'local' END,
            CASE WHEN n < 9000 THEN 'old' END,
            CASE WHEN n < 9 THEN 'pending' ELSE 'done' END, CASE WHEN n < 9 THEN 2^62 ELSE 0 END, ''
        FROM generate_series(1, 30000) AS n;
        ANALYZE pausemesh.heads
    """)
    queries = [
        {},
        {"listed": True},
        {"thread": "old"},
        {"thread": "none"},
        {"prefix": "abc"},
        {"before": 900},
    ]
    queries += [{"slices": [Slice("pending", False)]}, {"slices": [Slice("done"), Slice("held", True)]}]
    for mode in ("force_custom_plan", "force_generic_plan"):
        await admin.execute(f"SET plan_cache_mode = {mode}")
        for query in (Query(limit=20, **filters) for filters in queries):
            for owner in (None, "local"):
                statement, given = paging.page(replace(query, owner=owner), None)
                await admin.execute(f"DEALLOCATE ALL; PREPARE page AS {statement}")
                values = ", ".join("NULL" if value is None else repr(value) for value in given)
                explained = await admin.prepare(f"EXPLAIN (ANALYZE, FORMAT JSON) EXECUTE page({values})")
                assert rows_read(json.loads(await explained.fetchval())[0]["Plan"]) < 1500, (
                    mode,
                    query,
                    owner,
                )
