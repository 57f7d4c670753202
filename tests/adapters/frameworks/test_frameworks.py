"""Each adapter with its real framework, in processes that are killed and started again."""

import json
import os
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path
from typing import Annotated

import pytest

import pausemesh
from support.docs import started
from support.releases import FORMAT_2, python_of
from support.scripted_model import eventually

pytestmark = pytest.mark.kills

YES = {"approved": True}
FRAMEWORKS = ["pydantic_ai", "openai_agents", "langchain"]
SUSPEND_MIDWAY = ["pydantic_ai", "langchain"]


@pytest.fixture
def ops():
    with pausemesh.connect(caller=pausemesh.Caller("ops", "approver")) as ops:
        yield ops


@pytest.fixture
def start(tmp_path):
    def start(framework, python=(sys.executable,), variables=None):
        command = [*python, Path(__file__).with_name("agent.py"), framework]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        env = os.environ | {"LANGSMITH_TRACING_V2": "false"} | (variables or {})
        return stack.enter_context(started(command, cwd=tmp_path, env=env, **pipes))

    with ExitStack() as stack:
        yield start


@pytest.fixture
def runs(tmp_path):
    (tmp_path / "runs").touch()
    return lambda: (tmp_path / "runs").read_text("utf-8").splitlines()


def approve_all(ops):
    return len([ops.resume(view.id, YES) for view in ops.list(status="pending").items])


def turn(agent, given=None, **calls):
    print(json.dumps(given or calls), file=agent.stdin, flush=True)
    return json.loads(agent.stdout.readline())


def pending(ops):
    return {view.message: view for view in ops.list(status="pending").items}


def refund(order, **more):
    return "refund", {"order": order, **more}


@pytest.mark.parametrize("framework", ["pydantic_ai", "openai_agents", "langchain", "langchain-sync"])
def test_parallel_calls_run_once_across_a_kill(framework, start, ops, tmp_path):
    def runs():
        return sorted((tmp_path / "runs").read_text("utf-8").splitlines())

    calls = {name: refund(name) for name in ("edited", "denied", "cancelled")}
    calls |= {"free": refund("free", amount=0), "ship": ("ship", {"day": "2030-01-02"})}
    first, second = start(framework), start(framework)
    assert turn(first, **calls) is None
    first.kill()
    asked = pending(ops)
    assert (len(asked), runs()) == (4, ["refund free 0"])
    assert asked["Refund edited?"].action["arguments"] == {"order": "edited", "amount": 5}

    ops.resume(asked["Refund edited?"].id, YES | {"arguments": {"order": "edited", "amount": 3}})
    assert turn(second) is None
    assert (len(pending(ops)), runs()) == (3, ["refund edited 3", "refund free 0"])

    ops.resume(asked["Refund denied?"].id, {"approved": False, "comment": "Too late"})
    ops.cancel(asked["Refund cancelled?"].id)
    ops.resume(asked["Ship on 2030-01-02?"].id, YES)
    told = turn(second)
    assert (told["edited"], told["ship"]) == ("did refund edited 3", "did ship 02.01.")
    assert told["denied"] == "DENIED: It was denied by ops: Too late"
    assert told["cancelled"].startswith("CANCELLED")

    assert turn(second) == told
    assert (pending(ops), runs()) == ({}, ["refund edited 3", "refund free 0", "ship 02.01."])

    # The same content in another tool call is another question. The body's own refusal is no denial.
    assert turn(second, again=refund("edited"), locked=refund("locked")) is None
    asked = pending(ops)
    assert set(asked) == {"Refund edited?", "Refund locked?"}
    ops.resume(asked["Refund locked?"].id, YES)
    raised = turn(second)
    assert raised.startswith("raised")
    assert "The body's own" in raised


@pytest.mark.parametrize("framework", ["pydantic_ai", "openai_agents", "langchain"])
def test_a_lost_or_expired_call_is_reported_to_the_model(framework, start, ops, tmp_path, monkeypatch):
    monkeypatch.setenv("PAUSEMESH_DEFAULT_LEASE", "2s")
    first = start(framework)
    monkeypatch.setenv("PAUSEMESH_DEFAULT_EXPIRY", "1s")
    second = start(framework)
    assert turn(first, slow=refund("slow")) is None
    id = ops.resume(pending(ops)["Refund slow?"].id, YES).id
    assert turn(first) == "running"
    assert turn(second) is None
    first.kill()
    assert ops.wait(id, 60, until="ended").work == "lost"
    assert turn(second)["slow"].startswith("OUTCOME_UNKNOWN")

    assert turn(second, late=refund("late")) is None
    assert {ops.wait(view.id, 60).status for view in pending(ops).values()} <= {"expired"}
    assert turn(second)["late"].startswith("EXPIRED")
    assert not (tmp_path / "runs").exists()


@pytest.mark.parametrize("framework", FRAMEWORKS)
def test_a_reused_tool_call_id_is_a_new_question(framework, start, ops, runs):
    agent = start(framework)
    for count in (1, 2):
        assert turn(agent, call_0=refund("A1")) is None
        assert approve_all(ops) == 1
        assert (turn(agent), len(runs())) == ({"call_0": "did refund A1 5"}, count)
    assert turn(agent, call_0=refund("A1")) is None
    approve_all(ops)
    assert (turn(agent, call_0=refund("A1")), len(pending(ops)), len(runs())) == (None, 1, 2)


@pytest.mark.parametrize("framework", FRAMEWORKS)
def test_a_denial_in_the_framework_withdraws_the_question(framework, start, ops, runs):
    agent = start(framework)
    assert turn(agent, call_0=refund("A1")) is None
    assert turn(agent, "deny") is not None
    (view,) = ops.list().items
    assert (view.status, "denied in the application" in view.reason) == ("cancelled", True)
    assert ("CANCELLED" in turn(agent)["call_0"], runs()) == (True, [])


@pytest.mark.parametrize("framework", FRAMEWORKS)
def test_a_denial_in_the_framework_stops_a_shared_approval(framework, start, ops, runs):
    agent = start(framework)
    assert turn(agent, first=("close", {})) is turn(agent, second=("close", {})) is None
    assert approve_all(ops) == 1
    assert turn(agent, "deny") is not None
    assert (ops.list().items[0].work, runs()) == ("stopped", [])


@pytest.mark.parametrize("framework", SUSPEND_MIDWAY)
def test_the_model_is_told_which_steps_ran_before_a_denial(framework, start, ops):
    agent = start(framework)
    assert (turn(agent, all=("pay_all", {"amounts": [10, 20]})), approve_all(ops), turn(agent)) == (
        None,
        1,
        None,
    )
    ops.resume(pending(ops)["Pay 20?"].id, {"approved": False})
    assert turn(agent)["all"].endswith("did run: Pay 10?")


@pytest.mark.parametrize("framework", SUSPEND_MIDWAY)
def test_equal_calls_in_one_tool_are_separate_questions(framework, start, ops, runs):
    agent = start(framework)
    told = turn(agent, all=("pay_all", {"amounts": [10, 20, 10]}))
    for _ in range(3):
        assert (told, approve_all(ops)) == (None, 1)
        told = turn(agent)
    assert (told, turn(agent), runs()) == ({"all": "paid 40"}, told, ["pay 10", "pay 20", "pay 10"])


@pytest.mark.parametrize("framework", SUSPEND_MIDWAY)
def test_a_step_after_one_that_cannot_be_replayed_waits_for_its_answer(framework, start, ops, runs):
    agent = start(framework)
    assert (turn(agent, both=("lock_and_unlock", {})), approve_all(ops)) == (None, 1)
    print("{}", file=agent.stdin, flush=True)
    eventually(lambda: approve_all(ops), lambda: "The second step never asked.")
    assert (json.loads(agent.stdout.readline()), runs()) == ({"both": "did unlock"}, ["lock", "unlock"])


@pytest.mark.parametrize("framework", FRAMEWORKS)
def test_a_run_suspended_by_format_2_continues(framework, start, ops, runs, tmp_path):
    old, new = start(framework, *python_of(FORMAT_2, tmp_path)), start(framework)
    calls = {name: refund(name) for name in ("done", "approved", "open")}
    assert turn(old, **calls) is None
    asked = pending(ops)
    assert {view.schema_version for view in asked.values()} == {2}
    ops.resume(asked["Refund done?"].id, YES)
    before = (tmp_path / "saved").read_bytes()
    assert turn(old) is None
    (tmp_path / "saved").write_bytes(before)  # As if it was killed before it saved.
    old.kill()
    ops.resume(asked["Refund approved?"].id, YES)

    assert (turn(new), list(pending(ops))) == (None, ["Refund open?"])
    approve_all(ops)
    assert turn(new) == turn(new) == {name: f"did refund {name} 5" for name in calls}
    assert (runs(), len(ops.list().items)) == ([f"refund {name} 5" for name in calls], 3)
    assert turn(new, done=refund("done")) is None


async def test_pydantic_ai_over_ag_ui_handles_reused_ids(ops):
    from pydantic_ai import Agent, DeferredToolRequests
    from pydantic_ai.models.function import DeltaToolCall, FunctionModel
    from pydantic_ai.ui.ag_ui import AGUIAdapter

    from pausemesh.adapters.pydantic_ai import Approvals

    paid = []

    @pausemesh.requires_approval("Pay?")
    def pay() -> None:
        paid.append(True)

    async def stream(messages, info):
        yield {0: DeltaToolCall("pay", "{}", tool_call_id="c")} if len(messages) == 1 else "Done."

    output = [str, DeferredToolRequests]
    agent = Agent(
        FunctionModel(stream_function=stream), tools=[pay], capabilities=[Approvals()], output_type=output
    )

    async def run(approved=None):
        call = {"id": "c", "type": "function", "function": {"name": "pay", "arguments": "{}"}}
        body = {"threadId": "t", "runId": "r", "state": {}, "tools": [], "context": [], "forwardedProps": {}}
        body["messages"] = [{"id": "1", "role": "user", "content": "Pay."}]
        if approved is not None:
            body["messages"].append({"id": "2", "role": "assistant", "toolCalls": [call]})
            body["resume"] = [
                {"interruptId": "int-c", "status": "resolved", "payload": {"approved": approved}}
            ]
        adapter = AGUIAdapter(agent, AGUIAdapter.build_run_input(json.dumps(body).encode()))
        return [event async for event in adapter.run_stream()][-1].outcome.type

    for count in (1, 2):
        assert (await run(), approve_all(ops), await run(True), len(paid)) == (
            "interrupt",
            1,
            "success",
            count,
        )
    assert (await run(), approve_all(ops), await run(False)) == ("interrupt", 1, "success")
    assert (ops.list().items[0].work, len(paid)) == ("stopped", 2)


@pytest.mark.parametrize(
    ("name", "package"),
    [("pydantic_ai", "pydantic_ai"), ("openai_agents", "agents"), ("langchain", "langchain")],
)
def test_without_its_framework_an_adapter_names_the_extra(name, package):
    code = f"import sys; sys.modules[{package!r}] = None; import pausemesh.adapters.{name}"
    said = subprocess.run([sys.executable, "-c", code], capture_output=True, encoding="utf-8").stderr
    assert f"ImportError: This adapter needs an extra: install pausemesh[{name.replace('_', '-')}]" in said


async def test_an_approval_tool_reports_errors_to_the_model(ops):
    from agents import Agent, RunConfig, Runner
    from agents.testing import ScriptedModel, assistant_message, function_call

    from pausemesh.adapters.openai_agents import approval_tool

    def divide(by: int) -> float:
        return 1 / by

    with pytest.raises(TypeError, match="requires_approval"):
        approval_tool(divide)
    gated = pausemesh.requires_approval("Divide?", when=lambda by: by)(divide)
    tool = approval_tool(gated, failure_error_function=lambda context, error: type(error).__name__)
    calls = [function_call("divide", {"by": by}, call_id=f"call-{by}") for by in (0, "many")]
    agent = Agent(name="Sums", model=ScriptedModel([calls, [assistant_message("Sorry.")]]), tools=[tool])
    result = await Runner.run(agent, "Go.", run_config=RunConfig(tracing_disabled=True))
    told = [item["output"] for item in result.to_input_list() if "output" in item]
    assert (told, pending(ops)) == (["ZeroDivisionError", "ModelBehaviorError"], {})


def test_framework_contexts_are_hidden():
    from agents import RunContextWrapper
    from agents.tool_context import ToolContext
    from langchain.tools import InjectedState, InjectedStore, InjectedToolArg, InjectedToolCallId, ToolRuntime
    from langchain_core.runnables import RunnableConfig
    from pydantic_ai import RunContext

    def shown(annotation):
        def tool(given: annotation): ...

        with pytest.raises(pausemesh.Refusal) as raised:
            pausemesh.requires_approval("Go?", scope="shop", wait=0)(tool)("x")
        return raised.value.continuation.action["arguments"]

    markers = InjectedState, InjectedState("user"), InjectedStore(), InjectedToolArg, InjectedToolCallId
    contexts = [RunContext, RunContext[int], RunContextWrapper[int], ToolContext, ToolRuntime[int, dict]]
    contexts += [RunnableConfig, RunnableConfig | None, *(Annotated[str, each] for each in markers)]
    contexts += ["RunContext[Deps]", "ToolRuntime", "Annotated[dict, InjectedState]"]
    assert [each for each in contexts if shown(each)] == []
    assert shown("InjectedDose") == shown(Annotated[str, "A RunContext"]) == {"given": "x"}
