"""The tool list, through the model vendors' own SDKs."""

import copy
import json
import os
from types import SimpleNamespace

import pytest
from agents.mcp import MCPServerStdio, MCPUtil
from agents.strict_schema import ensure_strict_json_schema
from google.genai._mcp_utils import mcp_to_gemini_tools

from pausemesh.server.mcp.catalog import tools_for
from support.mcp import command

TOOLS = tools_for(SimpleNamespace(workspace_roots=["root"]))


def parts(schema):
    yield schema
    for part in [*schema.get("properties", {}).values(), *filter(None, [schema.get("items")])]:
        yield from parts(part)


def test_tool_definitions_stay_under_8_kb():
    read = [{"name": t.name, "description": t.description, "inputSchema": t.input_schema} for t in TOOLS]
    assert len(json.dumps(read).encode()) < 8000


def test_google_genai_converts_every_tool():
    for tool, converted in zip(TOOLS, mcp_to_gemini_tools(list(TOOLS)), strict=True):
        properties = converted.function_declarations[0].parameters.properties
        assert properties.keys() == tool.input_schema["properties"].keys()
        assert all(part.type for part in properties.values())


@pytest.mark.parametrize("tool", TOOLS, ids=lambda tool: tool.name)
def test_the_strict_conversion_leaves_one_type_on_every_property(tool):
    strict = ensure_strict_json_schema(copy.deepcopy(tool.input_schema))
    assert all(isinstance(part.get("type"), str) for part in parts(strict))


async def test_agents_sdk_can_use_the_tools():
    program, *args = command()
    async with MCPServerStdio(
        {"command": program, "args": args, "env": dict(os.environ)}, client_session_timeout_seconds=60
    ) as server:
        tools = [MCPUtil.to_function_tool(tool, server, True) for tool in await server.list_tools()]
        # Closing these two would leave a model no way to give an action's arguments.
        assert [tool.name for tool in tools if not tool.strict_json_schema] == ["pause", "claim"]
        id = (await server.call_tool("pause", {"message": "Region?"})).structured_content["id"]
        waited = await server.session.call_tool("wait", {"id": id}, read_timeout_seconds=5)
        assert waited.structured_content["status"] == "pending"
