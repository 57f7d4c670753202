"""Stores do not read a record back before they write it, so the checks of a request must be enough."""

import json
from collections import OrderedDict
from contextlib import suppress
from datetime import date
from enum import IntEnum, StrEnum
from functools import reduce

import anyio
from hypothesis import given, settings
from hypothesis import strategies as st

from pausemesh.core import Caller, Continuations, Limits, Refusal
from pausemesh.core.maintenance import export, upkeep
from pausemesh.store import open_store


class TooLong(int):
    def __repr__(self):
        return "TooLong()"


def nested(depth):
    return reduce(lambda inner, _: [inner], range(depth), [])


ODD = st.sampled_from(
    [
        *("\0", "\ud800", "\U0010ffff", b"x", (1,), {1: 2}, OrderedDict(a=1), object(), date.max),
        *(IntEnum("Number", "ONE").ONE, StrEnum("Word", "ONE").ONE, float("nan"), 1e308, -0.0),
        *(10**3999, TooLong(10**4400), nested(120), nested(127), nested(198), nested(260)),
    ]
)
TEXT = st.text(min_size=1, max_size=4) | st.sampled_from(["\0", "\ud800", "\U0010ffff", '"\\'])
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | TEXT | ODD,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(TEXT, inner, max_size=2),
    max_leaves=3,
)
OBJECTS = st.dictionaries(TEXT, VALUES, max_size=2)
TIMES = st.sampled_from(["1ms", "15m", 1e300, "999999999999d"])
DEMANDS = st.fixed_dictionaries({}, optional={"rule": TEXT, "via": st.sampled_from([["python"], ["pigeon"]])})
COMMON = {
    **dict.fromkeys(("note", "thread", "scope", "call", "idempotency_key"), TEXT),
    "metadata": OBJECTS,
    "claim_within": TIMES,
    "gate": st.fixed_dictionaries({"origin": st.dictionaries(TEXT, TEXT, min_size=1, max_size=2)}),
}
ACTIONS = st.fixed_dictionaries({"name": TEXT, "arguments": OBJECTS}, optional={"colour": st.just("red")})
APPROVALS = st.tuples(
    st.fixed_dictionaries(
        {"message": TEXT, "action": ACTIONS}, optional={**COMMON, "demands": st.lists(DEMANDS, max_size=2)}
    ),
    st.fixed_dictionaries(
        {"approved": st.just(True)}, optional={"comment": TEXT, "arguments": OBJECTS, "colour": TEXT}
    ),
)
INPUTS = st.tuples(st.fixed_dictionaries({"message": TEXT, "schema": st.just({})}, optional=COMMON), VALUES)


async def live(question, answer, result, text):
    async with open_store("memory:") as store:
        agent = Continuations(store, limits=Limits(max_json_depth=1000))
        person, told = agent.acting_as(Caller("ops", "approver")), []
        with suppress(Refusal):
            told.append(await agent.perform("pause", question))
            told.append(await person.resume(id := told[0].id, answer))
            told.append(held := await agent.claim(id))
            told.append(await person.steer(id, text))
            told.append(await agent.report(id, claim=held.claim, outcome="done", result=result))
        assert [problem async for _, problem in upkeep.verify(store.log)] == [None] * bool(told)
        async for record in export.records(store.log):
            _, state = export.unpack(json.loads(json.dumps(record.to_json())))
            assert state == (await store.log.load(state.id)).state
            assert state.version == told[-1].version


@settings(max_examples=600)
@given(APPROVALS | INPUTS, VALUES, TEXT)
def test_whatever_is_accepted_can_be_read_back_and_exported(asked, result, text):
    anyio.run(live, *asked, result, text)
