# ruff: noqa: F401, F811
import hashlib
import os
import shutil
import sys

import pytest

from pausemesh.adapters.workspace.policy import WorkspacePolicy
from support.capturing import CLI, changes, gaps, spaces, user, work
from support.repos import commit, contents, git, repository, write


async def differences(spaces, snapshot, where=None):
    drift = await spaces.drift(snapshot, where and str(where), CLI, patches=False)
    return [*changes(drift), *drift.notes]


async def restored(spaces, snapshot, where):
    await spaces.restore(snapshot, str(where), CLI, home=False)
    return where


async def test_drift_names_each_change_with_its_patch(spaces, work):
    write(work, {"new.txt": "new\n"})
    snapshot = await spaces.capture(str(work), CLI)
    write(work, {"x.log": "ignored", "new.txt": "new\n"})
    assert await differences(spaces, snapshot) == []
    write(work, {"a.txt": "ONE\n", "new.txt": None, "later": b"\0"})
    drift = await spaces.drift(snapshot, None, CLI, patches=True)
    assert changes(drift) == {"a.txt": "modified", "later": "added", "new.txt": "deleted"}
    assert [each.patch for each in drift.changes][:2] == [
        "--- a/a.txt\n+++ b/a.txt\n@@ -1 +1 @@\n-one\n+ONE\n",
        None,
    ]


async def test_git_state_changes_are_drift(spaces, work):
    write(work, {"a.txt": "ONE\n"})
    snapshot = await spaces.capture(str(work), CLI)
    git(work, "add", "a.txt")
    assert await differences(spaces, snapshot) == ["What is staged has changed: a.txt."]
    git(work, "checkout", "-qb", "next")
    commit(work, {"src/b.txt": "TWO\n"})
    path, branch, moved = await differences(spaces, snapshot)
    assert (path, branch) == ("src/b.txt", "The branch was main, and is now next.")
    assert moved.startswith("The commit was")


async def test_a_snapshot_is_readable_after_its_directory_is_gone(spaces, work):
    write(work, {"a.txt": "ONE\n", ".env": "hunter2"})
    before = await spaces.capture(str(work), CLI)
    write(work, {"src/b.txt": "TWO\n"})
    after = await spaces.capture(str(work), CLI)
    work.rename(work.with_name("moved"))
    assert "is gone" in (await differences(spaces, before))[0]
    secret, text = (await spaces.uncommitted(before)).changes
    assert (secret.path, secret.patch) == (".env", None)
    assert "-one\n+ONE\n" in text.patch
    (produced,) = (await spaces.between(before, after)).changes
    assert "-two\n+TWO\n" in produced.patch


async def test_the_outcome_shows_what_was_committed(spaces, work):
    before = await spaces.capture(str(work), CLI)
    commit(work, {"a.txt": "ONE\n"})
    (produced,) = (await spaces.between(before, await spaces.capture(str(work), CLI))).changes
    assert "-one\n+ONE\n" in produced.patch


@pytest.mark.parametrize("name", [".env", "big", "inner/file"])
async def test_a_change_to_a_skipped_file_is_drift(spaces, work, tmp_path, name):
    spaces.policy = WorkspacePolicy(max_file_bytes=100)
    repository(work / "inner", {"i": "i"})
    write(work, {name: "x" * 200})
    snapshot = await spaces.capture(str(work), CLI)
    write(work, {name: "x" * 200})
    assert await differences(spaces, snapshot) == []
    assert await differences(spaces, snapshot, await restored(spaces, snapshot, tmp_path / "copy")) == []
    write(work, {name: "x" * 199 + "y"})
    assert await differences(spaces, snapshot) == [name.partition("/")[0]]
    write(work, {name: None})
    assert await differences(spaces, snapshot) == [name.partition("/")[0]]


async def test_a_change_to_an_assume_unchanged_file_is_drift(spaces, work):
    git(work, "update-index", "--assume-unchanged", "a.txt")
    snapshot = await spaces.capture(str(work), CLI)
    write(work, {"a.txt": "ONE\n"})
    assert await differences(spaces, snapshot) == ["a.txt"]


@pytest.mark.parametrize("by", ["autocrlf", "attributes"])
async def test_converted_line_endings_are_not_drift(spaces, work, tmp_path, by):
    if by == "autocrlf":
        git(work, "config", "core.autocrlf", "true")
    else:
        commit(work, {".gitattributes": "*.txt text eol=crlf\n"})
    write(work, {"a.txt": None})
    git(work, "checkout", "a.txt")
    snapshot = await spaces.capture(str(work), CLI)
    assert (snapshot["files"], (await spaces.uncommitted(snapshot)).changed) == (0, False)
    os.utime(work / "a.txt", (1, 1))
    copy = await restored(spaces, snapshot, tmp_path / "copy")
    assert (copy / "a.txt").read_bytes() == b"one\r\n"
    assert await differences(spaces, snapshot) == await differences(spaces, snapshot, copy) == []


async def test_pushed_lfs_content_is_not_drift(spaces, work):
    content = b"weights" * 50
    digest = hashlib.sha256(content).hexdigest()
    pointer = f"version https://git-lfs.github.com/spec/v1\noid sha256:{digest}\nsize {len(content)}\n"
    commit(work, {".gitattributes": "*.bin filter=lfs -text\n", "model.bin": pointer})
    git(work, "push", "-q")
    write(work, {"model.bin": content})
    snapshot = await spaces.capture(str(work), CLI)
    assert "LFS" in gaps(snapshot)["model.bin"]
    assert await differences(spaces, snapshot) == []
    write(work, {"model.bin": content.upper()})
    assert await differences(spaces, snapshot) == ["model.bin"]


async def test_drift_ignores_changes_outside_a_subfolder(spaces, work, tmp_path):
    write(work, {"a.txt": "outside\n", "src/b.txt": "inside\n"})
    snapshot = await spaces.capture(str(work / "src"), CLI)
    assert changes(await spaces.uncommitted(snapshot)) == {"b.txt": "modified"}
    write(work, {"a.txt": "still outside\n"})
    copy = await restored(spaces, snapshot, tmp_path / "copy")
    for where in (None, copy, copy / "src"):
        assert await differences(spaces, snapshot, where) == []
    write(work, {"src/c.txt": "c\n"})
    assert await differences(spaces, snapshot) == ["c.txt"]


@pytest.mark.parametrize("name", ["plain", "work/ignored.log"])
async def test_a_plain_or_ignored_directory_is_kept_whole(spaces, work, tmp_path, name):
    write(tmp_path / name, {"a": "a\n", "deep/b": "b\n"})
    snapshot = await spaces.capture(str(tmp_path / name), CLI)
    copy = await restored(spaces, snapshot, tmp_path / "copy")
    assert contents(copy) == contents(tmp_path / name)
    assert await differences(spaces, snapshot) == await differences(spaces, snapshot, copy) == []
    shutil.rmtree(tmp_path / name / "deep")
    assert await differences(spaces, snapshot) == ["deep/b"]


@pytest.mark.skipif(sys.platform != "linux", reason="needs a file system that takes any bytes")
async def test_non_utf8_names_are_supported(spaces, work, tmp_path):
    name = os.fsdecode(b"caf\xe9\n.txt")
    write(work, {name: "x\n", os.fsdecode(b"\xff.env"): "x"})
    snapshot = await spaces.capture(str(work), CLI)
    assert list(gaps(snapshot)) == ["\\xff.env"]
    assert (await restored(spaces, snapshot, tmp_path / "copy") / name).exists()
    write(work, {name: "y\n"})
    assert await differences(spaces, snapshot) == ["caf\\xe9\n.txt"]


async def test_a_large_original_does_not_block_later_patches(spaces, work):
    commit(work, {"a.bin": b"x" * 5_000_000})
    git(work, "push", "-q")
    write(work, {"a.bin": None, "src/b.txt": "changed\n"})
    snapshot = await spaces.capture(str(work), CLI)
    shutil.rmtree(work / ".git", ignore_errors=True)
    patches = {each.path: each.patch for each in (await spaces.uncommitted(snapshot)).changes}
    assert patches["a.bin"] is None
    assert "-two\n+changed" in patches["src/b.txt"]
