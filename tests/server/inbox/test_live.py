"""An open page follows what its reader may do."""

import re

import pytest
from playwright.async_api import expect

from pausemesh.core.identity import revoking
from pausemesh.server.inbox import live
from support.browser import chromium
from support.http import serving
from support.inbox import sign_in

pytestmark = pytest.mark.browser


@pytest.fixture(scope="module")
async def browser():
    async with chromium() as launched:
        yield launched


@pytest.fixture
async def server(store, monkeypatch):
    monkeypatch.setattr(live, "PING_SECONDS", 0.1)
    async with serving(store, doors=["inbox"]) as running:
        yield running


@pytest.fixture
async def page(browser, server):
    async with await browser.new_context() as context:
        await sign_in(opened := await context.new_page(), server, "dana")
        yield opened


async def test_an_escalation_brings_the_buttons(page, server, agent, clock):
    await server.key("lee", "approver")
    view = await agent.pause("Go?", kind="approval", to="lee", escalate={"after": "15m", "to": "dana"})
    await page.goto(f"{server.url}/inbox/{view.id}")
    approve = page.get_by_role("button", name="Approve", exact=True)
    await expect(approve).to_have_count(0)
    clock.advance(minutes=15)
    await approve.click()
    await expect(page.locator("#verdict")).to_contain_text("Approved by dana")


@pytest.mark.parametrize("is_the_list", [False, True])
async def test_a_revoked_reader_is_taken_to_the_sign_in_page(page, server, agent, person, is_the_list):
    view = await agent.pause("Go?", kind="approval")
    await page.goto(f"{server.url}/inbox/{'' if is_the_list else view.id}")
    await revoking.revoke(person, "dana")
    await page.wait_for_url(re.compile("/sign-in"))
    await expect(page.get_by_text("Go?")).to_have_count(0)


async def test_a_revoked_reader_keeps_what_they_typed(page, server, agent, person):
    await page.goto(f"{server.url}/inbox/{(await agent.pause('Go?', kind='approval')).id}")
    await page.locator("#comment").fill("Only in Europe")
    await revoking.revoke(person, "dana")
    await expect(page.locator("#behind")).to_contain_text("no longer signed in", timeout=20_000)
    await expect(page.get_by_role("button", name="Approve", exact=True)).to_be_disabled()
    await expect(page.locator("#comment")).to_have_value("Only in Europe")
