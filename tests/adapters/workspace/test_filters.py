"""Git LFS and other filters, with the real programs."""
# ruff: noqa: F401, F811

import json
import os
import shutil
import time

import pytest

from pausemesh.adapters.workspace.policy import WorkspacePolicy
from pausemesh.core import Caller
from support.capturing import CLI, gaps, spaces, user, work
from support.programs import need
from support.refusals import refused
from support.repos import clone, commit, contents, git, write
from support.restores import captured

pytestmark = [pytest.mark.skipif(os.name == "nt", reason="the filters need a shell"), pytest.mark.slow]

FIRST, SECOND = b"\0first" * 500, b"\0second" * 500


def use_lfs(where):
    need("git-lfs")
    (where / ".git/hooks").mkdir(exist_ok=True)
    git(where, "lfs", "install", "--local")
    return where


@pytest.fixture
def lfs(work):
    commit(use_lfs(work), {".gitattributes": "*.bin filter=lfs -text\n"})
    git(work, "remote", "set-url", "origin", (work.parent / "remote.git").as_uri())
    git(work, "push", "-q")
    return work


@pytest.fixture
def copy(work, tmp_path):
    return lambda name="copy": clone((tmp_path / "remote.git").as_uri(), tmp_path / name)


def settle(work):
    """Git then trusts its index, and reads no file again."""
    for path in git(work, "ls-files", "-z").split("\0")[:-1]:
        os.utime(work / path, (time.time() - 60,) * 2)
    git(work, "update-index", "--refresh")


async def restore(spaces, snapshot, into):
    restored = await spaces.restore(snapshot, str(into), CLI, home=False)
    return {each["path"]: each["reason"] for each in restored.missing}


async def drift(spaces, snapshot, where):
    found = await spaces.drift(snapshot, str(where), CLI, patches=True)
    return [*(each.path for each in found.changes), *found.notes]


@pytest.mark.parametrize("settled", [False, True])
async def test_unpushed_lfs_content_is_restored(spaces, lfs, copy, settled):
    commit(lfs, {"model.bin": FIRST})
    # The second is as long as its own pointer.
    commit(lfs, {"model.bin": SECOND, "src/même.bin": b"x" * 128})
    if settled:
        settle(lfs)
    write(lfs, {"staged.bin": b"staged"})
    git(lfs, "add", "staged.bin")
    write(lfs, {"staged.bin": b"changed again"})
    snapshot, files = await spaces.capture(str(lfs), CLI), contents(lfs, with_git=False)
    assert (gaps(snapshot), await drift(spaces, snapshot, lfs)) == ({}, [])
    assert [each.path for each in (await spaces.uncommitted(snapshot)).changes] == ["staged.bin"]
    shutil.rmtree(lfs)
    into = use_lfs(copy())
    for _ in range(2):
        assert await restore(spaces, snapshot, into) == {}
    assert contents(into, with_git=False) == files
    assert await drift(spaces, snapshot, into) == []
    assert git(into, "status", "--porcelain") == "AM staged.bin"
    assert git(into, "cat-file", "--filters", ":staged.bin") == "staged"
    git(into, "push", "-q", "origin", "main")
    other = use_lfs(copy("other"))
    git(other, "checkout", "-q", "HEAD~")
    assert (other / "model.bin").read_bytes() == FIRST


@pytest.mark.parametrize("folder", ["", "src"])
async def test_a_bare_lfs_pointer_blocks_a_claim(agent, spaces, lfs, copy, folder):
    commit(lfs, {"src/model.bin": FIRST})
    git(lfs, "push", "-q")
    agent.workspaces, into = spaces, copy()
    view = await agent.pause("Ship?", action={"name": "ship"}, workspace=lfs / folder)
    await agent.acting_as(Caller("ops", "approver")).resume(view.id, {"approved": True})
    assert view.snapshot["files"] == 0
    shutil.rmtree(lfs)
    assert "git lfs pull" in str(await restore(spaces, view.snapshot, into))
    local = agent.acting_as(CLI)
    assert (
        "git lfs pull" in (await refused("WORKSPACE_CHANGED", local.claim(view.id, workspace=into))).message
    )
    git(use_lfs(into), "lfs", "pull")
    assert await restore(spaces, view.snapshot, into) == {}
    assert (await local.claim(view.id, workspace=into)).claim


async def test_oversized_lfs_content_is_a_gap(spaces, lfs, copy):
    commit(lfs, {"large.bin": os.urandom(200_000), "small.bin": FIRST})
    spaces.policy = WorkspacePolicy(max_snapshot_bytes=100_000, max_file_bytes=1000)
    snapshot, into = await spaces.capture(str(lfs), CLI), use_lfs(copy())
    assert await drift(spaces, snapshot, lfs) == []
    [(path, reason)] = (await restore(spaces, snapshot, into)).items()
    assert (path, "no remote has" in reason) == ("large.bin", True)
    assert (into / "small.bin").read_bytes() == FIRST
    [note] = await drift(spaces, snapshot, into)
    assert "pointer is in place of the content of large.bin." in note


async def test_a_pointer_is_drift_only_where_there_was_content(spaces, lfs):
    commit(lfs, {"bare.bin": FIRST, "full.bin": SECOND})
    write(lfs, {"bare.bin": git(lfs, "show", "HEAD:bare.bin") + "\n"})
    shutil.rmtree(lfs / ".git/lfs")
    snapshot = await spaces.capture(str(lfs), CLI)
    assert (list(gaps(snapshot)), await drift(spaces, snapshot, lfs)) == (["bare.bin"], [])
    write(lfs, {"full.bin": git(lfs, "show", "HEAD:full.bin") + "\n"})
    [note] = await drift(spaces, snapshot, lfs)
    assert "content of full.bin." in note


async def test_a_credential_in_lfs_stays_out_of_the_pool(spaces, lfs, tmp_path):
    key = b"-----BEGIN PRIVATE KEY-----\n" + b"A" * 64
    commit(lfs, {"signing.bin": key})
    assert "credential" in gaps(await spaces.capture(str(lfs), CLI))["signing.bin"]
    assert not any(key in content for _, content in contents(tmp_path / "pool").values())


async def test_only_a_snapshot_with_lfs_content_has_the_newer_format(lfs, tmp_path):
    commit(lfs, {"model.bin": FIRST})
    assert json.loads((await captured(lfs, tmp_path / "unpushed")).manifest)["version"] == 2
    git(lfs, "push", "-q")
    commit(lfs, {"a.txt": "more\n"})
    manifest = json.loads((await captured(lfs, tmp_path / "pushed")).manifest)
    assert (manifest["version"], "lfs" in manifest["repository"]) == (1, False)


@pytest.mark.parametrize("settled", [False, True])
@pytest.mark.parametrize("rules", [".gitattributes", ".git/info/attributes"])
@pytest.mark.parametrize("program", ["sed /output/d", "tr a-z A-Z"])
async def test_a_missing_clean_filter_is_reported(spaces, work, copy, program, rules, settled):
    git(work, "config", "filter.tidy.clean", program)
    commit(work, {rules: "*.nb filter=tidy\n", "run.nb": "code\noutput\n"})
    if settled:
        settle(work)
    snapshot, into = await spaces.capture(str(work), CLI), copy()
    missing = await restore(spaces, snapshot, into)
    assert contents(into, with_git=False) == contents(work, with_git=False)
    assert git(into, "status", "--porcelain") == " M run.nb"
    assert missing
    assert all("filter" in reason for reason in missing.values())
    assert await drift(spaces, snapshot, into) == []
    if rules == ".gitattributes":
        assert list(missing) == ["run.nb"]
        git(into, "config", "filter.tidy.clean", program)
        assert (await restore(spaces, snapshot, into), git(into, "status", "--porcelain")) == ({}, "")
