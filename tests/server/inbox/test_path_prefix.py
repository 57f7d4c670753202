import re

import httpx
import pytest

from support.http import bearer, serving
from support.inbox import hidden_fields


class Proxy(httpx.AsyncHTTPTransport):
    """Forwards only what is under its prefix, takes that off, and rewrites Host, as nginx does."""

    def __init__(self, prefix, upstream):
        super().__init__()
        self.prefix, self.upstream = prefix, upstream

    async def handle_async_request(self, request):
        path = request.url.raw_path.decode("ascii")
        assert path.startswith(self.prefix + "/")
        headers = [(name, value) for name, value in request.headers.items() if name != "host"]
        url, content = self.upstream + path.removeprefix(self.prefix), await request.aread()
        forwarded = httpx.Request(request.method, url, headers=headers, content=content)
        return await super().handle_async_request(forwarded)


@pytest.mark.parametrize(
    ("prefix", "proxied"), [("/tools/pause", True), ("/inbox", True), ("/a%20b", True), ("/pause", False)]
)
async def test_inbox_stays_under_the_public_prefix(store, agent, prefix, proxied):
    public, paused = f"https://pause.example.com{prefix}", await agent.pause("Region?")
    async with (
        serving(store, doors=["inbox", "rest"], public_url=public) as server,
        httpx.AsyncClient(
            transport=Proxy(prefix, server.url) if proxied else None, follow_redirects=True, trust_env=False
        ) as browser,
    ):
        start = public if proxied else server.url
        page = await browser.get(f"{start}/inbox/{paused.id}")
        assert page.url.raw_path.decode().startswith(f"{prefix}/inbox/sign-in?")
        form = hidden_fields(page.text) | {"key": await server.key("ops", "approver")}
        page = await browser.post(page.url, data=form)
        assert (page.url.raw_path.decode(), "Region?" in page.text) == (f"{prefix}/inbox/{paused.id}", True)
        assert {cookie.path for cookie in browser.cookies.jar} == {f"{prefix}/inbox"}
        links = re.findall(r'(?:href|src|action)="(/[^"]*)"', page.text)
        assert all(link.startswith(f"{prefix}/inbox") for link in links)
        assert (await browser.get(page.url.join(next(x for x in links if ".css" in x)))).status_code == 200

        key = bearer(await server.key("bot", "agent"))
        made = await browser.post(f"{start}/v1/continuations", json={"message": "Zone?"}, headers=key)
        assert made.headers["location"] == f"{prefix}/v1/continuations/{made.json()['id']}"
