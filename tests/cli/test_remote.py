"""The command line with PAUSEMESH_URL set."""

import os
import re
import subprocess
import sys
from types import SimpleNamespace

import pytest

from support.cli import COMMAND, cli, cli_json, cli_refusal
from support.hosts import scratch_user
from support.http import serve_process
from support.proxy import proxy

pytestmark = pytest.mark.kills

DEPLOY = '{"name": "deploy"}'
ROLES = {"bot": "agent", "ann": "approver", "bob": "approver"}


@pytest.fixture(scope="module")
def team(tmp_path_factory):
    with serve_process(tmp_path_factory.mktemp("server"), env={"PAUSEMESH_MAX_HOLD": "5h"}) as server:
        nobody = {"PAUSEMESH_URL": server.url}
        named = {name: nobody | {"PAUSEMESH_API_KEY": server.key(name, role)} for name, role in ROLES.items()}
        yield SimpleNamespace(url=server.url, nobody=nobody, **named)


@pytest.fixture(autouse=True)
def no_local_store(home):
    yield
    assert not list(home.glob("*.db*"))


def test_commands_go_to_the_server_with_id_prefixes(team):
    id = cli_json("pause", "Deploy?", "--action", DEPLOY, env=team.bot)["id"]
    assert id[:6] in cli("list", env=team.ann).stdout
    cli("wait", id[:8], "--timeout", "0", exits=13, env=team.bot)
    assert cli_refusal("approve", id[:8], "--yes", env=team.bot) == "NOT_ALLOWED"
    assert cli_json("approve", id[:8], "--yes", env=team.ann)["answered_by"]["name"] == "ann"
    claim = cli_json("claim", id[:8], env=team.bot)["claim"]
    assert cli_json("report", id[:8], "--claim", claim, "--outcome", "done", env=team.bot)["work"] == "done"
    assert len(cli_json("history", id[:8], env=team.ann)["events"]) == 4
    assert cli_refusal("show", "uuuu", env=team.ann) == "NOT_FOUND"


def test_approver_keys_count_towards_approvals(team):
    id = cli_json("pause", "Deploy?", "--action", DEPLOY, "--approvals", "2", env=team.bot)["id"]
    assert "Approve?" not in cli("approve", id, at_terminal=True, exits=1, env=team.bot).output
    assert "1 of 2" in cli("approve", id, at_terminal=True, input="y\n", env=team.ann).stdout
    assert cli_json("approve", id, "--yes", env=team.bob)["approved"]


def test_without_a_key_only_a_token_works(team):
    paused = cli_json("pause", "Sign in", "--url", "https://login.test/start", env=team.bot)
    assert "PAUSEMESH_API_KEY" in cli("list", exits=1, env=team.nobody).stderr
    assert cli_json("resume", paused["id"], "--token", paused["token"], env=team.nobody)["answer"] == {}


def test_config_toml_can_name_the_server(team, home):
    written = f'url = "{team.url}"\napi_key = "{team.bot["PAUSEMESH_API_KEY"]}"\n'
    (home / "config.toml").write_text(written, encoding="utf-8")
    assert cli_json("pause", "Which?")["requested_by"]["name"] == "bot"


@pytest.mark.parametrize(
    "command",
    [
        *("key list", "serve --port 0", "mcp", "inbox", "sign-in list", "install cursor --print"),
        *("gc", "export", "import -", "migrate", "doctor --verify"),
    ],
)
def test_store_only_commands_refuse_a_url(team, command):
    (line,) = cli(*command.split(), exits=2, env=team.ann).stderr.splitlines()
    assert "PAUSEMESH_URL" in line
    assert "--store" in line


def test_the_store_flag_beats_the_url(team, tmp_path):
    store = ("--store", str(tmp_path / "own.db"))
    assert cli_json("key", "list", *store, env=team.ann) == {"items": []}
    assert cli_json("pause", "Which?", *store, env=team.bot)["requested_by"]["name"] == "local"


def test_doctor_tries_the_key_on_the_server(team, tmp_path, monkeypatch):
    scratch_user(tmp_path, monkeypatch)
    assert "the approver ann" in cli("doctor", env=team.ann).stdout
    said = cli("doctor", exits=1, env=team.nobody | {"PAUSEMESH_API_KEY": "pmk_hush"}).stdout
    assert "unknown, revoked" in said
    assert "hush" not in said


def test_a_proxy_error_is_one_line(team):
    with proxy(team.url) as way:
        way.plan.append(502)
        env = team.ann | {"PAUSEMESH_URL": way.url, "PAUSEMESH_RETRY_FOR": "0"}
        (line,) = cli("list", exits=1, env=env).stderr.splitlines()
    assert "HTTP 502 Bad Gateway" in line


def test_run_works_through_an_unreliable_connection(team):
    key = team.bot["PAUSEMESH_API_KEY"]
    program = [sys.executable, "-c", "import os; print('ran', dict(os.environ)); raise SystemExit(7)"]
    with proxy(team.url) as way:
        env = os.environ | team.bot | {"PAUSEMESH_URL": way.url, "CI_SECRET": key}
        too_long = subprocess.run(
            [*COMMAND, "run", "Go?", "--lease", "6h", "--", *program], env=env, capture_output=True
        )
        assert (too_long.returncode, b"at most 5h" in too_long.stderr) == (2, True)
        way.plan.extend(["pass", "drop", "pass", "pass", "drop", "pass", "drop", "pass", "drop"])
        with subprocess.Popen(
            [*COMMAND, "run", "Go?", "--lease", "3h", "--", *program],
            env=env,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            encoding="utf-8",
        ) as process:
            try:
                id = next(m[1] for line in process.stderr if (m := re.search(r"approval of (\w+)", line)))
                cli("approve", id, "--yes", env=team.ann)
                printed, _ = process.communicate(timeout=60)
            finally:
                process.kill()
    assert process.returncode == 7
    assert printed.count("ran {") == 1
    assert key not in printed
    events = cli_json("history", id, env=team.ann)["events"]
    assert [event["type"] for event in events] == ["paused", "resumed", "claimed", "failed"]
