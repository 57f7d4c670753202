"""The order of the routes, and those that lead to the inbox."""

import subprocess
import sys
from dataclasses import dataclass, field

import anyio
import httpx2
import pytest

from pausemesh.adapters.mcp import Binding, project
from pausemesh.core import Caller, Continuations
from pausemesh.server.mcp.app import build_server
from pausemesh.server.settings import Settings
from support.http import serving
from support.inbox import recording_browser
from support.mcp import MODERN, Person, call, connect, spawn
from support.mcp_http import connect_http
from support.mcp_wire import PROMPTS, TASKS, host_of

APPS = {"extensions": {"io.modelcontextprotocol/ui": {"mimeTypes": ["text/html;profile=mcp-app"]}}}
DEPLOY = {"message": "Deploy?", "action": {"name": "deploy", "arguments": {}}}
BY_TWO = {**DEPLOY, "approvals": 2}
NESTED = {"message": "Which?", "schema": {"properties": {"db": {"type": "object"}}}}


@dataclass
class Desk:
    """An inbox whose browser is a list of tabs."""

    can_open: bool = True
    works: bool = True
    url: str | None = None
    tabs: list = field(default_factory=list)

    async def link(self, id):
        return f"https://pause.example.com/inbox/{id}"

    async def open(self, id):
        self.tabs += [id] * self.works
        return self.works


@pytest.fixture
def server_at(store):
    def build(desk, **settings):
        host = Caller("local", "host")
        return build_server(Continuations(store), lambda _: host, Settings(**settings), lambda _: desk)

    return build


@pytest.mark.parametrize(
    ("capabilities", "request_", "via", "prompt", "tabs"),
    [
        (PROMPTS | APPS, DEPLOY, "mcp-form", "form", 0),
        (PROMPTS | APPS, NESTED, "inbox", "url", 0),
        (PROMPTS | APPS, BY_TWO, "inbox", "url", 0),
        ({"elicitation": {}} | APPS, NESTED, "mcp-app", None, 0),
        ({"elicitation": {}} | APPS, BY_TWO, "inbox", None, 1),
        ({}, DEPLOY, "inbox", None, 1),
        (TASKS, DEPLOY, "inbox", None, 1),
        ({}, {**DEPLOY, "ask": False}, None, None, 0),
        (PROMPTS, {"message": "Sign in", "url": "https://login.example.com/"}, None, None, 0),
    ],
)
async def test_the_first_route_that_fits_is_taken(
    server_at, agent, capabilities, request_, via, prompt, tabs
):
    desk = Desk()
    async with host_of(await server_at(desk), MODERN, capabilities) as host:
        result = await host.ask("tools/call", name="pause", arguments=request_)
    [view] = (await agent.list()).items
    mode = result["inputRequests"]["answer"]["params"]["mode"] if "inputRequests" in result else None
    assert (view.asked_via, mode, len(desk.tabs)) == (via, prompt, tabs)


async def test_retries_and_waits_open_no_more_tabs(server_at, clock):
    desk = Desk()
    async with connect(await server_at(desk)) as one, connect(await server_at(desk)) as other:
        id = (await call(one, "pause", **DEPLOY, idempotency_key="k"))["id"]
        await call(other, "resume", id=id)
        clock.advance(minutes=3)
        assert "earlier" in (await call(other, "pause", **DEPLOY, idempotency_key="k"))["next"]
        await call(one, "wait", id=id, seconds=0)
        assert desk.tabs == [id]
        await call(one, "resume", id=id)
        await call(other, "resume", id=id)
    assert desk.tabs == [id, id]


async def test_failed_browser_is_tried_again(server_at):
    desk = Desk(works=False)
    async with connect(await server_at(desk)) as client:
        view = await call(client, "pause", **DEPLOY)
        assert "has not been shown" in view["next"]
        desk.works = True
        assert "browser" in (await call(client, "resume", id=view["id"]))["next"]


@pytest.mark.parametrize(
    ("settings", "said"),
    [
        ({}, "Nobody was told"),
        ({"notify": "json://127.0.0.1/"}, "A notice"),
        (
            {
                "slack_bot_token": "xoxb-1",
                "slack_app_token": "xapp-1",
                "slack_channel": "C1",
                "slack_api_url": "http://127.0.0.1:9/",
            },
            "A notice",
        ),
    ],
)
async def test_next_says_whether_anyone_is_told(server_at, settings, said):
    async with connect(await server_at(Desk(can_open=False), **settings)) as client:
        view = await call(client, "pause", **BY_TWO)
    assert all(
        words in view["next"]
        for words in (said, f"pausemesh inbox {view['id']}", "2 approvals", "end your turn")
    )
    assert (view.get("asked_via"), view["approvals"], view["approved_by"]) == (None, 2, [])


@pytest.mark.parametrize(("revision", "public"), [("2025-11-25", None), (MODERN, "https://example.com/p")])
async def test_over_http_the_link_is_the_servers_own_page(store, revision, public):
    person = Person("accept")
    async with serving(store, doors=["mcp"], public_url=public) as server:
        key = await server.key("desk", "host")
        async with connect_http(server.url, key, revision, person=person) as client:
            view = await call(client, "pause", **BY_TWO)
    assert (view["status"], person.forms[0].url) == ("pending", f"{public or server.url}/inbox/{view['id']}")


async def test_stdio_link_signs_nobody_in(home):
    person = Person("accept")
    async with spawn(home, person=person) as client, httpx2.AsyncClient(trust_env=False) as http:
        view = await call(client, "pause", **BY_TWO)
        page = await http.get(person.forms[0].url, follow_redirects=True)
    assert person.forms[0].url.endswith(f"/inbox/{view['id']}")
    assert "sign-in" in page.url.path
    assert "Deploy?" not in page.text


@pytest.mark.skipif(sys.platform == "win32", reason="the browser is a script")
async def test_on_stdio_the_browser_gets_a_sign_in_that_the_model_does_not(home, tmp_path):
    script, opened = recording_browser(tmp_path)
    prelude = f"os.environ.update(PAUSEMESH_OPEN_BROWSER='true', BROWSER={script!r})"
    async with spawn(home, prelude=prelude) as client:
        view = await call(client, "pause", **DEPLOY, idempotency_key="k")
        await call(client, "pause", **DEPLOY, idempotency_key="k")
        with anyio.fail_after(20):
            while not opened():
                await anyio.sleep(0.02)
    assert (view["asked_via"], len(opened())) == ("inbox", 1)
    assert not [word for word in ("pml_", "http:") if word in str(view)]


def test_starting_imports_none_of_the_http_server():
    code = "import sys, pausemesh.server.mcp.stdio, pausemesh.server.mcp.app; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, encoding="utf-8", check=True)
    assert not {"pausemesh.server.http", "fastapi", "jinja2", "apprise"} & set(loaded.stdout.split())


async def test_the_projection_lists_several_approvals_as_lost(agent):
    projection = project(await agent.perform("pause", BY_TWO), Binding(MODERN))
    assert "request" not in projection.payload
    assert [loss.field for loss in projection.losses] == ["approvals"]
