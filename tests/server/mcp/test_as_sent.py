"""What hosts and models really send gives the same result as clean input."""

import pytest

from support.mcp import Person, call, connect, refusal

DROP = {"name": "sql", "arguments": {"query": "DROP TABLE customers"}}
FILLERS = {"string": "", "array": [], "object": {}, "integer": 0, "boolean": True, "number": 0}
DRINKS = [{"label": "Tea", "description": "hot"}, {"label": "Iced tea", "value": "ice"}, "Water"]


@pytest.fixture
async def client(server):
    async with connect(server) as client:
        yield client


async def strictly(client, tool, **meant):
    """As a model calls it that must send every field."""
    [schema] = [each.input_schema for each in (await client.list_tools()).tools if each.name == tool]
    filled = {name: FILLERS[part["type"]] for name, part in schema["properties"].items()}
    return await call(client, tool, **filled | meant)


def essence(view):
    return {name: view[name] for name in view.keys() - {"id", "thread", "next", "token", "same_as"}}


@pytest.mark.parametrize("meant", [{"action": DROP}, {"kind": "approval"}, {"choices": ["eu", "us"]}])
async def test_placeholder_values_count_as_omitted(client, meant):
    clean = await call(client, "pause", message="Go?", **meant)
    assert essence(await strictly(client, "pause", message="Go?", **meant)) == essence(clean)


async def test_every_tool_accepts_placeholder_values(client, approver):
    id, other = [(await strictly(client, "pause", message=m, action=DROP, approvals=1))["id"] for m in "ab"]
    assert (await strictly(client, "resume", id=id))["status"] == "pending"
    assert (await strictly(client, "wait", id=id))["status"] == "pending"
    assert len((await strictly(client, "list", status="recent", work="any"))["items"]) == 2
    assert "reason" not in await strictly(client, "cancel", id=other)
    await approver.resume(id, {"approved": True})
    held = await strictly(client, "claim", id=id, action={"name": "", "arguments": {}})
    done = await strictly(client, "report", id=id, claim=held["claim"], outcome="done")
    assert (done["work"], done.get("result")) == ("done", None)


@pytest.mark.parametrize("answer", ["", None, 0, [], {"a": 1}])
async def test_meaningful_empty_values_are_kept(client, answer):
    view = await strictly(client, "pause", message="Anything?", approvals=1)
    assert view["schema"] == {}
    assert (await strictly(client, "resume", id=view["id"], token=view["token"], answer=answer))[
        "answer"
    ] == answer


async def test_resume_with_only_nulls_asks_the_person(server):
    async with connect(server, person=Person({"answer": "eu"})) as client:
        id = (await call(client, "pause", message="Region?", ask=False))["id"]
        view = await call(client, "resume", id=id, answer=None, token=None, if_version=None)
    assert view["answer"] == "eu"


@pytest.mark.parametrize("word", ["null", "None", "undefined", " "])
async def test_null_like_word_is_not_an_idempotency_key(client, word):
    views = [await call(client, "pause", message=m, idempotency_key=word, thread=word) for m in "ab"]
    assert [view["thread"] == view["id"] for view in views] == [True, True]


async def test_unknown_arguments_are_reported_as_ignored(client):
    view = await call(client, "pause", message="Go?", toolCallId="call_1")
    assert view["ignored"] == ["toolCallId"]
    assert (await call(client, "list", toolCallId="call_2"))["ignored"] == ["toolCallId"]
    assert (await refusal(client, "claim", "STILL_PENDING", id=view["id"], toolCallId="c"))["ignored"]


@pytest.mark.parametrize(
    ("name", "said"),
    [("aprovals", "mean approvals"), ("idempotencyKey", "mean idempotency_key"), ("arguments", "takes")],
)
async def test_misspelt_argument_is_refused(client, name, said):
    refused = await refusal(client, "pause", "INVALID_REQUEST", message="Go?", action=DROP, **{name: 2})
    assert said in refused["error"]["message"]


async def test_described_choices_become_a_schema(server):
    person = Person({"answer": "ice"})
    async with connect(server, person=person) as client:
        view = await call(client, "pause", message="Drink?", choices=DRINKS)
    offered = person.forms[0].requested_schema["properties"]["answer"]["oneOf"]
    assert [each["title"] for each in offered] == ["Tea: hot", "Iced tea (ice)", "Water"]
    assert (view["answer"], "choices" in view) == ("ice", False)


async def test_choices_are_normalised(client):
    assert (await call(client, "pause", message="?", choices=["a", "  ", {"label": "b"}]))["choices"] == [
        *"ab"
    ]
    await refusal(client, "pause", "INVALID_REQUEST", message="?", choices=["  "])
    await refusal(client, "pause", "INVALID_REQUEST", message="?", choices=[{"description": "hot"}])
    view = await call(client, "pause", message="?", choices=[1, 2])
    assert (await call(client, "resume", id=view["id"], token=view["token"], answer="2"))["answer"] == 2


@pytest.mark.parametrize(
    "wrong",
    [
        {"action": {"name": "a", "args": {}}},
        {"action": "rm"},
        {"schema": [1]},
        {"approvals": "two"},
        {"kind": 1},
    ],
)
async def test_no_refusal_shows_pydantics_internals(client, wrong):
    said = (await refusal(client, "pause", "INVALID_REQUEST", message="?", **wrong))["error"]["message"]
    assert next(iter(wrong)) in said
    assert not [
        word for word in ("dict", "function", "pydantic", "extra inputs", "[") if word in said.lower()
    ]


async def test_blank_form_fields_count_as_omitted(server):
    schema = {"type": "object", "properties": {"name": {"type": "string"}, "age": {"type": "integer"}}}
    person = Person(
        {"name": "Ann", "age": ""}, {"name": " ", "age": "3"}, {"name": "", "age": ""}, {"answer": ""}
    )
    async with connect(server, person=person) as client:
        views = [await call(client, "pause", message="Who?", schema=schema) for _ in range(3)]
        views.append(await call(client, "pause", message="Who?"))
    assert [view.get("answer", "pending") for view in views] == [
        {"name": "Ann"},
        {"age": 3},
        *["pending"] * 2,
    ]
