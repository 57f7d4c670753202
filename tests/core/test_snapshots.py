"""The rules for snapshots, over directories that are only names. Real ones are in adapters/workspace."""

import pytest

from pausemesh.core import Continuations, Refusal, snapshots
from pausemesh.core.workspaces import Changed, Drift, Restored
from support.refusals import refused


class Directories:
    def __init__(self):
        self.changes, self.notes, self.calls, self.fault = [], [], [], None

    async def capture(self, workspace, caller):
        if self.fault:
            raise self.fault
        digest = f"{caller.name}:{workspace}:{len(self.changes)}"
        return {"workspace": workspace, "digest": digest, "files": 1, "bytes": 1, "gaps": []}

    async def drift(self, snapshot, workspace, caller, *, patches):
        self.calls.append((caller.name, patches))
        return Drift(workspace or snapshot["workspace"], self.changes, self.notes)

    async def between(self, before, after):
        return Drift(after["workspace"], notes=[before["digest"], after["digest"]])

    async def restore(self, snapshot, into, caller, *, home):
        self.calls.append((snapshot["digest"], caller.name, home))
        return Restored(into)


@pytest.fixture
def disk():
    return Directories()


@pytest.fixture
def agent(store, disk):
    return Continuations(store, workspaces=disk)


@pytest.fixture
async def owed(agent, person):
    paused = await agent.pause("Merge?", kind="approval", workspace="repo")
    assert (await person.resume(paused.id, {"approved": True})).work == "unclaimed"
    return paused.id


async def last_event(agent, id):
    return (await agent.history(id))[-1].data


@pytest.mark.parametrize("files", [0, 19, 22])
async def test_drift_refuses_an_approved_claim_unless_accepted_on_record(agent, disk, owed, files):
    disk.notes = ["new\nbranch"]
    disk.changes = [Changed(f"file{n}", "modified") for n in range(files)]
    await refused("WORKSPACE_CHANGED", agent.claim(owed))
    await agent.claim(owed, accept_drift=True)
    data = await last_event(agent, owed)
    assert (data["workspace"], data["accept_drift"]) == ("repo", True)
    assert "\n" not in data["drift"][0]
    assert data["drift"][1:] == [f"file{n}" for n in range(min(files, 19))] + ["and 3 more"] * (files > 19)
    assert disk.calls == [("local", False)] * 2


async def test_an_input_is_claimed_whatever_has_changed(agent, person, disk):
    disk.changes = [Changed("a", "added")]
    for workspace in (None, "copy"):
        id = (await person.resume((await agent.pause("Which?", workspace="repo")).id, "this")).id
        held = await agent.claim(id, workspace=workspace)
        assert (await last_event(agent, id)).get("workspace") == workspace
        done = await agent.report(id, claim=held.claim, outcome="done")
        assert done.outcome_snapshot["workspace"] == (workspace or "repo")


async def test_the_outcome_is_captured_where_the_work_was_claimed(agent, disk, owed):
    held = await agent.claim(owed, workspace="copy")
    await refused("INVALID_REQUEST", agent.diff(owed, outcome=True))
    await agent.report(owed, claim=held.claim, outcome="done")
    assert (await agent.diff(owed, outcome=True)).notes == ["local:repo:0", "local:copy:0"]
    assert (await agent.restore(owed, "new")).restored == {"into": "new", "exact": True, "missing": []}
    await agent.restore(owed, "new", outcome=True, home=True)
    assert disk.calls[1:] == [("local:repo:0", "local", False), ("local:copy:0", "local", True)]


async def test_a_diff_gives_patches_for_the_directory_named(agent, disk, owed):
    disk.changes = [Changed("a", "added"), Changed("b", "modified", "+1")]
    assert (await agent.diff(owed, workspace="copy")).to_json() == {
        "workspace": "copy",
        "changed": True,
        "changes": [{"path": "a", "change": "added"}, {"path": "b", "change": "modified", "patch": "+1"}],
        "notes": [],
    }
    assert disk.calls == [("local", True)]
    assert (await agent.diff(owed)).workspace == "repo"


@pytest.mark.parametrize("fault", [OSError(28, "No room"), Refusal("TOO_LARGE", "No room.")])
async def test_a_report_counts_even_if_its_snapshot_fails(agent, disk, held, fault):
    disk.fault = fault
    done = await agent.report(held.id, claim=held.claim, outcome="done")
    gaps = [{"path": ".", "reason": "No room."}]
    assert (done.work, done.outcome_snapshot) == (
        "done",
        {"workspace": "repo", "files": 0, "bytes": 0, "gaps": gaps},
    )
    await refused("NOT_FOUND", agent.restore(held.id, "new", outcome=True))


async def test_snapshots_are_evicted_only_when_finished_and_unpinned(store, agent, person, held):
    assert not await person.evict(held.id)
    await agent.report(held.id, claim=held.claim, outcome="done")
    await person.pin(held.id)
    assert not await person.evict(held.id)
    await person.pin(held.id, pinned=False)
    assert len(snapshots.kept((await store.log.load(held.id)).state)) == 2
    assert [await person.evict(held.id) for _ in range(2)] == [True, False]
    for outcome in (False, True):
        await refused("NOT_FOUND", agent.restore(held.id, "new", outcome=outcome))


async def test_a_workspace_needs_a_snapshot_and_a_service_that_keeps_them(store, agent, person):
    await refused("INVALID_REQUEST", Continuations(store).pause("Which?", workspace="repo"))
    id = (await person.resume((await agent.pause("Which?")).id, "this")).id
    await refused("INVALID_REQUEST", agent.claim(id, workspace="repo"))
    await refused("INVALID_REQUEST", agent.diff(id))


async def test_a_pause_records_how_it_was_asked_beside_its_snapshot(agent):
    asking = agent.acting_as(agent.caller, asks_via=lambda view: "mcp-form" if view.choices else None)
    paused = await asking.pause("Which?", choices=["a"], workspace="repo")
    assert (paused.asked_via, paused.snapshot["digest"]) == ("mcp-form", "local:repo:0")
    assert (await asking.pause("Why?")).asked_via is None
