from datetime import timedelta

import pytest

from pausemesh.core import Limits
from pausemesh.server.settings import SettingsError, load_settings


def complaint(**flags):
    with pytest.raises(SettingsError) as caught:
        load_settings(**flags)
    assert "\n" not in str(caught.value)
    return str(caught.value)


def test_the_defaults_need_no_file(home):
    settings = load_settings()
    assert (settings.limits, settings.store_address) == (Limits(), str(home / "pausemesh.db"))


def test_flags_beat_the_environment_which_beats_the_file(home, monkeypatch):
    (home / "config.toml").write_text('log_level = "error"', encoding="utf-8")
    monkeypatch.setenv("PAUSEMESH_LOG_LEVEL", "")
    assert load_settings().log_level == "error"
    monkeypatch.setenv("PAUSEMESH_LOG_LEVEL", "DEBUG")
    assert load_settings(log_level=None).log_level == "debug"
    assert load_settings(log_level="warning").log_level == "warning"


def test_a_file_saved_on_windows_sets_the_limits(home):
    (home / "config.toml").write_bytes(b'\xef\xbb\xbfdefault_lease = "90s"\r\nmax_page_items = 7\r\n')
    assert load_settings().limits == Limits(default_lease=timedelta(seconds=90), max_page_items=7)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("STORE", "hunter2.db"),
        ("HOME", "hunter2"),
        ("LOG_LEVEL", "hunter2"),
        ("MAX_HOLD", "hunter2"),
        ("MAX_HOLD", "0"),
        ("MAX_PAGE_ITEMS", "-3"),
        ("MAX_JSON_DEPTH", "999"),
    ],
)
def test_a_wrong_variable_is_named_without_its_value(monkeypatch, name, value):
    monkeypatch.setenv(f"PAUSEMESH_{name}", value)
    assert complaint().startswith(f"PAUSEMESH_{name}:")
    assert "hunter2" not in complaint()


@pytest.mark.parametrize(
    ("content", "said"),
    [
        (b'max_hold = "soon"', "`max_hold`"),
        (b"max_page_items = true", "give a number"),
        (b"max_json_depth = true", "give a number"),
        (b"max_hold = true", "give a duration"),
        (b"max_hlod = 1", "Did you mean `max_hold`?"),
        (b"max_hold = ", "not valid TOML"),
        (b"\xff\xfea\0", "not UTF-8"),
        (b'"a\\nb" = 1', "is not a setting"),
    ],
)
def test_a_wrong_file_is_named_with_the_cause(home, content, said):
    (home / "config.toml").write_bytes(content)
    assert said in complaint()
    assert str(home / "config.toml") in complaint()


def test_a_wrong_flag_is_named():
    assert complaint(store="relative.db").startswith("--store:")
