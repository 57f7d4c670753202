"""Migrations, the check that fails closed, and the runtime role."""

import asyncio
import sys

import asyncpg
import pytest

from pausemesh.core import Refusal
from pausemesh.store import open_store
from pausemesh.store.postgres import migrate
from support.writes import paused, then


async def refusal_at_opening(url):
    with pytest.raises(Refusal) as caught:
        async with open_store(url):
            pass
    return caught.value


async def test_only_migrate_creates_the_schema(cluster):
    url = cluster.new_database()
    assert "pausemesh migrate" in (await refusal_at_opening(url)).message
    assert cluster.sql("SELECT to_regnamespace('pausemesh')", url) == ""
    assert sorted(await asyncio.gather(*(migrate(url) for _ in range(4)))) == [[], [], [], [1, 2]]
    async with open_store(url) as store:
        await store.check()


@pytest.mark.parametrize(
    ("damage", "told"),
    [
        ("UPDATE pausemesh.migrations SET checksum = 'x'", "checksum"),
        ("INSERT INTO pausemesh.migrations VALUES (999, 'x')", "UNSUPPORTED_VERSION"),
        ("DROP TABLE pausemesh.migrations", "lacks the table migrations"),
        ("DROP TABLE pausemesh.marks", "lacks the table marks"),
        ("ALTER TABLE pausemesh.events SET UNLOGGED", "SET LOGGED"),
        ("DROP INDEX pausemesh.marks_unique", "lacks the index marks_unique"),
        ("ALTER TABLE pausemesh.events DROP CONSTRAINT events_by_version", "lacks the index events_by"),
        ("DROP FUNCTION pausemesh.commit", "lacks the function commit"),
        ("CREATE OR REPLACE FUNCTION pausemesh.be_durable() RETURNS void LANGUAGE sql AS ''", "altered"),
        ("DROP TRIGGER events_join_the_feed ON pausemesh.events", "lacks the trigger"),
        ("ALTER TABLE pausemesh.events DISABLE TRIGGER events_are_not_rewritten", "ENABLE TRIGGER"),
    ],
)
async def test_a_damaged_schema_is_refused(store, admin, where, damage, told):
    await admin.execute(damage)
    with pytest.raises(Refusal, match=told):
        await store.check()
    assert told in str(await refusal_at_opening(where))
    with pytest.raises(Refusal, match=told):
        await migrate(where)


async def test_a_runtime_role_has_only_the_grants_it_needs(where, admin, clock):
    await admin.execute('CREATE ROLE "Run-time" LOGIN')
    url = where.replace("postgres@", "Run-time@")
    assert "--runtime-role Run-time" in (await refusal_at_opening(url)).message
    assert await migrate(where, "Run-time") == []
    for role in (None, "Run-time"):
        with pytest.raises(Refusal, match="NOT_ALLOWED"):
            await migrate(url if role else url.rpartition("/")[0] + "/postgres", role)
    async with open_store(url, clock=clock) as store:
        a = paused("a", clock.now)
        assert await store.log.commit([a, paused("b", clock.now)])
        assert await store.log.commit([then(a)])
        assert await store.records.put("n", "k", 1)
        await store.records.purge()
        assert not await store.log.remove("b", 1)
        assert await store.log.remove("a", 2)
        assert len((await store.log.feed(None, 10))[0]) == 1
        runtime = await asyncpg.connect(url)
        for table in ("events", "heads", "feed", "marks", "migrations"):
            for verb in ("UPDATE {} SET number = DEFAULT", "DELETE FROM {}", "TRUNCATE {}", "DROP TABLE {}"):
                with pytest.raises(asyncpg.InsufficientPrivilegeError):
                    await runtime.execute(verb.format(f"pausemesh.{table}"))
        await runtime.close()
        for grant in ("DELETE ON pausemesh.records", "EXECUTE ON FUNCTION pausemesh.commit"):
            await admin.execute(f'REVOKE {grant} FROM "Run-time"')
            with pytest.raises(Refusal, match=f"lacks the grant {grant.split()[0]}"):
                await store.check()
            await migrate(where, "Run-time")
            await store.check()


async def test_an_unsuitable_runtime_role_is_refused(where, admin):
    await admin.execute("CREATE ROLE writer IN ROLE pg_write_all_data")
    for role, told in {"absent": "no role", "postgres": "rewrite", "writer": "rewrite"}.items():
        with pytest.raises(Refusal, match=told):
            await migrate(where, role)


async def test_even_the_owner_cannot_rewrite_the_log_by_mistake(cluster, clock):
    cluster.sql("CREATE ROLE alone LOGIN")
    cluster.sql("CREATE DATABASE alone OWNER alone")
    await migrate(url := cluster.url("alone", "alone"))
    async with open_store(url) as store:
        assert await store.log.commit([paused("a", clock.now)])
    owner = await asyncpg.connect(url)
    await owner.execute("SET search_path = pausemesh")
    for mistake in (
        "UPDATE events SET event = ''",
        "DELETE FROM events",
        "TRUNCATE events",
        "DELETE FROM heads",
    ):
        with pytest.raises(asyncpg.RaiseError):
            await owner.execute(mistake)
    await owner.close()


@pytest.mark.parametrize(
    "address",
    [
        "guarded:hunter2@127.0.0.1:{port}/postgres",
        "postgres:hunter2@127.0.0.1:{port}/hunter2",
        "postgres@127.0.0.1:hunter2/postgres",
        "postgres@127.0.0.1:{port}/postgres?hunter2=1",
        "postgres@127.0.0.1:{port}/postgres?sslmode=hunter2",
        "postgres@127.0.0.1:{port}/postgres?hunter2",
    ],
)
async def test_no_message_contains_a_password(cluster, address):
    url = "postgresql://" + address.format(port=cluster.port)
    with pytest.raises(Refusal) as caught:
        await migrate(url)
    for refusal in (caught.value, await refusal_at_opening(url)):
        assert "hunter2" not in str(refusal)
        assert refusal.__cause__ is None
        assert refusal.__suppress_context__ or refusal.__context__ is None


async def test_without_asyncpg_an_address_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "asyncpg", None)
    assert "pausemesh[postgres]" in (await refusal_at_opening("postgres://127.0.0.1/x")).message
