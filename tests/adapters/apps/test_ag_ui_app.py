"""`ag_ui_response`, with `@ag-ui/client`, and with plain requests for what that client would never send."""

import json

import pytest

from support import ag_ui
from support.ag_ui import cancelled, official_client, resolved
from support.apps import ANN, SECRET, Shop

pytestmark = pytest.mark.slow

YES, NO = {"approved": True}, {"approved": False}


@pytest.fixture
def run(shop):
    with official_client(f"{shop.url}/ag-ui") as run:
        yield run


def refunds(*orders, tool="refund"):
    return json.dumps([[tool, {"order": order, "amount": 40}] for order in orders])


def interrupt_for(run, user, order, **options):
    (interrupt,) = run(user, say=refunds(order, **options)).pending
    return interrupt["id"]


def last_words(after):
    assert (after.error, after.pending) == (None, [])
    return after.messages[-1]["content"]


async def send(shop, user, before, *resume, messages=None):
    body = {"threadId": before.threadId, "runId": "r", "messages": messages or before.messages}
    return ag_ui.events_of(await ag_ui.post(shop.url, user, json=body | {"resume": resume}))[-1]


@pytest.mark.parametrize("agent", ["plain", "with-approvals"])
def test_an_approver_approves_under_their_name(shop, order, agent):
    with official_client(f"{shop.url}/ag-ui?agent={agent}") as run:
        (interrupt,) = run(ANN, say=refunds(order)).pending
        assert (interrupt["message"], interrupt["toolCallId"]) == (f"Refund 40 on {order}?", "call:0")
        assert last_words(run(ANN, resolved(interrupt["id"], YES))) == "Refunded 40"
    assert (shop.ran, shop.question.answered_by) == ([[order, 40]], {"name": ANN, "via": "ag-ui"})
    assert shop.question.origin["client"] == ANN


def test_an_interrupt_shows_nothing_of_the_apps_own(run, order):
    shown = json.dumps(run("cy", say=refunds(order)).pending)
    assert [word for word in ("Internal", "shop", "client_id") if word in shown] == []


def test_an_edit_runs_and_the_model_learns_of_it(shop, run, order):
    edit = YES | {"editedArgs": {"order": order, "amount": 25}}
    said = last_words(run(ANN, resolved(interrupt_for(run, ANN, order), edit)))
    assert (shop.ran, shop.question.work) == ([[order, 25]], "done")
    assert "edited the arguments" in said


@pytest.mark.parametrize("name", ["comment", "reason"])
def test_a_denial_reaches_the_record_and_the_model(shop, run, order, name):
    said = last_words(run(ANN, resolved(interrupt_for(run, ANN, order), NO | {name: "Too much."})))
    assert f"denied by {ANN}: Too much." in said
    assert (shop.ran, shop.question.approved) == ([], False)


@pytest.mark.parametrize("is_approved", [False, True])
@pytest.mark.parametrize("reply", [cancelled, lambda id: resolved(id, NO)], ids=["cancel", "no"])
def test_a_customer_withdraws_what_has_not_run(shop, run, order, reply, is_approved):
    id = interrupt_for(run, "cy", order)
    if is_approved:
        shop.answer()
    assert "withdrew" in last_words(run("cy", reply(id)))
    assert (shop.ran, shop.question.work or shop.question.status) == (
        [],
        "stopped" if is_approved else "cancelled",
    )


def test_a_customers_yes_waits_for_the_inbox(shop, run, order):
    id = interrupt_for(run, "cy", order)
    (again,) = run("cy", resolved(id, YES)).pending
    assert (again["id"], shop.ran, shop.question.status) == (id, [], "pending")
    assert "You cannot approve this here" in again["message"]
    shop.answer()
    assert last_words(run("cy", resolved(id, YES))) == "Refunded 40"
    assert (shop.ran, shop.question.answered_by["name"]) == ([[order, 40]], "ops")


def test_after_a_reload_a_run_shows_the_interrupt_again_until_it_is_answered(shop, run, order):
    id = interrupt_for(run, "cy", order)
    assert [each["id"] for each in run("cy", reload=True).pending] == [id]
    shop.answer()
    assert last_words(run("cy", reload=True)) == "Refunded 40"
    assert shop.ran == [[order, 40]]


def test_a_new_message_does_not_lose_an_approval_from_the_inbox(shop, run, order):
    interrupt_for(run, "cy", order)
    shop.answer()
    assert "Refunded 40" in last_words(run("cy", reload=True, say="Any news?"))
    assert shop.ran == [[order, 40]]


def test_a_new_message_leaves_the_interrupt_open(shop, run, order):
    id = interrupt_for(run, "cy", order)
    after = run("cy", reload=True, say="Any news?")
    assert (after.error, [each["id"] for each in after.pending]) == (None, [id])
    assert "Refunded 40" in last_words(run("cy", resolved(id, YES), headers={"X-Staff": ANN}))


@pytest.mark.parametrize("approved", [True, False])
def test_the_loser_of_a_race_with_the_inbox_is_told_what_stands(shop, run, order, approved):
    id = interrupt_for(run, ANN, order)
    shop.answer(approved)
    (stands,) = run(ANN, resolved(id, {"approved": not approved})).result["continuations"]
    assert (stands["approved"], len(shop.ran)) == (approved, approved)
    assert stands["why_not"].endswith("Approved by ops." if approved else "Denied by ops.")


def test_each_call_of_a_turn_gets_its_own_answer(shop, run, order):
    first, second = run(ANN, say=refunds(order, f"{order}-2")).pending
    last_words(run(ANN, resolved(first["id"], NO), resolved(second["id"], YES)))
    assert shop.ran == [[f"{order}-2", 40]]


def test_pydantic_ais_own_interrupts_work_beside_ours(shop, run, order):
    pending = run(ANN, say=json.dumps([["native", {}], *json.loads(refunds(order))])).pending
    said = last_words(run(ANN, *(resolved(each["id"], YES) for each in pending)))
    assert ("Native ran" in said, shop.ran) == (True, [[order, 40]])


def test_a_tool_that_catches_every_exception_is_still_interrupted(shop, run, order):
    id = interrupt_for(run, ANN, order, tool="careful")
    assert last_words(run(ANN, resolved(id, YES))) == "Refunded 40"


def test_the_same_call_in_a_later_turn_is_a_new_question(shop, run, order):
    old = interrupt_for(run, ANN, order)
    last_words(run(ANN, resolved(old, YES)))
    assert interrupt_for(run, ANN, order) != old
    assert len(shop.ran) == 1


@pytest.mark.parametrize(
    "payload", [None, "yes", {"approved": "true"}, YES | {"editedArgs": {"amount": "x"}}]
)
def test_a_reply_that_does_not_fit_changes_nothing(shop, run, order, payload):
    first, second = run(ANN, say=refunds(order, f"{order}-2")).pending
    after = run(ANN, resolved(first["id"], YES), resolved(second["id"], payload))
    assert (after.error["code"], len(after.pending)) == ("INVALID_ANSWER", 2)
    assert ([view.status for view in shop.questions], shop.ran) == (["pending"] * 2, [])


async def test_a_reply_does_not_count_for_arguments_that_the_client_changed(shop, run, order):
    before = run(ANN, say=refunds(order))
    forged = json.loads(json.dumps(before.messages).replace("40}", "4000}"))
    event = await send(shop, ANN, before, resolved(before.pending[0]["id"], YES), messages=forged)
    (interrupt,) = event["outcome"]["interrupts"]
    assert (interrupt["message"], shop.ran) == (f"Refund 4000 on {order}?", [])


async def test_a_stale_reply_does_not_answer_a_later_question(shop, run, order):
    before = run(ANN, say=refunds(order))
    stale = resolved(before.pending[0]["id"], YES)
    assert (await send(shop, ANN, run(ANN, stale), stale))["code"] == "NOT_FOUND"
    run(ANN, say=refunds(order))
    event = await send(shop, ANN, before, stale)
    assert (event["outcome"]["type"], len(shop.ran), shop.questions[-1].status) == ("interrupt", 1, "pending")


async def test_a_repeated_run_returns_the_result_and_runs_nothing(shop, run, order):
    before = run(ANN, say=refunds(order))
    for _ in range(2):
        event = await send(shop, ANN, before, resolved(before.pending[0]["id"], YES))
        assert (event["outcome"]["type"], len(shop.ran)) == ("success", 1)


@pytest.mark.parametrize("id", ["int-call:0", "0123456789abcdefghjk:call:0", "nonsense"])
async def test_a_forged_interrupt_approves_nothing(shop, run, order, id):
    event = await send(shop, ANN, run(ANN, say=refunds(order)), resolved(id, YES))
    assert event.get("code") == "NOT_FOUND" or event["outcome"]["type"] == "interrupt"
    assert (shop.ran, shop.question.status) == ([], "pending")


@pytest.mark.parametrize("user", ["dee", ANN, None])
async def test_another_client_can_neither_spend_nor_withdraw(shop, run, order, user):
    before = run("cy", say=refunds(order))
    approved, id = shop.answer(), before.pending[0]["id"]
    for entry in (resolved(id, YES), cancelled(id)):
        assert (await send(shop, user, before, entry))["code"] == "NOT_FOUND"
    for entries in ([], [cancelled("int-call:0")], [resolved("int-call:0", YES)]):
        await send(shop, user, before, *entries)
    assert (shop.ran, shop.inbox.get(approved.id).work) == ([], "unclaimed")


def test_the_text_of_an_exception_does_not_reach_the_client(shop, run):
    after = run(ANN, resolved(interrupt_for(run, ANN, "broken"), YES))
    assert (after.error["message"], shop.question.work) == ("The run failed.", "failed")
    assert SECRET not in json.dumps(vars(after))


@pytest.mark.kills
def test_an_interrupt_outlives_a_killed_server(tmp_path):
    with Shop(tmp_path) as shop, official_client(f"{shop.start().url}/ag-ui") as run:
        id = interrupt_for(run, ANN, "A-17")
        shop.kill_and_restart()
        assert last_words(run(ANN, resolved(id, YES))) == "Refunded 40"
        assert (shop.ran, shop.question.answered_by["name"]) == ([["A-17", 40]], ANN)
