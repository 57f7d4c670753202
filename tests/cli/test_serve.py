import json
import socket
import sys
from http.client import HTTPConnection

import anyio
import httpx
import pytest

from pausemesh.core import Continuations
from pausemesh.store import open_store
from support.cli import cli, cli_json, cli_refusal
from support.http import bearer, serve_process


def test_a_key_is_managed_from_add_to_revoke(home):
    first = cli("key", "add", "bot", "--role", "agent").stdout.strip()
    second = json.loads(cli("key", "add", "bot", "--role", "agent", "--json").stdout)
    assert first.startswith("pmk_")
    assert second["rotated"]
    assert second["key"] != first
    assert cli_json("key", "list")["items"] == [{k: second[k] for k in ("name", "role", "created_at")}]
    assert "bot" in cli("key", "list").stdout
    assert not any(
        second["key"].encode() in file.read_bytes() for file in home.glob("*.db*") if file.is_file()
    )
    cli("key", "revoke", "bot")
    assert cli_json("key", "list") == {"items": []}
    assert cli_refusal("key", "revoke", "bot") == "NOT_FOUND"


def test_key_add_needs_a_role():
    cli("key", "add", "bot", exits=2)


def test_key_add_refuses_a_memory_store():
    cli("key", "add", "bot", "--role", "agent", "--store", "memory:", exits=2)


def test_key_add_refuses_a_name_that_is_taken():
    cli("key", "add", "bot", "--role", "agent")
    assert cli_refusal("key", "add", "bot", "--role", "approver") == "INVALID_REQUEST"
    assert cli_refusal("key", "add", "local", "--role", "agent") == "INVALID_REQUEST"


def test_an_authorization_is_answered_with_its_token():
    paused = cli_json("pause", "Sign in", "--url", "https://login.test/start")
    assert paused["kind"] == "authorization"
    cli("resume", paused["id"], exits=2)
    assert cli_json("resume", paused["id"], "--token", paused["token"])["answer"] == {}


def test_the_authorization_prompt_warns_of_an_unlisted_host():
    id = cli_json("pause", "Sign in", "--url", "https://login.test/start")["id"]
    declined = cli("resume", id, at_terminal=True, input="\n", exits=1).stderr
    assert "https://login.test/start" in declined
    assert "PAUSEMESH_URL_HOSTS" in declined
    assert "warning" not in cli("show", id, env={"PAUSEMESH_URL_HOSTS": "login.test"}).stdout
    assert cli_json("resume", id, at_terminal=True, input="y\n")["status"] == "resumed"


def test_no_auth_refuses_to_start_off_loopback():
    assert "loopback" in cli("serve", "--no-auth", "--host", "0.0.0.0", exits=2).stderr


def test_a_port_in_use_is_one_line():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        (line,) = cli("serve", "--port", str(port), exits=1).stderr.splitlines()
    assert f"Port {port} on 127.0.0.1 is in use" in line


async def test_serve_works_on_a_first_start_without_keys(home, where):
    with serve_process(home) as server:
        assert "pausemesh key add" in server.process.stdout.readline()
        async with open_store(where) as store:
            with store.log.watch(None) as watch, anyio.fail_after(30):
                id = (await Continuations(store).pause("Soon over", expires_in=1)).id
                while len(await store.log.events(id)) < 2:
                    await watch.changed(None)
        key = server.key("bot", "agent")
        assert httpx.get(f"{server.url}/v1/continuations", headers=bearer(key), trust_env=False).is_success
        assert [json.loads(line)["message"] for line in server.logs().splitlines()] == ["serving"]


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no SIGTERM to catch")
def test_sigterm_shuts_down_gracefully(home):
    id = cli_json("pause", "Which?")["id"]
    with serve_process(home, "--no-auth") as server:
        assert "Authentication is off" in server.process.stdout.readline()
        waiter, writer, reader = [HTTPConnection(server.url.removeprefix("http://")) for _ in range(3)]
        body = b'{"message": "Sent during the shutdown"}'
        waiter.request("GET", f"/v1/continuations/{id}?wait=40")
        headers = {"Content-Type": "application/json", "Content-Length": str(len(body))}
        writer.request("POST", "/v1/continuations", body[:5], headers)
        reader.request("GET", "/v1/events")
        stream = reader.getresponse()
        server.process.terminate()
        assert json.load(waiter.getresponse())["status"] == "pending"
        writer.send(body[5:])
        made = json.load(writer.getresponse())
        stream.read()  # It would raise if the stream had been cut short.
        for connection in (waiter, writer, reader):
            connection.close()
        assert server.process.wait(30) == 0
        assert [json.loads(line)["message"] for line in server.logs().splitlines()] == ["serving", "stopping"]
    assert cli_json("show", made["id"])["status"] == "pending"
