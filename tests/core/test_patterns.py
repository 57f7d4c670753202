"""Patterns with a lookaround, and what is said of a schema that cannot be used."""

import pytest

from pausemesh.core import Refusal

EMAIL = r"^(?!\.)(?!.*\.\.)([A-Za-z0-9_'+\-\.]*)[A-Za-z0-9_+-]@([A-Za-z0-9][A-Za-z0-9\-]*\.)+[A-Za-z]{2,}$"
DECIMAL = r"^(?!^[-+.]*$)[+-]?0*\d*\.?\d*$"
PRICE = r"^(?!^[-+.]*$)[+-]?0*(?:\d{0,6}|(?=[\d.]{1,9}0*$)\d{0,6}\.\d{0,2}0*$)"
PASSPHRASE = r"^(?=.*[a-z])(?=.*[A-Z])(?=.*\d).{8,}$"
EXPLOSIVE = r"^((?=a)a+)+$"


async def refusal(call):
    with pytest.raises(Refusal) as raised:
        await call
    return raised.value


async def answered(agent, schema, answer):
    view = await agent.pause("What?", schema=schema)
    return (await agent.resume(view.id, answer, token=view.token)).answer


@pytest.mark.parametrize(
    ("pattern", "good", "bad"),
    [
        (EMAIL, "ada.lovelace@example.com", "ada..lovelace@example.com"),
        (EMAIL, "a" * 240 + "@example.com", "a" * 254),
        (DECIMAL, "-12.50", "+."),
        (PRICE, "123456.78", "."),
        (PASSPHRASE, "Correct horse battery staple 9", "correct horse battery staple 9"),
        (r"^((?!drop).)*$", "select " * 20, "then drop it"),
    ],
)
async def test_a_pattern_with_a_lookahead_takes_what_fits_and_nothing_else(agent, pattern, good, bad):
    schema = {"type": "string", "pattern": pattern}
    assert await answered(agent, schema, good) == good
    assert (await refusal(answered(agent, schema, bad))).code == "INVALID_ANSWER"


async def test_a_long_list_of_addresses_is_within_the_limit(agent):
    addresses = [f"person.{number}@mail.example.com" for number in range(500)]
    assert await answered(agent, {"items": {"pattern": EMAIL}}, addresses) == addresses


@pytest.mark.parametrize(
    ("schema", "answer"),
    [
        ({"pattern": EXPLOSIVE}, "a" * 40 + "b"),
        ({"not": {"pattern": f"{EXPLOSIVE}|b"}}, "a" * 40 + "b"),
        ({"patternProperties": {f"{EXPLOSIVE}|b": False}}, {"a" * 40 + "b": 1}),
        ({"pattern": r"(?<=a*)b"}, "a" * 100_000),
        ({"items": {"pattern": EMAIL}}, ["ada@example.com"] * 20_000),
    ],
    ids=["backtracking", "under not", "in a name", "a long text", "many texts"],
)
async def test_a_match_that_costs_too_much_is_refused_and_never_guessed(agent, schema, answer):
    assert (await refusal(answered(agent, schema, answer))).code == "TOO_LARGE"


async def test_beside_a_lookahead_other_patterns_still_do_not_backtrack(agent):
    schema = {"properties": {"to": {"pattern": EMAIL}, "text": {"pattern": "^(a+)+$|b"}}}
    answer = {"text": "a" * 50_000 + "b"}
    assert await answered(agent, schema, answer) == answer


@pytest.mark.parametrize(
    ("schema", "cause"),
    [
        ({"type": "text"}, '"text" is not a JSON Schema type. Use one of string'),
        ({"properties": {"age": {"type": "int"}}}, 'at /properties/age/type: "int" is not'),
        ({"required": True}, 'at /required: true is not of type "array"'),
        ({"pattern": "("}, "is not a regular expression"),
        ({"pattern": r"(a)\1"}, "backreference"),
        ({"pattern": r"^(?:(?=.*b).)*$"}, "repeat no lookaround"),
        ({"pattern": "(?=a)" * 33}, "more than 32 lookarounds"),
    ],
)
async def test_a_schema_that_cannot_be_used_is_refused_with_its_cause(agent, schema, cause):
    refused = await refusal(agent.pause("What?", schema=schema))
    assert refused.code == "INVALID_REQUEST"
    assert cause in refused.message
    assert "pattern" in schema or "lookaround" not in refused.message
