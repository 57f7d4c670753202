import csv
import io
import json
import os
import sqlite3
import sys
from contextlib import closing
from dataclasses import replace

import pytest

from pausemesh.cli.doctor import command
from pausemesh.core import Caller
from pausemesh.core.ports import Write
from pausemesh.server.inbox.wording import timeline
from support.cli import cli, cli_json, cli_process


async def test_an_export_can_be_piped_into_another_store(agent, tmp_path):
    paused = await agent.pause("Région 😀?")
    key = cli_json("key", "add", "ci", "--role", "agent")["key"]
    done = cli_process("export", env={"PYTHONIOENCODING": "utf-16"})
    assert done.stdout.startswith(b'{"format":"pausemesh-export","version":1}\n')
    assert key.encode() not in done.stdout
    assert "pausemesh key add" in cli("export").stderr
    other = ("--store", str(tmp_path / "other.db"))
    said = cli(*other, "import", "-", input=done.stdout, exits=1).stderr
    assert "line 2" in said
    assert "--moved" in said
    assert "were imported: 0 added" in said
    assert cli_json(*other, "import", "-", input=done.stdout, exits=1)["line"] == 2
    moved = cli_process(*other, "import", "-", "--moved", input=done.stdout, stdin=None)
    assert moved.stdout.strip() == b"Imported: 1 added, 0 updated, 0 unchanged."
    assert cli_json(*other, "resume", paused.id, "eu", "--token", paused.token)["message"] == "Région 😀?"


@pytest.mark.skipif(sys.platform == "win32", reason="needs a pseudo-terminal")
async def test_progress_is_shown_only_on_a_terminal(agent):
    await agent.pause("Region?")
    ours, theirs = os.openpty()
    try:
        assert b"Exporting" not in cli_process("export", stderr=theirs).stdout
        assert b"Exporting: " in os.read(ours, 4096)
    finally:
        os.close(ours)
        os.close(theirs)
    assert "Exporting" not in cli("export").stderr


async def test_the_audit_lists_answers_as_safe_csv(agent, person):
    paused = await agent.pause(" =SUM(A1)\u202e\r\né", action={"name": "pay", "arguments": {"sum": 5}})
    await person.resume(paused.id, {"approved": True, "arguments": {"sum": 4}})
    held = await agent.claim(paused.id)
    await agent.report(held.id, claim=held.claim, outcome="done", result="@cmd\x1b[2J")
    await person.pin(paused.id)
    await person.resume((await agent.pause("Any?", schema={})).id, None)
    await agent.pause("Open?")
    written = cli("export", "--audit").stdout_bytes
    done, null, pending = csv.DictReader(io.StringIO(written.decode("utf-8"), newline=""))
    assert (done["message"], done["result"]) == ("' =SUM(A1)<U+202E><U+000D>\né", "'@cmd<U+001B>[2J")
    assert '"sum": 5' in done["action"]
    assert '"sum": 4' in done["answer"]
    names = ("asked_by", "answered_by", "answered_via", "outcome", "finished_by")
    assert [done[name] for name in names] == ["local", "ops", "python", "done", "local"]
    assert (null["answer"], pending["answer"], pending["outcome"]) == ("null", "", "pending")
    assert b"\r" not in written
    for mark in (await agent.store.log.load(held.id, None)).marks.values():
        assert mark.encode() not in written


async def test_the_audit_names_every_approver_with_their_comment(agent):
    ann, bob = (agent.acting_as(Caller(name, "approver", verified=True)) for name in ("ann", "bob"))
    alone, pair = [await agent.pause("Go?", kind="approval", approvals=count) for count in (None, 2)]
    await ann.resume(alone.id, {"approved": True})
    await ann.resume(pair.id, {"approved": True, "comment": "Use PGPASSWORD=hunter2hunter2"})
    await bob.resume(pair.id, {"approved": False, "comment": "No"})
    rows = list(csv.DictReader(io.StringIO(cli("export", "--audit").stdout)))
    assert [row["approved_by"].split()[0] for row in rows] == ["ann", "ann"]
    comments = [(each["by"], each["text"]) for each in json.loads(rows[1]["comments"])]
    assert comments == [("ann", "Use PGPASSWORD=[redacted]"), ("bob", "No")]


async def test_gc_removes_old_pauses_unless_pinned(agent, clock):
    clock.advance(days=-100)
    unseen, kept = await agent.pause("Unseen?", expires_in="1d"), await agent.pause("Kept?", expires_in="1d")
    assert "pinned" in cli("pin", kept.id[:8]).stdout
    removed = {"snapshots": 0, "pool_bytes": 0, "continuations": 1}
    assert cli_json("gc", "--dry-run") == {"dry_run": True, "removed": removed}
    assert "Removed 0 pauses" in cli("gc", env={"PAUSEMESH_RETENTION": "120d"}).stdout
    assert cli("gc").stdout.endswith("\nRemoved 1 pause that finished more than 90d ago.\n")
    cli("show", unseen.id, exits=1)
    assert "pinned" not in cli_json("pin", kept.id, "--remove")
    assert "Unpinned" in cli("history", kept.id).stdout
    assert [each.title for each in timeline(await agent.history(kept.id))][-2:] == ["Pinned", "Unpinned"]
    assert cli_json("gc")["removed"] == removed


async def test_verify_names_each_damaged_pause(agent, where, monkeypatch):
    monkeypatch.setattr(command, "CHECKS", command.CHECKS[:1])
    wrong, damaged, _ = [await agent.pause(message) for message in ("A?", "Damaged?", "C?")]
    assert "3 checked" in cli("doctor", "--verify").stdout
    state, revision, _, _ = await agent.store.log.load(wrong.id)
    await agent.store.log.commit([Write(replace(state, message="B?"), revision, [], {})])
    with closing(sqlite3.connect(where, isolation_level=None)) as file:
        for (name,) in file.execute("SELECT name FROM sqlite_master WHERE type = 'trigger'").fetchall():
            file.execute(f"DROP TRIGGER {name}")
        file.execute("UPDATE events SET event = '{}' WHERE event LIKE '%Damaged?%'")
    cli("doctor")
    found = [each["message"] for each in cli_json("doctor", "--verify", exits=1)["checks"][1:]]
    assert [message.partition(":")[0] for message in found] == [damaged.id, wrong.id]
