"""Real `pausemesh mcp` processes: kills, races, bad lines, and leaving with the host."""

import json
import os
import subprocess
import sys
from contextlib import AsyncExitStack, contextmanager

import anyio
import psutil
import pytest

from support.mcp import MODERN, REVISIONS, Person, accept, body, call, command, spawn

pytestmark = pytest.mark.kills

DEPLOY = {"name": "deploy", "arguments": {"replicas": 2}}
HELLO = {"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": {"name": "raw", "version": "1"}}
THREADS = "import pausemesh.server.mcp.pipes as pipes; pipes._can_poll = lambda *ends: False"
NOISY = """
import atexit, os
from pausemesh.core import Continuations
perform = Continuations.perform
def noisy(*args, **options):
    print("noise from print")
    os.write(1, b"noise from a descriptor")
    return perform(*args, **options)
Continuations.perform = noisy
atexit.register(print, "noise at exit")
"""


def kill(home):
    psutil.Process(int((home / "pid").read_text("ascii"))).kill()


def environment(home):
    return {**os.environ, "PAUSEMESH_HOME": str(home)}


def line(id, method, **params):
    return json.dumps({"jsonrpc": "2.0", "id": id, "method": method, "params": params}).encode()


def tool_line(id, name, /, **arguments):
    return line(id, "tools/call", name=name, arguments=arguments)


def send(process, data):
    process.stdin.write(data + b"\n")
    process.stdin.flush()


def exchange(process, data):
    send(process, data)
    return json.loads(process.stdout.readline())


@contextmanager
def raw(home, prelude="", **hello):
    with (
        (home / "stderr").open("wb") as stderr,
        subprocess.Popen(
            command(prelude),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=stderr,
            env=environment(home),
        ) as process,
    ):
        try:
            assert "result" in exchange(process, line(0, "initialize", **HELLO | hello))
            send(process, b'{"jsonrpc":"2.0","method":"notifications/initialized"}')
            yield process
        finally:
            process.kill()


@pytest.fixture(scope="module", params=["", THREADS], ids=["pipes", "threads"])
def process(request, tmp_path_factory):
    with raw(tmp_path_factory.mktemp("home"), request.param, capabilities={"elicitation": {}}) as process:
        yield process


@pytest.mark.parametrize("revision", REVISIONS)
async def test_approval_runs_once_across_a_kill(tmp_path, revision):
    request = {"message": "Deploy sesame?", "action": DEPLOY, "idempotency_key": "k", "note": "Tag it after."}
    async with spawn(tmp_path, revision) as client:
        before = await call(client, "pause", **request)
        token = (await call(client, "pause", message="Region?"))["token"]
        kill(tmp_path)
    async with spawn(
        tmp_path, revision, person=Person({"decision": "approve", "comment": "mellon"})
    ) as client:
        after = await call(client, "pause", **request)
        assert (after["id"], after["first"], after["approved"]) == (before["id"], False, True)
        held = await call(client, "claim", id=after["id"], action=DEPLOY)
        assert (await call(client, "report", id=held["id"], claim=held["claim"], outcome="done"))[
            "work"
        ] == "done"
    logged = (tmp_path / "stderr").read_text("utf-8")
    assert not [secret for secret in ("sesame", "mellon", token, held["claim"]) if secret in logged]


async def test_the_second_round_may_reach_another_process(tmp_path):
    request = {"message": "Deploy?", "action": DEPLOY}
    async with spawn(tmp_path, MODERN, person=Person()) as client:
        form = await client.session.call_tool("pause", request, allow_input_required=True)
        kill(tmp_path)
    async with spawn(tmp_path, MODERN, person=Person()) as client:
        replies = {key: accept({"decision": "approve"}) for key in form.input_requests}
        result = await client.call_tool(
            "pause", request, input_responses=replies, request_state=form.request_state
        )
        assert (body(result)["approved"], body(result)["answered_by"]["via"]) == (True, "mcp-form")
        assert len((await call(client, "list"))["items"]) == 1


async def test_racing_processes_record_one_answer(tmp_path):
    results = []

    async def answer(client, text):
        results.append(body(await client.call_tool("resume", {**proof, "answer": text})))

    async with AsyncExitStack() as stack:
        clients = [await stack.enter_async_context(spawn(tmp_path, revision)) for revision in REVISIONS]
        view = await call(clients[0], "pause", message="Which?")
        proof = {"id": view["id"], "token": view["token"]}
        async with anyio.create_task_group() as group:
            for number in range(20):
                group.start_soon(answer, clients[number % 3], f"answer {number}")
        history = await clients[1].read_resource(f"pausemesh://continuations/{view['id']}/history")
    [winner] = [result for result in results if result.get("first")]
    losers = [
        (result["error"]["code"], result["continuation"]["answer"]) for result in results if "error" in result
    ]
    assert losers == [("ALREADY_RESUMED", winner["answer"])] * 19
    assert len(json.loads(history.contents[0].text)["events"]) == 2


@pytest.mark.parametrize("revision", REVISIONS)
async def test_an_answer_at_the_cli_ends_a_call_whose_form_is_open(tmp_path, revision):
    async def answer_at_the_cli():
        cli = [*command()[:-1], "resume", view["id"], "eu"]
        await anyio.run_process(cli, env=environment(tmp_path))
        if revision != MODERN:  # There the call has returned, so the server has no way to close the form.
            await anyio.sleep_forever()
        return {"answer": "us"}

    async with spawn(tmp_path, revision, person=Person(answer_at_the_cli)) as client:
        view = await call(client, "pause", message="Region?", ask=False)
        result = await call(client, "resume", id=view["id"])
    assert (result["answer"], result["answered_by"]["via"]) == ("eu", "cli")


def test_what_a_library_prints_stays_off_the_stream(tmp_path):
    with raw(tmp_path, NOISY) as process:
        assert exchange(process, tool_line(1, "list"))["result"]["structuredContent"]["items"] == []
        process.stdin.close()
        assert (process.stdout.read(), process.wait(20)) == (b"", 0)
    assert (tmp_path / "stderr").read_text("utf-8").count("noise") == 3


BAD_LINES = {
    "text": (b"hello", None, -32700),
    "cut short": (tool_line(7, "pause", message="x")[:-3], 7, -32700),
    "not UTF-8": (tool_line("a", "pause", message="?").replace(b"?", b"\xff"), "a", -32700),
    "half a character": (tool_line(7, "pause", message="\ud800"), 7, -32700),
    "too deep": (tool_line(7, "pause", metadata="?").replace(b'"?"', b"[" * 9999 + b"]" * 9999), 7, -32700),
    "a batch": (b"[" + line(7, "ping") + b"]", None, -32600),
    "no method": (b'{"jsonrpc":"2.0","id":7}', 7, -32600),
    "a bad id": (line([7], "ping"), None, -32600),
    "too long": (tool_line(7, "pause", message="x" * 9_000_000), 7, -32600),
    "too long, id last": (
        b'{"method":"ping","params":{"id":1,"x":"%b"},"id":7}' % (b"x" * 9_000_000),
        7,
        -32600,
    ),
}


@pytest.mark.parametrize("name", BAD_LINES)
def test_bad_line_does_not_stop_the_server(process, name):
    data, id, code = BAD_LINES[name]
    reply = exchange(process, data)
    assert (reply["id"], reply["error"]["code"]) == (id, code)
    listed = exchange(process, b"\r\n" + tool_line(8, "list", status="pending") + b"\r")
    assert listed["result"]["structuredContent"]["items"] == []


def test_a_request_past_the_limit_is_refused_as_a_tool_result(process):
    reply = exchange(process, tool_line(1, "pause", message="Big?", metadata={"x": "x" * 2**20}))
    assert reply["result"]["structuredContent"]["error"]["code"] == "TOO_LARGE"


@pytest.mark.parametrize(
    "result", [b'{"action":"maybe"}', b'{"action":"accept","content":{"answer":"\xff"}}']
)
def test_a_broken_reply_to_a_form_leaves_the_pause_pending(process, result):
    form = exchange(process, tool_line(1, "pause", message="Région?", metadata={"x": "é" * 200_000}))
    reply = exchange(process, b'{"jsonrpc":"2.0","id":%d,"result":%b}' % (form["id"], result))
    view = reply["result"]["structuredContent"]
    assert (view["status"], view["metadata"]) == ("pending", {"x": "é" * 200_000})
    exchange(process, tool_line(2, "cancel", id=view["id"]))


@pytest.mark.parametrize("prelude", ["", THREADS], ids=["pipes", "threads"])
def test_server_exits_with_its_host_despite_an_open_form(tmp_path, prelude):
    with raw(tmp_path, prelude, capabilities={"elicitation": {}}) as process:
        assert exchange(process, tool_line(1, "pause", message="Region?"))["method"] == "elicitation/create"
        process.stdin.close()
        assert process.wait(20) == 0
    assert "Traceback" not in (tmp_path / "stderr").read_text("utf-8")


def test_server_exits_when_its_output_closes(tmp_path):
    with raw(tmp_path) as process:
        process.stdout.close()
        send(process, line(1, "ping"))
        assert process.wait(20) == 0


@pytest.mark.skipif(sys.platform == "win32", reason="Windows does not give orphans a new parent")
def test_server_exits_when_orphaned(tmp_path):
    launcher = [sys.executable, "-c", "import subprocess, sys; subprocess.run(sys.argv[1:])", *command()]
    with subprocess.Popen(
        launcher, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=environment(tmp_path)
    ) as host:
        assert "result" in exchange(host, line(0, "initialize", **HELLO))
        host.kill()
        assert host.stdout.read() == b""


def test_requests_from_a_file_are_answered_before_exit(tmp_path):
    (tmp_path / "requests").write_bytes(line(0, "initialize", **HELLO) + b"\n" + tool_line(1, "list"))
    with (tmp_path / "requests").open("rb") as requests:
        done = subprocess.run(
            command(), stdin=requests, capture_output=True, env=environment(tmp_path), check=True
        )
    assert ["result" in json.loads(reply) for reply in done.stdout.splitlines()] == [True, True]
