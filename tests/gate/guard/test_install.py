"""`install --guard`, `uninstall` and `doctor`."""

import json
import sys

import pytest

from pausemesh.cli.doctor import command, gates
from pausemesh.cli.install import config_file
from pausemesh.cli.install.config_file import TOML
from pausemesh.cli.install.hosts import HOSTS, server_command
from support.cli import cli, cli_json
from support.guard import PipeHost, text_of
from support.hosts import scratch_user

URL = "https://billing.example.com/mcp"
FILES = {"command": "npx", "args": ["-y", "files", "--", "files"], "env": {"DEBUG": "1"}, "timeout": 5}
BARE = {"type": "stdio", "command": "bare", "args": [], "env": {}}
HEADERS = {"Authorization": "Bearer ${TOKEN}", "X-Key": "s3cret"}
REMOTE = {
    "codex": {
        "url": URL,
        "bearer_token_env_var": "TOKEN",
        "http_headers": {"X-Key": "s3cret"},
        "env_http_headers": {"X-Team": "TEAM"},
    },
    "cursor": {"url": URL, "headers": HEADERS},
    "gemini": {"httpUrl": URL, "headers": HEADERS},
}


@pytest.fixture(autouse=True)
def user(tmp_path, monkeypatch):
    return scratch_user(tmp_path, monkeypatch)


def put(host, more=None, **servers):
    known = HOSTS[host]
    path = known.config(sys.platform)
    path.parent.mkdir(parents=True, exist_ok=True)
    data = {known.section: servers} | (more or {})
    text = TOML.edited("# mine\n", data) if known.syntax is TOML else json.dumps(data, indent=3)
    path.write_text(text, encoding="utf-8")
    return path


def servers_of(host):
    known = HOSTS[host]
    return config_file.load(known.config(sys.platform), known.syntax).data[known.section]


def three(host):
    billing = REMOTE.get(host, {"type": "http", "url": URL, "headers": HEADERS})
    return {"files": FILES, "billing": billing, "bare": BARE}


def wrap(host, *names, **options):
    return cli("install", host, *(word for name in names for word in ("--guard", name)), **options)


@pytest.mark.parametrize("host", HOSTS)
def test_uninstall_restores_wrapped_entries_exactly(host, home):
    path = put(host, **three(host))
    before = path.read_bytes()
    assert "guard" in wrap(host, "files").stdout
    files = servers_of(host)["files"]
    assert [files["command"], *files["args"]] == [
        *server_command()[:-1],
        *("guard", "--name", "files", "--", "npx", *FILES["args"]),
    ]
    assert (files["env"], files["timeout"]) == ({"DEBUG": "1", "PAUSEMESH_HOME": str(home)}, 5)
    cli("uninstall", host)
    assert path.read_bytes() == before

    wrap(host, *three(host))
    billing = servers_of(host)["billing"]
    assert "s3cret" in billing["env"].values()
    assert "s3cret" not in str(billing["args"])
    assert not billing.keys() & {"url", "httpUrl", "headers", "http_headers"}
    assert billing.get("type", "stdio") == "stdio"
    assert "already" in wrap(host, *three(host)).stdout
    cli("uninstall", host)
    assert path.read_bytes() == before


@pytest.mark.parametrize("host", ["claude-code", "codex", "gemini"])
def test_entries_are_unwrapped_without_a_matching_backup(host):
    path = put(host, **three(host))
    for name in three(host):
        wrap(host, name)
    cli("install", host)
    path.write_text(path.read_text(encoding="utf-8").replace('"-y"', '"--yes"'), encoding="utf-8")
    cli("uninstall", host)
    expected = three(host) | {"files": FILES | {"args": ["--yes", *FILES["args"][1:]]}}
    expected["bare"] = servers_of(host)["bare"]
    assert {"args": [], "env": {}} | expected["bare"] == BARE
    assert servers_of(host) == expected

    wrap(host, "files", "billing")
    for backup in path.parent.glob("*.bak"):
        backup.unlink()
    cli("uninstall", host)
    if host == "gemini":
        expected["billing"] = {"type": "http", "url": URL, "headers": HEADERS}
    assert servers_of(host) == expected


def test_a_projects_own_entry_in_claude_code_is_wrapped_too():
    path = put("claude-code", {"projects": {"/work": {"mcpServers": {"files": FILES}}}})
    before = path.read_bytes()
    assert '"guard"' in cli("install", "claude-code", "--guard", "files", "--print").stdout
    assert path.read_bytes() == before
    wrap("claude-code", "files")
    assert "guard" in json.loads(path.read_bytes())["projects"]["/work"]["mcpServers"]["files"]["args"]
    cli("uninstall", "claude-code")
    assert path.read_bytes() == before


def test_a_team_url_is_copied_without_its_key():
    path = put("cursor", files=FILES)
    env = {"PAUSEMESH_URL": "https://pause.example.com", "PAUSEMESH_API_KEY": "pmk_s3cret"}
    assert "`api_key`" in wrap("cursor", "files", env=env).stderr
    assert servers_of("cursor")["files"]["env"]["PAUSEMESH_URL"] == env["PAUSEMESH_URL"]
    assert b"s3cret" not in path.read_bytes()


@pytest.mark.parametrize(
    ("name", "said"),
    [
        ("flies", "it has: empty, files, old, signed"),
        ("pausemesh", "no server `pausemesh` to guard"),
        ("old", "another transport"),
        ("signed", "signs in through the host"),
        ("empty", "neither a command"),
    ],
)
def test_an_entry_that_cannot_be_guarded_is_refused(name, said):
    odd = {"old": {"type": "sse", "url": URL}, "signed": {"url": URL, "oauth": {}}, "empty": {"args": []}}
    path = put("cursor", files=FILES, pausemesh=BARE, **odd)
    before = path.read_bytes()
    assert said in wrap("cursor", "files", name, exits=1).stderr
    assert path.read_bytes() == before


def test_doctor_reports_ways_around_the_guard(shop, home, monkeypatch):
    def found(exits=0):
        return " ".join(f"{x['status']}: {x['message']}" for x in cli_json("doctor", exits=exits)["checks"])

    assert ("guard", gates.check_guards) in command.CHECKS
    monkeypatch.setattr(command, "CHECKS", [("guard", gates.check_guards)])
    plain = {"command": shop.command[0], "args": shop.command[1:]}
    put("cursor", shop=plain)
    wrap("cursor", "shop")
    entry = servers_of("cursor")["shop"]
    with PipeHost([entry["command"], *entry["args"]], env=entry["env"]) as host:
        assert text_of(host.call("look")) == "{}"
    assert "ok: Cursor's server shop is behind a guard, which blocked a trial call" in found()

    (home / "policy.toml").write_text('default = "allow"', encoding="utf-8")
    assert 'add disable = ["guarded-tools"]' in found()
    (home / "policy.toml").write_text('disable = ["guarded-tools"]', encoding="utf-8")
    put("cursor", shop=entry | {"command": str(home / "pausemesh")}, twin=plain)
    said = found(exits=1)
    for part in ("lets every call through", "through the entry mcpServers.twin", "which is missing"):
        assert part in said
    (home / "policy.toml").write_text("default =", encoding="utf-8")
    assert "blocks every call" in found(exits=1)
