"""Your own AG-UI app, whose agent is interrupted until a refund is approved.

With `pausemesh[pydantic-ai,ag-ui]`, run `python examples/own_ag_ui_app.py [PORT]`.
"""

import sys

import uvicorn
from pydantic_ai import Agent
from pydantic_ai.models.test import TestModel
from refunds import refund, staff_member
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from pausemesh.adapters.pydantic_ai import ag_ui_response

model = TestModel()  # Put your own here. This one calls the tool, and repeats its result.
agent = Agent(model, tools=[refund])


async def chat(request: Request) -> Response:
    # In place of AGUIAdapter.dispatch_request(request, agent=agent).
    return await ag_ui_response(request, agent, approver=lambda request: staff_member(request.headers))


app = Starlette(routes=[Route("/", chat, methods=["POST"])])

if __name__ == "__main__":
    uvicorn.run(app, port=int(sys.argv[1]) if len(sys.argv) > 1 else 8000)
