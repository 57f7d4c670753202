import io
import json
from contextlib import AsyncExitStack
from itertools import product

import pytest

from pausemesh.core import Caller, Continuations
from pausemesh.core.identity import keys, revoking
from pausemesh.core.maintenance import upkeep
from pausemesh.server import export_file
from pausemesh.store import open_store
from support.refusals import refused

ACTION = {"name": "deploy", "arguments": {"replicas": 2}}
KINDS = ["memory", "sqlite", "postgres"]


@pytest.fixture
async def opened(request, tmp_path, clock):
    """Opens a new store of a kind, and gives its agent and its approver."""
    async with AsyncExitStack() as stack:

        async def open_one(kind="memory"):
            where = tmp_path / f"{len(list(tmp_path.iterdir()))}.db" if kind == "sqlite" else "memory:"
            if kind == "postgres":
                from pausemesh.store.postgres import migrate

                await migrate(where := cluster.new_database())
            store = await stack.enter_async_context(open_store(where, clock=clock))
            return Continuations(store), Continuations(store, Caller("ops", "approver"))

        if "postgres" in request.node.name:
            cluster = request.getfixturevalue("cluster")
        yield open_one


async def exported(service):
    return [line async for line in export_file.lines(service.store)]


async def imported(service, lines, *, moved=True):
    reading = export_file.Import(moved=moved)
    await reading.run(service.store, io.BytesIO(b"".join(lines)))
    return dict(reading.tally)


async def stopped(code, service, lines, *, moved=True):
    reading = export_file.Import(moved=moved)
    refusal = await refused(code, reading.run(service.store, io.BytesIO(b"".join(lines))))
    return reading.line, reading.tally.total(), refusal.message


async def cancelled(agent, count):
    return [(await agent.cancel((await agent.pause(f"Number {n}?")).id)).id for n in range(count)]


@pytest.mark.parametrize(("source", "target"), list(product(KINDS, KINDS)))
async def test_export_round_trip_preserves_everything(opened, source, target):
    agent, person = await opened(source)
    await cancelled(agent, 12)
    pending = await agent.pause("Région\u2028?", schema={}, idempotency_key="k")
    owed = await agent.pause("Deploy?", action=ACTION)
    await person.resume(owed.id, {"approved": True})
    held = await agent.claim(owed.id)
    for answer in (None, {"a": None, "b": "\0😀", "c": [10**30, 0.1]}):
        await person.pin((await person.resume((await agent.pause("Any?", schema={})).id, answer)).id)
    lines = await exported(agent)

    there, _ = await opened(target)
    assert await imported(there, lines) == {"added": 16}
    end = await there.store.log.end()
    assert await imported(there, lines) == {"unchanged": 16}
    assert await there.store.log.end() == end
    assert await exported(there) == lines
    assert await there.list(status="all", full=True) == await agent.list(status="all", full=True)
    assert {problem async for _, problem in upkeep.verify(there.store.log)} == {None}
    assert (await there.pause("Région\u2028?", schema={}, idempotency_key="k")).id == pending.id
    assert (await there.resume(pending.id, "eu", token=pending.token)).first
    await refused("ALREADY_CLAIMED", there.claim(held.id))
    assert (await there.report(held.id, claim=held.claim, outcome="done")).work == "done"
    assert pending.token.encode() not in b"".join(lines)


async def test_batched_import_keeps_the_order(opened, monkeypatch):
    (agent, _), (there, _) = await opened(), await opened("sqlite")
    ids = await cancelled(agent, 450)
    commits, commit = [], there.store.log.commit
    monkeypatch.setattr(there.store.log, "commit", lambda writes: commits.append(1) or commit(writes))
    await imported(there, await exported(agent), moved=False)
    assert [view.id for view in (await there.list(limit=500)).items] == ids[::-1]
    assert len(commits) == 3


async def test_unfinished_continuation_needs_moved(opened):
    (agent, _), (there, _) = await opened(), await opened()
    before = await cancelled(agent, 2)
    await agent.pause("Open?")
    await cancelled(agent, 1)
    lines = await exported(agent)
    line, standing, message = await stopped("NOT_ALLOWED", there, lines, moved=False)
    assert (line, standing, "--moved" in message) == (4, 2, True)
    assert [view.id for view in (await there.list()).items] == before[::-1]
    assert await imported(there, lines) == {"unchanged": 2, "added": 2}


async def test_repeated_import_only_adds_events(opened):
    (agent, _), (there, _) = await opened(), await opened()
    paused = await agent.pause("Region?")
    early = await exported(agent)
    await agent.cancel(paused.id)
    assert await imported(there, early + await exported(agent)) == {"added": 1, "updated": 1}
    assert await imported(there, early) == {"unchanged": 1}
    assert (await there.get(paused.id)).status == "cancelled"


async def test_tokens_issued_on_either_side_since_an_import_all_work(opened):
    (agent, _), (there, _) = await opened(), await opened()
    await agent.pause("Region?", idempotency_key="k")
    await imported(there, await exported(agent))
    tokens = [await side.pause("Region?", idempotency_key="k") for side in (agent, there)]
    assert await imported(there, await exported(agent)) == {"updated": 1}
    assert await imported(there, await exported(agent)) == {"unchanged": 1}
    for each in tokens:
        await refused("INVALID_ANSWER", there.resume(each.id, 5, token=each.token))


async def test_an_import_does_not_revive_a_claim_that_was_taken_over(opened, clock):
    (agent, person), (there, _) = await opened(), await opened()
    id = (await person.resume((await agent.pause("Deploy?", action=ACTION)).id, {"approved": True})).id
    old = await agent.claim(id)
    await imported(there, lines := await exported(agent))
    clock.advance(hours=1)
    await there.claim(id, takeover=True)
    assert await imported(there, lines) == {"unchanged": 1}
    await refused("STALE_CLAIM", there.report(id, claim=old.claim, outcome="done"))


async def test_a_diverged_log_is_refused_until_its_line_is_null(opened):
    (agent, person), (there, _) = await opened(), await opened()
    paused = await agent.pause("Region?")
    await imported(there, await exported(agent))
    await person.resume(paused.id, "us")
    await there.resume(paused.id, "eu", token=paused.token)
    header, body, end = await exported(agent)
    assert (await stopped("STALE_VERSION", there, [header, body, end]))[:2] == (2, 0)
    assert await imported(there, [header, b"null\n", end]) == {}
    assert (await there.get(paused.id)).answer == "eu"


async def test_a_key_that_another_continuation_has_is_refused(opened):
    (agent, _), (there, _) = await opened(), await opened()
    for side in (agent, there):
        await side.pause("Region?", idempotency_key="k")
    assert (await stopped("IDEMPOTENCY_CONFLICT", there, await exported(agent)))[:2] == (2, 0)


def changed(change):
    def spoil(lines):
        change(body := json.loads(lines[2]))
        return [*lines[:2], json.dumps(body).encode() + b"\n", *lines[3:]]

    return spoil


@pytest.mark.parametrize(
    ("spoil", "line", "standing", "said"),
    [
        (lambda lines: [], 1, 0, "empty"),
        (lambda lines: lines[1:], 1, 0, "header"),
        (lambda lines: lines[:3], 4, 2, "cut off"),
        (lambda lines: [*lines[:2], lines[2][:40]], 3, 1, "cut off"),
        (lambda lines: lines[:2] + lines[3:], 4, 2, "had 3, but 2"),
        (lambda lines: lines[:2] + lines, 3, 1, "header"),
        (lambda lines: [*lines[:2], b'"\xff"\n'], 3, 1, "UTF-8"),
        (lambda lines: [*lines[:2], b"[" * 9999 + b"\n"], 3, 1, "JSON"),
        (changed(lambda body: body["events"].pop(0)), 3, 1, "broken"),
        (changed(lambda body: body["events"][0]["data"].pop("message")), 3, 1, "whole"),
        (changed(lambda body: body["events"][0].update(at="2027-01-01T00:00:00")), 3, 1, "whole"),
        (changed(lambda body: body["marks"].update(imported="x")), 3, 1, "whole"),
    ],
)
async def test_import_stops_at_a_bad_line(opened, spoil, line, standing, said):
    (agent, _), (there, _) = await opened(), await opened()
    await cancelled(agent, 3)
    *where, message = await stopped("INVALID_REQUEST", there, spoil(await exported(agent)))
    assert (where, len((await there.list()).items)) == ([line, standing], standing)
    assert said in message


async def test_a_newer_format_is_refused(opened):
    there, _ = await opened()
    assert (await stopped("UNSUPPORTED_VERSION", there, [b'{"format":"pausemesh-export","version":3}']))[
        0
    ] == 1


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
async def test_a_file_that_windows_saved_is_read(opened, encoding):
    (agent, _), (there, _) = await opened(), await opened()
    await agent.pause("Région?")
    lines = await exported(agent)
    await imported(there, [b"".join(lines).decode().replace("\n", "\r\n\r\n").encode(encoding)])
    assert await exported(there) == lines


async def test_an_endless_line_is_refused_without_reading_on(opened):
    class Endless(io.RawIOBase):
        given = 0

        def readable(self):
            return True

        def readinto(self, buffer):
            buffer[:] = b"x" * len(buffer)
            self.given += len(buffer)
            assert self.given < 2 * export_file.MIB
            return len(buffer)

    there, _ = await opened()
    reading = export_file.Import(moved=False, longest_line=export_file.MIB)
    await refused("TOO_LARGE", reading.run(there.store, Endless()))
    assert reading.line == 1


async def test_a_revoked_person_stays_revoked_in_the_other_store(opened):
    (here, _), (there, _) = await opened(), await opened()
    id = (await here.pause("Go?", action=ACTION)).id
    await revoking.revoke(here, "ann@example.com")
    _, secret = await keys.add(there.store, "ann", "approver", "ann@example.com")
    await imported(there, await exported(here))
    await refused("UNAUTHENTICATED", keys.authenticate(there.store, secret))
    for service in (here, there):
        ann = service.acting_as(Caller("Ann@example.com", "approver"))
        await refused("NOT_ALLOWED", ann.resume(id, {"approved": True}))
