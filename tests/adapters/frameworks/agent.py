"""One agent in each framework, as a program: `agent.py FRAMEWORK`, in the folder that keeps its state.

Each line of input is a turn: the tool calls that the model makes in a new run, or none to resume. The reply
is a line with what the model was told, by tool call, or null if the run was suspended. Only a suspended run
is saved, so to resume twice is to replay. The turn `"deny"` resumes with the framework's own denial.
"""

from __future__ import annotations

import asyncio
import json
import pickle
import sys
from datetime import date
from pathlib import Path
from typing import Annotated

import pausemesh

FRAMEWORK, SAVED = sys.argv[1], Path("saved")

if FRAMEWORK == "pydantic_ai":
    from pydantic_ai import Agent, DeferredToolRequests, ModelResponse, RunContext, TextPart, ToolCallPart
    from pydantic_ai.models.function import FunctionModel

    from pausemesh.adapters.pydantic_ai import Approvals, results

    Given = RunContext[None]

    async def turn(calls, deny):
        def reply(messages, info):
            if calls and len(messages) == 1:
                return ModelResponse([ToolCallPart(name, args, id) for id, (name, args) in calls.items()])
            parts = [part for message in messages for part in message.parts]
            told = {part.tool_call_id: part.content for part in parts if part.part_kind == "tool-return"}
            return ModelResponse([TextPart(json.dumps(told))])

        output = [str, DeferredToolRequests]
        agent = Agent(FunctionModel(reply), tools=TOOLS, capabilities=[Approvals()], output_type=output)
        if calls:
            result = await agent.run("Go.", conversation_id="one")
        else:
            messages, requests = pickle.loads(SAVED.read_bytes())
            denials = requests.build_results(
                approvals={call.tool_call_id: False for call in requests.approvals}
            )
            given = denials if deny else results(requests)
            result = await agent.run(message_history=messages, deferred_tool_results=given)
        if isinstance(result.output, str):
            return json.loads(result.output)
        SAVED.write_bytes(pickle.dumps((result.all_messages(), result.output)))
        return None

elif FRAMEWORK == "openai_agents":
    from agents import Agent, RunContextWrapper, Runner, RunState, set_tracing_disabled
    from agents.testing import ModelStep, ScriptedModel, assistant_message, function_call

    from pausemesh.adapters.openai_agents import approval_tool, resume

    Given = RunContextWrapper[None]
    set_tracing_disabled(True)

    async def turn(calls, deny):
        def reply(call):
            if told := {item["call_id"]: item["output"] for item in call.input if "output" in item}:
                return [assistant_message(json.dumps(told))]
            return [function_call(name, args, call_id=id) for id, (name, args) in calls.items()]

        tools = [approval_tool(tool, failure_error_function=None) for tool in (refund, ship, close)]
        agent = Agent(name="Support", model=ScriptedModel([ModelStep.respond(reply)] * 2), tools=tools)
        given = "Go." if calls else await RunState.from_string(agent, SAVED.read_text("utf-8"))
        if deny:
            for item in given.get_interruptions():
                given.reject(item)
        elif not calls:
            given = await resume(given)
        result = await Runner.run(agent, given)
        if not result.interruptions:
            return json.loads(result.final_output)
        SAVED.write_text(result.to_state().to_string(), "utf-8")
        return None

else:
    from langchain.agents import create_agent
    from langchain.tools import ToolRuntime as Given
    from langchain_core.language_models import FakeMessagesListChatModel
    from langchain_core.messages import AIMessage
    from langgraph.checkpoint.memory import InMemorySaver
    from langgraph.types import Command

    from pausemesh.adapters.langchain import ApprovalMiddleware

    class Scripted(FakeMessagesListChatModel):
        def bind_tools(self, *args, **kwargs):
            return self

    async def turn(calls, deny):
        saver, config = InMemorySaver(), {"configurable": {"thread_id": "one"}}
        if not calls:
            saver.storage["one"], writes, blobs = pickle.loads(SAVED.read_bytes())
            saver.writes.update(writes)
            saver.blobs.update(blobs)
        made = [{"id": id, "name": name, "args": args} for id, (name, args) in calls.items()]
        model = Scripted(responses=[AIMessage("", tool_calls=made)] * bool(calls) + [AIMessage("Done.")])
        agent = create_agent(model, TOOLS, middleware=[ApprovalMiddleware()], checkpointer=saver)
        given = {"messages": ["Go."]} if calls else Command(resume=False) if deny else None
        state = agent.invoke(given, config) if "sync" in FRAMEWORK else await agent.ainvoke(given, config)
        if "__interrupt__" not in state:
            return {each.tool_call_id: each.content for each in state["messages"] if each.type == "tool"}
        SAVED.write_bytes(pickle.dumps((saver.storage["one"], dict(saver.writes), dict(saver.blobs))))
        return None


def ran(what):
    with Path("runs").open("a", encoding="utf-8") as runs:
        print(what, file=runs)
    return f"did {what}"


@pausemesh.requires_approval("Refund {order}?", scope="shop", when=lambda amount: amount > 0)
def refund(runtime: Given, order: Annotated[str, "Not the ToolContext"], amount: int = 5) -> str:
    """Pay an order back."""
    if order == "locked":
        raise pausemesh.Refusal("DENIED", "The body's own.")
    if order == "slow":
        print(json.dumps("running"), flush=True)
        sys.stdin.readline()
    return ran(f"refund {order} {amount}")


@pausemesh.requires_approval("Ship on {day}?")
async def ship(day: date) -> str:
    """Send the parcel."""
    return ran(f"ship {day:%d.%m.}")


if "sync" in FRAMEWORK:  # `invoke` takes no async tool.

    @pausemesh.requires_approval("Ship on {day}?")
    def ship(day: date) -> str:
        """Send the parcel."""
        return ran(f"ship {day:%d.%m.}")


@pausemesh.requires_approval("Pay {amount}?")
def pay(amount: int):
    return ran(f"pay {amount}"), amount


@pausemesh.requires_approval("Lock?", wait="1m")
def lock():
    ran("lock")
    return object()


@pausemesh.requires_approval("Unlock?", wait="1m")
def unlock() -> str:
    return ran("unlock")


@pausemesh.requires_approval("Close the books?", key="close")
def close() -> str:
    """Once for all."""
    return ran("close")


def pay_all(amounts: list[int]) -> str:
    """Pay each."""
    return f"paid {sum(pay(amount)[1] for amount in amounts)}"


def lock_and_unlock() -> str:
    """The first result cannot be stored."""
    return lock() and unlock()


TOOLS = [refund, ship, close, pay_all, lock_and_unlock]

for line in sys.stdin:
    try:
        denies = json.loads(line) == "deny"
        reply = asyncio.run(turn({} if denies else json.loads(line), denies))
    except Exception as error:
        reply = f"raised {error}"
    print(json.dumps(reply), flush=True)
