"""What we believe that a host shows of a form is no more than it does show. Codex cuts without a mark."""

import json

import pytest

from support.real_hosts import ClaudeCode, Codex
from support.scripted_model import eventually, json_in

FORM = "Decision"
LAST_LINE = "to cancel"


def unspaced(text):
    return "".join(text.split())


def ask_and_dismiss(model, terminal, arguments):
    """The screen while the person was being asked, and what the model is told after Esc."""
    call = model.call("pause", message="Run it?", action={"name": "sql", "arguments": arguments})
    eventually(lambda: LAST_LINE in terminal.screen() or call in model.results, terminal.screen)
    screen = terminal.screen()
    if LAST_LINE in screen:
        terminal.press("Escape", until=lambda screen: LAST_LINE not in screen)
    return screen, json_in(model.result(call))


@pytest.mark.parametrize(("kind", "step"), [(ClaudeCode, 3), (Codex, 8)], ids=["claude-code", "codex"])
def test_a_growing_action_is_whole_in_the_form_until_it_gets_no_form(host, step):
    with host.interactive(columns=60, rows=24) as (model, terminal):
        for forms in range(20):
            arguments = {"query": "DROP 顧客; " * step * forms + "END"}
            screen, told = ask_and_dismiss(model, terminal, arguments)
            assert told["status"] == "pending"
            assert "declined" not in told["next"]
            if FORM not in screen:
                break
            assert unspaced(json.dumps(arguments, ensure_ascii=False)) in unspaced(screen), screen
    assert forms > 1
    assert FORM not in screen
