"""A user's own server, as a program: `shop.py FOLDER` on stdio, or `shop.py FOLDER PORT` for all protocols.

The bearer token is the user's name, and those at example.com may approve. Each run of a function adds a line
to FOLDER/ran. The order's name chooses what else happens.
"""

import asyncio
import json
import os
import sys
from pathlib import Path

from mcp.server.mcpserver import Context, MCPServer

import pausemesh
from pausemesh.adapters.mcp_server import add_approval_tool

FOLDER = Path(sys.argv[1])
SECRET = "the password of the database"


def ran(*what):
    with (FOLDER / "ran").open("a", encoding="utf-8") as file:
        print(json.dumps(what), file=file)


@pausemesh.requires_approval("Refund {amount} on {order}?", wait=os.environ.get("WAIT", 0), note="Internal.")
def refund(order: str, amount: int) -> str:
    """Pay an order back."""
    ran(order, amount)
    if order == "broken":
        raise RuntimeError(SECRET)
    return f"Refunded {amount}"


@pausemesh.requires_approval("Close {account}?", key="close:{account}", wait=0)
async def close(account: str) -> dict[str, str]:
    ran(account)
    return {"closed": account}


@pausemesh.requires_approval("Wire {amount}?", approvals=2, self_approval=False, scope="", wait=0)
async def wire(amount: int, ctx: Context) -> str:
    ran(ctx.protocol_version is not None, amount)
    return "Wired"


def staff(headers):
    name = headers.get("x-staff") or headers.get("authorization", "").removeprefix("Bearer ")
    return name if name.endswith(("@example.com", "@partner.test")) else None


def mcp_server(approver):
    from mcp.server.request_state import RequestStateSecurity

    server = MCPServer("shop", request_state_security=RequestStateSecurity(keys=["k" * 32]))
    for function in (refund, close, wire):
        add_approval_tool(server, function, approver)
    return server


def ag_ui_route():
    from pydantic_ai import Agent
    from pydantic_ai.messages import ToolReturnPart, UserPromptPart
    from pydantic_ai.models.function import DeltaToolCall, FunctionModel
    from starlette.routing import Route

    from pausemesh.adapters.pydantic_ai import Approvals, ag_ui_response

    async def model(messages, info):
        """Makes the calls that the user's message lists as JSON, and then repeats what it is told."""
        parts = messages[-1].parts
        if any(isinstance(part, ToolReturnPart) for part in parts):
            told = (part.content for part in parts if isinstance(part, ToolReturnPart | UserPromptPart))
            yield " ".join(map(str, told))
            return
        for index, (name, arguments) in enumerate(json.loads(parts[-1].content)):
            yield {index: DeltaToolCall(name, json.dumps(arguments), tool_call_id=f"call:{index}")}

    def careful(order: str, amount: int) -> str:
        try:
            return refund(order, amount)
        except Exception:
            return "It went wrong."

    def make_agent(**options):
        agent = Agent(FunctionModel(stream_function=model), tools=[refund, close, careful], **options)
        agent.tool_plain(name="native", requires_approval=True)(lambda: "Native ran")
        return agent

    agents = {"plain": make_agent(), "with-approvals": make_agent(capabilities=[Approvals()])}

    async def approver(request):
        return staff(request.headers)

    async def chat(request):
        return await ag_ui_response(request, agents[request.query_params.get("agent", "plain")], approver)

    return Route("/ag-ui", chat, methods=["POST"])


def a2a_routes(port):
    from a2a.helpers import new_task_from_user_message, new_text_message, new_text_part
    from a2a.server.agent_execution import AgentExecutor
    from a2a.server.request_handlers import DefaultRequestHandler
    from a2a.server.routes import create_agent_card_routes, create_jsonrpc_routes
    from a2a.server.tasks import TaskStore, TaskUpdater
    from a2a.types import AgentCard, AgentInterface, Task

    from pausemesh.adapters.a2a_server import ApprovalExecutor

    class Files(TaskStore):
        """Durable, and unlike the SDK's stores it lets every user reach every task."""

        async def save(self, task, context):
            (FOLDER / f"{task.id}.task").write_bytes(task.SerializeToString())

        async def get(self, task_id, context):
            file = FOLDER / f"{task_id}.task"
            return Task.FromString(file.read_bytes()) if file.exists() else None

        list = delete = None

    class Refunds(AgentExecutor):
        """The text is a style, and then orders and amounts. The request's metadata may multiply those."""

        async def execute(self, context, event_queue):
            style, *words = context.get_user_input().split()
            factor = int(context.metadata.get("factor", 1))
            calls = [(order, int(n) * factor) for order, n in zip(words[::2], words[1::2], strict=True)]
            if style == "message":
                await event_queue.enqueue_event(new_text_message(" ".join(refund(*each) for each in calls)))
                return
            await event_queue.enqueue_event(new_task_from_user_message(context.message))
            task, results = TaskUpdater(event_queue, context.task_id, context.context_id), []
            await task.start_work()
            try:
                if style == "group":
                    async with asyncio.TaskGroup() as group:
                        running = group.create_task(asyncio.to_thread(refund, *calls[0]))
                    results = [running.result()]
                else:
                    results = [await asyncio.to_thread(refund, *each) for each in calls]
            except BaseException:
                if style != "swallow":
                    raise
            finally:
                await task.add_artifact([new_text_part(" ".join(results))]) if results else None
                await task.complete()

        async def cancel(self, context, event_queue):
            raise NotImplementedError(SECRET)

    url = f"http://127.0.0.1:{port}/a2a"
    card = AgentCard(
        name="Shop",
        capabilities={"streaming": True},
        supported_interfaces=[AgentInterface(url=url, protocol_binding="JSONRPC", protocol_version="1.0")],
    )
    executor = ApprovalExecutor(Refunds(), lambda context: staff(context.call_context.state["headers"]))
    handler = DefaultRequestHandler(executor, Files(), card)
    return [*create_agent_card_routes(card), *create_jsonrpc_routes(handler, "/a2a")]


def serve(port):
    import uvicorn
    from starlette.authentication import AuthCredentials, AuthenticationBackend, SimpleUser
    from starlette.middleware.authentication import AuthenticationMiddleware

    class ByName(AuthenticationBackend):
        async def authenticate(self, connection):
            name = connection.headers.get("authorization", "").removeprefix("Bearer ")
            return (AuthCredentials(), SimpleUser(name)) if name else None

    app = mcp_server(lambda context: staff(context.headers)).streamable_http_app()
    app.router.routes += [ag_ui_route(), *a2a_routes(port)]
    app.add_middleware(AuthenticationMiddleware, backend=ByName())
    uvicorn.run(app, port=port, access_log=False)


if __name__ == "__main__":
    (FOLDER / "pid").write_text(str(os.getpid()), encoding="ascii")
    serve(int(sys.argv[2])) if len(sys.argv) > 2 else mcp_server(None).run()
