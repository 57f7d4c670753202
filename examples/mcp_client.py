"""An MCP client that gets a deploy approved in a form, claims it, and reports how it went.

Run `python examples/mcp_client.py`. It stands where a host would, so it shows the form itself.
"""

import os
import sys
from typing import Any

import anyio
import anyio.to_thread
from mcp import Client, StdioServerParameters
from mcp.client.stdio import stdio_client
from mcp.types import ElicitRequestParams, ElicitResult

ACTION = {"name": "deploy", "arguments": {"service": "billing", "replicas": 2}}


async def show_form(context: object, params: ElicitRequestParams) -> ElicitResult:
    """The reply counts as a person's answer, so it must come from one."""
    print(params.message, "Type approve or deny, or nothing to answer elsewhere:", sep="\n", flush=True)
    decision = (await anyio.to_thread.run_sync(sys.stdin.readline)).strip()
    if decision not in ("approve", "deny"):
        return ElicitResult(action="cancel")
    return ElicitResult(action="accept", content={"decision": decision})


async def call(client: Client, tool: str, **arguments: Any) -> dict[str, Any]:
    result = await client.call_tool(tool, arguments)
    if result.is_error:
        raise RuntimeError(result.structured_content["error"]["message"])
    return result.structured_content


async def main() -> int:
    # The SDK hands a server almost none of the environment, and these say which store to use.
    env = {name: value for name, value in os.environ.items() if name.startswith("PAUSEMESH_")}
    server = StdioServerParameters(command=sys.executable, args=["-m", "pausemesh.server", "mcp"], env=env)
    async with Client(stdio_client(server), elicitation_callback=show_form) as client:
        view = await call(client, "pause", message="Deploy billing?", action=ACTION)
        while view["status"] == "pending":
            print(f"Waiting for: pausemesh approve {view['id']}", flush=True)
            view = await call(client, "wait", id=view["id"])
        if not view.get("approved"):
            print("Not approved.")
            return 1

        held = await call(client, "claim", id=view["id"])
        print("Deploying", held["action"]["arguments"])  # An approver may have edited them.
        await call(client, "report", id=view["id"], claim=held["claim"], outcome="done")
        return 0


if __name__ == "__main__":
    sys.exit(anyio.run(main))
