"""A migration under a running process: the store opens whole, and that process writes no more."""

import asyncio
import json
import os
import sqlite3
import subprocess
import sys
from contextlib import ExitStack, closing
from datetime import UTC, datetime
from pathlib import Path

import asyncpg
import pytest

from pausemesh.core import Caller, Continuations, Refusal
from pausemesh.core.maintenance import upkeep
from pausemesh.server.settings import load_settings
from pausemesh.server.wiring import open_service
from pausemesh.store import open_store
from pausemesh.store.postgres import migrate, schema
from pausemesh.store.sql import Migration
from support.refusals import refused
from support.releases import FORMAT_1, FORMAT_2, python_of
from support.repos import repository

pytestmark = [pytest.mark.postgres, pytest.mark.slow]

TESTS = Path(__file__).parent
TABLES = ("heads", "events", "marks", "records")


@pytest.fixture(scope="module")
def released(tmp_path_factory):
    return python_of(FORMAT_1, tmp_path_factory.mktemp("released"))


@pytest.fixture(params=["sqlite", "postgres", "runtime role", "pgbouncer"])
def addresses(request, home):
    """The owner's, the running process's, and the name of that one's role if it has its own."""
    if request.param == "sqlite":
        yield str(home / "pausemesh.db"), str(home / "pausemesh.db"), None
        return
    cluster = request.getfixturevalue("cluster")
    running = owner = cluster.new_database()
    role = None
    with ExitStack() as stack:
        if request.param == "runtime role":
            role = f"runs_{owner.rpartition('/')[2]}"
            cluster.sql(f"CREATE ROLE {role} LOGIN")
            running = owner.replace("postgres@", f"{role}@")
        elif request.param == "pgbouncer":
            running = stack.enter_context(cluster.pooler())(owner)
        yield owner, running, role
    cluster.drop_database(owner)


async def contents(where):
    if not where.startswith("postgres"):
        with closing(sqlite3.connect(where)) as file:
            return [file.execute(f"SELECT * FROM {table}").fetchall() for table in TABLES]
    connection = await asyncpg.connect(where)
    rows = [await connection.fetch(f"SELECT * FROM pausemesh.{table} ORDER BY 1, 2") for table in TABLES]
    await connection.close()
    return rows


async def test_format_1_opens_whole_and_its_process_then_writes_nothing(released, addresses, tmp_path):
    (python, additions), (owner, where, role) = released, addresses
    env, on_postgres, workspace = os.environ | additions, owner.startswith("postgres"), tmp_path / "billing"
    repository(workspace, {"app.py": "replicas = 1\n"})
    (workspace / "app.py").write_bytes(b"replicas = 2\n")
    if on_postgres:
        flags = ["--store", owner, *(["--runtime-role", role] if role else [])]
        subprocess.run([*python, "-m", "pausemesh.server", "migrate", *flags], env=env, check=True)
    command = [*python, TESTS / "support" / "format_1_process.py", where, workspace]
    with subprocess.Popen(command, env=env, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as old:
        kept = json.loads(old.stdout.readline())
        before = await contents(owner)
        if on_postgres:
            with pytest.raises(Refusal, match=r"older release\. Run `pausemesh migrate`"):
                async with open_store(where):
                    pass
            assert (await migrate(owner))[0] == 2
        async with open_service(load_settings(store=where, workspace_roots=[tmp_path])) as bot:
            *writes, check = json.loads(old.communicate(b"\n")[0])
            assert await contents(owner) == before
            assert all(("pausemesh doctor" if on_postgres else "newer release") in each for each in writes)
            assert "newer release" in check

            ann = bot.acting_as(Caller("ann", "approver"))
            _, held, pending = views = (await ann.list(status="all", full=True)).items
            # `next` is advice, and `heard_at` is worked out on reading. Neither is stored.
            derived = {"next": "", "heard_at": ""}
            assert [view.to_json() | derived for view in views] == [view | derived for view in kept["views"]]
            assert held.answered_at <= held.heard_at < held.lease_ends_at
            assert [problem async for _, problem in upkeep.verify(bot.store.log)] == [None] * 3
            assert (await bot.pause("Region?", idempotency_key="region")).id == pending.id
            assert (await bot.resume(pending.id, "eu", token=kept["token"])).first
            assert (await bot.restore(held.id, into=tmp_path / "copy")).restored["exact"]
            assert (tmp_path / "copy" / "app.py").read_bytes() == b"replicas = 2\n"
            assert (await bot.report(held.id, claim=kept["claim"], outcome="done")).work == "done"


PAYMENTS = """
import sys, pausemesh

def paying(**options):
    @pausemesh.requires_approval("Pay {order}?", wait=0, **options)
    def pay(order: str) -> str:
        with open("runs", "a", encoding="ascii") as runs:
            print(order, file=runs)
        return "paid"
    return pay

functions = {"keyed": paying(key="{order}"), "scoped": paying(key="{order}", scope="shop"), "plain": paying()}
for order in sys.argv[1:]:
    try:
        print(functions[order.partition("-")[0]](order))
    except pausemesh.Refusal as refusal:
        print(refusal.code)
"""


async def test_the_keys_and_open_questions_of_format_2_carry_on_and_nothing_runs_twice(tmp_path, home):
    (tmp_path / "pay.py").write_text(PAYMENTS, encoding="utf-8")
    old, new = python_of(FORMAT_2, tmp_path), ([sys.executable], {})

    def pay(release, *stages):
        orders = [f"{kind}-{stage}" for stage in stages for kind in ("keyed", "scoped", "plain")]
        command = [*release[0], "pay.py", *orders]
        return subprocess.check_output(command, cwd=tmp_path, env=os.environ | release[1]).decode().split()

    async def approve(*stages):
        for view in (await ann.list(status="pending")).items:
            if view.action["arguments"]["order"].partition("-")[2] in stages:
                await ann.resume(view.id, {"approved": True})

    assert pay(old, "done", "approved", "open") == ["STILL_PENDING"] * 9
    async with open_store(home / "pausemesh.db") as store:
        ann = Continuations(store, Caller("ann", "approver"))
        await approve("done", "approved")
        assert pay(old, "done") == ["paid"] * 3
        assert pay(new, "approved", "open") == ["paid"] * 3 + ["STILL_PENDING"] * 3
        await approve("open")
        assert (pay(new, "open"), len((await ann.list()).items)) == (["paid"] * 3, 9)
        assert pay(new, "done", "approved", "open") == ["paid", "paid", "STILL_PENDING"] * 3
        assert ["last ran at" in view.message for view in (await ann.list(status="pending")).items] == [
            True
        ] * 3
    runs = (tmp_path / "runs").read_text(encoding="ascii").split()
    assert len(runs) == len(set(runs)) == 9


@pytest.fixture
def next_migration(monkeypatch):
    """Call it to give `migrate` one more. The statements of this process stay those of this release."""

    def add(script="SELECT"):
        following = Migration(schema.MIGRATIONS[-1].number + 1, script)
        monkeypatch.setattr(schema, "MIGRATIONS", [*schema.MIGRATIONS, following])

    return add


async def test_this_release_stops_after_the_next_migration_and_says_why(addresses, next_migration):
    owner, where, role = addresses
    if on_postgres := owner.startswith("postgres"):
        await migrate(owner, role)
    async with open_store(where) as store:
        bot, records = Continuations(store), store.records
        finished = await bot.cancel((await bot.pause("Old?")).id)
        assert await records.put("n", "kept", 1)
        assert await records.put("n", "expired", 1, 0, datetime(2000, 1, 1, tzinfo=UTC))
        if on_postgres:
            next_migration()
            await migrate(owner)
        else:
            with closing(sqlite3.connect(where)) as file:
                file.execute("PRAGMA user_version = 99")
        before = await contents(owner)
        for attempt in (
            bot.pause("Another?"),
            store.log.remove(finished.id, 2),
            records.put("n", "new", 1),
            records.put("n", "kept", 2, 1),
            records.delete("n", "kept"),
            records.purge(),
        ):
            with pytest.raises(Refusal, match=r"UNSUPPORTED_VERSION.*newer release.*Upgrade"):
                await attempt
        assert await contents(owner) == before


@pytest.mark.parametrize("isolation", ["read committed", "repeatable read"])
async def test_a_write_that_waited_for_a_migration_is_refused(postgres_url, next_migration, isolation):
    admin = await asyncpg.connect(postgres_url)
    name = postgres_url.rpartition("/")[2]
    await admin.execute(f"ALTER DATABASE {name} SET default_transaction_isolation = '{isolation}'")

    async def until_waiting(count):
        waiting = "SELECT count(*) FROM pg_stat_activity WHERE datname = $1 AND wait_event_type = 'Lock'"
        async with asyncio.timeout(30):
            while await admin.fetchval(waiting, name) < count:
                pass

    async with open_store(postgres_url) as store:
        next_migration("SELECT pg_advisory_xact_lock(7)")
        await admin.execute("SELECT pg_advisory_lock(7)")
        migrating = asyncio.create_task(migrate(postgres_url))
        await until_waiting(1)
        writes = Continuations(store).pause("Go?"), store.records.put("n", "k", 1)
        refusals = asyncio.gather(*(refused("UNSUPPORTED_VERSION", write) for write in writes))
        await until_waiting(3)
        await admin.close()
        await asyncio.gather(migrating, refusals)
    assert await contents(postgres_url) == [[]] * len(TABLES)
