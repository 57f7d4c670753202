"""What would take too long to check is refused, and what people really send is not."""

import asyncio
import threading

import pytest

from pausemesh.core import Continuations, Limits, schemas, values
from support.refusals import refused

UNIQUE = {"uniqueItems": True}
OPTIONAL = {"anyOf": [{"$ref": "#/$defs/size"}, {"type": "null"}]}
NAME = r"^\p{Lu}[\p{L} '-]{1,30}$"

ORDINARY = {
    "ids in sequence": (UNIQUE, [2**60 + n for n in range(2000)]),
    "nanoseconds": (UNIQUE, [1_790_000_000_000_000_000 + 1000 * n for n in range(4000)]),
    "hashes": (UNIQUE, [n * 0x9E3779B97F4A7C15 % 2**64 for n in range(4000)]),
    "rows with one long id": (UNIQUE, [{"account": 2**63 + 1, "row": n} for n in range(2000)]),
    "digits in texts": (UNIQUE, [f"card:1234567890123456{n}" for n in range(4000)]),
    "points": ({"items": UNIQUE}, [[n + 0.25, n + 0.5, 0.1] for n in range(2000)]),
    "prices": ({"items": {"minimum": 0, "multipleOf": 0.25}}, [n / 4 for n in range(10_000)]),
    "a vector": ({"items": {"minimum": -1, "maximum": 1}}, [1 / n for n in range(1, 40_000)]),
    "codes": ({"items": {"enum": list(range(200))}}, [n % 200 for n in range(10_000)]),
    "optional fields": (
        {
            "$defs": {"size": {"type": "integer"}},
            "items": {"properties": dict.fromkeys("abcdefghij", OPTIONAL)},
        },
        [dict.fromkeys("abcdefghij", 1)] * 4000,
    ),
    "long names": (
        {"properties": {str(n): {"pattern": rf"^[\p{{L}} '-]{{1,{n}}}$"} for n in (50, 100, 200, 255)}},
        {"50": "Émilie du Châtelet"},
    ),
    "names": ({"properties": {str(n): {"pattern": NAME} for n in range(20)}}, {"0": "Émilie du Châtelet"}),
}
COSTLY = {
    "huge integers": (UNIQUE, [2**63 + n for n in range(4000)]),
    "huge integers in rows": (UNIQUE, [{"id": 2**63 + n} for n in range(4000)]),
    "short lists of tiny numbers": ({"items": UNIQUE}, [[n * 1e-300 for n in range(1, 16)]] * 1000),
    "tiny numbers in an enum": ({"items": {"enum": [*range(20), 1e-300]}}, [1e-300] * 5000),
    "huge floats": (UNIQUE, [1e300 * (1 + n / 1e6) for n in range(20_000)]),
    "tiny multiples": ({"items": {"multipleOf": 1e-300}}, [1e300] * 19_000),
}


@pytest.mark.parametrize("name", ORDINARY)
async def test_an_ordinary_answer_is_taken(agent, person, name):
    schema, answer = ORDINARY[name]
    assert (await person.resume((await agent.pause("Q", schema=schema)).id, answer)).answer == answer


@pytest.mark.parametrize("name", COSTLY)
async def test_a_costly_answer_is_refused_and_the_pause_stays(agent, person, name):
    schema, answer = COSTLY[name]
    id = (await agent.pause("Q", schema=schema)).id
    await refused("TOO_LARGE", person.resume(id, answer))
    assert (await person.resume(id, [])).first


async def test_large_integers_that_differ_are_unique_and_a_repeat_is_not(agent, person):
    id, some = (await agent.pause("Q", schema=UNIQUE)).id, [2**63 + n for n in range(50)]
    await refused("INVALID_ANSWER", person.resume(id, [*some, some[7]]))
    assert (await person.resume(id, some)).answer == some


@pytest.mark.parametrize(
    ("schema", "cause"),
    [
        ({"pattern": "(a|b)" * 12_000}, "characters of patterns"),
        ({"allOf": [{"pattern": rf"\p{{L}}{{30}}{n}"} for n in range(64)]}, "Unicode classes"),
        ({"pattern": "(?i)" + r"[\x00-\x{10ffff}]" * 100}, "Unicode classes"),
        ({"properties": {str(n): {"type": "string"} for n in range(4001)}}, "subschemas"),
    ],
    ids=["a long pattern", "wide patterns", "ignoring case", "many fields"],
)
async def test_a_schema_that_is_slow_to_compile_is_refused(agent, schema, cause):
    assert cause in (await refused("INVALID_REQUEST", agent.pause("Q", schema=schema))).message


async def test_the_fields_of_a_request_share_one_limit_on_values(store):
    tight = Continuations(store, limits=Limits(max_json_values=10))
    await tight.pause("Q", choices=list("abcde"), metadata={"a": [1, 2, [3]]})
    over = tight.pause("Q", choices=list("abcde"), metadata={"a": [1, 2, [3, 4]]})
    assert "10 JSON values" in (await refused("TOO_LARGE", over)).message


async def test_the_parts_of_a_continuation_share_twice_that_and_a_small_result_always_fits(agent, person):
    agent.limits = person.limits = Limits(max_json_values=500)
    many = {"a": [0] * 490}
    id = (await agent.pause("Q", action={"name": "run"}, metadata=many)).id
    edit = person.resume(id, {"approved": True, "arguments": many})
    assert "With `answer`" in (await refused("TOO_LARGE", edit)).message
    await person.resume(id, {"approved": True, "arguments": {"a": [0] * 250}})
    claim = (await agent.claim(id)).claim
    report = agent.report(id, claim=claim, outcome="done", result=[0] * 11)
    assert "1,000 JSON values" in (await refused("TOO_LARGE", report)).message
    assert (await agent.report(id, claim=claim, outcome="done", result=[0] * 10)).work == "done"


async def test_other_callers_go_on_while_a_schema_is_applied(agent, person, monkeypatch):
    id = (await agent.pause("Q", schema=UNIQUE)).id
    began, may_end, problems = threading.Event(), threading.Event(), schemas.problems

    def held(schema, answer):
        began.set()
        assert may_end.wait(30)
        return problems(schema, answer)

    monkeypatch.setattr(schemas, "problems", held)
    answering = asyncio.create_task(person.resume(id, [1]))
    await asyncio.to_thread(began.wait, 30)
    await agent.cancel(id)
    may_end.set()
    await refused("CANCELLED", answering)


def test_a_deep_value_is_not_indented_to_many_times_its_size():
    assert values.indented({"a": ["é"]}) == '{\n  "a": [\n    "é"\n  ]\n}'
    deep = "[" * 58 + ",".join("0" * 40_000) + "]" * 58
    assert values.indented(values.decoded(deep)) == deep
