"""What a call, a model or a client finds in a store after a restore has ended its unfinished work."""

import pytest

from pausemesh.adapters.for_models import refusal_message
from pausemesh.core.maintenance import restoring
from pausemesh.core.restored import REASON
from pausemesh.library.call import Gate, GatedCall, ToolStep
from pausemesh.library.worker import Worker
from support.activity import held_call
from support.refusals import refused

YES = {"approved": True}
ACTION = {"name": "refund", "arguments": {"amount": 5}}
STAGES = ["pending", "overdue", "unclaimed", "held", "lost"]
CALLS = {
    "unkeyed": {},
    "keyed": {"key": "k"},
    "a framework's step": {"step": ToolStep("call", "turn", 0, False)},
    "a keyed step": {"key": "k", "step": ToolStep("call", "turn", 0, False)},
}


@pytest.fixture
def gate(agent, clock):
    async def reach(view, waits):
        pass

    return Gate(Worker(agent, print), reach, clock)


@pytest.fixture
def restore_at(store, agent, person, clock):
    """Bring a question to a stage, and restore. Returns its claim, if it has one."""

    async def restore(id, stage):
        claim = None
        if stage not in ("pending", "overdue"):
            await person.resume(id, YES)
        if stage in ("held", "lost"):
            claim = (await agent.claim(id)).claim
        if stage in ("overdue", "lost"):
            clock.advance(days=60)
        if stage == "lost":
            await agent.sweep()
        await restoring.end_unfinished(store.log)
        return claim

    return restore


def refund(**more):
    return GatedCall(**{"message": "Refund?", "origin": {"gate": "test"}, "action": ACTION} | more)


async def asked(gate, call):
    return (await refused("STILL_PENDING", gate.admit(call, 0))).continuation


@pytest.mark.parametrize("stage", STAGES)
@pytest.mark.parametrize("kind", CALLS)
async def test_a_repeat_is_a_new_question_that_says_it_may_have_run(kind, stage, gate, restore_at):
    first = await asked(gate, refund(**CALLS[kind]))
    await restore_at(first.id, stage)
    again = await asked(gate, refund(**CALLS[kind]))
    assert again.id != first.id
    assert again.message.endswith("in which this call was unfinished. It may have run.")


async def test_a_call_that_continues_an_ended_question_asks_again(gate, restore_at):
    first = await asked(gate, refund())
    await restore_at(first.id, "unclaimed")
    assert "It may have run." in (await asked(gate, refund(continues=first.id))).message


@pytest.mark.parametrize("stage", STAGES)
async def test_a_repeat_from_another_conversation_is_warned_too(stage, gate, restore_at):
    await restore_at((await asked(gate, refund(origin={"conversation": "a"}))).id, stage)
    again = await asked(gate, refund(origin={"conversation": "b"}))
    assert again.message.endswith("It may have run. That was in another conversation.")


async def test_the_new_question_runs_once_when_it_is_approved(gate, person, agent, restore_at):
    await restore_at((await asked(gate, refund(key="k"))).id, "held")
    await person.resume((await asked(gate, refund(key="k"))).id, YES)
    claimed = await gate.admit(refund(key="k"), 0)
    await agent.report(claimed.id, claim=claimed.claim, outcome="done", result=1)
    assert (await gate.admit(refund(key="k"), 0)).result == 1


async def test_a_keyed_question_without_an_action_is_asked_again(gate, person, store):
    question = GatedCall(message="Which region?", origin={"gate": "test"}, key="k")
    await person.resume((await refused("STILL_PENDING", gate.answer(question, 0))).continuation.id, "eu")
    await restoring.end_unfinished(store.log)
    assert (
        "It may have run." in (await refused("STILL_PENDING", gate.answer(question, 0))).continuation.message
    )


async def test_a_key_with_other_arguments_is_told_that_it_may_have_run(gate, restore_at):
    await restore_at((await asked(gate, refund(key="k"))).id, "unclaimed")
    conflict = await refused("IDEMPOTENCY_CONFLICT", gate.admit(refund(key="k", message="Other?"), 0))
    assert "may have run" in conflict.message


@pytest.mark.parametrize("stage", STAGES)
async def test_a_client_that_reads_or_claims_is_told(stage, agent, restore_at):
    id = (await agent.pause("Refund?", action=ACTION)).id
    await restore_at(id, stage)
    code = "CANCELLED" if stage in ("pending", "overdue") else "STOPPED"
    refusal = await refused(code, agent.claim(id, takeover=True))
    view = await agent.get(id)
    assert view.reason == REASON
    assert [REASON in text for text in (view.next, refusal.message, refusal_message(refusal))] == [True] * 3


async def test_a_worker_that_comes_back_still_records_its_result(gate, agent, restore_at):
    id = (await asked(gate, refund(key="k"))).id
    await agent.report(id, claim=await restore_at(id, "held"), outcome="done", result=7)
    assert (await gate.admit(refund(key="k"), 0)).result == 7


async def test_a_remembered_approval_is_forgotten(agent, person, store):
    id = (await agent.perform("pause", held_call())).id
    await person.perform("resume", {"id": id, "answer": YES, "remember": "8h"})
    await agent.report(id, claim=(await agent.claim(id)).claim, outcome="done")
    assert await restoring.end_unfinished(store.log) == {"forgotten": 1}
    assert await agent.remembered() == []


async def test_what_has_finished_is_left_alone(agent, person, store):
    denied = await person.resume((await agent.pause("Refund?", action=ACTION)).id, {"approved": False})
    assert await restoring.end_unfinished(store.log) == {}
    assert (await agent.get(denied.id)).version == denied.version


async def test_more_than_a_page_is_ended_with_sound_logs(agent, store):
    for _ in range(130):
        await agent.pause("Which region?")
    assert await restoring.end_unfinished(store.log) == {"cancelled": 130}
    assert await restoring.require_whole(store.log) == 130
