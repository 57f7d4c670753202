"""Functions, agents and executors of other shapes than those in shop.py, each served in this process."""

import asyncio
import functools
import json
from contextlib import asynccontextmanager
from typing import Annotated
from uuid import uuid4

import agents
import httpx
import pytest
from a2a.helpers import new_text_message
from a2a.server.agent_execution import AgentExecutor
from a2a.server.context import ServerCallContext
from a2a.server.request_handlers import DefaultRequestHandler
from a2a.server.tasks import InMemoryTaskStore
from a2a.types import AgentCard, SendMessageRequest
from agents.testing import ScriptedModel, assistant_message, function_call
from google.protobuf.json_format import MessageToDict, ParseDict
from langchain.agents import create_agent
from langchain_core.language_models import FakeMessagesListChatModel
from langchain_core.messages import AIMessage
from mcp.server.mcpserver import MCPServer, Resolve
from pydantic import Field
from pydantic_ai import Agent, DeferredToolRequests
from pydantic_ai.models.test import TestModel
from starlette.applications import Starlette
from starlette.routing import Route

import pausemesh
from pausemesh.adapters import frameworks
from pausemesh.adapters.a2a_server import ApprovalExecutor
from pausemesh.adapters.apps import AppClient
from pausemesh.adapters.langchain import ApprovalMiddleware
from pausemesh.adapters.mcp_server import add_approval_tool
from pausemesh.adapters.openai_agents import approval_tool
from pausemesh.adapters.pydantic_ai import Approvals, ag_ui_response
from support.ag_ui import cancelled, events_of, interrupts
from support.apps import ANN, BOB
from support.mcp import MODERN, OLDER, Person, connect

YES, NO = {"answer": {"approved": True}}, {"answer": {"approved": False}}


@pytest.fixture
def mesh(tmp_path):
    with pausemesh.connect(tmp_path / "pausemesh.db") as mesh:
        yield mesh


@pytest.fixture
def gated(mesh):
    return functools.partial(pausemesh.requires_approval, mesh=mesh, wait=0)


@pytest.fixture
def ran():
    return []


@pytest.fixture
def refund(gated, ran):
    @gated("Refund {amount}?")
    async def refund(amount: int) -> str:
        await asyncio.sleep(0.2)  # Long enough for a call beside it to suspend.
        ran.append(amount)
        return "Refunded"

    return refund


async def call_tool(function, arguments, revision=MODERN):
    server = MCPServer("shop")
    add_approval_tool(server, function, name="tool")
    async with connect(server, revision, person=Person({"decision": "approve"})) as client:
        return (await client.call_tool("tool", arguments)).content[0].text


@pytest.mark.filterwarnings("ignore:The 'alias' attribute")
async def test_an_mcp_parameter_may_have_an_alias(gated):
    @gated("Send?")
    def send(sender: Annotated[str, Field(alias="from")], schema: str) -> str:
        return f"{sender} {schema}"

    assert await call_tool(send, {"from": "ann", "schema": "v1"}) == "ann v1"


async def test_a_plain_decorator_may_wrap_an_async_mcp_tool(refund):
    @functools.wraps(refund)
    def logged(**arguments):
        return refund(**arguments)

    assert await call_tool(logged, {"amount": 1}) == "Refunded"


@pytest.mark.parametrize(("revision", "said"), [(OLDER[0], "shop"), (MODERN, "Not run: it waits")])
async def test_an_mcp_tool_with_a_resolver_asks_where_it_can(gated, revision, said):
    def database() -> str:
        return "shop"

    @gated("Drop it?")
    def drop(name: Annotated[str, Resolve(database)]) -> str:
        return name

    assert (await call_tool(drop, {}, revision)).startswith(said)


async def test_an_mcp_tool_that_ran_without_asking_is_not_said_not_to_have_run(gated):
    @gated("Go?", when=lambda: False)
    def go() -> str:
        raise pausemesh.Refusal("DENIED", "A call in its body was denied.")

    assert await call_tool(go, {}) == "Error executing tool tool"


async def test_a_form_that_expires_is_not_said_to_have_been_answered(gated):
    server = MCPServer("shop")
    add_approval_tool(server, gated("Go?", expires_in="1s")(lambda: None), name="go")
    async with connect(server, OLDER[0], person=Person(asyncio.Event().wait)) as client:
        assert (await client.call_tool("go", {})).content[-1].text.startswith("Expired")


def test_a_client_is_not_told_which_of_the_servers_files_changed():
    with frameworks.running(frameworks.ToolCall("", None, "", client=AppClient("client"))):
        refusal = frameworks.as_gate_refusal(pausemesh.Refusal("WORKSPACE_CHANGED", "It changed: plans.txt."))
    assert "plans.txt" not in str(refusal)


async def run_ag_ui(agent, body=None, **options):
    async def chat(request):
        return await ag_ui_response(request, agent, **options)

    transport = httpx.ASGITransport(Starlette(routes=[Route("/", chat, methods=["POST"])]))
    first = {"threadId": "t", "runId": "r", "messages": [{"id": "1", "role": "user", "content": "Go."}]}
    async with httpx.AsyncClient(transport=transport) as http:
        return events_of(await http.post("http://127.0.0.1/", json=first | (body or {})))


@pytest.mark.parametrize(("user", "status"), [(ANN, "cancelled"), (BOB, "pending")])
async def test_an_ag_ui_question_belongs_to_the_user_id(mesh, refund, user, status):
    agent = Agent(TestModel(), tools=[refund])
    (interrupt,) = interrupts(await run_ag_ui(agent, user_id=ANN))
    call = {"id": interrupt["toolCallId"], "function": {"name": "refund", "arguments": '{"amount": 0}'}}
    messages = [
        {"id": "1", "role": "user", "content": "Go."},
        {"id": "2", "role": "assistant", "toolCalls": [call | {"type": "function"}]},
    ]
    await run_ag_ui(agent, {"messages": messages, "resume": [cancelled(interrupt["id"])]}, user_id=user)
    view = mesh.get(interrupt["metadata"]["pausemesh"]["id"])
    assert (view.status, view.origin["client"]) == (status, ANN)


async def test_the_log_says_what_an_agent_with_output_validators_needs(refund, caplog):
    agent = Agent(TestModel(), tools=[refund])
    agent.output_validator(lambda output: output)
    assert (await run_ag_ui(agent))[-1]["type"] == "RUN_ERROR"
    assert "Add `DeferredToolRequests`" in caplog.text


@asynccontextmanager
async def a2a_task(work):
    """Starts a task that awaits `work`. Yields it, and a function that replies to it with a data part."""

    class Executor(AgentExecutor):
        async def execute(self, context, event_queue):
            await work()
            await event_queue.enqueue_event(new_text_message("Done."))

        async def cancel(self, context, event_queue):
            raise NotImplementedError

    executor = ApprovalExecutor(Executor(), lambda _: ANN)
    handler = DefaultRequestHandler(executor, InMemoryTaskStore(), AgentCard(name="Shop"))

    async def send(part, **fields):
        message = {"messageId": uuid4().hex, "role": "ROLE_USER", "parts": [part], **fields}
        request = ParseDict({"message": message}, SendMessageRequest())
        return MessageToDict(await handler.on_message_send(request, ServerCallContext()))

    try:
        task = await send({"text": "Go."})
        yield task, lambda data: send({"data": data}, taskId=task["id"])
    finally:
        await handler.aclose()


async def test_a_waiting_call_does_not_cancel_an_approved_one_beside_it(refund, ran):
    async def work():
        async with asyncio.TaskGroup() as group:
            group.create_task(refund(1))
            group.create_task(refund(2))

    async with a2a_task(work) as (_, reply):
        await reply(YES)
        task = await reply(YES)
    assert (task["status"]["state"], sorted(ran)) == ("TASK_STATE_COMPLETED", [1, 2])


async def test_a_rejected_task_leaves_no_question_open(mesh, refund):
    async with a2a_task(lambda: asyncio.gather(refund(1), refund(2))) as (_, reply):
        await reply(NO)
    assert sorted(view.status for view in mesh.list(status="all").items) == ["cancelled", "resumed"]


@pytest.fixture
def two_refunds(refund):
    async def work():
        await refund(1)
        await refund(2)

    return work


async def test_a_rejected_task_names_the_calls_that_did_run(two_refunds):
    async with a2a_task(two_refunds) as (_, reply):
        await reply(YES)
        assert "did run: Refund 1?" in json.dumps((await reply(NO))["status"])


async def test_a_double_click_that_names_its_question_does_not_approve_the_next(two_refunds, ran):
    async with a2a_task(two_refunds) as (task, reply):
        yes = YES | {"id": task["metadata"]["pausemesh"]["id"]}
        await asyncio.gather(reply(yes), reply(yes))
        assert ((await reply(yes))["status"]["state"], ran) == ("TASK_STATE_INPUT_REQUIRED", [1])


async def test_a_reply_that_waited_behind_another_does_not_approve_the_next(two_refunds, ran):
    async with a2a_task(two_refunds) as (_, reply):
        await asyncio.gather(reply(YES), reply(YES))
        assert ((await reply(YES | {"id": "other"}))["status"]["state"], ran) == (
            "TASK_STATE_INPUT_REQUIRED",
            [1],
        )


async def test_a_langchain_agent_with_its_middleware_pauses_the_task_that_runs_it(gated, ran):
    @gated("Pay?")
    def pay() -> str:
        """Pay."""
        ran.append(1)
        return "Paid"

    class Scripted(FakeMessagesListChatModel):
        def bind_tools(self, *args, **kwargs):
            return self

    def run():
        moves = [AIMessage("", tool_calls=[{"name": "pay", "args": {}, "id": "call-1"}]), AIMessage("Done.")]
        agent = create_agent(Scripted(responses=moves), [pay], middleware=[ApprovalMiddleware()])
        return agent.ainvoke({"messages": ["Go."]})

    async with a2a_task(run) as (task, reply):
        assert task["status"]["state"] == "TASK_STATE_INPUT_REQUIRED"
        assert ((await reply(YES))["status"]["state"], ran) == ("TASK_STATE_COMPLETED", [1])


async def test_an_openai_agent_with_its_tool_pauses_the_task_that_runs_it(refund, ran):
    def run():
        moves = [[function_call("refund", '{"amount": 1}', call_id="call-1")], [assistant_message("Done.")]]
        agent = agents.Agent("shop", model=ScriptedModel(moves), tools=[approval_tool(refund)])
        return agents.Runner.run(agent, "Go.", run_config=agents.RunConfig(tracing_disabled=True))

    async with a2a_task(run) as (task, reply):
        assert task["status"]["state"] == "TASK_STATE_INPUT_REQUIRED"
        assert ((await reply(YES))["status"]["state"], ran) == ("TASK_STATE_COMPLETED", [1])


async def test_an_agent_with_approvals_pauses_the_task_that_runs_it(refund, ran):
    output = [str, DeferredToolRequests]
    agent = Agent(TestModel(), tools=[refund], capabilities=[Approvals()], output_type=output)
    async with a2a_task(lambda: agent.run("Go.")) as (task, reply):
        assert task["status"]["state"] == "TASK_STATE_INPUT_REQUIRED"
        assert ((await reply(YES))["status"]["state"], ran) == ("TASK_STATE_COMPLETED", [0])
