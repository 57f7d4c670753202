"""The instructions tell a model to leave shell commands to the hook only where the hook will see them."""

import json
from pathlib import Path

import pytest

from pausemesh.cli.doctor.gates import codex_digests
from pausemesh.cli.install import config_file
from pausemesh.server import installed_hooks
from support.cli import cli, cli_process
from support.hosts import scratch_user
from support.mcp import MODERN


@pytest.fixture(autouse=True)
def user(tmp_path, monkeypatch):
    return scratch_user(tmp_path, monkeypatch)


def instructions(client, revision):
    info = {"name": client, "version": "1"}
    method, params = "initialize", {"protocolVersion": revision, "capabilities": {}, "clientInfo": info}
    if revision == MODERN:
        meta = {"protocolVersion": revision, "clientCapabilities": {}, "clientInfo": info}
        method = "server/discover"
        params = {"_meta": {f"io.modelcontextprotocol/{name}": value for name, value in meta.items()}}
    request = json.dumps({"jsonrpc": "2.0", "id": 1, "method": method, "params": params})
    done = cli_process("mcp", stdin=None, input=request.encode() + b"\n")
    return json.loads(done.stdout)["result"]["instructions"]


@pytest.mark.parametrize("revision", ["2025-11-25", MODERN])
def test_only_the_host_with_the_hook_is_told_to_skip_pause(revision):
    cli("install", "claude-code", "--hook")
    told = instructions("claude-code", revision)
    assert told.startswith("Shell commands and file edits need no pause")
    assert len(told) < 2000
    assert "need no pause" not in instructions("gemini-cli-mcp-client", revision)


def test_the_hook_is_found_among_comments():
    cli("install", "gemini", "--hook")
    file = installed_hooks.settings_file("gemini")
    file.write_text("// Mine\n/* too */" + file.read_text("utf-8"), encoding="utf-8")
    assert installed_hooks.judges_every_call("gemini")


def test_codex_runs_the_hook_only_once_it_is_trusted():
    cli("install", "codex", "--hook")
    assert not installed_hooks.judges_every_call("codex")
    file = installed_hooks.settings_file("codex")
    place, digest = next(codex_digests(config_file.load(file, config_file.JSON)))
    with file.with_name("config.toml").open("a", encoding="utf-8") as config:
        config.write(f'\n[hooks.state.{json.dumps(place)}]\ntrusted_hash = "{digest}"\n')
    assert installed_hooks.judges_every_call("codex")


@pytest.mark.parametrize(
    ("host", "file", "text"),
    [
        ("claude-code", ".claude/settings.local.json", '{"disableAllHooks": true}'),
        ("gemini", ".gemini/settings.json", '{"hooksConfig": {"enabled": false}}'),
    ],
)
def test_a_hook_that_the_project_switches_off_does_not_count(tmp_path, host, file, text):
    cli("install", host, "--hook")
    (path := Path(tmp_path, "app", file)).parent.mkdir(parents=True)
    assert installed_hooks.judges_every_call(host, str(tmp_path / "app"))
    path.write_text(text, encoding="utf-8")
    assert not installed_hooks.judges_every_call(host, str(tmp_path / "app"))


@pytest.mark.parametrize("text", ["{", "[]", '{"hooks": {"PreToolUse": [1, {"hooks": [{"command": 2}]}]}}'])
def test_broken_settings_have_no_hook(text):
    (file := installed_hooks.settings_file("claude-code")).parent.mkdir(exist_ok=True)
    file.write_text(text, encoding="utf-8")
    assert not installed_hooks.judges_every_call("claude-code")
