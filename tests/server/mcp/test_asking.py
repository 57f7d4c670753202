"""Forms, in every revision, with the SDK's client as the host."""

import anyio
import mcp_types as types
import pytest
from mcp import MCPError

from pausemesh.core import Caller
from support.mcp import MODERN, OLDER, REVISIONS, Person, accept, body, call, connect, refusal

DEPLOY = {"name": "deploy", "arguments": {"service": "billing", "replicas": 2}}
APPROVE = {"decision": "approve"}
TICKET = {"type": "object", "properties": {"ticket": {"type": "string", "pattern": "^T-[0-9]+$"}}}

every_revision = pytest.mark.parametrize("revision", REVISIONS)


@every_revision
async def test_an_approval_in_a_form_is_recorded_as_the_persons(server, revision):
    person = Person({"decision": "approve", "comment": "go"})
    async with connect(server, revision, person=person) as client:
        view = await call(client, "pause", message="Deploy?", action=DEPLOY)
        assert len((await call(client, "list"))["items"]) == 1
    assert (view["status"], view["first"], view["work"]) == ("resumed", True, "unclaimed")
    assert view["answer"] == {"approved": True, "comment": "go"}
    assert view["asked_via"] == view["answered_by"]["via"] == "mcp-form"
    assert view["requested_by"] == {"name": "local", "client": "test-host"}
    assert '"replicas": 2' in person.forms[0].message


@every_revision
async def test_a_denial_in_a_form_cannot_be_claimed(server, revision):
    async with connect(server, revision, person=Person({"decision": "deny"})) as client:
        view = await call(client, "pause", message="Deploy?", action=DEPLOY)
        await refusal(client, "claim", "DENIED", id=view["id"])


@every_revision
@pytest.mark.parametrize(
    ("request_", "reply", "answer"),
    [
        ({}, {"answer": "123"}, "123"),
        ({"choices": ["eu", "us"]}, {"answer": "us"}, "us"),
        ({"schema": {"type": "boolean"}}, {"answer": False}, False),
        ({"schema": {"enum": [1, None]}}, {"answer": "null"}, None),
        ({"schema": TICKET}, {"ticket": "T-1"}, {"ticket": "T-1"}),
    ],
)
async def test_a_form_answers_an_input(server, revision, request_, reply, answer):
    async with connect(server, revision, person=Person(reply)) as client:
        view = await call(client, "pause", message="Which?", **request_)
    assert (view["status"], view["answer"]) == ("resumed", answer)


@every_revision
@pytest.mark.parametrize("reply", ["decline", "cancel", "accept", {}, {"comment": "hm"}, {"decision": True}])
async def test_a_dismissed_form_leaves_the_pause_pending(server, revision, reply):
    async with connect(server, revision, person=Person(reply, APPROVE)) as client:
        view = await call(client, "pause", message="Deploy?", action=DEPLOY)
        assert (view["status"], view["version"]) == ("pending", 1)
        assert all(
            words in view["next"] for words in (f"pausemesh inbox {view['id']}", "wait", "end your turn")
        )
        assert "pausemesh approve" not in view["next"].lower()
        assert (await call(client, "resume", id=view["id"]))["approved"] is True


@every_revision
async def test_after_a_dismissed_form_the_token_still_answers(server, revision):
    async with connect(server, revision, person=Person({})) as client:
        view = await call(client, "pause", message="Ticket?", schema=TICKET)
        done = await call(client, "resume", id=view["id"], answer={"ticket": "T-2"}, token=view["token"])
    assert done["answered_by"]["via"] == "token"


@pytest.mark.parametrize("revision", OLDER)
async def test_a_host_that_fails_to_show_the_form_leaves_the_pause_pending(server, revision):
    person = Person(types.ErrorData(code=-32603, message="no window"))
    async with connect(server, revision, person=person) as client:
        assert (await call(client, "pause", message="Deploy?", action=DEPLOY))["status"] == "pending"


@every_revision
@pytest.mark.parametrize(
    ("request_", "modes"),
    [
        ({"schema": {"type": "object", "properties": {"db": {"type": "object"}}}}, None),
        ({}, types.ElicitationCapability(url=types.UrlElicitationCapability())),
        ({"ask": False}, None),
    ],
    ids=["nested", "urls only", "not asked"],
)
async def test_unsuitable_question_gets_no_form(server, revision, request_, modes):
    person = Person()
    async with connect(server, revision, person=person, elicitation_capabilities=modes) as client:
        view = await call(client, "pause", message="Which?", **request_)
    assert (person.forms, view["status"]) == ([], "pending")
    assert "asked_via" not in view


@every_revision
async def test_without_forms_the_user_is_sent_to_pausemesh(server, revision):
    async with connect(server, revision) as client:
        view = await call(client, "pause", message="Deploy?", action=DEPLOY)
        again = await call(client, "resume", id=view["id"])
    for result in (view, again):
        assert result["status"] == "pending"
        assert f"`pausemesh inbox {view['id']}`" in result["next"]


@every_revision
async def test_an_empty_capability_means_forms(server, revision):
    modes = types.ElicitationCapability()
    async with connect(server, revision, person=Person(APPROVE), elicitation_capabilities=modes) as client:
        assert (await call(client, "pause", message="Deploy?", action=DEPLOY))["approved"] is True


@every_revision
async def test_a_caller_whose_forms_do_not_count_is_sent_none(server_for, revision):
    person = Person(APPROVE)
    async with connect(await server_for(Caller("bot", "agent")), revision, person=person) as client:
        view = await call(client, "pause", message="Deploy?", action=DEPLOY)
    assert (person.forms, view["status"]) == ([], "pending")


@every_revision
async def test_invalid_answer_is_asked_again_with_the_reason(server, revision):
    person = Person({"ticket": "seven"}, {"ticket": "T-7"})
    async with connect(server, revision, person=person) as client:
        view = await call(client, "pause", message="Ticket?", schema=TICKET)
    assert view["answer"] == {"ticket": "T-7"}
    assert "not accepted" in person.forms[1].message


@every_revision
async def test_form_is_shown_a_limited_number_of_times(server, revision):
    person = Person(*[{"ticket": "seven"}] * 9)
    async with connect(server, revision, person=person) as client:
        view = await call(client, "pause", message="Ticket?", schema=TICKET)
    assert (view["status"], len(person.forms), "token" in view) == ("pending", 3, True)


@every_revision
async def test_a_late_form_changes_nothing(server, revision, approver):
    async def approve_too_late():
        await approver.perform("resume", {"id": view["id"], "answer": {"approved": False}})
        return APPROVE

    async with connect(server, revision, person=Person(approve_too_late)) as client:
        view = await call(client, "pause", message="Deploy?", action=DEPLOY, ask=False)
        result = await call(client, "resume", id=view["id"])
    assert (result["approved"], result["first"], result["answered_by"]["via"]) == (False, False, "cli")
    assert (await approver.get(view["id"])).version == result["version"]


@pytest.mark.parametrize("revision", OLDER)
@pytest.mark.parametrize(
    ("operation", "arguments", "status"),
    [("resume", {"answer": "eu"}, "resumed"), ("cancel", {}, "cancelled")],
)
async def test_a_form_closes_when_settled_elsewhere(server, revision, approver, operation, arguments, status):
    closed = anyio.Event()

    async def leave_it_open():
        [view] = (await approver.list()).items
        try:
            await approver.perform(operation, {"id": view.id, **arguments})
            await anyio.sleep_forever()
        finally:
            closed.set()

    async with connect(server, revision, person=Person(leave_it_open)) as client:
        with anyio.fail_after(10):
            assert (await call(client, "pause", message="Region?"))["status"] == status
            await closed.wait()


@pytest.mark.parametrize("revision", OLDER)
async def test_open_form_sends_progress(server, revision, monkeypatch):
    monkeypatch.setattr("pausemesh.adapters.mcp.elicitation.HEARTBEAT_SECONDS", 0.01)
    long_enough = anyio.Event()

    async def on_progress(progress, total, message):
        if progress >= 3:
            long_enough.set()

    async def think():
        await long_enough.wait()
        return {"answer": "eu"}

    async with connect(server, revision, person=Person(think)) as client:
        result = await client.call_tool("pause", {"message": "Region?"}, progress_callback=on_progress)
    assert body(result)["answer"] == "eu"


@pytest.mark.parametrize("revision", OLDER)
async def test_cancelled_call_leaves_the_pause_waiting(server, revision):
    async def cut_off():
        scope.cancel()
        await anyio.sleep_forever()

    async with connect(server, revision, person=Person(cut_off)) as client:
        with anyio.CancelScope() as scope:
            await call(client, "pause", message="Deploy?", action=DEPLOY)
        assert [item["status"] for item in (await call(client, "list"))["items"]] == ["pending"]


@every_revision
async def test_no_form_is_shown_for_what_is_settled_or_stale(server, revision):
    person = Person({"answer": "eu"})
    async with connect(server, revision, person=person) as client:
        view = await call(client, "pause", message="Region?", idempotency_key="k")
        repeat = await call(client, "pause", message="Region?", idempotency_key="k")
        assert (repeat["id"], repeat["first"], repeat["answer"]) == (view["id"], False, "eu")
        assert (await call(client, "resume", id=view["id"]))["first"] is False
        other = await call(client, "pause", message="Zone?", ask=False)
        await refusal(client, "resume", "STALE_VERSION", id=other["id"], if_version=7)
        await call(client, "cancel", id=other["id"])
        await refusal(client, "resume", "CANCELLED", id=other["id"])
    assert len(person.forms) == 1


async def round_of(client, tool, arguments, form=None, reply=APPROVE, state=None):
    return await client.session.call_tool(
        tool,
        arguments,
        input_responses=form and {key: accept(reply) for key in form.input_requests},
        request_state=form and form.request_state if state is None else state or None,
        allow_input_required=True,
    )


async def test_a_replayed_second_round_changes_nothing(server, approver):
    request = {"message": "Deploy?", "action": DEPLOY}
    async with connect(server, MODERN, person=Person()) as client:
        form = await round_of(client, "pause", request)
        once = body(await round_of(client, "pause", request, form))
        again = body(await round_of(client, "pause", request, form))
        other = body(await round_of(client, "pause", request, form, {"decision": "deny"}))
    assert (once["first"], again) == (True, {**once, "first": False})
    assert (other["approved"], other["version"]) == (True, once["version"])
    assert len((await approver.list()).items) == 1


async def test_a_reply_counts_only_with_the_receipt_of_its_own_form(server, server_for, approver):
    async with connect(server, MODERN, person=Person()) as client:
        small, large = [
            {"id": (await call(client, "pause", message=message, action=DEPLOY, ask=False))["id"]}
            for message in ("Staging?", "Production?")
        ]
        form = await round_of(client, "resume", small)
        without = await round_of(client, "resume", small, form, state="")
        assert body(without)["error"]["code"] == "INVALID_REQUEST"
        for arguments, state in [(large, None), (small, form.request_state[:-8]), (small, "{}")]:
            with pytest.raises(MCPError, match="requestState"):
                await round_of(client, "resume", arguments, form, state=state)
    async with connect(await server_for(Caller("other", "host")), MODERN, person=Person()) as client:
        with pytest.raises(MCPError, match="requestState"):
            await round_of(client, "resume", small, form)
    assert [view.status for view in (await approver.list()).items] == ["pending", "pending"]


async def test_reply_to_an_outdated_form_does_not_count(server, monkeypatch):
    request = {"message": "Deploy?", "action": DEPLOY}
    async with connect(server, MODERN, person=Person()) as client:
        form = await round_of(client, "pause", request)
        monkeypatch.setattr("pausemesh.adapters.mcp.forms.message_for", lambda *_: "another release")
        assert body(await round_of(client, "pause", request, form))["status"] == "pending"
