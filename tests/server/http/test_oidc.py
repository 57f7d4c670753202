"""Sign-on and access tokens, against a real provider."""

import base64
import json
import socket
from urllib.parse import urlsplit

import anyio
import httpx
import httpx2
import pytest
from mcp.client.oauth import BrowserAuth, ClientCredentialsAuth
from mcp.client.streamable_http import streamable_http_client
from playwright.async_api import expect

from pausemesh.adapters.oidc import sign_on
from pausemesh.adapters.oidc.sign_on import SignOn
from pausemesh.cli.doctor import command, team
from pausemesh.core.identity import revoking
from support import oidc
from support.browser import chromium, serious_findings
from support.cli import cli_json
from support.http import bearer, serving
from support.mcp import MODERN, connect

pytestmark = pytest.mark.slow

DEPLOY = {"name": "deploy", "arguments": {}}
ALL = "/v1/continuations"


@pytest.fixture(scope="module")
def provider():
    with oidc.provider() as running:
        yield running


@pytest.fixture(scope="module")
async def browser():
    async with chromium() as launched:
        yield launched


@pytest.fixture
async def server(store, provider):
    async with serving(store, port=urlsplit(provider.ours).port, **provider.settings) as running:
        yield running


@pytest.fixture
async def http(server):
    async with httpx.AsyncClient(base_url=server.url, trust_env=False, timeout=30) as client:
        yield client


@pytest.mark.browser
async def test_single_sign_on_lets_a_group_member_approve(server, browser, clock):
    agent = server.service
    agent.team = server.app.settings.team
    pause = await agent.pause("Deploy?", action=DEPLOY, to=["leads"])
    page, visited = await oidc.new_page(browser), []
    page.on("request", lambda request: visited.append(request.url))
    await page.goto(f"{server.url}/inbox/{pause.id}")
    assert await serious_findings(page) == []
    await oidc.sign_on(page, page.url, "cat")
    assert page.url == f"{server.url}/inbox/{pause.id}"
    await page.get_by_role("button", name="Approve", exact=True).click()
    await expect(page.locator(".timeline")).to_contain_text("vouched for by sign-on")
    assert (await agent.get(pause.id)).answered_by == {"name": "cat@example.com", "via": "inbox"}

    (callback,) = [url for url in visited if "/oidc/callback?" in url]
    for visitor in (page, await oidc.new_page(browser)):
        assert (await visitor.goto(callback)).status == 401
        await expect(visitor.get_by_role("alert")).to_contain_text("used up")
    clock.advance(hours=12)
    await page.goto(f"{server.url}/inbox")
    assert "/sign-in" in page.url


async def test_single_sign_on_refuses_everyone_else(server, browser):
    async def told(name):
        await oidc.sign_on(page := await oidc.new_page(browser), f"{server.url}/inbox", name)
        return page, await page.locator("main").inner_text()

    assert "no verified address" in (await told("eve"))[1]
    assert "not among the approvers" in (await told("intern"))[1]
    ann, said = await told("ann")
    assert "Nothing is waiting" in said
    assert "another account" in (await told("ann-twin"))[1]
    assert (await revoking.revoke(server.service, "ANN@example.com")).sign_ins == 1
    await ann.reload()
    assert "/sign-in" in ann.url
    assert "revoked" in (await told("ann"))[1]


async def test_sdk_oauth_client_signs_in_as_an_agent(server, browser, http):
    page, tokens = await oidc.new_page(browser), []

    async def note(request):
        tokens.extend(request.headers.get_list("authorization"))

    async with anyio.create_task_group() as person:

        async def consent(url):
            await page.goto(url)
            await oidc.log_in(page, "ann")

        async def open_url(url):
            person.start_soon(consent, url)

        auth = BrowserAuth(
            "A host", open_url=open_url, http_client_factory=lambda: httpx2.AsyncClient(trust_env=False)
        )
        async with (
            httpx2.AsyncClient(
                auth=auth, timeout=60, trust_env=False, event_hooks={"request": [note]}
            ) as sending,
            connect(streamable_http_client(f"{server.url}/mcp", http_client=sending), MODERN) as client,
        ):
            view = (
                await client.call_tool("pause", {"message": "Deploy?", "action": DEPLOY})
            ).structured_content
    assert (view["requested_by"]["name"], view["acts_for"]) == ("oidc:ann", "ann@example.com")
    hers = {"authorization": tokens[-1]}
    refused = await http.post(f"{ALL}/{view['id']}/resume", json={"answer": {"approved": True}}, headers=hers)
    assert (refused.status_code, (await http.get("/v1/audit", headers=hers)).status_code) == (403, 403)
    await revoking.revoke(server.service, "ann@example.com")
    assert "revoked" in (await http.get(ALL, headers=hers)).text


async def test_client_credentials_token_works_on_every_surface(server, provider, http):
    auth = ClientCredentialsAuth(
        f"{server.url}/mcp", issuer=provider.url, client_id="robot", client_secret="secret", scopes=[]
    )
    async with (
        httpx2.AsyncClient(auth=auth, trust_env=False) as sending,
        connect(streamable_http_client(f"{server.url}/mcp", http_client=sending), MODERN) as client,
    ):
        id = (await client.call_tool("pause", {"message": "Which?", "thread": "t"})).structured_content["id"]
    headers = bearer(provider.token()) | {"a2a-version": "1.0"}
    run = {"threadId": "t", "runId": "r", "messages": [], "tools": [], "context": [], "state": {}}
    for reply in (
        await http.get(f"{ALL}/{id}", headers=headers),
        await http.get(f"/a2a/rest/tasks/{id}", headers=headers),
        await http.post("/ag-ui", json=run, headers=headers),
    ):
        assert (reply.status_code, "oidc:robot" in reply.text) == (200, True)


async def test_bad_token_is_explained_without_lockout(server, provider, http):
    head, body, signature = provider.token().split(".")
    unsigned = base64.urlsafe_b64encode(json.dumps({"alg": "none"}).encode()).decode().rstrip("=")
    for token, status, said in (
        (provider.token(audience="https://other.example.com/mcp"), 401, "another audience"),
        (provider.token("stranger"), 403, "oidc_agents"),
        (f"{unsigned}.{body}.", 401, "not signed"),
        (f"{head}.{body[:-4]}AAAA.{signature}", 401, "not signed"),
        *[("a.b.c", 401, "not a JWT")] * 25,
    ):
        reply = await http.get(ALL, headers=bearer(token))
        assert (reply.status_code, said in reply.text) == (status, True), reply.text
    where = reply.headers["www-authenticate"].partition('resource_metadata="')[2].partition('"')[0]
    assert (await http.get(where)).json()["resource"] == f"{server.url}/mcp"


async def test_an_id_token_is_no_access_token_even_for_the_same_audience(
    store, provider, browser, monkeypatch
):
    exchange, got = SignOn.exchange, {}

    async def noting(*given):
        got.update(await exchange(*given))
        return got

    monkeypatch.setattr(SignOn, "exchange", noting)
    settings = provider.settings | {"oidc_audience": "inbox", "oidc_agents": "inbox, *@example.com"}
    async with (
        serving(store, port=urlsplit(provider.ours).port, **settings) as server,
        httpx.AsyncClient(trust_env=False) as http,
    ):
        await oidc.sign_on(await oidc.new_page(browser), f"{server.url}/inbox", "ann")
        reply = await http.get(server.url + ALL, headers=bearer(got["id_token"]))
    assert (reply.status_code, "not an access token" in reply.text) == (401, True)


async def test_tokens_follow_expiry_and_key_rotation(server, provider, http):
    brief = bearer(provider.token("brief"))
    id = (await http.post(ALL, json={"message": "Which?"}, headers=brief)).json()["id"]
    assert (await http.get(f"{ALL}/{id}?wait=25", headers=brief)).status_code == 401
    assert "has expired" in (await http.get(ALL, headers=brief)).text
    old = provider.token()
    provider.rotate()
    assert [(await http.get(ALL, headers=bearer(each))).status_code for each in (provider.token(), old)] == [
        200,
        401,
    ]


async def test_api_keys_work_while_the_provider_hangs(store, provider):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        settings = provider.settings | {"oidc_issuer": f"http://127.0.0.1:{silent.getsockname()[1]}"}
        async with (
            serving(store, doors=["rest"], **settings) as server,
            httpx.AsyncClient(base_url=server.url, trust_env=False, timeout=30) as http,
            anyio.create_task_group() as group,
        ):
            order, key = [], await server.key("bot", "agent")

            async def ask(secret):
                order.append(
                    (await http.post(ALL, json={"message": "Which?"}, headers=bearer(secret))).status_code
                )

            group.start_soon(ask, provider.token())
            held, _ = await anyio.to_thread.run_sync(silent.accept)
            await ask(key)
            held.close()
            while len(order) < 2:
                await anyio.sleep(0.01)
    assert order == [201, 503]


@pytest.mark.parametrize(
    ("given", "address", "groups"),
    [
        ({"email": "a@b.c", "xms_edov": True, "g": "ops"}, "a@b.c", ["ops"]),
        ({"email": "a@b.c", "email_verified": "false", "g": ["/ops"]}, None, ["/ops", "ops"]),
        ({"email": "a@b.c", "g": [7]}, None, []),
        ({"email": "a@b.c", "email_verified": True, "iss": "https://accounts.google.com"}, None, []),
    ],
)
def test_each_providers_claim_format_is_read(given, address, groups):
    assert (sign_on.verified_address(given), sign_on.groups_in(given, "g")) == (address, groups)
    assert (
        sign_on.groups_in({"https://a.example/g": ["x"]}, "https://a.example/g")
        == sign_on.groups_in({"a": {"b": ["x"]}}, "a.b")
        == ["x"]
    )


@pytest.mark.parametrize(
    ("wrong", "said"),
    [
        ({}, "/inbox/oidc/callback"),
        ({"oidc_client_secret": "old"}, "invalid_client"),
        ({"oidc_approvers": ""}, "Nobody may sign on"),
        ({"public_url": ""}, "`oidc_client_id` needs `public_url`"),
        ({"oidc_issuer": "http://id.example.com"}, "https://"),
    ],
)
def test_doctor_checks_the_provider(provider, wrong, said, monkeypatch):
    monkeypatch.setattr(command, "CHECKS", [command.CHECKS[0], ("oidc", team.check_provider)])
    env = {f"PAUSEMESH_{name.upper()}": value for name, value in (provider.settings | wrong).items()}
    assert said in str(cli_json("doctor", env=env, exits=bool(wrong)))
