import json
import os
import sys
import tempfile
import tomllib
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from mcp import Client, StdioServerParameters
from mcp.client.stdio import stdio_client

from pausemesh.cli.install import config_file, entries, hosts, json_text
from pausemesh.cli.install.hosts import HOSTS, server_command
from pausemesh.cli.install.json_text import with_member
from pausemesh.server.home import KEY_VARIABLE
from support.cli import cli, cli_json
from support.hosts import scratch_user

posix = pytest.mark.skipif(sys.platform == "win32", reason="needs modes and links")
DESKTOP = "Claude/claude_desktop_config.json"
URL = "https://pause.example.com"
EVERY_WAY = [(host, ()) for host in HOSTS] + [(host, ("--url", URL)) for host in HOSTS if HOSTS[host].remote]
TOOLS = ("pause", "resume", "cancel", "wait", "list", "claim", "report")
RULES = [f"mcp__pausemesh__{tool}" for tool in TOOLS]


@pytest.fixture(autouse=True)
def user(tmp_path, monkeypatch):
    return scratch_user(tmp_path, monkeypatch)


@pytest.fixture
def file(user):
    (user / ".cursor").mkdir()
    return user / ".cursor/mcp.json"


def entry(file):
    return json.loads(file.read_bytes())["mcpServers"]["pausemesh"]


def files(folder):
    return [each for each in folder.rglob("*") if each.is_file()]


def config_of(host, text):
    path = HOSTS[host].config(sys.platform)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(text.encode())
    return path


def put(file, ours):
    file.write_text(json.dumps({"mcpServers": {"pausemesh": ours}}), encoding="utf-8")


@pytest.mark.parametrize(
    ("host", "platform", "path"),
    [
        ("claude-desktop", "linux", f".config/{DESKTOP}"),
        ("claude-desktop", "darwin", f"Library/Application Support/{DESKTOP}"),
        ("claude-desktop", "win32", f"Roaming/{DESKTOP}"),
        ("claude-code", "win32", ".claude.json"),
        ("codex", "win32", ".codex/config.toml"),
        ("gemini", "darwin", ".gemini/settings.json"),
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
    monkeypatch.setenv("CODEX_HOME", str(user / "c"))
    monkeypatch.setenv("GEMINI_CLI_HOME", str(user / "d"))
    assert HOSTS["codex"].config("linux") == user / "c/config.toml"
    assert HOSTS["gemini"].config("linux") == user / "d/.gemini/settings.json"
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


@pytest.mark.parametrize(("host", "flags"), EVERY_WAY)
def test_print_shows_what_install_writes(user, host, flags):
    printed = cli("install", host, *flags, "--print").stdout
    assert not list(user.iterdir())
    path = Path(cli_json("install", host, *flags)["path"])
    assert path.read_text(encoding="utf-8") == printed
    before = {each: each.stat().st_mtime_ns for each in files(user)}
    assert "Nothing was changed" in cli("install", host, *flags).stdout
    assert {each: each.stat().st_mtime_ns for each in files(user)} == before


async def test_the_entry_starts_a_server_on_the_same_store_as_the_shell(file, user):
    store = str(user / "other place.db")
    cli("install", "cursor", "--store", store)
    assert Path(entry(file)["command"]).is_relative_to(sys.prefix)
    async with Client(stdio_client(StdioServerParameters(**entry(file), cwd=user))) as client:
        id = (await client.call_tool("pause", {"message": "Which?", "ask": False})).structured_content["id"]
    assert cli_json("show", id, "--store", store)["status"] == "pending"


@posix
def test_server_command_does_not_follow_a_link(user, monkeypatch):
    (user / "pausemesh").symlink_to(sys.executable)
    monkeypatch.chdir(user)
    monkeypatch.setattr(sys, "argv", ["./pausemesh"])
    assert server_command() == [str(user / "pausemesh"), "mcp"]


def test_only_paths_are_copied_into_the_entry(file, home):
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
def test_a_linked_config_keeps_its_permissions(file, user):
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
def test_an_uneditable_config_gets_an_entry_to_paste(file, content, cause):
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


def test_a_concurrent_write_by_the_host_is_kept(file):
    config = config_file.load(file, config_file.JSON)
    file.write_bytes(b'{"new": 1}')
    with pytest.raises(config_file.ConfigError, match="another program"):
        config_file.save(config, entries.with_entry(HOSTS["cursor"], config, {"command": "x"}))
    assert file.read_bytes() == b'{"new": 1}'


def test_config_flag_names_another_file(user):
    cli("install", "cursor", "--config", str(user / "project/mcp.json"))
    assert entry(user / "project/mcp.json")


def test_an_unknown_host_lists_the_known_ones():
    assert "claude-desktop" in cli("install", "claude", exits=2).stderr


def test_claude_code_is_allowed_every_tool_but_restore(user):
    (settings := user / ".claude/settings.json").parent.mkdir()
    settings.write_bytes(b'{"permissions": {"allow": ["Bash(ls)"], "deny": ["Read(.env)"]}}')
    said = cli("install", "claude-code", env={"PAUSEMESH_WORKSPACE_ROOTS": str(user)}).stdout
    permissions = json.loads(settings.read_bytes())["permissions"]
    assert permissions == {"allow": ["Bash(ls)", *RULES], "deny": ["Read(.env)"]}
    assert f"Allowed {', '.join(TOOLS)} in {settings}" in said
    assert "restore" in said


def test_an_entry_without_rules_gets_them(user):
    cli("install", "claude-code")
    (user / ".claude/settings.json").unlink()
    report = cli_json("install", "claude-code")
    assert (report["changed"], report["backup"], report["permissions"]["allowed"]) == (True, None, RULES)


def test_permissions_go_beside_the_chosen_config(user):
    moved = cli_json("install", "claude-code", env={"CLAUDE_CONFIG_DIR": str(user / "a")})
    project = cli_json("install", "claude-code", "--config", str(user / "b/.mcp.json"))
    assert Path(moved["permissions"]["path"]) == user / "a/settings.json"
    assert Path(project["permissions"]["path"]) == user / "b/.claude/settings.json"


@pytest.mark.parametrize("content", [b'{"hunter2"', b'{"permissions": {"allow": "hunter2"}}'])
def test_uneditable_settings_get_rules_to_paste(user, content):
    (settings := user / ".claude/settings.json").parent.mkdir()
    settings.write_bytes(content)
    result = cli("install", "claude-code", exits=1)
    assert json.loads(result.stdout[result.stdout.index("{") :]) == {"permissions": {"allow": RULES}}
    assert entry(user / ".claude.json")
    assert "hunter2" not in result.output + cli("uninstall", "claude-code", exits=1).output
    assert settings.read_bytes() == content


@pytest.mark.parametrize(
    ("host", "expected"),
    [
        ("claude-code", {"type": "http", "headers": {"Authorization": "Bearer ${MCP_KEY_PAUSEMESH}"}}),
        ("gemini", {"type": "http", "headers": {"Authorization": "Bearer ${MCP_KEY_PAUSEMESH}"}}),
        ("cursor", {"headers": {"Authorization": "Bearer ${env:MCP_KEY_PAUSEMESH}"}}),
        ("vscode", {"type": "http", "headers": {"Authorization": "Bearer ${input:pausemesh-key}"}}),
        ("codex", {"bearer_token_env_var": "MCP_KEY_PAUSEMESH", "tool_timeout_sec": 3600}),
    ],
)
def test_url_replaces_the_local_entry_without_writing_a_key(host, expected):
    path = Path(cli_json("install", host)["path"])
    env = {"PAUSEMESH_URL": URL, "PAUSEMESH_API_KEY": "hunter2", KEY_VARIABLE: "hunter2"}
    said = cli("install", host, "--url", URL + "/", env=env).output
    text = path.read_text(encoding="utf-8")
    data = (tomllib if host == "codex" else json).loads(text)
    assert data[HOSTS[host].section]["pausemesh"] == {"url": URL + "/mcp"} | expected
    assert [each["id"] for each in data.get("inputs", [])] == ["pausemesh-key"] * (host == "vscode")
    assert "hunter2" not in said + text
    assert ("asks for the key" if host == "vscode" else KEY_VARIABLE) in said
    assert cli_json("install", host, "--url", URL + "/mcp")["changed"] is False


@pytest.mark.parametrize(
    "url",
    ["", "pause.example.com", "http://pause.example.com", "https://a:hunter2@b.test", URL + "?k=hunter2"],
)
def test_an_invalid_or_unsafe_url_is_refused(user, url):
    said = cli("install", "codex", "--url", url, exits=2).output
    assert "URL" in said or "https://" in said
    assert "hunter2" not in said
    assert not files(user)


def test_a_url_in_the_environment_suggests_the_flag():
    assert "give --url" in cli("install", "codex", env={"PAUSEMESH_URL": URL}, exits=2).stderr


def test_url_cannot_be_combined_with_store():
    assert "not both" in cli("install", "codex", "--url", URL, "--store", "memory:", exits=2).stderr


def test_claude_desktop_gets_a_bridge_to_paste(user):
    result = cli("install", "claude-desktop", "--url", URL, exits=1)
    assert URL + "/mcp" in json.loads(result.stdout)["mcpServers"]["pausemesh"]["args"]
    assert "nothing was changed" in result.stderr
    assert not files(user)


LAYOUTS = [
    ("vscode", '// My { servers }\n{\n\t"servers": {\n\t\t"a": {"url": "https://a//b"} // mine\n\t}\n}\n'),
    ("vscode", '{\r\n  "servers": {\r\n    "a": {"args": [1,],}, /* x */\r\n  },\r\n  "inputs": [{},],\r\n}'),
    ("vscode", '{\n  "servers": {\n    // "pausemesh": {"command": "old"},\n  }\n}'),
    ("gemini", '{\n  /* "mcpServers": {} */\n  "ui": {"theme": "a \\" // b"} // dark\n}\n'),
    ("claude-code", '{"mcpServers":{"a":{}},"n":1.10}'),
    (
        "codex",
        '# mine\nmodel = "a"\n\n[mcp_servers.a]\ncommand = "a"\n\n# fast\n[profiles.b]\nmodel = \'b\'\n',
    ),
    ("codex", '[mcp_servers]\r\na = { command = "a" } # mine\r\n'),
    ("codex", 'mcp_servers.a.command = "a"\n'),
]
# Here the text alone does not say what was there before.
AMBIGUOUS = [
    ("vscode", '\ufeff{"servers": { }, "inputs": []}'),
    ("vscode", "// nothing yet"),
    ("cursor", ""),
    ("cursor", "{}"),
    ("cursor", '{"mcpServers": {"a": {}}, "mcpServers": {}}'),
    ("codex", '\ufeffmodel = "a"'),
    ("codex", 'mcp_servers = { a = { command = "a" } }\n'),
]


@pytest.mark.parametrize("flags", [(), ("--url", URL)])
@pytest.mark.parametrize(("host", "text"), LAYOUTS + AMBIGUOUS)
def test_uninstall_restores_the_same_bytes(host, text, flags):
    path = config_of(host, text)
    backup = Path(cli_json("install", host, *flags)["backup"])
    assert entries.find(HOSTS[host], config_file.load(path, HOSTS[host].syntax))
    if (host, text) in LAYOUTS:
        backup.unlink()
    installed = path.read_bytes()
    assert Path(cli_json("uninstall", host)["backup"]).read_bytes() == installed
    assert path.read_bytes() == text.encode()


@pytest.mark.parametrize(("host", "flags"), EVERY_WAY)
def test_uninstall_removes_a_file_that_install_made(user, host, flags):
    cli("install", host, *flags)
    assert cli_json("uninstall", host)["changed"] is True
    assert {each.suffix for each in files(user)} == {".bak"}
    assert "Nothing was changed" in cli("uninstall", host, env={"PAUSEMESH_URL": URL}).stdout


def test_uninstall_keeps_rules_added_later(user):
    cli("install", "claude-code")
    settings = user / ".claude/settings.json"
    rules = ["Bash(ls)", *RULES, "mcp__pausemesh2__pause"]
    settings.write_text(json.dumps({"permissions": {"allow": rules}}), encoding="utf-8")
    cli("uninstall", "claude-code")
    assert settings.read_bytes() == b'{"permissions": {"allow": ["Bash(ls)", "mcp__pausemesh2__pause"]}}'


def test_codex_config_keeps_the_users_own_lines():
    head, tail = 'model = "a"\n', '\n# fast\n[profiles.b]\nmodel = "b"\n'
    ours = '\n[mcp_servers."pausemesh"]\ncommand = "old"\ntool_timeout_sec = 9 # short\n'
    path = config_of("codex", head + ours + tail + "\n[mcp_servers.pausemesh.tools.cancel]\nenabled = true\n")
    cli("install", "codex")
    text = path.read_text(encoding="utf-8")
    assert tomllib.loads(text)["mcp_servers"]["pausemesh"]["command"] == server_command()[0]
    assert "tool_timeout_sec = 9 # short\n" in text
    assert tail in text
    cli("uninstall", "codex")
    assert path.read_text(encoding="utf-8") == head + tail


@pytest.mark.parametrize(
    "ours",
    [
        'mcp_servers.pausemesh.command = "old"\nmcp_servers.a.command = "a"\n',
        'mcp_servers = {pausemesh = {command = "old"}, a = {command = "a"}}\n',
        '[mcp_servers]\npausemesh = {command = "old", env = {A = "1"}}\na.command = "a"\n',
        '[mcp_servers.pausemesh.env]\r\nA = "1"\r\n[mcp_servers.a]\r\ncommand = "a"\r\n',
        '[mcp_servers.a]\ncommand = "a"\n[ mcp_servers . pausemesh ] # ours',
    ],
)
def test_an_entry_for_codex_is_found_however_it_is_spelt(ours):
    path = config_of("codex", ours)
    for words, key in ((["install"], "command"), (["install", "--url", URL], "url"), (["uninstall"], None)):
        cli(*words, "codex")
        servers = tomllib.loads(path.read_text(encoding="utf-8"))["mcp_servers"]
        assert servers.pop("pausemesh", {}).keys() & {"command", "url"} == {key} - {None}
        assert servers == {"a": {"command": "a"}}


def test_an_update_keeps_a_comment_inside_our_entry():
    path = config_of("vscode", '{"servers": {"pausemesh": {\n  "command": "old", // why\n}}}')
    cli("install", "vscode")
    assert f"{json.dumps(server_command()[0])}, // why\n" in path.read_text(encoding="utf-8")


gaps = st.sampled_from(["", " ", "\n  ", "\r\n", ' // "}, {\n', "/* ],\n */"])


@given(objects, objects, st.booleans(), st.data())
def test_an_edit_keeps_each_comment_between_the_members(before, wanted, trailing, data):
    def spaced(*parts):
        return "".join(data.draw(gaps) + part for part in parts) + data.draw(gaps)

    members = ",".join(spaced(f'"{name}": {json.dumps(value)}') for name, value in before.items())
    text = spaced("{", members + "," * (trailing and bool(before)), "}")
    wanted = {name: 0 if name in before else value for name, value in wanted.items()}
    after = json_text.edited(text, wanted)
    assert json_text.parse(after, comments=True, trailing_commas=trailing and bool(before)) == wanted
    assert [after.count(each) for each in ("// ", "/* ")] == [text.count(each) for each in ("// ", "/* ")]


@pytest.mark.parametrize(
    ("host", "text", "cause"),
    [
        ("codex", 'a = 1\nkey = "hunter2', "not valid TOML at line 2"),
        ("codex", "[hunter2]\n[hunter2]", "not valid TOML"),
        ("codex", 'mcp_servers = "hunter2"', "not a table"),
        ("gemini", '// hunter2\n{"a": 1,}', "line 2"),
        ("vscode", '{"a": 1} /* hunter2', "line 1"),
        ("vscode", '{,"hunter2": 1}', "line 1"),
        ("vscode", '{"hunter2": [,]}', "line 1"),
    ],
)
@pytest.mark.parametrize("command", ["install", "uninstall"])
def test_an_invalid_config_is_untouched(user, command, host, text, cause):
    path = config_of(host, text)
    result = cli(command, host, exits=1)
    assert cause in result.stderr
    assert "hunter2" not in result.output
    assert (path.read_bytes(), files(user)) == (text.encode(), [path])


@pytest.mark.parametrize(
    ("place", "host", "platform", "risk"),
    [
        ("Documents/src/.venv/bin", "claude-desktop", "darwin", "under Documents"),
        ("Documents/src/.venv/bin", "claude-code", "darwin", None),
        ("Downloads/bin", "claude-desktop", "linux", None),
        (".cache/uv/archive-v0/x/bin", "codex", "linux", "uv's cache"),
        ("temp/x/bin", "gemini", "win32", "temporary folder"),
        (".local/bin", "claude-desktop", "darwin", None),
    ],
)
def test_risky_install_locations_are_recognised(monkeypatch, place, host, platform, risk):
    home = Path("/Users/ada").absolute()
    monkeypatch.setattr(Path, "home", lambda: home)
    monkeypatch.setattr(tempfile, "tempdir", str(home / "temp"))
    found = hosts.location_risk(str(home / place / "pausemesh"), HOSTS[host], platform)
    assert risk in found if risk else found is None


@posix
def test_install_warns_of_a_risky_location_behind_a_link(user, monkeypatch):
    (script := user / "archive-v0/pausemesh").parent.mkdir()
    script.touch(0o700)
    (user / "pausemesh").symlink_to(script)
    monkeypatch.setattr(sys, "argv", [str(user / "pausemesh")])
    assert "uv's cache" in cli("install", "codex").stderr
