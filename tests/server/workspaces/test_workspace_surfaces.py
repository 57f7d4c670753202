"""Workspaces over MCP and REST, and in the projections."""

import json

import jsonschema_rs
import pytest
from mcp import MCPError

from pausemesh.adapters.client import Client
from pausemesh.core import Caller, Refusal
from pausemesh.server.mcp.app import build_server
from pausemesh.server.settings import load_settings
from support import repos
from support.mcp import call, connect, refusal
from support.rest import pause, refused, rest


async def host_of(service, **settings):
    return connect(await build_server(service, lambda _: Caller("local", "host"), load_settings(**settings)))


async def test_without_roots_a_model_is_not_offered_workspaces(agent, repo):
    async with await host_of(agent) as client:
        assert "workspace" not in (await client.list_tools()).model_dump_json()
        said = await refusal(client, "pause", "INVALID_REQUEST", message="Ship?", workspace=str(repo))
        assert "workspace_roots" in said["error"]["message"]
        with pytest.raises(MCPError):
            await client.call_tool("restore", {"id": "a", "into": str(repo)})


async def test_model_cannot_accept_drift(agent, person, repo, root, monkeypatch):
    monkeypatch.chdir(root)
    outside = repos.repository(root.parent / "outside", {"a": "a"})
    async with await host_of(agent, workspace_roots=[root]) as client:
        tools = (await client.list_tools()).tools
        read = [{"name": t.name, "description": t.description, "inputSchema": t.input_schema} for t in tools]
        assert len(json.dumps(read)) < 8000
        request = {"message": "Ship?", "kind": "approval", "ask": False}
        await refusal(client, "pause", "INVALID_REQUEST", **request, workspace="billing")
        await refusal(client, "pause", "NOT_ALLOWED", **request, workspace=str(outside))
        id = (await call(client, "pause", **request, workspace=str(repo)))["id"]
        await person.resume(id, {"approved": True})
        repos.write(repo, {"app.py": "replicas = 200\n"})
        await refusal(client, "claim", "WORKSPACE_CHANGED", id=id)
        await refusal(client, "claim", "INVALID_REQUEST", id=id, accept_drift=True)
        await refusal(client, "restore", "INVALID_REQUEST", id=id, into="copy")
        await refusal(client, "restore", "NOT_ALLOWED", id=id, into=str(root.parent / "copy"))
        copy = (await call(client, "restore", id=id, into=str(root / "copy")))["restored"]["into"]
        assert (await call(client, "claim", id=id, workspace=copy))["work"] == "held"


async def test_workspaces_work_over_rest(agent, repo, root):
    async with rest(agent) as api:
        document = (await api.nobody.get("/openapi.json")).json()
        view, path = await pause(api.bot, workspace=str(repo))
        repos.write(repo, {"app.py": "replicas = 3\n", "logo": b"\0\1"})
        into = {"into": str(root / "copy")}
        assert refused(await api.other.get(f"{path}/diff")) == (404, "NOT_FOUND")
        assert refused(await api.other.post(f"{path}/restore", json=into)) == (404, "NOT_FOUND")
        assert refused(await api.nobody.post(f"{path}/restore", json=into)) == (401, "UNAUTHENTICATED")
        outside = await api.bot.get(f"{path}/diff", params={"workspace": str(root.parent)})
        assert refused(outside) == (403, "NOT_ALLOWED")
        for name, response in {
            "diff": await api.ops.get(f"{path}/diff", params={"outcome": "false"}),
            "restore": await api.bot.post(f"{path}/restore", json=into, headers={"idempotency-key": "k"}),
        }.items():
            assert response.status_code == 200, response.text
            (operation,) = document["paths"][f"/v1/continuations/{{id}}/{name}"].values()
            schema = operation["responses"]["200"]["content"]["application/json"]["schema"]
            jsonschema_rs.validate(schema | {"components": document["components"]}, response.json())
        for protocol in ("mcp", "a2a", "ag-ui"):
            projection = (await api.bot.get(f"{path}/projections/{protocol}")).json()
            assert "snapshot" in [loss["field"] for loss in projection["losses"]]
            assert protocol == "mcp" or view["snapshot"]["digest"] in json.dumps(projection["payload"])


async def test_client_matches_the_service(agent, person, repo, root):
    async with rest(agent) as api, Client(api.server.url, await api.server.key("ci", "agent")) as client:
        id = (await client.pause("Ship?", kind="approval", workspace=repo)).id
        await person.resume(id, {"approved": True})
        repos.write(repo, {"app.py": "replicas = 3\n"})
        assert (await client.diff(id)).to_json() == (await person.diff(id)).to_json()
        with pytest.raises(Refusal, match=r"app\.py"):
            await client.claim(id)
        await client.restore(id, root / "copy")
        assert not (await client.diff(id, workspace=root / "copy")).changed
        held = await client.claim(id, accept_drift=True)
        await client.report(id, claim=held.claim, outcome="done")
        assert [each.path for each in (await client.diff(id, outcome=True)).changes] == ["app.py"]
