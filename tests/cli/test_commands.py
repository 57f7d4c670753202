import json

import pytest

from pausemesh.cli.group import COMMANDS
from pausemesh.core import Continuations
from pausemesh.store import open_store
from support.cli import cli, cli_json, cli_refusal

ACTION = {"name": "deploy", "arguments": {"replicas": 2, "notes": "x" * 900 + "END"}}


def question(*flags):
    return cli_json("pause", "Which?", *flags)["id"]


def approval():
    return question("--action", json.dumps(ACTION))


def status(id):
    return cli_json("show", id)["status"]


def test_help_lists_every_command():
    assert all(f"\n  {name} " in cli("--help").stdout for name in COMMANDS)


def test_a_misspelt_command_gets_a_suggestion():
    assert "'approve'" in cli("aprove", exits=2).stderr


def test_resume_answers_as_the_os_user():
    id = question()
    view = cli_json("resume", id[:6], "42", env={"LOGNAME": "ops"})
    assert (view["answer"], view["first"]) == ("42", True)
    assert view["requested_by"] == {"name": "local", "via": "cli"}
    assert view["answered_by"] == {"name": "ops", "via": "cli"}
    assert "answered: 42" in cli("resume", id, "43", exits=1).stderr
    assert [event["type"] for event in cli_json("history", id[:6])["events"]] == ["paused", "resumed"]


def test_an_os_user_called_local_can_approve():
    view = cli_json("approve", approval(), "--yes", env={"LOGNAME": "local"})
    assert view["answered_by"]["name"] == "os-user:local"


def test_resume_checks_its_token():
    view = cli_json("pause", "Which?")
    assert cli_refusal("resume", view["id"], "a", "--token", "wrong") == "TOKEN_INVALID"
    assert cli_json("resume", view["id"], "a", "--token", view["token"])["answered_by"]["via"] == "token"


def test_shared_flags_work_before_or_after_the_command(tmp_path):
    store = str(tmp_path / "other.db")
    id = json.loads(cli("pause", "Which?", "--json", "--store", store).stdout)["id"]
    assert [item["id"] for item in cli_json("--store", store, "list")["items"]] == [id]
    assert cli_json("list") == {"items": []}


@pytest.mark.parametrize(
    "flags", [("--choice", "a", "--choice", "b"), ("--choices", "a, b"), ("--choices", '["a","b"]')]
)
def test_choices_have_three_spellings(flags):
    assert cli_json("pause", "Which?", *flags)["choices"] == ["a", "b"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_json_comes_from_a_file(tmp_path, encoding):
    (tmp_path / "schema").write_text('{"type": "integer"}', encoding=encoding)
    assert cli_json("resume", question("--schema", f"@{tmp_path / 'schema'}"), "--", "-4")["answer"] == -4


@pytest.mark.parametrize(
    ("flag", "value", "cause"),
    [
        ("--schema", "{", "not JSON"),
        ("--action", "null", "JSON object"),
        ("--metadata", "@missing.json", "cannot be read"),
        ("--expires-in", "soon", "15m"),
    ],
)
def test_a_bad_flag_is_named(flag, value, cause):
    said = cli("pause", "Which?", flag, value, exits=2).stderr
    assert flag in said
    assert cause in said
    assert cli_json("list") == {"items": []}


def test_an_idempotency_key_repeats_the_same_pause():
    id = question("-k", "once")
    assert question("-k", "once") == id


def test_if_version_guards_a_change():
    id = question()
    assert cli_refusal("cancel", id, "--if-version", "7") == "STALE_VERSION"
    assert cli_json("cancel", id, "--if-version", "1", "--reason", "late")["reason"] == "late"


def test_approve_needs_yes_without_a_terminal():
    id = approval()
    assert "--yes" in cli("approve", id, input="y\n", exits=2).stderr
    cli("resume", id, input="1\n", exits=2)


def test_deny_needs_no_terminal():
    id = approval()
    assert cli_json("deny", id, "--comment", "no")["answer"] == {"approved": False, "comment": "no"}


@pytest.mark.parametrize("typed", ["", "\n", "n\n", "maybe\n"])
def test_only_a_typed_yes_approves(typed):
    id = approval()
    assert "x" * 900 + "END" in cli("approve", id, input=typed, at_terminal=True, exits=1).stderr
    assert status(id) == "pending"


def test_approve_shows_the_arguments_that_it_approves():
    result = cli("approve", approval(), "--json", "--arguments", '{"n": 7}', input="y\n", at_terminal=True)
    assert "n: 7" in result.stderr
    assert json.loads(result.stdout)["action"]["arguments"] == {"n": 7}


@pytest.mark.parametrize("command", ["approve", "deny"])
def test_only_an_approval_is_approved_or_denied(command):
    id = question("--schema", '{"type": "object"}')
    assert cli_refusal(command, id, "--yes") == "INVALID_REQUEST"
    assert status(id) == "pending"


def test_the_prompt_asks_again_after_an_invalid_answer():
    result = cli("resume", question("--choices", "eu,us"), "--json", input="\nmars\n2\n")
    assert "2) us" in result.stderr
    assert "does not fit" in result.stderr
    assert json.loads(result.stdout)["answer"] == "us"


def test_a_typed_number_is_never_a_position_among_numbers():
    assert cli_json("resume", question("--choices", "5,10"), input="2\n5\n")["answer"] == "5"


def test_empty_input_leaves_the_pause_waiting():
    id = question()
    cli("resume", id, input="", exits=2)
    assert status(id) == "pending"
    cli("cancel", id)
    assert cli_refusal("resume", id) == "CANCELLED"


def test_the_prompt_for_an_approval_can_deny():
    assert cli_json("resume", approval(), input="what\n2\n", at_terminal=True)["approved"] is False


@pytest.mark.parametrize(("settle", "code"), [(("approve", "-y"), 0), (("deny",), 10), (("cancel",), 11)])
def test_the_exit_code_of_wait_says_how_it_ended(settle, code):
    id = approval()
    assert cli_json("wait", id, "--timeout", "0", exits=13)["status"] == "pending"
    cli(*settle, id)
    cli("wait", id, exits=code)


def test_wait_returns_when_the_pause_expires():
    assert cli_json("wait", question("--expires-in", "0.05"), exits=12)["status"] == "expired"


def test_work_runs_from_claim_to_final_report():
    id = approval()
    cli("approve", id, "--yes")
    assert cli_refusal("claim", id, "--action", '{"name": "drop"}') == "ACTION_CHANGED"
    claim = cli_json("claim", id, "--action", json.dumps(ACTION), "--lease", "1h")["claim"]
    report = ("report", id, "--claim", claim, "--outcome")
    cli("steer", id, "Slowly", "--attempt", "1")
    assert "1. Slowly" in cli(*report, "progress").stdout
    assert cli_json(*report, "progress", "--seen", "1")["instruction"] == "continue"
    assert "told to stop" in cli("stop", id, "--reason", "Enough").stdout
    assert cli_json(*report, "stopped", "--result", '{"n": 1}')["result"] == {"n": 1}


def test_a_status_is_shown_in_plain_words():
    def check(word):
        assert f"\nstatus       {word}\n" in cli("show", id).stdout
        assert cli("list").stdout.splitlines()[1].split()[:2] == [id, word]

    id = approval()
    check("waiting")
    cli("approve", id, "--yes")
    check("approved")
    claim = cli_json("claim", id)["claim"]
    check("running")
    cli("report", id, "--claim", claim, "--outcome", "done")
    check("done")
    events = [line.split()[3] for line in cli("history", id).stdout.splitlines()[1:]]
    assert events == ["Asked", "Approved", "Started", "Done"]


def test_lost_work_is_taken_over_with_a_warning():
    id = question()
    cli("resume", id, "go")
    cli("claim", id, "--lease", "0.001")
    assert cli_refusal("claim", id) == "OUTCOME_UNKNOWN"
    assert "may have run" in cli("claim", id, "--takeover").stdout


def test_list_pages_through_a_filter():
    first, _, last = question("--thread", "t"), question(), question("--thread", "t")
    page = cli_json("list", "--thread", "t", "--limit", "1")
    assert [item["id"] for item in page["items"]] == [last]
    assert first in cli("list", "--thread", "t", "--cursor", page["cursor"]).stdout
    assert page["cursor"] in cli("list", "--limit", "1").stderr
    assert cli("list", "--status", "resumed", "--work", "held").stdout == "Nothing to list.\n"


@pytest.mark.parametrize("command", ["list", "show", "history"])
async def test_user_text_cannot_control_the_terminal(where, command):
    async with open_store(where) as store:
        view = await Continuations(store).pause("[red]a[/] :smile: \x1b[2J\u202e\nstatus  done")
    shown = cli(command, *([] if command == "list" else [view.id])).stdout
    assert "[red]a[/] :smile: <U+001B>[2J<U+202E>" in shown
    assert "\nstatus  done" not in shown


@pytest.mark.parametrize("columns", [80, 120])
def test_tables_fit_the_screen(columns):
    id = cli_json("pause", "long " * 80, "--thread", "t" * 90)["id"]
    for args in (["list"], ["history", id], ["show", question()]):
        assert max(map(len, cli(*args, env={"COLUMNS": str(columns)}).stdout.splitlines())) <= columns
    assert id in cli("list", env={"COLUMNS": str(columns)}).stdout


def test_a_wrong_setting_is_one_line():
    (line,) = cli("list", env={"PAUSEMESH_MAX_HOLD": "x"}, exits=2).stderr.splitlines()
    assert "PAUSEMESH_MAX_HOLD" in line


def test_a_store_fault_is_one_line(tmp_path):
    (path := tmp_path / "notes.txt").write_text("Not a database. " * 99, encoding="utf-8")
    (line,) = cli("list", "--store", str(path), exits=1).stderr.splitlines()
    assert str(path) in line
