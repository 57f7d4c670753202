import json
import socket

import pytest

from support.refusals import refused


@pytest.mark.parametrize(
    ("question", "given", "kept"),
    [
        *[
            ({"schema": {}}, v, v)
            for v in (None, False, 0, 1.0, 10**30, "", "null", [], {"a": None}, "a\0\u202e")
        ],
        ({}, "123", "123"),
        ({}, '"eu"', '"eu"'),
        ({"choices": ["1"]}, "1", "1"),
        ({"choices": ["eu"]}, '"eu"', "eu"),
        ({"schema": {"type": ["integer", "string"]}}, "123", "123"),
        ({"schema": {"type": "integer"}}, "123", 123),
        ({"schema": {"type": "null"}}, "null", None),
        ({"schema": '{"type": "array"}'}, "[1]", [1]),
        ({"kind": "approval"}, '{"approved": false}', {"approved": False}),
    ],
    ids=ascii,
)
async def test_an_answer_is_kept_exactly_unless_only_its_decoded_json_fits(
    agent, person, question, given, kept
):
    p = await agent.pause("Q", **question)
    assert "answer" not in p.to_json()
    await person.resume(p.id, given)
    assert json.dumps((await agent.get(p.id)).to_json()["answer"]) == json.dumps(kept)
    assert json.dumps((await agent.history(p.id))[1].to_json()["data"]["answer"]) == json.dumps(kept)


@pytest.mark.parametrize(
    ("question", "given"),
    [
        ({}, None),
        ({}, 123),
        ({"choices": ["eu"]}, "EU"),
        ({"schema": {"type": "integer"}}, True),
        ({"schema": {"type": "number"}}, "NaN"),
        ({"schema": {"type": "number"}}, "1e999"),
        *[
            ({"kind": "approval"}, v)
            for v in (
                {},
                True,
                "yes",
                {"approved": "false"},
                {"approved": 1},
                {"approved": True, "arguments": {}},
            )
        ],
    ],
    ids=ascii,
)
async def test_an_answer_that_does_not_fit_leaves_it_pending(agent, person, question, given):
    p = await agent.pause("Q", **question)
    assert (await refused("INVALID_ANSWER", person.resume(p.id, given))).continuation.status == "pending"


async def test_no_answer_is_not_null(agent, person):
    await refused("INVALID_ANSWER", person.resume((await agent.pause("Q", schema={})).id))


async def test_changing_an_argument_or_a_result_does_not_change_the_record(agent, action):
    p = await agent.pause("Q", action=action)
    action["arguments"]["path"] = p.action["arguments"]["path"] = "src"
    (await agent.get(p.id)).action["arguments"]["path"] = "src"
    assert (await agent.get(p.id)).action["arguments"] == {"path": "build"}


@pytest.mark.parametrize("keyword", ["$ref", "$dynamicRef", "$schema"])
async def test_a_schema_fetches_nothing(agent, tmp_path, keyword):
    file = tmp_path / "schema.json"
    file.write_text("{}", encoding="utf-8")
    with socket.create_server(("127.0.0.1", 0)) as mock:
        mock.setblocking(False)
        for target in (file.as_uri(), f"http://127.0.0.1:{mock.getsockname()[1]}/schema.json"):
            await refused("INVALID_REQUEST", agent.pause("Q", schema={keyword: target}))
        with pytest.raises(BlockingIOError):
            mock.accept()


DOUBLING = {
    "$ref": "#/$defs/0",
    "$defs": {str(n): {"allOf": [{"$ref": f"#/$defs/{n + 1}"}] * 2} for n in range(40)}
    | {"40": {"type": "string"}},
}


@pytest.mark.parametrize(
    "schema",
    [
        {"$ref": "#"},
        {"not": {"$ref": "#"}},
        DOUBLING,
        {"$ref": "#/none"},
        {"type": "x"},
        {"pattern": "("},
        {"pattern": r"(a)\1"},
        {"pattern": "((a{999}){999}){999}"},
    ],
)
async def test_an_endless_explosive_or_invalid_schema_is_refused(agent, schema):
    await refused("INVALID_REQUEST", agent.pause("Q", schema=schema))


async def test_a_backtracking_pattern_does_not_spin(agent, person):
    p = await agent.pause("Q", schema={"type": "string", "pattern": "^(a+)+$"})
    await refused("INVALID_ANSWER", person.resume(p.id, "a" * 50_000 + "!"))
    assert (await person.resume(p.id, "aaa")).answer == "aaa"


async def test_a_schema_that_doubles_with_the_answers_depth_is_cut_off(agent, person):
    p = await agent.pause("Q", schema={"allOf": [{"items": {"$ref": "#"}}] * 2})
    await refused("TOO_LARGE", person.resume(p.id, json.loads("[" * 60 + "]" * 60)))
    assert (await person.resume(p.id, [[[]]])).first


@pytest.mark.parametrize(
    ("schema", "answer", "code"),
    [
        ({"pattern": "[ab]*a[ab]{5000}c"}, "ab" * 250_000, "TOO_LARGE"),
        ({"patternProperties": {"a([ab]{70}){70}c": False}}, {"ab" * 250_000: 1}, "TOO_LARGE"),
        ({"items": {"anyOf": [{"const": n} for n in range(1000)]}}, ["x" * 2000] * 400, "INVALID_ANSWER"),
        ({"allOf": [{"type": "string"}] * 2000}, [["x" * 900_000]], "INVALID_ANSWER"),
    ],
    ids=["wide pattern", "wide pattern on a key", "many errors", "large errors"],
)
async def test_a_large_answer_cannot_multiply_with_its_schema(agent, person, schema, answer, code):
    await refused(code, person.resume((await agent.pause("Q", schema=schema)).id, answer))


async def test_a_long_answer_with_ordinary_patterns_is_accepted(agent, person):
    p = await agent.pause("Q", schema={"items": {"pattern": "^[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$"}})
    assert (await person.resume(p.id, ["123e4567-e89b-12d3-a456-426614174000"] * 10_000)).first
