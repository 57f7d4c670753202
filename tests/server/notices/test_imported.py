import io
import sys
from dataclasses import replace

import pytest

from pausemesh.adapters.notify import cursor
from pausemesh.cli.doctor import command
from pausemesh.core import Continuations
from pausemesh.server import export_file, notices
from pausemesh.server.notices import backlog, sending
from pausemesh.server.settings import load_settings
from pausemesh.store import open_store
from support.cli import cli_json
from support.receivers import SECRET


@pytest.fixture
async def source(clock):
    async with open_store("memory:", clock=clock) as store:
        yield Continuations(store)


async def move(source, target):
    lines = [line async for line in export_file.lines(source.store)]
    await export_file.Import(moved=True).run(target.store, io.BytesIO(b"".join(lines)))


async def test_only_events_after_an_import_are_sent(source, agent, receiver):
    settings = load_settings(webhook_url=receiver.url, webhook_secret=SECRET, on_settled=[sys.executable])
    await source.cancel((await source.pause("Old?")).id)
    paused = await source.pause("Open?")
    async with sending(settings, agent):
        await move(source, agent)
    assert [each.waiting for each in await backlog(settings, agent)] == [0, 0]
    async with sending(settings, agent):
        await agent.cancel(paused.id)
    assert [post.id for post in receiver.posts] == [f"{paused.id}_2"]
    assert [each.waiting for each in await backlog(settings, agent)] == [0, 1]


async def test_an_imported_pause_still_gets_its_reminder(source, agent, mailbox, clock):
    settings = load_settings(notify=mailbox.address)
    await source.pause("Open?", expires_in="8h")
    async with sending(settings, agent):
        await move(source, agent)
    assert mailbox.subjects == []
    clock.advance(hours=7, minutes=1)
    async with sending(settings, agent):
        pass
    assert mailbox.subjects == ["PauseMesh: Expires soon"]


async def test_a_long_import_is_not_read_again_by_every_sender(source, agent, hooked, receiver):
    for _ in range(500):
        await source.cancel((await source.pause("Old?")).id)
    async with sending(hooked, agent):
        pass
    await move(source, agent)
    async with sending(hooked, agent):
        pass
    found, _ = await cursor.read(agent.store, notices._destinations(hooked, agent)[0])
    assert len((await agent.store.log.feed(found.cursor, 1000))[0]) < 500
    assert receiver.posts == []


async def test_doctor_shows_what_was_given_up_when_nothing_waits(store, agent, hooked, clock, monkeypatch):
    monkeypatch.setattr(command, "CHECKS", [each for each in command.CHECKS if each[0] == "notices"])
    env = {"PAUSEMESH_WEBHOOK_URL": hooked.webhook_url, "PAUSEMESH_WEBHOOK_SECRET": SECRET}
    (destination,) = notices._destinations(hooked, agent)
    for days, status in ((0, "warning"), (-8, "ok")):
        clock.advance(days=days)
        found, revision = await cursor.enrol(store, destination)
        given_up = cursor.DroppedNotices(3, "abc_1", clock.now, "it answered 400")
        await cursor.write(store, destination, replace(found, given_up=given_up), revision)
        (finding,) = cli_json("doctor", env=env)["checks"]
        assert (finding["status"], "Given up in all: 3." in finding["message"]) == (status, True)
