"""A LangGraph node that deploys a release once it is approved, and never twice.

With `langgraph` installed, run `python examples/langgraph_node.py release-42`. Kill it while it waits and
start it again: the idempotency key finds the same continuation, so it needs no checkpointer.
"""

import sys
from typing import Any, NotRequired, TypedDict

import anyio
from langgraph.graph import START, StateGraph
from langgraph.runtime import Runtime

from pausemesh.core import Operations, Refusal
from pausemesh.server.settings import load_settings
from pausemesh.server.wiring import open_service


class Release(TypedDict):
    name: str
    outcome: NotRequired[str]


class Context(TypedDict):
    continuations: Operations


async def deploy(arguments: object) -> None:
    """Your own work goes here. If it may outlast the lease of 10 minutes, report `progress` meanwhile."""
    print("Deploying", arguments)


async def deploy_once_approved(state: Release, runtime: Runtime[Context]) -> dict[str, Any]:
    continuations, name = runtime.context["continuations"], state["name"]
    action = {"name": "deploy", "arguments": {"release": name}}
    view = await continuations.pause(f"Deploy {name}?", action=action, idempotency_key=name)
    if view.status == "pending":
        print(f"Waiting for: pausemesh approve {view.id}", flush=True)
        await continuations.wait(view.id)

    try:
        held = await continuations.claim(view.id)
    except Refusal as refusal:  # Such as DENIED, EXPIRED, ALREADY_CLAIMED or OUTCOME_UNKNOWN.
        return {"outcome": refusal.code}
    assert held.claim is not None
    assert held.action is not None

    try:
        await deploy(held.action["arguments"])  # An approver may have edited them.
    except Exception:
        await continuations.report(view.id, claim=held.claim, outcome="failed")
        raise
    await continuations.report(view.id, claim=held.claim, outcome="done")
    return {"outcome": "done"}


async def main(name: str) -> None:
    graph = StateGraph(Release, context_schema=Context)
    graph.add_node("deploy", deploy_once_approved)
    graph.add_edge(START, "deploy")
    async with open_service(load_settings()) as continuations:
        state = await graph.compile().ainvoke({"name": name}, context={"continuations": continuations})
    print(state["outcome"])


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit("Usage: python langgraph_node.py RELEASE")
    anyio.run(main, sys.argv[1])
