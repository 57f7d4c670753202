import pytest

from pausemesh.core import Caller, Refusal

YES = {"approved": True}


@pytest.fixture
async def pause(agent):
    return await agent.pause("Pay?", action={"name": "pay", "arguments": {"sum": 5}}, approvals=2)


def as_approver(agent, name):
    return agent.acting_as(Caller(name, "approver"))


async def test_two_approvals_need_two_names_and_a_second_click_counts_once(agent, pause):
    assert pause.approved_by == []
    one = await as_approver(agent, "ops").resume(pause.id, YES)
    again = await as_approver(agent, "ops").resume(pause.id, YES)
    assert (one.status, one.first, again.first, again.version) == ("pending", True, False, one.version)
    two = await as_approver(agent, "finance").resume(pause.id, YES)
    assert (two.approved, two.work) == (True, "unclaimed")
    assert [each["name"] for each in two.approved_by] == ["ops", "finance"]


@pytest.mark.parametrize(
    "caller",
    [
        Caller("root", "approver", "cli", verified=False),
        Caller("local", "host", "mcp-form"),
        Caller("local", "unchecked", "rest"),
    ],
)
async def test_routes_without_a_key_can_only_deny(agent, pause, caller):
    await as_approver(agent, "ops").resume(pause.id, YES)
    with pytest.raises(Refusal, match="NOT_ALLOWED"):
        await agent.acting_as(caller).resume(pause.id, YES)
    denied = await agent.acting_as(caller).resume(pause.id, {"approved": False})
    assert (denied.status, denied.approved, denied.work) == ("resumed", False, None)


async def test_arguments_cannot_be_edited_when_several_approve(agent, pause):
    with pytest.raises(Refusal, match="INVALID_ANSWER"):
        await as_approver(agent, "ops").resume(pause.id, YES | {"arguments": {"sum": 500}})
    assert (await agent.get(pause.id)).approved_by == []


async def test_approvals_belong_to_an_approval(agent):
    with pytest.raises(Refusal, match="INVALID_REQUEST"):
        await agent.pause("Which?", approvals=2)
