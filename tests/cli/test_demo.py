import shutil
import sys
import tempfile
from pathlib import Path

import pytest

from pausemesh.cli.demo import deletion, steps
from support.cli import cli, cli_process
from support.repos import repository, write

pytestmark = pytest.mark.kills


def test_the_demo_passes_on_a_store_of_its_own(home):
    told = cli_process("demo", env={"PAUSEMESH_STORE": str(home / "mine.db")}).stdout.decode()
    assert f"All {len(steps.STEPS)} steps passed." in told
    assert "both files are back, byte for byte" in told
    assert "the other 19 are told" in told
    assert "it ran once, and is recorded: done" in told
    assert "wait returns Thursday, answered over A2A" in told
    assert "pip install" not in told
    assert list(home.iterdir()) == []


def test_the_deletion_is_undone_without_git_or_a_shell(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path / "nothing"))
    monkeypatch.setattr(steps, "STEPS", [("Undo", deletion.undo_a_deletion)])
    told = cli("demo").stdout
    assert "removed uncommitted work: drafts/plan.md, drafts/prices.csv" in told
    assert "both files are back, byte for byte" in told


def test_the_deletion_leaves_a_repository_around_the_temporary_folder_alone(monkeypatch, tmp_path):
    repository(mine := tmp_path / "mine", {"tmp/keep": ""})
    remove = shutil.rmtree

    def remove_while_the_user_works(*arguments, **options):
        remove(*arguments, **options)
        if Path(arguments[0]).name == "drafts":
            write(mine, {"notes.txt": "mine"})

    monkeypatch.setattr(shutil, "rmtree", remove_while_the_user_works)
    monkeypatch.setattr(tempfile, "tempdir", str(mine / "tmp"))
    monkeypatch.setattr(steps, "STEPS", [("Undo", deletion.undo_a_deletion)])
    cli("demo")
    assert (mine / "notes.txt").read_text(encoding="utf-8") == "mine"


def test_without_the_extras_the_demo_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "a2a", None)
    monkeypatch.setattr(steps, "STEPS", [])
    assert cli("demo").stdout.splitlines()[-1] == steps.WITHOUT_EXTRAS


def test_the_demo_stops_at_a_step_that_goes_wrong(monkeypatch):
    async def wrong(stage):
        stage.check(False, "one answer wins")

    monkeypatch.setattr(steps, "STEPS", [("Wrong", wrong), ("Later", wrong)])
    result = cli("demo", exits=1)
    assert "step 1: expected that one answer wins" in result.stderr
    assert "Later" not in result.stdout
