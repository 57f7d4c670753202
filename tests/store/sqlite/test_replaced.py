"""The file is deleted, moved or replaced under processes that have it open."""

import asyncio
import shutil
import sqlite3
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import anyio
import httpx
import pytest

import pausemesh
from pausemesh.core import Caller, Continuations, Refusal
from pausemesh.store import open_store
from pausemesh.store.sqlite import wakeup
from support.cli import cli_json, cli_refusal
from support.http import serve_process

from .test_file import contents, sql
from .test_processes import ACTION, call, started, together

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="Windows lets nobody move an open file")

GONE = r"STORE_UNAVAILABLE.*deleted, moved or replaced"


def back_up(path):
    backup = path.parent.with_name("backup.db")
    with closing(sqlite3.connect(path)) as source, closing(sqlite3.connect(backup)) as target:
        source.backup(target)
    return backup


def elsewhere(*command):
    """A process that copies a file that it has open drops its own locks on it."""
    subprocess.run(command, check=True)


def delete(path):
    for each in path.parent.glob("pausemesh.db*"):
        shutil.rmtree(each) if each.is_dir() else each.unlink()


def swap_home(path):
    elsewhere("cp", "-pR", path.parent, f"{path.parent}.copy")
    path.parent.rename(f"{path.parent}.old")
    Path(f"{path.parent}.copy").rename(path.parent)


MISHAPS = {
    "all deleted": delete,
    "the file deleted": Path.unlink,
    "the file renamed": lambda path: path.rename(path.with_name("old.db")),
    "the home deleted": lambda path: shutil.rmtree(path.parent),
    "the home swapped for a copy": swap_home,
    "a backup moved in": lambda path: back_up(path).replace(path),
}
mishaps = pytest.mark.parametrize("mishap", MISHAPS.values(), ids=MISHAPS)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "store" / "pausemesh.db"


@pytest.fixture(autouse=True)
def quick_polls(monkeypatch):
    monkeypatch.setattr(wakeup, "_POLL_WITH_PIPE", 0.02)


def left(path):
    return contents(path.parent) if path.parent.exists() else None


@mishaps
async def test_nothing_is_read_written_or_waited_for_and_closing_touches_nothing(path, mishap):
    async with open_store(path) as store:
        agent = Continuations(store)
        pause = await agent.pause("Which?")
        waiting = asyncio.create_task(agent.wait(pause.id))
        while not store.log.watching:
            await asyncio.sleep(0)
        mishap(path)
        before = left(path)
        attempts = [agent.pause("More?"), agent.get(pause.id), agent.list(), agent.feed(None), waiting]
        for attempt in [*attempts, store.check(), store.records.put("n", "k", 1), store.records.scan("n")]:
            with pytest.raises(Refusal, match=GONE), anyio.fail_after(30):
                await attempt
    assert left(path) == before


@mishaps
def test_nor_by_a_blocking_connection_on_an_old_thread_or_a_new_one(path, mishap):
    with pausemesh.connect(path) as mesh, ThreadPoolExecutor(1) as old, ThreadPoolExecutor(1) as new:
        pause = old.submit(mesh.pause, "Which?").result()
        waiting = old.submit(mesh.wait, pause.id, seconds=30)
        while not list(path.parent.glob("*-waiters/[!.]*")):
            assert not waiting.done()
        mishap(path)
        before = left(path)
        attempts = [(mesh.pause, "More?"), (mesh.get, pause.id), (mesh.list,)]
        for attempt in [waiting, *(thread.submit(*each) for each in attempts for thread in (old, new))]:
            with pytest.raises(Refusal, match=GONE):
                attempt.result()
    assert left(path) == before


def test_a_blocking_connection_outlives_the_thread_that_made_it(path):
    with ThreadPoolExecutor(1) as thread:
        mesh = thread.submit(pausemesh.connect, path).result()
        pause = thread.submit(mesh.pause, "Which?").result()
    with mesh:
        assert mesh.cancel(pause.id).first


@pytest.mark.parametrize("suffix", ["-wal", "-shm"])
async def test_nothing_is_written_once_a_side_file_is_deleted(path, suffix):
    async with open_store(path) as store:
        agent = Continuations(store)
        await agent.pause("Kept?")
        Path(f"{path}{suffix}").unlink()
        for attempt in (agent.pause("More?"), store.check()):
            with pytest.raises(Refusal, match=f"{suffix} was deleted"):
                await attempt
    assert sql(path, "SELECT count(*) FROM heads") == [(1,)]


async def test_a_commit_during_which_the_file_goes_is_not_acknowledged(path):
    async with open_store(path) as store:
        with pytest.raises(Refusal, match=GONE):
            await store.database.commits.submit(lambda _: delete(path) is None)


async def test_a_link_to_the_file_is_followed_and_may_not_be_pointed_elsewhere(path, tmp_path):
    link = tmp_path / "link ?#%.db"
    async with open_store(path), open_store(tmp_path / "other.db"):
        link.symlink_to(path)
        async with open_store(link) as store:
            await Continuations(store).pause("Which?")
            link.unlink()
            link.symlink_to(tmp_path / "other.db")
            with pytest.raises(Refusal, match=GONE):
                await Continuations(store).pause("More?")
    assert sql(path, "SELECT count(*) FROM heads") == [(1,)]


def test_a_server_whose_home_is_swapped_for_a_copy_is_not_ready_and_one_worker_gets_the_action(path):
    with pausemesh.connect(path) as agent, pausemesh.connect(path, caller=Caller("ops", "approver")) as ops:
        id = ops.resume(agent.pause("Deploy?", action=ACTION).id, {"approved": True}).id
    with serve_process(path.parent, "--no-auth") as server, httpx.Client(base_url=server.url) as http:
        assert http.get("/readyz").status_code == 200
        swap_home(path)
        with pausemesh.connect(path) as worker:
            assert worker.claim(id).claim
            refused = http.post(f"/v1/continuations/{id}/claim", json={})
            assert (refused.status_code, refused.json()["code"]) == (503, "STORE_UNAVAILABLE")
            assert [http.get(probe).status_code for probe in ("/readyz", "/healthz")] == [503, 200]
            server.process.terminate()
            server.process.wait()
            assert cli_json("show", id, "--store", str(path))["work"] == "held"
    assert sql(path, "PRAGMA integrity_check") == [("ok",)]


@pytest.mark.parametrize("process", ["running", "stopped since", "killed before"])
def test_a_backup_beside_the_old_files_wal_is_refused_untouched_until_that_is_moved_away(path, process):
    with pausemesh.connect(path) as mesh:
        kept = [mesh.pause("Backed up?").id]
    backup = back_up(path)
    with pausemesh.connect(path) as mesh:
        for _ in range(20):
            mesh.pause("x" * 3000)
    with started() as worker:
        call(worker, str(path), "pause", message="In the WAL?")
        if process == "killed before":
            worker.kill()
            worker.wait()
        backup.replace(path)
        if process == "stopped since":
            worker.communicate()
        before = left(path)
        assert cli_refusal("list", "--store", str(path)) == "STORE_UNAVAILABLE"
        with pytest.raises(Refusal, match=r"Stop every process.*move pausemesh.db-wal and pausemesh.db-shm"):
            pausemesh.connect(path)
        assert left(path) == before
    for suffix in ("-wal", "-shm"):
        Path(f"{path}{suffix}").unlink()
    assert [item["id"] for item in cli_json("list", "--store", str(path))["items"]] == kept
    assert sql(path, "PRAGMA integrity_check") == [("ok",)]


def test_a_file_renamed_without_its_wal_is_not_started_anew_and_is_whole_when_put_back(path):
    with started() as worker:
        pause = call(worker, str(path), "pause", message="In the WAL?")
        moved = path.rename(path.with_name("old.db"))
        assert cli_refusal("list", "--store", str(path)) == "STORE_UNAVAILABLE"
        moved.rename(path)
        assert together([worker], [{"calls": [["cancel", {"id": pause["id"]}]]}])[0]["first"]
    assert cli_json("show", pause["id"], "--store", str(path))["status"] == "cancelled"


def test_after_a_crash_a_copy_of_the_home_opens_whole(path):
    with started() as worker:
        pause = call(worker, str(path), "pause", message="In the WAL?")
    swap_home(path)
    assert cli_json("show", pause["id"], "--store", str(path))["status"] == "pending"
    assert [each.name for each in path.parent.iterdir()] == ["pausemesh.db"]
