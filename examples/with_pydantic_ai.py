"""A Pydantic AI agent whose tool needs an approval. No process waits for it.

With `pausemesh[pydantic-ai]`, run `python examples/with_pydantic_ai.py`, answer, and run it again.
"""

import pickle
from pathlib import Path

from pydantic_ai import Agent, DeferredToolRequests
from pydantic_ai.models.test import TestModel

import pausemesh
from pausemesh.adapters.pydantic_ai import Approvals, results

SAVED = Path("refund-run.pickle")


@pausemesh.requires_approval("Refund {amount} on {order}?")
def refund(order: str, amount: int) -> str:
    """Pay an order back."""
    print(f"Refunding {amount} on {order}")
    return f"Refunded {amount}"


model = TestModel()  # Put your own here. This one calls the tool, and repeats its result.
agent = Agent(model, tools=[refund], capabilities=[Approvals()], output_type=[str, DeferredToolRequests])

if SAVED.exists():
    messages, requests = pickle.loads(SAVED.read_bytes())
    result = agent.run_sync(message_history=messages, deferred_tool_results=results(requests))
else:
    result = agent.run_sync("Refund the order.")

if isinstance(result.output, DeferredToolRequests):
    SAVED.write_bytes(pickle.dumps((result.all_messages(), result.output)))
    print("Suspended. Run this again once it is answered.")
else:
    SAVED.unlink(missing_ok=True)
    print(result.output)
