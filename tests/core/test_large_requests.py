"""Requests that count as large, and so yield to the event loop after every pass."""

import asyncio
import json

import pytest

import pausemesh
from pausemesh.core import Refusal

ACTION = {"name": "run", "arguments": {"rows": [1, 2]}}


@pytest.fixture
def where(home):
    return str(home / "pausemesh.db")


@pytest.fixture(autouse=True)
def every_pass_is_long(monkeypatch):
    monkeypatch.setattr("pausemesh.core.service.LARGE", 0)
    monkeypatch.setattr("pausemesh.store.log.LARGE", 0)
    monkeypatch.setattr("pausemesh.store.log._SMALL", 0)


@pytest.mark.parametrize("schema", [None, {"type": "string"}])
async def test_of_answers_that_take_turns_one_stands(agent, person, schema):
    id = (await agent.pause("Which?", schema=schema)).id
    ends = await asyncio.gather(*(person.resume(id, f"no. {n}") for n in range(20)), return_exceptions=True)
    (first,) = [end for end in ends if not isinstance(end, Refusal)]
    assert {(end.code, end.continuation.answer) for end in ends if end is not first} == {
        ("ALREADY_RESUMED", first.answer)
    }


async def test_a_change_that_is_cancelled_at_any_turn_is_whole_or_absent(agent, person):
    seen = set()
    for turns_taken in range(30):
        id = (await agent.pause("Go?", action=ACTION)).id
        answering = asyncio.create_task(person.resume(id, {"approved": True}))
        for _ in range(turns_taken):
            await asyncio.sleep(0)
        answering.cancel()
        await asyncio.gather(answering, return_exceptions=True)
        await agent.pause("Commits go in order, so the answer's has ended after this one.")
        seen.add(((await agent.get(id)).status, len(await agent.history(id))))
    assert seen == {("pending", 1), ("resumed", 2)}


def test_a_blocking_connection_needs_no_loop_for_it():
    with pausemesh.connect() as pauses:
        asked = pauses.pause("How many?", schema={"type": "integer"})
        assert pauses.resume(asked.id, 3, token=asked.token).answer == 3


@pytest.mark.parametrize("answer", [None, {"none": None, "é": [0.5, 2**70]}])
async def test_a_view_as_text_is_its_json(agent, person, answer):
    asked = await agent.pause("Anything?", schema={}, metadata={"none": None})
    answered = await person.resume(asked.id, answer)
    for view in (asked, answered):
        assert json.loads(view.encode()) == view.to_json()
    assert "answer" not in asked.to_json()
    assert answered.to_json()["answer"] == answer
