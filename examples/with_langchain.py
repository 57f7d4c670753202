"""A LangChain agent whose tool needs an approval. The graph is interrupted until it has one.

With `pausemesh[langchain]`, run `python examples/with_langchain.py`, and answer where it says. With a
durable checkpointer nothing has to wait: any later process can call `agent.invoke(None, config)`.
"""

from typing import Any, Self
from uuid import uuid4

from langchain.agents import create_agent
from langchain_core.language_models import FakeMessagesListChatModel
from langchain_core.messages import AIMessage, HumanMessage
from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.memory import InMemorySaver

import pausemesh
from pausemesh.adapters.langchain import ApprovalMiddleware


@pausemesh.requires_approval("Refund {amount} on {order}?")
def refund(order: str, amount: int) -> str:
    """Pay an order back."""
    print(f"Refunding {amount} on {order}")
    return f"Refunded {amount}"


class Scripted(FakeMessagesListChatModel):
    """In place of your model."""

    def bind_tools(self, *args: Any, **kwargs: Any) -> Self:
        return self


call = {"name": "refund", "args": {"order": "A1", "amount": 40}, "id": "call-1"}
model = Scripted(responses=[AIMessage("", tool_calls=[call]), AIMessage("That is all.")])
agent = create_agent(model, [refund], middleware=[ApprovalMiddleware()], checkpointer=InMemorySaver())
config: RunnableConfig = {"configurable": {"thread_id": uuid4().hex}}

state = agent.invoke({"messages": [HumanMessage("Refund order A1.")]}, config)
with pausemesh.connect() as mesh:
    while interrupts := state.get("__interrupt__"):
        mesh.wait(interrupts[0].value["pausemesh"])
        state = agent.invoke(None, config)
print(state["messages"][-2].content)  # What the model was told.
