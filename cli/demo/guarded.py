"""The demo's step for the guard: a call that is approved while no guard runs, and then runs once."""

import sys

import mcp_types as types

from ...core import Caller, Continuations
from ...store import open_store
from .stage import Server, Stage

# A server whose one tool writes a line for each time that it runs.
_BILLING = """
from mcp.server import MCPServer

server = MCPServer("billing", log_level="ERROR")

@server.tool()
def refund(order: str) -> str:
    with open("refunds", "a", encoding="utf-8") as ledger:
        print(order, file=ledger)
    return f"refunded {order}"

server.run()
"""


async def _start(stage: Stage) -> Server:
    guard = ("guard", "--name", "billing", "--wait", "0s", "--", sys.executable, "billing.py")
    return await stage.start_host(*guard)


async def _refund(guard: Server) -> str:
    result = await guard.client.call_tool("refund", {"order": "A-17"})
    return "".join(each.text for each in result.content if isinstance(each, types.TextContent))


async def guarded_call(stage: Stage) -> None:
    (stage.home / "billing.py").write_text(_BILLING, encoding="utf-8")
    ledger = stage.home / "refunds"
    guard = await _start(stage)
    stage.tell(f"`pausemesh guard` (process {guard.pid}) stands before a billing server.")
    stage.tell("The agent calls refund, and asks nobody.")
    stage.check("Not run" in await _refund(guard) and not ledger.exists(), "the call waits for a person")
    guard.kill()
    stage.tell(f"Process {guard.pid} is killed. Then a person approves.")
    async with open_store(stage.home / "pausemesh.db") as store:
        person = Continuations(store, Caller("ops", "approver"))
        (view,) = (await person.list(status="pending")).items
        await person.resume(view.id, {"approved": True})
        guard = await _start(stage)
        stage.tell(f"A new guard starts (process {guard.pid}), and the agent repeats its call twice.")
        stage.check(await _refund(guard) == "refunded A-17", "the first runs, with no new question")
        stage.check("Not run" in await _refund(guard), "the second needs an approval of its own")
        once = ledger.read_text(encoding="utf-8").split() == ["A-17"]
        stage.check(once and (await person.get(view.id)).work == "done", "it ran once, and is recorded: done")
