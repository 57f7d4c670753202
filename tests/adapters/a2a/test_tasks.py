import json

import pytest
from a2a.types import Task
from google.protobuf.json_format import MessageToDict, ParseDict

from pausemesh.adapters.a2a import Binding, check_reply, our_binding, project, read_request, receipt_for
from pausemesh.core import Refusal

THEIRS = Binding("their-task", "their-context")


def said(*parts, **fields):
    return {"messageId": "m1", "role": "ROLE_USER", "parts": list(parts), **fields}


def over_protobuf(projection):
    return MessageToDict(Task.FromString(ParseDict(projection.payload, Task()).SerializeToString()))


def nested(levels):
    return {"a": nested(levels - 1)} if levels else "x"


async def test_a_task_uses_the_given_binding(agent):
    view = await agent.pause("Which region?", choices=["eu", "us"], thread="job")
    projection = project(view, THEIRS)
    task = over_protobuf(projection)
    assert task == projection.payload
    assert (task["id"], task["contextId"]) == ("their-task", "their-context")
    text, data = task["status"]["message"]["parts"]
    assert (text["text"], data["data"]["id"]) == ("Which region?", view.id)
    assert data["data"]["answer_schema"]["enum"] == ["eu", "us"]
    assert view.token not in json.dumps(projection.to_json())
    assert {loss.field for loss in projection.losses} == {"token", "expires_at"}
    assert our_binding(view) == Binding(view.id, "job")


async def test_a_claim_is_not_projected(agent, person):
    view = await agent.pause("Deploy?", action={"name": "deploy"})
    await person.resume(view.id, {"approved": True})
    held = await agent.claim(view.id)
    projection = project(held, THEIRS)
    assert held.claim not in json.dumps(projection.to_json())
    assert "work" in [loss.field for loss in projection.losses]


async def test_a_url_is_shown_only_if_its_host_is_listed(agent):
    view = await agent.pause("Sign in", url="https://login.example/start")
    hidden = project(view, THEIRS)
    assert hidden.payload["status"]["state"] == "TASK_STATE_AUTH_REQUIRED"
    assert "login.example" not in json.dumps(hidden.payload)
    assert "url" in [loss.field for loss in hidden.losses]
    assert view.url in json.dumps(project(view, THEIRS, url_hosts=["login.example"]).payload)


@pytest.mark.parametrize(
    ("answer", "as_text"),
    [
        (None, False),
        (3, False),
        (nested(16), False),
        (nested(17), True),
        ([2**53 + 1], True),
        (10**400, True),
    ],
    ids=["null", "whole", "deep", "too-deep", "long-integer", "past-a-double"],
)
async def test_an_answer_survives_protobuf_or_goes_as_json_text(agent, person, answer, as_text):
    view = await person.resume((await agent.pause("?", schema={})).id, answer)
    projection = project(view, THEIRS)
    data = over_protobuf(projection)["artifacts"][0]["parts"][0]["data"]
    if as_text:
        assert (json.loads(data["answer"]), data["json_text"]) == (answer, ["answer"])
        assert "answer" in [loss.field for loss in projection.losses]
    else:
        assert data == {"answer": answer}


def test_an_empty_context_id_is_refused():
    with pytest.raises(Refusal, match="context_id"):
        Binding("task", "")


def test_a_request_merges_text_with_the_data_part():
    message = said({"text": "Go?"}, {"data": {"expires_in": 90.0}}, contextId="job")
    assert read_request(message) == {
        "message": "Go?",
        "expires_in": 90,
        "thread": "job",
        "idempotency_key": "m1",
    }


def test_a_thread_that_differs_from_the_context_is_refused():
    with pytest.raises(Refusal, match="`thread` differs"):
        read_request(said({"data": {"message": "Go?", "thread": "other"}}, contextId="job"))


async def test_a_reply_to_a_custom_task_id_answers_the_pause(agent, person):
    receipt = receipt_for(await agent.pause("How many?", schema={"type": "integer"}), THEIRS)
    reply = check_reply(said({"data": {"answer": 3.0}}, taskId="their-task"), receipt)
    assert repr((await person.perform("resume", reply)).answer) == "3"


@pytest.mark.parametrize(
    "wrong",
    [
        {"taskId": "other"},
        {"taskId": None},
        {"contextId": "other"},
        {"messageId": ""},
        {"role": "ROLE_AGENT"},
        {"parts": []},
        {"parts": [7]},
        {"parts": [{"data": "eu"}]},
        {"parts": [{"data": {"approved": True}}]},
        {"parts": [{"data": {"answer": "eu"}}, {"data": {"answer": "us"}}]},
        {"parts": [{"data": {"answer": "eu", "token": "pmt_x"}}]},
        {"parts": [{"data": {"answer": "eu", "id": "earlier"}}]},
        {"parts": [{"data": {"answer": 2.0**53}}]},
    ],
)
async def test_a_reply_that_does_not_fit_its_receipt_is_refused(agent, wrong):
    receipt = receipt_for(await agent.pause("Which region?"), THEIRS)
    with pytest.raises(Refusal, match=r"INVALID_(REQUEST|ANSWER)"):
        check_reply(said({"text": "eu"}, taskId="their-task") | wrong, receipt)
