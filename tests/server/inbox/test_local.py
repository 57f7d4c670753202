import sys

import anyio
import httpx
import pytest

from pausemesh.server.inbox.local import LocalInbox
from pausemesh.server.settings import load_settings
from support.inbox import hidden_fields, recording_browser

pytestmark = [
    pytest.mark.anyio,
    pytest.mark.skipif(sys.platform == "win32", reason="the browser is a script"),
]


@pytest.fixture
def opened(tmp_path, monkeypatch):
    script, urls = recording_browser(tmp_path)
    monkeypatch.setenv("BROWSER", script)
    return urls


async def test_one_inbox_server_starts_on_demand(agent):
    links = []

    async def ask():
        links.append(await local.link("abc"))

    async with httpx.AsyncClient() as client, LocalInbox(load_settings(), agent) as local:
        async with anyio.create_task_group() as group:
            group.start_soon(ask)
            group.start_soon(ask)
        assert links[0] == links[1]
        assert (await client.get(links[0])).headers["location"] == "/inbox/sign-in?next=%2Fabc"
        assert (await client.get(f"{await local.start()}/v1/continuations")).status_code == 404


async def test_a_link_is_under_the_public_url_if_there_is_one(agent):
    async with LocalInbox(load_settings(public_url="https://pause.example.com/x"), agent) as local:
        assert await local.link("abc") == "https://pause.example.com/x/inbox/abc"


async def test_browser_gets_only_a_one_time_link(agent, opened, capfd):
    pause = await agent.pause("Which region?")
    async with LocalInbox(load_settings(open_browser=True), agent) as local, httpx.AsyncClient() as client:
        assert await local.open(pause.id) is True
        (link,) = opened()
        form = hidden_fields((await client.get(link)).text)
        assert (
            "Which region?" in (await client.post(link.split("?")[0], data=form, follow_redirects=True)).text
        )
    assert capfd.readouterr() == ("", "")


async def test_the_outcome_is_served_although_the_answer_closes_the_inbox(agent, opened):
    pause, closing = await agent.pause("Go?", action={"name": "go"}), anyio.Event()

    async def gate(task_status):
        async with LocalInbox(load_settings(open_browser=True), agent) as local:
            await local.open(pause.id)
            task_status.started()
            await agent.wait(pause.id, 60)
            closing.set()

    async with anyio.create_task_group() as group, httpx.AsyncClient() as client:
        await group.start(gate)
        (link,) = opened()
        form = hidden_fields((await client.get(link)).text)
        page = await client.post(link.split("?")[0], data=form, follow_redirects=True)
        sent = await client.post(page.url, data=hidden_fields(page.text) | {"do": "approve"})
        await closing.wait()
        await anyio.sleep(0.4)  # A slow browser. The server would have stopped listening by now.
        assert "Approved by" in (await client.send(sent.next_request)).text


async def test_nothing_opens_when_that_is_turned_off(agent, opened):
    async with LocalInbox(load_settings(open_browser=False), agent) as local, httpx.AsyncClient() as client:
        assert await local.open("abc") is False
        assert "Open in my" not in (await client.get(await local.link("abc"), follow_redirects=True)).text
    assert opened() == []


@pytest.mark.skipif(sys.platform != "linux", reason="other systems always have a browser")
@pytest.mark.parametrize("command", ["", "/usr/bin/lynx", "false"])
async def test_open_fails_without_a_working_graphical_browser(agent, monkeypatch, command):
    monkeypatch.setenv("BROWSER", command)
    monkeypatch.delenv("DISPLAY", raising=False)
    monkeypatch.delenv("WAYLAND_DISPLAY", raising=False)
    async with LocalInbox(load_settings(open_browser=True), agent) as local:
        assert await local.open("abc") is False


async def test_open_button_is_rate_limited_and_reveals_no_link(agent, opened):
    async with LocalInbox(load_settings(open_browser=True), agent) as local, httpx.AsyncClient() as client:
        page = await client.get(await local.link("abc"), follow_redirects=True)
        assert "Open in my browser" in page.text
        button, form = f"{await local.start()}/inbox/sign-in/browser", hidden_fields(page.text)
        assert (await client.post(button)).status_code == 403
        await client.get(button, params=form)
        assert opened() == []
        presses = [await client.post(button, data=form) for _ in range(2)]
        assert [each.status_code for each in presses] == [200, 429]
        assert not any("pml_" in f"{each.text}{each.headers}" for each in presses)
        (link,) = opened()
        assert "link=pml_" in link
        assert link.endswith("&next=/abc")
