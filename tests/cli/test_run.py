import json
import os
import re
import shlex
import signal
import sqlite3
import subprocess
import sys
import time
from contextlib import ExitStack, closing, suppress
from datetime import timedelta

import anyio
import pytest

from pausemesh.cli.commands.process import Program, Supervisor
from pausemesh.core import Continuations, Refusal
from pausemesh.library.worker import Lease, Worker
from support.cli import COMMAND, cli, cli_json
from support.programs import need
from support.scripted_model import eventually

pytestmark = [
    pytest.mark.kills,
    pytest.mark.skipif(sys.platform == "win32", reason="The commands and signals are POSIX."),
]

# It counts its runs, says that it is up, and ends when its input does.
HELD = ["sh", "-c", "echo ran >> runs; echo up; cat; exit 7"]


@pytest.fixture
def start(tmp_path):
    with ExitStack() as stack:

        def start(argv, *flags, env=None):
            process = subprocess.Popen(
                [*COMMAND, "run", "Go?", "-k", "key", *flags, "--", *argv],
                cwd=tmp_path,
                env=os.environ | (env or {}),
                encoding="utf-8",
                **dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE),
            )
            stack.enter_context(process)
            stack.callback(process.kill)
            return process

        yield start


def asked(process):
    return re.search(r"Waiting for .*? of (\w+):", process.stderr.readline())[1]


def approved(process, *flags):
    id = asked(process)
    cli("approve", id, "--yes", *flags)
    return id


def running(process):
    id = approved(process)
    assert process.stdout.readline() == "up\n"
    return id


def ended(process, code, input=""):
    out, err = process.communicate(input, timeout=60)
    assert process.returncode == code, err
    return out, err


def hears(process, words):
    assert any(words in line for line in process.stderr)


def until(holds):
    deadline = time.monotonic() + 60
    while not holds():
        assert time.monotonic() < deadline
        time.sleep(0.1)


def events(id):
    return [event["type"] for event in cli_json("history", id)["events"]]


def test_the_command_runs_once_per_key(start, tmp_path):
    argv = [*HELD, "-k", "--", "$HOME *"]
    first = start(argv)
    id = running(first)
    assert cli_json("show", id)["action"]["arguments"] == {"argv": argv, "cwd": str(tmp_path.resolve())}
    assert "is running in another process" in ended(start(argv), 125)[1]
    assert ended(first, 7, "typed\n")[0] == "typed\n"
    out, err = ended(start(argv, "--json"), 7)
    view = json.loads(err.splitlines()[-1])
    assert (out, view["work"], view["result"]) == ("", "failed", {"exit_code": 7})
    assert "IDEMPOTENCY_CONFLICT" in ended(start(["true"]), 125)[1]
    assert (tmp_path / "runs").read_bytes() == b"ran\n"


def test_only_one_of_two_waiting_runs_starts(start, tmp_path):
    both = [start(["sh", "-c", "echo ran >> runs"]) for _ in range(2)]
    assert asked(both[0]) == approved(both[1])
    assert sorted(process.wait(60) for process in both) in ([0, 0], [0, 125])
    assert (tmp_path / "runs").read_bytes() == b"ran\n"


def test_a_killed_run_is_never_run_again(start, tmp_path):
    first = start(HELD, "--lease", "1s")
    id = running(first)
    first.kill()
    until(lambda: cli_json("show", id)["work"] == "lost")
    assert "outcome is unknown" in ended(start(HELD), 125)[1]
    assert (tmp_path / "runs").read_bytes() == b"ran\n"


def test_nothing_runs_without_an_approval(start, tmp_path):
    assert "still waiting" in ended(start(HELD, "--timeout", "0"), 125)[1]
    for number in (signal.SIGINT, signal.SIGTERM):
        process = start(HELD)
        id = asked(process)
        process.send_signal(number)
        assert f"Got {number.name}, and {id} is still waiting" in ended(process, 125)[1]
    process = start(HELD)
    cli("deny", asked(process), "--comment", "Not today.")
    assert "Not today." in ended(process, 125)[1]
    assert not (tmp_path / "runs").exists()


def test_an_expired_approval_runs_nothing(start):
    assert "expired" in ended(start(HELD, "--expires-in", "0.2"), 125)[1]


def test_an_edit_is_what_runs(start, tmp_path):
    (other := tmp_path.resolve() / "other").mkdir()
    process = start(HELD)
    id = approved(process, "--arguments", json.dumps({"argv": ["pwd"], "cwd": str(other)}))
    out, err = ended(process, 0)
    assert (out, cli_json("show", id)["work"]) == (f"{other}\n", "done")
    assert "edited the command" in err


def test_an_edit_of_another_shape_is_refused_at_its_field(start):
    process = start(["echo", "as asked"])
    process.stderr.readline()
    (id,) = [view["id"] for view in cli_json("list")["items"]]
    for edit, field in [
        *(({"argv": argv}, "/argv") for argv in ("ls", [])),
        *(({"argv": [program]}, "/argv/0") for program in ("", 1, "l\0s")),
        ({"argv": ["ls", None]}, "/argv/1"),
        ({"cwd": "."}, "/cwd"),
        ({"env": {}}, ""),
    ]:
        arguments = json.dumps({"argv": ["ls", ""], "cwd": "/"} | edit)
        refusal = cli_json("approve", id, "--yes", "--arguments", arguments, exits=1)["error"]
        assert f"/arguments{field}: " in refusal["message"]
    cli("approve", id, "--yes")
    assert ended(process, 0)[0] == "as asked\n"


@pytest.mark.parametrize("edit", [{"argv": "ls", "cwd": "/"}, {"argv": ["ls"], "cwd": "."}, {"argv": ["ls"]}])
def test_a_wrong_edit_of_an_earlier_releases_question_runs_nothing(start, edit, tmp_path):
    action = Program(tuple(HELD), str(tmp_path.resolve())).to_action()
    id = cli_json("pause", "Go?", "-k", "key", "--action", json.dumps(action))["id"]
    process = start(HELD)
    assert approved(process, "--arguments", json.dumps(edit)) == id
    out, err = ended(process, 125)
    assert (out, cli_json("show", id)["work"]) == ("", "failed")
    assert "edited the arguments" in err


@pytest.mark.parametrize(
    ("argv", "code", "said"),
    [
        (["./missing"], 127, "could not be started"),
        (["/"], 126, "could not be started"),
        (["sh", "-c", "kill -9 $$"], 137, "SIGKILL"),
    ],
)
def test_failures_have_a_shells_exit_codes(start, argv, code, said):
    process = start(argv)
    id = approved(process)
    assert said in ended(process, code)[1]
    view = cli_json("show", id)
    assert (view["work"], view["result"]["exit_code"]) == ("failed", code)


def test_a_running_command_is_supervised_until_stopped(start):
    script = "(trap '' TERM; echo up; exec sleep 100) & trap 'echo gently; exit 0' TERM; wait"
    process = start(["sh", "-c", script], "--lease", "1s", "--grace", "0.3")
    id = running(process)
    until(lambda: events(id).count("progressed") >= 2)
    cli("steer", id, "Slowly\x1b[2J")
    hears(process, "Slowly<U+001B>[2J")
    cli("stop", id)
    # The output closes only once the process that ignores SIGTERM is gone too.
    out, err = ended(process, 125)
    assert (out, cli_json("show", id)["work"]) == ("gently\n", "stopped")
    assert "Killed" in err
    assert "Slowly" not in err


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_is_forwarded_to_the_command(start, number):
    process = start(["sh", "-c", "echo up; exec sleep 100"])
    id = running(process)
    process.send_signal(number)
    ended(process, 128 + number)
    view = cli_json("show", id)
    assert (view["work"], view["result"]["signal"]) == ("stopped", number.name)


def test_max_hold_stops_the_command(start):
    process = start(["sleep", "100"], env={"PAUSEMESH_MAX_HOLD": "1s"})
    id = approved(process)
    assert "PAUSEMESH_MAX_HOLD" in ended(process, 143)[1]
    assert cli_json("show", id)["work"] == "stopped"


def test_a_takeover_ends_the_command(start):
    process = start(["sh", "-c", "echo up; exec sleep 100"], "--lease", "3s")
    id = running(process)
    process.send_signal(signal.SIGSTOP)
    until(lambda: cli_json("show", id)["work"] == "lost")
    cli("claim", id, "--takeover")
    process.send_signal(signal.SIGCONT)
    assert "taken it over" in ended(process, 143)[1]
    assert cli_json("show", id)["work"] == "held"


def test_the_report_outlasts_a_locked_store(start, where):
    process = start(HELD)
    id = running(process)
    with closing(sqlite3.connect(where, isolation_level=None)) as database:
        database.execute("BEGIN IMMEDIATE")
        process.stdin.close()
        hears(process, "The store is unavailable")
    assert process.wait(60) == 7
    assert cli_json("show", id)["result"] == {"exit_code": 7}


async def test_failed_renewals_leave_the_command_running(store, agent, person, tmp_path):
    class Away(Continuations):
        refused = 0

        async def _perform(self, operation, given):
            if self.refused == 3:
                (tmp_path / "back").touch()
                return await super()._perform(operation, given)
            self.refused += 1
            raise Refusal("STORE_UNAVAILABLE", "The disk is away.")

    command = Program(("sh", "-c", "until [ -e back ]; do sleep 0.05; done"), str(tmp_path))
    view = await agent.pause("Go?", action=command.to_action())
    await person.resume(view.id, {"approved": True})
    lease = Lease(Worker(Away(store), print), await agent.claim(view.id), timedelta(seconds=0.1))
    with anyio.fail_after(60):
        ending = await Supervisor(lease, [], print).run(command, timedelta(0))
        assert (await lease.report(ending.outcome, ending.result)).work == "done"


def test_the_command_gets_the_terminal(tmp_path):
    ours, theirs = os.openpty()
    login = "import os, sys; os.login_tty(0); os.execv(sys.argv[1], sys.argv[1:])"
    script = 'read word < /dev/tty; echo "got $word"; exec sleep 100'
    argv = [sys.executable, "-c", login, *COMMAND, "run", "Go?", "--", "sh", "-c", script]
    with subprocess.Popen(argv, stdin=theirs, cwd=tmp_path) as process, os.fdopen(ours, "r+b", 0) as screen:
        try:
            os.close(theirs)
            id = re.search(rb"approval of (\w+):", screen.readline())[1].decode()
            cli("approve", id, "--yes")
            screen.write(b"secret\n")
            assert any(b"got secret" in line for line in screen)
            screen.write(b"\x03")
            with suppress(OSError):
                screen.read()
            assert process.wait(60) == 130
        finally:
            process.kill()
    assert cli_json("show", id)["result"] == {"exit_code": 130, "signal": "SIGINT"}


def test_fg_resumes_the_command_after_ctrl_z(tmp_path):
    need("bash")
    ours, theirs = os.openpty()
    login = "import os; os.login_tty(0); os.execvp('bash', ['bash', '--norc', '--noediting', '-i'])"
    line = shlex.join([*COMMAND, "run", "Go?", "--", "sh", "-c", "expr 40 + 2; read code; exit $code"])
    env = os.environ | {"HISTFILE": os.devnull, "LC_ALL": "C"}
    with (
        subprocess.Popen([sys.executable, "-c", login], stdin=theirs, cwd=tmp_path, env=env) as shell,
        os.fdopen(ours, "r+b", 0) as screen,
    ):

        def types(keys, until):
            screen.write(keys.encode())
            return next(found for shown in screen if (found := re.search(until, shown.decode())))

        try:
            os.close(theirs)
            cli("approve", types(f"{line}\n", r"approval of (\w+):")[1], "--yes")
            types("", r"^42\r")
            types("\x1a", "Stopped")
            types("fg; echo code=$?\n", "read code")
            assert types("9\n", r"code=(\d+)")[1] == "9"
        finally:
            shell.kill()


@pytest.mark.parametrize(
    "args",
    [
        ["Go?", "ls"],
        ["Go?", "--"],
        ["--", "ls"],
        ["Go", "now", "--", "ls"],
        ["Go?", "--lease", "9d", "--", "ls"],
        ["Go?", "--lease", "0", "--", "ls"],
    ],
)
def test_wrong_usage_asks_nobody(args):
    cli("run", *args, exits=2)
    assert cli_json("list")["items"] == []


def test_a_closed_stderr_keeps_the_commands_exit_code(tmp_path):
    reader, writer = os.pipe()
    os.close(reader)
    with subprocess.Popen([*COMMAND, "run", "Go?", "--", "sh", "-c", "exit 7"], stderr=writer) as process:
        os.close(writer)
        (view,) = eventually(lambda: cli_json("list")["items"], str)
        cli("approve", "--yes", view["id"])
        assert process.wait(60) == 7
