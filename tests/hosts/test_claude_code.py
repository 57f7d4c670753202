"""What the person sees in interactive Claude Code, and what the model is told."""

import sys

import pytest

from support.docs import ROOT
from support.http import serve_process
from support.real_hosts import ClaudeCode
from support.scripted_model import eventually, json_in

QUESTION = "Drop the old table?"
FORM = "requests your input"


@pytest.fixture
def kind():
    return ClaudeCode


@pytest.fixture
def over_http(host):
    """There it speaks 2026-07-28, in which a server cannot close a form."""
    with serve_process(host.home / ".pausemesh") as server:
        host.pausemesh("install", host.name, "--url", server.url)
        host.env["MCP_KEY_PAUSEMESH"] = server.key("desk", "host")
        yield


def submit(terminal, decision):
    terminal.shows("Decision")
    terminal.press("Right", until=lambda screen: f"◯ {decision}" in screen)
    terminal.focus(f"◯ {decision}", "Down")
    terminal.press("Space", until=lambda screen: f"▸ {decision}" in screen)
    terminal.focus("Accept", "Down")
    terminal.leave("Decision")


def decline(terminal):
    terminal.shows("Decision")
    terminal.focus("Accept", "Down")
    terminal.focus("Decline", "Right")
    terminal.leave("Decision")


def only_pause(host):
    (view,) = host.pausemesh("list", "--status", "all")["items"]
    return view


@pytest.mark.parametrize("columns", [60, 80])
def test_a_short_action_is_whole_on_the_screen_and_takes_one_prompt(host, action, columns):
    with host.interactive(columns=columns, rows=24) as (model, terminal):
        call = model.call("pause", message=QUESTION, action=action)
        form = terminal.shows("Decline").partition(FORM)[2]
        for part in ("sql", '"query": "DROP TABLE customers"', '"database": "prod"', QUESTION):
            assert part in form
        assert "…" not in form

        submit(terminal, "approve")
        paused = json_in(model.result(call))
        assert (paused["status"], paused["approved"]) == ("resumed", True)

        # No key is pressed from here on, so another prompt would block.
        claimed = json_in(model.use("claim", id=paused["id"]))
        assert claimed["action"] == action
        reported = json_in(model.use("report", id=paused["id"], claim=claimed["claim"], outcome="done"))
        assert reported["work"] == "done"


@pytest.mark.parametrize(
    ("query", "size"),
    [
        ("SELECT 1; " * 40 + "DROP TABLE customers", {}),
        ("DROP TABLE customers", {"columns": 60, "rows": 18}),
    ],
    ids=["long action", "small terminal"],
)
def test_an_action_that_would_be_cut_cannot_be_approved_there(host, action, query, size):
    action["arguments"]["query"] = query
    with host.interactive(**size) as (model, terminal):
        call = model.call("pause", message=QUESTION, action=action)
        screen = terminal.shows("Decline")
        assert "http://127.0.0.1:" in screen
        assert "Decision" not in screen

        terminal.focus("Decline", "Right")
        terminal.leave("open a URL")
        assert json_in(model.result(call))["status"] == "pending"
    assert only_pause(host)["status"] == "pending"


@pytest.mark.parametrize("transport", ["stdio", "http"])
def test_decline_tells_the_model_at_once_and_a_later_approval_wakes_it(host, action, transport, request):
    if transport == "http":
        request.getfixturevalue("over_http")
    else:
        host.env["CLAUDE_CODE_MCP_AUTO_BACKGROUND_MS"] = "1000"  # By default it takes two minutes.
    with host.interactive() as (model, terminal):
        call = model.call("pause", message=QUESTION, action=action)
        decline(terminal)
        paused = json_in(model.result(call))
        assert paused["status"] == "pending"
        assert "declined" in paused["next"]

        assert "background" in model.use("wait", id=paused["id"])
        model.say("Nothing to do until then.")
        terminal.shows("Nothing to do until then.")

        host.pausemesh("approve", paused["id"], "--yes")
        woken = json_in(model.told("<task-notification>\n"))
        assert (woken["id"], woken["approved"]) == (paused["id"], True)
        assert json_in(model.use("claim", id=paused["id"]))["action"] == action


def test_a_person_whose_answer_came_too_late_is_told_and_the_model_gets_what_stands(host, action, over_http):
    with host.interactive() as (model, terminal):
        call = model.call("pause", message=QUESTION, action=action)
        terminal.shows("Decision")
        host.pausemesh("deny", only_pause(host)["id"])

        submit(terminal, "approve")
        assert "Denied by" in terminal.shows("too late")

        terminal.leave("too late")
        assert json_in(model.result(call))["approved"] is False
    assert only_pause(host)["approved"] is False


def test_an_approval_elsewhere_closes_the_form_and_is_the_result(host, action):
    with host.interactive() as (model, terminal):
        call = model.call("pause", message=QUESTION, action=action)
        terminal.shows("Decision")
        host.pausemesh("approve", only_pause(host)["id"], "--yes")

        assert json_in(model.result(call))["approved"] is True
        eventually(lambda: "Decision" not in terminal.screen(), terminal.screen)


def test_a_users_own_server_asks_in_a_form_and_runs_once(tmp_path):
    host = ClaudeCode(tmp_path)
    host.add_server("shop", sys.executable, [str(ROOT / "examples" / "own_mcp_server.py")])
    with host.interactive("--allowedTools", "mcp__shop") as (model, terminal):
        model.server = "shop"
        call = model.call("refund", order="A-17", amount=40)
        form = terminal.shows("Decline").partition(FORM)[2]
        assert 'Action: refund {"order": "A-17", "amount": 40}' in form
        assert "Refund 40 on A-17?" in form
        submit(terminal, "approve")
        assert "Refunded 40" in model.result(call)
    view = only_pause(host)
    assert (view["work"], view["attempt"], view["answered_by"]["client"]) == ("done", 1, "claude-code")
