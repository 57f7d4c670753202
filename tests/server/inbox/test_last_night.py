"""What the list says of what has ended, and what a search finds, on every store."""

import html
import re
from types import SimpleNamespace

import httpx
import pytest

from pausemesh.core import Caller
from support.http import serving
from support.inbox import sign_in

DEPLOY = {"name": "deploy", "arguments": {"replicas": 2}}
YES = {"approved": True}


@pytest.fixture(params=["memory", "sqlite", pytest.param("postgres", marks=pytest.mark.postgres)])
def where(request, home):
    if request.param == "postgres":
        return request.getfixturevalue("postgres_url")
    return "memory:" if request.param == "memory" else str(home / "pausemesh.db")


@pytest.fixture
async def server(store):
    async with serving(store, doors=["inbox"]) as started:
        yield started


@pytest.fixture
async def client(server):
    async with httpx.AsyncClient(base_url=server.url, follow_redirects=True, trust_env=False) as opened:
        await sign_in(opened, server, "morning")
        yield opened


@pytest.fixture
async def night(agent, clock):
    """They end in another order than they were asked or answered in."""
    dana, lee = (agent.acting_as(Caller(name, "approver", verified=True)) for name in ("dana", "lee"))
    names = ("failed", "pair", "denied", "cancelled", "closed", "edited")
    ids = SimpleNamespace(
        **{
            name: (await agent.pause("Go?", action=DEPLOY, approvals=2 if name == "pair" else None)).id
            for name in names
        }
    )

    async def run(id, minutes, **report):
        claim = (await agent.claim(id)).claim
        clock.advance(minutes=minutes)
        await agent.report(id, claim=claim, **report)

    await dana.resume(ids.failed, YES)
    await lee.resume(ids.closed, YES)
    await agent.claim(ids.closed)
    await lee.resume(ids.edited, YES | {"arguments": {"replicas": 1}})
    await run(ids.edited, 60, outcome="done")
    clock.advance(hours=1)
    await dana.resume(ids.denied, {"approved": False, "comment": "Not on a Friday"})
    clock.advance(hours=1)
    await dana.stop(ids.closed)
    await dana.resume(ids.pair, YES | {"comment": "Backup checked"})
    await lee.resume(ids.pair, YES)
    await run(ids.pair, 1, outcome="done")
    clock.advance(hours=1)
    await lee.cancel(ids.cancelled)
    await run(ids.failed, 1, outcome="failed", result="Disk full")
    clock.advance(hours=3)
    return ids


def words(text):
    return " ".join(html.unescape(re.sub(r"<[^>]*>", "", text)).split())


async def rows(client, **query):
    found = re.findall(r"<li[ >].*?</li>", (await client.get("/inbox", params=query)).text, re.DOTALL)
    return {re.search(r'id="to-(\w+)"', row)[1]: words(row) for row in found if 'id="to-' in row}


async def test_the_first_page_says_what_ended_last_how_when_and_by_whom(client, night):
    expected = {
        night.failed: "Failed .* Approved by dana · .* 3 hours ago “Disk full”",
        night.cancelled: "Cancelled .* Cancelled by lee · .* 3 hours ago",
        night.pair: "Done .* Approved by dana, lee · .* 4 hours ago",
        night.closed: "Lost, closed .* Approved by lee · Closed by dana · .* 4 hours ago",
        night.denied: "Denied .* Denied by dana · .* 5 hours ago “Not on a Friday”",
        night.edited: "Done .* Approved by lee, with edits · .* 6 hours ago",
    }
    shown = await rows(client)
    assert list(shown) == list(expected)
    assert [row for id, row in shown.items() if not re.match(expected[id], row)] == []


async def test_a_search_finds_people_outcomes_comments_and_ids(client, night):
    for query, expected in {
        "Dana approved": ["failed", "pair"],
        "dana denied": ["denied"],
        "lee cancelled": ["cancelled"],
        "failed": ["failed"],
        "friday": ["denied"],
        "backup dana": ["pair"],
        "disk": ["failed"],
        night.edited[:8]: ["edited"],
        "comment": [],
        "python": [],
    }.items():
        assert list(await rows(client, q=query)) == [getattr(night, name) for name in expected], query


async def test_failures_are_counted(client, night):
    for query, counted in (("", True), ("dana", True), ("lee", False)):
        assert ("Failed 1" in words((await client.get("/inbox", params={"q": query})).text)) == counted
    assert list(await rows(client, show="failed")) == [night.failed]


async def test_later_pages_of_endings_leave_no_gap(client, agent, clock):
    ids = [(await agent.pause("Which?")).id for _ in range(25)]
    for index, id in enumerate(reversed(ids)):
        clock.advance(minutes=index % 5 == 0)
        await agent.cancel(id)
    more = re.search(r'id="older-settled" href="([^"]+)"', (await client.get("/inbox")).text)[1]
    first, second = await rows(client), await rows(client, **httpx.URL(html.unescape(more)).params)
    assert (set(first), set(second), len(second)) == (set(ids[:20]), set(ids[20:]), 5)
