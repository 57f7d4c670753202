import sys

import pytest

from pausemesh.cli.demo import steps
from support.cli import cli, cli_process

pytestmark = pytest.mark.kills


def test_the_demo_passes_on_a_store_of_its_own(home):
    told = cli_process("demo", env={"PAUSEMESH_STORE": str(home / "mine.db")}).stdout.decode()
    assert f"All {len(steps.STEPS)} steps passed." in told
    assert "the other 19 are told" in told
    assert "it ran once, and is recorded: done" in told
    assert "wait returns Thursday, answered over A2A" in told
    assert "pip install" not in told
    assert list(home.iterdir()) == []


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
