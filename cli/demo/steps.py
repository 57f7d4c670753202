"""The demo's story. To extend it, write a step and add it to `STEPS`."""

import asyncio
import json
import re
import sys
from collections.abc import Awaitable, Callable
from importlib.util import find_spec
from typing import Any, cast

import httpx2
import mcp_types as types
from anyio.abc import ByteReceiveStream
from mcp import MCPError

from ...core import Caller, Continuations
from ...core.identity import keys
from ...store import open_store
from ..ui.tables import history_table
from .deletion import undo_a_deletion
from .stage import Server, Stage, StepFailed

_QUESTION = "Which region should billing deploy to?"
_REGIONS = ["eu-west", "us-east", "ap-south"]
_RACERS = 20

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

WITHOUT_EXTRAS = (
    "To see one pause cross MCP, AG-UI and A2A too, run in the checkout: pip install '.[a2a,ag-ui]'"
)

_QUESTION_ACROSS = "Which day should the release go out?"
_DAYS = ["Tuesday", "Thursday"]
_THREAD = "release-42"


async def pause(stage: Stage) -> None:
    server = await stage.start_server()
    stage.narrate(f"An MCP host starts `pausemesh mcp` (process {server.pid}).")
    stage.narrate(f'Its agent asks: "{_QUESTION}"')
    view = await server.call("pause", message=_QUESTION, choices=_REGIONS, ask=False)
    stage.check(view.get("status") == "pending" and "token" in view, "the question is recorded, and waiting")
    stage.shared |= {"id": view["id"], "token": view["token"]}


async def crash(stage: Stage) -> None:
    server = stage.servers.pop()
    server.kill()
    stage.narrate(f"Process {server.pid} is killed, with no chance to tidy up.")
    try:
        await server.call("wait", id=stage.shared["id"], seconds=10)
        gone = False
    except MCPError:
        gone = True
    stage.check(gone, "the host has lost its server")


async def restart(stage: Stage) -> None:
    first, second = await asyncio.gather(stage.start_server(), stage.start_server())
    stage.narrate(f"Processes {first.pid} and {second.pid} open the same store.")
    pages = [await server.call("list", status="pending") for server in stage.servers]
    found = [[(item["id"], item["message"]) for item in page.get("items", [])] for page in pages]
    stage.check(found == [[(stage.shared["id"], _QUESTION)]] * 2, "both find the question, still waiting")


async def race(stage: Stage) -> None:
    stage.narrate(f"{_RACERS} answers are sent at once, half to each server.")
    results = await asyncio.gather(
        *(
            stage.servers[n % 2].call(
                "resume",
                id=stage.shared["id"],
                token=stage.shared["token"],
                answer=_REGIONS[n % len(_REGIONS)],
            )
            for n in range(_RACERS)
        )
    )
    winners = [result for result in results if result.get("first")]
    stage.check(len(winners) == 1, "exactly one is accepted")
    answer = winners[0]["answer"]
    told = [loser["continuation"]["answer"] for loser in _refused(results, "ALREADY_RESUMED")]
    stage.check(
        told == [answer] * (_RACERS - 1), f"the other {_RACERS - 1} are told that the answer is {answer}"
    )


async def act(stage: Stage) -> None:
    id = stage.shared["id"]
    stage.narrate("A worker on each server claims the work.")
    results = await asyncio.gather(*(server.call("claim", id=id) for server in stage.servers))
    claims = [result["claim"] for result in results if "claim" in result]
    stage.check(len(claims) == 1, "exactly one gets it")
    stage.check(len(_refused(results, "ALREADY_CLAIMED")) == 1, "the other is told not to run it")
    view = await stage.servers[0].call("report", id=id, claim=claims[0], outcome="done", result="deployed")
    stage.check(view.get("work") == "done", "its report is recorded: done")


def _refused(results: list[dict[str, Any]], code: str) -> list[dict[str, Any]]:
    return [result for result in results if result.get("error", {}).get("code") == code]


async def history(stage: Stage) -> None:
    async with open_store(stage.home / "pausemesh.db") as store:
        events = await Continuations(store).history(stage.shared["id"])
    stage.say(f"\n{history_table(events)}\n")
    happened = [event.type for event in events]
    stage.check(happened == ["paused", "resumed", "claimed", "done"], "each thing happened once")


async def guarded_call(stage: Stage) -> None:
    (stage.home / "billing.py").write_text(_BILLING, encoding="utf-8")
    ledger = stage.home / "refunds"
    guard = await _start_guard(stage)
    stage.narrate(f"`pausemesh guard` (process {guard.pid}) is in front of a billing server.")
    stage.narrate("The agent calls refund, and asks nobody.")
    stage.check("Not run" in await _refund(guard) and not ledger.exists(), "the call waits for a person")
    guard.kill()
    stage.narrate(f"Process {guard.pid} is killed. Then a person approves.")
    async with open_store(stage.home / "pausemesh.db") as store:
        person = Continuations(store, Caller("ops", "approver"))
        (view,) = (await person.list(status="pending")).items
        await person.resume(view.id, {"approved": True})
        guard = await _start_guard(stage)
        stage.narrate(f"A new guard starts (process {guard.pid}), and the agent repeats its call twice.")
        stage.check(await _refund(guard) == "refunded A-17", "the first runs, with no new question")
        stage.check("Not run" in await _refund(guard), "the second needs an approval of its own")
        once = ledger.read_text(encoding="utf-8").split() == ["A-17"]
        stage.check(once and (await person.get(view.id)).work == "done", "it ran once, and is recorded: done")


async def _start_guard(stage: Stage) -> Server:
    guard = ("guard", "--name", "billing", "--wait", "0s", "--", sys.executable, "billing.py")
    return await stage.connect(*guard)


async def _refund(guard: Server) -> str:
    result = await guard.client.call_tool("refund", {"order": "A-17"})
    return "".join(each.text for each in result.content if isinstance(each, types.TextContent))


async def pause_over_mcp(stage: Stage) -> None:
    stage.narrate(f'The agent asks: "{_QUESTION_ACROSS}"')
    view = await stage.servers[0].call(
        "pause", message=_QUESTION_ACROSS, choices=_DAYS, thread=_THREAD, ask=False
    )
    stage.check(view.get("status") == "pending", f"it is waiting, as {view.get('id')}")
    stage.shared["id"] = view["id"]


async def show_over_ag_ui(stage: Stage) -> None:
    async with open_store(stage.home / "pausemesh.db") as store:
        _, key = await keys.add(store, "ops", "approver")
    url, headers = await _start_http_server(stage), {"Authorization": f"Bearer {key}"}
    stage.shared |= {"url": url, "headers": headers}
    stage.narrate(f"`pausemesh serve` opens the same store at {url}, and a front end runs the thread.")
    run: dict[str, Any] = {"threadId": _THREAD, "runId": "demo", "messages": [], "tools": [], "context": []}
    async with httpx2.AsyncClient(headers=headers, trust_env=False, timeout=None) as http:
        response = await http.post(f"{url}/ag-ui", json=run, headers={"Accept": "text/event-stream"})
    lines = response.raise_for_status().text.split("\n")
    finished = json.loads([line for line in lines if line.startswith("data:")][-1].removeprefix("data:"))
    shown = [(each["id"], each["message"]) for each in finished.get("outcome", {}).get("interrupts", [])]
    stage.check(
        shown == [(stage.shared["id"], _QUESTION_ACROSS)], "the run ends in an interrupt with the same id"
    )


async def _start_http_server(stage: Stage) -> str:
    process = await stage.start_command("serve", "--port", "0")
    said = b""
    async for chunk in cast("ByteReceiveStream", process.stdout):
        said += chunk
        if announced := re.search(rb"(http://127\.0\.0\.1:\d+)\D", said):
            return announced[1].decode("ascii")
    raise StepFailed(f"`pausemesh serve` did not start. {stage.last_log_line()}")


async def answer_over_a2a(stage: Stage) -> None:
    import httpx
    from a2a.client import ClientConfig, create_client
    from a2a.types import Message, Part, Role, SendMessageRequest, TaskState

    id, day = stage.shared["id"], _DAYS[1]
    stage.narrate(f'The official A2A client answers task {id} with "{day}", on an approver\'s key.')
    message = Message(message_id="demo", task_id=id, role=Role.ROLE_USER, parts=[Part(text=day)])
    async with httpx.AsyncClient(headers=stage.shared["headers"], trust_env=False, timeout=None) as http:
        client = await create_client(stage.shared["url"], ClientConfig(streaming=False, httpx_client=http))
        tasks = [reply.task async for reply in client.send_message(SendMessageRequest(message=message))]
    stage.check(
        [task.status.state for task in tasks] == [TaskState.TASK_STATE_COMPLETED], "the task completes"
    )
    view = await stage.servers[0].call("wait", id=id)
    told = view.get("answer"), view.get("answered_by", {}).get("via")
    stage.check(told == (day, "a2a"), f"the agent's MCP wait returns {day}, answered over A2A")


def has_extras() -> bool:
    return all(find_spec(module) for module in ("a2a", "ag_ui"))


_ACROSS = [
    ("Another pause, over MCP", pause_over_mcp),
    ("It is shown over AG-UI", show_over_ag_ui),
    ("It is answered over A2A", answer_over_a2a),
]
STEPS: list[tuple[str, Callable[[Stage], Awaitable[None]]]] = [
    ("A deletion is undone", undo_a_deletion),
    ("An agent pauses", pause),
    ("The server crashes", crash),
    ("Two new servers start", restart),
    ("Twenty answers race", race),
    ("One worker acts", act),
    ("The history", history),
    ("A guarded call outlives its guard", guarded_call),
    *(_ACROSS if has_extras() else ()),
]
