"""Each record says the lowest format that reads it."""

from dataclasses import fields
from typing import get_args

import pytest

from pausemesh.core import Caller, formats, model
from pausemesh.core.maintenance import export, upkeep
from support.refusals import refused

FORMAT_1 = {
    "type:": "paused approved resumed cancelled expired claimed progressed steered stop_requested lost "
    "abandoned done failed stopped pinned unpinned evicted",
    "via:": "token mcp-form mcp-app cli inbox rest python a2a ag-ui",
    "kind:": "input approval authorization",
    "by.": "name via client",
    "action.": "name arguments",
    "snapshot.": "workspace digest shelf branch commit files bytes gaps evicted",
}


def test_whatever_the_model_has_gained_has_its_line():
    words = {"type:": model.EventType, "via:": model.Via, "kind:": model.Kind}
    keys = {"by.": model.Actor, "action.": model.Action, "snapshot.": model.Snapshot}
    present = {part + word for part, each in words.items() for word in get_args(each)}
    present |= {part + key for part, each in keys.items() for key in each.__annotations__}
    released = {part + word for part, text in FORMAT_1.items() for word in text.split()}
    assert present - released - formats.ADDED.keys() == set(), "Add a line to formats.ADDED."
    assert not any(name.startswith(("kind:", "answer.", *keys)) for name in formats.ADDED), (
        "Teach formats.with_schema_version to find it."
    )
    assert len(fields(model.Event)) == 7, "Put what is new into an event's `data` or `by`."


async def test_what_uses_nothing_new_stays_at_format_1(agent, person, action):
    id = (await agent.pause("Go?", action=action, thread="t", metadata={"call": "mine"})).id
    await person.resume(id, {"approved": True, "arguments": {"scope": 1}})
    done = await agent.report(id, claim=(await agent.claim(id)).claim, outcome="done")
    assert {each.schema_version for each in (done, *await agent.history(id))} == {1}


@pytest.mark.parametrize(
    "new", [{"call": "c"}, {"claim_within": "1m"}, {"arguments_schema": {"type": "object"}}]
)
async def test_something_new_raises_its_event_and_for_good_the_head(store, agent, action, new):
    id = (await agent.perform("pause", {"message": "Go?", "action": action, **new})).id
    assert (await agent.cancel(id)).schema_version == 2
    (line,) = [record.to_json() async for record in export.records(store.log)]
    assert [event["schema_version"] for event in line["events"]] == [2, 1]
    assert [problem async for _, problem in upkeep.verify(store.log)] == [None]
    line["events"][0]["schema_version"] = 1
    assert export.unpack(line)[1].schema_version == 2


@pytest.mark.parametrize("name", ["type:resumed", "via:cli"])
async def test_one_line_in_the_table_is_enough(agent, action, monkeypatch, name):
    monkeypatch.setitem(formats.ADDED, name, 2)
    monkeypatch.setattr(formats, "_ADDED_NAMES", {name.partition(":")[2]})
    paused = await agent.pause("Go?", action=action)
    person = agent.acting_as(Caller("ann", "approver", "cli", "desk"))
    resumed = await person.resume(paused.id, {"approved": True, "comment": "Yes."})
    assert (paused.schema_version, resumed.schema_version) == (1, 2)


async def test_a_surface_that_no_record_can_name_writes_nothing(agent):
    await refused("INVALID_REQUEST", agent.acting_as(Caller(), asks_via=lambda _: "pigeon").pause("Go?"))
    assert (await agent.feed(None))[0] == []
