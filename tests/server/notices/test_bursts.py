import asyncio

import anyio
import pytest

from pausemesh.adapters.notify import bursts
from pausemesh.server.notices import backlog, sending
from pausemesh.server.settings import load_settings
from support.receivers import until


@pytest.fixture
def where(request, where):
    return request.getfixturevalue("postgres_url") if getattr(request, "param", "") == "postgres" else where


@pytest.fixture
def told(receiver):
    return load_settings(notify=receiver.url.replace("http", "json"), public_url="https://p.example.com")


def titles(receiver):
    return [post.json()["title"].removeprefix("PauseMesh: ") for post in receiver.posts]


async def many(agent, count, **more):
    return await asyncio.gather(*(agent.pause(f"Question {n}?", **more) for n in range(count)))


async def flush(settings, service, seconds=20):
    async with sending(settings, service, seconds=seconds):
        pass


@pytest.mark.parametrize("where", ["sqlite", "postgres"], indirect=True)
async def test_burst_is_sent_as_one_notice(told, receiver, agent, clock):
    async with sending(told, agent):
        for _ in range(10):
            await many(agent, 50, expires_in="8h")
            clock.advance(seconds=0.1)
        await until(lambda: receiver.posts)
    assert titles(receiver) == ["500 pauses need attention"]
    lines = receiver.posts[0].json()["message"].splitlines()
    assert (lines[0], lines[-1]) == ("https://p.example.com/inbox", "And 497 more.")
    clock.advance(hours=7, seconds=-1)  # Only the first fifty are due.
    await flush(told, agent)
    clock.advance(minutes=1)
    await flush(told, agent)
    assert titles(receiver)[1:] == ["500 pauses expire soon"]


async def test_single_pause_notice_shows_scope_but_no_arguments(told, receiver, agent):
    async with sending(told, agent):
        await agent.pause("Pay?", scope="acme", action={"name": "pay", "arguments": {"iban": "DE89"}})
        await until(lambda: receiver.posts)
    assert "Action: pay\nScope: acme\n" in receiver.posts[0].json()["message"]
    assert b"DE89" not in receiver.posts[0].body


async def test_burst_of_lost_work_is_one_notice(told, receiver, agent, person, clock):
    for each in await many(agent, 6, scope="acme", action={"name": "pay", "arguments": {"iban": "DE89"}}):
        await person.resume(each.id, answer={"approved": True})
        await agent.claim(each.id)
    clock.advance(minutes=11)
    async with sending(told, agent):
        await agent.sweep()
    (post,) = receiver.posts
    assert "may or may not have happened: 6" in post.json()["message"]
    assert b"scope: acme" in post.body
    assert b"DE89" not in post.body


async def test_burst_survives_a_stopped_or_failed_sender(told, receiver, agent, monkeypatch):
    monkeypatch.setitem(bursts._QUIET_SECONDS, "paused", 60)
    async with sending(told, agent, seconds=0):
        paused = await many(agent, 6)
        await anyio.wait_all_tasks_blocked()
    assert (receiver.posts, (await backlog(told, agent))[0].waiting) == ([], 6)
    receiver.reply = lambda post: 500
    await flush(told, agent, 0.9)
    await agent.cancel(paused[3].id)
    receiver.reply = lambda post: 200
    await flush(told, agent)
    assert titles(receiver) == ["6 pauses need attention", "5 pauses need attention"]
    assert (await backlog(told, agent))[0].waiting == 0


async def test_a_webhook_gets_every_event_of_a_burst(hooked, receiver, agent):
    async with sending(hooked, agent):
        paused = await many(agent, 8)
    assert sorted(post.id for post in receiver.posts) == sorted(f"{each.id}_1" for each in paused)
