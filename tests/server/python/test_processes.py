"""One decorated function in real processes, on a store and through a server."""

import os
import signal
import subprocess
import sys
from contextlib import ExitStack

import pytest

from support.http import serve_process
from support.scripted_model import eventually

PROGRAM = """
import os, pathlib, sys, time
import pausemesh

@pausemesh.requires_approval("Refund {order}?", key="refund:{order}")
def refund(order: str) -> int:
    with open("runs", "a", encoding="ascii") as runs:
        runs.write("ran\\n")
    while not pathlib.Path("finish").exists():
        time.sleep(0.02)
    return os.getpid()

print(refund("A1"))
"""


@pytest.fixture(params=["store", "server"])
def start(request, home, tmp_path):
    env = {"PAUSEMESH_DEFAULT_LEASE": "3s"}
    with ExitStack() as stack:
        if request.param == "server":
            server = stack.enter_context(serve_process(home, env=env))
            env = {"PAUSEMESH_URL": server.url, "PAUSEMESH_API_KEY": server.key("bot", "agent")}

        def start():
            pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "encoding": "utf-8"}
            process = subprocess.Popen(
                [sys.executable, "-c", PROGRAM], cwd=tmp_path, env=os.environ | env, **pipes
            )
            stack.enter_context(process)
            stack.callback(process.kill)
            return process

        yield start


def waiting(process):
    """The id in the line that says where to answer."""
    line = process.stderr.readline()
    assert "Waiting for approval" in line, line + process.stderr.read()
    return line.strip()[-20:]


def runs(folder):
    return eventually(lambda: (file := folder / "runs").exists() and file.read_text("ascii").split(), str)


def test_five_processes_ask_once_run_once_and_agree(start, ops, tmp_path):
    processes = [start() for _ in range(5)]
    (id,) = set(map(waiting, processes))
    (tmp_path / "finish").touch()
    ops.resume(id, {"approved": True})
    (result,) = {int(process.communicate()[0]) for process in processes}
    assert (runs(tmp_path), ops.get(id).result, len(ops.list().items)) == (["ran"], result, 1)


def test_it_outlasts_its_lease_and_once_killed_is_not_run_again_unasked(start, ops, tmp_path):
    ops.resume(id := waiting(process := start()), {"approved": True})
    runs(tmp_path)
    first_end = ops.get(id).lease_ends_at
    eventually(lambda: ops.history(id)[-1].at > first_end, str)
    assert {event.type for event in ops.history(id)[3:]} == {"progressed"}
    process.kill()
    assert ops.wait(id, 60, until="ended").work == "lost"
    assert "may have run" in ops.get(waiting(start())).message
    assert runs(tmp_path) == ["ran"]


@pytest.mark.skipif(sys.platform == "win32", reason="it sends SIGINT")
def test_ctrl_c_while_waiting_leaves_the_pause_pending(start, ops):
    id = waiting(process := start())
    process.send_signal(signal.SIGINT)
    assert "KeyboardInterrupt" in process.communicate(timeout=60)[1]
    assert ops.get(id).status == "pending"
