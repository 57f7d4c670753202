"""The checker passes an honest history, and catches each way of spoiling it."""

import json
import sqlite3
import sys
from contextlib import closing
from datetime import UTC, datetime, timedelta

import pytest

from pausemesh.store import open_store

if sys.platform == "win32":
    pytest.skip("The journal relies on POSIX pipes.", allow_module_level=True)

from . import checker, journal, tally
from .worker import Client, question

EVENTS = ["paused", "resumed", "claimed", "lost", "claimed", "done"]


class History:
    """One action: approved in a race, claimed, lost, taken over and done."""

    def __init__(self, store, entries):
        self.store, self.entries = store, entries

    def sent(self, key):
        return next(entry for entry in self.entries if entry.get("key") == key)

    def told(self, key, nth=0):
        call = [entry["sent"] for entry in self.entries if entry.get("key") == key][nth]
        return next(entry for entry in self.entries if entry.get("told") == call)

    def grant(self, key, **view):
        told = self.told(key)
        del told["code"]
        told["view"] |= view

    def sql(self, script):
        with closing(sqlite3.connect(self.store)) as connection:
            for (name,) in connection.execute(
                "SELECT name FROM sqlite_master WHERE type = 'trigger'"
            ).fetchall():
                connection.execute(f"DROP TRIGGER {name}")
            connection.executescript(script)

    def evidence(self):
        return checker.gather(self.store, self.entries)


@pytest.fixture
async def history(tmp_path):
    now = datetime(2030, 1, 1, tzinfo=UTC)
    path, lines = tmp_path / "store.db", tmp_path / "journal.jsonl"
    with lines.open("wb") as file:
        async with open_store(path, clock=lambda: now) as store:
            client = Client("w0", store, file.fileno())
            id = (await client.once("pause", question(1))).id
            await client.once("pause", question(1))

            async def call(operation, key, attempt=None, **given):
                return await client.once(operation, {"id": id, "idempotency_key": key} | given, attempt)

            await call("resume", "winner", answer={"approved": True})
            await call("resume", "loser", answer={"approved": False})
            await call("claim", "holder", lease=1)
            client.act(first := await call("claim", "holder", lease=1))
            await call("claim", "rival")
            now += timedelta(seconds=2)
            client.act(second := await call("claim", "heir", takeover=True))
            await call("report", "late", 1, claim=first.claim, outcome="done")
            await call("report", "final", 2, claim=second.claim, outcome="done", result="paid")
    return History(path, journal.read(lines))


def edit_event(version, path, value):
    change = f"json_set(event, '{path}', json('{json.dumps(value)}'))"
    return lambda h: h.sql(f"UPDATE events SET event = {change} WHERE version = {version}")


def sql(script):
    return lambda h: h.sql(script)


def an_act(attempt):
    return lambda h: h.entries.append({"acted": h.told("holder")["view"]["id"], "attempt": attempt})


def overwrite_a_page(history):
    with closing(sqlite3.connect(history.store)) as connection:
        ((page,),) = connection.execute("SELECT max(rootpage) FROM sqlite_master WHERE type = 'index'")
        ((size,),) = connection.execute("PRAGMA page_size")
    with history.store.open("r+b") as file:
        file.seek((page - 1) * size)
        file.write(b"\xff" * size)


SECOND_ANSWER = """
INSERT INTO events (number, version, event) SELECT number, 7, json_set(event, '$.version', 7)
FROM events WHERE version = 2
"""
SECOND_PAUSE = """
INSERT INTO events (number, version, event) SELECT 2, 1, json_set(event, '$.id', 'twin')
FROM events WHERE version = 1
"""
SPOILED = {
    "nothing_acknowledged_is_lost": {
        "the last commit is gone": (sql("DELETE FROM events WHERE version = 6"), "does not reach"),
        "a whole pause is gone": (sql("DELETE FROM events; DELETE FROM heads"), "does not reach"),
        "the answer was replaced": (edit_event(2, "$.data.answer.comment", "other"), "says otherwise"),
        "another report was kept": (lambda h: h.sent("final").update(result="mine"), "is another's"),
    },
    "nothing_is_told_from_a_file_that_has_gone": {
        "it went first": (lambda h: h.entries.insert(0, {"mishap": "deleted", "under": ["w0"]}), "had gone"),
    },
    "nobody_is_told_the_past": {
        "a stale read": (lambda h: h.told("rival")["view"].update(version=2), "after a later one"),
    },
    "one_answer": {
        "two in the log": (sql(SECOND_ANSWER), "holds ['resumed', 'resumed']"),
        "two were told": (lambda h: h.told("loser")["view"].update(answer={"approved": False}), "callers of"),
        "two winners": (lambda h: h.grant("loser", first=True), "each told that they settled"),
        "the loser's stands": (lambda h: h.sent("loser").update(answer={"approved": True}), "that it lost"),
    },
    "one_pause_for_a_key": {
        "two in the log": (sql(SECOND_PAUSE), "twin"),
        "two were told": (lambda h: h.told("job-1", 1)["view"].update(id="twin"), "twin"),
    },
    "a_retry_adds_nothing": {
        "first twice": (lambda h: h.told("job-1", 1)["view"].update(first=True), "each the first"),
    },
    "one_holder": {
        "no takeover was asked": (edit_event(5, "$.data.takeover", False), "no takeover"),
        "taken while held": (edit_event(4, "$.type", "progressed"), "no takeover"),
        "one attempt for two": (lambda h: h.grant("rival", first=True), "was handed to"),
        "a silent takeover": (lambda h: h.told("heir")["view"].pop("may_have_acted"), "may have run"),
        "a silent repeat": (lambda h: h.told("holder", 1)["view"].pop("may_have_acted"), "may have run"),
        "the old holder reports": (lambda h: h.grant("late"), "after it was taken over"),
        "acted twice": (an_act(1), "acted on more often"),
        "acted with no claim": (an_act(3), "acted on more often"),
    },
    "every_head_is_its_fold": {
        "its state": (sql("UPDATE heads SET state = json_set(state, '$.result', 'other')"), "not the fold"),
        "its stage": (sql("UPDATE heads SET stage = 'held'"), "not the fold"),
        "its deadline": (sql("UPDATE heads SET deadline = 1"), "not the fold"),
        "no head": (sql("DELETE FROM heads"), "not the fold"),
        "no log": (sql("DELETE FROM events"), "does not fold"),
        "a gap in the log": (sql("DELETE FROM events WHERE version = 3"), "does not fold"),
    },
    "the_file_is_sound": {"a page is overwritten": (overwrite_a_page, "")},
    "every_failure_is_explained": {
        "a crash": (lambda h: h.entries.append({"crashed": "w0", "status": 1}), "crashed"),
        "another cause": (lambda h: h.told("rival").update(cause="is damaged"), "is damaged"),
        "another code": (lambda h: h.told("rival").update(code="STALE_VERSION"), "STALE_VERSION"),
    },
}


async def test_an_honest_history_passes(history):
    evidence = history.evidence()
    assert [[event.type for event in log] for log in evidence.logs.values()] == [EVENTS]
    assert checker.violations(evidence) == {}


async def test_a_commit_whose_caller_was_killed_before_it_heard_is_no_violation(history):
    history.entries.remove(history.told("final"))
    history.entries.append({"killed": "w0"})
    evidence = history.evidence()
    assert checker.violations(evidence) == {}
    met = tally.met(evidence)
    assert (met["kills with a call in flight"], met["commits whose caller never heard"]) == (1, 1)


async def test_a_calm_history_counts_as_having_met_no_fault(history):
    assert {name for name, times in tally.met(history.evidence()).items() if times} == {
        "repeats recognised by their key",
        "answers that lost a race",
        "claims that lost a race",
        "takeovers",
        "actions run again after a takeover",
        "calls refused after a takeover",
    }


@pytest.mark.parametrize(("rule", "case"), [(rule, case) for rule in SPOILED for case in SPOILED[rule]])
async def test_the_checker_catches(history, rule, case):
    spoil, words = SPOILED[rule][case]
    spoil(history)
    found = checker.violations(history.evidence())
    assert any(words in line for line in found.get(rule, [])), found


def test_every_rule_is_shown_to_fail():
    assert set(SPOILED) == {rule.__name__ for rule in checker.RULES}
