"""An agent of the OpenAI Agents SDK whose tool needs an approval. No process waits for it.

With `pausemesh[openai-agents]`, run `python examples/with_openai_agents.py`, answer, and run it again.
"""

import asyncio
from pathlib import Path
from uuid import uuid4

from agents import Agent, Runner, RunResult, RunState, set_tracing_disabled
from agents.testing import ModelCall, ModelStep, ScriptedModel, assistant_message, function_call

import pausemesh
from pausemesh.adapters.openai_agents import approval_tool, resume

SAVED = Path("refund-run.json")


@pausemesh.requires_approval("Refund {amount} on {order}?")
def refund(order: str, amount: int) -> str:
    """Pay an order back."""
    print(f"Refunding {amount} on {order}")
    return f"Refunded {amount}"


def reply(call: ModelCall) -> ModelStep:
    """In place of your model: it calls the tool, and repeats its result."""
    if "output" in call.input[-1]:
        return ModelStep([assistant_message(call.input[-1]["output"])])
    return ModelStep([function_call("refund", {"order": "A1", "amount": 40}, call_id=uuid4().hex)])


async def run(saved: str | None) -> RunResult:
    model = ScriptedModel([ModelStep.respond(reply)] * 2)
    agent = Agent(name="Support", model=model, tools=[approval_tool(refund)])
    if saved is None:
        return await Runner.run(agent, "Refund order A1.")
    state = await RunState.from_string(agent, saved)
    return await Runner.run(agent, await resume(state))


set_tracing_disabled(True)
result = asyncio.run(run(SAVED.read_text(encoding="utf-8") if SAVED.exists() else None))
if result.interruptions:
    SAVED.write_text(result.to_state().to_string(), encoding="utf-8")
    print("Suspended. Run this again once it is answered.")
else:
    SAVED.unlink(missing_ok=True)
    print(result.final_output)
