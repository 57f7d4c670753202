"""Each surface sends long content in parts, and the parts add up to all of it."""

import json
import re

import httpx
import pytest
from a2a.types import ListTasksRequest
from a2a.utils.errors import InvalidParamsError

from support import ag_ui
from support.a2a import a2a_client, send
from support.http import bearer, serving
from support.inbox import sign_in
from support.mcp import REVISIONS
from support.mcp_http import connect_http

LONG = "x" * 900_000


@pytest.fixture
def where():
    return "memory:"


@pytest.fixture
async def long_rows(agent):
    return [(await agent.pause("Go?", choices=["red", f"c{n}"], note=LONG, thread="t")).id for n in range(7)]


@pytest.fixture
async def reported(agent, person):
    id = (await agent.pause("Go?", action={"name": "run"})).id
    await person.resume(id, {"approved": True})
    claim = (await agent.claim(id)).claim
    for n in range(7):
        await agent.report(id, claim=claim, outcome="progress", result=f"report {n} {LONG}")
        await person.steer(id, f"steer {n}")
    return id


async def test_rest_sends_a_long_history_whole(store, agent, reported):
    async with serving(store, doors=["rest"]) as server, httpx.AsyncClient(trust_env=False) as http:
        key = bearer(await server.key("ops", "approver"))
        response = await http.get(f"{server.url}/v1/continuations/{reported}/events", headers=key)
    assert response.json() == {"events": [event.to_json() for event in await agent.history(reported)]}


async def test_long_mcp_history_links_to_its_next_part(store, agent, reported):
    pages, uri = [], f"pausemesh://continuations/{reported}/history"
    async with serving(store, doors=["mcp"], no_auth=True) as server, connect_http(server.url) as client:
        while uri:
            pages.append(json.loads((await client.read_resource(uri)).contents[0].text))
            uri = pages[-1].get("next")
    assert len(pages) == 2
    assert pages[0]["events"] + pages[1]["events"] == [e.to_json() for e in await agent.history(reported)]


@pytest.mark.parametrize("revision", REVISIONS)
async def test_long_mcp_result_arrives_whole(store, revision):
    given = {"note": 'é "\\1" \n' * 25_000, "metadata": {"none": None, "rows": [[0.5]] * 1000}}
    async with (
        serving(store, doors=["mcp"], no_auth=True) as server,
        connect_http(server.url, revision=revision) as client,
    ):
        result = await client.call_tool("pause", {"message": "Go?", "ask": False, **given})
        view = result.structured_content
        assert json.loads(result.content[0].text) == view == view | given
        read = await client.read_resource(f"pausemesh://continuations/{view['id']}")
        assert json.loads(read.contents[0].text)["note"] == given["note"]


async def test_the_inbox_shows_the_latest_of_many_long_reports(store, reported):
    async with serving(store, doors=["inbox"]) as server, httpx.AsyncClient(trust_env=False) as http:
        await sign_in(http, server)
        page = (await http.get(f"{server.url}/inbox/{reported}")).text
    assert set(re.findall(r"report (\d) x", page)) == {"5", "6"}
    assert page.count("since the history is long") == 10


async def test_the_inbox_links_to_the_rest_of_a_list_of_long_rows(store, long_rows):
    async with serving(store, doors=["inbox"]) as server, httpx.AsyncClient(trust_env=False) as http:
        await sign_in(http, server)
        first = (await http.get(f"{server.url}/inbox")).text
        before = re.search(r"before=([\d-]+)", first)[1]
        second = (await http.get(f"{server.url}/inbox?show=pending&before={before}")).text
    assert re.findall(r'id="to-(\w+)"', first + second) == long_rows


async def test_ag_ui_pages_long_rows_oldest_first(store, long_rows):
    runs, resume = [], []
    async with serving(store, doors=["ag-ui"], no_auth=True) as server:
        while shown := ag_ui.interrupts(await ag_ui.run(server.url, None, "t", *resume)):
            runs.append([each["id"] for each in shown])
            resume = [ag_ui.cancelled(id) for id in runs[-1]]
    assert runs == [long_rows[n : n + 2] for n in range(0, 7, 2)]


async def test_a2a_reaches_every_long_row(store, long_rows):
    async with serving(store, doors=["a2a"], no_auth=True) as server, a2a_client(server.url) as client:
        pages = [await client.list_tasks(ListTasksRequest())]
        while token := pages[-1].next_page_token:
            pages.append(await client.list_tasks(ListTasksRequest(page_token=token)))
        with pytest.raises(InvalidParamsError, match=long_rows[0]):
            await send(client, "c0", contextId="t")
    assert [[task.id for task in page.tasks] for page in pages] == [[id] for id in long_rows[::-1]]
    assert {page.total_size for page in pages} == {7}


async def test_too_many_values_for_a_data_part_travel_as_json_text(store):
    asked = {"message": "Go?", "metadata": {"a": [0] * 5000}}
    async with serving(store, doors=["a2a"], no_auth=True) as server, a2a_client(server.url) as client:
        with pytest.raises(InvalidParamsError, match="text part of type application/json"):
            await send(client, asked)
        task = await send(client, "", parts=[{"text": json.dumps(asked), "mediaType": "application/json"}])
    data = task["status"]["message"]["parts"][1]["data"]
    assert (data["json_text"], json.loads(data["metadata"])) == (["metadata"], asked["metadata"])
