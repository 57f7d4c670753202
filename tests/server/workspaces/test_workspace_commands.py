"""Workspaces at the command line."""

import os
import shutil
import sys
from contextlib import suppress

import pytest

from pausemesh.cli.doctor import command as doctor
from support import repos
from support.cli import cli, cli_json, cli_process, cli_refusal
from support.docs import example, run_python


def ask(repo):
    return cli_json("pause", "Ship this?", "--kind", "approval", "--workspace", str(repo))["id"]


def test_cli_describes_the_snapshot(repo, monkeypatch):
    monkeypatch.chdir(repo)
    id = ask(".")
    for command in ("show", "history"):
        shown = cli(command, id).stdout
        assert f"{repo} (main, " in shown
        assert ".env" in shown
    assert cli("diff", id[:6]).stdout.startswith("Nothing changed")
    repos.write(repo, {"app.py": "replicas = \x1b[2J3\n"})
    shown = cli("diff", id).stdout
    assert all(part in shown for part in ("modified  app.py", "-replicas = 2", "[2J3"))
    assert "\x1b" not in shown
    assert cli_json("diff", id)["changed"] is True
    prompt = cli("approve", id, input="y\n", at_terminal=True).stderr
    assert all(part in prompt for part in (str(repo), ".env", "has changed since"))
    assert cli_refusal("claim", id) == "WORKSPACE_CHANGED"
    cli("claim", id, "--accept-drift")
    assert "accepted drift: app.py" in cli("history", id).stdout


def test_cli_runs_work_in_a_restored_copy(repo, root, monkeypatch):
    id = ask(repo)
    cli("approve", id, "--yes")
    monkeypatch.chdir(root)
    assert "lacks:\n  .env" in cli("restore", id, "--into", "copy").stdout
    claim = cli_json("claim", id, "--workspace", "copy")["claim"]
    repos.write(root / "copy", {"built.txt": "v2\n"})
    assert f"outcome      {root / 'copy'}" in cli("report", id, "--claim", claim, "--outcome", "done").stdout
    assert "added     built.txt" in cli("diff", id, "--outcome").stdout
    assert cli_json("restore", id, "--into", "out", "--outcome")["restored"]["exact"]
    assert (root / "out" / "built.txt").exists()


def test_the_agents_own_state_comes_back_only_with_home(repo, root, tmp_path, monkeypatch):
    def be(user):
        (tmp_path / user).mkdir(exist_ok=True)
        for name in ("HOME", "USERPROFILE"):
            monkeypatch.setenv(name, str(tmp_path / user))

    monkeypatch.setenv("PAUSEMESH_SNAPSHOT_HOME", "~/.agent")
    be("here")
    repos.write(tmp_path / "here", {".agent/chat.jsonl": "{}\n", ".agent/.env": "KEY=hunter2\n"})
    id = ask(repo)
    be("there")
    cli("restore", id, "--into", str(root / "one"))
    assert repos.contents(tmp_path / "there") == {}
    cli("restore", id, "--into", str(root / "two"), "--home")
    assert repos.contents(tmp_path / "there") == {".agent/chat.jsonl": ("file", b"{}\n")}


def test_run_does_not_run_in_a_workspace_that_drifted(repo, monkeypatch):
    monkeypatch.chdir(repo)
    run = ["run", "Ship?", "-k", "k", "--workspace", ".", "--timeout", "0"]
    command = ["--", sys.executable, "-c", "open('ran', 'x')"]
    cli_process(*run, *command, exits=125)
    id = cli_json("list")["items"][0]["id"]
    cli("approve", id, "--yes")
    repos.write(repo, {"app.py": "replicas = 200\n"})
    assert b"app.py" in cli_process(*run, *command, exits=125).stderr
    assert not (repo / "ran").exists()
    cli_process(*run, "--accept-drift", *command)
    assert [each["path"] for each in cli_json("diff", id, "--outcome")["changes"]] == ["app.py", "ran"]


def test_a_snapshot_stays_usable_after_export_and_import(repo, root, home, tmp_path):
    id = ask(repo)
    (tmp_path / "all.jsonl").write_text(cli("export").stdout, encoding="utf-8")
    shutil.rmtree(repo)
    there = {"PAUSEMESH_HOME": str(tmp_path / "there"), "PAUSEMESH_SNAPSHOTS": str(home / "snapshots")}
    cli("import", str(tmp_path / "all.jsonl"), "--moved", env=there)
    cli("gc", env=there)
    cli("restore", id, "--into", str(root / "copy"), env=there)
    cli("approve", id, "--yes", env=there)
    assert cli_json("claim", id, "--workspace", str(root / "copy"), env=there)["work"] == "held"


def test_a_directory_that_could_mean_another_is_a_usage_error():
    assert "empty" in cli("pause", "Ship?", "--workspace", "", exits=2).stderr
    remote = {"PAUSEMESH_URL": "https://pause.example.com"}
    assert "on the server" in cli("restore", "abc", "--into", "copy", exits=2, env=remote).stderr


@pytest.mark.skipif(sys.platform == "win32", reason="It needs a pseudo-terminal.")
def test_restore_shows_progress_only_on_a_terminal(repo, root):
    id = ask(repo)
    assert not cli("restore", id, "--into", str(root / "quiet")).stderr
    ours, theirs = os.openpty()
    cli_process("restore", id, "--into", str(root / "copy"), stderr=theirs)
    os.close(theirs)
    drawn = b""
    with suppress(OSError):
        drawn = os.read(ours, 65536)
    os.close(ours)
    assert b" of " in drawn
    assert drawn.endswith(b" \r")


def test_doctor_reports_workspace_problems(home, root, monkeypatch):
    monkeypatch.setattr(doctor, "CHECKS", [each for each in doctor.CHECKS if each[0] in ("git", "pool")])

    def statuses(exits=0, **env):
        return [each["status"] for each in cli_json("doctor", exits=exits, env=env)["checks"]]

    assert statuses(PATH=str(root)) == ["warning", "ok"]
    assert statuses(1, PATH=str(root), PAUSEMESH_WORKSPACE_ROOTS=str(root)) == ["fault", "ok", "warning"]
    (home / "snapshots").write_bytes(b"")
    assert statuses(1) == ["ok", "fault"]


async def test_the_python_example_in_the_docs_runs(repo, root):
    await run_python(example("guides/tie-an-approval-to-files.md", "In Python"), cwd=repo)
    assert (root / "copy" / "app.py").read_bytes() == b"replicas = 2\n"
