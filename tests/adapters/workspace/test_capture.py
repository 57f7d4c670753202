# ruff: noqa: F401, F811
import json
import os
import shutil
import sys

import anyio
import pytest

from pausemesh.adapters.workspace.locks import scratch
from pausemesh.adapters.workspace.manifest import parse
from pausemesh.adapters.workspace.policy import WorkspacePolicy
from pausemesh.core import Refusal
from pausemesh.core.workspaces import StoredSnapshot
from support.capturing import CLI, MODEL, gaps, spaces, user, work
from support.repos import commit, contents, git, repository, state, write

posix = pytest.mark.skipif(os.name == "nt", reason="needs symlinks, pipes and a shell")
KEY = "-----BEGIN PRIVATE KEY-----\n" + "A" * 64 + "\n-----END PRIVATE KEY-----\n"


async def stored(spaces, snapshot, tmp_path):
    """The manifest, and every byte that the pool holds, with packs unpacked."""
    async with spaces.pool.open(StoredSnapshot(snapshot["shelf"], snapshot["digest"])) as opened:
        manifest = parse(opened.manifest)
    blobs = [content for _, content in contents(tmp_path / "pool").values()]
    unpacked = repository(tmp_path / "unpacked")
    for pack in [each for each in blobs if each.startswith(b"PACK")]:
        git(unpacked, "index-pack", "--stdin", stdin=pack)
    return manifest, b"".join(blobs) + os.fsencode(
        git(unpacked, "cat-file", "--batch", "--batch-all-objects")
    )


async def test_capture_stores_only_what_differs_from_the_commit(spaces, work, tmp_path):
    head = commit(work, {"c.txt": "unpushed\n"})
    write(work, {"a.txt": "staged\n"})
    git(work, "add", "a.txt")
    write(work, {"a.txt": "again\n", "new.txt": "new\n", "src/b.txt": None, "x.log": "noise"})
    os.utime(work / "c.txt", (1, 1))
    before = contents(work), {path: path.stat().st_mtime_ns for path in work.rglob("*")}
    snapshot = await spaces.capture(str(work), CLI)
    assert (contents(work), {path: path.stat().st_mtime_ns for path in work.rglob("*")}) == before
    assert (snapshot["branch"], snapshot["commit"], snapshot["gaps"]) == ("main", head, [])
    manifest, kept = await stored(spaces, snapshot, tmp_path)
    assert ([each.path for each in manifest.files], manifest.deleted) == (
        ["a.txt", "new.txt"],
        ("src/b.txt",),
    )
    assert b"unpushed\n" in kept
    assert b"staged\n" in kept
    assert b"noise" not in kept
    assert await spaces.capture(str(work), CLI) == snapshot


@posix
async def test_no_hook_filter_or_fsmonitor_runs(spaces, work, user, tmp_path):
    ran, program = tmp_path / "ran", tmp_path / "hooks/post-index-change"
    write(tmp_path, {"hooks/post-index-change": f"#!/bin/sh\necho $0 >> {ran}\n"})
    program.chmod(0o755)
    shutil.copy(program, program.with_name("reference-transaction"))
    inner = repository(work / "inner", {".gitattributes": "* filter=x\n", "i.txt": "i\n"})
    commit(work, {".gitattributes": "* filter=x diff=x\n"})
    names = ("core.fsmonitor", "filter.x.clean", "filter.x.smudge", "diff.x.textconv", "diff.external")
    for where in (work / ".git/config", inner / ".git/config", user / ".gitconfig"):
        git(tmp_path, "config", "-f", where, "core.hooksPath", program.parent)
        for name in names:
            git(tmp_path, "config", "-f", where, name, program)
    write(work, {"a.txt": "ONE\n", "inner/i.txt": "I\n"})
    snapshot = await spaces.capture(str(work), CLI)
    write(work, {"a.txt": "TWO\n"})
    assert (await spaces.drift(snapshot, None, CLI, patches=True)).changed
    await spaces.uncommitted(snapshot)
    await spaces.restore(snapshot, str(tmp_path / "copy"), CLI, home=False)
    assert not ran.exists()
    git(work, "status", check=False)
    assert ran.exists(), "Plain git would have run none either."


async def test_a_partial_clone_fetches_nothing(spaces, work, tmp_path):
    remote = tmp_path / "remote.git"
    git(remote, "config", "uploadpack.allowFilter", "true")
    git(tmp_path, "clone", "-q", "--filter=blob:none", "--no-checkout", remote.as_uri(), "partial")
    before = contents(tmp_path / "partial")
    snapshot = await spaces.capture(str(tmp_path / "partial"), CLI)
    assert len((await spaces.uncommitted(snapshot)).changes) == 3
    assert contents(tmp_path / "partial") == before


@pytest.mark.parametrize(
    "how", ["untracked", "staged", "only staged", "committed", "committed, then deleted"]
)
@pytest.mark.parametrize("name", [".env", "notes.txt"])
async def test_a_credential_never_reaches_the_pool(spaces, work, tmp_path, how, name):
    earlier = commit(work, {"earlier.txt": "kept\n"})
    write(work, {name: "hunter2\n" + (KEY if name != ".env" else ""), "other.txt": "other\n"})
    if "staged" in how:
        git(work, "add", "-A")
    if "committed" in how:
        commit(work)
    if how == "only staged":
        write(work, {name: None})
    if "deleted" in how:
        commit(work, {name: None})
    snapshot = await spaces.capture(str(work), CLI)
    manifest, kept = await stored(spaces, snapshot, tmp_path)
    assert b"hunter2" not in kept
    assert any(name in path + why and "credential" in why for path, why in gaps(snapshot).items())
    assert manifest.repository.commit == earlier
    await spaces.restore(snapshot, str(tmp_path / "copy"), CLI, home=False)
    assert (tmp_path / "copy/other.txt").read_bytes() == b"other\n"
    for where in (None, str(tmp_path / "copy")):
        assert (await spaces.drift(snapshot, where, CLI, patches=False)).to_json()["changed"] is False


async def test_a_remotes_password_is_not_kept(spaces, work, tmp_path):
    git(work, "remote", "set-url", "origin", "https://me:hunter2@git.example/x.git")
    manifest, _ = await stored(spaces, await spaces.capture(str(work), CLI), tmp_path)
    assert manifest.repository.remotes[0].url == "https://git.example/x.git"


async def test_size_limits_are_enforced(spaces, work, tmp_path):
    write(work, {"big": "x" * 5001, "fits": "y" * 5000})
    git(work, "add", "big")
    spaces.policy = WorkspacePolicy(max_file_bytes=5000, max_snapshot_bytes=4999)
    with pytest.raises(Refusal, match=r"TOO_LARGE.*4,999 bytes"):
        await spaces.capture(str(work), CLI)
    assert not (tmp_path / "pool").exists()
    spaces.policy = WorkspacePolicy(max_file_bytes=5000)
    snapshot = await spaces.capture(str(work), CLI)
    assert list(gaps(snapshot)) == ["big"]
    assert b"xxxx" not in (await stored(spaces, snapshot, tmp_path))[1]


async def test_the_last_gap_counts_the_rest(spaces, work):
    write(work, {f"{number}/.env": "x" for number in range(30)})
    shown = (await spaces.capture(str(work), CLI))["gaps"]
    assert (len(shown), shown[-1]["reason"]) == (20, "11 more are left out.")


@posix
async def test_uncapturable_paths_are_listed_as_gaps(spaces, work):
    git(work, "checkout", "-qb", "side")
    commit(work, {"side.txt": "side\n"})
    git(work, "checkout", "-q", "main")
    write(work, {"a.txt": "stashed\n", ".GIT/x": "x"})
    git(work, "stash")
    repository(work / "inner", {"i": "i"})
    os.mkfifo(work / "pipe")
    said = json.dumps((await spaces.capture(str(work), CLI))["gaps"])
    assert [word for word in ("Stashes", "side", "inner", "pipe", ".GIT") if word not in said] == []


@posix
async def test_symlinks_are_never_followed(spaces, work, tmp_path):
    write(tmp_path, {"outside/b.txt": "private\n"})
    git(work, "update-index", "--assume-unchanged", "src/b.txt")
    shutil.rmtree(work / "src")
    (work / "src").symlink_to(tmp_path / "outside")
    (work / "link").symlink_to(tmp_path / "outside/b.txt")
    manifest, kept = await stored(spaces, await spaces.capture(str(work), CLI), tmp_path)
    assert {each.path: each.symlink for each in manifest.files} == {"link": True, "src": True}
    assert b"private\n" not in kept


@pytest.mark.parametrize("kind", ["linked", "unborn", "sha256", "split index", "conflict", "shallow"])
async def test_each_kind_of_checkout_is_restored(spaces, work, tmp_path, kind):
    other = tmp_path / "other"
    if kind == "linked":
        git(work, "worktree", "add", "-q", other)
    elif kind == "shallow":
        git(tmp_path, "clone", "-q", "--depth=1", (tmp_path / "remote.git").as_uri(), other)
    else:
        git(tmp_path, "init", "-qb", "main", f"--object-format={kind if kind == 'sha256' else 'sha1'}", other)
    if kind != "unborn":
        commit(other, {"c": "base\n"})
    if kind == "conflict":
        git(other, "checkout", "-qb", "side")
        commit(other, {"c": "side\n"})
        git(other, "checkout", "-q", "main")
        commit(other, {"c": "main\n"})
        git(other, "merge", "side", check=False)
    if kind == "split index":
        git(other, "update-index", "--split-index")
    write(other, {"staged": "s\n", "intended": "i\n", "gone": "g\n"})
    git(other, "add", "staged")
    git(other, "add", "-N", "intended", "gone")
    write(other, {"gone": None})
    snapshot = await spaces.capture(str(other), CLI)
    await spaces.restore(snapshot, str(tmp_path / "copy"), CLI, home=False)
    assert state(tmp_path / "copy") == state(other)
    drift = await spaces.drift(snapshot, str(tmp_path / "copy"), CLI, patches=False)
    assert (drift.changes, drift.notes) == ([], [])


async def test_the_agents_state_is_kept_without_its_credentials(spaces, work, user, tmp_path):
    write(
        user, {".agent/log.jsonl": "{}", ".agent/.credentials.json": "x", ".agent/mesh/db": "x", "other": "x"}
    )
    spaces.policy = WorkspacePolicy(home_paths=["~/.agent", "absent"], forbidden=[user / ".agent/mesh"])
    snapshot = await spaces.capture(str(work), CLI)
    assert list(gaps(snapshot)) == ["~/.agent/.credentials.json", "~/.agent/mesh"]
    assert [each.path for each in (await stored(spaces, snapshot, tmp_path))[0].home] == [".agent/log.jsonl"]
    spaces.policy = WorkspacePolicy(home_paths=["../work"])
    with pytest.raises(Refusal, match="not under the home directory"):
        await spaces.capture(str(work), CLI)


async def test_forbidden_directories_are_refused(spaces, work, user, tmp_path):
    spaces.policy = WorkspacePolicy(forbidden=[work / "src/pausemesh.db"])
    refused = {
        user: "is the home",
        tmp_path: "contains the home",
        work: "store",
        tmp_path / "no": "not a directory",
    }
    for where, why in (refused | {"a\0b": "not a path", work / ".git": "git's own"}).items():
        with pytest.raises(Refusal, match=why):
            await spaces.capture(str(where), CLI)


@posix
async def test_a_model_is_limited_to_the_roots(spaces, work, tmp_path):
    commit(work, {"a.txt": "beyond the root\n", "src/b.txt": "within\n"})
    (work / "src/link").symlink_to(work)
    spaces.policy = WorkspacePolicy(roots=[work / "src"])
    for where in (work, work / "src/..", work / "src/link", work / "src2"):
        with pytest.raises(Refusal, match=r"NOT_ALLOWED.*PAUSEMESH_WORKSPACE_ROOTS"):
            await spaces.capture(str(where), MODEL)
    spaces.policy = WorkspacePolicy(roots=[work / "src", work / ".git"])
    snapshot = await spaces.capture(str(work / "src"), MODEL)
    _, kept = await stored(spaces, snapshot, tmp_path)
    assert (b"within" in kept, b"beyond the root" in kept) == (True, False)
    with pytest.raises(Refusal, match="NOT_ALLOWED"):
        await spaces.drift(snapshot, str(work), MODEL, patches=True)


KILLED = """
import asyncio, os, sys
from pausemesh.adapters.workspace.workspaces import GitWorkspaces
from pausemesh.core import Caller
spaces = GitWorkspaces(None)
spaces.progress = lambda *_: os._exit(9)
asyncio.run(spaces.capture(sys.argv[1], Caller(via="cli")))
"""


async def test_capture_removes_only_abandoned_scratch_folders(spaces, work, tmp_path):
    write(work, {"a.txt": "changed\n"})
    temporary = tmp_path / "scratch"
    command, environment = [sys.executable, "-c", KILLED, str(work)], os.environ | {"TMPDIR": str(temporary)}
    with scratch() as in_use:
        assert (await anyio.run_process(command, env=environment, check=False)).returncode == 9
        assert len(list(temporary.glob("*/"))) == 2
        await spaces.capture(str(work), CLI)
        assert [each.name for each in temporary.glob("*/")] == [in_use.name]


@posix
async def test_a_folder_replaced_by_a_looping_link_counts_as_deleted(spaces, work):
    commit(work, {"deep/er/file.txt": "x\n"})
    git(work, "rm", "-rq", "deep")
    (work / "deep").symlink_to("deep")
    assert (await spaces.capture(str(work), CLI))["gaps"] == []
