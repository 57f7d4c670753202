"""Behind the hook in a real host, what a script deletes is logged, is told to the person, and comes back."""

import shlex
import sys

import pytest

from support.agent import shop
from support.real_hosts import ClaudeCode, Codex, Gemini
from support.scripted_model import DEADLINE

TIDY = f"{shlex.quote(sys.executable)} tidy.py"
GAP = "PauseMesh: Undo does not cover server.key, because it looks like a credential."
LOSS = "PauseMesh: This call removed uncommitted work: journal.md. To get it back: pausemesh undo "


@pytest.fixture
def host(kind, tmp_path):
    """The credential makes the hook reply before the tool too, with a line and no decision."""
    host = kind(tmp_path)
    host.pausemesh("install", host.name, "--hook")
    shop(host.project)
    script = 'import os\nos.remove("journal.md")\nprint("Tidied.")\n'
    (host.project / "tidy.py").write_text(script, encoding="utf-8")
    (host.project / "server.key").write_text("secret", encoding="utf-8")
    return host


def in_hosts(*kinds):
    return pytest.mark.parametrize("kind", kinds, ids=lambda kind: kind.name)


def tidy(host, model):
    tool, argument = host.shell
    assert "Tidied." in model.use(tool, **{argument: TIDY})
    model.say("All done.")


def tidy_headless(host):
    """Returns what the host printed, and what it sent to the model."""
    with host.headless(*host.unprompted) as (model, process):
        tidy(host, model)
        assert process.wait(DEADLINE) == 0
        return model.explain(), str(model.requests)


def assert_told(host, shown):
    (call,) = host.pausemesh("log")["items"]
    assert GAP in shown
    assert LOSS + call["id"] in shown
    assert not [word for word in ("failed", "error", "blocked") if word in shown.lower()], shown


@in_hosts(ClaudeCode, Codex, Gemini)
def test_an_untracked_file_that_a_script_deletes_is_logged_and_comes_back(host):
    journal = host.project / "journal.md"
    written = journal.read_bytes()
    _, sent_to_model = tidy_headless(host)
    assert not journal.exists()
    assert "PauseMesh:" not in sent_to_model

    (call,) = host.pausemesh("log")["items"]
    assert (call["summary"], call["decision"]) == (TIDY, "allow")
    assert call["changed"] == [{"path": "journal.md", "change": "deleted"}]

    host.pausemesh("undo", "--yes")
    assert journal.read_bytes() == written


@in_hosts(ClaudeCode, Codex)
def test_the_terminal_shows_the_gap_and_how_to_get_the_file_back(host):
    with host.interactive(*host.unprompted, columns=160) as (model, terminal):
        tidy(host, model)
        assert_told(host, terminal.shows("All done."))


@in_hosts(Gemini)
def test_gemini_prints_the_gap_and_how_to_get_the_file_back(host):
    assert_told(host, tidy_headless(host)[0])


@in_hosts(ClaudeCode)
def test_a_line_about_a_gap_does_not_lift_the_hosts_own_prompt(host):
    with host.headless() as (model, _):
        assert "Tidied." not in model.use("Bash", command=TIDY)
    (call,) = host.pausemesh("log")["items"]
    assert call["gap"] in GAP
    assert (host.project / "journal.md").exists()
