import os
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from support.refusals import race, refused
from support.repos import clone, commit, contents, git, publish, repository, state, write
from support.restores import captured

pytestmark = [pytest.mark.kills, pytest.mark.skipif(os.name == "nt", reason="needs fork and symlinks")]


@pytest.fixture
def work(tmp_path):
    work = repository(tmp_path / "work", {"a": "1\n", "was-file": "f\n", "was-folder/x": "x\n"})
    publish(work, tmp_path / "remote")
    git(work, "switch", "-qc", "topic")
    commit(work, {"a": "2\n"})
    write(work, {"a": "3\n", "was-file": None, "was-folder/x": None})
    git(work, "add", "a")
    (work / "was-folder").rmdir()
    (work / "was-folder").symlink_to("a")
    write(work, {"a": "4\n", "was-file/y": "y\n"})
    return work


@pytest.fixture
async def snapshot(work, tmp_path):
    return await captured(work, tmp_path / "snapshot")


class Crash(Exception):
    pass


async def crash_after_one_file(snapshot, into):
    def crash(stage, done, total):
        if stage == "writing":
            raise Crash

    with pytest.raises(Crash):
        await snapshot.restore(into, progress=crash)


@pytest.mark.parametrize("cloned", [False, True], ids=["new directory", "clean clone"])
async def test_a_killed_restore_can_be_repeated(work, snapshot, tmp_path, cloned, monkeypatch):
    targets, temporary = tmp_path / "targets", tmp_path / "temporary"
    targets.mkdir()
    temporary.mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(temporary))
    template = [clone(tmp_path / "remote", tmp_path / "clone")] if cloned else []
    killed = subprocess.run(
        [sys.executable, "-m", "support.restores", snapshot.folder, targets, *template],
        env=os.environ | {"PYTHONPATH": str(Path(__file__).parents[2]), "TMPDIR": str(temporary)},
        stdout=subprocess.PIPE,
        check=True,
    )
    assert int(killed.stdout) > 20
    expected = state(work)
    for point in range(int(killed.stdout) + 1):
        into = targets / f"{point:03}"
        assert not (await snapshot.restore(into)).missing
        assert state(into) == expected, point
        assert {each.name for each in into.iterdir()} == {each.name for each in work.iterdir()}
        assert not [*into.glob(".git/**/*.lock"), *into.glob(".git/**/tmp_*")]
    assert not list(temporary.iterdir())


@pytest.mark.parametrize("edited", ["a", "was-file/y", "notes"], ids=["written", "not yet written", "new"])
async def test_an_edit_after_a_crash_is_kept(snapshot, tmp_path, edited):
    into = tmp_path / "copy"
    await crash_after_one_file(snapshot, into)
    write(into, {edited: "mine\n"})
    before = contents(into)
    assert edited in (await refused("INVALID_REQUEST", snapshot.restore(into))).message
    assert contents(into) == before


async def test_an_edit_while_the_restore_runs_is_kept(snapshot, tmp_path):
    into = tmp_path / "copy"

    def edit(stage, done, total):
        if stage == "writing":
            write(into, {"was-file/y": "mine\n"})

    await refused("BUSY", snapshot.restore(into, progress=edit))
    assert (into / "was-file/y").read_bytes() == b"mine\n"


async def test_only_stale_git_locks_are_removed(work, snapshot, tmp_path):
    into = clone(tmp_path / "remote", tmp_path / "copy")
    write(into, {".git/index.lock": ""})
    assert "index.lock" in (await refused("BUSY", snapshot.restore(into))).message
    write(into, {".git/index.lock": None})
    await crash_after_one_file(snapshot, into)
    write(into, {".git/refs/heads/topic.lock": git(work, "rev-parse", "HEAD") + "\n"})
    await snapshot.restore(into)
    assert state(into) == state(work)


async def test_racing_restores_restore_once(work, snapshot, tmp_path):
    into, written = tmp_path / "deep" / "copy", []

    def note(stage, done, total):
        if stage == "writing":
            written.append(done)

    results = await race(snapshot.restore(into, progress=note) for _ in range(4))
    assert [each.to_json() for each in results] == [{"into": str(into), "exact": True, "missing": []}] * 4
    assert written == [1, 2, 3]
    assert state(into) == state(work)
