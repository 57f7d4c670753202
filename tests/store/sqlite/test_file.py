"""The SQLite file: how it is written, what it holds, and what happens when it is wrong or full."""

import asyncio
import logging
import sqlite3
import sys
from contextlib import closing
from pathlib import Path

import pytest

from pausemesh.core import Caller, Continuations, Refusal, lifecycle
from pausemesh.core.identity import keys, revoking
from pausemesh.store import open_store
from pausemesh.store.sqlite import file
from support.writes import paused, then


def sql(where, statement):
    with closing(sqlite3.connect(where, isolation_level=None)) as connection:
        return connection.execute(statement).fetchall()


async def pragma(store, text):
    return await store.database.run(lambda cursor: cursor.execute(f"PRAGMA {text}").fetchall()[0][0])


def contents(folder):
    """The shared-memory index is no content: every reader writes to it."""
    return {p.name: p.read_bytes() for p in folder.iterdir() if p.is_file() and not p.name.endswith("-shm")}


async def live_many_lives(store, clock):
    """Makes every type of event. Returns the ids, and every token and claim that was issued."""
    agent, person = Continuations(store), Continuations(store, Caller("ops", "approver"))
    asked = [await agent.pause("Which region?", idempotency_key=key) for key in "aabc"]
    await agent.resume(asked[0].id, "the-north", token=asked[1].token, idempotency_key="r")
    await agent.cancel(asked[2].id, reason="No need.")
    owed = [await agent.pause("Go?", action={"name": "go", "arguments": {"n": 1}}) for _ in range(4)]
    for pause in owed:
        await person.resume(pause.id, {"approved": True, "arguments": {"n": None}})
    held = [await agent.claim(pause.id, idempotency_key="c") for pause in owed[:3]]
    await person.steer(held[0].id, "Slowly.")
    await agent.report(held[0].id, claim=held[0].claim, outcome="progress", idempotency_key="p")
    await person.stop(held[0].id)
    await agent.report(held[0].id, claim=held[0].claim, outcome="done", result={"ok": None})
    clock.advance(days=8)
    await agent.sweep()
    await person.stop(held[1].id)
    held.append(await agent.claim(held[2].id, takeover=True))
    await agent.report(held[3].id, claim=held[3].claim, outcome="failed")
    for name in ("ops", "ann", "lead"):
        await keys.add(store, name, "approver")
    later = {"after": "1m", "to": ["lead"]}
    owed.append(await agent.pause("Pay?", kind="approval", approvals=2, to=["ops", "ann"], escalate=later))
    await person.resume(owed[-1].id, {"approved": True})
    await revoking.revoke(person, "ops")
    clock.advance(minutes=2)
    await agent.sweep()
    return {view.id for view in asked + owed}, [v.token for v in asked] + [v.claim for v in held]


async def test_the_fold_of_each_log_is_its_head_after_reopening(where, clock):
    async with open_store(where, clock=clock) as store:
        ids, _ = await live_many_lives(store, clock)
    types = set()
    async with open_store(where, clock=clock) as store:
        for id in ids:
            events = await store.log.events(id)
            assert lifecycle.fold(events) == (await store.log.load(id)).state
            types |= {event.type for event in events}
    assert types == {"paused"} | {type for _, type in lifecycle.MOVES}


async def test_no_secret_is_in_the_files_and_no_content_in_a_log(where, home, clock, caplog):
    caplog.set_level(logging.DEBUG)
    async with open_store(where, clock=clock) as store:
        _, secrets = await live_many_lives(store, clock)
        while_open = b"".join(contents(home).values())
    for kept in (while_open, b"".join(contents(home).values())):
        assert b"Which region?" in kept
        assert not [secret for secret in secrets if secret[-24:].encode() in kept]
    assert not [text for text in [*secrets, "Which region?", "the-north"] if text in caplog.text]


async def test_the_writer_is_in_wal_mode_and_syncs_every_commit(store):
    assert await pragma(store, "journal_mode") == "wal"
    assert await pragma(store, "synchronous") == 2
    assert await pragma(store, "fullfsync") == 1


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no modes")
async def test_the_files_are_private(agent, home):
    await agent.pause("Which?")
    assert [path.stat().st_mode & 0o777 for path in home.iterdir()] == [0o600] * 4


@pytest.mark.parametrize("callers", [1, 64])
async def test_a_transaction_is_one_hop_to_the_thread_for_any_number_of_callers(agent, monkeypatch, callers):
    hops, hop = [], agent.store.database._thread.start

    def counted(*arguments, **named):
        hops.append(arguments)
        return hop(*arguments, **named)

    monkeypatch.setattr(agent.store.database._thread, "start", counted)
    pauses = await asyncio.gather(*(agent.pause("Which?") for _ in range(callers)))
    assert {(await agent.get(pause.id)).status for pause in pauses} == {"pending"}
    assert len(hops) == 1


async def test_closing_finishes_the_commit_of_a_cancelled_caller(where, clock):
    async with open_store(where) as store:
        leaving = asyncio.create_task(store.log.commit([paused("a", clock.now)]))
        await asyncio.sleep(0)
        leaving.cancel()
    for late in (store.log.load("a"), store.log.commit([paused("b", clock.now)]), store.check()):
        with pytest.raises(Refusal, match=r"STORE_UNAVAILABLE.*closed"):
            await late
    assert sql(where, "SELECT id FROM heads") == [("a",)]


@pytest.mark.parametrize(
    "statement",
    [
        "UPDATE events SET event = '{}'",
        "DELETE FROM events",
        "DELETE FROM events WHERE version = 2",
        "REPLACE INTO events (number, version, event) VALUES (1, 1, '{}')",
        "REPLACE INTO events (position, number, version, event) VALUES (1, 9, 9, '{}')",
        "DELETE FROM heads",
    ],
)
async def test_the_database_itself_keeps_the_log_append_only(log, where, clock, statement):
    write = paused("a", clock.now)
    await log.commit([write, paused("b", clock.now)])
    await log.commit([then(write)])
    before = sql(where, "SELECT * FROM events")
    with pytest.raises(sqlite3.IntegrityError, match=r"append-only|never removed"):
        sql(where, statement)
    assert sql(where, "SELECT * FROM events") == before


def anew(path, *statements):
    path.unlink()
    for statement in statements:
        sql(path, statement)


def newer_after_a_crash(path):
    with closing(sqlite3.connect(path, isolation_level=None)) as connection:
        connection.execute("PRAGMA user_version = 999")
        left = contents(path.parent)
    for name, content in left.items():
        path.with_name(name).write_bytes(content)


SPOILED = {
    "text": (lambda p: p.write_bytes(b"Some notes.\n" * 99), "not a PauseMesh store"),
    "one byte": (lambda p: p.write_bytes(b"\n"), "not a PauseMesh store"),
    "foreign": (lambda p: anew(p, "CREATE TABLE t (x)"), "another program's"),
    "foreign WAL": (lambda p: anew(p, "PRAGMA journal_mode=WAL", "CREATE TABLE t (x)"), "another program's"),
    "foreign and empty": (lambda p: anew(p, "PRAGMA application_id = 7"), "another program's"),
    "cut short": (lambda p: p.write_bytes(p.read_bytes()[:6000]), "damaged"),
    "overwritten": (lambda p: p.write_bytes(p.read_bytes()[:4096].ljust(p.stat().st_size, b"x")), "damaged"),
    "without a table": (lambda p: sql(p, "DROP TABLE heads"), "damaged"),
    "newer": (lambda p: sql(p, "PRAGMA user_version = 999"), "newer release"),
    "newer after a crash": (newer_after_a_crash, "newer release"),
}


@pytest.mark.parametrize("how", SPOILED)
async def test_a_wrong_file_is_refused_by_its_path_and_left_as_it_is(where, home, how):
    spoil, cause = SPOILED[how]
    async with open_store(where) as store:
        await Continuations(store).pause("Which?")
    spoil(Path(where))
    before = contents(home)
    with pytest.raises(Refusal, match=cause) as caught:
        async with open_store(where):
            pass
    assert caught.value.code == ("UNSUPPORTED_VERSION" if "newer" in how else "STORE_UNAVAILABLE")
    assert where in caught.value.message
    assert contents(home) == before


@pytest.mark.parametrize("name", ["folder", "file/below.db"])
async def test_a_place_that_cannot_hold_a_store_is_refused_by_its_path(home, name):
    (home / "folder").mkdir()
    (home / "file").touch()
    with pytest.raises(Refusal, match="STORE_UNAVAILABLE") as caught:
        async with open_store(home / name):
            pass
    assert str(home / name) in caught.value.message


@pytest.mark.parametrize(
    ("state", "cause"),
    [
        ("'{'", "damaged"),
        ("CAST(x'ff' AS TEXT)", "damaged"),
        ("json_set(state, '$.schema_version', 99)", "newer release"),
        ("json_set(state, '$.schema_version', 99, '$.stage', 'unheard of')", "newer release"),
    ],
)
async def test_a_record_that_cannot_be_read_is_refused_alone(agent, where, state, cause):
    bad, good = await agent.pause("One?"), await agent.pause("Two?")
    sql(where, f"UPDATE heads SET state = {state} WHERE number = 1")
    with pytest.raises(Refusal, match=cause) as caught:
        await agent.get(bad.id)
    assert where in caught.value.message
    assert (await agent.cancel(good.id)).first


async def test_a_file_that_a_newer_release_migrates_while_it_is_open_takes_no_write(store, agent, where):
    sql(where, "PRAGMA user_version = 999")
    for attempt in (agent.pause("Which?"), store.check()):
        with pytest.raises(Refusal, match="UNSUPPORTED_VERSION"):
            await attempt
    assert sql(where, "SELECT * FROM heads") == []


async def test_a_locked_file_is_busy_and_can_still_be_read(agent, where, monkeypatch):
    pause = await agent.pause("Which?")
    monkeypatch.setattr(file, "BUSY_SECONDS", 0.02)
    with closing(sqlite3.connect(where, isolation_level=None)) as other:
        other.execute("BEGIN IMMEDIATE")
        with pytest.raises(Refusal, match="BUSY"):
            await agent.cancel(pause.id)
        assert (await agent.get(pause.id)).status == "pending"
    assert (await agent.cancel(pause.id)).first


async def test_a_full_disk_fails_a_whole_shared_commit_and_the_store_recovers(store, agent, where):
    pause = await agent.pause("Which?")
    await pragma(store, "max_page_count = 1")  # SQLite raises this to the file's present size.
    refusals = await asyncio.gather(
        agent.resume(pause.id, "eu", token=pause.token),
        agent.pause("x" * 60_000, idempotency_key="k"),
        return_exceptions=True,
    )
    for refusal in refusals:
        assert refusal.code == "STORE_UNAVAILABLE"
        assert f"{where} is on a full disk" in refusal.message
    assert [(item.id, item.version) for item in (await agent.list()).items] == [(pause.id, 1)]
    await pragma(store, "max_page_count = 100000")
    assert (await agent.resume(pause.id, "us", token=pause.token)).first
    assert (await agent.pause("x" * 60_000, idempotency_key="k")).first
    assert sql(where, "PRAGMA integrity_check") == [("ok",)]


async def test_checkpoints_hold_the_write_lock_and_keep_the_wal_small(where, monkeypatch):
    """Without the lock, SQLite up to 3.51.2 can lose pages to a writer that restarts the WAL."""
    monkeypatch.setattr(file, "WAL_BYTES", 200_000)
    locked, prepare = [], file.prepare

    def try_to_write(statement):
        if "wal_checkpoint" in statement:
            with closing(sqlite3.connect(where, timeout=0)) as rival:
                try:
                    locked.append(not rival.execute("BEGIN IMMEDIATE"))
                except sqlite3.OperationalError:
                    locked.append(True)

    def traced(cursor, path):
        prepare(cursor, path)
        cursor.connection.set_trace_callback(try_to_write)

    monkeypatch.setattr(file, "prepare", traced)
    async with open_store(where) as store:
        for _ in range(60):
            await Continuations(store).pause("Which?")
            assert Path(f"{where}-wal").stat().st_size < 300_000
        assert await pragma(store, "wal_autocheckpoint") == 0
    assert set(locked) == {True}
    assert len(locked) < 15
