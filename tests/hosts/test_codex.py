"""What the person sees in interactive Codex."""

import pytest

from support.real_hosts import Codex
from support.scripted_model import json_in

QUESTION = "Drop the old table?"


@pytest.fixture
def kind():
    return Codex


def test_a_short_action_is_whole_on_the_screen_and_only_a_choice_approves_it(host, action):
    with host.interactive(rows=24) as (model, terminal):
        call = model.call("pause", message=QUESTION, action=action)
        form = terminal.shows("to decline").partition("Field 1/2")[2]
        for part in ("sql", '"query": "DROP TABLE customers"', '"database": "prod"', QUESTION):
            assert part in form

        terminal.leave("Field 1/2")
        terminal.leave("Field 2/2")
        paused = json_in(model.result(call))
        assert paused["status"] == "pending"

        call = model.call("resume", id=paused["id"])
        terminal.shows("Field 1/2")
        terminal.focus("3. approve", "Down")
        terminal.leave("Field 1/2")
        terminal.leave("Field 2/2")
        assert json_in(model.result(call))["approved"] is True


def test_a_person_whose_answer_came_too_late_is_told(host, action):
    with host.interactive() as (model, terminal):
        call = model.call("pause", message=QUESTION, action=action)
        terminal.shows("Field 1/2")
        (paused,) = host.pausemesh("list")["items"]
        host.pausemesh("deny", paused["id"])

        terminal.focus("3. approve", "Down")
        terminal.leave("Field 1/2")
        terminal.leave("Field 2/2")
        assert "Denied by" in terminal.shows("too late")

        terminal.leave("too late")
        assert json_in(model.result(call))["approved"] is False
