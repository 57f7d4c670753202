"""Who may still approve, and who may only read."""

import httpx
import pytest

import pausemesh
from pausemesh import PolicyFile
from pausemesh.core import Caller, Continuations
from pausemesh.core.identity import keys, revoking
from pausemesh.core.identity.people import Team
from support.cli import cli
from support.http import bearer, serving
from support.inbox import hidden_fields
from support.refusals import refused

DEPLOY, YES = {"name": "deploy", "arguments": {}}, {"approved": True}
SIGN_ON = Team(["*@example.com"])


def rules(*members):
    rule = '[[rule]]\nname = "r"\ndecision = "ask"\ntool = "deploy"\nto = ["oncall"]\napprovals = 2\n'
    return rule + (f"[groups]\noncall = {list(members)}\n" if members else "")


async def test_a_vote_lapses_when_its_approver_leaves_the_policys_group(store, home):
    (file := home / "policy.toml").write_text(rules("ann", "bob", "cat"), encoding="utf-8")
    agent = Continuations(store, policy=PolicyFile(file))
    ann, bob, cat = (agent.acting_as(Caller(name, "approver")) for name in ("ann", "bob", "cat"))
    id = (await agent.pause("Deploy?", action=DEPLOY)).id
    await ann.resume(id, YES)
    file.write_text(rules("bob", "cat"), encoding="utf-8")
    assert (await bob.resume(id, YES)).status == "pending"
    assert [each["name"] for each in (await cat.resume(id, YES)).approved_by] == ["bob", "cat"]


async def test_a_rule_may_name_a_providers_group_before_any_member_has_signed_in(store, home):
    (file := home / "policy.toml").write_text(rules(), encoding="utf-8")
    view = await Continuations(store, policy=PolicyFile(file), team=SIGN_ON).pause("Deploy?", action=DEPLOY)
    assert view.status == "pending"


async def test_with_sign_on_an_asker_must_act_for_an_address_to_rule_that_person_out(store):
    bot = Continuations(store, Caller("bot", acts_for="ann"), team=SIGN_ON)
    await refused("NOT_ALLOWED", bot.pause("Deploy?", action=DEPLOY, self_approval=False))


async def test_a_question_from_before_sign_on_still_rules_out_the_person(store):
    bot = Continuations(store, Caller("bot", acts_for="ann"))
    view = await bot.pause("Deploy?", action=DEPLOY, self_approval=False)
    ann = Continuations(store, Caller("ann@example.com", "approver", vouched_by="sign-on"), team=SIGN_ON)
    await refused("NOT_ALLOWED", ann.resume(view.id, YES))


async def test_revoking_a_key_with_no_address_says_what_it_did_not_end(store, agent):
    await keys.add(store, "cat", "approver")
    id = (await agent.pause("Deploy?", action=DEPLOY)).id
    await agent.acting_as(Caller("cat", "approver")).resume(id, YES)
    done = await revoking.revoke(Continuations(store, team=SIGN_ON), "cat")
    assert (done.not_yet_run, "does not stop them from signing on" in done.warning) == ([id], True)


def test_key_revoke_lists_the_approvals_that_have_not_run():
    cli("key", "add", "cat", "--role", "approver")
    with pausemesh.connect() as bot, pausemesh.connect(caller=Caller("cat", "approver")) as cat:
        id = cat.resume(bot.pause("Deploy?", action=DEPLOY).id, YES).id
    assert f"pausemesh stop {id}" in cli("key", "revoke", "cat").output


@pytest.mark.parametrize(
    ("operation", "body"),
    [
        ("resume", {"answer": "eu"}),
        ("cancel", {}),
        ("claim", {}),
        ("stop", {}),
        ("pin", {}),
        ("steer", {"text": "x"}),
        ("restore", {"into": "/x"}),
        ("waiting", {"seconds": 1}),
    ],
)
async def test_an_auditor_changes_nothing(store, agent, operation, body):
    view = await agent.pause("Region?")
    auditor = agent.acting_as(Caller("local", "auditor"))
    token = {"token": view.token} if operation == "resume" else {}
    await refused("NOT_ALLOWED", auditor.perform(operation, {"id": view.id, **body, **token}))
    await refused("NOT_ALLOWED", auditor.pause("Mine?"))
    await refused("NOT_ALLOWED", auditor.settle([("cancel", {"id": view.id})]))


async def test_an_auditor_reads_everything_over_rest_and_in_the_inbox(store, agent):
    id = (await agent.pause("Deploy?", action=DEPLOY)).id
    _, secret = await keys.add(store, "audit", "auditor")
    async with serving(store) as server, httpx.AsyncClient(base_url=server.url, trust_env=False) as http:
        for path in ("/v1/continuations", f"/v1/continuations/{id}/events", "/v1/audit"):
            assert id in (await http.get(path, headers=bearer(secret))).text
        form = hidden_fields((await http.get("/inbox/sign-in")).text)
        await http.post("/inbox/sign-in", data=form | {"key": secret})
        listed, page = [(await http.get(path)).text for path in ("/inbox", f"/inbox/{id}")]
        assert (id in listed, 'type="checkbox"' in listed, 'name="do"' in page) == (True, False, False)
        denied = await http.post(f"/inbox/{id}", data=hidden_fields(page) | {"do": "deny"})
    assert (denied.status_code, (await agent.get(id)).status) == (403, "pending")
