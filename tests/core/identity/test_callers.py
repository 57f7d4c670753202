"""Callers beyond the plain agent and approver: hosts, A2A, a bare token, and no authentication."""

import pytest

from pausemesh.core import Caller, Refusal
from pausemesh.core.identity.authority import TOKEN_HOLDER
from support.refusals import refused


@pytest.mark.parametrize(
    "bad",
    [
        {"role": "admin"},
        {"via": "pigeon"},
        *({"name": name} for name in ("", "two\nlines", "\ud800", 7, None)),
        *({"client": client} for client in ("\ud800", 7, ["a"])),
    ],
    ids=ascii,
)
def test_a_caller_that_could_not_go_on_record_is_refused(bad):
    with pytest.raises(Refusal) as caught:
        Caller(**bad)
    assert caught.value.code == "INVALID_REQUEST"


@pytest.mark.parametrize(
    "caller",
    [
        Caller(role="host", via="mcp-form"),
        Caller(role="unchecked", via=None),
        Caller("ops", "approver", None),
    ],
    ids=repr,
)
async def test_only_an_approver_in_person_steers_stops_or_pins(agent, held, caller):
    other = agent.acting_as(caller)
    await refused("NOT_ALLOWED", other.steer(held.id, "Faster"))
    await refused("NOT_ALLOWED", other.stop(held.id))
    await refused("NOT_ALLOWED", other.pin(held.id))


@pytest.mark.parametrize("via", ["rest", "mcp-form"])
async def test_without_authentication_a_person_approves_anyones_request(agent, action, via):
    id = (await agent.pause("Go?", action=action)).id
    assert (await agent.acting_as(Caller("desk", "unchecked", via)).resume(id, {"approved": True})).approved


async def test_an_a2a_caller_answers_its_own_input_without_a_token(agent):
    remote = agent.acting_as(Caller("remote", via="a2a"))
    paused = await remote.pause("Region?")
    assert paused.token is None
    assert (await remote.resume(paused.id, "eu")).answered_by == {"name": "remote", "via": "a2a"}


async def test_a_bare_token_answers_and_does_nothing_else(agent):
    paused, bearer = await agent.pause("Region?"), agent.acting_as(Caller(TOKEN_HOLDER, via="rest"))
    await refused("TOKEN_INVALID", bearer.resume(paused.id, "eu", token="pmt_wrong"))
    await refused("TOKEN_INVALID", bearer.resume("no such id", "eu", token=paused.token))
    await refused("TOKEN_INVALID", bearer.get(paused.id))
    await refused("NOT_ALLOWED", bearer.pause("Another?"))
    assert (await bearer.resume(paused.id, "eu", token=paused.token)).first


async def test_an_approver_lists_every_owners_continuations(agent, stranger, person):
    ids = [(await who.pause("Region?")).id for who in (agent, stranger)]
    assert [view.id for view in (await person.list()).items] == ids[::-1]
