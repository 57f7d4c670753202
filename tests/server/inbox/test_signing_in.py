import logging

import httpx
import pytest
from starlette.routing import Mount, Router

from pausemesh.core.identity import keys, sign_ins
from pausemesh.server.inbox.local import one_time_link
from pausemesh.store import open_store
from support.browser import DESKTOP, PHONE, chromium
from support.http import serving
from support.inbox import hidden_fields, sign_in
from support.node import FOLDER, node_script

pytestmark = pytest.mark.anyio

SIGN_IN = "/inbox/sign-in"


@pytest.fixture
async def server(store):
    async with serving(store, doors=["inbox"], max_failed_sign_ins=3) as started:
        yield started


@pytest.fixture
async def client(server):
    async with httpx.AsyncClient(base_url=server.url) as opened:
        yield opened


async def submit(client, headers=None, **fields):
    form = hidden_fields((await client.get(SIGN_IN)).text)
    return await client.post(SIGN_IN, data=form | fields, headers=headers)


async def is_in(client):
    return (await client.get("/inbox")).status_code == 200


async def test_link_scanner_changes_nothing(server, client, store, agent):
    pause = await agent.pause("Deploy?", action={"name": "deploy", "arguments": {}})
    link = await one_time_link(store, server.url, f"/{pause.id}")
    for method in ("HEAD", "GET", "GET"):
        assert (await client.request(method, link)).status_code == 200
    assert not await is_in(client)
    assert await sign_ins.every(store) == []

    form = hidden_fields((await client.get(link)).text)
    assert (await client.post(SIGN_IN, data=form)).headers["location"] == f"/inbox/{pause.id}"
    csrf = hidden_fields((await client.get(f"/inbox/{pause.id}")).text)["csrf"]
    for path in (pause.id, "sign-out"):
        for method in ("HEAD", "GET"):
            for do in ("approve", "deny", "cancel"):
                await client.request(method, f"/inbox/{path}", params={"csrf": csrf, "do": do})
    assert (await agent.get(pause.id)).version == pause.version
    assert await is_in(client)


async def test_sign_in_link_works_once_within_ten_minutes(client, store, clock):
    first, second = await sign_ins.new_link(store, "ops"), await sign_ins.new_link(store, "ops")
    assert (await submit(client, link=first)).status_code == 303
    client.cookies.clear()
    assert (await submit(client, link=first)).status_code == 401
    clock.advance(minutes=11)
    assert "too old" in (await submit(client, link=second)).text


@pytest.mark.parametrize("role", ["agent", "host"])
async def test_only_an_approver_key_signs_in(server, client, role):
    key = await server.key("bot", role)
    response = await submit(client, key=key)
    assert response.status_code == 403
    assert key not in response.text
    assert not await is_in(client)


@pytest.mark.parametrize("end", ["time", "revoke", "key", "sign-out"])
async def test_a_sign_in_ends(server, client, store, clock, end):
    await sign_in(client, server)
    clock.advance(days=29)
    assert await is_in(client)
    kept = httpx.Cookies(client.cookies)
    if end == "time":
        clock.advance(days=2)
    elif end == "revoke":
        await sign_ins.revoke(store, "ops")
    elif end == "key":
        await keys.revoke(store, "ops")
    else:
        assert (await client.post("/inbox/sign-out")).status_code == 403
        assert await is_in(client)
        await client.post("/inbox/sign-out", data=hidden_fields((await client.get("/inbox")).text))
    client.cookies = kept
    assert not await is_in(client)


@pytest.mark.parametrize("https", [False, True])
async def test_session_cookie_has_safe_attributes(server, client, https):
    headers = {"origin": server.url.replace("http:", "https:")} if https else None
    response = await submit(client, headers, key=await server.key("ops", "approver"))
    _, *flags = response.headers["set-cookie"].lower().split("; ")
    assert set(flags) == {"httponly", "samesite=lax", "path=/inbox", "max-age=2592000", *["secure"] * https}


async def test_two_stores_on_one_host_keep_their_sign_ins_apart(server, client):
    async with open_store("memory:") as other, serving(other, doors=["inbox"]) as neighbour:
        await sign_in(client, server)
        await sign_in(client, neighbour)
        assert await is_in(client)
        assert (await client.get(f"{neighbour.url}/inbox")).status_code == 200


async def test_sign_in_is_protected_against_csrf(server, client, store):
    link = await sign_ins.new_link(store, "ops")
    async with httpx.AsyncClient(base_url=server.url) as other:
        theirs = hidden_fields((await other.get(SIGN_IN)).text)["csrf"]
    assert (await client.post(SIGN_IN, data={"csrf": theirs, "link": link})).status_code == 403
    for csrf in ("", "é", theirs):
        assert (await submit(client, link=link, csrf=csrf)).status_code == 403
    for headers in ({"origin": "https://example.com"}, {"sec-fetch-site": "same-site"}):
        assert (await submit(client, headers, link=link)).status_code == 403
    assert (await submit(client, link=link)).status_code == 303


async def test_return_path_stays_inside_the_inbox(server, client):
    asked = await client.get("/inbox", params={"thread": "a b/é"}, follow_redirects=True)
    form = hidden_fields(asked.text) | {"key": await server.key("ops", "approver")}
    assert (await client.post(SIGN_IN, data=form)).headers["location"] == "/inbox?thread=a+b%2F%C3%A9"
    for path in (
        "//example.com",
        "https://example.com",
        "/../v1",
        "/%2e%2e",
        "/\\x",
        "/a\n",
        "x",
        "/sign-out",
    ):
        assert (await client.post(SIGN_IN, data=form | {"next": path})).headers["location"] == "/inbox"


async def test_failures_are_limited_but_never_lock_a_good_key_out(server, client, caplog):
    caplog.set_level(logging.DEBUG, "pausemesh")
    tries = [await submit(client, key=key) for key in ("", "é", "pmk_wrong", "pmk_wrong")]
    assert [each.status_code for each in tries] == [401, 401, 401, 429]
    assert int(tries[-1].headers["retry-after"]) > 0
    assert (await submit(client, key=await server.key("ops", "approver"))).status_code == 303
    assert "too many failed" in caplog.text
    assert "pmk_" not in str([vars(record) for record in caplog.records])


async def test_a_team_server_opens_no_browser(client):
    page = await client.get(SIGN_IN)
    assert "Open in my browser" not in page.text
    assert (await client.post(f"{SIGN_IN}/browser", data=hidden_fields(page.text))).status_code == 404


async def test_no_auth_forms_still_need_csrf(store):
    async with (
        serving(store, True, doors=["inbox"]) as server,
        httpx.AsyncClient(base_url=server.url) as client,
    ):
        assert await is_in(client)
        assert (await client.post("/inbox/sign-out")).status_code == 403


@pytest.mark.browser
async def test_sign_in_link_opens_its_pause_without_leaking(server, store, agent):
    pause, requests = await agent.pause("Which region?"), []
    async with chromium() as browser:
        page = await (await browser.new_context(java_script_enabled=False)).new_page()
        page.on("request", lambda request: requests.append(request))
        await page.goto(await one_time_link(store, server.url, f"/{pause.id}"))
        await page.get_by_role("button", name="Sign in").click()
        await page.wait_for_url(f"{server.url}/inbox/{pause.id}")
        referers = [await each.header_value("referer") for each in requests]
        assert any(referers)
        assert "pml_" not in str(referers)

        await page.goto(server.url.replace("127.0.0.1", "localhost") + "/healthz")
        await page.set_content(f'<a href="{server.url}/inbox/{pause.id}">A notice on another site</a>')
        await page.get_by_role("link").click()
        await page.get_by_role("button", name="Sign out").click()
        await page.wait_for_url(f"{server.url}{SIGN_IN}")
        assert await sign_ins.every(store) == []
        await sign_in(page, server)


async def test_mounted_sign_in_keeps_the_prefix(server):
    transport = httpx.ASGITransport(Router([Mount("/pauses", server.app)]))
    async with httpx.AsyncClient(transport=transport, base_url="https://localhost") as client:
        asked = await client.get("/pauses/inbox/abc", follow_redirects=True)
        form = hidden_fields(asked.text) | {"key": await server.key("ops", "approver")}
        response = await client.post(f"/pauses{SIGN_IN}", data=form)
        assert response.headers["location"] == "/pauses/inbox/abc"
        assert {"Path=/pauses/inbox", "Secure"} <= set(response.headers["set-cookie"].split("; "))


@pytest.mark.browser
async def test_sign_in_page_is_accessible(server):
    node_script("")
    axe = (FOLDER / "node_modules/axe-core/axe.min.js").read_text(encoding="utf-8")
    async with chromium() as browser:
        for size, scheme in ((PHONE, "dark"), (DESKTOP, "light")):
            page = await browser.new_page(viewport=size, color_scheme=scheme)
            await page.goto(server.url + SIGN_IN)
            await page.get_by_label("Approver key").fill("wrong")
            async with page.expect_navigation():
                await page.keyboard.press("Enter")
            assert "unknown" in await page.get_by_role("alert").inner_text()
            await page.evaluate(axe)
            assert (await page.evaluate("axe.run()"))["violations"] == []
            assert await page.evaluate("document.documentElement.scrollWidth") <= size["width"]


@pytest.mark.parametrize("allowed", [False, True])
async def test_remote_sign_in_over_plain_http_needs_opt_in(store, allowed):
    settings = {"public_url": "http://desk.example", "allow_plain_http": allowed}
    async with (
        serving(store, doors=["inbox"], **settings) as server,
        httpx.AsyncClient(base_url=server.url) as client,
    ):
        key = await server.key("ops", "approver")
        reply = await submit(client, {"host": "desk.example"}, key=key)
        assert (reply.status_code, "plain HTTP" in reply.text) == ((303, False) if allowed else (403, True))
        assert len(await sign_ins.every(store)) == allowed
