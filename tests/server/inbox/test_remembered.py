"""Remembering an approval in the inbox, and ending it."""

from datetime import timedelta

import httpx
import pytest

from pausemesh.server.local_user import person as os_user
from support.activity import held_call, log_call
from support.browser import chromium
from support.http import serving
from support.inbox import hidden_fields, sign_in


@pytest.fixture
async def server(store, home):
    async with serving(store, doors=["inbox"], home=home) as running:
        yield running


@pytest.fixture
async def client(server):
    async with httpx.AsyncClient(base_url=server.url, follow_redirects=True, trust_env=False) as opened:
        await sign_in(opened, server, os_user().name, by="link")
        yield opened


@pytest.fixture
async def held(agent):
    return await agent.perform("pause", held_call())


async def press(client, view, do, **typed):
    hidden = hidden_fields((await client.get(f"/inbox/{view.id}")).text)
    return await client.post(f"/inbox/{view.id}", data=hidden | {"do": do} | typed)


async def test_a_plain_approval_is_not_remembered(client, held, person):
    await press(client, held, "approve", remember="8h")
    assert ((await person.get(held.id)).approved, await person.remembered()) == (True, [])


async def test_other_questions_do_not_offer_it(client, agent):
    view = await agent.pause("Deploy?", action={"name": "deploy"})
    assert "approve-remembered" not in (await client.get(f"/inbox/{view.id}")).text


@pytest.mark.parametrize("typed", [{}, {"remember": "31d"}, {"remember": "8h", "a.0": "ls"}])
async def test_what_cannot_be_remembered_stays_open(client, held, person, typed):
    assert (await press(client, held, "approve-remembered", **typed)).is_client_error
    assert (await person.get(held.id)).status == "pending"


async def test_once_its_time_is_up_there_is_nothing_to_forget(client, held, clock):
    await press(client, held, "approve-remembered", remember="1h")
    clock.advance(hours=1)
    page = (await client.get(f"/inbox/{held.id}")).text
    assert ("It was remembered until" in page, 'value="forget"' in page) == (True, False)


async def test_the_activity_page_links_the_approval_that_let_a_call_pass(client, held, home):
    log_call(home, "rm .env", pause=held.id, remembered=True)
    page = (await client.get("/inbox/activity")).text
    assert f'Passed by the remembered approval <a href="/inbox/{held.id}">' in page


@pytest.mark.browser
async def test_it_is_remembered_and_forgotten_without_javascript(server, held, person):
    async with chromium() as browser:
        page = await (await browser.new_context(java_script_enabled=False)).new_page()
        await sign_in(page, server)
        await page.goto(f"{server.url}/inbox/{held.id}")
        await page.get_by_text("Approve, and stop asking for a while").click()
        await page.get_by_label("Remember it for").select_option("7 days")
        async with page.expect_navigation():
            await page.get_by_role("button", name="Approve and remember").click()
        (view,) = await person.remembered()
        assert view.remembered_until - view.answered_at == timedelta(days=7)
        await page.goto(f"{server.url}/inbox/{held.id}")
        async with page.expect_navigation():
            await page.get_by_role("button", name="Forget it").click()
        assert await person.remembered() == []
