"""The demo's story. To extend it, write a step and add it to `STEPS`."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any

from mcp import MCPError

from ...core import Continuations
from ...store import open_store
from ..ui.tables import history_table
from . import across, guarded
from .stage import Stage

_QUESTION = "Which region should billing deploy to?"
_REGIONS = ["eu-west", "us-east", "ap-south"]
_RACERS = 20


def _refused(results: list[dict[str, Any]], code: str) -> list[dict[str, Any]]:
    return [result for result in results if result.get("error", {}).get("code") == code]


async def pause(stage: Stage) -> None:
    server = await stage.start_server()
    stage.tell(f"An MCP host starts `pausemesh mcp` (process {server.pid}).")
    stage.tell(f'Its agent asks: "{_QUESTION}"')
    view = await server.call("pause", message=_QUESTION, choices=_REGIONS, ask=False)
    stage.check(view.get("status") == "pending" and "token" in view, "the question is recorded, and pending")
    stage.kept |= {"id": view["id"], "token": view["token"]}


async def crash(stage: Stage) -> None:
    server = stage.servers.pop()
    server.kill()
    stage.tell(f"Process {server.pid} is killed, with no chance to tidy up.")
    try:
        await server.call("wait", id=stage.kept["id"], seconds=10)
        gone = False
    except MCPError:
        gone = True
    stage.check(gone, "the host has lost its server")


async def restart(stage: Stage) -> None:
    first, second = await asyncio.gather(stage.start_server(), stage.start_server())
    stage.tell(f"Processes {first.pid} and {second.pid} open the same store.")
    pages = [await server.call("list", status="pending") for server in stage.servers]
    found = [[(item["id"], item["message"]) for item in page.get("items", [])] for page in pages]
    stage.check(found == [[(stage.kept["id"], _QUESTION)]] * 2, "both find the question, still pending")


async def race(stage: Stage) -> None:
    stage.tell(f"{_RACERS} answers are sent at once, half to each server.")
    results = await asyncio.gather(
        *(
            stage.servers[n % 2].call(
                "resume", id=stage.kept["id"], token=stage.kept["token"], answer=_REGIONS[n % len(_REGIONS)]
            )
            for n in range(_RACERS)
        )
    )
    winners = [result for result in results if result.get("first")]
    stage.check(len(winners) == 1, "exactly one is accepted")
    answer = winners[0]["answer"]
    told = [loser["continuation"]["answer"] for loser in _refused(results, "ALREADY_RESUMED")]
    stage.check(told == [answer] * (_RACERS - 1), f"the other {_RACERS - 1} are told that {answer} stands")


async def act(stage: Stage) -> None:
    id = stage.kept["id"]
    stage.tell("A worker on each server claims the work.")
    results = await asyncio.gather(*(server.call("claim", id=id) for server in stage.servers))
    claims = [result["claim"] for result in results if "claim" in result]
    stage.check(len(claims) == 1, "exactly one gets it")
    stage.check(len(_refused(results, "ALREADY_CLAIMED")) == 1, "the other is told not to run it")
    view = await stage.servers[0].call("report", id=id, claim=claims[0], outcome="done", result="deployed")
    stage.check(view.get("work") == "done", "the holder's report is recorded: done")


async def history(stage: Stage) -> None:
    async with open_store(stage.home / "pausemesh.db") as store:
        events = await Continuations(store).history(stage.kept["id"])
    stage.say(f"\n{history_table(events)}\n")
    types = [event.type for event in events]
    stage.check(types == ["paused", "resumed", "claimed", "done"], "each thing happened once")


_ACROSS = [
    ("Another pause, over MCP", across.pause_over_mcp),
    ("It is shown over AG-UI", across.show_over_ag_ui),
    ("It is answered over A2A", across.answer_over_a2a),
]
STEPS: list[tuple[str, Callable[[Stage], Awaitable[None]]]] = [
    ("An agent pauses", pause),
    ("The server crashes", crash),
    ("Two new servers start", restart),
    ("Twenty answers race", race),
    ("One worker acts", act),
    ("The history", history),
    ("A guarded call outlives its guard", guarded.guarded_call),
    *(_ACROSS if across.has_extras() else ()),
]
