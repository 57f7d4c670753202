"""Real processes on one SQLite file: racing, killed, and waking each other."""

import asyncio
import json
import subprocess
import sys
from contextlib import ExitStack, contextmanager
from pathlib import Path

import anyio
import pytest

from pausemesh.core import Continuations, Refusal, lifecycle
from pausemesh.core.ports import Query
from pausemesh.store import open_store
from pausemesh.store.sqlite import wakeup

pytestmark = pytest.mark.kills

ACTION = {"name": "deploy", "arguments": {"replicas": 2}}
posix = pytest.mark.skipif(sys.platform == "win32", reason="Windows has no named pipes in folders")


@contextmanager
def started():
    command = [sys.executable, str(Path(__file__).with_name("worker.py"))]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, encoding="utf-8") as worker:
        try:
            yield worker
        finally:
            worker.kill()


@pytest.fixture(scope="module")
def workers():
    with ExitStack() as stack:
        yield [stack.enter_context(started()) for _ in range(8)]


def together(workers, orders):
    for worker, order in zip(workers, orders, strict=True):
        print(json.dumps(order), file=worker.stdin, flush=True)
    return [result for worker in workers for result in json.loads(worker.stdout.readline())]


def call(worker, where, operation, **given):
    return together([worker], [{"open": where, "calls": [[operation, given]]}])[0]


def race(workers, where, calls):
    together(workers, [{"open": where}] * len(workers))
    return together(workers, [{"calls": calls[n :: len(workers)]} for n in range(len(workers))])


async def approved(agent, person):
    pause = await agent.pause("Deploy?", action=ACTION)
    await person.resume(pause.id, {"approved": True})
    return pause


async def test_eight_processes_start_at_once_on_a_new_file(workers, home):
    for round in range(10):
        where = str(home / str(round) / "new.db")
        pauses = together(workers, [{"open": where, "calls": [["pause", {"message": "Here?"}]]}] * 8)
        async with open_store(where) as store:
            page = await Continuations(store).list()
        assert sorted(item.id for item in page.items) == sorted(pause["id"] for pause in pauses)


async def test_of_twenty_answers_one_stands_and_the_rest_are_told_it(workers, where, agent):
    for _ in range(3):
        pause = await agent.pause("Which?")
        calls = [["resume", {"id": pause.id, "token": pause.token, "answer": f"a{n}"}] for n in range(20)]
        results = race(workers, where, calls)
        (winner,) = [result for result in results if result.get("first")]
        told = [(r["error"]["code"], r["continuation"]["answer"]) for r in results if r is not winner]
        assert told == [("ALREADY_RESUMED", winner["answer"])] * 19
        assert [event.type for event in await agent.history(pause.id)] == ["paused", "resumed"]
        assert (await agent.get(pause.id)).answer == winner["answer"]


async def test_of_racing_claims_one_gets_the_action(workers, where, agent, person):
    pause = await approved(agent, person)
    results = race(workers, where, [["claim", {"id": pause.id}]] * 16)
    (winner,) = [result for result in results if "claim" in result]
    assert winner["action"] == ACTION
    assert [r["error"]["code"] for r in results if r is not winner] == ["ALREADY_CLAIMED"] * 15
    assert [event.type for event in await agent.history(pause.id)] == ["paused", "resumed", "claimed"]


async def test_racing_pauses_with_one_key_make_one_continuation(workers, where, agent):
    results = race(workers, where, [["pause", {"message": "Which?", "idempotency_key": "k"}]] * 16)
    assert sum(result["first"] for result in results) == 1
    assert {result["id"] for result in results} == {item.id for item in (await agent.list()).items}


async def test_an_acknowledged_pause_survives_a_kill(where):
    with started() as worker:
        pause = call(worker, where, "pause", message="Which?")
    assert worker.returncode != 0
    async with open_store(where) as store:
        resumed = await Continuations(store).resume(pause["id"], "eu", token=pause["token"])
    assert (resumed.first, resumed.message, resumed.answer) == (True, "Which?", "eu")


async def test_a_kill_among_writes_leaves_every_continuation_whole(where, log):
    with started() as worker, log.watch(None) as watch:
        calls = [["pause", {"message": "x" * 5000, "idempotency_key": str(n)}] for n in range(1500)]
        print(json.dumps({"open": where, "calls": calls}), file=worker.stdin, flush=True)
        with anyio.fail_after(60):
            while not (await log.feed(None, 1))[0]:
                await watch.changed(None)
    rows = (await log.page(Query(limit=2000))).rows
    assert len(rows) == int(await log.end()) > 0
    for row in rows:
        assert lifecycle.fold(await log.events(row.state.id)) == row.state
        assert any(name.startswith("pause:") for name in (await log.load(row.state.id, None)).marks)


@pytest.mark.skipif(sys.platform != "linux", reason="Only Linux can limit another process")
async def test_a_process_whose_writes_fail_changes_nothing_and_recovers(where, agent):
    import resource

    pause = await agent.pause("Which?")
    answering = [{"calls": [["resume", {"id": pause.id, "token": pause.token, "answer": "eu"}]]}]
    with started() as worker:
        together([worker], [{"open": where}])
        usual = resource.prlimit(worker.pid, resource.RLIMIT_FSIZE)
        part_of_a_commit = Path(f"{where}-wal").stat().st_size + 6000
        resource.prlimit(worker.pid, resource.RLIMIT_FSIZE, (part_of_a_commit, usual[1]))
        (refused,) = together([worker], answering)
        assert refused["error"]["code"] == "STORE_UNAVAILABLE"
        assert where in refused["error"]["message"]
        assert (await agent.get(pause.id)).version == 1
        resource.prlimit(worker.pid, resource.RLIMIT_FSIZE, usual)
        assert together([worker], answering)[0]["first"]
    assert (await agent.get(pause.id)).answer == "eu"


async def test_work_whose_holder_is_killed_is_lost_and_not_handed_out_again(where, agent, person, clock):
    pause = await approved(agent, person)
    with started() as worker:
        held = call(worker, where, "claim", id=pause.id)
    with pytest.raises(Refusal, match="ALREADY_CLAIMED"):
        await agent.claim(pause.id)
    clock.advance(hours=1)
    with pytest.raises(Refusal, match="OUTCOME_UNKNOWN"):
        await agent.claim(pause.id)
    assert (await agent.get(pause.id)).work == "lost"
    taken = await agent.claim(pause.id, takeover=True)
    assert (taken.attempt, taken.may_have_acted) == (2, True)
    with pytest.raises(Refusal, match="STALE_CLAIM"):
        await agent.report(pause.id, claim=held["claim"], outcome="done")


@pytest.mark.parametrize("by", [pytest.param("pipe", marks=posix), "polling"])
async def test_an_answer_from_another_process_wakes_a_waiter(workers, where, agent, store, monkeypatch, by):
    monkeypatch.setattr(wakeup, "_POLL_WITH_PIPE", 3600)
    if by == "polling":
        Path(f"{where}-waiters").touch()  # No folder for pipes can be made.
    for answer in ("first", "after the listener has rested"):
        pause = await agent.pause("Which?")
        with anyio.fail_after(30):
            waiting = asyncio.create_task(agent.wait(pause.id))
            while not store.log.watching:
                await asyncio.sleep(0)
            given = {"id": pause.id, "token": pause.token, "answer": answer}
            await asyncio.to_thread(call, workers[0], where, "resume", **given)
            assert (await waiting).answer == answer


@posix
async def test_the_pipe_of_a_killed_waiter_is_cleared_away(where, agent):
    pause = await agent.pause("Which?")
    with started() as worker:
        call(worker, where, "wait", id=pause.id, seconds=0.2)
        assert len(list(Path(f"{where}-waiters").iterdir())) == 1
    await agent.cancel(pause.id)
    assert list(Path(f"{where}-waiters").iterdir()) == []
