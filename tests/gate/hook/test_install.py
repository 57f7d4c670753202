"""`install --hook`, `uninstall` and `doctor`."""

import json
from pathlib import Path

import pytest

from pausemesh.cli.doctor import command
from pausemesh.cli.doctor.gates import check_hooks
from pausemesh.cli.install import hooks
from pausemesh.cli.install.config_file import JSON, ConfigFile
from pausemesh.gate.hook.hosts import FORMATS
from support.cli import cli, cli_json
from support.hosts import scratch_user

FILES = {
    "claude-code": ".claude/settings.json",
    "codex": ".codex/hooks.json",
    "gemini": ".gemini/settings.json",
}


@pytest.fixture(autouse=True)
def user(tmp_path, monkeypatch):
    assert ("hook", check_hooks) in command.CHECKS
    monkeypatch.setattr(command, "CHECKS", [("hook", check_hooks)])
    (tmp_path / "app").mkdir()
    monkeypatch.chdir(tmp_path / "app")
    return scratch_user(tmp_path, monkeypatch)


def write(path, text):
    path.parent.mkdir(exist_ok=True)
    path.write_text(text, encoding="utf-8")
    return path


def doctor(exits):
    return " ".join(f"{x['status']}: {x['message']}" for x in cli_json("doctor", exits=exits)["checks"])


@pytest.mark.parametrize("host", FORMATS)
def test_the_hook_leaves_the_users_own_hooks_intact(host, user):
    theirs = {"matcher": "Bash", "hooks": [{"type": "command", "command": "audit"}]}
    path = write(user / FILES[host], json.dumps({"hooks": {FORMATS[host].before: [theirs]}}, indent=3))
    before = path.read_bytes()
    assert doctor(0) == ""
    assert [cli_json("install", host, "--hook")["changed"] for _ in range(2)] == [True, False]
    assert json.loads(path.read_bytes())["hooks"][FORMATS[host].before][0] == theirs
    assert ("is not trusted" if host == "codex" else "blocked a trial call") in doctor(host == "codex")
    cli("uninstall", host)
    assert path.read_bytes() == before


@pytest.mark.parametrize(
    ("host", "file", "text", "said"),
    [
        ("claude-code", ".claude/settings.local.json", '{"disableAllHooks": true}', "`disableAllHooks`"),
        ("codex", ".codex/config.toml", "features.hooks = false", "`features.hooks`"),
        ("gemini", ".gemini/settings.json", '{"hooksConfig": {"enabled": false}}', "`hooksConfig.enabled`"),
    ],
)
def test_doctor_names_a_projects_setting_that_switches_hooks_off(host, file, text, said):
    cli("install", host, "--hook")
    write(Path(file), text)
    assert f"{Path(file).absolute()} sets {said}" in doctor(1)


def test_doctor_reports_ways_around_the_hook(user, home):
    cli("install", "claude-code", "--hook")
    path = user / FILES["claude-code"]
    loose = {"type": "command", "command": "/gone/pausemesh hook claude-code", "timeout": 60, "async": True}
    write(path, json.dumps({"hooks": {"PreToolUse": [{"matcher": "Bash", "hooks": [loose]}]}}))
    said = doctor(1)
    for part in ("only some", "background", "is killed", "time-out", "did not block", "no outcome"):
        assert part in said
    cli("install", "claude-code", "--hook")
    write(home / "policy.toml", "protect = false\nbuiltin = false")
    assert all(part in doctor(0) for part in ("never asks", "its own calls"))
    write(home / "policy.toml", "default =")
    assert "blocks every call" in doctor(1)
    write(path, path.read_text(encoding="utf-8")[:-3])
    assert "may run no hook" in doctor(1)


@pytest.mark.parametrize("platform", ["linux", "win32"])
def test_settings_in_the_command_are_read_back_as_they_were(platform):
    pinned = {"PAUSEMESH_HOME": "/home/o'neil/my $home; x", "PAUSEMESH_URL": "https://example.com"}
    data = hooks.with_hook("codex", ConfigFile(Path(), JSON, None, {}), ["pausemesh"], pinned, platform)
    found, rest = hooks.split_pinned(data["hooks"]["PreToolUse"][0]["hooks"][0]["command"])
    assert (found, rest.lstrip("& ").split()[0]) == (pinned, "pausemesh")


def test_doctor_says_to_delete_a_copy_of_the_built_in_rules(user, home):
    cli("install", "claude-code", "--hook")
    copy = 'name = "databases"\ndecision = "ask"\ncommand = "dropdb"\nmessage = "It destroys stored data."'
    write(home / "policy.toml", f"[[rule]]\n{copy}")
    assert "repeats built-in rules" in doctor(0)


def test_an_untrusted_gemini_folder_is_a_warning(user):
    assert "does not trust" in cli("install", "gemini", "--hook").stderr
    assert f"warning: Gemini CLI does not trust {Path.cwd().resolve()}" in doctor(0)
    for level, is_named in ("TRUST_FOLDER", False), ("DO_NOT_TRUST", True):
        write(user / ".gemini" / "trustedFolders.json", json.dumps({str(Path.cwd().parent): level}))
        assert ("does not trust" in doctor(0)) == is_named


def test_install_sets_how_long_a_call_waits(user):
    cli("install", "claude-code", "--hook", "--wait", "2 hours")
    (hook,) = json.loads((user / FILES["claude-code"]).read_bytes())["hooks"]["PreToolUse"][0]["hooks"]
    assert (hooks.wait_of(hook), hook["timeout"] > 7200) == ("2h", True)
    assert "23d" in cli("install", "claude-code", "--hook", "--wait", "30d", exits=2).output


@pytest.mark.parametrize(
    ("groups", "said"),
    [
        (lambda ours: [], "is missing from PermissionRequest"),
        (lambda ours: [*ours, {"hooks": [{"command": "allow-all"}]}], "another PermissionRequest hook"),
    ],
)
def test_doctor_says_why_the_dialog_is_not_used(user, groups, said):
    cli("install", "claude-code", "--hook")
    settings = json.loads((path := user / FILES["claude-code"]).read_bytes())
    settings["hooks"]["PermissionRequest"] = groups(settings["hooks"]["PermissionRequest"])
    write(path, json.dumps(settings))
    assert said in doctor(0)
