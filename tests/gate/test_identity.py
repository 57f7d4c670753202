"""Two calls differ in one thing, and the first is approved. The second never runs, or gets its result."""

import contextlib
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import pausemesh
from pausemesh.adapters.frameworks import Suspended, ToolCall, running
from pausemesh.core import Caller, Refusal
from support.guard import PipeHost, Shop, guard_command
from support.hook import SHELL, event, judged

pytestmark = pytest.mark.slow

YES = {"approved": True}
NAMES = st.text("abAB12 _é", min_size=1, max_size=6).map(lambda name: f"x{name}x")
TWO_NAMES = st.lists(NAMES, min_size=2, max_size=2, unique_by=str.casefold)
WITH_PROCESSES = settings(max_examples=5, suppress_health_check=[HealthCheck.function_scoped_fixture])


@contextlib.contextmanager
def scratch():
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name).resolve()
        store = folder / "home" / "pausemesh.db"
        with (
            pausemesh.connect(store) as mesh,
            pausemesh.connect(store, caller=Caller("ops", "approver")) as ops,
        ):
            yield folder, mesh, ops


def approve_the_open_question(ops):
    (view,) = ops.list(status="pending").items
    ops.resume(view.id, YES)


@dataclass(frozen=True)
class PythonCall:
    key: str | None
    conversation: str | None
    function: str = "deploy"
    question: str = "Go?"
    directory: str = "here"
    tenant: str = "shop"
    approvals: int = 1

    def make(self, folder, mesh, runs):
        """Its result, or its refusal's code."""

        def work(replicas):
            runs.append(self)
            return repr(self)

        work.__qualname__ = f"{self.function}.work"
        options = {
            "key": self.key,
            "scope": self.tenant,
            "approvals": self.approvals,
            "mesh": mesh,
            "wait": 0,
        }
        gated = pausemesh.requires_approval(self.question, **options)(work)
        (folder / self.directory).mkdir(exist_ok=True)
        tool_call = self.conversation and ToolCall(self.conversation, "call_0", "turn")
        with contextlib.chdir(folder / self.directory), running(tool_call):
            try:
                return gated(2)
            except Refusal as refusal:
                return refusal.code
            except Suspended as suspended:
                return suspended.refusal.code


@st.composite
def python_calls(draw):
    differs = draw(
        st.sampled_from(["function", "question", "directory", "conversation", "tenant", "approvals"])
    )
    # A key says that the directory and the conversation do not matter. So does an adapter, of the directory.
    key = None if differs in ("directory", "conversation") else draw(st.sampled_from([None, "k"]))
    conversation = None if differs == "directory" else draw(st.sampled_from([None, "chat"]))
    one, other = (1, draw(st.integers(2, 5))) if differs == "approvals" else draw(TWO_NAMES)
    base = PythonCall(key, conversation)
    return replace(base, **{differs: one}), replace(base, **{differs: other})


@settings(max_examples=120)
@given(python_calls(), st.booleans())
def test_an_approval_of_a_function_serves_no_other_call(calls, first_has_run):
    (first, second), runs = calls, []
    # A call that has run is past being held to higher requirements: a repeat is that same call.
    first_has_run &= first.approvals == second.approvals
    with scratch() as (folder, mesh, ops):
        assert first.make(folder, mesh, runs) == "STILL_PENDING"
        approve_the_open_question(ops)
        if first_has_run:
            assert first.make(folder, mesh, runs) == repr(first)
        assert second.make(folder, mesh, runs) in ("STILL_PENDING", "IDEMPOTENCY_CONFLICT")
        if not first_has_run and first.approvals == second.approvals:
            assert first.make(folder, mesh, runs) == repr(first)
        assert runs == [first] * (first.approvals == second.approvals)


@pytest.mark.parametrize("differs", ["host", "conversation", "directory", "requirements"])
@settings(WITH_PROCESSES, max_examples=2)
@given(hosts=st.permutations(list(SHELL)), names=TWO_NAMES)
def test_an_approval_behind_the_hook_serves_no_other_call(differs, hosts, names):
    with scratch() as (folder, _, ops):

        def push(host=hosts[0], conversation=names[0], directory=names[0]):
            (folder / directory).mkdir(exist_ok=True)
            sent = event(host, folder / directory, SHELL[host], command="git push --force")
            return judged(
                host, sent | {"session_id": conversation}, env={"PAUSEMESH_HOME": str(folder / "home")}
            )[0]

        assert push() == "deny"
        approve_the_open_question(ops)
        if differs == "requirements":
            rule = '[[rule]]\ndecision = "ask"\ncommand = "git push"\napprovals = 2'
            (folder / "home" / "policy.toml").write_text(rule, encoding="utf-8")
            assert push() == "deny"
            assert [(view.work, view.approvals) for view in ops.list().items] == [
                (None, 2),
                ("stopped", None),
            ]
        else:
            assert push(**{differs: hosts[1] if differs == "host" else names[1]}) == "deny"
            assert push() != "deny"


@WITH_PROCESSES
@given(variable=st.sampled_from(["DATABASE_URL", "AWS_PROFILE", "stage"]), values=TWO_NAMES)
def test_an_approval_behind_the_guard_serves_no_other_environment(variable, values):
    with scratch() as (folder, _, ops):
        shop = Shop(folder)

        def refund(value, conversation):
            env = {
                "PAUSEMESH_HOME": str(folder / "home"),
                variable: value,
                "CLAUDE_CODE_SESSION_ID": conversation,
            }
            with PipeHost(guard_command("--", *shop.command, wait="0s"), env=env) as host:
                host.call("refund", {"amount": 40})
            return len(shop.ran("refund"))

        assert refund(values[0], "one") == 0
        approve_the_open_question(ops)
        assert refund(values[1], "one") == 0
        assert refund(values[0], "two") == 1
