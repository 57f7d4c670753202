"""`pausemesh watch`, as a real process on a pseudo-terminal."""

import json
import os
import select
import signal
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path
from urllib.parse import urlsplit

import anyio
import pytest

from pausemesh.core import Continuations
from pausemesh.store import open_store
from support.activity import held_call
from support.cli import COMMAND, cli, cli_json
from support.http import serve_process

termios = pytest.importorskip("termios")
pytestmark = pytest.mark.slow

LOGIN = (
    "import os, signal, sys; signal.signal(signal.SIGINT, signal.SIG_DFL); os.login_tty(0); "
    "os.execv(sys.argv[1], sys.argv[1:])"
)
DEPLOY = json.dumps({"name": "deploy", "arguments": {"service": "billing", "replicas": 2}})
MENU, IDLE = "[s] skip", "Waiting for questions."


class Screen:
    def __init__(self, stack, env):
        self.ours, self.theirs = os.openpty()
        stack.callback(os.close, self.ours)
        stack.callback(os.close, self.theirs)
        self.modes = termios.tcgetattr(self.theirs)
        self.process = stack.enter_context(
            subprocess.Popen(
                [sys.executable, "-c", LOGIN, *COMMAND, "watch"],
                stdin=self.theirs,
                env=os.environ | {"NO_COLOR": "1"} | env,
            )
        )
        stack.callback(self.process.kill)
        self.unread = b""

    def until(self, text):
        """Everything that is shown from the last such call up to this text."""
        while text.encode() not in self.unread:
            assert select.select([self.ours], [], [], 60)[0], self.unread.decode()
            self.unread += os.read(self.ours, 65_536)
        shown, _, self.unread = self.unread.partition(text.encode())
        return shown.decode()

    def type(self, keys, at=None):
        shown = self.until(at) if at else ""
        os.write(self.ours, keys.encode())
        return shown


@pytest.fixture
def watch():
    with ExitStack() as stack:
        yield lambda env=None: Screen(stack, env or {})


def ask(*flags, message="Which?", env=None):
    return cli_json("pause", message, *flags, env=env)["id"]


def approval(message="Deploy?", env=None):
    return ask("--action", DEPLOY, message=message, env=env)


def show(id):
    return cli_json("show", id)


def test_without_a_terminal_it_refuses():
    assert "needs a terminal" in cli("watch", exits=2).stderr


def test_one_key_approves_a_question_that_arrives(watch):
    screen = watch()
    screen.until(IDLE)
    id = approval()
    assert "service: billing" in screen.type("y", at=MENU)
    screen.until(f"Approved {id}")
    assert show(id)["answer"] == {"approved": True}


def test_the_oldest_question_comes_first(watch):
    first, _ = approval(), approval()
    shown = watch().until(MENU)
    assert first in shown
    assert "1 more question" in shown


def test_keys_typed_before_the_question_are_discarded(watch):
    id = approval()
    screen = watch()
    screen.type("y")
    screen.type("n", at=MENU)
    screen.until(f"Denied {id}")


def test_a_second_press_does_not_approve_the_next_question(watch):
    first, second = approval(), approval()
    screen = watch()
    screen.type("y", at=MENU)
    screen.type("y", at=f"Approved {first}")
    screen.type("n", at=MENU)
    screen.until(f"Denied {second}")


def test_a_key_meant_for_a_settled_question_does_not_land_on_the_next(watch):
    first, second = approval(), approval()
    screen = watch()
    screen.until(MENU)
    cli("deny", first)
    assert "Denied by" in screen.type("y", at="Press Tab")
    screen.type("\t")
    screen.type("n", at=MENU)
    screen.until(f"Denied {second}")


def test_a_question_goes_away_while_its_answer_is_being_typed(watch):
    id = ask()
    screen = watch()
    screen.type("half", at="Answer: ")
    cli("cancel", id)
    assert "no longer waits for you. Cancelled." in screen.until(IDLE)


def test_a_denial_carries_its_comment(watch):
    id = approval()
    screen = watch()
    screen.type("c", at=MENU)
    screen.type("not todax\x7fy, café\r", at="Comment: ")
    screen.type("n", at=MENU)
    screen.until("Denied")
    assert show(id)["answer"] == {"approved": False, "comment": "not today, café"}


def test_an_edit_is_shown_before_it_is_approved(watch):
    id = approval()
    screen = watch()
    screen.type("e", at=MENU)
    screen.type("2\r", at="Choose 1-2: ")
    screen.type("5\r", at="New value: ")
    assert "replicas: 5" in screen.type("y", at=MENU)
    screen.until("Approved")
    assert show(id)["action"]["arguments"] == {"service": "billing", "replicas": 5}


def test_an_action_without_arguments_offers_no_edit(watch):
    ask("--action", json.dumps({"name": "restart", "arguments": {}}))
    menu = watch().until(MENU)
    assert "[y] approve" in menu
    assert "[e]" not in menu


def test_a_skipped_question_comes_back_with_tab(watch):
    id = approval()
    screen = watch()
    screen.type("s", at=MENU)
    screen.type("\t", at="Tab shows the 1 that you skipped")
    assert id in screen.until(MENU)


def test_an_approval_is_remembered_after_its_offer_is_shown(watch, where):
    async def hold():
        async with open_store(where) as store:
            return (await Continuations(store).perform("pause", held_call())).id

    id = anyio.run(hold)
    screen = watch()
    screen.type("r", at=MENU)
    assert "lose nothing new" in screen.type("\r", at="[8h] ")
    screen.until("(in 8h)")
    assert [each["id"] for each in cli_json("policy", "remembered")["items"]] == [id]


def test_pasted_lines_are_one_answer(watch):
    id = ask()
    screen = watch()
    screen.type("one\rtwo\r", at="Answer: ")
    screen.until("Answered")
    assert show(id)["answer"] == "one\ntwo"


def test_an_invalid_choice_is_asked_again(watch):
    id = ask("--choices", "eu,us")
    screen = watch()
    screen.type("mars\r", at="Choose 1-2: ")
    screen.until("does not fit")
    screen.type("2\r", at="Choose 1-2: ")
    screen.until(f"Answered {id}: us")


def test_a_choice_is_declined_with_a_comment(watch):
    id = ask("--choices", "eu,us")
    screen = watch()
    screen.type("\x1b", at="Choose 1-2: ")
    screen.type("n", at=MENU)
    screen.type("Use Asia.\r", at="(optional): ")
    screen.until("Cancelled")
    assert show(id)["reason"] == "Use Asia."


def test_a_form_is_asked_field_by_field(watch):
    schema = {"properties": {"name": {"type": "string"}, "count": {"type": "integer"}}, "required": ["name"]}
    id = ask("--schema", json.dumps(schema))
    screen = watch()
    screen.type("12\r", at="Answer: ")
    screen.type("3\r", at="Number: ")
    screen.until("Answered")
    assert show(id)["answer"] == {"name": "12", "count": 3}


def test_an_authorization_is_confirmed(watch):
    id = ask("--url", "https://login.test/start")
    screen = watch()
    assert "https://login.test/start" in screen.type("y", at=MENU)
    screen.until(f"Answered {id}")


@pytest.mark.parametrize(("end", "code"), [(signal.SIGINT, 130), (signal.SIGTERM, 143)])
def test_ending_it_restores_the_terminal(watch, end, code):
    id = approval()
    screen = watch()
    screen.until(MENU)
    assert termios.tcgetattr(screen.theirs) != screen.modes
    screen.type("\x03") if end == signal.SIGINT else screen.process.terminate()
    assert screen.process.wait(60) == code
    assert termios.tcgetattr(screen.ours) == screen.modes
    assert show(id)["status"] == "pending"


def test_it_outlasts_a_store_that_is_moved_away(watch, where):
    id = approval()
    screen = watch()
    screen.until(MENU)
    away = Path(where).rename(f"{where}.away")
    screen.type("y", at="Not connected")
    screen.until("[t] try again")
    assert not Path(where).exists()
    away.rename(where)
    screen.type("t", at="Connected again.")
    screen.until(f"Approved {id}")


@pytest.mark.kills
def test_it_outlasts_a_restart_of_the_teams_server(watch, tmp_path):
    with serve_process(tmp_path / "server") as server:
        bot, ann = (
            {"PAUSEMESH_URL": server.url, "PAUSEMESH_API_KEY": server.key(name, role)}
            for name, role in (("bot", "agent"), ("ann", "approver"))
        )
        screen = watch(ann)
        screen.until(IDLE)
        watch(bot).until("This key cannot answer")
    screen.until("Not connected")
    with serve_process(tmp_path / "server", "--port", str(urlsplit(server.url).port)):
        id = approval(env=bot)
        screen.type("y", at=MENU)
        screen.until("Approved")
        assert cli_json("show", id, env=ann)["answered_by"]["name"] == "ann"
