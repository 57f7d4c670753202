"""Stores do not read a record back before they write it, so the checks of a request must be enough."""

import asyncio
import json
from collections import OrderedDict
from contextlib import suppress
from datetime import date
from enum import IntEnum, StrEnum
from functools import reduce

from hypothesis import given, settings
from hypothesis import strategies as st

from pausemesh.core import Caller, Continuations, Limits, Refusal
from pausemesh.core.maintenance import export, upkeep
from pausemesh.store import open_store
from support.clock import FakeClock


class TooLong(int):
    def __repr__(self):
        return "TooLong()"


def nested(depth):
    return reduce(lambda inner, _: [inner], range(depth), [])


TEXT = st.text(min_size=1, max_size=4) | st.sampled_from(["\0", "\ud800", "\U0010ffff", '"\\'])
ODD = st.sampled_from(
    [
        *(b"x", (1,), {1: 2}, OrderedDict(a=1), object(), date.max, float("nan"), 1e308, -0.0),
        *(IntEnum("Number", "ONE").ONE, StrEnum("Word", "ONE").ONE, 10**3999, TooLong(10**4400)),
        *("1ms", "999999999999d", ["pigeon"], ["python"]),
    ]
)
VALUES = st.one_of(
    TEXT, ODD, st.integers(110, 210).map(nested), st.dictionaries(TEXT, TEXT | ODD, max_size=2)
)
PLACES = """
    question.message question.note question.thread question.scope question.call question.idempotency_key
    question.metadata question.metadata.x question.claim_within question.expires_in question.gate.origin.x
    question.action.name question.action.arguments question.action.arguments.x question.action.colour
    demand.rule demand.via demand.colour answer answer.comment answer.arguments answer.arguments.x
    answer.colour steer result
"""


def life_with(value, place, is_approval):
    """A valid life from question to result, but for one value."""
    life = {"demand": {}, "answer": {"approved": True}, "steer": "Go on.", "result": None}
    asked = {"action": {"name": "deploy"}, "demands": [life["demand"]]} if is_approval else {"schema": {}}
    life["question"] = {"message": "Go?", **asked}
    *path, last = place.split(".")
    reduce(lambda part, name: part.setdefault(name, {}), path, life)[last] = value
    return life


async def live(question, answer, steer, result, demand):
    async with open_store("memory:", clock=FakeClock()) as store:
        agent = Continuations(store, limits=Limits(max_json_depth=1000))
        person, told = agent.acting_as(Caller("ops", "approver")), []
        with suppress(Refusal):
            told.append(await agent.perform("pause", question))
            told.append(await person.resume(id := told[0].id, answer))
            told.append(held := await agent.claim(id))
            told.append(await person.steer(id, steer))
            told.append(await agent.report(id, claim=held.claim, outcome="done", result=result))
        assert [problem async for _, problem in upkeep.verify(store.log)] == [None] * bool(told)
        async for record in export.records(store.log):
            _, state = export.unpack(json.loads(json.dumps(record.to_json())))
            assert state == (await store.log.load(state.id)).state
            assert state.version == told[-1].version


@settings(max_examples=1000)
@given(VALUES, st.sampled_from(PLACES.split()), st.booleans())
def test_whatever_is_accepted_can_be_read_back_and_exported(value, place, is_approval):
    asyncio.run(live(**life_with(value, place, is_approval)))
