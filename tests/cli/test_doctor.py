import json
import sys
import tempfile
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from pausemesh.cli.doctor import command, hosts
from pausemesh.cli.install.hosts import HOSTS
from pausemesh.server import notices
from pausemesh.server.home import KEY_VARIABLE
from pausemesh.server.settings import load_settings
from pausemesh.server.wiring import open_service
from support.cli import cli, cli_json
from support.hosts import scratch_user

posix = pytest.mark.skipif(sys.platform == "win32", reason="needs modes and scripts")


@pytest.fixture(autouse=True)
def user(tmp_path, monkeypatch):
    # The checkout itself may lie in the system's temporary folder, of which doctor warns.
    (tmp_path / "temp").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "temp"))
    return scratch_user(tmp_path, monkeypatch)


@pytest.fixture
def check(monkeypatch):
    """The findings of one check, which spares most tests the round trip's process."""
    every = dict(command.CHECKS)

    def run(name, **options):
        monkeypatch.setattr(command, "CHECKS", [(name, every[name])])
        report = cli_json("doctor", **options)
        assert report["ok"] is (options.get("exits", 0) == 0)
        assert all(each["fix"] for each in report["checks"] if each["status"] in ("fault", "warning"))
        return report["checks"]

    return run


@pytest.fixture
def webhook(monkeypatch):
    class Receiver(BaseHTTPRequestHandler):
        def do_POST(self):
            server.bodies.append(self.rfile.read(int(self.headers["Content-Length"])))
            self.send_response(server.status)
            self.end_headers()

        def log_message(self, *args):
            pass

    with HTTPServer(("127.0.0.1", 0), Receiver) as server:
        server.bodies, server.status = [], 204
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        monkeypatch.setenv("PAUSEMESH_WEBHOOK_URL", f"http://127.0.0.1:{server.server_port}/hunter2")
        monkeypatch.setenv("PAUSEMESH_WEBHOOK_SECRET", "whsec_" + "abcd" * 8)
        yield server
        server.shutdown()


def test_a_healthy_installation_passes_without_side_effects(webhook):
    cli("install", "cursor")
    cli("list")
    report = cli_json("doctor")
    not_set_up = ("hook", "guard", "phone", "oidc", "slack")
    assert [(each["check"], each["status"]) for each in report["checks"]] == [
        (name, "ok") for name, _ in command.CHECKS if name not in not_set_up
    ]
    assert cli_json("list", "--status", "all") == {"items": []}
    assert webhook.bodies == []


def test_a_wrong_setting_does_not_stop_the_other_checks():
    said = cli("doctor", env={"PAUSEMESH_MAX_HOLD": "hunter2"}, exits=1).stdout
    assert "PAUSEMESH_MAX_HOLD" in said
    assert "hunter2" not in said
    assert "took a pause and its answer" in said
    assert said.endswith("\n1 fault.\n")


def test_a_misspelt_variable_is_named_with_the_right_spelling(check):
    found = check("settings", env={"PAUSEMESH_STROE": "hunter2", "PAUSEMESH_XYZ": "1"}, exits=1)
    assert [each["status"] for each in found] == ["fault", "warning"]
    assert "PAUSEMESH_STORE" in found[0]["fix"]
    assert "hunter2" not in str(found)


@posix
def test_a_home_that_others_can_change_is_a_fault(check, home):
    home.chmod(0o755)
    assert check("home")[0]["status"] == "warning"
    home.chmod(0o777)
    assert check("home", exits=1)[0]["fix"] == f"Run: chmod 700 {home}"


def test_a_home_that_is_a_file_is_a_fault(check, user):
    (user / "file").touch()
    assert "not a folder" in check("home", env={"PAUSEMESH_HOME": str(user / "file")}, exits=1)[0]["message"]


def test_doctor_makes_no_store(check, home):
    assert [check(name)[0]["status"] for name in ("home", "store", "notices")] == ["ok"] * 3
    assert not list(home.iterdir())


def test_a_corrupt_store_is_one_fault(check, home):
    (home / "pausemesh.db").write_bytes(b"Not a database. " * 99)
    assert check("store", exits=1)[0]["fix"] == "Name another file."
    assert check("notices")[0]["status"] == "skipped"


def test_a_crashed_server_is_reported_with_its_error(check, monkeypatch):
    monkeypatch.setattr(hosts, "server_command", lambda: [sys.executable, "-c", "import gone"])
    assert "No module named 'gone'" in check("stdio", exits=1)[0]["message"]


def test_the_advice_for_a_missing_program_fixes_it(check, user):
    config = {"mcpServers": {"pausemesh": {"command": str(user / "gone")}}}
    (user / ".claude.json").write_text(json.dumps(config), encoding="utf-8")
    cli(*check("hosts", exits=1)[0]["fix"].removeprefix("Run: pausemesh ").split())
    assert check("hosts")[0]["status"] == "ok"
    assert "another home" in check("hosts", env={"PAUSEMESH_HOME": str(user)})[0]["message"]


@posix
def test_a_script_whose_python_is_gone_is_a_fault(check, user):
    (script := user / "pausemesh").write_text(f"#!{user}/moved/python\n", encoding="utf-8")
    script.chmod(0o700)
    config = {"mcpServers": {"pausemesh": {"command": str(script)}}}
    (user / ".claude.json").write_text(json.dumps(config), encoding="utf-8")
    assert "moved/python is missing" in check("hosts", exits=1)[0]["message"]


def test_each_host_that_has_an_entry_is_checked(check):
    for host in HOSTS:
        cli("install", host)
    found = [(each["status"], each["message"].partition(" starts ")[0]) for each in check("hosts")]
    assert found == [("ok", host.title) for host in HOSTS.values()]


@posix
def test_a_program_in_a_temporary_folder_is_a_warning(check, user, monkeypatch):
    (script := user / "temp/pausemesh").touch(0o700)
    monkeypatch.setattr(sys, "argv", [str(script)])
    cli("install", "gemini")
    assert "temporary folder" in check("hosts")[-1]["message"]


def test_the_advice_for_missing_permissions_fixes_them(check, user):
    cli("install", "claude-code")
    (user / ".claude/settings.json").unlink()
    cli(*check("hosts")[-1]["fix"].removeprefix("Run: pausemesh ").split())
    assert [each["status"] for each in check("hosts")] == ["ok"]


def test_a_remote_entry_needs_its_key_in_the_variable(check, user):
    cli("install", "codex", "--url", "https://pause.example.com")
    assert KEY_VARIABLE in check("hosts", env={KEY_VARIABLE: None})[0]["message"]
    assert check("hosts", env={KEY_VARIABLE: "pmk_hunter2"})[0]["status"] == "ok"
    config = "[mcp_servers.pausemesh]\nurl = 'https://a.test'\nhttp_headers.Authorization = 'pmk_hunter2'"
    (user / ".codex/config.toml").write_text(config, encoding="utf-8")
    (found,) = check("hosts")
    assert found["status"] == "warning"
    assert "hunter2" not in str(found)


def test_hosts_are_checked_with_a_team_server(webhook):
    url = f"http://127.0.0.1:{webhook.server_port}"
    cli("install", "vscode", "--url", url)
    last = cli_json("doctor", env={"PAUSEMESH_URL": url}, exits=1)["checks"][-1]
    assert (last["check"], last["status"]) == ("hosts", "ok")
    assert "VS Code connects" in last["message"]


async def test_an_undelivered_notice_is_a_fault_that_shows_no_secret(check, webhook):
    webhook.status = 503
    settings = load_settings()
    async with open_service(settings) as service, notices.sending(settings, service, seconds=1):
        await service.pause("Which?")
    tries = len(webhook.bodies)
    (found,) = check("notices", exits=1)
    assert "1 undelivered" in found["message"]
    assert "503" in found["message"]
    assert "hunter2" not in str(found)
    assert len(webhook.bodies) == tries


@pytest.mark.filterwarnings("ignore:'imghdr' is deprecated")  # Apprise imports it.
def test_a_bad_apprise_address_is_a_fault(check):
    (found,) = check("notices", env={"PAUSEMESH_NOTIFY": "nosuch://hunter2"}, exits=1)
    assert "PAUSEMESH_NOTIFY" in found["message"]
    assert "hunter2" not in str(found)
