import json
import subprocess
from concurrent.futures import ThreadPoolExecutor

import asyncpg
import pytest

from support.cli import cli, cli_json, cli_process, cli_refusal
from support.postgres import program
from support.receivers import until
from support.replicas import client, replicas, until_readiness
from support.rest import refused

# What breaks it, what mends it, and a word of the cause.
DAMAGE = {
    "checksum": (
        "UPDATE pausemesh.migrations SET checksum = 'x' || checksum",
        "UPDATE pausemesh.migrations SET checksum = substr(checksum, 2)",
        "checksum",
    ),
    "newer": (
        "INSERT INTO pausemesh.migrations VALUES (9999, 'x')",
        "DELETE FROM pausemesh.migrations WHERE number = 9999",
        "newer release",
    ),
    "table": (
        "ALTER TABLE pausemesh.marks RENAME TO gone",
        "ALTER TABLE pausemesh.gone RENAME TO marks",
        "table marks",
    ),
    "index": (
        "ALTER INDEX pausemesh.heads_by_id RENAME TO gone",
        "ALTER INDEX pausemesh.gone RENAME TO heads_by_id",
        "index heads_by_id",
    ),
    "trigger": (
        "ALTER TRIGGER events_are_not_rewritten ON pausemesh.events RENAME TO gone",
        "ALTER TRIGGER gone ON pausemesh.events RENAME TO events_are_not_rewritten",
        "trigger events_are_not_rewritten",
    ),
    "grant": (
        "REVOKE INSERT ON pausemesh.records FROM serving",
        "GRANT INSERT ON pausemesh.records TO serving",
        "grant INSERT",
    ),
}


def test_migrate_only_opens_a_sqlite_store(home):
    assert cli_json("migrate") == {"applied": []}
    assert (home / "pausemesh.db").exists()
    assert "PostgreSQL" in cli("migrate", "--runtime-role", "app", exits=2).stderr


def test_serve_needs_a_migrated_database(cluster):
    url = cluster.new_database()
    failed = cli_process("serve", "--port", "0", "--store", url, exits=1)
    assert b"pausemesh migrate" in failed.stderr
    assert cluster.sql("SELECT count(*) FROM pg_namespace WHERE nspname = 'pausemesh'", url) == "0"
    assert "Applied migration 1." in cli("migrate", "--store", url).stdout
    assert cli("migrate", "--store", url).stdout == "The store is up to date.\n"


async def test_concurrent_runs_apply_each_migration_once(cluster):
    url = cluster.new_database()
    blocker = await asyncpg.connect(url)
    # An uncommitted schema of that name holds the first one up, until the second has caught up with it.
    await blocker.execute("BEGIN; CREATE SCHEMA pausemesh")
    waiting = """SELECT count(*) FROM pg_stat_activity
        WHERE datname = current_database() AND wait_event_type = 'Lock'"""
    with ThreadPoolExecutor(2) as threads:
        both = [threads.submit(cli_process, "migrate", "--json", "--store", url) for _ in range(2)]
        try:
            await until(lambda: cluster.sql(waiting, url) == "2", 90)
        finally:
            await blocker.close()
    nothing, everything = sorted(json.loads(each.result().stdout)["applied"] for each in both)
    assert (nothing, everything[0]) == ([], 1)
    assert cli_json("pause", "Which region?", "--store", url)["status"] == "pending"


def test_a_role_that_does_not_exist_leaves_the_database_as_it_was(cluster):
    url = cluster.new_database()
    assert cli_refusal("migrate", "--store", url, "--runtime-role", 'no"body; --') == "INVALID_REQUEST"
    assert cli_json("migrate", "--store", url)["applied"]


@pytest.fixture(scope="module")
def two_roles(cluster):
    """As in docs/guides/use-postgresql.md: the owner's address, the server's, and a running server."""
    for statement in ("ROLE migrating LOGIN", "ROLE serving LOGIN", "DATABASE two_roles OWNER migrating"):
        cluster.sql(f"CREATE {statement}")
    owner, runtime = (cluster.url("two_roles", role) for role in ("migrating", "serving"))
    assert cli_json("migrate", "--store", owner, "--runtime-role", "serving")["runtime_role"] == "serving"
    with replicas(runtime, 1) as (replica,):
        yield owner, runtime, replica


@pytest.mark.parametrize("damage", DAMAGE)
async def test_a_damaged_schema_is_not_served(cluster, two_roles, damage):
    owner, runtime, replica = two_roles
    harm, mend, cause = DAMAGE[damage]
    async with client(replica) as probe:
        await until_readiness(probe, 200)
        cluster.sql(harm, owner)
        try:
            response = await probe.get("/readyz")
            assert refused(response) == (503, "STORE_UNAVAILABLE")
            assert cause not in response.text
            failed = cli_process("serve", "--port", "0", "--store", runtime, exits=1)
            assert cause in failed.stderr.decode("utf-8")
        finally:
            cluster.sql(mend, owner)
        await until_readiness(probe, 200)


def test_a_dump_restores_to_a_working_store(cluster, two_roles, tmp_path):
    owner, runtime, _ = two_roles
    id = cli_json("pause", "Deploy?", "--action", '{"name": "deploy", "arguments": {}}', "--store", runtime)[
        "id"
    ]
    cli("approve", id, "--yes", "--store", runtime)
    dump = tmp_path / "pausemesh.dump"
    subprocess.run([program("pg_dump"), "--format=custom", f"--file={dump}", owner], check=True)
    cli("claim", id, "--store", runtime)

    cluster.sql("CREATE DATABASE two_roles_restored OWNER migrating")
    restore = [program("pg_restore"), "--single-transaction", f"--dbname={owner}_restored", dump]
    subprocess.run(restore, check=True)
    restored = ("--store", f"{runtime}_restored")
    cli("doctor", "--verify", *restored)
    assert cli_json("show", id, *restored)["work"] == "unclaimed"
    assert cli_json("stop", id, *restored)["work"] == "stopped"
