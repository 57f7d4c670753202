import json

import pytest

from pausemesh.core import Continuations, Limits
from support.refusals import refused


def nested(levels):
    return json.loads('{"a":' * levels + "1" + "}" * levels)


@pytest.mark.parametrize(
    ("name", "most", "over", "code"),
    [
        ("message", "é" * 32768, "é" * 32768 + "x", "TOO_LARGE"),
        ("note", "x" * (2**20 - 100), "x" * 2**20, "TOO_LARGE"),
        ("thread", "é" * 200, "é" * 201, "TOO_LARGE"),
        ("idempotency_key", "é" * 200, "é" * 201, "TOO_LARGE"),
        ("metadata", nested(64), nested(65), "TOO_LARGE"),
        ("expires_in", "365d", "366d", "INVALID_REQUEST"),
    ],
    ids=["message", "request", "thread", "key", "depth", "expiry"],
)
async def test_a_limit_admits_its_edge_and_no_more(agent, name, most, over, code):
    await refused(code, agent.pause(**{"message": "Q", name: over}))
    assert (await agent.list()).items == []
    assert (await agent.pause(**{"message": "Q", name: most})).status == "pending"


@pytest.mark.parametrize(
    "bad",
    [
        {"message": " "},
        {"message": None},
        {"message": 5},
        {"message": "\ud800"},
        {"kind": "x"},
        {"colour": 1},
        {"choices": []},
        {"choices": ["a", "a"]},
        {"choices": ["a"], "schema": {}},
        {"action": {}},
        {"expires_in": 0},
        {"expires_in": 1e300},
        {"expires_at": "2030-01-01T00:00:00"},
        {"expires_at": "2000-01-01T00:00:00Z"},
        {"metadata": {"a": float("nan")}},
        {"metadata": {1: 2}},
        {"metadata": {"\ud800": 1}},
        {"thread": "a\0"},
    ],
    ids=ascii,
)
async def test_a_malformed_request_names_its_field(agent, bad):
    refusal = await refused("INVALID_REQUEST", agent.perform("pause", {"message": "Q"} | bad))
    assert next(iter(bad)) in refusal.message


async def test_an_answer_past_a_limit_leaves_the_pause_pending(agent, person):
    p = await agent.pause("Q", schema={"type": "object"})
    for answer in ({"a": "x" * 2**20}, nested(65), json.dumps(nested(65))):
        await refused("TOO_LARGE", person.resume(p.id, answer))
    assert (await person.resume(p.id, nested(64))).answer == nested(64)


async def test_waits_past_the_limit_are_busy_but_reads_are_not(store):
    tight = Continuations(store, limits=Limits(max_open_waits=1))
    p = await tight.pause("Q")
    with tight.watch(p.id):
        await refused("BUSY", tight.wait(p.id, 1))
        assert (await tight.wait(p.id, 0)).status == "pending"
    assert (await tight.wait(p.id, 0.01)).status == "pending"
