import pytest

from pausemesh.adapters.notify.notice import PastStates
from pausemesh.core import lifecycle


@pytest.mark.parametrize("stride", [1, 5], ids=["one sender", "taking turns"])
async def test_late_notices_read_each_log_once(agent, person, monkeypatch, stride):
    log, claims = agent.store.log, {}
    for _ in range(2):
        owed = await agent.pause("Go?", action={"name": "go", "arguments": {}})
        await person.resume(owed.id, answer={"approved": True})
        claims[owed.id] = (await agent.claim(owed.id)).claim
    for number in range(130):
        for id, claim in claims.items():
            await agent.report(id, claim=claim, outcome="progress", result=number)
    logs = {id: await log.events(id) for id in claims}
    entries = (await log.feed(None, 1000))[0][200::stride]
    history, events, reads = PastStates(log), log.events, []
    monkeypatch.setattr(log, "events", lambda id, until: reads.append(id) or events(id, until))
    for entry in entries:
        assert await history.state_after(entry) == lifecycle.fold(logs[entry.event.id][: entry.event.version])
    assert sorted(reads) == sorted(claims)
    await agent.report(id, claim=claim, outcome="progress")
    (latest,), _ = await log.feed((await log.feed(None, 1000))[0][-2].cursor, 1)
    assert (await PastStates(log).state_after(latest)).version == 134
    assert len(reads) == 2
