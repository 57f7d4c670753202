import sys
from contextlib import asynccontextmanager
from unittest.mock import patch

import anyio
import httpx
import pytest
from fastapi import FastAPI
from starlette.responses import PlainTextResponse
from starlette.routing import Route

from pausemesh.core import Refusal
from pausemesh.core.identity import keys
from pausemesh.server.http import create_app, load_settings
from pausemesh.server.http.app import SURFACES, Surface
from pausemesh.server.settings import SettingsError
from pausemesh.server.web.middleware import Paths
from support.docs import example
from support.http import bearer


def client_of(app, address="127.0.0.1"):
    transport = httpx.ASGITransport(app, client=(address, 1))
    return httpx.AsyncClient(transport=transport, base_url="http://localhost")


@asynccontextmanager
async def running(service, settings=None, doors=(), **options):
    app = create_app(settings, service=service, doors=doors, **options)
    async with app.lifespan(), client_of(app) as client:
        yield app, client


async def test_broken_store_fails_only_readiness(store, agent):
    async with running(agent) as (_, client):
        assert (await client.get("/readyz")).status_code == 200
        with patch.object(type(store), "check", side_effect=Refusal("STORE_UNAVAILABLE", "hidden")) as check:
            assert (await client.get("/healthz")).status_code == 200
            check.assert_not_called()
            response = await client.get("/readyz")
    assert response.status_code == 503
    assert "hidden" not in response.text


async def passes():
    pass


async def declines():
    return False


async def raises():
    raise OSError("hidden")


@pytest.mark.parametrize(
    ("probe", "status"),
    [(passes, 200), (lambda: True, 200), (lambda: False, 503), (declines, 503), (raises, 503)],
)
async def test_readiness_asks_the_users_probe(agent, probe, status):
    async with running(agent, ready=probe) as (_, client):
        response = await client.get("/readyz")
    assert response.status_code == status
    assert "hidden" not in response.text


async def test_a_probe_that_hangs_is_not_ready(agent, monkeypatch):
    monkeypatch.setattr("pausemesh.server.http.app._READY_SECONDS", 0.05)
    async with running(agent, ready=anyio.sleep_forever) as (_, client):
        assert (await client.get("/readyz")).status_code == 503


async def test_a_server_that_is_stopping_is_alive_but_not_ready(agent):
    async with running(agent) as (app, client):
        app.stop()
        assert [(await client.get(path)).status_code for path in ("/healthz", "/readyz")] == [200, 503]


async def test_the_mounting_example_in_the_docs_works():
    names = {}
    exec(example("reference/http.md", "In your own ASGI app"), names)
    app, mesh = names["app"], names["mesh"]
    async with app.router.lifespan_context(app), client_of(app) as client:
        key = bearer((await keys.add(mesh.service.store, "bot", "agent"))[1])
        assert (await client.get("/pauses/readyz")).status_code == 200
        assert (await client.get("/pauses/v1/continuations")).status_code == 401
        paused = (await client.post("/pauses/v1/continuations", json={"message": "?"}, headers=key)).json()
        body = {"answer": "eu", "token": paused["token"]}
        resumed = await client.post(f"/pauses/v1/continuations/{paused['id']}/resume", json=body)
        assert resumed.json()["answer"] == "eu"
        assert (await client.get("/pauses/v1/nowhere", headers=key)).json()["code"] == "NOT_FOUND"


async def test_a_mounted_app_without_its_lifespan_says_so():
    app = FastAPI()
    app.mount("/pm", create_app())
    async with client_of(app) as client:
        response = await client.get("/pm/v1/continuations")
        assert (await client.get("/pm/readyz")).status_code == 503
    assert response.status_code == 503
    assert "lifespan()" in response.json()["detail"]


async def test_standalone_app_follows_the_asgi_lifespan():
    app, asked, seen = create_app(doors=()), ["lifespan.shutdown", "lifespan.startup"], []

    async def receive():
        return {"type": asked.pop()}

    async def send(message):
        async with client_of(app) as client:
            seen.append((message["type"], (await client.get("/readyz")).status_code))

    await app({"type": "lifespan"}, receive, send)
    assert seen == [("lifespan.startup.complete", 200), ("lifespan.shutdown.complete", 503)]


async def test_supplied_service_is_left_open(agent):
    paused = await agent.pause("Which?")
    async with running(agent, doors=["rest"], no_auth=True) as (_, client):
        assert (await client.get(f"/v1/continuations/{paused.id}")).json()["message"] == "Which?"
    assert (await agent.cancel(paused.id)).status == "cancelled"


async def test_no_auth_refuses_remote_callers(agent):
    async with running(agent, doors=["rest"], no_auth=True) as (app, _), client_of(app, "192.0.2.1") as far:
        assert (await far.get("/v1/continuations")).status_code == 403


async def test_a_surface_whose_extra_is_missing_names_it(agent, monkeypatch):
    monkeypatch.setitem(sys.modules, "a2a", None)
    monkeypatch.setitem(sys.modules, "ag_ui", None)
    async with running(agent, doors=["a2a", "ag-ui"], no_auth=True) as (_, client):
        for path, extra in (("/a2a", "a2a"), ("/.well-known/agent-card.json", "a2a"), ("/ag-ui", "ag-ui")):
            response = await client.post(path, json={})
            assert response.status_code == 501
            assert f"pausemesh[{extra}]" in response.text


async def test_own_sign_in_surface_allows_only_its_own_origin(agent, monkeypatch):
    @asynccontextmanager
    async def mount_surface(runtime):
        yield [Route("/page", PlainTextResponse("Sign in"))]

    monkeypatch.setitem(SURFACES, "page", Surface("", [Paths("/page", "own")]))
    monkeypatch.setattr(Surface, "opener", lambda self: mount_surface)
    async with running(agent, load_settings(cors_origins="https://app.test"), ["page"]) as (_, client):
        assert (await client.get("/page", headers={"Origin": "http://localhost"})).text == "Sign in"
        assert (await client.get("/page", headers={"Origin": "https://app.test"})).status_code == 403
        assert (await client.get("/v1/continuations")).status_code == 404


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("CORS_ORIGINS", "*"),
        ("CORS_ORIGINS", "https://app.test/page"),
        ("ALLOWED_HOSTS", "pause.test:8787"),
        ("PUBLIC_URL", "pause.test"),
        ("PUBLIC_URL", "https://user:secret@pause.test"),
    ],
)
def test_a_wrong_address_setting_stops_the_start(monkeypatch, name, value):
    monkeypatch.setenv(f"PAUSEMESH_{name}", value)
    with pytest.raises(SettingsError, match=f"^PAUSEMESH_{name}: give"):
        create_app()
