import pytest

from pausemesh.core import Caller
from support.refusals import refused

YES = {"approved": True}


@pytest.mark.parametrize(
    "caller",
    [
        Caller(),
        Caller(role="host"),
        Caller(role="host", via=None),
        Caller(via="mcp-form"),
        Caller(via="a2a"),
        Caller(role="unchecked", via=None),
        Caller(role="approver"),
        Caller("ops", "approver", via=None),
    ],
    ids=repr,
)
async def test_neither_a_model_nor_the_asker_can_approve(agent, action, caller):
    p = await agent.pause("Delete?", action=action)
    assert p.token is None
    await refused("NOT_ALLOWED", agent.acting_as(caller).resume(p.id, YES))
    assert (await agent.get(p.id)).status == "pending"


@pytest.mark.parametrize(
    "caller", [Caller("ops", "approver", "cli"), Caller("local", "host", "mcp-form")], ids=repr
)
async def test_the_record_says_who_approved_and_how(agent, action, caller):
    p = await agent.pause("Delete?", action=action)
    view = await agent.acting_as(caller).resume(p.id, YES)
    assert (view.approved, view.answered_by) == (True, {"name": caller.name, "via": caller.via})


async def test_an_input_cannot_carry_an_action(agent, action):
    await refused("INVALID_REQUEST", agent.pause("Delete?", kind="input", action=action))


async def test_a_token_opens_only_the_resume_of_its_own_continuation(agent, stranger):
    p, other = await agent.pause("Which?"), await agent.pause("Other?")
    await refused("NOT_ALLOWED", agent.resume(p.id, "eu"))
    await refused("TOKEN_INVALID", agent.resume(p.id, "eu", token=other.token))
    await refused("NOT_FOUND", stranger.resume(p.id, "eu", token=other.token))
    assert (await stranger.resume(p.id, "eu", token=p.token)).answered_by["via"] == "token"
    assert (
        await refused("ALREADY_RESUMED", stranger.resume(p.id, "us", token=p.token))
    ).continuation.answer == "eu"
    await refused("NOT_FOUND", stranger.get(p.id))


async def test_another_owners_continuation_looks_like_none(stranger, held):
    missing = await refused("NOT_FOUND", stranger.get("0" * 20))
    for call in (
        stranger.get,
        stranger.wait,
        stranger.history,
        stranger.cancel,
        stranger.claim,
        stranger.stop,
        stranger.resolve,
    ):
        assert (await refused("NOT_FOUND", call(held.id))).to_json() == missing.to_json()
    await refused("NOT_FOUND", stranger.report(held.id, claim=held.claim, outcome="done"))
    assert (await stranger.list(status="all")).items == []


async def test_approvers_do_no_work_and_agents_do_not_steer(agent, person, held):
    await refused("NOT_ALLOWED", person.pause("Which?"))
    await refused("NOT_ALLOWED", person.claim(held.id))
    await refused("NOT_ALLOWED", person.report(held.id, claim=held.claim, outcome="done"))
    await refused("NOT_ALLOWED", agent.steer(held.id, "Faster"))
    await refused("NOT_ALLOWED", agent.stop(held.id))
