import pytest

from pausemesh.core import Caller, Continuations, lifecycle
from pausemesh.core.identity import keys, people, revoking, sign_ins
from pausemesh.core.identity.answering import permission
from pausemesh.policy.file import PolicyFile
from support.refusals import race, refused

POLICY = """
[groups]
oncall = ["Ann@example.com", "bob@example.com"]
leads = ["cat@example.com", "ann@example.com", "architects"]

[[rule]]
name = "deploys"
decision = "ask"
tool = ["deploy", "migrate"]
to = ["oncall"]

[[rule]]
name = "schema"
decision = "ask"
tool = "migrate"
to = "leads"

[[rule]]
name = "payments"
decision = "ask"
tool = "pay"
via = "inbox"
"""
YES = {"approved": True}


@pytest.fixture
def file(tmp_path):
    (path := tmp_path / "policy.toml").write_text(POLICY, encoding="utf-8")
    return path


@pytest.fixture
def agent(store, file):
    return Continuations(store, Caller("bot", acts_for="bob@example.com"), policy=PolicyFile(file))


@pytest.fixture
def as_(agent):
    def acting(name, via="rest", vouched_by="sign-on", **more):
        name = name if "@" in name or vouched_by != "sign-on" else f"{name}@example.com"
        return agent.acting_as(Caller(name, "approver", via, vouched_by=vouched_by, **more))

    return acting


def action(name):
    return {"name": name, "arguments": {"n": 1}}


async def test_only_those_whom_a_rule_names_approve_and_others_can_only_deny(agent, as_):
    view = await agent.pause("Deploy?", action=action("deploy"), to="cat@example.com, ann@example.com")
    assert [need.get("rule") for need in view.needs] == [None, "deploys"]
    for other in (as_("intern"), as_("ann", verified=False), as_("oncall", vouched_by="key oncall")):
        assert set(permission(other.caller, await other.get(view.id)).may) == {"deny"}
        assert "by oncall" in (await refused("NOT_ALLOWED", other.resume(view.id, YES))).message
    assert (await as_("intern").resume(view.id, {"approved": False})).approved is False


async def test_an_approval_counts_for_every_demand_that_it_serves(agent, as_):
    both = await agent.pause("Migrate?", action=action("migrate"))
    assert (await as_("ANN").resume(both.id, YES)).work == "unclaimed"
    each = await agent.pause("Migrate?", action=action("migrate"))
    half = await as_("bob").resume(each.id, YES | {"comment": "Off hours."})
    assert (half.status, half.needs) == ("pending", [{"approvals": 1, "rule": "schema", "to": ["leads"]}])
    assert (await as_("Bob", "slack", vouched_by="sign-on").resume(each.id, YES)).first is False
    done = await as_("dan", groups=("Architects",)).resume(each.id, YES)
    assert [by["name"] for by in done.approved_by] == ["bob@example.com", "dan@example.com"]
    assert [comment["text"] for comment in done.comments] == ["Off hours."]
    assert [event.data.get("vouched_by") for event in await agent.history(each.id)] == [
        None,
        "sign-on",
        "sign-on",
    ]


async def test_a_group_of_the_provider_passes_for_no_person_and_for_no_group_of_the_policy(agent, as_):
    view = await agent.pause("Deploy?", action=action("deploy"))
    await refused("NOT_ALLOWED", as_("eve", groups=("ann@example.com", "oncall")).resume(view.id, YES))


async def test_an_edit_is_taken_only_from_someone_who_alone_meets_every_demand(agent, as_):
    edit = YES | {"arguments": {"n": 2}}
    view = await agent.pause("Migrate?", action=action("migrate"))
    await refused("NOT_ALLOWED", as_("bob").resume(view.id, edit))
    await as_("bob").resume(view.id, YES)
    await refused("NOT_ALLOWED", as_("ann").resume(view.id, edit))
    view = await agent.pause("Migrate?", action=action("migrate"))
    assert (await as_("ann").resume(view.id, edit)).action["arguments"] == {"n": 2}


async def test_membership_is_that_of_the_moment_of_the_answer(agent, as_, file):
    view = await agent.pause("Deploy?", action=action("deploy"))
    file.write_text("[groups", encoding="utf-8")
    assert "line 1" in (await refused("NOT_ALLOWED", as_("ann").resume(view.id, YES))).message
    file.write_text('[groups]\noncall = ["dan@example.com"]', encoding="utf-8")
    await refused("NOT_ALLOWED", as_("ann").resume(view.id, YES))
    assert (await as_("dan").resume(view.id, YES)).approved


async def test_escalation_counts_with_no_process_running_and_never_approves(agent, as_, clock):
    view = await agent.pause("Go?", kind="approval", to="oncall", escalate={"after": "15m", "to": "leads"})
    clock.advance(minutes=14)
    await refused("NOT_ALLOWED", as_("cat").resume(view.id, YES))
    assert not (await as_("cat").list(for_me=True)).items
    clock.advance(minutes=1)
    (listed,) = (await as_("cat").list(for_me=True)).items
    assert (listed.status, listed.needs[0]["to"]) == ("pending", ["oncall", "leads"])
    assert (await as_("cat").resume(view.id, YES)).approved


async def test_an_escalation_is_dated_when_it_was_due(agent, clock):
    view = await agent.pause("Go?", kind="approval", to="oncall", escalate={"after": "15m", "to": "leads"})
    clock.advance(hours=8)
    assert ((await agent.history(view.id))[-1].at - view.created_at).total_seconds() == 15 * 60


async def test_the_sweep_records_an_escalation_once(agent, store, clock):
    view = await agent.pause("Go?", kind="approval", to="oncall", escalate={"after": "15m", "to": "leads"})
    for minutes, types in ((14, []), (1, ["escalated"]), (1, ["escalated"])):
        clock.advance(minutes=minutes)
        await race([agent.sweep(), agent.sweep()])
        assert [event.type for event in await store.log.events(view.id)] == ["paused", *types]
    assert not await store.records.scan("escalations")


async def test_the_person_for_whom_the_asker_acts_can_be_ruled_out(agent, as_):
    view = await agent.pause("Go?", kind="approval", self_approval=False)
    await refused("NOT_ALLOWED", as_("BOB").resume(view.id, YES))
    assert (await as_("ann").resume(view.id, YES)).approved
    nobodys = agent.acting_as(Caller("ci")).pause("Go?", kind="approval", self_approval=False)
    assert "--for" in (await refused("NOT_ALLOWED", nobodys)).message


async def test_a_rule_can_name_the_surfaces(agent, as_):
    view = await agent.pause("Pay?", action=action("pay"))
    await refused("NOT_ALLOWED", as_("ann").resume(view.id, YES))
    assert (await as_("me", "inbox", None, verified=False).resume(view.id, YES)).approved


async def test_a_question_to_someone_has_no_token_and_takes_only_their_answer(agent, as_):
    view = await agent.pause("Which region?", to=["oncall"])
    assert view.token is None
    await refused("NOT_ALLOWED", as_("cat").resume(view.id, "eu"))
    await refused("NOT_ALLOWED", agent.acting_as(Caller("bot", via="a2a")).resume(view.id, "eu"))
    assert (await as_("ann").resume(view.id, "eu")).answer == "eu"


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"to": "onclal"}, "Did you mean oncall"),
        ({"to": "oncall", "escalate": {"after": 60, "to": "bob@exmple.com"}}, "bob@example.com"),
        ({"to": "oncall", "approvals": 3}, "2 can"),
        ({"to": "bob@example.com", "self_approval": False}, "0 can"),
        ({"escalate": {"after": 60, "to": "leads"}}, "Add `to`"),
    ],
)
async def test_a_demand_that_nobody_can_meet_is_refused_when_it_is_made(agent, fields, cause):
    assert cause in (await refused("INVALID_REQUEST", agent.pause("Go?", kind="approval", **fields))).message


async def test_with_sign_on_a_key_that_is_no_address_is_none_of_several(agent, as_, store):
    agent.team = people.Team(sign_on=["*@example.com"])
    view = await agent.pause("Go?", kind="approval", approvals=2)
    loose, bound = [
        (await keys.add(store, *each))[0]
        for each in (("ann", "approver"), ("phone", "approver", "Ann@example.com"))
    ]
    assert (
        "--for"
        in (await refused("NOT_ALLOWED", agent.acting_as(loose.caller("rest")).resume(view.id, YES))).message
    )
    await agent.acting_as(bound.caller("rest")).resume(view.id, YES)
    assert (await as_("ann", "inbox").resume(view.id, YES)).status == "pending"
    assert (await as_("bob", "slack").resume(view.id, YES)).approved


async def test_revoking_a_person_ends_their_keys_sign_ins_and_pending_votes(agent, as_, store):
    await keys.add(store, "phone", "approver", "ann@example.com")
    await keys.add(store, "her-bot", "agent", "Ann@example.com")
    secret = await sign_ins.with_provider(store, ["*@example.com"], "ann@example.com", "1", [])
    view = await agent.pause("Go?", kind="approval", approvals=2)
    await as_("ann").resume(view.id, YES)
    done = await revoking.revoke(agent, "phone")
    assert (len(done.keys), done.sign_ins, done.lost_votes) == (2, 1, [view.id])
    assert await sign_ins.find(store, secret) is None
    await refused("NOT_ALLOWED", sign_ins.with_provider(store, ["*@example.com"], "ann@example.com", "1", []))
    assert (await as_("bob").resume(view.id, YES)).needs == [{"approvals": 1}]
    assert lifecycle.fold(await agent.history(view.id)) == (await store.log.load(view.id)).state


async def test_a_revocation_that_was_cut_short_still_takes_the_vote(agent, as_, store):
    view = await agent.pause("Migrate?", action=action("migrate"))
    await as_("bob").resume(view.id, YES)
    await people.mark_revoked(store, "bob@example.com")
    after = await as_("cat").resume(view.id, YES)
    assert (after.status, [by["name"] for by in after.approved_by]) == ("pending", ["cat@example.com"])
    await refused("NOT_ALLOWED", as_("bob").resume(view.id, YES))


async def test_an_address_stays_with_the_account_that_first_signed_in(agent, store, clock):
    def sign_on(subject):
        return sign_ins.with_provider(store, ["sre"], "dan@example.com", subject, ["SRE"])

    secret = await sign_on("first")
    await refused("NOT_ALLOWED", sign_on("second"))
    clock.advance(hours=12)
    assert await sign_ins.find(store, secret) is None
    await revoking.revoke(agent, "Dan@example.com")
    assert await people.reinstate(store, "dan@example.com")
    assert (await sign_ins.find(store, await sign_on("second"))).caller.groups == ("sre",)
