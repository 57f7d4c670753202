"""Replicas that die, a database that dies, and a network that loses replies."""

import asyncio
import itertools
import json
from collections import Counter
from contextlib import AsyncExitStack

import anyio
import httpx
import pytest

from pausemesh.store import open_store
from support import slack as stand_in
from support.cli import cli
from support.cutting import proxy_to
from support.http import serving
from support.postgres import Cluster
from support.receivers import SECRET, http_receiver, until
from support.replicas import add_key, client, migrated, replicas, until_readiness
from support.rest import ALL, next_event, pause, refused

pytestmark = [pytest.mark.kills, pytest.mark.postgres]

AWAY = (503, "STORE_UNAVAILABLE")
LIFE = ["paused", "resumed", "claimed", "done"]


@pytest.fixture(scope="module")
def mortal():
    """A cluster that no other test depends on."""
    with Cluster() as cluster:
        yield cluster


async def insist(clients, path, troubles, **body):
    """As a client behind a balancer does: the same request to any replica, until one acknowledges it."""
    for http in itertools.cycle(clients):
        try:
            response = await http.post(path, json=body)
        except httpx.TransportError:
            troubles["replica"] += 1
        else:
            if response.is_success:
                return response.json()
            assert refused(response) == AWAY, response.text
            troubles["database"] += 1
        await anyio.sleep(0.05)
    raise AssertionError("no replica was given")


async def test_crashes_under_load_lose_or_repeat_nothing(mortal):
    url = migrated(mortal)
    key, done, troubles, enough = add_key(url, "bot", "agent"), {}, Counter(), anyio.Event()

    async def work(number, clients):
        for round in itertools.count():
            if enough.is_set():
                return
            name = f"{number}-{round}"
            view = await insist(clients, ALL, troubles, message=name, idempotency_key=name)
            path, once = f"{ALL}/{view['id']}", {"idempotency_key": f"{name}-{view['id']}"}
            await insist(clients[::-1], f"{path}/resume", troubles, answer=name, token=view["token"], **once)
            claim = (await insist(clients, f"{path}/claim", troubles, **once))["claim"]
            await insist(clients[::-1], f"{path}/report", troubles, claim=claim, outcome="done", **once)
            done[view["id"]] = name

    async def progress():
        goal = len(done) + 24
        await until(lambda: len(done) >= goal, 60)

    with replicas(url) as (doomed, survivor):
        async with client(doomed, key) as one, client(survivor, key) as two:
            async with anyio.create_task_group() as group:
                for number in range(12):
                    group.start_soon(work, number, [one, two] if number % 2 else [two, one])
                await progress()
                doomed.process.kill()
                await progress()
                await asyncio.to_thread(mortal.kill)
                await until(lambda: troubles["database"] >= 12)
                await asyncio.to_thread(mortal.start)
                await progress()
                enough.set()
            assert troubles["replica"]
            stored = (await two.get(ALL, params={"status": "all", "limit": 500})).json()
        assert survivor.process.poll() is None

    assert "cursor" not in stored
    assert {view["id"]: (view["message"], view["answer"], view["work"]) for view in stored["items"]} == {
        id: (name, name, "done") for id, name in done.items()
    }
    async with open_store(url) as store:
        entries, _ = await store.log.feed(None, 10_000)
    fed = {id: [] for id in done}
    for entry in entries:
        fed[entry.event.id].append(entry.event.type)
    assert fed == dict.fromkeys(done, LIFE)
    cli("doctor", "--verify", "--store", url)


async def test_background_work_survives_a_database_restart(mortal):
    url = migrated(mortal)
    key = add_key(url, "bot", "agent")
    with (
        http_receiver() as receiver,
        replicas(url, 1, PAUSEMESH_WEBHOOK_URL=receiver.url, PAUSEMESH_WEBHOOK_SECRET=SECRET) as (replica,),
    ):
        async with client(replica, key) as bot, AsyncExitStack() as stack:
            view, path = await pause(bot)
            lines = (await stack.enter_async_context(bot.stream("GET", "/v1/events"))).aiter_lines()
            cursor, _ = await next_event(lines)
            waiting = asyncio.create_task(bot.get(path, params={"wait": 600}))
            await bot.get(path, params={"wait": 0.3})
            await until(lambda: receiver.posts)

            await asyncio.to_thread(mortal.kill)
            assert refused(await bot.post(ALL, json={"message": "Anyone?"})) == AWAY
            assert "127.0.0.1" not in (await until_readiness(bot, 503)).text
            assert (await bot.get("/healthz")).status_code == 200
            assert not [line async for line in lines if line.startswith("data:")]
            await until(lambda: "the store is unavailable" in replica.logs())
            await asyncio.to_thread(mortal.start)
            await until_readiness(bot, 200)

            if waiting.done():
                assert refused(waiting.result()) == AWAY
                waiting = asyncio.create_task(bot.get(path, params={"wait": 600}))
            await bot.post(f"{path}/resume", json={"answer": "eu", "token": view["token"]})
            assert (await waiting).json()["answer"] == "eu"
            # Nobody reads this one, so only the sweep can expire it.
            brief, _ = await pause(bot, expires_in=1)
            async with bot.stream("GET", "/v1/events", headers={"last-event-id": cursor}) as response:
                lines = response.aiter_lines()
                told = [(await next_event(lines))[1]["type"] for _ in range(3)]
            assert told == ["resumed", "paused", "expired"]
        due = [f"{id}_{version}" for id in (view["id"], brief["id"]) for version in (1, 2)]
        # A notice that was under way as the database died may come again, under the same id.
        await until(lambda: list(dict.fromkeys(post.id for post in receiver.posts)) == due)
        assert "a request failed" not in replica.logs()


async def test_each_outage_logs_one_line_as_it_begins_and_one_as_it_ends(mortal):
    url = migrated(mortal)
    key = add_key(url, "bot", "agent")
    async with stand_in.slack() as slack, AsyncExitStack() as stack:
        receiver = stack.enter_context(http_receiver())
        settings = slack.settings | {"webhook_url": receiver.url, "webhook_secret": SECRET}
        env = {f"PAUSEMESH_{name.upper()}": value for name, value in settings.items()}
        (replica,) = stack.enter_context(replicas(url, 1, **env))
        bot = await stack.enter_async_context(client(replica, key))
        for stop in (mortal.stop, mortal.kill):
            await asyncio.to_thread(stop)
            for _ in range(3):
                await until_readiness(bot, 503)
                assert refused(await bot.get(ALL)) == AWAY
            await asyncio.to_thread(mortal.start)
            await until_readiness(bot, 200)
            # Each of these needs a background task that has lived through the outage.
            view, _ = await pause(bot, expires_in=2)
            await slack.message(view["id"], "Expired")
            await until(lambda: f"{view['id']}_2" in [post.id for post in receiver.posts])  # noqa: B023
        lines = [json.loads(line) for line in replica.logs().splitlines()]
    assert [line["message"] for line in lines if line["level"] != "info"] == [
        "the store is unavailable",
        "the store is available again",
    ] * 2
    assert not any("stack" in line for line in lines)


@pytest.fixture
async def behind_proxy(postgres_url):
    async with (
        proxy_to(postgres_url) as proxy,
        open_store(proxy.url) as store,
        serving(store, doors=["rest"]) as server,
        client(server, await server.key("bot", "agent")) as bot,
    ):
        try:
            yield proxy, bot
        finally:
            proxy.flowing.set()


async def test_retry_recovers_a_commit_whose_reply_was_lost(behind_proxy):
    proxy, bot = behind_proxy
    request = {"message": "Pay the invoice?", "idempotency_key": "invoice-7"}
    proxy.cut_the_reply_to(request["message"])
    assert refused(await bot.post(ALL, json=request)) == AWAY
    again = await bot.post(ALL, json=request)
    assert (proxy.cuts, again.status_code, again.json()["first"]) == (1, 200, False)

    path = f"{ALL}/{again.json()['id']}"
    answer = {"answer": "From the main account", "token": again.json()["token"], "idempotency_key": "reply"}
    proxy.cut_the_reply_to(answer["answer"])
    assert refused(await bot.post(f"{path}/resume", json=answer)) == AWAY
    settled = (await bot.post(f"{path}/resume", json=answer)).json()
    assert (proxy.cuts, settled["first"], settled["answer"]) == (2, False, answer["answer"])
    assert [event["type"] for event in (await bot.get(f"{path}/events")).json()["events"]] == LIFE[:2]
    assert len((await bot.get(ALL, params={"status": "all"})).json()["items"]) == 1


async def test_replica_recovers_from_an_unresponsive_database(behind_proxy):
    proxy, bot = behind_proxy
    _, path = await pause(bot)
    proxy.flowing.clear()
    replies = await asyncio.gather(bot.get("/readyz"), *(bot.get(path) for _ in range(20)))
    assert {refused(reply) for reply in replies} == {AWAY}
    proxy.flowing.set()
    await until_readiness(bot, 200)
    assert (await bot.get(path)).json()["status"] == "pending"
