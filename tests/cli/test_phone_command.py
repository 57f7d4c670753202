import json
import os
import re
import tomllib
from concurrent.futures import ThreadPoolExecutor

import pytest

from support.cli import cli, cli_json
from support.ntfy import Phone, until


def test_pairing_again_shows_the_same_topic(phone, ntfy):
    assert re.fullmatch(rf"{ntfy.url}/pausemesh-[0-9a-f]{{32}}", phone.url)
    assert cli_json("phone", "--server", ntfy.url) == {"url": phone.url}


def test_pairing_says_what_will_leave_the_machine(ntfy):
    told = cli("phone", "--server", ntfy.url).stderr
    assert f"after 20s will be sent to {ntfy.url}" in told
    assert "relay_prompts = true" in told


@pytest.mark.skipif(os.name != "posix", reason="Windows has no such modes")
def test_only_the_owner_can_read_the_pairing(phone, home):
    assert (home / "phone-pairing.json").stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize(("typed", "added"), [("y\n", {"relay_prompts": True}), ("\n", {})])
def test_at_a_terminal_relaying_is_a_separate_choice(ntfy, home, typed, added):
    (config := home / "config.toml").write_text('# Mine\nphone_after = "5s"\n', encoding="utf-8")
    with ThreadPoolExecutor(1) as thread:
        pairing = thread.submit(cli, "phone", "--server", ntfy.url, at_terminal=True, input=typed)
        until((file := home / "phone-pairing.json").exists)
        url = f"{ntfy.url}/{json.loads(file.read_bytes())['topic']}"
        Phone(ntfy, url).tap(ntfy.http.get(f"{url}/json?poll=1").json(), "It works")
        assert pairing.result().stdout.endswith(f"{url}\nYour phone is paired.\n")
    assert tomllib.loads(text := config.read_text(encoding="utf-8")) == {"phone_after": "5s", **added}
    assert text.startswith("# Mine\n")


def test_a_server_that_is_down_is_not_paired(ntfy, home):
    ntfy.stop()
    assert "Nothing was changed" in cli("phone", "--server", ntfy.url, exits=1).stderr
    assert not (home / "phone-pairing.json").exists()


@pytest.mark.parametrize("server", ["127.0.0.1", "ftp://127.0.0.1", "http://ann:pw@127.0.0.1:1", ""])
def test_a_server_that_is_no_address_is_refused(server):
    assert "--server" in cli("phone", "--server", server, exits=2).stderr


def test_off_ends_the_pairing(phone):
    assert [cli_json("phone", "--off") for _ in range(2)] == [{"unpaired": True}, {"unpaired": False}]


def doctor_on_the_phone(exits):
    report = cli_json("doctor", exits=exits)
    (found,) = [each for each in report["checks"] if each["check"] == "phone"]
    return found["status"], json.dumps(report)


@pytest.fixture
def no_hosts(tmp_path, monkeypatch):
    for name in (
        "HOME",
        "USERPROFILE",
        "XDG_CONFIG_HOME",
        "CLAUDE_CONFIG_DIR",
        "CODEX_HOME",
        "GEMINI_CLI_HOME",
    ):
        monkeypatch.setenv(name, str(tmp_path))


@pytest.mark.usefixtures("no_hosts")
def test_doctor_checks_the_pairing_without_showing_its_topic(phone):
    status, report = doctor_on_the_phone(0)
    assert (status, phone.url[-32:] in report) == ("ok", False)


@pytest.mark.usefixtures("no_hosts")
def test_doctor_finds_a_server_that_is_down(phone, ntfy):
    ntfy.stop()
    assert doctor_on_the_phone(1)[0] == "fault"


@pytest.mark.usefixtures("no_hosts")
def test_a_damaged_pairing_troubles_only_doctor(home):
    (home / "phone-pairing.json").write_text('{"topic": ', encoding="utf-8")
    assert cli_json("pause", "Where?")["status"] == "pending"
    assert doctor_on_the_phone(1)[0] == "fault"
