"""One decorated function in real processes, on a store and through a server."""

import os
import re
import signal
import subprocess
import sys
import threading
from contextlib import ExitStack
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from support.cli import cli_json
from support.http import serve_process
from support.scripted_model import eventually

pytestmark = pytest.mark.kills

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

        def start(program=PROGRAM):
            pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE) | {"encoding": "utf-8"}
            process = subprocess.Popen(
                [sys.executable, "-c", program], cwd=tmp_path, env=os.environ | env, **pipes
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


def test_five_processes_share_one_run(start, ops, tmp_path):
    processes = [start() for _ in range(5)]
    (id,) = set(map(waiting, processes))
    (tmp_path / "finish").touch()
    ops.resume(id, {"approved": True})
    (result,) = {int(process.communicate()[0]) for process in processes}
    assert (runs(tmp_path), ops.get(id).result, len(ops.list().items)) == (["ran"], result, 1)


def test_a_killed_run_is_not_repeated_without_asking(start, ops, tmp_path):
    ops.resume(id := waiting(process := start()), {"approved": True})
    runs(tmp_path)
    first_end = ops.get(id).lease_ends_at
    eventually(lambda: ops.history(id)[-1].at > first_end, str)
    assert {event.type for event in ops.history(id)[3:]} == {"progressed"}
    process.kill()
    assert ops.wait(id, 60, until="ended").work == "lost"
    assert "may have run" in ops.get(waiting(start())).message
    assert runs(tmp_path) == ["ran"]


BUSY = """
import asyncio, ctypes, sys, pausemesh

def be_busy():
    with open("runs", "a", encoding="ascii") as runs:
        runs.write("ran\\n")
    ctypes.PyDLL(None).getchar()  # A native call that keeps the interpreter's lock until there is input.

@pausemesh.requires_approval("Go?")
def plain():
    be_busy()

async def main():
    async with pausemesh.connect_async() as mesh:
        @pausemesh.requires_approval("Go?", mesh=mesh)
        async def blocks_its_loop():
            be_busy()
        await blocks_its_loop()
"""


@pytest.mark.skipif(sys.platform == "win32", reason="it calls the C library")
@pytest.mark.parametrize("call", ["plain()", "asyncio.run(main())"])
def test_a_worker_too_busy_to_renew_is_lost_only_once_it_is_killed(start, ops, tmp_path, call):
    ops.resume(id := waiting(process := start(BUSY + call)), {"approved": True})
    runs(tmp_path)
    eventually(lambda: len(ops.history(id)) >= 7, str)
    # On a loaded machine, the standby may be late once, since this lease is shorter than its start.
    assert [event.type for event in ops.history(id)[5:7]] == ["progressed", "progressed"]
    process.kill()
    assert ops.wait(id, 60, until="ended").work == "lost"


@pytest.mark.skipif(not hasattr(os, "fork"), reason="it forks")
def test_a_forked_child_does_not_keep_its_killed_parents_lease(start, ops, tmp_path):
    forks = PROGRAM.replace(
        "    with open", "    if os.fork() == 0:\n        os.read(0, 1)\n        os._exit(0)\n    with open"
    )
    ops.resume(id := waiting(process := start(forks)), {"approved": True})
    runs(tmp_path)
    process.kill()
    assert ops.wait(id, 60, until="ended").work == "lost"


@pytest.mark.skipif(sys.platform == "win32", reason="it sends SIGINT")
def test_ctrl_c_while_waiting_leaves_the_pause_pending(start, ops):
    id = waiting(process := start())
    process.send_signal(signal.SIGINT)
    assert "KeyboardInterrupt" in process.communicate(timeout=60)[1]
    assert ops.get(id).status == "pending"


def test_the_hint_says_where_to_answer(start, request):
    line = start().stderr.readline()
    way = (
        r"at http://127\.0\.0\.1:\d+/inbox/" if "[server]" in request.node.name else "with: pausemesh inbox "
    )
    assert re.fullmatch(rf"pausemesh: Waiting for approval\. Answer {way}\w+\n", line)


FORKS = """
import os, sys, pausemesh
mesh = pausemesh.connect()
mesh.pause("parent")
parent_is_gone, held = os.pipe()
if os.fork() == 0:
    os.close(held)
    mesh.pause("child")
    print(flush=True)
    os.read(parent_is_gone, 1)
    mesh.pause("orphan")
    print(flush=True)
sys.stdin.readline()
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="it forks")
def test_a_forked_child_keeps_using_the_connection(start):
    process = start(FORKS)
    process.stdout.readline()
    print(file=process.stdin, flush=True)
    assert (process.wait(), process.stdout.readline()) == (0, "\n")
    assert {view["message"] for view in cli_json("list")["items"]} == {"parent", "child", "orphan"}
    assert "Traceback" not in process.communicate(timeout=60)[1]


def test_a_notice_is_sent_at_exit():
    received = []

    class Hook(BaseHTTPRequestHandler):
        def do_POST(self):
            received.append(self.rfile.read(int(self.headers["content-length"])))
            self.send_response(204)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Hook) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        env = {
            "PAUSEMESH_WEBHOOK_URL": f"http://localhost:{server.server_port}/",
            "PAUSEMESH_WEBHOOK_SECRET": "whsec_" + "QUJD" * 8,
            "NO_PROXY": "localhost",
        }
        code = "import pausemesh; print(pausemesh.connect().pause('Go?').id, end='')"
        id = subprocess.check_output([sys.executable, "-c", code], env=os.environ | env)
        server.shutdown()
    assert [id in body for body in received] == [True]
