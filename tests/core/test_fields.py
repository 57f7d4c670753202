"""Schemas as fields, and what a person is told about a value that does not fit."""

from decimal import Decimal
from enum import Enum
from typing import Literal

import pytest
from pydantic import BaseModel, Field

from pausemesh.adapters.mcp.fields import field_for
from pausemesh.cli.ui.prompts import ask_for_answer, ask_for_edit
from pausemesh.core.fields import shape_of
from pausemesh.core.schemas import problems


class Address(BaseModel):
    street: str
    city: str


class Colour(Enum):
    RED = "red"
    BLUE = "blue"


class Order(BaseModel):
    billing: Address
    shipping: Address | None = None
    lid_colour: Colour = Colour.RED
    sender: Address = Field(None, title="From")
    amount: Decimal = Field(gt=0)
    tip: Decimal | None = None
    size: float | Literal["auto"] = "auto"


ORDER = Order.model_json_schema()
MEMBERS = shape_of(ORDER).members


def test_a_field_is_titled_by_its_name_and_not_its_type():
    assert [each.title for each in MEMBERS.values()][:4] == ["Billing", "Shipping", "Lid Colour", "From"]


def test_fields_with_one_title_are_told_apart():
    same = {"title": "Postal address", "type": "string"}
    members = shape_of({"properties": {"billTo": same, "ship_to": same}}).members
    assert [each.title for each in members.values()] == ["Bill To", "Ship To"]


def test_a_decimal_is_a_number_field():
    found = [(MEMBERS[name].control, MEMBERS[name].nullable) for name in ("amount", "tip", "size")]
    assert found == [("number", False), ("number", True), ("json", False)]


@pytest.mark.parametrize("digits", ["12.50", "0.1", "0.12345678901234567891"])
def test_a_decimal_keeps_its_value(digits):
    sent = MEMBERS["amount"].number(digits.replace(".", ","))
    assert Decimal(str(sent)) == Decimal(digits)


def test_a_long_decimal_keeps_to_its_bounds():
    with pytest.raises(ValueError, match="It must be above 0"):
        MEMBERS["amount"].number("-0,12345678901234567891")


@pytest.mark.parametrize(("sent", "fits"), [("12,50", True), (12.5, True), ("1.000", False), ("many", False)])
def test_a_hosts_form_takes_only_a_number_for_a_decimal(sent, fits):
    value = field_for("amount", MEMBERS["amount"], rich=True, prefill=True).value_of(sent)
    assert (value == 12.5, not problems(ORDER["properties"]["amount"], value)) == (fits, fits)


def test_a_decimal_that_is_edited_in_a_terminal_stays_one():
    lines = iter(["many", "12,50"])
    assert ask_for_edit({"amount": "5.00"}, ORDER, lambda _: next(lines)) == {"amount": "12.50"}


async def test_a_terminal_asks_again_until_a_decimal_is_a_number(agent, monkeypatch):
    monkeypatch.setattr("pausemesh.cli.ui.terminal.is_interactive", lambda: True)
    view = await agent.pause("How much?", schema={"properties": {"amount": ORDER["properties"]["amount"]}})
    lines = iter(["many", "1.000", "12,50"])
    assert ask_for_answer(view, lambda _: next(lines)) == {"amount": 12.5}


def pet(kind, sound):
    return {"type": "object", "properties": {"kind": {"const": kind}}, "required": [sound]}


@pytest.mark.parametrize(
    ("schema", "value", "said"),
    [
        ({"type": "array"}, "ls -l", {"": "it must be a list, in [ and ]"}),
        ({"anyOf": [{"type": "integer"}, {"type": "null"}]}, "x", {"": "it must be a whole number or null"}),
        ({"anyOf": [{"type": "integer", "minimum": 1}, {"type": "null"}]}, 0, {"": "it must be at least 1"}),
        (
            {"anyOf": [Address.model_json_schema(), {"type": "null"}]},
            {"street": "A"},
            {"/city": "it is required"},
        ),
        (
            {"oneOf": [pet("cat", "purrs"), pet("dog", "barks")]},
            {"kind": "dog"},
            {"/barks": "it is required"},
        ),
        (
            {"anyOf": [{"minimum": 5}, {"maximum": 1}]},
            3,
            {"": "it fits none of the alternatives that are allowed"},
        ),
        ({"oneOf": [{}, {}, False]}, 3, {"": "it fits several alternatives, and must fit only one"}),
        ({"enum": ["a", 1]}, "b", {"": 'it must be one of ["a",1]'}),
        ({"minItems": 1}, [], {"": "it must have at least 1 item"}),
        ({"maxLength": 2}, "abc", {"": "it must have at most 2 characters"}),
        ({"multipleOf": 0.5}, 0.7, {"": "it must be a multiple of 0.5"}),
        ({"uniqueItems": True}, [1, 1], {"": "it must not have the same item twice"}),
        ({"properties": {"a": {}}, "additionalProperties": False}, {"b": 1}, {"": 'it cannot have "b"'}),
        ({"dependentRequired": {"a": ["b"]}}, {"a": 1}, {"/b": "it is required"}),
        ({"not": {}}, 1, {"": "it is not allowed here"}),
    ],
)
def test_a_problem_is_told_in_plain_words(schema, value, said):
    assert problems(schema, value) == said
