"""Flows that begin on one `serve` and end on another. The two share nothing but the database."""

import asyncio
from types import SimpleNamespace

import anyio
import mcp_types as types
import pytest

from support import ag_ui
from support.cli import cli
from support.inbox import hidden_fields
from support.mcp import Person, accept, body, call
from support.mcp_http import connect_http
from support.receivers import SECRET, http_receiver, until
from support.replicas import add_key, client, migrated, replicas
from support.rest import ALL, next_event, pause, refused

DEPLOY = {"name": "deploy", "arguments": {"replicas": 2}}


@pytest.fixture(scope="module")
def team(cluster):
    url = migrated(cluster)
    with (
        http_receiver() as receiver,
        replicas(url, PAUSEMESH_WEBHOOK_URL=receiver.url, PAUSEMESH_WEBHOOK_SECRET=SECRET) as (one, two),
    ):
        roles = {"bot": "agent", "ops": "approver", "desk": "host"}
        keys = {name: add_key(url, name, role) for name, role in roles.items()}
        yield SimpleNamespace(url=url, one=one, two=two, receiver=receiver, **keys)


@pytest.fixture
async def bots(team):
    async with client(team.one, team.bot) as one, client(team.two, team.bot) as two:
        yield one, two


async def test_twenty_racing_answers_give_one_winner(bots):
    for _ in range(5):
        view, path = await pause(bots[0])
        answers = [{"answer": f"region {n}", "token": view["token"]} for n in range(20)]
        replies = await asyncio.gather(
            *(bots[n % 2].post(f"{path}/resume", json=answer) for n, answer in enumerate(answers))
        )
        (won,) = [n for n, reply in enumerate(replies) if reply.status_code == 200]
        for reply in replies[:won] + replies[won + 1 :]:
            assert refused(reply) == (409, "ALREADY_RESUMED")
            assert reply.json()["continuation"]["answer"] == f"region {won}"
        events = (await bots[1].get(f"{path}/events")).json()["events"]
        assert [event["type"] for event in events] == ["paused", "resumed"]


async def test_twenty_racing_pauses_with_one_key_make_one_continuation(bots):
    request = {"message": "Which region?", "idempotency_key": "raced"}
    replies = await asyncio.gather(*(bots[n % 2].post(ALL, json=request) for n in range(20)))
    assert sorted(reply.status_code for reply in replies) == [200] * 19 + [201]
    assert len({reply.json()["id"] for reply in replies}) == 1


async def test_claim_is_shared_between_replicas(team, bots):
    _, path = await pause(bots[0], action=DEPLOY)
    async with client(team.two, team.ops) as ops:
        assert (await ops.post(f"{path}/resume", json={"answer": {"approved": True}})).is_success
    replies = await asyncio.gather(*(bots[n % 2].post(f"{path}/claim", json={}) for n in range(20)))
    assert sorted(reply.status_code for reply in replies) == [200] + [409] * 19
    won = next(n for n, reply in enumerate(replies) if reply.is_success)
    report = {"claim": replies[won].json()["claim"], "outcome": "done"}
    assert (await bots[1 - won % 2].post(f"{path}/report", json=report)).json()["work"] == "done"


async def test_wait_wakes_on_an_answer_to_another_replica(team, bots):
    view, path = await pause(bots[0])
    waiting = asyncio.create_task(bots[0].get(path, params={"wait": 600}))
    # A later, shorter wait has run out, so the first one is asleep by now.
    assert (await bots[0].get(path, params={"wait": 0.3})).json()["status"] == "pending"
    assert not waiting.done()
    async with client(team.two) as callback:
        await callback.post(f"{path}/resume", json={"answer": "eu", "token": view["token"]})
    with anyio.fail_after(30):
        assert (await waiting).json()["answer"] == "eu"


async def test_key_works_on_every_replica_until_revoked(team):
    key = add_key(team.url, "visitor", "agent")
    async with client(team.one, key) as one, client(team.two, key) as two:
        _, path = await pause(one)
        assert (await two.get(path)).status_code == 200
        cli("key", "revoke", "visitor", "--store", team.url)
        assert [refused(await each.get(path)) for each in (one, two)] == [(401, "UNAUTHENTICATED")] * 2


async def test_inbox_session_works_across_replicas(team, bots):
    view, path = await pause(bots[0], action=DEPLOY)
    one, two, page = team.one.url, team.two.url, f"/inbox/{view['id']}"
    async with client(team.one) as browser:
        form = hidden_fields((await browser.get(f"{one}/inbox/sign-in")).text) | {"key": team.ops}
        assert (await browser.post(f"{two}/inbox/sign-in", data=form)).status_code == 303
        form = hidden_fields((await browser.get(one + page)).text) | {"do": "approve"}
        assert (await browser.post(two + page, data=form | {"csrf": "stale"})).status_code == 403
        await browser.post(two + page, data=form)
        assert (await bots[0].get(path)).json()["answered_by"] == {"name": "ops", "via": "inbox"}
        cookies = dict(browser.cookies)
        await browser.post(f"{two}/inbox/sign-out", data={"csrf": form["csrf"]})
    async with client(team.one, cookies=cookies) as stale:
        assert (await stale.get("/inbox")).status_code == 303


async def test_mcp_form_works_across_replicas(team):
    arguments = {"message": "Deploy?", "action": DEPLOY}
    async with connect_http(team.one.url, team.desk, person=Person()) as host:
        asked = await host.session.call_tool("pause", arguments, allow_input_required=True)
    assert isinstance(asked, types.InputRequiredResult)
    reply = {
        "request_state": asked.request_state,
        "input_responses": {"answer": accept({"decision": "approve"})},
    }
    views = []
    for replica in (team.two, team.one):
        async with connect_http(replica.url, team.desk, person=Person()) as host:
            views.append(body(await host.session.call_tool("pause", arguments, **reply)))
            assert len((await call(host, "list"))["items"]) == 1
    assert [(view["approved"], view["first"]) for view in views] == [(True, True), (True, False)]


async def test_ag_ui_batch_is_atomic_across_replicas(team, bots):
    asked = [await pause(bots[0], thread="batch", choices=["eu", "us"]) for _ in range(2)]
    ids = [each["id"] for each in ag_ui.interrupts(await ag_ui.run(team.one.url, team.ops, "batch"))]
    assert ids == [view["id"] for view, _ in asked]

    async def after(*answers):
        await ag_ui.run(team.two.url, team.ops, "batch", *map(ag_ui.resolved, ids, answers))
        return [(await bots[0].get(path)).json().get("answer") for _, path in asked]

    assert await after("eu", "mars") == [None, None]
    assert await after("eu", "us") == ["eu", "us"]


async def test_event_stream_resumes_on_another_replica(team):
    key = add_key(team.url, "reader", "agent")
    async with client(team.one, key) as one, client(team.two, key) as two:

        async def write(http):
            return [(await pause(http))[0]["id"] for _ in range(10)]

        writing = asyncio.gather(*map(write, (one, two, one, two)))
        seen, headers = [], {}
        for http in (one, two) * 4:
            async with http.stream("GET", "/v1/events", headers=headers) as response:
                lines = response.aiter_lines()
                for _ in range(5):
                    headers["last-event-id"], event = await next_event(lines)
                    seen.append(event["id"])
        made = await writing
    for ids in made:
        assert [id for id in seen if id in ids] == ids


async def test_replicas_send_each_notice_once(team, bots):
    made = [view["id"] for view, _ in await asyncio.gather(*(pause(bots[n % 2]) for n in range(10)))]
    last, _ = await pause(bots[0])
    posts = team.receiver.posts
    await until(lambda: any(post.id == f"{last['id']}_1" for post in posts), 90)
    sent = [post.id for post in posts]
    assert len(sent) == len(set(sent))
    assert {f"{id}_1" for id in made} <= set(sent)


def test_a_replica_keeps_nothing_on_its_disk(team):
    assert [path for each in (team.one, team.two) for path in each.home.iterdir()] == []
