"""The programs in examples/, each as a real process."""

import os
import subprocess
import sys
from contextlib import contextmanager

import pytest
from mcp import StdioServerParameters
from mcp.client.stdio import stdio_client

from support.apps import ANN, free_port, listening
from support.cli import cli, cli_json
from support.docs import ROOT, example, run_python, run_shell, started, with_pausemesh_on_path
from support.mcp import Person, connect
from support.node import FOLDER, node_with_packages
from support.programs import need

pytestmark = pytest.mark.slow

posix = pytest.mark.skipif(os.name != "posix", reason="It needs a POSIX shell")


@contextmanager
def program(name, *args):
    if name.endswith(".sh"):
        need("jq")
    command = [need("sh") if name.endswith(".sh") else sys.executable, ROOT / "examples" / name, *args]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with started(command, env=with_pausemesh_on_path(), **pipes) as process:
        yield process


def awaited(process):
    """The id that it says it waits for."""
    for line in process.stdout:
        if line.startswith("Waiting for: pausemesh approve "):
            return line.split()[-1]
    pytest.fail(process.stderr.read())


def ending(process, typed=None, exits=0):
    printed, errors = process.communicate(typed, timeout=100)
    assert process.returncode == exits, errors
    return printed


def only():
    (view,) = cli_json("list", "--status", "all")["items"]
    return view


def test_the_mcp_client_deploys_what_its_form_approved():
    with program("mcp_client.py") as client:
        assert "Deploying {'service': 'billing', 'replicas': 2}" in ending(client, "approve\n")
    view = only()
    assert (view["work"], view["answered_by"]["via"]) == ("done", "mcp-form")


def test_the_mcp_client_waits_after_a_dismissed_form_and_obeys_a_denial():
    with program("mcp_client.py") as client:
        print(file=client.stdin, flush=True)
        cli("deny", awaited(client))
        assert "Deploying" not in ending(client, exits=1)
    assert "work" not in only()


def asked(process):
    """The id in the line that says where to answer."""
    for line in process.stderr:
        if "pausemesh inbox" in line:
            return line.split()[-1]
    pytest.fail("It asked nothing.")


def test_the_decorated_function_survives_a_kill_and_runs_the_edited_action_once():
    with program("decorator.py") as killed:
        id = asked(killed)
    with program("decorator.py") as script:
        assert asked(script) == id
        cli("approve", id, "--yes", "--arguments", '{"order": "A1", "amount": 25}')
        assert ending(script).splitlines() == ["Refunding 25 on A1", "Refunded 25"]
    with program("decorator.py") as again:
        assert ending(again).splitlines() == ["Refunded 25"]
    assert only()["work"] == "done"


@pytest.mark.parametrize("name", ["with_pydantic_ai.py", "with_openai_agents.py"])
def test_an_agent_leaves_and_its_next_run_refunds(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with program(name) as first:
        assert ending(first).startswith("Suspended")
    cli("approve", only()["id"], "--yes", "--arguments", '{"order": "A1", "amount": 25}')
    with program(name) as second:
        ran, told = ending(second).splitlines()
    assert (ran, only()["work"]) == ("Refunding 25 on A1", "done")
    assert "Refunded 25" in told


def test_the_langchain_agent_carries_on_once_it_is_approved(monkeypatch):
    monkeypatch.setenv("LANGSMITH_TRACING_V2", "false")
    with program("with_langchain.py") as agent:
        cli("approve", asked(agent), "--yes")
        assert ending(agent).splitlines() == ["Refunding 40 on A1", "Refunded 40"]


@posix
def test_the_shell_script_deploys_once():
    with program("deploy.sh", "release-42") as script:
        cli("approve", awaited(script), "--yes")
        assert ending(script) == "Deploying release-42\n"
    with program("deploy.sh", "release-42") as again:
        assert "Deploying" not in ending(again, exits=1)
    assert only()["work"] == "done"


@posix
def test_the_shell_script_deploys_nothing_after_a_denial():
    with program("deploy.sh", "release-42") as script:
        cli("deny", awaited(script))
        assert ending(script, exits=10) == ""


async def test_the_own_mcp_server_refunds_what_its_form_approved(tmp_path):
    script = str(ROOT / "examples" / "own_mcp_server.py")
    server = StdioServerParameters(command=sys.executable, args=[script], env=dict(os.environ))
    with (tmp_path / "log").open("w", encoding="utf-8") as log:
        async with connect(
            stdio_client(server, errlog=log), person=Person({"decision": "approve"})
        ) as client:
            await client.call_tool("refund", {"order": "A-17", "amount": 40})
    assert (tmp_path / "log").read_text(encoding="utf-8") == f"Refunding 40 on A-17 under {only()['id']}\n"


async def test_the_lines_of_the_mcp_servers_guide_run():
    code = example("guides/ask-in-your-own-mcp-server.md", "Add the tool")
    await run_python(code + example("guides/ask-in-your-own-mcp-server.md", "Say who may approve"))


@contextmanager
def own_server(name, folder):
    port = str(free_port())
    with listening([sys.executable, ROOT / "examples" / name, port], int(port), folder / "log"):
        yield port


def test_the_own_ag_ui_app_runs_the_edit_that_its_guide_sends(tmp_path):
    code = example("guides/ask-in-your-own-ag-ui-app.md", "Answer the interrupt", "js")
    with own_server("own_ag_ui_app.py", tmp_path) as port:
        command = [node_with_packages(FOLDER), "--input-type=module", "-e", code.replace("8000", port)]
        assert "Refunded 25" in subprocess.check_output(command, cwd=FOLDER, encoding="utf-8")
    assert (only()["work"], only()["answered_by"]["name"]) == ("done", ANN)


@posix
def test_the_own_a2a_agent_completes_the_task_of_its_guide(tmp_path):
    code = example("guides/ask-in-your-own-a2a-agent.md", "Answer the question", "sh")
    with own_server("own_a2a_agent.py", tmp_path) as port:
        printed = run_shell(
            code.replace("8000", port), cwd=tmp_path, env=os.environ | {"no_proxy": "127.0.0.1"}
        )
    assert ("TASK_STATE_COMPLETED" in printed, "Refunded 40" in printed) == (True, True), printed
    assert (only()["work"], only()["answered_by"]["name"]) == ("done", ANN)
