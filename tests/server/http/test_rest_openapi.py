import os
import sys

import anyio
import jsonschema_rs
import pytest

from support.receivers import SECRET, http_receiver, until
from support.rest import ALL, pause, rest

pytestmark = pytest.mark.slow

CHECKS = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance"


@pytest.fixture
def where():
    return "memory:"


async def test_openapi_document_matches_the_responses(store):
    async with rest(store) as api:
        document = (await api.nobody.get("/openapi.json")).json()
        view, path = await pause(api.bot, choices=["eu"])
        one = ALL + "/{id}"
        below = ["resume", "cancel", "claim", "report", "steer", "stop", "pin", "events", "diff", "restore"]
        below += ["waiting"]
        below += [f"projections/{name}" for name in ("mcp", "a2a", "ag-ui")]
        assert set(document["paths"]) == {
            ALL,
            one,
            "/v1/access",
            "/v1/audit",
            "/v1/policy",
            "/v1/events",
            "/healthz",
            "/readyz",
        } | {f"{one}/{name}" for name in below}
        assert {} in document["paths"][f"{one}/resume"]["post"]["security"]
        responses = [
            await api.ops.post(f"{path}/resume", json={"answer": "us"}),
            await api.ops.post(f"{path}/resume", json={"answer": "eu"}),
            await api.bot.post(f"{path}/cancel"),
            await api.bot.post(f"{path}/claim"),
            await api.ops.post(f"{path}/steer", json={"text": "Slowly."}),
            await api.bot.get(f"{path}/events"),
            await api.bot.get(f"{path}/projections/a2a"),
            await api.ops.post(f"{path}/pin"),
            await api.bot.get(ALL, params={"prefix": view["id"][:4]}),
            await api.bot.get("/v1/access"),
        ]
    for response in responses:
        request = response.request
        operation = document["paths"][request.url.path.replace(view["id"], "{id}")][request.method.lower()]
        content = operation["responses"][str(response.status_code)]["content"]
        schema = content[response.headers["content-type"]]["schema"]
        jsonschema_rs.validate(schema | {"components": document["components"]}, response.json())


async def test_openapi_document_matches_the_webhook(store):
    with http_receiver() as receiver:
        settings = {"webhook_url": receiver.url, "webhook_secret": SECRET, "public_url": "https://pause.test"}
        async with rest(store, **settings) as api:
            document = (await api.nobody.get("/openapi.json")).json()
            _, path = await pause(api.bot, action={"name": "deploy"})
            await api.ops.post(f"{path}/resume", json={"answer": {"approved": True}})
            await api.bot.post(f"{path}/claim")
            await until(lambda: len(receiver.posts) == 3)
    webhook = document["webhooks"]["notification"]["post"]
    assert "link" in receiver.posts[0].json()["data"]
    for post in receiver.posts:
        schema = webhook["requestBody"]["content"][post.headers["content-type"]]["schema"]
        jsonschema_rs.validate(schema | {"components": document["components"]}, post.json())
        signing = {name for name in post.headers if name.startswith("webhook-")}
        assert {each["name"] for each in webhook["parameters"]} == signing


async def test_schemathesis_finds_no_violation(store, agent, tmp_path):
    # A settled id takes the fuzzer past NOT_FOUND, and no `wait` on it can block.
    settled = await agent.pause("Which region?")
    await agent.resume(settled.id, "eu", token=settled.token)
    (tmp_path / "schemathesis.toml").write_text(
        f'[parameters]\n"path.id" = "{settled.id}"\n', encoding="utf-8"
    )
    async with rest(store, no_auth=True) as api:
        run = await anyio.run_process(
            [
                *(sys.executable, "-c", "from schemathesis.cli import schemathesis; schemathesis()", "run"),
                f"{api.server.url}/openapi.json",
                *("--seed=1", "--max-examples=10", "--phases=coverage,fuzzing", f"--checks={CHECKS}"),
                *("--exclude-path=/v1/events", "--generation-database=none", "--suppress-health-check=all"),
            ],
            cwd=tmp_path,
            env=os.environ | {"NO_PROXY": "127.0.0.1", "PYTHONUTF8": "1"},
            check=False,
        )
    assert run.returncode == 0, (run.stdout + run.stderr).decode("utf-8")
    assert len((await agent.list(status="all")).items) > 1
