"""A migration under a running process: the store opens whole, and that process writes no more."""

import asyncio
import json
import os
import sqlite3
import subprocess
import sys
import zipfile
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
from support.programs import missing
from support.refusals import refused
from support.repos import git, repository

FORMAT_1 = "6237e39"
TESTS = Path(__file__).parent
TABLES = ("heads", "events", "marks", "records")


@pytest.fixture(scope="module")
def released(tmp_path_factory):
    """How to run Python with that release as `pausemesh`: the command, and its variables."""
    folder = tmp_path_factory.mktemp("released")
    if not git(TESTS, "rev-parse", "--verify", "--quiet", f"{FORMAT_1}^{{commit}}", check=False):
        missing(f"commit {FORMAT_1} is not in this checkout: git fetch --unshallow")
    git(TESTS.parent, "archive", "-o", folder / "source.zip", FORMAT_1, "core", "store", "adapters", "server")
    with zipfile.ZipFile(folder / "source.zip") as archive:
        archive.extractall(folder / "pausemesh")
    (folder / "pausemesh" / "__init__.py").touch()
    # Without `site`, an editable install cannot put this checkout in its place.
    return [sys.executable, "-S", "-P"], {"PYTHONPATH": os.pathsep.join([str(folder), *sys.path])}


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
            assert [view.to_json() | {"next": ""} for view in views] == [
                view | {"next": ""} for view in kept["views"]
            ]
            assert [problem async for _, problem in upkeep.verify(bot.store.log)] == [None] * 3
            assert (await bot.pause("Region?", idempotency_key="region")).id == pending.id
            assert (await bot.resume(pending.id, "eu", token=kept["token"])).first
            assert (await bot.restore(held.id, into=tmp_path / "copy")).restored["exact"]
            assert (tmp_path / "copy" / "app.py").read_bytes() == b"replicas = 2\n"
            assert (await bot.report(held.id, claim=kept["claim"], outcome="done")).work == "done"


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
