"""Who may still approve: groups that change at a real provider during an open sign-in."""

from contextlib import asynccontextmanager
from urllib.parse import urlsplit

import httpx
import pytest
from playwright.async_api import expect

from pausemesh.adapters.oidc.sign_on import _is_access_token
from pausemesh.core.identity import revoking
from support import oidc
from support.browser import chromium
from support.http import bearer, serving

pytestmark = [pytest.mark.slow, pytest.mark.browser]

DEPLOY = {"name": "deploy", "arguments": {}}


@pytest.fixture(scope="module")
def provider():
    with oidc.provider() as running:
        yield running


@pytest.fixture(scope="module")
async def browser():
    async with chromium() as launched:
        yield launched


@pytest.fixture
def team(store, provider, browser):
    """Starts a server where everyone at example.com may sign on. Yields it and a function that signs on."""

    @asynccontextmanager
    async def start(**settings):
        settings = provider.settings | {"oidc_approvers": "*@example.com"} | settings
        async with serving(store, port=urlsplit(provider.ours).port, **settings) as server:
            server.service.team = server.app.settings.team

            async def member(name, path="", groups=("oncall",)):
                provider.set_groups(name, *groups)
                page = await oidc.new_page(browser, java_script_enabled=False)
                await oidc.sign_on(page, f"{server.url}/inbox/{path}", name)
                return page

            yield server, member

    return start


async def approve(page):
    async with page.expect_navigation():
        await page.get_by_role("button", name="Approve", exact=True).click()


@pytest.mark.parametrize(
    ("client", "name"), [("inbox", "ann"), ("refreshing", "ann"), ("refreshing", "entra")]
)
async def test_a_removed_member_cannot_approve_after_five_minutes(team, provider, clock, client, name):
    async with team(oidc_client_id=client) as (server, member):
        first, second = [await server.service.pause("Deploy?", action=DEPLOY, to="oncall") for _ in "12"]
        page = await member(name, first.id)
        clock.advance(minutes=5)
        await approve(page)
        assert (await server.service.get(first.id)).approved

        await page.goto(f"{server.url}/inbox/{second.id}")
        provider.set_groups(name)
        clock.advance(minutes=5)
        await approve(page)
        await expect(page.locator("main")).to_contain_text("do not count")
        assert (await server.service.get(second.id)).status == "pending"


@pytest.mark.parametrize("rule", [{"to": "oncall"}, {}], ids=["named group", "group that is let in"])
async def test_a_removed_members_vote_no_longer_completes_a_pair(team, provider, clock, rule):
    async with team(oidc_approvers="oncall") as (server, member):
        pause = await server.service.pause("Deploy?", action=DEPLOY, approvals=2, **rule)
        await approve(ann := await member("ann", pause.id))
        provider.set_groups("ann")
        clock.advance(minutes=5)
        await ann.goto(f"{server.url}/inbox")
        assert "/sign-in" in ann.url
        await approve(await member("bob", pause.id))
        view = await server.service.get(pause.id)
        assert (view.status, [each["name"] for each in view.approved_by]) == ("pending", ["bob@example.com"])


async def test_the_newest_groups_apply_to_every_sign_in(team):
    async with team() as (server, member):
        pause = await server.service.pause("Deploy?", action=DEPLOY, to="oncall")
        laptop = await member("ann", pause.id)
        await member("ann", groups=())
        await approve(laptop)
        assert (await server.service.get(pause.id)).status == "pending"


async def test_a_provider_that_is_down_is_no_yes_and_loses_no_typing(team, provider, clock):
    async with team() as (server, member):
        pause = await server.service.pause("Deploy?", action=DEPLOY, to="oncall")
        by_name = await server.service.pause("Deploy?", action=DEPLOY, to="ann@example.com")
        page = await member("ann", pause.id)
        clock.advance(minutes=5)
        await page.locator("[name=comment]").fill("After the backup.")
        with provider.down():
            await approve(page)
            await expect(page.locator("main")).to_contain_text("identity provider did not answer")
            assert (await server.service.get(pause.id)).status == "pending"
            await (other := await page.context.new_page()).goto(f"{server.url}/inbox/{by_name.id}")
            await approve(other)
            assert (await server.service.get(by_name.id)).approved
        await approve(page)
        assert (await server.service.get(pause.id)).answer == {
            "approved": True,
            "comment": "After the backup.",
        }


async def test_groups_that_only_a_sign_in_can_tell_need_a_new_one(team, clock):
    async with team() as (server, member):
        pause = await server.service.pause("Deploy?", action=DEPLOY, to="oncall")
        page = await member("entra", pause.id)
        clock.advance(minutes=5)
        await page.locator("[name=comment]").fill("After the backup.")
        await approve(page)
        await expect(page.locator("main")).to_contain_text("Your sign-in had ended")
        assert "After the backup." in await page.content()
        assert (await server.service.get(pause.id)).status == "pending"


async def test_the_providers_tokens_are_not_readable_in_the_store(team, store):
    async with team(oidc_client_id="refreshing") as (_, member):
        await member("ann")
        (record,) = await store.records.scan("sign-ins")
    assert (record.value["grant"][:6], "token" in str(record.value)) == ("gAAAAA", False)


@pytest.mark.parametrize("name", ["okta", "entra"])
async def test_revoking_a_person_ends_tokens_that_name_them_by_another_id(team, provider, name):
    async with team() as (server, member), httpx.AsyncClient(trust_env=False) as http:
        assert "/sign-in" not in (await member(name)).url
        headers = bearer(provider.token(f"{name}-agent"))
        assert (await http.get(f"{server.url}/v1/access", headers=headers)).status_code == 200
        await revoking.revoke(server.service, f"{name}@example.com")
        assert "revoked" in (await http.get(f"{server.url}/v1/access", headers=headers)).text


async def test_someone_with_the_wrong_account_can_choose_another(team):
    async with team(oidc_approvers="ann@example.com") as (_, member):
        page = await member("intern")
        await page.get_by_role("link", name="another account").click()
        await page.locator("[name=login]").fill("ann")
        await page.locator("[name=password]").fill("any")
        await page.get_by_role("button", name="Sign-in").click()
        for _ in range(2):  # The provider signs the first account out, and then asks for consent.
            await page.get_by_role("button", name="Continue").click()
        await expect(page.locator("main")).to_contain_text("Nothing is waiting")


async def test_a_host_is_told_which_scopes_to_ask_for(team):
    scope = "api://pausemesh/ask"
    async with team(oidc_scopes=scope) as (server, _), httpx.AsyncClient(trust_env=False) as http:
        assert f'scope="{scope}"' in (await http.post(f"{server.url}/mcp")).headers["www-authenticate"]
        found = await http.get(f"{server.url}/.well-known/oauth-protected-resource/mcp")
        assert found.json()["scopes_supported"] == [scope]


@pytest.mark.parametrize(
    ("claims", "is_one"),
    [
        ({"sub": "1", "oid": "1", "azp": "app"}, True),
        ({"sub": "1", "idtyp": "app", "appid": "app"}, True),
        ({"sub": "pairwise", "oid": "1", "azp": "app"}, False),
        ({"sub": "1", "oid": "1", "azp": "app", "nonce": "n"}, False),
    ],
)
def test_entras_token_for_an_app_needs_no_roles(claims, is_one):
    assert _is_access_token({"typ": "JWT"}, claims) == is_one
