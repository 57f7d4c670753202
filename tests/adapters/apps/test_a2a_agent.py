"""`ApprovalExecutor`, with the official client."""

import json
from uuid import uuid4

import anyio
import pytest
from a2a.types import CancelTaskRequest, SendMessageRequest
from google.protobuf.json_format import MessageToDict, ParseDict

from support.a2a import a2a_client, send
from support.apps import ANN, SECRET, Shop

pytestmark = pytest.mark.slow

YES, NO = {"answer": {"approved": True}}, {"answer": {"approved": False}}
every_style = pytest.mark.parametrize("style", ["task", "message", "group", "swallow"])


async def say(shop, user, content, task=None, **fields):
    async with a2a_client(shop.url, user) as client:
        return await send(client, content, **fields, **({"taskId": task["id"]} if task else {}))


def state(task):
    return task["status"]["state"].removeprefix("TASK_STATE_")


def words(task):
    return " ".join(part.get("text", "") for part in task["status"]["message"]["parts"])


@every_style
async def test_the_task_completes_once_an_approver_has_approved(shop, order, style):
    task = await say(shop, ANN, f"{style} {order} 40")
    assert (state(task), shop.ran) == ("INPUT_REQUIRED", [])
    assert f"Refund 40 on {order}?" in words(task)
    task = await say(shop, ANN, YES, task)
    assert (state(task), shop.ran) == ("COMPLETED", [[order, 40]])
    assert "Refunded 40" in json.dumps(task)
    assert shop.question.answered_by == {"name": ANN, "via": "a2a"}


async def test_a_message_that_needs_no_approval_stays_a_message(shop):
    message = {"messageId": uuid4().hex, "role": "ROLE_USER", "parts": [{"text": "message"}]}
    async with a2a_client(shop.url) as client:
        replies = [
            each async for each in client.send_message(ParseDict({"message": message}, SendMessageRequest()))
        ]
    assert [each.WhichOneof("payload") for each in replies] == ["message"]


async def test_a_stream_ends_at_the_question_and_the_requests_metadata_lasts(shop, order):
    message = {"messageId": uuid4().hex, "role": "ROLE_USER", "parts": [{"text": f"task {order} 40"}]}
    request = ParseDict({"message": message, "metadata": {"factor": 2}}, SendMessageRequest())
    async with a2a_client(shop.url, ANN, streaming=True) as client:
        *_, last = [MessageToDict(each) async for each in client.send_message(request)]
    assert state(last["statusUpdate"]) == "INPUT_REQUIRED"
    assert state(await say(shop, ANN, YES, {"id": last["statusUpdate"]["taskId"]})) == "COMPLETED"
    assert shop.ran == [[order, 80]]


async def test_the_question_shows_nothing_of_the_apps_own(shop, order):
    shown = json.dumps(await say(shop, "cy", f"task {order} 40"))
    assert [word for word in ("Internal", "shop", "client_id") if word in shown] == []


async def test_an_edit_runs(shop, order):
    edit = {"answer": {"approved": True, "arguments": {"order": order, "amount": 25}}}
    task = await say(shop, ANN, edit, await say(shop, ANN, f"task {order} 40"))
    assert (state(task), shop.ran) == ("COMPLETED", [[order, 25]])


@every_style
async def test_a_denial_rejects_the_task(shop, order, style):
    denial = {"answer": {"approved": False, "comment": "Too much."}}
    task = await say(shop, ANN, denial, await say(shop, ANN, f"{style} {order} 40"))
    assert (state(task), words(task), shop.ran) == ("REJECTED", f"Denied by {ANN}. Comment: Too much.", [])


@pytest.mark.parametrize("is_approved", [False, True])
@pytest.mark.parametrize("by", ["no", "CancelTask"])
async def test_a_customer_withdraws_what_has_not_run(shop, order, by, is_approved):
    task = await say(shop, "cy", f"task {order} 40")
    if is_approved:
        shop.answer()
    if by == "no":
        task = await say(shop, "cy", NO, task)
    else:
        async with a2a_client(shop.url, "cy") as client:
            task = MessageToDict(await client.cancel_task(CancelTaskRequest(id=task["id"])))
    assert (state(task), shop.ran) == ("CANCELED", [])
    assert (shop.question.work or shop.question.status) == ("stopped" if is_approved else "cancelled")


async def test_a_question_cancelled_elsewhere_cancels_the_task(shop, order):
    task = await say(shop, "cy", f"swallow {order} 40")
    shop.inbox.cancel(shop.question.id)
    assert (state(await say(shop, "cy", "Any news?", task)), shop.ran) == ("CANCELED", [])


@pytest.mark.parametrize(
    ("user", "reply", "why"),
    [
        ("cy", YES, "You cannot approve this here"),
        (ANN, "yes", "Text does not answer"),
        (ANN, json.dumps(YES["answer"]), "Text does not answer"),
        (ANN, {"approved": True}, "A reply's data part is"),
        (ANN, {"answer": {"approved": "yes"}}, "does not fit"),
        (ANN, YES | {"id": "0123456789abcdefghjk"}, "another question"),
    ],
)
async def test_a_reply_that_does_not_count_says_why(shop, order, user, reply, why):
    task = await say(shop, user, reply, await say(shop, user, f"task {order} 40"))
    assert (state(task), shop.ran, shop.question.status) == ("INPUT_REQUIRED", [], "pending")
    assert why in words(task)


async def test_an_answer_from_the_inbox_counts_at_the_next_message(shop, order):
    task = await say(shop, None, f"task {order} 40")
    shop.answer()
    assert (state(await say(shop, None, "Any news?", task)), shop.ran) == ("COMPLETED", [[order, 40]])


@pytest.mark.parametrize("approved", [True, False])
async def test_the_loser_of_a_race_with_the_inbox_is_told_what_stands(shop, order, approved):
    task = await say(shop, ANN, f"task {order} 40")
    shop.answer(approved)
    task = await say(shop, ANN, NO if approved else YES, task)
    assert (state(task), len(shop.ran)) == ("COMPLETED" if approved else "REJECTED", approved)
    assert f"settled already. {'Approved' if approved else 'Denied'} by ops." in json.dumps(task)


async def test_a_retried_reply_does_not_answer_the_next_step(shop, order):
    task = await say(shop, ANN, f"task {order} 1 {order} 2")
    for _ in range(2):
        task = await say(shop, ANN, YES, task, messageId="the-first-reply")
        assert (state(task), shop.ran) == ("INPUT_REQUIRED", [[order, 1]])
    assert (state(await say(shop, ANN, YES, task)), shop.ran) == ("COMPLETED", [[order, 1], [order, 2]])


@pytest.mark.parametrize("user", ["dee", ANN, None])
async def test_another_client_can_neither_spend_nor_withdraw(shop, order, user):
    task = await say(shop, "cy", f"task {order} 40")
    shop.answer()
    for reply in (YES, NO, "Any news?"):
        assert "you did not ask" in words(await say(shop, user, reply, task))
    assert (shop.ran, shop.question.work) == ([], "unclaimed")
    assert state(await say(shop, "cy", "Any news?", task)) == "COMPLETED"


@every_style
async def test_a_function_that_raises_fails_the_task_without_its_text(shop, style):
    task = await say(shop, ANN, YES, await say(shop, ANN, f"{style} broken 40"))
    assert (state(task), shop.question.work) == ("FAILED", "failed")
    assert SECRET not in json.dumps(task)


@pytest.mark.kills
async def test_a_task_outlives_a_killed_server(tmp_path):
    with Shop(tmp_path) as shop:
        task = await say(shop.start(), ANN, "task A-17 40")
        await anyio.to_thread.run_sync(shop.kill_and_restart)
        assert (state(await say(shop, ANN, YES, task)), shop.ran) == ("COMPLETED", [["A-17", 40]])
        assert shop.question.answered_by["name"] == ANN
