import sys

import pytest

from pausemesh.server.settings import load_settings
from support.cli import cli, cli_json, cli_process


@pytest.mark.parametrize(
    ("name", "value", "names"),
    [
        ("WEBHOOK_URL", "ftp://127.0.0.1/hunter2", "WEBHOOK_URL"),
        ("WEBHOOK_URL", "http://127.0.0.1:hunter2/", "WEBHOOK_URL"),
        ("WEBHOOK_URL", "http://127.0.0.1/hunter2", "WEBHOOK_SECRET"),
        ("WEBHOOK_SECRET", "hunter2!", "WEBHOOK_SECRET"),
        ("NOTIFY", "nowhere://user:hunter2@127.0.0.1", "NOTIFY"),
        ("NOTIFY", "hunter2", "NOTIFY"),
        ("ON_SETTLED", "wake 'hunter2", "ON_SETTLED"),
        ("ON_SETTLED", '["hunter2", 1]', "ON_SETTLED"),
    ],
)
def test_bad_destination_fails_without_showing_secrets(name, value, names):
    (line,) = cli("pause", "Region?", exits=2, env={f"PAUSEMESH_{name}": value}).stderr.splitlines()
    assert f"PAUSEMESH_{names}" in line
    assert "hunter2" not in line
    assert cli_json("list")["items"] == []


@pytest.mark.parametrize("command", [["mcp"], ["serve", "--port", "0"]])
def test_a_wrong_address_stops_a_server_too(command):
    done = cli_process(*command, exits=2, env={"PAUSEMESH_NOTIFY": "nowhere://user:hunter2@127.0.0.1"})
    (line,) = done.stderr.splitlines()
    assert b"PAUSEMESH_NOTIFY" in line
    assert b"hunter2" not in line


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "apprise", None)
    assert "pausemesh[notify]" in cli("list", exits=2, env={"PAUSEMESH_NOTIFY": "json://127.0.0.1"}).stderr


@pytest.mark.parametrize("given", ["wake 'two words' #3", '["wake", "two words", "#3"]'])
def test_the_command_is_words_or_a_json_list(given):
    assert load_settings(on_settled=given).on_settled == ("wake", "two words", "#3")


def test_a_comma_inside_an_address_does_not_split_it():
    found = load_settings(notify="mailto://h?to=a@x,b@x,ntfy://h/t, dbus://").notify
    assert found == ("mailto://h?to=a@x,b@x", "ntfy://h/t", "dbus://")
