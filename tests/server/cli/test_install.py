import json
import os
import sys
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from mcp import Client, StdioServerParameters
from mcp.client.stdio import stdio_client

from pausemesh.server.cli import host_config
from pausemesh.server.cli.hosts import HOSTS, server_command
from pausemesh.server.cli.json_text import with_member
from support.cli import cli, cli_json
from support.hosts import scratch_user

posix = pytest.mark.skipif(sys.platform == "win32", reason="needs modes and links")
DESKTOP = "Claude/claude_desktop_config.json"


@pytest.fixture(autouse=True)
def user(tmp_path, monkeypatch):
    return scratch_user(tmp_path, monkeypatch)


@pytest.fixture
def file(user):
    (user / ".cursor").mkdir()
    return user / ".cursor/mcp.json"


def entry(file):
    return json.loads(file.read_bytes())["mcpServers"]["pausemesh"]


def put(file, ours):
    file.write_text(json.dumps({"mcpServers": {"pausemesh": ours}}), encoding="utf-8")


@pytest.mark.parametrize(
    ("host", "platform", "path"),
    [
        ("claude-desktop", "linux", f".config/{DESKTOP}"),
        ("claude-desktop", "darwin", f"Library/Application Support/{DESKTOP}"),
        ("claude-desktop", "win32", f"Roaming/{DESKTOP}"),
        ("claude-code", "win32", ".claude.json"),
        ("cursor", "darwin", ".cursor/mcp.json"),
        ("vscode", "linux", ".config/Code/User/mcp.json"),
        ("vscode", "darwin", "Library/Application Support/Code/User/mcp.json"),
        ("vscode", "win32", "Roaming/Code/User/mcp.json"),
    ],
)
def test_each_host_has_its_file_on_each_system(user, host, platform, path):
    assert HOSTS[host].config(platform) == user / path


def test_a_hosts_own_variable_moves_its_file(user, monkeypatch):
    monkeypatch.setenv("CLAUDE_CONFIG_DIR", str(user / "a"))
    monkeypatch.setenv("XDG_CONFIG_HOME", str(user / "b"))
    assert HOSTS["claude-code"].config("linux") == user / "a/.claude.json"
    assert HOSTS["vscode"].config("linux") == user / "b/Code/User/mcp.json"


def test_the_packaged_claude_desktop_gets_the_file_that_it_reads(user):
    private = user / "Local/Packages/Claude_pzs8sxrjxfjjc/LocalCache/Roaming" / DESKTOP
    private.parent.mkdir(parents=True)
    assert HOSTS["claude-desktop"].config("win32") == private
    for made in (user / "Roaming" / DESKTOP, private):
        made.parent.mkdir(parents=True, exist_ok=True)
        made.touch()
        assert HOSTS["claude-desktop"].config("win32") == made


@pytest.mark.parametrize("host", HOSTS)
def test_what_is_printed_is_what_is_written_and_only_once(user, host):
    printed = json.loads(cli("install", host, "--print").stdout)
    assert list(printed) == ["servers" if host == "vscode" else "mcpServers"]
    assert not list(user.iterdir())
    path = Path(cli_json("install", host)["path"])
    assert json.loads(path.read_bytes()) == printed
    before = path.stat()
    assert "Nothing was changed" in cli("install", host).stdout
    assert (path.stat().st_mtime_ns, list(path.parent.iterdir())) == (before.st_mtime_ns, [path])


async def test_the_entry_starts_a_server_on_the_same_store_as_the_shell(file, user):
    store = str(user / "other place.db")
    cli("install", "cursor", "--store", store)
    assert Path(entry(file)["command"]).is_relative_to(sys.prefix)
    async with Client(stdio_client(StdioServerParameters(**entry(file), cwd=user))) as client:
        id = (await client.call_tool("pause", {"message": "Which?", "ask": False})).structured_content["id"]
    assert cli_json("show", id, "--store", store)["status"] == "pending"


@posix
def test_the_link_that_started_us_is_not_followed(user, monkeypatch):
    (user / "pausemesh").symlink_to(sys.executable)
    monkeypatch.chdir(user)
    monkeypatch.setattr(sys, "argv", ["./pausemesh"])
    assert server_command() == [str(user / "pausemesh"), "mcp"]


def test_only_a_home_and_a_store_path_are_carried(file, home):
    cli("install", "cursor", env={"PAUSEMESH_HOME": None})
    assert "env" not in entry(file)
    (home / "config.toml").write_text(f"store = '{home / 'x.db'}'", encoding="utf-8")
    cli("install", "cursor")
    said = cli("install", "cursor", env={"PAUSEMESH_STORE": "memory:", "PAUSEMESH_MAX_HOLD": "1h"}).stderr
    assert entry(file)["env"] == {"PAUSEMESH_HOME": str(home)}
    assert "PAUSEMESH_MAX_HOLD" in said
    assert "PAUSEMESH_STORE" in said


def test_the_rest_of_the_file_is_kept_to_the_byte(file):
    head = (
        '{\r\n\t"n": 1.10e400, "é": "\\ud83d // }",\r\n\t"mcpServers": {\r\n\t\t"a": {"args": [1,2]}'.encode()
    )
    tail = b"\r\n\t}\r\n}"
    file.write_bytes(head + tail)
    cli("install", "cursor")
    assert file.read_bytes().startswith(head + b',\r\n\t\t"pausemesh": {\r\n\t\t\t"type"')
    assert file.read_bytes().endswith(tail)


values = st.recursive(
    st.none() | st.integers() | st.text('a"\\{}:, é'),
    lambda inner: st.lists(inner) | st.dictionaries(st.sampled_from("abc"), inner),
    max_leaves=8,
)
objects = st.dictionaries(st.sampled_from("bcd"), values)


@given(objects, st.none() | objects, st.sampled_from([None, 0, 4, "\t"]))
def test_setting_a_member_changes_no_other(rest, section, indent):
    before = rest if section is None else {"a": section} | rest
    after = with_member(json.dumps(before, indent=indent), ("a", "b"), {"x": [1]})
    assert json.loads(after) == rest | {"a": (section or {}) | {"b": {"x": [1]}}}


def test_our_entry_keeps_what_the_user_added(file, home):
    put(file, {"command": "uv", "args": ["run", "mcp", "--store=/s.db"], "env": {"A": "1"}, "timeout": 9})
    cli("install", "cursor")
    assert (entry(file)["timeout"], entry(file)["env"]) == (9, {"A": "1", "PAUSEMESH_HOME": str(home)})
    assert entry(file)["args"][-3:] == ["mcp", "--store", "/s.db"]
    assert cli_json("install", "cursor")["changed"] is False


def test_no_backup_overwrites_another(file):
    contents = [b"", b'\xef\xbb\xbf{"a": 1}', b'{"mcpServers": {}, "mcpServers": {}}']
    backups = []
    for content in contents:
        file.write_bytes(content)
        backups.append(Path(cli_json("install", "cursor")["backup"]))
        assert entry(file)["args"][-1] == "mcp"
    assert [backup.read_bytes() for backup in backups] == contents


@posix
def test_a_link_and_a_mode_are_kept_and_the_backup_is_private(file, user):
    (real := user / "dotfile.json").write_bytes(b"{}")
    real.chmod(0o640)
    file.symlink_to(real)
    backup = Path(cli_json("install", "cursor")["backup"])
    assert file.is_symlink()
    assert entry(real)
    assert (real.stat().st_mode & 0o777, backup.stat().st_mode & 0o777) == (0o640, 0o600)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b'{"key": "hunter2",}', "line 1"),
        (b'{\n// hunter2\n"a": 1}', "has comments"),
        (b'{"a": NaN}', "not valid JSON"),
        pytest.param(b"[" * 100_000, "not valid JSON", id="deep"),
        (b"[]", "JSON object"),
        (b'{"mcpServers": []}', "`mcpServers`"),
        (b'{"mcpServers": {"pausemesh": {"env": 1}}}', "`env`"),
        (b'{"mcpServers": {"pausemesh": {"url": "https://hunter2.test"}}}', "by its URL"),
        ("{}".encode("utf-16"), "not UTF-8"),
    ],
)
def test_a_config_that_we_cannot_edit_is_untouched_and_the_entry_is_printed(file, content, cause):
    file.write_bytes(content)
    result = cli("install", "cursor", exits=1)
    assert cause in result.stderr
    assert "hunter2" not in result.output
    assert "command" in json.loads(result.stdout)["mcpServers"]["pausemesh"]
    assert (file.read_bytes(), list(file.parent.iterdir())) == (content, [file])


def test_a_full_disk_leaves_the_config_whole(file, monkeypatch):
    def full(descriptor):
        raise OSError(28, "No space left on device")

    file.write_bytes(b"{}")
    monkeypatch.setattr(os, "fsync", full)
    assert "No space left" in cli("install", "cursor", exits=1).stderr
    assert (file.read_bytes(), list(file.parent.iterdir())) == (b"{}", [file])


def test_what_the_host_wrote_meanwhile_is_not_lost(file):
    config = host_config.read(file, "mcpServers")
    file.write_bytes(b'{"new": 1}')
    with pytest.raises(host_config.ConfigError, match="another program"):
        host_config.write(config, {"command": "x"})
    assert file.read_bytes() == b'{"new": 1}'


def test_another_file_can_be_named_and_an_unknown_host_lists_the_known(user):
    cli("install", "cursor", "--config", str(user / "project/mcp.json"))
    assert entry(user / "project/mcp.json")
    assert "claude-desktop" in cli("install", "claude", exits=2).stderr
