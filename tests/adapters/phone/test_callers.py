"""Each kind of caller is answered from the phone, through a real ntfy server and with no `serve`."""

import json
import logging
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest

from pausemesh import Refusal, connect
from pausemesh.adapters.phone.pairing import new_pairing, save_pairing
from support import hook
from support.cli import COMMAND, cli, cli_json, cli_process
from support.docs import example, run_shell, with_pausemesh_on_path
from support.guard import PipeHost, Shop, guard_command, text_of
from support.ntfy import Phone, button, until
from support.scripted_model import DEADLINE

pytestmark = pytest.mark.slow

AT_ONCE = {"PAUSEMESH_PHONE_AFTER": "0s"}
HOST = "claude-code"


@pytest.fixture
def call(home, tmp_path):
    """Makes the events of a command that the policy holds."""
    policy = '[[rule]]\nname = "deploys"\ndecision = "ask"\ncommand = ["deploy"]\n'
    (home / "policy.toml").write_text(policy, encoding="utf-8")
    return lambda: hook.event(HOST, tmp_path, "Bash", command="deploy billing")


@contextmanager
def started(*arguments):
    with subprocess.Popen([*COMMAND, *arguments], stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        try:
            yield process
        finally:
            process.kill()


@pytest.fixture
def at_once(monkeypatch):
    monkeypatch.setenv("PAUSEMESH_PHONE_AFTER", "0s")


def test_a_tap_lets_a_held_call_run_once(phone, call):
    with hook.started(HOST, call(), env=AT_ONCE) as held:
        notification = phone.question()
        assert "command: deploy billing" in notification["message"]
        phone.tap(notification, "Approve")
        assert hook.verdict(held)[0] == "allow"
    id = notification["sequence_id"]
    assert cli_json("show", id)["answered_by"]["via"] == "phone"
    assert phone.outcome(id)["title"] == "PauseMesh: Approved"
    phone.tap(notification, "Approve")
    assert hook.judged(HOST, call(), "2s", AT_ONCE)[0] == "deny"
    assert cli_json("show", id)["attempt"] == 1


def test_a_tap_denies_a_held_call(phone, call):
    with hook.started(HOST, call(), env=AT_ONCE) as held:
        phone.tap(phone.question(), "Deny")
        decision, reason, _ = hook.verdict(held)
    assert (decision, "denied" in reason) == ("deny", True)


@pytest.mark.kills
@pytest.mark.parametrize("wait", ["60s", "0s"])
def test_a_tap_after_the_hook_was_killed_serves_the_repeat(phone, call, wait):
    with hook.started(HOST, call(), env=AT_ONCE):
        notification = phone.question()
    phone.tap(notification, "Approve")
    assert hook.judged(HOST, call(), wait)[0] == "allow"
    assert hook.judged(HOST, call())[0] == "deny"


@pytest.mark.kills
def test_a_tap_arrives_after_ntfy_was_restarted(phone, call, ntfy):
    with hook.started(HOST, call(), env=AT_ONCE) as held:
        notification = phone.question()
        ntfy.stop()
        ntfy.start()
        phone.tap(notification, "Approve")
        assert hook.verdict(held)[0] == "allow"


def test_a_question_that_was_asked_during_an_outage_arrives_after_it(phone, call, ntfy):
    ntfy.stop()
    assert hook.judged(HOST, call())[0] == "deny"
    ntfy.start()
    assert "deploy billing" in phone.question()["message"]


def test_a_hook_that_does_not_wait_sends_as_it_leaves(phone, call):
    assert hook.judged(HOST, call(), env={"PAUSEMESH_PHONE_AFTER": "1h"})[0] == "deny"
    assert "deploy billing" in phone.question()["message"]


def test_a_hook_exits_while_ntfy_has_yet_to_reply(home, call):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        silent.settimeout(DEADLINE)
        save_pairing(home / "phone-pairing.json", new_pairing(f"http://127.0.0.1:{silent.getsockname()[1]}"))
        with hook.started(HOST, call(), env=AT_ONCE) as held, silent.accept()[0]:
            cli("approve", "--yes", cli_json("list")["items"][0]["id"])
            assert hook.verdict(held)[0] == "allow"
        cli("phone", "--off")


def test_an_answer_in_a_terminal_updates_the_phone(phone):
    id = cli_json("pause", "Deploy?", "--action", '{"name": "deploy"}')["id"]
    phone.question(id)
    cli_process("deny", "--yes", id)
    assert phone.outcome(id)["title"] == "PauseMesh: Denied"


def test_another_command_does_not_send_a_question_early(phone, monkeypatch):
    monkeypatch.setenv("PAUSEMESH_PHONE_AFTER", "1h")
    with connect() as mesh:
        waiting = mesh.pause("Still here?")
        left = cli_json("pause", "Gone?")["id"]
        phone.question(left)
        assert phone.received(waiting.id) == []


@pytest.mark.usefixtures("at_once")
def test_a_tap_starts_the_command_of_run(phone):
    with started("run", "Go?", "--", "echo", "ran") as run:
        phone.tap(phone.question(), "Approve")
        assert run.communicate(timeout=DEADLINE)[0].split() == [b"ran"]


def test_the_guides_question_is_answered_while_wait_waits(phone, tmp_path):
    code = example("guides/answer-from-your-phone.md", "Answer a question", "sh")
    run_shell(code, cwd=tmp_path, env=with_pausemesh_on_path())
    notification = phone.question()
    with started("wait", notification["sequence_id"], "--json") as waiting:
        phone.tap(notification, "Approve")
        assert json.loads(waiting.communicate(timeout=DEADLINE)[0])["approved"]


@pytest.mark.usefixtures("at_once")
def test_a_blocking_connection_is_answered_by_a_phone_that_was_paired_later(ntfy):
    with connect() as mesh, ThreadPoolExecutor(1) as thread:
        phone = Phone(ntfy, cli_json("phone", "--server", ntfy.url)["url"])
        answer = thread.submit(mesh.ask, "Where?", choices=["eu", "us"], wait=DEADLINE)
        phone.tap(phone.question(), "us")
        assert answer.result() == "us"
    cli("phone", "--off")


def test_a_caller_that_gives_up_sends_while_its_connection_stays_open(phone, monkeypatch):
    monkeypatch.setenv("PAUSEMESH_PHONE_AFTER", "1h")
    with connect() as mesh:
        with pytest.raises(Refusal, match="STILL_PENDING"):
            mesh.ask("Where?", choices=["eu", "us"], wait="0s")
        assert phone.question()["message"].startswith("Where?")


def test_a_decorated_function_sends_as_its_program_exits(phone):
    program = (
        "import pausemesh\n"
        "@pausemesh.requires_approval('Go?', wait='0s')\n"
        "def deploy(): print('ran')\n"
        "deploy()"
    )
    run = lambda: subprocess.run([sys.executable, "-P", "-c", program], capture_output=True).stdout  # noqa: E731
    assert run() == b""
    phone.tap(phone.question(), "Approve")
    assert run().split() == [b"ran"]


def test_the_guard_sends_when_its_wait_ends(phone, tmp_path):
    shop = Shop(tmp_path)
    command = guard_command("--", *shop.command, wait="1s")
    with PipeHost(command, env={"PAUSEMESH_PHONE_AFTER": "1h"}) as host:
        assert "pausemesh inbox" in text_of(host.call("refund", {"order": "1"}))
        phone.tap(notification := phone.question(), "Approve")
        phone.outcome(notification["sequence_id"])
        host.call("refund", {"order": "1"})
    assert shop.ran("refund") == [{"order": "1"}]


def test_the_mcp_server_takes_a_tap(phone):
    with PipeHost([*COMMAND, "mcp"], env=AT_ONCE) as host:
        id = json.loads(text_of(host.call("pause", {"message": "Where?", "choices": ["eu", "us"]})))["id"]
        phone.tap(phone.question(id), "eu")
        assert json.loads(text_of(host.call("wait", {"id": id})))["answer"] == "eu"


def test_the_mcp_server_sends_as_it_exits(phone):
    with PipeHost([*COMMAND, "mcp"], env={"PAUSEMESH_PHONE_AFTER": "1h"}) as host:
        host.call("pause", {"message": "Where?", "choices": ["eu", "us"]})
    assert phone.question()["message"].startswith("Where?")


@pytest.mark.usefixtures("at_once")
def test_a_button_of_an_ended_pairing_does_nothing(phone, ntfy):
    id = cli_json("pause", "Deploy?", "--action", '{"name": "deploy"}')["id"]
    old = phone.question(id)
    cli("phone", "--off")
    new = Phone(ntfy, cli_json("phone", "--server", ntfy.url)["url"])
    with started("wait", id, "--json") as waiting:
        fresh = new.question(id)
        new.tap(fresh, "Approve", button(old, "Approve")["body"])
        new.tap(fresh, "Deny")
        assert json.loads(waiting.communicate(timeout=DEADLINE)[0])["approved"] is False


@pytest.mark.usefixtures("at_once")
def test_the_topics_are_only_in_the_pairings_file(phone, home, caplog):
    for name in ("httpx", "httpcore"):  # The test's own phone uses these. PauseMesh does not.
        caplog.set_level(logging.ERROR, name)
    caplog.set_level(logging.DEBUG)
    with connect() as mesh:
        id = mesh.pause("Where?", choices=["eu", "us"]).id
        phone.tap(notification := phone.question(), "eu")
        until(lambda: mesh.get(id).answer)
    files = [each for each in home.rglob("*") if each.is_file() and each.name != "phone-pairing.json"]
    seen = (
        b"".join(each.read_bytes() for each in files).decode("latin-1") + caplog.text + cli("export").output
    )
    topics = [url.rpartition("/")[2] for url in (phone.url, button(notification, "eu")["url"])]
    assert [each for each in topics if each in seen] == []


def test_without_a_pairing_nothing_of_the_phone_is_imported():
    program = (
        "import sys, pausemesh\n"
        "with pausemesh.connect() as mesh: mesh.wait(mesh.pause('Where?').id, 0)\n"
        "import anyio\n"
        "async def main():\n"
        "    async with pausemesh.connect_async() as mesh:\n"
        "        await mesh.wait((await mesh.pause('Where?')).id, 0.5)\n"
        "anyio.run(main)\n"
        "print([name for name in sys.modules if 'adapters.phone' in name])"
    )
    assert subprocess.check_output([sys.executable, "-P", "-c", program]).strip() == b"[]"
