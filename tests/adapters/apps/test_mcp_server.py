"""`add_approval_tool`, with the SDK's client in each revision."""

import os
import signal
from contextlib import asynccontextmanager

import anyio
import pytest
from mcp import StdioServerParameters
from mcp.client.stdio import stdio_client
from mcp.server.mcpserver import MCPServer

import pausemesh
from pausemesh.adapters.mcp_server import add_approval_tool
from support.apps import ANN, BOB, SECRET, Shop
from support.mcp import MODERN, OLDER, REVISIONS, Person, connect
from support.mcp_http import connect_http

pytestmark = pytest.mark.slow

every_revision = pytest.mark.parametrize("revision", REVISIONS)
APPROVE, DENY = {"decision": "approve"}, {"decision": "deny"}


def text(result):
    return "\n".join(part.text for part in result.content if part.type == "text")


async def refund(shop, user, order, *replies, revision=MODERN, tool="refund", arguments=None):
    person = Person(*replies) if replies else None
    async with connect_http(shop.url, user, revision, person=person) as client:
        return await client.call_tool(tool, arguments or {"order": order, "amount": 40})


@asynccontextmanager
async def on_stdio(shop, revision, person=None):
    program, *args = shop.command
    parameters = StdioServerParameters(command=program, args=args, env=shop.env)
    with (shop.folder / "log").open("a", encoding="utf-8") as log:
        async with connect(stdio_client(parameters, errlog=log), revision, person=person) as client:
            yield client


async def test_the_tool_is_listed_as_the_function_alone_would_be():
    def refund(order: str, amount: int = 1) -> dict[str, int]:
        """Pay an order back."""

    plain, gated = MCPServer("shop"), MCPServer("shop")
    plain.add_tool(refund, title="Refund")
    add_approval_tool(gated, pausemesh.requires_approval("Go?")(refund), title="Refund")
    assert await gated.list_tools() == await plain.list_tools()


def test_a_function_that_is_not_gated_is_refused():
    with pytest.raises(TypeError, match="requires_approval"):
        add_approval_tool(MCPServer("shop"), lambda: None)


@every_revision
async def test_over_stdio_the_hosts_user_approves(revision, tmp_path):
    person = Person(APPROVE)
    with Shop(tmp_path) as shop:
        async with on_stdio(shop, revision, person) as client:
            result = await client.call_tool("refund", {"order": "A-17", "amount": 40})
        assert (result.structured_content, shop.ran) == ({"result": "Refunded 40"}, [["A-17", 40]])
        assert shop.question.answered_by == {"name": "local", "via": "mcp-form", "client": "test-host"}
    assert 'Action: refund {"order": "A-17", "amount": 40}' in person.forms[0].message


@every_revision
async def test_an_approver_approves_in_the_form_under_their_name(shop, order, revision):
    result = await refund(shop, ANN, order, APPROVE, revision=revision)
    assert (text(result), shop.ran, shop.question.work) == ("Refunded 40", [[order, 40]], "done")
    assert shop.question.answered_by == {"name": ANN, "via": "mcp-form"}


@every_revision
async def test_a_denial_carries_its_comment(shop, order, revision):
    result = await refund(shop, ANN, order, DENY | {"comment": "Too much."}, revision=revision)
    assert (result.is_error, result.structured_content, shop.ran) == (True, None, [])
    assert f"denied by {ANN}: Too much." in text(result)


@every_revision
async def test_a_customers_yes_leaves_the_question_open(shop, order, revision):
    result = await refund(shop, "cy", order, APPROVE, revision=revision)
    assert (result.is_error, shop.ran, shop.question.status) == (True, [], "pending")
    assert "You cannot approve this here" in text(result)
    assert text(result).count(shop.question.id) == 2


@every_revision
async def test_a_customers_no_withdraws_the_question(shop, order, revision):
    result = await refund(shop, "cy", order, DENY, revision=revision)
    assert (result.is_error, shop.ran, shop.question.status) == (True, [], "cancelled")


@pytest.mark.parametrize("reply", ["decline", "cancel", {}, {"decision": "maybe"}])
async def test_a_form_without_an_answer_leaves_the_question_open(shop, order, reply):
    result = await refund(shop, ANN, order, reply)
    assert (result.is_error, shop.ran, shop.question.status) == (True, [], "pending")


@every_revision
async def test_without_forms_a_repeat_runs_what_the_inbox_approved(shop, order, revision):
    waiting = await refund(shop, "cy", order, revision=revision)
    assert waiting.is_error
    assert f"pausemesh inbox {shop.question.id}" in text(waiting)
    shop.answer(arguments={"order": order, "amount": 25}, comment="Half is enough.")
    result = await refund(shop, "cy", order, revision=revision)
    assert shop.ran == [[order, 25]]
    assert all(part in result.structured_content["pausemesh"] for part in ('"amount": 25', "Half is enough."))


@every_revision
async def test_an_answer_from_the_inbox_continues_an_open_call(revision, tmp_path):
    async def on_progress(progress, total, message):
        assert shop.question.id in message
        shop.answer()

    with Shop(tmp_path, WAIT="10m") as shop:
        async with on_stdio(shop, revision) as client:
            arguments = {"order": "A-17", "amount": 40}
            result = await client.call_tool("refund", arguments, progress_callback=on_progress)
        assert (text(result), shop.ran) == ("Refunded 40", [["A-17", 40]])


@pytest.mark.parametrize("revision", OLDER)
async def test_an_answer_from_the_inbox_closes_the_form(shop, order, revision):
    async def is_away():
        shop.answer()
        await anyio.sleep_forever()

    result = await refund(shop, ANN, order, is_away, revision=revision)
    assert (text(result), shop.ran) == (
        "Refunded 40\nIt was answered elsewhere. Approved by ops.",
        [[order, 40]],
    )


@every_revision
@pytest.mark.parametrize("approved", [True, False])
async def test_the_loser_of_a_race_with_the_inbox_is_told_what_stands(shop, order, revision, approved):
    async def too_late():
        shop.answer(approved)
        return DENY if approved else APPROVE

    result = await refund(shop, ANN, order, too_late, revision=revision)
    assert (result.is_error, len(shop.ran)) == (not approved, approved)
    assert ("Approved by ops" if approved else "denied by ops") in text(result)


async def test_a_customers_no_stops_an_edited_approval_that_has_not_run(shop, order):
    async def changes_their_mind():
        shop.answer(arguments={"order": order, "amount": 25})
        return DENY

    result = await refund(shop, "cy", order, changes_their_mind)
    assert (result.is_error, shop.ran, shop.question.work) == (True, [], "stopped")


@every_revision
async def test_another_client_cannot_spend_an_approval(shop, order, revision):
    await refund(shop, "cy", order, revision=revision)
    shop.answer()
    result = await refund(shop, "dee", order, DENY, revision=revision)
    assert (result.is_error, shop.ran) == (True, [])
    assert [view.work or view.status for view in shop.questions] == ["unclaimed", "cancelled"]


async def test_without_authentication_a_call_belongs_to_its_session(shop, order):
    await refund(shop, None, order, revision=OLDER[1])
    shop.answer()
    assert (await refund(shop, None, order, revision=OLDER[1])).is_error
    assert (shop.ran, len(shop.questions)) == ([], 2)


async def test_another_client_cannot_withdraw_a_question_that_it_shares_by_key(shop, order):
    for user, replies in (("cy", []), ("dee", [DENY])):
        assert (
            await refund(shop, user, order, *replies, tool="close", arguments={"account": order})
        ).is_error
    assert shop.question.status == "pending"


async def test_a_replayed_second_round_runs_nothing_and_asks_nothing(shop, order):
    arguments = {"order": order, "amount": 40}
    async with connect_http(shop.url, ANN, person=Person()) as client:
        form = await client.session.call_tool("refund", arguments, allow_input_required=True)
        reply = {"answer": {"action": "accept", "content": APPROVE}}
        unsealed = await client.session.call_tool(
            "refund", arguments, input_responses=reply, allow_input_required=True
        )
        assert (unsealed.result_type, shop.question.status) == ("input_required", "pending")
        second = {"input_responses": reply, "request_state": form.request_state}
        results = [await client.session.call_tool("refund", arguments, **second) for _ in range(2)]
    assert ([each.is_error for each in results], shop.ran) == ([False, True], [[order, 40]])
    assert shop.question.work == "done"


async def test_the_asker_does_not_count_where_self_approval_is_off(shop):
    result = await refund(shop, ANN, None, APPROVE, tool="wire", arguments={"amount": 9})
    assert f"You, {ANN}, do not count" in text(result)
    for name in (BOB, "cat@example.com"):
        with pausemesh.connect(
            shop.folder / "pausemesh.db", caller=pausemesh.Caller(name, "approver")
        ) as one:
            one.resume(shop.question.id, {"approved": True})
    assert text(await refund(shop, ANN, None, tool="wire", arguments={"amount": 9})) == "Wired"
    assert shop.ran == [[True, 9]]


async def test_the_text_of_an_exception_does_not_reach_the_client(shop):
    result = await refund(shop, ANN, "broken", APPROVE)
    assert (result.is_error, shop.question.work) == (True, "failed")
    assert SECRET not in result.model_dump_json()


async def test_a_client_is_not_told_where_a_broken_store_is(tmp_path):
    (tmp_path / "broken.db").write_text("This is no database, although it is long enough.", encoding="utf-8")
    with Shop(tmp_path, PAUSEMESH_STORE=str(tmp_path / "broken.db")) as shop:
        result = await refund(shop.start(), ANN, "A-17")
    assert text(result) == "Not run: nobody could be asked. STORE_UNAVAILABLE"


@pytest.mark.kills
async def test_a_form_outlives_a_killed_server(tmp_path):
    async def after_a_kill():
        await anyio.to_thread.run_sync(shop.kill_and_restart)
        return APPROVE

    with Shop(tmp_path) as shop:
        result = await refund(shop.start(), ANN, "A-17", after_a_kill)
        assert (text(result), shop.ran) == ("Refunded 40", [["A-17", 40]])
        assert shop.question.answered_by["name"] == ANN


@pytest.mark.kills
@pytest.mark.parametrize("revision", OLDER)
async def test_a_question_outlives_a_killed_stdio_server(revision, tmp_path):
    async def kill():
        os.kill(
            int((tmp_path / "pid").read_text(encoding="ascii")), getattr(signal, "SIGKILL", signal.SIGTERM)
        )
        await anyio.sleep_forever()

    arguments = {"order": "A-17", "amount": 40}
    with Shop(tmp_path) as shop:
        async with on_stdio(shop, revision, Person(kill)) as client:
            with pytest.raises(Exception, match="closed"):
                await client.call_tool("refund", arguments)
        async with on_stdio(shop, revision, Person(APPROVE)) as client:
            await client.call_tool("refund", arguments)
        assert (shop.ran, shop.question.work) == ([["A-17", 40]], "done")
