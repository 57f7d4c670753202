"""Your own A2A agent, whose task needs input until a refund is approved.

With `pausemesh[a2a]`, run `python examples/own_a2a_agent.py [PORT]`, and send it the text "A-17 40".
"""

import asyncio
import sys

import uvicorn
from a2a.helpers import new_text_message
from a2a.server.agent_execution import AgentExecutor, RequestContext
from a2a.server.events import EventQueue
from a2a.server.request_handlers import DefaultRequestHandler
from a2a.server.routes import create_agent_card_routes, create_jsonrpc_routes
from a2a.server.tasks import InMemoryTaskStore
from a2a.types import AgentCard, AgentInterface, UnsupportedOperationError
from refunds import refund, staff_member
from starlette.applications import Starlette

from pausemesh.adapters.a2a_server import ApprovalExecutor

PORT = int(sys.argv[1]) if len(sys.argv) > 1 else 8000


class Refunds(AgentExecutor):
    async def execute(self, context: RequestContext, event_queue: EventQueue) -> None:
        order, amount = context.get_user_input().split()
        await event_queue.enqueue_event(new_text_message(await asyncio.to_thread(refund, order, int(amount))))

    async def cancel(self, context: RequestContext, event_queue: EventQueue) -> None:
        raise UnsupportedOperationError


# In place of Refunds().
executor = ApprovalExecutor(Refunds(), lambda context: staff_member(context.call_context.state["headers"]))

here = AgentInterface(url=f"http://127.0.0.1:{PORT}/", protocol_binding="JSONRPC", protocol_version="1.0")
card = AgentCard(name="Refunds", description="Pays orders back.", version="1", supported_interfaces=[here])
handler = DefaultRequestHandler(executor, InMemoryTaskStore(), card)  # Use a durable store in production.
app = Starlette(routes=[*create_agent_card_routes(card), *create_jsonrpc_routes(handler, "/")])

if __name__ == "__main__":
    uvicorn.run(app, port=PORT)
