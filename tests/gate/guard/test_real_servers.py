"""The guard before the protocol's own reference servers."""

import os
import socket
import subprocess
from contextlib import ExitStack, suppress

import pytest

from support.guard import PipeHost, guard_command, text_of
from support.node import FOLDER, node_script
from support.scripted_model import eventually

pytestmark = pytest.mark.kills

YES = {"approved": True}
CAPABILITIES = {"elicitation": {}, "sampling": {}, "roots": {}}
ASKS = 'disable = ["guarded-tools"]\n[[rule]]\nname = "sums"\ndecision = "ask"\ntool = "all/get-sum"'


def server(name, *arguments):
    return node_script(f"node_modules/@modelcontextprotocol/server-{name}/dist/index.js", *arguments)


def test_of_three_racing_guards_one_runs_the_approved_call(tmp_path, ops):
    ledger = tmp_path / "ledger"
    ledger.write_text("END", encoding="utf-8")
    edit = {"path": str(ledger), "edits": [{"oldText": "END", "newText": "paid END"}]}
    with ExitStack() as stack:
        command = guard_command("--", *server("filesystem", tmp_path), name="files")
        hosts = [stack.enter_context(PipeHost(command)) for _ in range(3)]
        assert text_of(hosts[0].call("read_text_file", {"path": str(ledger)})) == "END"
        calls, ids = zip(*(host.start("edit_file", edit) for host in hosts), strict=True)
        (id,) = set(ids)
        ops.resume(id, YES)
        replies = [host.next(id=call) for host, call in zip(hosts, calls, strict=True)]
    assert sorted(bool(each["result"].get("isError")) for each in replies) == [False, True, True]
    assert (ledger.read_text(encoding="utf-8"), ops.get(id).work) == ("paid END", "done")


def conversation(host):
    host.next("notifications/tools/list_changed")
    said = [host.hello["result"]]
    said += [host.ask(f"{kind}/list")["result"] for kind in ("tools", "prompts", "resources")]
    said.append(host.ask("resources/read", uri=said[-1]["resources"][0]["uri"])["result"])
    said.append(host.ask("prompts/get", name="args-prompt", arguments={"city": "Zürich"})["result"])
    said += [host.call(tool, {"message": "é\n"})["result"] for tool in ("echo", "get-tiny-image", "nothing")]
    steps = {"duration": 0.01, "steps": 2}
    said.append(host.call("trigger-long-running-operation", steps, _meta={"progressToken": 7})["result"])
    said += [host.next("notifications/progress") for _ in range(2)]
    call = host.begin("tools/call", name="trigger-elicitation-request", arguments={})
    form = host.next("elicitation/create")
    host.send(id=form["id"], result={"action": "accept", "content": {"name": "Ann"}})
    return [*said, form["params"], host.next(id=call)["result"], host.ask("no/such")["error"]]


@pytest.mark.parametrize("revision", ["2025-06-18", "2025-11-25"])
def test_ungated_traffic_is_unchanged(revision, home):
    (home / "policy.toml").write_text(ASKS, encoding="utf-8")
    with PipeHost(server("everything"), revision, CAPABILITIES) as bare:
        expected = conversation(bare)
    with PipeHost(guard_command("--", *server("everything"), name="all"), revision, CAPABILITIES) as host:
        assert conversation(host) == expected


def test_a_remote_server_is_guarded(home, ops):
    (home / "policy.toml").write_text(ASKS, encoding="utf-8")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]

    def listens():
        with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
            return True

    node, script = server("everything")
    # It has no setting for its address, and would listen on every interface.
    command = [node, "--import", (FOLDER / "loopback.mjs").as_uri(), script, "streamableHttp"]
    with subprocess.Popen(
        command, env=os.environ | {"PORT": str(port)}, stdout=subprocess.DEVNULL
    ) as process:
        try:
            eventually(listens, lambda: "The server did not start.")
            with PipeHost(guard_command("--url", f"http://127.0.0.1:{port}/mcp", name="all")) as host:
                assert "hello" in text_of(host.call("echo", {"message": "hello"}))
                call, id = host.start("get-sum", {"a": 1, "b": 2})
                ops.resume(id, YES | {"arguments": {"a": 1, "b": 5}})
                assert "is 6" in text_of(host.next(id=call))
                assert ops.get(id).work == "done"

                call, id = host.start("get-sum", {"a": 2, "b": 2})
                process.kill()
                process.wait()
                ops.resume(id, YES)
                eventually(lambda: ops.get(id).work == "failed", lambda: ops.get(id).work)
        finally:
            process.kill()
