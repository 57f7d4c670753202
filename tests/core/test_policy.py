from datetime import timedelta

import pytest

from pausemesh.core import Caller, Continuations, Refusal
from pausemesh.policy.file import PolicyFile

POLICY = """
default = "deny"

[[rule]]
name = "large"
decision = "ask"
tool = "refund"
when = { properties = { amount = { minimum = 500 } } }
approvals = 2
expires_in = "1h"
claim_within = "5m"

[[rule]]
name = "huge"
decision = "deny"
tool = "refund"
when = { properties = { amount = { minimum = 9000 } } }
message = "Finance does those."
"""


@pytest.fixture
def file(tmp_path):
    (path := tmp_path / "policy.toml").write_text(POLICY, encoding="utf-8")
    return path


@pytest.fixture
def agent(store, file):
    return Continuations(store, policy=PolicyFile(file))


def refund(amount):
    return {"name": "refund", "arguments": {"amount": amount}}


def approver(agent, name):
    return agent.acting_as(Caller(name, "approver"))


async def test_a_denied_action_is_refused_and_nothing_is_stored(agent):
    with pytest.raises(Refusal, match=r'NOT_ALLOWED.*"huge". Finance does those'):
        await agent.pause("Refund?", action=refund(9000))
    assert not (await agent.list(status="all")).items


async def test_a_question_asked_outright_is_never_skipped_or_denied_by_default(agent):
    view = await agent.pause("Refund?", action=refund(5))
    assert (view.status, view.demands, view.schema_version) == ("pending", None, 1)


async def test_an_asker_adds_to_the_rules_and_lifts_nothing(agent, clock):
    less = await agent.pause("Refund?", action=refund(600), approvals=1, expires_in="2d")
    assert (less.approvals, less.demands) == (2, [{"rule": "large", "approvals": 2}])
    assert less.expires_at - less.created_at == timedelta(hours=1)
    more = await agent.pause("Refund?", action=refund(600), approvals=3, expires_in="1m")
    assert more.needs == [{"approvals": 3}, {"approvals": 2, "rule": "large"}]
    assert (more.approvals, more.expires_at - more.created_at) == (3, timedelta(minutes=1))


async def test_a_later_change_of_the_policy_lifts_no_demand(agent, file, clock):
    view = await agent.pause("Refund?", action=refund(600))
    file.write_text("", encoding="utf-8")
    assert (await agent.pause("Refund?", action=refund(600))).approvals is None
    assert (await approver(agent, "ann").resume(view.id, {"approved": True})).status == "pending"
    assert (await approver(agent, "bob").resume(view.id, {"approved": True})).work == "unclaimed"
    clock.advance(minutes=5)
    assert (await agent.get(view.id)).work == "stopped"


@pytest.mark.parametrize(("amount", "cause"), [(600, "other approvals"), (9000, "denies")])
async def test_an_edit_cannot_slip_under_another_rule(agent, amount, cause):
    view, ann = await agent.pause("Refund?", action=refund(5)), approver(agent, "ann")
    with pytest.raises(Refusal, match=cause):
        await ann.resume(view.id, {"approved": True, "arguments": {"amount": amount}})
    assert (await ann.resume(view.id, {"approved": True, "arguments": {"amount": 6}})).action == refund(6)


async def test_a_broken_policy_blocks_actions_and_leaves_other_questions_and_denials(agent, file):
    view = await agent.pause("Refund?", action=refund(5), call="c")
    file.write_text("\ndefault = allow", encoding="utf-8")
    with pytest.raises(Refusal, match=r"NOT_ALLOWED.*line 2"):
        await agent.pause("Refund?", action=refund(5), call="c")
    assert (await agent.pause("Which region?")).status == "pending"
    assert (await approver(agent, "ann").resume(view.id, {"approved": False})).approved is False
