"""A record that holds something unknown is refused alone, and is never erased or called damage."""

import io
import json
import sqlite3
from contextlib import closing
from datetime import timedelta

import asyncpg
import httpx
import pytest

from pausemesh.core import Continuations, Refusal
from pausemesh.core.maintenance import upkeep
from pausemesh.server import audit, export_file, notices
from pausemesh.server.settings import load_settings
from pausemesh.server.telemetry.metrics import Gauges
from pausemesh.store import open_store
from support.cli import cli, cli_json, cli_refusal
from support.http import serving
from support.inbox import sign_in
from support.pools import blob, keeping
from support.receivers import SECRET, http_receiver, smtp_receiver
from support.refusals import refused

pytestmark = pytest.mark.parametrize("where", ["sqlite", "postgres"], indirect=True)

ACTION = {"name": "deploy", "arguments": {}}
SNAPSHOT = {"workspace": "w", "files": 0, "bytes": 0, "gaps": [{"path": "a", "reason": "b", "size": 1}]}
UNKNOWN_IN_A_HEAD = [
    {"schema_version": 99, "message": 7},
    {"colour": "red"},
    {"stage": "escalated"},
    {"kind": "poll"},
    {"asked_via": "pigeon"},
    {"requested_by": {"name": "local", "via": "pigeon"}},
    {"approved_by": [{"name": "ann", "badge": 7}]},
    {"action": ACTION | {"colour": "red"}},
    {"answer": {"approved": True, "colour": "red"}},
    {"snapshot": SNAPSHOT},
]
UNKNOWN_IN_AN_EVENT = [
    {"schema_version": 99},
    {"colour": "red"},
    {"type": "escalated"},
    {"by": {"name": "local", "via": "pigeon"}},
    {"by": {"name": "local", "badge": 7}},
    {"data": {"colour": "red"}},
    {"data": {"asked_via": "pigeon"}},
    {"data": {"action": ACTION | {"colour": "red"}}},
    {"data": {"snapshot": SNAPSHOT}},
    {"type": "approved", "data": {"answer": {"approved": True, "colour": "red"}}},
]


@pytest.fixture
def rewrite(where):
    """Changes a stored head, or with a version an event, behind the store's back. Returns what it was."""

    async def sql(text, *given):
        if where.startswith("postgres"):
            settings = {"session_replication_role": "replica", "search_path": "pausemesh"}
            connection = await asyncpg.connect(where, server_settings=settings)
            rows = await connection.fetch(text, *given)
            await connection.close()
            return rows
        with closing(sqlite3.connect(where, isolation_level=None)) as connection:
            connection.execute("DROP TRIGGER IF EXISTS events_are_not_updated")
            return connection.execute(text.replace("$", "?"), given).fetchall()

    async def rewrite(id, change, version=None):
        table, column = ("events", "event") if version else ("heads", "state")
        which = "number = (SELECT number FROM heads WHERE id = $1)" + f" AND version = {version}" * bool(
            version
        )
        ((before,),) = await sql(f"SELECT {column} FROM {table} WHERE {which}", id)
        text = change if isinstance(change, str) else json.dumps(json.loads(before) | change)
        await sql(f"UPDATE {table} SET {column} = $2 WHERE {which}", id, text)
        return before

    return rewrite


async def test_anything_unknown_in_a_head_refuses_that_one_and_changes_nothing(agent, rewrite):
    odd, good = await agent.pause("Go?", action=ACTION), await agent.pause("Region?")
    for change in UNKNOWN_IN_A_HEAD:
        before = await rewrite(odd.id, change)
        for attempt in (agent.get(odd.id), agent.cancel(odd.id), agent.resolve(odd.id[:12])):
            await refused("UNSUPPORTED_VERSION", attempt)
        page = await agent.list()
        assert ([view.id for view in page.items], page.left_out) == ([good.id], 1)
        assert json.loads(await rewrite(odd.id, before)) == json.loads(before) | change
    assert "left_out" not in (await agent.list()).to_json()


async def test_anything_unknown_in_an_event_is_passed_over_by_the_feed(store, agent, rewrite):
    odd, good = await agent.pause("Go?"), await agent.pause("Region?")
    for change in UNKNOWN_IN_AN_EVENT:
        before = await rewrite(odd.id, change, 1)
        await refused("UNSUPPORTED_VERSION", agent.history(odd.id))
        nothing, cursor = await agent.feed(None, 1)
        assert (nothing, [entry.event.id for entry in (await agent.feed(cursor))[0]]) == ([], [good.id])
        assert dict([each async for each in upkeep.verify(store.log)]) == {
            odd.id: upkeep.NEWER,
            good.id: None,
        }
        await rewrite(odd.id, before, 1)


async def test_damage_is_still_called_damage(agent, rewrite):
    id = (await agent.pause("Go?")).id
    whole = await rewrite(id, {})
    for change in ("{", "[]", {"message": 7}, {"stage": 7}, whole.replace('"message"', '"messagf"')):
        await rewrite(id, change)
        for attempt in (agent.get(id), agent.list()):
            with pytest.raises(Refusal, match=r"STORE_UNAVAILABLE.*damaged"):
                await attempt
        await rewrite(id, whole)
    await rewrite(id, {"at": "never"}, 1)
    await refused("STORE_UNAVAILABLE", agent.feed(None))


@pytest.mark.parametrize("limit", [1, 2, 5])
async def test_pages_stay_full_and_count_each_that_is_left_out_once(agent, rewrite, limit):
    ids = [(await agent.pause("Go?")).id for _ in range(9)]
    for n in (0, 3, 4, 5, 8):
        await rewrite(ids[n], {"colour": "red"})
    pages = [await agent.list(limit=limit)]
    while pages[-1].cursor:
        assert len(pages[-1].items) == limit
        pages.append(await agent.list(limit=limit, cursor=pages[-1].cursor))
    assert [view.id for page in pages for view in page.items] == [ids[n] for n in (7, 6, 2, 1)]
    assert sum(page.left_out for page in pages) == 5


async def test_the_sweep_gets_past_more_than_a_batch_of_them(store, agent, clock, rewrite):
    for _ in range(101):
        await rewrite((await agent.pause("Go?", expires_in="1m")).id, {"colour": "red"})
    good = await agent.pause("Region?", expires_in="2m")
    clock.advance(minutes=3)
    assert [await agent.sweep(), await agent.sweep()] == [1, 0]
    assert (await store.log.load(good.id)).state.stage == "expired"
    assert (await agent.list(status="all")).left_out == 101


@pytest.mark.parametrize("version", [None, 2], ids=["head", "event"])
async def test_cleaning_keeps_it_and_its_blobs(store, clock, rewrite, home, tmp_path, version):
    async with keeping(store, str(home / "snapshots"), tmp_path) as keeper:
        odd = await keeper.finished(blob("a"), blob("b"))
        await keeper.finished(blob("a"), blob("b"))
        await keeper.finished(blob("b"), blob("c"))
        before = await rewrite(odd.id, {"colour": "red"}, version)
        clock.advance(days=100)
        evicted, freed = await keeper.pool.collect(timedelta(days=1))
        assert (evicted, freed // 10_000) == (2, 1)
        removed = [id async for id in upkeep.collect(store.log, timedelta(days=1))]
        assert (len(removed), odd.id in removed) == (2, False)
        assert await keeper.pool.collect(timedelta(days=1)) == (0, 0)
        await rewrite(odd.id, before, version)
        assert await keeper.evicted(odd) == [False]
        assert await keeper.read(odd) == [blob("a"), blob("b")]


@pytest.mark.parametrize("version", [None, 1], ids=["head", "event"])
async def test_notices_and_gauges_go_on(store, agent, person, clock, rewrite, version):
    census = Gauges(store.log)
    await census.take()
    with http_receiver() as receiver, smtp_receiver() as mailbox:
        settings = load_settings(webhook_url=receiver.url, webhook_secret=SECRET, notify=mailbox.address)
        async with notices.sending(settings, agent):
            reminded = await agent.pause("Soon?", expires_in="8h")
        odd, good = await agent.pause("Go?"), await agent.pause("Region?")
        await person.pin(odd.id)
        await rewrite(reminded.id, {"colour": "red"})
        await rewrite(odd.id, {"colour": "red"}, version)
        clock.advance(hours=7, minutes=59)
        assert (await notices.backlog(settings, agent))[0].waiting
        async with notices.sending(settings, agent):
            pass
        assert [post.id for post in receiver.posts] == [f"{reminded.id}_1", f"{good.id}_1"]
        assert [each.waiting for each in await notices.backlog(settings, agent)] == [0, 0]
    assert (await census.take())["pending"] == (2 if version else 1)


async def test_people_are_told_that_some_were_left_out(store, agent, rewrite, where):
    odd, good = await agent.pause("Go?"), await agent.pause("Region?")
    await rewrite(odd.id, {"colour": "red"})
    async with serving(store, doors=["inbox"]) as server, httpx.AsyncClient() as browser:
        await sign_in(browser, server)
        text = (await browser.get(f"{server.url}/inbox")).text
    assert good.id in text
    assert "from a newer release: 1." in text
    env = {"PAUSEMESH_STORE": where}
    assert "from a newer release: 1." in cli("list", "--status", "all", env=env).stderr
    assert cli_json("list", "--status", "all", env=env)["left_out"] == 1
    assert cli_refusal("show", odd.id, env=env) == "UNSUPPORTED_VERSION"
    assert "Removed" in cli("gc", env=env).stdout
    assert odd.id in cli("doctor", "--verify", env=env).stdout


@pytest.mark.parametrize("version", [None, 1], ids=["head", "event"])
@pytest.mark.parametrize("lines", [export_file.lines, audit.lines], ids=["export", "audit"])
async def test_an_export_has_the_rest_and_says_that_it_is_incomplete(store, agent, rewrite, version, lines):
    odd, good = await agent.pause("Go?"), await agent.pause("Region?")
    await rewrite(odd.id, {"colour": "red"}, version)
    written = io.BytesIO()

    async def write():
        async for line in lines(store.log if lines is audit.lines else store):
            written.write(line)

    with pytest.raises(Refusal, match=f"UNSUPPORTED_VERSION.*{odd.id}"):
        await write()
    assert good.id.encode() in written.getvalue().splitlines()[-1]


async def test_an_import_refuses_it(store, agent):
    async with open_store("memory:") as source:
        await Continuations(source).pause("Go?")
        header, line, end = [json.loads(each) async for each in export_file.lines(source)]
    odd = [line | {"events": [line["events"][0] | change]} for change in UNKNOWN_IN_AN_EVENT]
    for each in (*odd, line | {"colour": "red"}):
        file = io.BytesIO("\n".join(map(json.dumps, (header, each, end))).encode())
        await refused("UNSUPPORTED_VERSION", export_file.Import(moved=True).run(store, file))
    assert (await agent.feed(None))[0] == []
