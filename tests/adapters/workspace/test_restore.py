import hashlib
import json
import os
import shutil
import tempfile
from contextlib import suppress

import pytest

from pausemesh.adapters.workspace.policy import WorkspacePolicy
from pausemesh.adapters.workspace.workspaces import GitWorkspaces
from pausemesh.store.pool import open_pool
from support.refusals import refused
from support.repos import clone, commit, contents, git, publish, repository, state, write
from support.restores import LOCAL, captured

pytestmark = [pytest.mark.skipif(os.name == "nt", reason="needs symlinks and a shell"), pytest.mark.slow]


@pytest.fixture
def work(tmp_path):
    work = repository(tmp_path / "work", {"a": "1\n", "gone": "g\n", ".gitignore": "*.log\n"})
    publish(work, tmp_path / "remote")
    git(work, "switch", "-qc", "topic")
    commit(work, {"unpushed": "u\n"})
    write(work, {"a": "staged\n"})
    git(work, "add", "a")
    write(work, {"a": "changed again\n", "new/file": "n\n", "gone": None})
    return work


@pytest.fixture
async def snapshot(work, tmp_path):
    return await captured(work, tmp_path / "snapshot")


@pytest.fixture
def copy(work, tmp_path):
    return clone(tmp_path / "remote", tmp_path / "copy")


@pytest.fixture
async def workspaces(agent, tmp_path):
    async with open_pool(tmp_path / "pool", agent) as pool:
        yield GitWorkspaces(pool, WorkspacePolicy())


def stamps(where):
    return {path: (path.lstat().st_mtime_ns, path.lstat().st_ino) for path in (where, *where.rglob("*"))}


async def left_alone(snapshot, into):
    before = contents(into), stamps(into)
    refusal = await refused("INVALID_REQUEST", snapshot.restore(into))
    assert (contents(into), stamps(into)) == before
    return refusal.message


def tamper(snapshot, change):
    manifest = json.loads(snapshot.manifest)
    change(manifest)
    write(snapshot.folder, {"manifest": json.dumps(manifest)})


@pytest.mark.parametrize("kind", ["new", "empty", "clone", "linked work tree"])
async def test_every_kind_of_local_work_is_restored(work, workspaces, copy, tmp_path, kind):
    expected, into = state(work), copy if kind == "clone" else tmp_path / "into"
    taken = await workspaces.capture(str(work), LOCAL)
    assert state(work) == expected
    if kind == "empty":
        into.mkdir()
    if kind == "linked work tree":
        git(copy, "worktree", "add", "-q", "--detach", into)
    if kind in ("clone", "linked work tree"):
        shutil.rmtree(work)
    restored = await workspaces.restore(taken, str(into), LOCAL, home=False)
    assert restored.to_json() == {"into": str(into), "exact": True, "missing": []}
    shutil.rmtree(work, ignore_errors=True)
    assert state(into) == expected
    git(into, "fsck")


async def test_a_repeated_restore_changes_nothing(snapshot, tmp_path):
    await snapshot.restore(into := tmp_path / "into")
    before = stamps(into)
    assert not (await snapshot.restore(into)).missing
    assert stamps(into) == before


async def test_a_new_copy_gets_the_remote(snapshot, tmp_path):
    await snapshot.restore(into := tmp_path / "into")
    assert git(into, "rev-list", "--count", "HEAD", "--not", "--remotes") == "1"
    git(into, "push", "-q", "origin", "topic")


async def test_a_remote_that_would_start_a_program_is_not_configured(snapshot, tmp_path):
    tamper(snapshot, lambda given: given["repository"]["remotes"][0].update(url="ext::true"))
    await snapshot.restore(into := tmp_path / "into")
    assert git(into, "remote") == ""


async def test_a_plain_directory_is_restored_exactly(tmp_path):
    write(plain := tmp_path / "plain", {"bin/run": "#!/bin/sh\n", "private": "p"})
    (plain / "bin/run").chmod(0o755)
    (plain / "private").chmod(0o600)
    (plain / "link").symlink_to("bin/run")
    await (await captured(plain, tmp_path / "snapshot")).restore(into := tmp_path / "into")
    assert contents(into) == contents(plain)
    assert (into / "private").stat().st_mode & 0o777 == 0o600


async def test_a_shallow_clone_is_restored(work, tmp_path):
    git(work, "push", "-q", "origin", "topic:main")
    git(tmp_path, "clone", "-q", "--depth=1", (tmp_path / "remote").as_uri(), shallow := tmp_path / "shallow")
    commit(shallow, {"more": "m"})
    await (await captured(shallow, tmp_path / "snapshot")).restore(into := tmp_path / "into")
    assert state(into) == state(shallow)
    git(into, "fsck")


async def test_a_sha256_repository_with_crlf_is_restored(tmp_path):
    git(tmp_path, "init", "-q", "--object-format=sha256", work := tmp_path / "work")
    git(work, "config", "core.autocrlf", "true")
    commit(work, {"same": "a\r\nb\r\n", "other": "c\r\n"})
    write(work, {"other": "d\r\n"})
    await (await captured(work, tmp_path / "snapshot")).restore(into := tmp_path / "into")
    assert state(into) == state(work)


async def test_a_clone_that_is_ahead_with_its_remote_is_accepted(work, copy, tmp_path):
    git(work, "branch", "-M", "main")
    snapshot, later = await captured(work, tmp_path / "snapshot"), commit(copy, {"later/file": "l"})
    git(copy, "push", "-q")
    write(copy, {"build.log": "ignored"})
    await snapshot.restore(copy)
    write(work, {"build.log": "ignored"})
    assert state(copy) == state(work)
    assert not (copy / "later").exists()
    assert git(copy, "rev-parse", "origin/main") == later


async def test_missing_base_commits_name_the_remote_to_clone(work, tmp_path):
    git(work, "remote", "set-url", "origin", "https://me:hunter2@git.invalid/app.git")
    snapshot = await captured(work, tmp_path / "snapshot")
    shutil.rmtree(work)
    refusal = await refused("INVALID_REQUEST", snapshot.restore(tmp_path / "deep/into"))
    assert "Clone https://git.invalid/app.git" in refusal.message
    assert not (tmp_path / "deep").exists()
    assert "Clone" in await left_alone(snapshot, repository(tmp_path / "unrelated", {"x": "x"}))


def staged_only(copy):
    write(copy, {"a": "mine"})
    git(copy, "add", "a")
    write(copy, {"a": "1\n"})


def ignored_in_the_way(copy):
    write(copy, {".git/info/exclude": "new/\n", "new/file": "mine"})


def same_branch(copy):
    git(copy, "switch", "-qc", "topic")
    commit(copy)
    git(copy, "switch", "-q", "main")


def detached(copy):
    git(copy, "switch", "-q", "--detach")
    commit(copy)


@pytest.mark.parametrize(
    ("spoil", "reason"),
    [
        (lambda copy: write(copy, {"a": "mine"}), "work: a."),
        (lambda copy: write(copy, {"a": None}), "a (deleted)"),
        (lambda copy: (copy / "a").chmod(0o755), "work: a."),
        (lambda copy: write(copy, {":notes": "mine"}), ":notes"),
        (lambda copy: write(copy, {"unpushed/build.log": "mine"}), "unpushed/build.log"),
        (lambda copy: shutil.rmtree(copy / ".git") or write(copy, {"x": "mine"}), "other work"),
        (lambda copy: write(copy, {".git/MERGE_HEAD": "0" * 40}), "under way"),
        (lambda copy: git(copy, "branch", "topic/x"), "in the way"),
        (lambda copy: git(copy, "worktree", "add", "-qb", "topic", "../linked"), "another of its work trees"),
        (staged_only, "staged in a"),
        (ignored_in_the_way, "new/file"),
        (same_branch, "topic has other commits"),
        (detached, "detached HEAD"),
    ],
)
async def test_a_target_with_other_work_is_refused_untouched(snapshot, copy, spoil, reason):
    spoil(copy)
    assert reason in await left_alone(snapshot, copy)


@pytest.mark.parametrize("link", ["new", ".git"])
async def test_a_symlink_where_a_folder_would_go_is_refused(snapshot, tmp_path, link):
    into, outside = tmp_path / "into", tmp_path / "outside"
    into.mkdir()
    outside.mkdir()
    (into / link).symlink_to(outside)
    assert link in await left_alone(snapshot, into)
    assert not list(outside.iterdir())


async def test_a_git_file_that_leads_to_another_repository_is_refused(snapshot, copy, tmp_path):
    write(into := tmp_path / "into", {".git": f"gitdir: {copy / '.git'}\n"})
    assert "no linked work tree" in await left_alone(snapshot, into)


@pytest.mark.parametrize(
    "path", ["../outside", "{tmp}/outside", ".git/hooks/x", "x/.GIT/config", "unpushed/x"]
)
async def test_a_manifest_with_an_unsafe_path_is_refused(snapshot, copy, tmp_path, path):
    tamper(snapshot, lambda given: given["files"][0].update(path=path.format(tmp=tmp_path)))
    assert "refused" in await left_alone(snapshot, copy)
    assert not (tmp_path / "outside").exists()


@pytest.mark.parametrize("name", ["..", ".git"])
async def test_a_commit_with_an_unsafe_path_is_refused(work, snapshot, copy, name):
    tree = git(
        work, "mktree", stdin=f"040000 tree {git(work, 'rev-parse', 'HEAD^{tree}')}\t{name}\n".encode()
    )
    astray = git(work, "commit-tree", "-m", "astray", tree)
    tamper(snapshot, lambda given: given["repository"].update(commit=astray))
    assert "outside the target" in await left_alone(snapshot, copy)


@pytest.mark.parametrize("content", [None, b"other"], ids=["missing", "damaged"])
async def test_a_bad_blob_is_found_before_the_target_is_touched(work, workspaces, copy, tmp_path, content):
    taken, digest = await workspaces.capture(str(work), LOCAL), hashlib.sha256(b"n\n").hexdigest()
    [blob] = (tmp_path / "pool").rglob(f"*{digest[2:]}*")
    blob.unlink()
    if content:
        blob.write_bytes(content)
    before = stamps(copy)
    for into in (copy, tmp_path / "into"):
        await refused("STORE_UNAVAILABLE", workspaces.restore(taken, str(into), LOCAL, home=False))
    assert stamps(copy) == before
    assert not (tmp_path / "into").exists()


async def test_none_of_the_targets_programs_run(work, snapshot, copy, tmp_path):
    program, ran = tmp_path / "hooks/program", tmp_path / "ran"
    for name in ("program", "reference-transaction", "post-index-change", "post-checkout"):
        write(program.parent, {name: f"#!/bin/sh\ntouch '{ran}'\n"})
        (program.parent / name).chmod(0o755)
    write(copy, {".git/info/attributes": "* filter=x diff=x\n"})
    git(copy, "config", "core.hooksPath", program.parent)
    for key in ("core.fsmonitor", "filter.x.clean", "filter.x.smudge", "diff.x.textconv"):
        git(copy, "config", key, program)
    await snapshot.restore(copy)
    await snapshot.restore(copy)
    assert contents(copy, with_git=False) == contents(work, with_git=False)
    assert not ran.exists()
    git(copy, "status", check=False)
    assert ran.exists()


async def test_a_file_supplied_for_a_gap_does_not_block_a_restore(work, tmp_path):
    write(work, {".env": "KEY=1"})
    snapshot, into = await captured(work, tmp_path / "snapshot"), tmp_path / "into"
    for _ in range(2):
        restored = (await snapshot.restore(into)).to_json()
        assert (restored["exact"], [each["path"] for each in restored["missing"]]) == (False, [".env"])
        write(into, {".env": "KEY=fresh"})


async def test_everything_written_is_synced(snapshot, tmp_path, monkeypatch):
    synced, fsync = set(), os.fsync
    monkeypatch.setattr(os, "fsync", lambda file: synced.add(os.fstat(file).st_ino) or fsync(file))
    await snapshot.restore(into := tmp_path / "into")
    written = [tmp_path, into, *into.rglob("*")]
    assert [each for each in written if each.stat().st_ino not in synced and "logs" not in each.parts] == []


async def test_restoring_home_overwrites_nothing(work, tmp_path, monkeypatch):
    old, new, outside = tmp_path / "old", tmp_path / "new", tmp_path / "outside"
    write(old, {".agent/log/one": "1", ".agent/two": "2", ".agent/linked/three": "3"})
    monkeypatch.setenv("HOME", str(old))
    snapshot = await captured(work, tmp_path / "snapshot", home_paths=(".agent",))
    monkeypatch.setenv("HOME", str(new))
    write(new, {".agent/two": "newer"})
    outside.mkdir()
    (new / ".agent/linked").symlink_to(outside)
    before, listed = contents(new), WorkspacePolicy(home_paths=["~/.agent"])
    await snapshot.restore(tmp_path / "into")
    assert contents(new) == before
    for _ in range(2):
        missing = (await snapshot.restore(tmp_path / "into", home=new, policy=listed)).missing
        assert sorted(each["path"] for each in missing) == ["~/.agent/linked/three", "~/.agent/two"]
        assert contents(new) == before | {".agent/log/one": ("file", b"1")}
    assert not list(outside.iterdir())


@pytest.mark.parametrize("listed", [[], [".agent", "notes/kept"]])
async def test_only_what_this_machine_lists_is_restored_at_home(
    work, workspaces, tmp_path, monkeypatch, listed
):
    old, new = tmp_path / "old", tmp_path / "new"
    names = [".agent/log", ".agent/mesh/settings", ".agent-two/log", ".bashrc", "notes/kept", "notes/other"]
    write(old, dict.fromkeys(names, "text"))
    monkeypatch.setenv("HOME", str(old))
    workspaces.policy = WorkspacePolicy(home_paths=names)
    taken = await workspaces.capture(str(work), LOCAL)
    new.mkdir()
    monkeypatch.setenv("HOME", str(new))
    workspaces.policy = WorkspacePolicy(home_paths=listed, forbidden=[new / ".agent/mesh"])
    restored = await workspaces.restore(taken, str(tmp_path / "into"), LOCAL, home=True)
    written = {".agent/log", "notes/kept"} if listed else set()
    assert contents(new).keys() == written
    reasons = {each["path"]: each["reason"] for each in restored.missing}
    assert reasons.keys() == {f"~/{name}" for name in set(names) - written}
    assert "PAUSEMESH_SNAPSHOT_HOME" in reasons["~/.bashrc"]


async def test_read_only_files_are_removed_on_windows(work, copy, tmp_path, monkeypatch):
    def refusing(action, position):
        def act(*paths, dir_fd=None):
            with suppress(FileNotFoundError):
                if not os.lstat(paths[position], dir_fd=dir_fd).st_mode & 0o200:
                    refusals.append(str(paths[position]))
                    raise PermissionError(13, "Access is denied")
            return action(*paths, **({"dir_fd": dir_fd} if dir_fd else {}))

        return act

    git(work, "add", "-N", "new/file")  # Git then writes a loose object in the scratch folder.
    snapshot, refusals = await captured(work, tmp_path / "snapshot"), []
    for name in ("a", "gone"):
        (copy / name).chmod(0o444)
    (scratch := tmp_path / "scratch").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))
    monkeypatch.setattr(os, "unlink", refusing(os.unlink, 0))
    monkeypatch.setattr(os, "replace", refusing(os.replace, 1))
    await snapshot.restore(copy)
    assert state(copy) == state(work)
    assert not list(scratch.iterdir())
    assert any(each.endswith("e6/9de29bb2d1d6434b8b29ae775ad8c2e48c5391") for each in refusals)


async def test_a_credential_is_never_restored_at_home(snapshot, tmp_path):
    tamper(snapshot, lambda given: given.update(home=[given["files"][0] | {"path": ".ssh/authorized_keys"}]))
    (new := tmp_path / "new").mkdir()
    [gap] = (
        await snapshot.restore(tmp_path / "into", home=new, policy=WorkspacePolicy(home_paths=[".ssh"]))
    ).missing
    assert "credential" in gap["reason"]
    assert not list(new.iterdir())


@pytest.mark.parametrize("kind", ["conflict", "subfolder", "submodule"])
async def test_a_restored_copy_shows_no_drift(work, workspaces, tmp_path, kind):
    if kind == "conflict":
        commit(work)
        git(work, "switch", "-q", "main")
        commit(work, {"a": "theirs\n"})
        git(work, "merge", "topic", check=False)
    if kind == "submodule":
        repository(work / "inner", {"x": "x"})
        commit(work)
    taken = await workspaces.capture(str(work / "new" if kind == "subfolder" else work), LOCAL)
    for _ in range(2):
        restored = await workspaces.restore(taken, str(into := tmp_path / "into"), LOCAL, home=False)
    assert not (await workspaces.drift(taken, restored.into, LOCAL, patches=False)).changed
    if kind != "subfolder":
        assert state(into)["index"] == state(work)["index"]
