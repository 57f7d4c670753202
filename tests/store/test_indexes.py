"""The look-ups that every gated call makes cost the same in a large store."""

import json
import sqlite3
from contextlib import closing

import asyncpg
import pytest

from pausemesh.core.ports import PART
from pausemesh.store.postgres.database import SQL as POSTGRES
from pausemesh.store.sqlite.database import SQL as SQLITE

LOOK_UPS = {"find": ["pause:call:7:01"], "find_last": ["pause:call:7:"], "events": ["7", 2, 0, 1000]}


@pytest.mark.parametrize("where", ["sqlite"], indirect=True)
@pytest.mark.parametrize("name", LOOK_UPS)
async def test_sqlite_searches_an_index_and_sorts_nothing(store, where, name):
    with closing(sqlite3.connect(where)) as connection:
        steps = [row[3] for row in connection.execute(f"EXPLAIN QUERY PLAN {SQLITE[name]}", LOOK_UPS[name])]
    assert {step.split()[0] for step in steps} - {"SCALAR"} == {"SEARCH"}, steps


def rows_read(plan):
    own = (plan["Actual Rows"] + plan.get("Rows Removed by Filter", 0)) * plan["Actual Loops"]
    return (own if "Relation Name" in plan else 0) + sum(map(rows_read, plan.get("Plans", ())))


async def test_postgres_reads_only_the_rows_that_it_returns(postgres_url):
    admin = await asyncpg.connect(postgres_url)
    await admin.execute("""
        SET session_replication_role = replica;
        INSERT INTO pausemesh.heads (id, revision, owner, stage, listed_until, state)
        SELECT n, 1, 'local', 'done', 0, '' FROM generate_series(1, 5000) AS n;
        INSERT INTO pausemesh.marks SELECT number, 'pause:call:' || id || ':01', '' FROM pausemesh.heads;
        INSERT INTO pausemesh.events SELECT number, v, '' FROM pausemesh.heads, generate_series(1, 9) AS v;
        ANALYZE
    """)
    read = {}
    for mode in ("force_custom_plan", "force_generic_plan"):
        for name, given in (LOOK_UPS | {"events": [*LOOK_UPS["events"], PART]}).items():
            await admin.execute(
                f"SET plan_cache_mode = {mode}; DEALLOCATE ALL; PREPARE it AS {POSTGRES[name]}"
            )
            explain = f"EXPLAIN (ANALYZE, FORMAT JSON) EXECUTE it({', '.join(map(repr, given))})"
            read[name, mode] = rows_read(
                json.loads(await (await admin.prepare(explain)).fetchval())[0]["Plan"]
            )
    await admin.close()
    assert set(read.values()) <= {2, 3}, read
