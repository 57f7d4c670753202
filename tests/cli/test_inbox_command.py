import json
import subprocess
import sys

import httpx
import pytest

from support.cli import COMMAND, cli, cli_json, cli_refusal
from support.http import serve_process
from support.inbox import hidden_fields, recording_browser

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="uses a script as the browser, and SIGTERM")


def enter(client, link):
    return client.post(link.split("?")[0], data=hidden_fields(client.get(link).text), follow_redirects=True)


def test_inbox_signs_in_to_a_running_server(home, tmp_path):
    id = cli_json("pause", "Which region?")["id"]
    script, opened = recording_browser(tmp_path)
    env = {"BROWSER": script, "PAUSEMESH_OPEN_BROWSER": "true"}
    with serve_process(home, env={"PAUSEMESH_LOG_LEVEL": "debug"}) as server, httpx.Client() as client:
        said = cli("inbox", id[:6], env=env).output
        assert f"{server.url}/inbox/{id}" in said
        assert "pml_" not in said
        assert enter(client, opened()[0]).url == f"{server.url}/inbox/{id}"

        printed = cli("inbox", "--print", env=env)
        assert printed.stdout.startswith(f"{server.url}/inbox/sign-in?link=pml_")
        assert "█" in printed.stdout
        assert "a phone cannot open it" in printed.stderr
        assert "pausemesh phone" in printed.stderr
        assert "No browser was opened" in cli("inbox").stderr
        assert len(opened()) == 1

        (item,) = cli_json("sign-in", "list")["items"]
        assert item["id"] in cli("sign-in", "list").stdout
        assert cli_json("sign-in", "revoke", item["id"]) == {"revoked": 1}
        assert client.get(f"{server.url}/inbox").status_code == 303
        assert not any(secret in server.logs() for secret in ("pml_", "pms_", "redacted"))


def test_inbox_starts_a_server_that_later_runs_reuse():
    with subprocess.Popen([*COMMAND, "inbox", "--json"], stdout=subprocess.PIPE) as process:
        try:
            first = json.loads(process.stdout.readline())
            second = cli_json("inbox")
            assert (first["started"], second["started"], second["url"]) == (True, False, first["url"])
            with httpx.Client() as client:
                assert enter(client, first["link"]).url == first["url"]
        finally:
            process.terminate()
        assert process.wait(20) == 0
    with subprocess.Popen([*COMMAND, "inbox", "--json"], stdout=subprocess.PIPE) as process:
        again = json.loads(process.stdout.readline())
        process.terminate()
    assert (again["started"], again["url"]) == (True, first["url"])


def test_bad_input_is_refused_before_anything_starts():
    assert cli_refusal("inbox", "nosuch") == "NOT_FOUND"
    assert cli_refusal("sign-in", "revoke", "nobody") == "NOT_FOUND"
    assert "Use a file" in cli("inbox", "--store", "memory:", exits=2).stderr
