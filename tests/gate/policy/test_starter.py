import re
from pathlib import Path

import pytest

from pausemesh.gate.policy.examples import failures
from pausemesh.gate.policy.file import starter
from pausemesh.gate.policy.judging import judge


def verdict(line):
    return judge([starter()], "shell", {"command": line, "cwd": "/home/me/app"}, protected=["/mesh"])


def test_it_asks_about_at_most_two_of_two_hundred_everyday_commands():
    text = Path(__file__).with_name("everyday_commands.txt").read_text(encoding="utf-8")
    lines = [each.replace("\n  ", "\n") for each in re.split(r"\n(?!  )", text.strip())[1:]]
    assert len(set(lines)) == 200
    stopped = {line: verdict(line).decision for line in lines if verdict(line).decision != "allow"}
    assert len(stopped) <= 2, stopped
    assert "deny" not in stopped.values()


def test_each_rule_has_a_message_and_examples_that_hold():
    assert all(rule.message and rule.matches and rule.misses for rule in starter().rules)
    assert not list(failures(starter(), "/home/me/app"))


@pytest.mark.parametrize(
    "line",
    [
        "rm -rf node_modules src",
        "rm -rf build/../src",
        "rm -rf build/..",
        "rm -rf dist -- -src",
        "rm -rf {dist,src}",
        "rm -rf dist *",
        "rm -rf dist $(ls)",
        "rm -rf /tmp/a/b",
        "rm -rf /tmp",
        "rm -rf dist; rm -rf src",
        "ls | xargs rm -rf dist",
        "ls | xargs -I dist rm -rf dist",
        "Remove-Item src -Recurse -Force",
    ],
)
def test_deleting_what_can_be_rebuilt_excuses_nothing_beside_it(line):
    assert [rule.name for rule in verdict(line).rules] == ["delete"]
