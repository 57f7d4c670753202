"""A held tool call in `list`, `show` and `approve`."""

import pytest

from support.cli import cli
from support.held_calls import held, running


@pytest.fixture
def clock():
    """The command line reads the real one."""
    return


async def test_rows_show_the_command_with_its_conversation(agent):
    await held(agent)
    await held(agent, conversation="0199-bbbb2222", waits=None)
    left, waits = (" ".join(row.split()) for row in cli("list").stdout.splitlines()[1:])
    assert waits.endswith("aaaa1111 git push --force")
    assert left.endswith("bbbb2222 git push --force")
    assert ("agent left" in left, "agent left" in waits) == (True, False)


async def test_in_a_narrow_terminal_the_command_gets_its_own_line(agent, monkeypatch):
    monkeypatch.setattr("pausemesh.cli.ui.terminal.width", lambda: 80)
    await held(agent, "git push --force origin release/2027")
    assert cli("list").stdout.splitlines()[2] == "    git push --force origin release/2027"


async def test_a_long_edit_is_listed_by_its_path(agent):
    await held(agent, action={"name": "edit", "arguments": {"paths": ["/app/.env"], "content": "x" * 900}})
    assert "edit /app/.env" in cli("list").stdout


@pytest.mark.parametrize(("waits", "said"), [("30m", "(in 30m)"), (None, "The agent has stopped waiting.")])
async def test_show_says_whether_the_agent_waits(agent, waits, said):
    assert said in cli("show", (await held(agent, waits=waits)).id).stdout


async def test_show_says_when_a_running_call_was_heard_from(agent, person):
    shown = cli("show", (await running(agent, person)).id).stdout
    assert "last heard" in shown
    assert "interrupt Claude Code" in shown
