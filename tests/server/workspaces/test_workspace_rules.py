"""The rules of workspaces, with real repositories and a real pool."""

import os
import shutil
import subprocess
import sys
import tempfile

import pytest

from pausemesh.core import Refusal
from pausemesh.server.settings import SettingsError, load_settings
from pausemesh.server.wiring import open_service
from support import repos


async def refused(call, code):
    with pytest.raises(Refusal) as raised:
        await call
    assert raised.value.code == code, raised.value.message
    return raised.value.message


async def test_workspace_pause_has_work_unless_denied(agent, person, repo):
    asked = await agent.pause("Which region?", workspace=repo)
    assert (asked.snapshot["workspace"], asked.snapshot["branch"]) == (str(repo), "main")
    assert [gap["path"] for gap in asked.snapshot["gaps"]] == [".env"]
    assert (await person.resume(asked.id, "eu")).work == "unclaimed"
    repos.write(repo, {"app.py": "Only an approval is for what was seen.\n"})
    assert (await agent.claim(asked.id)).work == "held"
    denied = await agent.pause("Ship?", kind="approval", workspace=repo)
    assert (await person.resume(denied.id, {"approved": False})).work is None


async def test_a_repeated_pause_keeps_its_first_snapshot(agent, repo):
    first = await agent.pause("Ship?", workspace=repo, idempotency_key="k")
    shutil.rmtree(repo)
    again = await agent.pause("Ship?", workspace=repo, idempotency_key="k")
    assert (again.id, again.first, again.snapshot) == (first.id, False, first.snapshot)


async def test_drift_is_refused_with_its_paths_until_it_is_accepted(agent, approved, repo):
    repos.write(repo, {"app.py": "replicas = 200\n", "new.txt": "x", "README": None})
    message = await refused(agent.claim(approved), "WORKSPACE_CHANGED")
    assert all(path in message for path in ("app.py", "new.txt", "README"))
    assert (await agent.get(approved)).work == "unclaimed"
    await agent.claim(approved, accept_drift=True)
    claimed = (await agent.history(approved))[-1].data
    assert (claimed["accept_drift"], sorted(claimed["drift"])) == (True, ["README", "app.py", "new.txt"])


async def test_work_can_finish_in_a_restored_copy(agent, approved, repo, root):
    shutil.rmtree(repo)
    await refused(agent.claim(approved), "WORKSPACE_CHANGED")
    restored = (await agent.restore(approved, root / "copy")).restored
    assert [gap["path"] for gap in restored["missing"]] == [".env"]
    held = await agent.claim(approved, workspace=root / "copy")
    await refused(agent.diff(approved, outcome=True), "INVALID_REQUEST")
    repos.write(root / "copy", {"built.txt": "v2\n"})
    done = await agent.report(approved, claim=held.claim, outcome="done")
    assert done.outcome_snapshot["workspace"] == str(root / "copy")
    (built,) = (await agent.diff(approved, outcome=True)).changes
    assert (built.path, built.change, "+v2" in built.patch) == ("built.txt", "added", True)
    await agent.restore(approved, root / "fetched", outcome=True)
    assert repos.state(root / "fetched") == repos.state(root / "copy")


@pytest.mark.parametrize("broken", ["workspace", "pool", "scratch"])
async def test_report_succeeds_without_its_snapshot(agent, approved, repo, home, broken, monkeypatch):
    held = await agent.claim(approved)
    if broken == "scratch":
        monkeypatch.setattr(tempfile, "tempdir", str(home / "pausemesh.db" / "no-folder"))
    else:
        shutil.rmtree(repo if broken == "workspace" else home / "snapshots")
    if broken == "pool":
        (home / "snapshots").write_bytes(b"")
    done = await agent.report(approved, claim=held.claim, outcome="done")
    assert (done.work, "digest" in done.outcome_snapshot) == ("done", False)
    assert "could not be taken" in await refused(agent.diff(approved, outcome=True), "NOT_FOUND")


async def test_only_finished_work_is_evicted(agent, approved, root):
    assert not await agent.evict(approved)
    await agent.report(approved, claim=(await agent.claim(approved)).claim, outcome="done")
    assert await agent.evict(approved)
    assert (await agent.history(approved))[-1].type == "evicted"
    assert "evicted" in await refused(agent.restore(approved, root / "copy"), "NOT_FOUND")


@pytest.mark.parametrize("holds", ["store", "pool", "home", "user"])
async def test_unsafe_workspace_is_refused(repo, monkeypatch, holds):
    if holds == "user":
        monkeypatch.setenv("HOME", str(repo))
        monkeypatch.setenv("USERPROFILE", str(repo))
    inside = {"store": {"store": str(repo / "p.db")}, "pool": {"snapshots": str(repo / "pool")}}
    inside |= {"home": {"home": repo / "pm"}, "user": {}}
    async with open_service(load_settings(**inside[holds])) as service:
        with pytest.raises(Refusal, match="home directory" if holds == "user" else "PauseMesh"):
            await service.pause("Ship?", workspace=repo)
        assert not (await service.list()).items


def test_workspace_code_is_imported_lazily(home):
    program = (
        "import sys\nfrom pausemesh.cli.group import pausemesh\n"
        "pausemesh.main(['pause', 'Ship?'], standalone_mode=False)\n"
        "loaded = [name for name in sys.modules if 'adapters.workspace' in name or 'store.pool' in name]\n"
        # The settings take their defaults from this one small module.
        "assert all('pausemesh.adapters.workspace.checkpoints.limits'.startswith(name) for name in loaded)"
    )
    subprocess.run([sys.executable, "-c", program], check=True, capture_output=True)
    assert not (home / "snapshots").exists()


def test_lists_of_paths_are_split_and_checked(monkeypatch, root):
    monkeypatch.setenv("PAUSEMESH_WORKSPACE_ROOTS", f"{root / 'a b'}{os.pathsep}{root}, {root / 'c'}")
    monkeypatch.setenv("PAUSEMESH_SNAPSHOT_HOME", "~/.claude/projects,notes")
    settings = load_settings()
    assert settings.workspace_roots == (root / "a b", root, root / "c")
    assert settings.snapshot_home == (".claude/projects", "notes")
    wrong = [("workspace_roots", "src"), ("snapshots", "pool"), ("snapshots", "s3://key:secret@bucket")]
    for name, value in [*wrong, ("snapshot_home", "~"), ("snapshot_home", "../other")]:
        with pytest.raises(SettingsError, match="give"):
            load_settings(**{name: value})
