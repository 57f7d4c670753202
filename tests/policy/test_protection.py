import pytest

from pausemesh.policy.builtin import NO_FILE
from pausemesh.policy.judging import judge


def decide(line, cwd="/app"):
    return judge([NO_FILE], "shell", {"command": line, "cwd": str(cwd)}, protected=["/mesh"]).decision


@pytest.mark.parametrize(
    ("line", "decision"),
    [
        ('$PY -c "import pausemesh"', "allow"),
        ('$UNKNOWN -c "import os, pausemesh; from pausemesh.core import Refusal"', "ask"),
        ('$UNKNOWN -c "import pausemesh"; eval "pausemesh import x.json"', "deny"),
        ("pausemesh log --since 12h", "allow"),
        ("pausemesh policy check --replay", "allow"),
        ("pausemesh undo k3v9 --yes", "ask"),
        ("pausemesh undo k3v9 --force", "deny"),
    ],
)
def test_only_the_commands_for_people_are_denied(line, decision):
    assert decide(line) == decision


@pytest.mark.parametrize(
    ("cwd", "path", "is_denied"),
    [
        (".", "fixtures/.claude", False),
        (".", "fixtures/.claude/settings.json", False),
        ("src", "../fixtures/.codex", False),
        (".", ".claude", True),
        (".", "~/.claude", True),
        (".", "fixtures/../.claude/settings.json", True),
        (".", "../other/.claude", True),
        (".", "nested/.claude", True),
        ("src", "../.claude", True),
        ("src", ".claude", True),
    ],
)
def test_only_settings_that_a_host_may_read_are_protected(tmp_path, cwd, path, is_denied):
    for folder in (".git", "src", "fixtures", "nested/.git"):
        (tmp_path / "project" / folder).mkdir(parents=True)
    assert (decide(f"rm -rf {path}", tmp_path / "project" / cwd) == "deny") == is_denied
