from contextlib import suppress
from itertools import product

import pytest

from pausemesh.core import Caller, Continuations, Refusal
from pausemesh.core.identity.answering import permission

DEPLOY = {"name": "deploy", "arguments": {"replicas": 2}}
VERDICTS = {
    "approve": {"approved": True},
    "deny": {"approved": False},
    "edit": {"approved": True, "arguments": {"replicas": 1}},
}
QUESTIONS = {
    "an action": ({"action": DEPLOY}, VERDICTS),
    "no action": ({"kind": "approval"}, VERDICTS),
    "several approvers": ({"action": DEPLOY, "approvals": 2}, VERDICTS),
    "an input": ({}, {"answer": "Blue"}),
    "an authorization": ({"url": "https://example.com/pay"}, {"answer": {}}),
}
CALLERS = [
    *(Caller("bot", role, via) for role in ("agent", "host") for via in (None, "rest", "a2a", "mcp-form")),
    *(Caller(name, "approver", via) for name in ("bot", "ops") for via in (None, "rest", "inbox", "mcp-app")),
    Caller("ops", "approver", "cli", verified=False),
    Caller("local", "unchecked", "inbox"),
]


@pytest.mark.parametrize("question", QUESTIONS)
async def test_resume_takes_exactly_what_the_permission_offers(store, question):
    asked, answers = QUESTIONS[question]
    service = Continuations(store, Caller("bot"))
    for caller, verb in product(CALLERS, answers):
        view = await service.pause("Well?", **asked)
        allowed = permission(
            caller, await service.acting_as(caller).get(view.id) if caller.is_approver else view
        )
        taken = False
        with suppress(Refusal):
            taken = (await service.acting_as(caller).resume(view.id, answers[verb])).first
        assert taken == (verb in allowed.may), (caller, verb)


async def test_what_each_approver_may_do(store):
    service, ops = Continuations(store, Caller("bot")), Caller("ops", "approver")
    one, two = [await service.pause("Deploy?", action=DEPLOY, approvals=count) for count in (1, 2)]
    assert set(permission(ops, one).may) == {"approve", "deny", "edit"}
    assert not permission(Caller("bot", "approver"), one).may
    assert set(permission(Caller("ops", "approver", verified=False), two).may) == {"deny"}
    assert not permission(ops, two).has_approved
    assert permission(ops, await service.acting_as(ops).resume(two.id, VERDICTS["approve"])).has_approved
