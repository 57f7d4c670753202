"""The Activity page, and the losses on a question's page."""

import html
import re

import httpx
import pytest
from playwright.async_api import expect

from pausemesh.core.identity import sign_ins
from pausemesh.server.inbox.access import load_seal
from pausemesh.server.local_user import person as os_user
from support.activity import LOSSES, OVERWRITTEN, WRITE, changed, log_call, pause_with
from support.browser import DESKTOP, PHONE, chromium, serious_findings
from support.http import serving
from support.inbox import sign_in

HOSTILE = "<img src=x>\u202e" + "w" * 90


@pytest.fixture
async def server(store, home):
    async with serving(store, doors=["inbox"], home=home) as running:
        yield running


@pytest.fixture
async def stranger(server):
    async with httpx.AsyncClient(base_url=server.url, trust_env=False) as opened:
        yield opened


@pytest.fixture
async def client(stranger, server):
    await sign_in(stranger, server, os_user().name, by="link")
    return stranger


def ids_in(response):
    return re.findall(r'id="call-(\w+)"', response.text)


async def assert_kept_out(client):
    listed, refused = await client.get("/inbox"), await client.get("/inbox/activity")
    assert (listed.status_code, refused.status_code) == (200, 403)
    assert "/activity" not in listed.text + refused.text


async def test_the_page_needs_a_sign_in(stranger):
    assert (await stranger.get("/inbox/activity")).headers["location"] == "/inbox/sign-in?next=%2Factivity"


async def test_a_key_with_the_users_name_is_kept_out(stranger, server):
    await sign_in(stranger, server, os_user().name)
    await assert_kept_out(stranger)


async def test_another_users_link_is_kept_out(stranger, server):
    await sign_in(stranger, server, "someone-else", by="link")
    await assert_kept_out(stranger)


async def test_single_sign_on_with_the_users_name_is_kept_out(stranger, store, monkeypatch):
    monkeypatch.setenv("LOGNAME", address := "ann@example.com")
    secret = await sign_ins.with_provider(store, [address], address, "issuer ann", [])
    stranger.cookies.set((await load_seal(store)).cookie, secret)
    await assert_kept_out(stranger)


async def test_a_server_without_authentication_keeps_everyone_out(store):
    async with (
        serving(store, no_auth=True, doors=["inbox"]) as open_server,
        httpx.AsyncClient(base_url=open_server.url, trust_env=False) as visitor,
    ):
        await assert_kept_out(visitor)


async def test_an_empty_page_says_how_to_install_the_hook(client):
    assert "install claude-code --hook" in (await client.get("/inbox/activity")).text


async def test_paging_keeps_its_filter_and_place(client, home):
    ids = []
    for _ in range(60):
        log_call(home, "ls")
        ids.insert(0, log_call(home, "touch a", changed=changed(a="added")))
    first = await client.get("/inbox/activity?show=changes")
    log_call(home, "touch b", changed=changed(b="added"))
    second = await client.get(html.unescape(re.search(r'id="older" href="([^"]+)', first.text)[1]))
    assert ids_in(first) + ids_in(second) == ids
    assert 'id="older"' not in second.text


async def test_a_page_that_has_left_the_log_is_empty(client, home):
    log_call(home, "ls")
    assert "no older calls" in (await client.get("/inbox/activity?before=gone")).text


async def test_the_list_sums_up_the_losses(client, agent):
    await pause_with(agent, LOSSES)
    assert ".env cannot be brought back" in (await client.get("/inbox")).text


@pytest.mark.browser
@pytest.mark.parametrize(("viewport", "scheme"), [(PHONE, "dark"), (DESKTOP, "light")])
async def test_the_pages_are_readable(server, agent, home, tmp_path, viewport, scheme):
    removal = await pause_with(agent, [*LOSSES, {"kind": "file", "name": HOSTILE}])
    write = await pause_with(agent, OVERWRITTEN, WRITE)
    log_call(home, HOSTILE, decision="deny", changed=changed(**{f"{n}.txt": "added" for n in range(12)}))
    log_call(home, "npm run dev", uncertain=True)
    log_call(home, "rm .env", decision="ask", pause=removal.id, rules=["unsaved-work"])
    effects = {
        "changed": changed(app="modified", big="deleted"),
        "not_saved": ["big"],
        "project": "/src/billing",
    }
    id = log_call(home, "make clean", can_undo=True, git=["deleted the branch fix"], **effects)

    async def check(name):
        await page.screenshot(path=tmp_path / f"{name}.png", full_page=True)
        assert await page.evaluate("document.documentElement.scrollWidth") <= viewport["width"]
        assert await page.locator("main img").count() == 0
        assert await serious_findings(page) == []

    async with chromium() as browser:
        page = await browser.new_page(viewport=viewport, color_scheme=scheme)
        await sign_in(page, server, os_user().name, by="link")
        await page.get_by_role("link", name="Activity").click()
        await expect(page.locator(".undo code")).to_have_text(f"pausemesh undo {id}")
        await expect(page.get_by_text("Its question: waiting")).to_be_visible()
        await check("activity")
        await page.get_by_role("link", name="Its question").click()
        await expect(page.locator("#losses")).to_contain_text("because it looks like a credential")
        await check("losses")
        await page.goto(f"{server.url}/inbox/{write.id}")
        await expect(page.locator("#losses .minus")).to_have_text("-rate = 2")
        await expect(page.locator(".arguments .long pre")).to_be_hidden()
        await check("overwrite")
