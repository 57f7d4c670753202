import asyncio
import re
import ssl
import subprocess
from datetime import timedelta
from types import SimpleNamespace

import anyio
import pytest

from pausemesh.adapters.client import Client, operations
from pausemesh.core import Refusal
from support.docs import example
from support.http import serve_process
from support.programs import need
from support.proxy import proxy
from support.refusals import refused

DEPLOY = {"name": "deploy", "arguments": {"replicas": 2}}
YES = {"approved": True}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with serve_process(tmp_path_factory.mktemp("server")) as served:
        yield SimpleNamespace(
            url=served.url, bot=served.key("bot", "agent"), ops=served.key("ops", "approver")
        )


@pytest.fixture
def way(server):
    with proxy(server.url) as between:
        yield between


@pytest.fixture
async def bot(server, way):
    async with Client(way.url, server.bot) as client:
        yield client


@pytest.fixture
async def ops(server, way):
    async with Client(way.url, server.ops) as client:
        yield client


async def approved(bot, ops):
    return (await ops.resume((await bot.pause("Deploy?", action=DEPLOY)).id, YES)).id


async def types(client, id):
    return [event.type for event in await client.history(id)]


async def test_every_operation_works(bot, ops):
    id = (await bot.pause("Deploy?", action=DEPLOY, thread="a&b é", expires_in=timedelta(hours=1))).id
    assert (await bot.wait(id, 0.05)).status == "pending"
    await refused("NOT_ALLOWED", bot.resume(id, YES))
    assert (await ops.resume(id, YES)).answered_by == {"name": "ops", "via": "rest"}
    held = await bot.claim(id, action=DEPLOY, lease="5m")
    await ops.steer(id, "Slowly")
    assert (await bot.report(id, claim=held.claim, outcome="progress")).steers[0]["text"] == "Slowly"
    await ops.stop(id)
    assert (await bot.report(id, claim=held.claim, outcome="stopped")).work == "stopped"
    assert (await ops.pin(id)).pinned
    assert not (await ops.pin(id, pinned=False)).pinned
    assert (await bot.list(thread="a&b é", full=True)).items == [await bot.get(await bot.resolve(id[:8]))]
    assert (await bot.cancel((await bot.pause("Which?")).id, reason="No need")).reason == "No need"
    assert (await ops.access()).role == "approver"


async def test_a_token_answers_without_a_key(bot, way):
    paused = await bot.pause("How many?", schema={"properties": {"n": {"type": "integer"}}})
    async with Client(way.url) as nobody:
        assert (
            "/n"
            in (
                await refused("INVALID_ANSWER", nobody.resume(paused.id, {"n": []}, token=paused.token))
            ).fields
        )
        assert (await nobody.resume(paused.id, None, token=paused.token)).first
        late = await refused("ALREADY_RESUMED", nobody.resume(paused.id, 1, token=paused.token))
        assert late.continuation.to_json()["answer"] is None
        assert "PAUSEMESH_API_KEY" in (await refused("UNAUTHENTICATED", nobody.get(paused.id))).message
    assert len(way.seen) == 5


async def test_an_invalid_request_is_refused_before_sending(bot, way):
    await refused("INVALID_REQUEST", bot.pause("Which?", metadata={"n": float("nan")}))
    await refused("NOT_FOUND", bot.get("../events"))
    assert not way.seen


@pytest.mark.parametrize("loss", [["drop"], ["half"], [502, "drop", 504]])
async def test_a_lost_reply_is_retried_transparently(bot, ops, way, loss):
    async def losing(call):
        way.plan.extend(loss)
        view = await call
        assert not way.plan
        assert view.first
        return view

    id = (await losing(bot.pause("Deploy?", action=DEPLOY, thread=str(loss)))).id
    await losing(ops.resume(id, YES))
    held = await losing(bot.claim(id))
    assert not held.may_have_acted
    assert held.next == (await bot.claim(await approved(bot, ops))).next
    await losing(bot.report(id, claim=held.claim, outcome="done"))
    assert await types(bot, id) == ["paused", "resumed", "claimed", "done"]
    assert len((await bot.list(thread=str(loss))).items) == 1


async def test_a_retried_call_that_changed_nothing_is_not_first(bot, ops, way):
    id = (await bot.pause("Deploy?", action=DEPLOY, approvals=2)).id
    for first in (True, False):
        for call in (ops.resume(id, YES), ops.pin(id)):
            way.plan.append("drop")
            assert (await call).first is first


async def test_a_retried_pause_of_a_call_is_first_only_if_it_made_the_pause(bot, way):
    async def ask(**more):
        way.plan.append("drop")
        return await bot.pause("Deploy?", action=DEPLOY, call="retried", thread="retried call", **more)

    made, found = await ask(), await ask()
    assert (made.first, found.first, found.id) == (True, False, made.id)
    await bot.cancel(made.id)
    following, found = await ask(follows=made.id), await ask(follows=made.id)
    assert (following.first, found.first, found.id) == (True, False, following.id)
    assert [each.id for each in (await bot.list(thread="retried call")).items] == [following.id, made.id]


async def test_a_wait_until_ended_lasts_through_the_work(bot, ops):
    id = await approved(bot, ops)
    waiting = asyncio.create_task(bot.wait(id, until="ended"))
    assert (await bot.wait(id)).work == "unclaimed"
    held = await bot.claim(id)
    assert (await bot.wait(id, 0.05, until="ended")).work == "held"
    await bot.report(id, claim=held.claim, outcome="done", result=7)
    assert ((await waiting).work, (await waiting).result) == ("done", 7)
    await refused("INVALID_REQUEST", bot.wait(id, until="never"))


async def test_a_retried_claim_warns_if_the_action_may_have_run(bot, ops, way):
    id = await approved(bot, ops)
    await bot.claim(id, lease=0.001)
    with anyio.fail_after(30):
        while (await bot.get(id)).work != "lost":
            pass
    way.plan.append("drop")
    taken = await bot.claim(id, takeover=True)
    assert (taken.first, taken.may_have_acted) == (True, True)
    id = await approved(bot, ops)
    way.plan.append("drop")
    again = await bot.claim(id, idempotency_key="mine")
    assert (again.first, again.may_have_acted) == (False, True)


async def test_giving_up_names_the_idempotency_key(server, bot, way):
    way.plan.append("drop")
    async with Client(way.url, server.bot, retry_for=0) as hasty:
        refusal = await refused("STORE_UNAVAILABLE", hasty.pause("Once?"))
    key = re.search(r"key (\w{32})", refusal.message)[1]
    assert (await bot.pause("Once?", idempotency_key=key)).first is False


@pytest.mark.parametrize(
    ("status", "code"),
    [
        (200, "INVALID_REQUEST"),
        (307, "INVALID_REQUEST"),
        (404, "INVALID_REQUEST"),
        (413, "TOO_LARGE"),
        (429, "BUSY"),
        (502, "STORE_UNAVAILABLE"),
    ],
)
async def test_a_proxy_error_becomes_a_short_refusal(server, way, status, code):
    passing = status in (429, 502)
    way.plan.extend([status] * 100)
    async with Client(way.url, server.bot, retry_for=0.2) as client:
        message = (await refused(code, client.list())).message
    assert f"HTTP {status}" in message
    assert not any(part in message for part in ("\n", "<", server.bot))
    assert (len(way.seen) > 1) is passing
    assert "/elsewhere" not in way.seen


@pytest.mark.parametrize(
    ("url", "key"),
    [
        (None, "k"),
        ("http://pause.invalid", "k"),
        ("http://pause.invalid", ""),
        ("https://user:hush@pause.invalid", "k"),
        ("https://pause.invalid:99999", "k"),
        ("pause.invalid", "k"),
        ("https://pause.invalid", "hush\nhush"),
    ],
)
def test_a_bad_or_unencrypted_destination_is_refused_before_any_call(url, key):
    with pytest.raises(Refusal, match="INVALID_REQUEST") as caught:
        Client(url, key)
    assert "hush" not in str(caught.value)


async def test_a_setting_allows_plain_http(monkeypatch):
    monkeypatch.setenv("PAUSEMESH_ALLOW_PLAIN_HTTP", "true")
    async with Client("http://pause.invalid/", "k") as client:
        assert client.url == "http://pause.invalid"


async def test_a_key_for_loopback_goes_through_no_proxy(server, way, monkeypatch):
    for name, value in (("http_proxy", way.url), ("no_proxy", "")):
        monkeypatch.setenv(name, value)
        monkeypatch.setenv(name.upper(), value)
    async with Client(server.url, server.bot) as client:
        assert (await client.access()).name == "bot"
    assert not way.seen


async def test_a_private_certificate_needs_ssl_cert_file(server, tmp_path, monkeypatch):
    need("openssl")
    cert, key = tmp_path / "cert.pem", tmp_path / "key.pem"
    request = "req -x509 -newkey rsa:2048 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    subprocess.run(
        ["openssl", *request.split(), "-keyout", key, "-out", cert], check=True, capture_output=True
    )
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(cert, key)
    with proxy(server.url, tls) as way:
        async with Client(way.url, server.bot) as client:
            assert "not trusted" in (await refused("INVALID_REQUEST", client.access())).message
        assert not way.seen
        monkeypatch.setenv("SSL_CERT_FILE", str(cert))
        async with Client(way.url, server.bot) as client:
            assert (await client.access()).name == "bot"


async def test_https_to_a_plain_port_is_not_retried(server):
    async with Client(server.url.replace("http:", "https:"), server.bot) as client:
        assert "TLS" in (await refused("INVALID_REQUEST", client.list())).message


async def test_a_wait_survives_a_proxy_timeout(bot, way, monkeypatch):
    monkeypatch.setattr(operations, "_POLL_SECONDS", 0.05)
    paused = await bot.pause("Which?")
    way.plan.extend(["pass", "pass", 504, "drop", "pass"])
    waiting = asyncio.create_task(bot.wait(paused.id))
    with anyio.fail_after(30):
        while way.plan:
            await anyio.sleep(0.01)
    await bot.resume(paused.id, "eu", token=paused.token)
    assert (await waiting).answer == "eu"
    assert {path.partition("?")[2] for path in way.seen} == {"", "wait=0.05&until=settled"}


async def test_a_wait_survives_a_server_restart(home, server):
    away = anyio.Event()
    with serve_process(home) as first:
        key = first.key("bot", "agent")
        async with Client(first.url, key, retry_for=0, on_retry=lambda _: away.set()) as client:
            paused = await client.pause("Which?")
            waiting = asyncio.create_task(client.wait(paused.id))
            await client.wait(paused.id, 0.3)
            first.process.kill()
            await away.wait()
            await refused("STORE_UNAVAILABLE", client.get(paused.id))
            with serve_process(home, "--port", first.url.rpartition(":")[2]):
                await client.resume(paused.id, "eu", token=paused.token)
                assert (await waiting).answer == "eu"


async def test_the_example_in_the_docs_runs(server, ops, monkeypatch, capsys):
    monkeypatch.setenv("PAUSEMESH_URL", server.url)
    monkeypatch.setenv("PAUSEMESH_API_KEY", server.bot)
    names = {"__name__": "example"}
    exec(example("reference/client.md", "Python"), names)
    running = asyncio.create_task(names["main"]())
    with anyio.fail_after(30):
        while not (found := (await ops.list(thread="release-42")).items):
            pass
    await ops.resume(found[0].id, YES)
    await running
    assert (await ops.get(found[0].id)).work == "done"
    assert "replicas" in capsys.readouterr().out
