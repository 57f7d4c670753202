"""/mcp before the official TypeScript clients and the official conformance suite."""

import json
import os

import anyio
import pytest

from pausemesh.server.mcp.catalog import TOOLS
from pausemesh.store import open_store
from support.http import serving
from support.mcp import MODERN, REVISIONS
from support.node import node_script

pytestmark = pytest.mark.slow

CONFORMANCE = "node_modules/@modelcontextprotocol/conformance/dist/index.js"
SCENARIOS = {
    "2025-11-25": (
        "server-initialize",
        "server-session-lifecycle",
        "ping",
        "tools-list",
        "server-sse-multiple-streams",
        "dns-rebinding-protection",
    ),
    MODERN: (
        "tools-list",
        "dns-rebinding-protection",
        "http-header-validation",
        "caching",
        "server-stateless",
    ),
}
# These call a tool that only the suite's own example server has.
NEED_A_FIXTURE_TOOL = {
    "server-stateless": {
        "sep-2575-server-rejects-undeclared-capability",
        "sep-2575-missing-capability-http-400",
        "sep-2575-http-server-no-independent-requests-on-stream",
        "sep-2575-server-no-log-without-loglevel",
    }
}


@pytest.fixture(scope="module")
async def open_server():
    async with open_store("memory:") as store, serving(store, no_auth=True) as server:
        yield server


@pytest.mark.parametrize("revision", REVISIONS)
async def test_typescript_host_completes_an_approval(store, revision):
    async with serving(store) as server:
        command = node_script("mcp_host.mjs", f"{server.url}/mcp", revision)
        env = os.environ | {"HOST_KEY": await server.key("desk", "host")}
        done = await anyio.run_process(command, env=env, check=False)
    assert done.returncode == 0, done.stderr.decode()
    seen = json.loads(done.stdout)
    assert seen["negotiated"] == revision
    assert seen["tools"] == [tool.name for tool in TOOLS]
    assert [form["requestedSchema"]["required"] for form in seen["forms"]] == [
        [],
        *[["decision"]] * 2,
    ]
    assert seen["chosen"]["answer"] == "us"
    assert seen["declined"]["status"] == "pending"
    assert seen["selfApproved"]["error"]["code"] == "NOT_ALLOWED"
    assert seen["approved"]["answered_by"] == {"name": "desk", "via": "mcp-form", "client": "typescript-host"}
    assert seen["reported"]["work"] == "done"
    assert seen["waited"]["answer"] == "123"


@pytest.mark.parametrize(
    ("revision", "scenario"), [(revision, name) for revision, names in SCENARIOS.items() for name in names]
)
async def test_conformance_scenario_passes(open_server, tmp_path, revision, scenario):
    flags = ["--url", f"{open_server.url}/mcp", "--scenario", scenario, "--spec-version", revision]
    done = await anyio.run_process(node_script(CONFORMANCE, "server", *flags, "-o", tmp_path), check=False)
    reports = list(tmp_path.rglob("checks.json"))
    assert len(reports) == 1, (done.stdout + done.stderr).decode()
    checks = json.loads(reports[0].read_text(encoding="utf-8"))
    failed = {check["id"]: check.get("errorMessage") for check in checks if check["status"] == "FAILURE"}
    assert failed.keys() == NEED_A_FIXTURE_TOOL.get(scenario, set()), json.dumps(failed, indent=1)
    assert all("does not list the diagnostic tool" in reason for reason in failed.values())
    assert any(check["status"] == "SUCCESS" for check in checks)
