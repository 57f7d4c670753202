"""The demo's second story, for those who have the extras: one pause on MCP, AG-UI and A2A."""

import json
import re
from importlib.util import find_spec
from typing import Any, cast

import httpx2
from anyio.abc import ByteReceiveStream

from ...core.identity import keys
from ...store import open_store
from .stage import Stage, StepFailed

WITHOUT_EXTRAS = (
    "To see one pause cross MCP, AG-UI and A2A too, run in the checkout: pip install '.[a2a,ag-ui]'"
)

_QUESTION = "Which day should the release go out?"
_DAYS = ["Tuesday", "Thursday"]
_THREAD = "release-42"


def has_extras() -> bool:
    return all(find_spec(module) for module in ("a2a", "ag_ui"))


async def pause_over_mcp(stage: Stage) -> None:
    stage.tell(f'The agent asks: "{_QUESTION}"')
    view = await stage.servers[0].call("pause", message=_QUESTION, choices=_DAYS, thread=_THREAD, ask=False)
    stage.check(view.get("status") == "pending", f"it is pending, as {view.get('id')}")
    stage.kept["id"] = view["id"]


async def show_over_ag_ui(stage: Stage) -> None:
    async with open_store(stage.home / "pausemesh.db") as store:
        _, key = await keys.add(store, "ops", "approver")
    url, headers = await _serve(stage), {"Authorization": f"Bearer {key}"}
    stage.kept |= {"url": url, "headers": headers}
    stage.tell(f"`pausemesh serve` opens the same store at {url}, and a front end runs the thread.")
    run: dict[str, Any] = {"threadId": _THREAD, "runId": "demo", "messages": [], "tools": [], "context": []}
    async with httpx2.AsyncClient(headers=headers, trust_env=False, timeout=None) as http:
        response = await http.post(f"{url}/ag-ui", json=run, headers={"Accept": "text/event-stream"})
    lines = response.raise_for_status().text.split("\n")
    finished = json.loads([line for line in lines if line.startswith("data:")][-1].removeprefix("data:"))
    shown = [(each["id"], each["message"]) for each in finished.get("outcome", {}).get("interrupts", [])]
    stage.check(shown == [(stage.kept["id"], _QUESTION)], "the run ends in an interrupt with the same id")


async def answer_over_a2a(stage: Stage) -> None:
    import httpx
    from a2a.client import ClientConfig, create_client
    from a2a.types import Message, Part, Role, SendMessageRequest, TaskState

    id, day = stage.kept["id"], _DAYS[1]
    stage.tell(f'The official A2A client answers task {id} with "{day}", on an approver\'s key.')
    message = Message(message_id="demo", task_id=id, role=Role.ROLE_USER, parts=[Part(text=day)])
    async with httpx.AsyncClient(headers=stage.kept["headers"], trust_env=False, timeout=None) as http:
        client = await create_client(stage.kept["url"], ClientConfig(streaming=False, httpx_client=http))
        tasks = [reply.task async for reply in client.send_message(SendMessageRequest(message=message))]
    stage.check(
        [task.status.state for task in tasks] == [TaskState.TASK_STATE_COMPLETED], "the task completes"
    )
    view = await stage.servers[0].call("wait", id=id)
    told = view.get("answer"), view.get("answered_by", {}).get("via")
    stage.check(told == (day, "a2a"), f"the agent's MCP wait returns {day}, answered over A2A")


async def _serve(stage: Stage) -> str:
    process = await stage.start_command("serve", "--port", "0")
    said = b""
    async for chunk in cast("ByteReceiveStream", process.stdout):
        said += chunk
        if announced := re.search(rb"(http://127\.0\.0\.1:\d+)\D", said):
            return announced[1].decode("ascii")
    raise StepFailed(f"`pausemesh serve` did not start. {stage.last_log_line()}")
