"""`approve` and `deny` without an id, forms at the prompt, and remembered approvals."""

import json

import pytest

from pausemesh.core import Continuations
from pausemesh.store import open_store
from support.activity import OVERWRITTEN, WRITE, held_call, log_call, pause_with
from support.cli import cli, cli_json, cli_refusal

COVERS = "as long as it would lose nothing new"


def approval(message="Deploy?"):
    return cli_json("pause", message, "--action", '{"name": "deploy"}')["id"]


def status(id):
    return cli_json("show", id)["status"]


@pytest.fixture
async def held(where):
    async with open_store(where) as store:
        return (await Continuations(store).perform("pause", held_call())).id


def test_approve_without_an_id_shows_the_only_approval():
    id = approval()
    cli("pause", "Which region?")
    result = cli("approve", input="y\n", at_terminal=True)
    assert "Deploy?" in result.stderr
    assert result.stdout == f"Approved {id}.\n"


def test_deny_without_an_id_denies_the_only_approval():
    id = approval()
    view = cli_json("deny")
    assert (view["id"], view["approved"]) == (id, False)


@pytest.mark.parametrize("at_terminal", [True, False])
def test_yes_without_an_id_approves_nothing(at_terminal):
    id = approval()
    assert f"{id} --yes" in cli("approve", "--yes", at_terminal=at_terminal, exits=2).stderr
    assert status(id) == "pending"


@pytest.mark.parametrize("command", ["approve", "deny"])
def test_several_approvals_are_listed(command):
    ids = approval(), approval()
    said = cli(command, input="y\n", at_terminal=True, exits=2).stderr
    assert [(id in said, status(id)) for id in ids] == [(True, "pending")] * 2


@pytest.mark.parametrize("command", ["approve", "deny"])
def test_an_empty_id_is_not_a_missing_one(command):
    approval()
    assert cli_refusal(command, "", "--yes") == "NOT_FOUND"


def test_with_nothing_waiting_it_says_so():
    assert "No approval is waiting" in cli("approve", exits=1).stderr


async def test_an_edit_is_not_shown_with_the_diff_of_what_was_asked(where):
    async with open_store(where) as store:
        id = (await pause_with(Continuations(store), OVERWRITTEN, WRITE)).id
    edited = json.dumps(WRITE["arguments"] | {"content": "a = 1\nrate = 9\n"})
    shown = cli("approve", id, "--arguments", edited, input="y\n", at_terminal=True).stderr
    assert ("rate = 9" in shown, "rate = 3" in shown) == (True, False)


@pytest.mark.parametrize(
    ("field", "typed", "given"),
    [
        ({"type": "boolean"}, "no", {"x": False}),
        ({"enum": [5, 1]}, "1", {"x": 1}),
        ({"type": "string"}, "", {}),
        ({"type": "string", "default": "DE"}, "", {"x": "DE"}),
        ({"type": "array", "uniqueItems": True, "items": {"enum": ["a", "b"]}}, "2, a", {"x": ["b", "a"]}),
        ({"type": "array", "items": {"type": "integer"}}, "[1, 2]", {"x": [1, 2]}),
        ({"properties": {"zip": {"type": "string"}}}, "y\n10115", {"x": {"zip": "10115"}}),
        ({"properties": {"zip": {"type": "string"}}}, "", {}),
    ],
)
def test_a_field_of_a_form_is_read_by_its_type(field, typed, given):
    id = cli_json("pause", "Which?", "--schema", json.dumps({"properties": {"x": field}}))["id"]
    assert cli_json("resume", id, input=f"{typed}\n", at_terminal=True)["answer"] == given


async def test_the_offer_is_shown_before_an_approval_is_remembered(held):
    result = cli("approve", held, "--remember", "8h", input="y\n", at_terminal=True)
    assert COVERS in result.stderr
    assert f"(in 8h). To end that sooner: pausemesh policy forget {held}" in result.stdout


@pytest.mark.parametrize("command", ["show", "policy remembered"])
async def test_a_remembered_approval_says_what_it_covers_until_when(held, command):
    cli("approve", held, "--yes", "--remember", "8h")
    shown = cli(*command.split(), *[held] * (command == "show")).stdout
    assert [each for each in (held, "rm .env", "/src/billing", "(in 8h)", COVERS) if each not in shown] == []


async def test_forget_ends_a_remembered_approval(held):
    cli("approve", held, "--yes", "--remember", "8h")
    assert cli("policy", "forget", held[:6]).stdout == f"Forgot {held}.\n"
    assert cli_json("policy", "remembered") == {"items": []}


def test_forget_says_when_there_was_nothing_to_end():
    assert "nothing was changed" in cli("policy", "forget", approval()).stdout


@pytest.mark.parametrize("flags", [("31d",), ("0",), ("8h", "--arguments", "{}")])
async def test_what_cannot_be_remembered_is_refused_before_the_prompt(held, flags):
    assert "[y/N]" not in cli("approve", held, "--remember", *flags, at_terminal=True, exits=2).stderr


def test_only_a_held_call_is_remembered():
    id = approval()
    assert "not offered" in cli("approve", id, "--yes", "--remember", "8h", exits=1).stderr
    assert status(id) == "pending"


@pytest.mark.parametrize("line", ["approve k3v9 --remember 8h", "policy remembered", "policy forget k3v9"])
def test_with_a_teams_server_remembering_is_not_offered(line):
    said = cli(*line.split(), env={"PAUSEMESH_URL": "https://team.invalid"}, exits=2).stderr
    assert "not offered with a team's server" in said


async def test_the_log_names_the_approval_that_let_a_call_pass(held, home):
    log_call(home, "rm .env", pause=held, remembered=True)
    assert cli("log").stdout.endswith(f"    Passed by the remembered approval {held}\n")
