"""`pausemesh log`, and the losses in `show` and `approve`."""

import re

import pytest

from pausemesh.core.display.losses import loss_lines
from support.activity import LOSSES, OVERWRITTEN, changed, log_call, pause_with
from support.cli import cli, cli_json


def test_an_empty_log_says_how_to_install_the_hook():
    assert "install claude-code --hook" in cli("log").stderr
    assert cli_json("log") == {"items": []}


def test_a_call_is_listed_with_its_effects(home):
    log_call(home, "pytest -q")
    effects = {
        "not_saved": ["big"],
        "more_changed": 3,
        "git": ["deleted the branch fix"],
        "project": "/src/a",
    }
    id = log_call(home, "make clean", changed=changed(new="added", big="deleted"), can_undo=True, **effects)
    _, first, *details, last = cli("log").stdout.splitlines()
    assert re.search(rf"\d\d:\d\d  {id}  allowed +Claude Code  make clean$", first)
    assert [line.strip() for line in details] == [
        "In /src/a",
        "deleted   big  (not saved)",
        "added     new",
        "and 3 more",
        "In git, it deleted the branch fix.",
        f"To undo it: pausemesh undo {id}",
    ]
    assert last.endswith("pytest -q")


def test_uncertain_and_undone_calls_are_marked(home):
    log_call(home, "sleep 100", uncertain=True)
    log_call(home, "rm a", undone_by="0123456789")
    assert re.search("undone by the call 0123456789.*uncertain", cli("log").stdout, re.DOTALL)


def test_json_has_every_call_of_the_period(home):
    log_call(home, "old", seconds_ago=7200)
    ids = [log_call(home, "ls", call={"tool": "Bash"}) for _ in range(25)]
    items = cli_json("log", "--since", "1h", env={"COLUMNS": "80"})["items"]
    assert [item["id"] for item in items] == ids[::-1]
    fields = "id at host conversation directory tool summary decision rules pause changed"
    assert set(items[0]) == set(fields.split())


@pytest.mark.parametrize(
    ("flags", "columns", "count"), [((), "80", 20), (("--since", "1h"), "80", 25), ((), None, 25)]
)
def test_only_a_terminal_without_since_gets_the_latest_calls(home, flags, columns, count):
    for _ in range(25):
        log_call(home, "ls")
    result = cli("log", *flags, env={"COLUMNS": columns})
    assert (result.stdout.count("allowed"), "--since" in result.stderr) == (count, count == 20)


def test_an_empty_period_suggests_a_longer_one(home):
    log_call(home, "ls", seconds_ago=7200)
    assert "longer --since" in cli("log", "--since", "1h").stderr


def test_logged_text_cannot_drive_the_terminal(home):
    hostile = "a\x1b[2J\n\u202e"
    log_call(home, hostile, host=hostile, changed=changed(**{hostile: "added"}), git=[hostile], gap=hostile)
    lines = cli("log").stdout.splitlines()
    assert [line.isprintable() for line in lines] == [True] * 5


async def test_an_asked_call_says_how_its_question_ended(home, agent, person):
    view = await pause_with(agent, LOSSES)
    await person.resume(view.id, {"approved": False})
    log_call(home, "rm .env", decision="ask", pause=view.id)
    log_call(home, "rm .env", decision="ask", pause="gone")
    assert re.search(f"Question gone\n.*Question {view.id}: denied", cli("log").stdout, re.DOTALL)


@pytest.mark.parametrize("env", [{}, {"PAUSEMESH_URL": "https://team.invalid"}])
def test_the_log_needs_no_store(home, env):
    log_call(home, "rm .env", decision="ask", pause="k3v9")
    assert "Question k3v9" in cli("log", env=env).stdout
    assert [path.name for path in home.iterdir()] == ["activity"]


def test_a_damaged_store_does_not_hide_the_log(home):
    (home / "pausemesh.db").write_bytes(b"not a database" * 100)
    log_call(home, "rm .env", decision="ask", pause="k3v9")
    assert "Question k3v9" in cli("log").stdout


async def test_show_and_approve_list_the_losses(agent):
    view = await pause_with(agent, LOSSES + OVERWRITTEN)
    asked = cli("approve", view.id, input="n\n", at_terminal=True, exits=1).stderr.partition("Approve?")[0]
    for text in (cli("show", view.id).stdout, asked):
        assert [line for line in [*loss_lines(LOSSES), "| - rate = 2"] if line not in text] == []
