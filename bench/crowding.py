"""Builds a very full SQLite store quickly: the product makes samples, and SQL copies each many times."""

import base64
import hashlib
import os
import random
import sqlite3
import tempfile
import time
from contextlib import closing
from datetime import UTC, datetime, timedelta
from pathlib import Path

from cycles import QUESTION

from pausemesh.core import Caller, Continuations
from pausemesh.store import open_store
from pausemesh.store.sqlite.file import MIGRATIONS

DAYS = 90
OWNERS = {"local": 80, "ci": 18, "nightly": 2}
FINISHED = {"answered": 60, "done": 25, "denied": 4, "cancelled": 5, "expired": 5, "failed": 1}
# The last days also have what is still open. The oldest has some that was lost, which never leaves the list.
OPEN = {"pending": 10, "unclaimed": 1}
OPEN_DAYS = 5
IN_THREAD = 100
THREAD = "sample-thread"
_AS_IDS = str.maketrans("ilou", "wxyz")


async def make_sample(store, time_of, owner, stage):
    agent = Continuations(store).acting_as(Caller(owner, "agent"))
    person = agent.acting_as(Caller("ops", "approver", "cli"))
    if stage in ("pending", "answered", "cancelled", "expired"):
        pause = await agent.pause(QUESTION, thread=THREAD, expires_in="1h" if stage == "expired" else "7d")
    else:
        pause = await agent.pause(QUESTION, thread=THREAD, action={"name": "deploy", "arguments": {}})
        await person.resume(pause.id, {"approved": stage != "denied"})
    if stage == "answered":
        await agent.resume(pause.id, "eu", token=pause.token)
    elif stage == "cancelled":
        await agent.cancel(pause.id)
    elif stage in ("done", "failed", "lost"):
        held = await agent.claim(pause.id)
        if stage != "lost":
            await agent.report(pause.id, claim=held.claim, outcome=stage)
    if stage in ("expired", "lost"):
        time_of[0] += timedelta(hours=1)
        await agent.get(pause.id)


async def make_samples(path, stored):
    """For each copy, in order, the number of its sample. Each day has samples of its own."""
    now, chance, plan, made = datetime.now(UTC), random.Random(0), [], 0
    time_of = [now]
    async with open_store(path, clock=lambda: time_of[0]) as store:
        for age in range(DAYS, 0, -1):
            stages = FINISHED | (OPEN if age <= OPEN_DAYS else {}) | ({"lost": 0.1} if age == DAYS else {})
            weights = {}
            for owner, share in OWNERS.items():
                for stage, weight in stages.items():
                    time_of[0] = now - timedelta(days=age)
                    await make_sample(store, time_of, owner, stage)
                    made += 1
                    weights[made] = share * weight
            count = stored * (DAYS - age + 1) // DAYS - len(plan)
            plan += chance.choices(list(weights), list(weights.values()), k=count)
    return plan


def random_id():
    return base64.b32hexencode(os.urandom(15))[:20].decode().lower().translate(_AS_IDS)


def copy_samples(path, samples, plan):
    def own(text):
        return f"replace(replace({text}, h.id, plan.id), '{THREAD}', plan.thread)"

    copies = "FROM plan CROSS JOIN samples.heads AS h ON h.number = plan.sample"
    with closing(sqlite3.connect(path, isolation_level=None)) as connection:
        connection.execute("ATTACH ? AS samples", (str(samples),))
        kept = connection.execute(
            "SELECT type, name, sql FROM main.sqlite_master WHERE type != 'table' AND sql IS NOT NULL"
        ).fetchall()
        connection.executescript(f"""
            PRAGMA main.journal_mode = OFF; PRAGMA main.synchronous = OFF; PRAGMA main.cache_size = -200000;
            CREATE TEMP TABLE plan (number INTEGER PRIMARY KEY, sample, id, thread);
            {"".join(f"DROP {kind} main.{name};" for kind, name, _ in kept)}
            BEGIN;
        """)
        connection.executemany(
            "INSERT INTO plan VALUES (?, ?, ?, ?)",
            ((n, sample, random_id(), f"job-{n // IN_THREAD}") for n, sample in enumerate(plan, 1)),
        )
        connection.executescript(f"""
            INSERT INTO main.heads (number, id, revision, owner, thread, stage, deadline, listed_until, state)
            SELECT plan.number, plan.id, revision, owner, plan.thread, stage, deadline, listed_until,
                {own("state")} {copies};
            INSERT INTO main.events (number, version, event) SELECT plan.number, version, {own("event")}
            {copies} CROSS JOIN samples.events AS e ON e.number = h.number;
            INSERT INTO main.marks SELECT plan.number, name, value
            FROM plan CROSS JOIN samples.marks AS m ON m.number = plan.sample;
            {"".join(f"{sql};" for _, _, sql in kept)}
            PRAGMA main.journal_mode = WAL;
        """)


async def crowded_store(folder, stored):
    """One that was built today in the present format is used again."""
    format = hashlib.sha256(b"".join(each.read_bytes() for each in sorted(MIGRATIONS.glob("*.sql"))))
    path = folder / f"crowded-{stored}-{datetime.now(UTC):%Y%m%d}-{format.hexdigest()[:8]}.db"
    if path.exists():
        return path
    began = time.perf_counter()
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        samples, unfinished = Path(scratch, "samples.db"), Path(scratch, "unfinished.db")
        plan = await make_samples(samples, stored)
        async with open_store(unfinished):
            pass
        copy_samples(unfinished, samples, plan)
        # Or the disk would still be busy with it while it is measured.
        with unfinished.open("rb+") as file:
            os.fsync(file.fileno())
        unfinished.replace(path)
    print(f"Built {path} in {time.perf_counter() - began:.0f} s")
    return path
