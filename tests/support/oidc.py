"""npm's `oidc-provider`, and a person who signs in there."""

import socket
import subprocess
from contextlib import contextmanager
from dataclasses import dataclass

import httpx

from support.node import node_script


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as free:
        return free.getsockname()[1]


@dataclass
class Provider:
    url: str
    ours: str
    """The address of the PauseMesh that it knows."""

    @property
    def settings(self):
        return {
            "public_url": self.ours,
            "oidc_issuer": self.url,
            "oidc_client_id": "inbox",
            "oidc_client_secret": "s3cret +/",
            "oidc_approvers": "ann@example.com, bob@example.com, eve@example.com, leads",
            "oidc_agents": "*@example.com, robot, brief",
        }

    def token(self, client="robot", audience=None):
        data = {"grant_type": "client_credentials", "resource": audience or f"{self.ours}/mcp"}
        return httpx.post(f"{self.url}/token", data=data, auth=(client, "secret"), trust_env=False).json()[
            "access_token"
        ]

    def set_groups(self, name, *groups):
        httpx.get(f"{self.url}/groups", params={"name": name, "group": groups}, trust_env=False)

    @contextmanager
    def down(self):
        httpx.get(f"{self.url}/down?is=true", trust_env=False)
        try:
            yield
        finally:
            httpx.get(f"{self.url}/down?is=false", trust_env=False)

    def rotate(self):
        httpx.get(f"{self.url}/rotate", trust_env=False)


@contextmanager
def provider():
    port, ours = free_port(), f"http://127.0.0.1:{free_port()}"
    command = node_script("oidc_provider.mjs", port, ours)
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, encoding="utf-8"
    ) as process:
        try:
            assert any("listening" in line for line in process.stdout)
            yield Provider(f"http://127.0.0.1:{port}", ours)
        finally:
            process.kill()


async def new_page(browser, **options):
    page = await (await browser.new_context(**options)).new_page()
    # The provider's pages import a web font.
    await page.route(lambda url: not url.startswith("http://127.0.0.1:"), lambda route: route.abort())
    return page


async def log_in(page, name):
    """From the provider's first page."""
    await page.locator("[name=login]").fill(name)
    await page.locator("[name=password]").fill("any")
    await page.get_by_role("button", name="Sign-in").click()
    async with page.expect_navigation():
        await page.get_by_role("button", name="Continue").click()


async def sign_on(page, address, name):
    await page.goto(address)
    await page.get_by_role("link", name="single sign-on").click()
    await log_in(page, name)
