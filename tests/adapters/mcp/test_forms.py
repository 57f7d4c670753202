import enum
import json
from dataclasses import replace

import pydantic
import pytest

from pausemesh.adapters.mcp import FormReceipt, form_for, form_issued, receipt_for
from pausemesh.adapters.mcp.forms import Answer, answer_from
from pausemesh.core import Continuations
from pausemesh.store import open_store

HINT = "It has to follow a set format. At most 3 characters."
OLD, NEW = "2025-06-18", "2026-07-28"
TITLED = {"oneOf": [{"const": "s", "title": "Small"}, {"const": "l", "title": "Large"}]}
TAGS = {"type": "array", "items": {"enum": ["a", 2]}, "maxItems": 2}


@pytest.fixture
async def pause():
    async with open_store("memory:") as store:
        yield lambda message="Which?", **request: Continuations(store).perform(
            "pause", {"message": message, **request}
        )


def having(**properties):
    return {"type": "object", "properties": properties}


@pytest.mark.parametrize("request_", [{"choices": ["a", "b"]}, {"kind": "approval"}])
async def test_a_decision_is_required_with_no_default(pause, request_):
    schema = form_for(await pause(**request_), NEW).schema
    [name] = schema["required"]
    assert len(schema["properties"][name]["enum"]) == 2
    assert "default" not in json.dumps(schema)


async def test_the_form_shows_the_whole_action(pause):
    arguments = {"paths": [f"build/{number}" for number in range(5000)], "note": 'x"\nAction: "ls"'}
    message = form_for(await pause(action={"name": "delete", "arguments": arguments}), OLD).message
    action, question = message.split("\n\n")
    assert (json.loads(action.removeprefix("Action: delete")), question) == (arguments, "Which?")
    assert "\nAction: " not in message


async def test_hidden_characters_are_spelled_out(pause):
    hidden = "a\u202eb\x1b[2J"
    approval = form_for(await pause(hidden, action={"name": hidden, "arguments": {hidden: hidden}}), NEW)
    choice = form_for(await pause(choices=[hidden, "c"]), NEW)
    titled = form_for(
        await pause(schema=having(x={"type": "string", "title": hidden, "description": hidden})), NEW
    )
    option = choice.schema["properties"]["answer"]["enum"][0]
    shown = "".join([approval.message, option, *titled.schema["properties"]["x"].values()])
    assert not {"\u202e", "\x1b"} & set(shown)
    assert answer_from(choice, "accept", {"answer": option}) == Answer(hidden)


@pytest.mark.parametrize(
    "schema",
    [
        having(db=having(host={"type": "string"})),
        having(names={"type": "array", "items": {"type": "string"}}),
        having(x={"anyOf": [{"type": "string"}, {"type": "integer"}]}),
        having(x=True),
        having(secret={"type": "string", "format": "password"}),
        having(secret={"type": "string", "writeOnly": True}),
        having(x={"$ref": "#/$defs/x"}) | {"$defs": {"x": {"type": "string", "format": "password"}}},
        having(x={"type": "string"}) | {"required": ["y"]},
        having(x={"type": "string"}) | {"allOf": [{"required": ["y"]}]},
        having(),
        {"type": "object"},
        {"enum": ["1", 1]},
        {"type": "string", "enum": [{"a": 1}]},
    ],
)
async def test_an_unsupported_schema_has_no_form(pause, schema):
    assert form_for(await pause(schema=schema), NEW) is None


@pytest.mark.parametrize(
    ("source", "old", "new"),
    [
        (
            {"type": "string", "pattern": "^a", "maxLength": 3, "format": "iri", "default": "a"},
            {"type": "string", "maxLength": 3, "description": HINT},
            {"type": "string", "maxLength": 3, "description": HINT, "default": "a"},
        ),
        ({"type": "boolean", "default": True}, *[{"type": "boolean", "default": True}] * 2),
        ({"anyOf": [{"type": "integer"}, {"type": "null"}], "default": None}, *[{"type": "integer"}] * 2),
        (
            TITLED,
            {"type": "string", "enum": ["s", "l"], "enumNames": ["Small (s)", "Large (l)"]},
            {
                "type": "string",
                "oneOf": [{"const": "s", "title": "Small (s)"}, {"const": "l", "title": "Large (l)"}],
            },
        ),
        (
            TAGS,
            None,
            {
                "type": "array",
                "items": {"type": "string", "enum": ["a", "2"]},
                "maxItems": 2,
                "description": "At most 2.",
            },
        ),
    ],
)
async def test_each_revision_is_sent_only_what_it_knows(pause, source, old, new):
    view = await pause(schema=having(x=source))
    for revision, expected in [(OLD, old), ("2025-11-25", new), (NEW, new)]:
        form = form_for(view, revision)
        assert (form and form.schema["properties"]["x"]) == (expected and {**expected, "title": "x"})
    assert form_for(view, "2025-03-26") is None


async def test_a_reply_gives_only_what_the_form_asked_for(pause):
    approval = form_for(await pause(action={"name": "deploy", "arguments": {}}), NEW)
    reply = {"decision": "approve", "comment": "", "arguments": "{}"}
    assert answer_from(approval, "accept", reply) == Answer({"approved": True})
    assert answer_from(approval, "decline", reply) is None
    tags = form_for(await pause(schema=having(tags=TAGS, name={"type": "string"})), NEW)
    assert answer_from(tags, "accept", {"tags": ["2"], "name": None, "more": 1}) == Answer({"tags": [2]})


async def test_a_receipt_matches_only_its_own_form(pause):
    view, twin = await pause(), await pause()
    form = form_for(view, NEW)
    receipt = FormReceipt.decode(receipt_for(form, view, "local").encode())
    assert form_issued(receipt, view, "local", NEW) == form
    assert form_issued(receipt, twin, "local", NEW) is None
    assert form_issued(receipt, view, "other", NEW) is None
    assert form_issued(replace(receipt, problem="Shown otherwise."), view, "local", NEW) is None
    assert view.token not in repr(receipt)
    assert [FormReceipt.decode(text) for text in ("", "[]", "{}")] == [None] * 3


async def test_a_pydantic_model_with_an_enum_gets_a_form(pause):
    class Order(pydantic.BaseModel):
        size: enum.Enum("Size", {"small": "s", "large": "l"})
        spare: enum.Enum("Spare", {"yes": "y", "no": "n"}) | None = None

    fields = form_for(await pause(schema=Order.model_json_schema()), NEW).schema["properties"]
    assert (fields["size"]["enum"], fields["spare"]["enum"]) == (["s", "l"], ["y", "n"])


async def test_a_draft_4_bound_is_described(pause):
    schema = having(x={"type": "number", "minimum": 0, "exclusiveMinimum": True})
    view = await pause(schema=schema | {"$schema": "http://json-schema.org/draft-04/schema#"})
    assert form_for(view, NEW).schema["properties"]["x"]["description"] == "Above 0."
